"""Independent Laplace coefficients.

Given a Gaussian observation, such a coefficient is a mixture of two truncated Gaussians, one on
each side of zero. Everything below is in units of the noise's sd.
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, PRNGKeyArray

from jaxcart.bases.basis import Basis
from jaxcart.checks import require_positive
from jaxcart.coefficients.independent import IndependentCoefficients, Nodes, Slab
from jaxcart.coefficients.prior import CoefficientPrior
from jaxcart.data.grid import GridData
from jaxcart.trees.hyperparameter import as_leaf

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Past this many sds the usual formulas for a truncated Gaussian cancel, and a continued fraction
# with this many terms has converged to float64's precision.
TAIL, TERMS = 3.0, 40
# Past this many, the mass of the tail is too small to invert in float32.
FAR_TAIL = 9.0


class LaplaceSlab(Slab):
    def log_marginal(self) -> Nodes:
        return jax.nn.logsumexp(self._sides()[1], axis=0)

    def moments(self) -> tuple[Nodes, Nodes]:
        loc, log_weights = self._sides()
        weights = jax.nn.softmax(log_weights, axis=0)
        _, mean, variance = _positive_part(loc)
        overall = weights[0] * mean[0] - weights[1] * mean[1]
        spread = (weights * variance).sum(axis=0) + weights.prod(axis=0) * mean.sum(axis=0) ** 2
        return overall / jnp.sqrt(self.precision), spread / self.precision

    def sample(self, rng_key: PRNGKeyArray) -> Nodes:
        loc, log_weights = self._sides()
        side, uniform = jax.random.uniform(rng_key, loc.shape, loc.dtype)
        positive = side < jax.nn.sigmoid(log_weights[0] - log_weights[1])
        _, mean, variance = _positive_part(loc)
        loc, mean, variance = (jnp.where(positive, x[0], x[1]) for x in (loc, mean, variance))
        survival = jnp.minimum(1 - uniform, 1 - jnp.finfo(loc.dtype).eps)
        inverted = loc - ndtri(survival * ndtr(jnp.maximum(loc, -FAR_TAIL)))
        # Far out, the hazard is linear to one part in a million over the draws' whole range.
        hazard, slope, exposure = mean - loc, 1 - variance, -jnp.log(survival)
        far = 2 * exposure / (hazard + jnp.sqrt(hazard**2 + 2 * slope * exposure))
        size = jnp.where(loc < -FAR_TAIL, far, inverted)
        return jnp.where(positive, size, -size) / jnp.sqrt(self.precision)

    def _sides(self) -> tuple[Array, Array]:
        """For each sign, the centre of its Gaussian before truncation, and its log weight."""
        root = jnp.sqrt(self.precision)
        z, rate = jnp.stack([root * self.observed, -root * self.observed]), 1 / (root * self.scale)
        loc = z - rate
        # Two forms of one value: each avoids the other's cancellation.
        inside = rate * (rate / 2 - z) + jnp.log(ndtr(jnp.maximum(loc, 0))) + LOG_ROOT_TWO_PI
        outside = -(z**2) / 2 - jnp.log(_positive_part(jnp.minimum(loc, 0))[0])
        return loc, jnp.log(rate / 2) + jnp.where(loc > 0, inside, outside)


def _positive_part(loc: Array) -> tuple[Array, Array, Array]:
    """The density at zero, the mean and the variance of N(loc, 1) restricted to be positive."""
    near, x = jnp.maximum(loc, -TAIL), jnp.maximum(-loc, TAIL)
    hazard = jnp.exp(-(near**2) / 2 - LOG_ROOT_TWO_PI) / ndtr(near)
    rest = jax.lax.fori_loop(0, TERMS - 1, lambda j, c: (TERMS - j) / (x + c), jnp.zeros_like(x))
    mean = 1 / (x + rest)
    return (
        jnp.where(loc < -TAIL, x + mean, hazard),
        jnp.where(loc < -TAIL, mean, near + hazard),
        jnp.where(loc < -TAIL, mean * (rest - mean), 1 - hazard * (near + hazard)),
    )


class LaplacePrior(CoefficientPrior):
    """Independent coefficients of density ``exp(-|beta| / scale) / (2 scale)``, the prior (9).

    ``scale`` is one number, or one for each level; the scaling coefficient shares that of level 0.
    It needs equal weights and a power of two points.
    """

    scale: Any = eqx.field(default=1.0, converter=as_leaf)

    def __check_init__(self) -> None:
        require_positive(self.scale, "scale")

    def condition(self, data: GridData, basis: Basis, depth: int) -> IndependentCoefficients:
        return IndependentCoefficients.from_data(LaplaceSlab, self.scale, data, basis, depth)
