"""The paper's trees, which halve the sites by rank, with nodes that split independently.

A node is named by the site just right of its cut, so splits are a mask over sites.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.kernels import grow_prune, moves
from jaxcart.leaves.leaf import LeafPosterior
from jaxcart.pools.pooled_trees import Node, PooledTrees
from jaxcart.ppl.density import Values
from jaxcart.ppl.packing import Cells, PerSite, sites_of
from jaxcart.ppl.shapes.shapes import Blocks, Draw, Exact, LeafData, Level, Shapes, take
from jaxcart.trees import heap
from jaxcart.trees.shifted_grids import ShiftedGrids

# A split that the prior forces gets these log odds, since infinities would meet in the gains.
CERTAIN = 80.0


class Halves(Shapes):
    log_odds: Float[Array, " heights"]  # of a split, up to the height of the root

    def sample(self, rng_key: PRNGKeyArray) -> Cells:
        log_odds = self.log_odds[node_heights(self.num_sites)]
        return grow(jax.random.bernoulli(rng_key, jax.nn.sigmoid(log_odds)))

    def log_prob(self, leaves: Cells) -> Scalar:
        # Each leaf stops, and each but the first lies just right of one split.
        stop = jax.nn.log_sigmoid(-self.log_odds)[leaves.heights]
        split = jax.nn.log_sigmoid(self.log_odds).at[0].set(0)[node_heights(self.num_sites)]
        return (stop + split).sum(where=leaves.starts)

    def condition(self, data: LeafData) -> ExactHalves:
        trees = self.pool(data, 1)
        return ExactHalves(trees.nodes(), trees.grids, self.num_sites)

    def blocks(self, rng_key: PRNGKeyArray, leaves: Cells, level: Level) -> Blocks:
        """The subtrees of height ``level``, and the leaves that are higher."""
        return Blocks(of_heights(jnp.maximum(leaves.heights, level)), leaves.heights > level)

    def pool(self, data: LeafData, num_grids: int) -> PooledTrees:
        """The exact posteriors on shifted grids, whose level above the root takes its odds."""
        missing = ShiftedGrids(data.sites.capacity, num_grids).num_heights - len(self.log_odds)
        return PooledTrees(*data, jnp.pad(self.log_odds, (0, missing), mode="edge"), num_grids)


class ExactHalves(Exact):
    nodes: Node
    grids: ShiftedGrids
    num_sites: int

    def posterior_of(self, leaves: Cells) -> LeafPosterior:
        return self.at(leaves.heights).leaf

    def at(self, heights: PerSite) -> Node:
        """The cell of that height around each site."""
        return take(self.nodes, self.grids.cell(0, heights, sites_of(heights)))

    def within(self, blocks: Blocks) -> tuple[Values, Draw]:
        def draw(rng_key: PRNGKeyArray) -> Array:
            tree_key, leaf_key = jax.random.split(rng_key)
            drawn = jax.random.bernoulli(tree_key, jax.nn.sigmoid(self._split_log_odds))
            return self.fill(leaf_key, grow(blocks.cells.starts | (drawn & ~blocks.is_leaf)))

        own = self.at(blocks.cells.heights)
        return jnp.where(blocks.is_leaf, own.leaf.log_evidence, own.log_evidence), draw

    def grow_and_prune(
        self, rng_key: PRNGKeyArray, leaves: Cells, num_steps: int
    ) -> tuple[Cells, Scalar]:
        """The paper's sampler, and the share of its steps that were accepted."""
        cuts = cuts_in_heap_order(self.num_sites, max(heap.depth_for(self.num_sites), 1) + 1)
        log_odds = jnp.where(cuts > 0, self._split_log_odds[cuts], -jnp.inf)
        # A split trades one stop for two, so this is the node's gain plus its prior log odds.
        left, right = heap.siblings(jax.nn.log_sigmoid(-log_odds))
        internal = cuts[: len(left)]
        target = moves.FactorisedTarget(log_odds[: len(left)] + left + right)
        state, info = jax.lax.scan(
            lambda state, key: grow_prune.step(key, state, target),
            moves.init((leaves.starts[internal] & (internal > 0)).at[0].set(True)),
            jax.random.split(rng_key, num_steps),
        )
        splits = jnp.zeros(self.num_sites, bool).at[internal].set(state.tree)
        return grow(splits), info.accepted.mean(dtype=log_odds.dtype)

    @property
    def _split_log_odds(self) -> Values:
        return self.at(node_heights(self.num_sites)).split_log_odds


def by_height(by_level: Float[Array, " levels"], num_sites: int) -> Float[Array, " heights"]:
    """Log odds from the root down, turned over. The levels below them never split."""
    missing = heap.depth_for(num_sites) + 1 - len(by_level)
    return jnp.pad(by_level[::-1], (missing, 0), constant_values=-jnp.inf)


def of_heights(heights: PerSite) -> Cells:
    first = (sites_of(heights) >> heights << heights).astype(jnp.int32)
    return Cells(first, jnp.minimum(1 << heights, len(heights) - first).astype(jnp.int32))


def node_heights(num_sites: int) -> PerSite:
    """The height of the node that cuts just left of each site, and 0 for the first site."""
    site = jnp.arange(num_sites, dtype=jnp.int32)
    return heap.level_of(site & -site) + 1


def grow(splits: Bool[Array, " sites"]) -> Cells:
    """The leaves of the tree in which each node that is reached splits where ``splits`` says."""
    height = jnp.arange(1, heap.depth_for(len(splits)) + 1, dtype=jnp.int32)[:, None]
    cut = (sites_of(splits) >> height << height) + (1 << (height - 1))
    # A cell with no cut before the last site passes straight down.
    stops = ~splits.at[cut].get(mode="fill", fill_value=True)
    return of_heights(jnp.where(stops, height, 0).max(axis=0, initial=0))


def cuts_in_heap_order(num_sites: int, depth: int) -> Int[np.ndarray, " 2**depth"]:
    """The site right of each node's cut, or 0 if it has none, skipping cells that pass down."""
    first, stop, levels = np.array([0]), np.array([num_sites]), [np.array([0])]
    for _ in range(depth):
        half = (1 << np.frexp(np.maximum(stop - first - 1, 0))[1]) // 2
        levels.append(np.where(half > 0, first + half, 0))
        first, stop = (
            np.stack(ends, axis=-1).ravel()
            for ends in ((first, first + half), (first + half, stop))
        )
    return np.concatenate(levels)
