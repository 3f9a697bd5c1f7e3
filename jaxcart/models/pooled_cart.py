"""A model of a curve from any kind of leaf."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.leaves.leaf import Leaf
from jaxcart.models.curve import CurveData, CurveModel
from jaxcart.posteriors.pooled_trees import Moments, PooledTrees, require_pool, split_log_odds
from jaxcart.posteriors.posterior import Posterior


class PooledPosterior(Posterior):
    """Exact posteriors at the sites, pooled over shifted grids."""

    trees: PooledTrees
    moments: Moments

    def mean(self) -> Float[Array, " sites"]:
        return self.moments.mean

    @jax.jit
    def sd(self) -> Float[Array, " sites"]:
        return jnp.sqrt(self.moments.variance)

    @eqx.filter_jit
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples sites"]:
        return self.trees.sample(rng_key, num_samples)


class PooledCART(CurveModel):
    """Trees with your own ``Leaf``, pooled over shifted grids. It has no default band.

    The data are neither centred nor scaled. The leaf gets the mean of y at each distinct x, with
    the weight ``weights / noise_scale**2``.

    Args:
        leaf: The prior on f within a leaf, and its likelihood.
        split_probability: The prior probability that a cell splits.
        num_grids: A power of two. One grid gives the exact posterior of a single tree.
        max_depth: Cells of 2^-max_depth of the sites, or fewer, do not split.
    """

    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    leaf: Leaf
    split_probability: float = 0.5
    num_grids: int = eqx.field(default=16, static=True)
    max_depth: int = 32

    def __check_init__(self) -> None:
        require_pool(self.split_probability, self.num_grids)

    def condition(
        self, data: CurveData, noise_scale: Float[ArrayLike, ""] | None
    ) -> PooledPosterior:
        if noise_scale is None:
            raise ValueError("PooledCART needs noise_scale. Give 1 if the leaf has no such scale.")
        data = jax.tree.map(jnp.asarray, data)
        y, weights = data.site_means(data.weights / noise_scale**2)
        statistics = self.leaf.summarize(y, weights, jnp.asarray(data.sites.position))
        odds = split_log_odds(self.split_probability, self.max_depth, data.sites, self.num_grids)
        trees = PooledTrees(self.leaf, statistics, data.sites, odds, self.num_grids)
        return PooledPosterior(trees, trees.moments())
