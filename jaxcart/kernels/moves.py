"""What all Metropolis-Hastings moves on a heap share: the state, the target and the update.

Every move attaches or detaches a twig: a run of internal nodes, each the child of the one before.
It reads and writes one path of the heap, so its cost is the depth, whatever the size of the data.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcart.trees import heap

GROWABLE, PRUNABLE = 0, 1
LEAF = (1, 0)


class State(NamedTuple):
    """A tree, held as the numbers of growable and of prunable nodes at or below each node.

    A leaf above the last level is growable. A node whose children are both leaves is prunable. A
    node that is not reached holds what it would as a leaf. Slot 0 holds the number of leaves: with
    the whole state in one array, XLA updates it in place.
    """

    counts: Int[Array, "*chains nodes 2"]

    @property
    def num_leaves(self) -> Int[Array, "*chains"]:
        return self.counts[..., 0, 0]

    @property
    def tree(self) -> Bool[Array, "*chains nodes"]:
        """The mask of internal nodes."""
        return (self.counts[..., PRUNABLE] > 0).at[..., 0].set(True)


class Info(NamedTuple):
    accepted: Bool[Array, "*chains"]
    log_acceptance_ratio: Float[Array, "*chains"]


class Move(NamedTuple):
    """A proposed change to the nodes on one path."""

    path: Int[Array, " depth"]  # from the twig's lower end up to the root, then zeros
    in_twig: Bool[Array, " depth"]
    grow: Bool[Array, ""]
    counts: Int[Array, "depth 2"]  # on the path, after the move

    @property
    def leaves_added(self) -> Int[Array, ""]:
        return jnp.where(self.grow, 1, -1) * self.in_twig.sum()


class Target(Protocol):
    def log_ratio(self, state: State, move: Move) -> Float[Array, ""]:
        """The log probability of the tree after the move, less that of the tree before."""


class FactorisedTarget(eqx.Module):
    """Trees with weight exp(the sum of ``log_odds`` over internal nodes + ``log_size[K]``).

    ``log_odds`` holds each node's gain plus the prior's log odds of splitting it. A node that must
    split holds infinity. ``log_size`` is None if the prior has no term in K.
    """

    log_odds: Float[Array, " nodes"]
    log_size: Float[Array, " nodes+1"] | None = None

    def log_ratio(self, state: State, move: Move) -> Float[Array, ""]:
        ratio = jnp.where(move.grow, 1, -1) * self.log_odds[move.path].sum(where=move.in_twig)
        if self.log_size is None:
            return ratio
        before = state.num_leaves
        return ratio + self.log_size[before + move.leaves_added] - self.log_size[before]


def init(tree: Bool[Array, " nodes"]) -> State:
    """The state of a chain that starts at ``tree``, a mask of internal nodes of depth 1 or more."""
    below = jnp.zeros((2, len(tree)), jnp.int32)
    leaf = jnp.array(LEAF, jnp.int32)[:, None]
    levels = []
    for internal in heap.to_levels(tree)[::-1]:
        growable, prunable = jnp.add(*heap.siblings(below))
        below = jnp.where(internal, jnp.stack([growable, jnp.maximum(prunable, 1)]), leaf)
        levels.append(below)
    return State(heap.from_levels(levels[::-1], heap.num_leaves(tree)).T)


def path_from(state: State, end: Int[Array, ""]) -> Int[Array, " depth"]:
    """``end`` and its ancestors, then zeros."""
    return end >> jnp.arange(heap.depth_for(len(state.counts)), dtype=jnp.int32)


def twig_move(state: State, end: Int[Array, ""], length: Array, grow: Array) -> Move:
    """The move that attaches or detaches the twig of ``length`` nodes whose lowest is ``end``."""
    path = path_from(state, end)
    height = jnp.arange(len(path), dtype=jnp.int32)
    # Each node of the twig has one leaf beside it; the lowest has two, unless they cannot grow.
    at_end = jnp.where(2 * end < len(state.counts), 2, 0)
    as_twig = jnp.stack([height + at_end, jnp.ones_like(height)], axis=-1)
    # If the top's sibling is a leaf, their parent is prunable exactly when the twig is gone.
    top = end >> (length - 1)
    added = jnp.stack([length - 2 + at_end, state.counts[top ^ 1, PRUNABLE] > 0])
    in_twig = height < length
    counts = jnp.where(
        in_twig[:, None],
        jnp.where(grow, as_twig, jnp.array(LEAF)),
        state.counts[path] + jnp.where(grow, added, -added),
    )
    return Move(path, in_twig, grow, counts.astype(jnp.int32))


def apply(state: State, move: Move, accepted: Bool[Array, ""]) -> State:
    """The state after the move if it is accepted, and the same state if not."""
    nowhere = len(state.counts)
    slots = jnp.append(jnp.where(move.path > 0, move.path, nowhere), 0)
    size = jnp.full((1, 2), state.num_leaves + move.leaves_added, jnp.int32)
    counts = jnp.concatenate([move.counts, size])
    return State(state.counts.at[jnp.where(accepted, slots, nowhere)].set(counts, mode="drop"))


def metropolis(
    uniform: Float[Array, ""], state: State, target: Target, move: Move, log_proposal_ratio: Array
) -> tuple[State, Info]:
    """Accept or reject. A proposal ratio of zero marks a move that cannot be made."""
    log_ratio = target.log_ratio(state, move) + log_proposal_ratio
    log_ratio = heap.keep(jnp.where(log_proposal_ratio > -jnp.inf, log_ratio, -jnp.inf))
    accepted = jnp.log1p(-uniform) <= log_ratio
    return apply(state, move, accepted), Info(accepted, log_ratio)


def unrolled_on_accelerators(search: Callable[[bool], Array]) -> Array:
    """``search(unroll)``. A GPU launches kernels at each turn of a loop; a CPU prefers it."""
    return jax.lax.platform_dependent(cpu=lambda: search(False), default=lambda: search(True))


def choose(uniform: Float[Array, ""], count: Int[Array, ""]) -> Int[Array, ""]:
    """One of 0, ..., count - 1, evenly."""
    return jnp.minimum((uniform * count).astype(jnp.int32), count - 1)
