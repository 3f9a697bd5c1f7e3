"""The posterior of one tree in many covariates."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.kernels.rule_target import Nodes, height_posterior
from jaxcart.models.table.sampled import PerPoint, Sampled
from jaxcart.trees import heap
from jaxcart.trees.rules import Rules, RuleSpace, lookup


class TreeDraws(NamedTuple):
    """Trees with their rules, and the precision and mean of the training rows in each node."""

    rules: Rules
    tree: heap.Tree
    precision: Nodes
    mean: Nodes
    noise_scale: Float[Array, "*batch"]


class TablePosterior(Sampled):
    """The heights are integrated out of the mean and the sd, and drawn afresh for each sample."""

    space: RuleSpace
    variance: Float[Array, ""]  # of each height under the prior

    def given(self, index: Int[Array, ""]) -> tuple[PerPoint, PerPoint]:
        leaves, loc, scale = self._leaves(index)
        return lookup(loc, leaves), lookup(scale, leaves) ** 2

    def sample_given(self, rng_key: PRNGKeyArray, index: Int[Array, ""]) -> PerPoint:
        leaves, loc, scale = self._leaves(index)
        return lookup(loc + scale * jax.random.normal(rng_key, loc.shape, loc.dtype), leaves)

    def _leaves(self, index: Int[Array, ""]) -> tuple[Int[Array, " points"], Nodes, Nodes]:
        """For one kept tree: the leaf of each point, and the mean and sd of the heights."""
        draw = self.draw(index)
        cells = self.space.cells(draw.rules, self.bins) - len(draw.tree)
        leaves = lookup(heap.leaf_of_cells(draw.tree), cells)
        return leaves, *height_posterior(draw.precision, draw.mean, self.variance)
