"""The rest of a model as a tree term sees it: a log density of f, known only through autodiff."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.data.working import WorkingData, ratio
from jaxcart.ppl.dependence import Form, form_of

Values = Float[Array, " points"]

# The search for each point's own mode spans this many halvings of the longest step.
_OCTAVES = 16.0
_BISECTIONS = 6
_QUADRATURE = np.polynomial.legendre.leggauss(5)
_ROUNDING = 1e-4  # the share by which two sums for one gradient may differ


def with_finite_gradient(f: Values) -> Values:
    """f, but a gradient that comes back as NaN at some row is 0 there.

    JAX gives one for a branch that is not taken, as in ``sqrt(maximum(f, 0))``. Gradients only
    steer proposals, so any value is valid. Unlike a custom VJP, this allows forward mode too.
    """

    def finite(_: Any, values: Values) -> Values:
        return jnp.where(jnp.isfinite(values), values, 0)

    return jax.lax.custom_linear_solve(lambda values: values, f, lambda _, values: values, finite)


@dataclasses.dataclass(frozen=True)
class Density:
    """The log density of a model as a function of one tree term's values, all else held fixed."""

    log_density: Callable[[Values], Float[Array, ""]]
    form: Form
    differentiate: Callable[..., Any] = jax.grad

    @classmethod
    def of(
        cls, log_density: Callable[[Values], Scalar], num_rows: int, forward_mode: bool = False
    ) -> Density:
        form = form_of(log_density, jnp.zeros(num_rows))
        differentiate: Any = jax.jacfwd if forward_mode else jax.grad
        return cls(lambda f: log_density(with_finite_gradient(f)), form, differentiate)

    def through(self, index: Int[Array, " rows"]) -> Density:
        """The same, as a function of values that the rows look up by ``index``."""
        return dataclasses.replace(self, log_density=lambda values: self.log_density(values[index]))

    def gradient(self, f: Values) -> Values:
        return jnp.nan_to_num(self.differentiate(self.log_density)(f), posinf=0, neginf=0)

    def change(self, start: Values, end: Values) -> Scalar:
        before, after = jax.lax.map(self.log_density, jnp.stack([start, end]))
        return after - before

    def confirms(
        self,
        rng_key: PRNGKeyArray,
        ends: Float[Array, "2 points"],
        moved: Bool[Array, " points"],
        estimate: Values,
        settling: Bool[Array, ""],
    ) -> Bool[Array, ""]:
        """The second test of blocks that were each accepted on an ``estimate`` of their change."""
        start, end = ends
        error = self.change(start, jnp.where(moved, end, start)) - estimate.sum(where=moved)
        passes = (-jax.random.exponential(rng_key) < error) & self._separates(ends, moved)
        return jnp.where(settling, jnp.isfinite(error), passes)

    def _separates(self, ends: Float[Array, "2 points"], moved: Bool[Array, " points"]) -> Array:
        """Whether the points that ``moved`` and the others leave each other's gradients alone.

        Only then may they be accepted apart. The reverse move gets the same answer.
        """
        both = jnp.concatenate([ends, jnp.where(moved, ends[::-1], ends)])
        pure, mixed = jnp.split(jax.lax.map(self.gradient, both), 2)
        sizes = jnp.abs(pure).sum(0) + jnp.abs(mixed).sum(0)
        errors = jnp.abs(mixed - jnp.where(moved, pure[::-1], pure))
        return (errors <= _ROUNDING * (sizes + sizes.mean())).all()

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

    def informative(self, f: Values, scale: ArrayLike) -> WorkingData:
        """Data with the same gradient at ``f``, and as much information in all as the likelihood.

        A point's precision is its curvature, unless some are negative, as at outliers.
        """
        slope, curvature = self.curvature(f)
        robust = self.approximate(f, scale).precision
        robust *= jnp.clip(ratio(curvature.sum(), robust.sum()), 0, 1)
        is_concave = ((curvature > 0) | (slope == 0)).all()
        precision = jnp.where(is_concave, jnp.maximum(curvature, 0), robust)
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
