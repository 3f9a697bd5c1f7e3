"""Sum-product over cells that have several candidate splits, and so form a graph, not a heap.

Cells are the entries of an array, which is tiled by equal blocks. In row-major order of the
blocks, children come before their parents. Each pass is then one loop over blocks, whose body
compiles once whatever the depth.

The passes carry the whole log evidence of a cell rather than gains. Gains near the root grow with
the signal, and float32 would lose the difference between two candidates in them.
"""

import abc
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxcart.trees.priors import SplitPrior

# One index array for each axis of the array of cells. They broadcast against each other.
Cells = tuple[Int[Array, "..."], ...]


class Splits(NamedTuple):
    """The candidate splits of some cells."""

    children: Int[Array, "splits parts *cells"]  # flat indices; past the end where there is none
    admissible: Bool[Array, "splits *cells"]
    level: Int[Array, "*cells"]


class CellGraph(eqx.Module):
    """Cells and their candidate splits, over a set of indivisible bins."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the array of cells."""

    @property
    @abc.abstractmethod
    def block_shape(self) -> tuple[int, ...]:
        """The shape of a block. No cell has a child in its own block."""

    @property
    @abc.abstractmethod
    def roots(self) -> Int[Array, " roots"]:
        """The flat index of each root. Their posteriors are pooled with equal weights."""

    @abc.abstractmethod
    def splits(self, cells: Cells) -> Splits: ...

    @abc.abstractmethod
    def first_bin(self, cells: Cells) -> Int[Array, "*cells"]:
        """The flat index of the first bin in each cell."""

    @abc.abstractmethod
    def child_of_each_bin(self, cells: Cells, split: Int[Array, " bins"]) -> Int[Array, " bins"]:
        """Where each bin goes when the cell that holds it takes the given candidate."""


class LevelPrior(NamedTuple):
    """The log probabilities that a node of each level splits or stops, if it can split at all.

    A node that splits picks uniformly among its admissible candidates.
    """

    log_split: Float[Array, " levels"]
    log_stop: Float[Array, " levels"]

    @classmethod
    def of(cls, prior: SplitPrior, depth: int, n: int) -> LevelPrior:
        return cls(*prior.log_probabilities(max(depth, 1), n))


class GraphPosterior(eqx.Module):
    """The posterior of a tree in a graph of cells."""

    graph: CellGraph
    prior: LevelPrior
    log_leaf: Float[Array, "*cells"]
    log_total: Float[Array, "*cells"]  # summed over all subtrees of the cell

    @property
    def log_root_totals(self) -> Float[Array, " roots"]:
        return self.log_total.ravel()[self.graph.roots]

    def choices(self, cells: Cells) -> tuple[Float[Array, "choices *cells"], Splits]:
        """The probability that a reached cell stops, and then that it takes each candidate."""
        splits = self.graph.splits(cells)
        log_leaf = self.log_leaf.at[cells].get(mode="promise_in_bounds")
        return jax.nn.softmax(_log_choices(splits, self.prior, log_leaf, self.log_total), 0), splits

    def leaf_probabilities(self) -> Float[Array, "*cells"]:
        """The probability that each cell is a leaf."""
        graph = self.graph

        def reach(mass: Array, block: Array) -> Array:
            return jax.lax.dynamic_slice(mass, _block(graph, block)[0], graph.block_shape)

        # Each step reads the next block after its own writes. Were it to read first, XLA would
        # copy the whole array at every step rather than update it in place.
        def hand_down(state: tuple[Array, Array], block: Array) -> tuple[tuple[Array, Array], None]:
            mass, reached = state
            corner, cells = _block(graph, block)
            probabilities, splits = self.choices(cells)
            flows = reached[None] * probabilities
            mass = jax.lax.dynamic_update_slice(mass, flows[0], corner)
            mass = mass.ravel().at[splits.children].add(flows[1:, None], mode="drop")
            mass = mass.reshape(graph.shape)
            return (mass, reach(mass, jnp.maximum(block - 1, 0))), None

        blocks = _blocks(graph)
        mass = jnp.zeros_like(self.log_total).ravel().at[graph.roots].add(1 / len(graph.roots))
        mass = mass.reshape(graph.shape)
        return jax.lax.scan(hand_down, (mass, reach(mass, blocks[-1])), blocks, reverse=True)[0][0]

    def sample_leaves(self, rng_key: PRNGKeyArray, num_bins: int) -> Cells:
        """Draw one tree, and return the leaf that holds each bin."""
        graph = self.graph

        def descend(state: tuple) -> tuple:
            key, index, moving = state
            key, step_key = jax.random.split(key)
            cells = _unravel(index, graph.shape)
            probabilities, splits = self.choices(cells)
            # All bins of a cell read the same random number, and so make the same choice.
            uniform = jax.random.uniform(step_key, (num_bins,), probabilities.dtype)
            uniform = uniform[graph.first_bin(cells)]
            choice, below = jnp.full_like(index, -1), probabilities[0]
            for split, admissible in enumerate(splits.admissible):
                choice = jnp.where(admissible & (uniform >= below), split, choice)
                below += probabilities[1 + split]
            moving &= choice >= 0
            child = graph.child_of_each_bin(cells, jnp.maximum(choice, 0))
            return key, jnp.where(moving, child, index), moving

        root_key, key = jax.random.split(rng_key)
        index = jnp.full(num_bins, jax.random.choice(root_key, graph.roots))
        start = (key, index, jnp.ones(num_bins, bool))
        _, index, _ = jax.lax.while_loop(lambda state: state[2].any(), descend, start)
        return _unravel(index, graph.shape)


def sum_over_trees(
    graph: CellGraph, prior: LevelPrior, log_leaf: Float[Array, "*cells"]
) -> GraphPosterior:
    """Sum over all trees, given the log evidence that each cell would have as a leaf."""

    def sum_block(log_total: Array, block: Array) -> tuple[Array, None]:
        corner, cells = _block(graph, block)
        own = jax.lax.dynamic_slice(log_leaf, corner, graph.block_shape)
        choices = _log_choices(graph.splits(cells), prior, own, log_total)
        return jax.lax.dynamic_update_slice(log_total, jax.nn.logsumexp(choices, 0), corner), None

    log_total, _ = jax.lax.scan(sum_block, jnp.zeros_like(log_leaf), _blocks(graph))
    return GraphPosterior(graph, prior, log_leaf, log_total)


def look_up(table: ArrayLike, index: Int[Array, "..."]) -> Array:
    """``table[index]``, without the checks that make a gather slow."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _log_choices(
    splits: Splits, prior: LevelPrior, log_leaf: Array, log_total: Array
) -> Float[Array, "choices *cells"]:
    count = sum(splits.admissible.astype(log_leaf.dtype))
    below = sum(
        log_total.ravel().at[part].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        for part in jnp.moveaxis(splits.children, 1, 0)
    )
    stop = log_leaf + jnp.where(count > 0, prior.log_stop[splits.level], 0)
    each = prior.log_split[splits.level] - jnp.log(jnp.maximum(count, 1))
    return jnp.concatenate([stop[None], jnp.where(splits.admissible, each[None] + below, -jnp.inf)])


def _tiling(graph: CellGraph) -> tuple[int, ...]:
    return tuple(size // side for size, side in zip(graph.shape, graph.block_shape, strict=True))


def _blocks(graph: CellGraph) -> Int[Array, " blocks"]:
    return jnp.arange(math.prod(_tiling(graph)), dtype=jnp.int32)


def _block(graph: CellGraph, block: Int[Array, ""]) -> tuple[list[Array], Cells]:
    """A block's first corner, and its cells."""
    sides = graph.block_shape
    corner = [i * side for i, side in zip(_unravel(block, _tiling(graph)), sides, strict=True)]
    steps = jnp.indices(sides, jnp.int32, sparse=True)
    return corner, tuple(start + step for start, step in zip(corner, steps, strict=True))


def _unravel(index: Int[Array, "..."], shape: tuple[int, ...]) -> Cells:
    """``jnp.unravel_index`` for indices known to be in range, which is far cheaper."""
    return tuple(
        jax.lax.rem(jax.lax.div(index, jnp.int32(math.prod(shape[axis + 1 :]))), jnp.int32(size))
        for axis, size in enumerate(shape)
    )
