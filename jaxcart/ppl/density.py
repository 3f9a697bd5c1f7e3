"""The rest of a model as a tree term sees it: a log density of f, known only through autodiff."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart.data.working import WorkingData, ratio
from jaxcart.ppl.dependence import Form

Values = Float[Array, " points"]

# The search for each point's own mode spans this many halvings of the longest step.
_OCTAVES = 16.0
_BISECTIONS = 6
_QUADRATURE = np.polynomial.legendre.leggauss(5)


@dataclasses.dataclass(frozen=True)
class Density:
    """The log density of a model as a function of one tree term's values, all else held fixed."""

    log_density: Callable[[Values], Float[Array, ""]]
    form: Form

    def through(self, index: Int[Array, " rows"]) -> Density:
        """The same, as a function of values that the rows look up by ``index``."""
        return Density(lambda values: self.log_density(values[index]), self.form)

    def gradient(self, f: Values) -> Values:
        return jax.grad(self.log_density)(f)

    def curvature(self, f: Values) -> tuple[Values, Values]:
        """The gradient, and minus the Hessian's row sums: its diagonal unless f is coupled."""
        return jax.jvp(self.gradient, (f,), (-jnp.ones_like(f),))

    def gaussian(self, f: Values, scale: ArrayLike) -> tuple[WorkingData, Values]:
        """For the Gaussian form: the data, and the precision that had to be added to them.

        The log density is the data's ``log_kernel`` plus ``added * f**2 / 2``. Precision is added
        only where a factor is linear or convex in f. The result does not depend on ``f``.
        """
        slope, precision = self.curvature(f)
        concave = precision > 0
        slope_at_zero = slope + precision * f
        used = jnp.where(concave, precision, jnp.abs(slope_at_zero) / (256 * scale))
        y = jnp.where(concave, f, 0) + ratio(jnp.where(concave, slope, slope_at_zero), used)
        return WorkingData(y, used), used - precision

    def approximate(self, f: Values, scale: ArrayLike) -> WorkingData:
        """Data with the same gradient at ``f``, which pull no point past its own mode.

        The curvature alone would not do. It is near zero for a rare count and negative for an
        outlier, so that every proposal would hold a wild spike and be refused.
        """
        slope, precision = self.curvature(f)
        longest = jnp.sign(slope) * 16 * (scale + jnp.abs(f))

        def bisect(halvings: Values, stride: Array) -> tuple[Values, None]:
            climbing = slope * self.gradient(f + longest * 2 ** -(halvings + stride)) > 0
            return jnp.where(climbing, halvings, halvings + stride), None

        strides = _OCTAVES / 2 ** jnp.arange(1, _BISECTIONS + 1, dtype=f.dtype)
        halvings, _ = jax.lax.scan(bisect, jnp.zeros_like(f), strides)
        precision = jnp.maximum(precision, ratio(jnp.abs(slope), jnp.abs(longest) * 2**-halvings))
        return WorkingData(f + ratio(slope, precision), precision)

    def change_by_point(self, start: Values, end: Values) -> Values:
        """Each point's share of the change in a separable log density, by quadrature.

        It is not exact, but it changes sign exactly when the ends are swapped.
        """
        middle, half = (start + end) / 2, (end - start) / 2

        def add(total: Values, rule: tuple[Array, Array]) -> tuple[Values, None]:
            place, weight = rule
            return total + weight * half * self.gradient(middle + place * half), None

        rule = tuple(jnp.asarray(part, start.dtype) for part in _QUADRATURE)
        return jax.lax.scan(add, jnp.zeros_like(start), rule)[0]  # type: ignore[arg-type]
