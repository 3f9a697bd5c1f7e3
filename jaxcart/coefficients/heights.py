"""Leaves with independent Gaussian heights: the g-prior, and any weights."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.bases.basis import Basis
from jaxcart.bases.haar import Haar, path_variance
from jaxcart.bases.weighted_haar import cell_statistics
from jaxcart.checks import require_positive
from jaxcart.coefficients.prior import CoefficientPrior, Factorised
from jaxcart.data.grid import GridData
from jaxcart.data.traced import log_constant
from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution
from jaxcart.trees.hyperparameter import as_leaf

Cells = Float[Array, " 2*nodes"]


class LeafHeights(Factorised):
    """The posterior mean and variance of the height that each node has if it is a leaf."""

    node_gains: Float[Array, " nodes"]
    loc: Cells
    height_variance: Cells
    cell_size: int = eqx.field(static=True)  # grid points in each of the finest leaves

    @classmethod
    def from_data(cls, data: GridData, prior_variance: Float[Array, " depth+1"]) -> LeafHeights:
        """Heights are N(0, prior_variance[l]) at the levels l = 0, ..., depth."""
        size = 2 ** (len(prior_variance) - 1)
        precision, mean, contrasts = cell_statistics(data.y, data.precision)
        precision, mean, g = precision[: 2 * size], mean[: 2 * size], heap.spread(prior_variance)
        shrinkage = 1 / (1 + g * precision)
        leaf = -(jnp.log1p(g * precision) + precision * shrinkage * mean**2) / 2
        left, right = heap.siblings(leaf)
        gains = contrasts[:size] / 2 + left + right - leaf[:size]
        full = log_constant(data.precision) + leaf[size:].sum() - contrasts[size:].sum() / 2
        return cls(
            full, gains, g * precision * shrinkage * mean, g * shrinkage, len(data.y) // size
        )

    def gains(self) -> Float[Array, " nodes"]:
        return self.node_gains

    def mean(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        reached = heap.to_children(trees.inclusion_probabilities())
        return jnp.repeat(heap.path_sums(reached * self._steps()), self.cell_size)

    def variance(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        inclusion = trees.inclusion_probabilities()
        is_leaf = heap.to_children(inclusion) - heap.deepen(inclusion, heap.depth_of(self.loc))
        within = heap.path_sums(jnp.maximum(is_leaf, 0) * self.height_variance)
        return jnp.repeat(within + path_variance(self._steps(), inclusion), self.cell_size)

    def sample(self, rng_key: PRNGKeyArray, tree: Bool[Array, " nodes"]) -> Float[Array, " grid"]:
        # Leaves share no cell, so each can take the noise of its first: half the random numbers.
        noise = jax.random.normal(rng_key, tree.shape, self.loc.dtype)
        depth = heap.depth_of(tree)
        noise = heap.from_levels([noise[:: 2 ** (depth - level)] for level in range(depth + 1)])
        heights = self.loc + jnp.sqrt(self.height_variance) * noise
        return jnp.repeat(heap.at_leaves(tree, heights), self.cell_size)

    def _steps(self) -> Cells:
        return self.loc - heap.to_children(self.loc[: len(self.loc) // 2])


class GPrior(CoefficientPrior):
    """The g-prior for trees (17): leaf heights are independent N(0, g), with g = n unless given."""

    g: Any = eqx.field(default=None, converter=as_leaf)

    def __check_init__(self) -> None:
        if self.g is not None:
            require_positive(self.g, "g")

    def condition(self, data: GridData, basis: Basis, depth: int) -> LeafHeights:
        if not isinstance(basis, Haar):
            raise ValueError("GPrior needs the Haar basis. With another, use IndependentPrior.")
        g = data.n if self.g is None else self.g
        return LeafHeights.from_data(data, jnp.full(depth + 1, g, data.y.dtype))
