"""Leaves that hold a constant noise variance."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.bases.polynomials import Polynomial
from jaxcart.leaves.leaf import Leaf, LeafPosterior

PerCell = Float[Array, "*cells"]
_LOG_RANGE = 8.0  # the prior is flat in the log of the variance, over this much


class VariancePosterior(LeafPosterior):
    """A scaled inverse chi-squared, with its moments to first order so that they always exist."""

    mean_square: PerCell
    freedom: PerCell

    def moments(self) -> tuple[Polynomial, Polynomial]:
        spread = 2 / jnp.maximum(self.freedom, 2)
        return (self.mean_square * (1 + spread),), (self.mean_square**2 * spread,)

    def usage(self) -> tuple[PerCell, ...]:
        return ((self.freedom > 0).astype(self.freedom.dtype),)

    def sample(self, rng_key: PRNGKeyArray) -> Polynomial:
        freedom = jnp.maximum(self.freedom, 2)
        return (self.mean_square * freedom / jax.random.chisquare(rng_key, freedom),)


class VarianceLeaf(Leaf):
    """Each y is a mean square, and its weight is its degrees of freedom.

    The prior has no centre, so a quiet stretch is not pulled toward a loud one. The evidence is
    by Laplace's method.
    """

    @property
    def num_kinds(self) -> int:
        return 1

    def summarize(
        self,
        y: Float[Array, " sites"],
        weights: Float[Array, " sites"],
        position: Float[Array, " sites"],
    ) -> tuple[PerCell, PerCell]:
        return y * weights, weights

    def merge(
        self, left: tuple[PerCell, PerCell], right: tuple[PerCell, PerCell], left_share: PerCell
    ) -> tuple[PerCell, PerCell]:
        return left[0] + right[0], left[1] + right[1]

    def condition(
        self, statistics: tuple[PerCell, PerCell], num_sites: PerCell
    ) -> VariancePosterior:
        squares, freedom = statistics
        mean_square = jnp.where(freedom > 0, squares / freedom, 1)
        occam = jnp.minimum(4 * jnp.pi / (freedom * _LOG_RANGE**2), 1)
        log_evidence = (jnp.log(occam) - freedom * jnp.log(mean_square)) / 2
        return VariancePosterior(log_evidence, mean_square, freedom)
