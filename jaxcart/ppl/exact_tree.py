"""The exact posterior of one tree over sorted sites, from which every update of it proposes."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxcart.data.working import WorkingData
from jaxcart.pools.pooled_trees import Node, PooledTrees
from jaxcart.ppl import packing
from jaxcart.ppl.density import Values
from jaxcart.ppl.packing import Heights
from jaxcart.ppl.term import Tree
from jaxcart.trees import heap


@dataclasses.dataclass(frozen=True)
class ExactTree:
    """The posterior of one tree on the unshifted grid, given Gaussian data."""

    trees: PooledTrees
    nodes: Node
    num_sites: int

    @classmethod
    def of(cls, trees: PooledTrees, num_sites: int) -> ExactTree:
        return cls(trees, trees.nodes(), num_sites)

    def split_log_odds(self) -> Values:
        """Of the node that cuts just left of each site."""
        return self.nodes.split_log_odds[self._cells(packing.node_heights(self.num_sites))]

    def log_evidence(self, heights: Heights, stays_leaf: Bool[Array, " sites"]) -> Values:
        """Of the cell around each site, as one leaf or else with its subtree summed out."""
        cells = self._cells(heights)
        as_leaf = self.nodes.leaf.log_evidence[cells]
        return jnp.where(stays_leaf, as_leaf, self.nodes.log_evidence[cells])

    def draw(self, rng_key: PRNGKeyArray, current: Heights, ceiling: Int[Array, ""] | int) -> Tree:
        """A new tree that agrees with the ``current`` one on all splits above ``ceiling``."""
        tree_key, leaf_key = jax.random.split(rng_key)
        drawn = jax.random.bernoulli(tree_key, jax.nn.sigmoid(self.split_log_odds()))
        free = packing.node_heights(self.num_sites) <= ceiling
        return self.fill(
            leaf_key, packing.grow(jnp.where(free, drawn, packing.starts_cell(current)))
        )

    def draw_whole(self, rng_key: PRNGKeyArray) -> Tree:
        unused = jnp.zeros(self.num_sites, jnp.int32)
        return self.draw(rng_key, unused, heap.depth_for(self.num_sites))

    def fill(self, rng_key: PRNGKeyArray, heights: Heights) -> Tree:
        """Conjugate coefficients for the given leaves."""
        cells = self._cells(heights)
        leaves = jax.tree.map(lambda field: field[cells], self.nodes.leaf)
        return packing.pack(heights, leaves.sample(rng_key))

    def _cells(self, heights: Heights) -> Int[Array, " sites"]:
        return self.trees.grids.cell(0, heights, jnp.arange(self.num_sites))


class Conjugate(NamedTuple):
    """A prior on trees that is conjugate to Gaussian data."""

    condition: Callable[[WorkingData], ExactTree]
    at_sites: Callable[[Tree], Values]
    standardized: Callable[[Heights, Values], Tree]  # from N(0, 1) coefficients in its slots
    max_degree: int
