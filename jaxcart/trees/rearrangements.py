"""Ways to reorder the rules below a node.

Each is a permutation of the subtree's slots in a full heap of rules. A subtree that moves down
loses its last level, which fills the gap under the subtree that moves up. The rules are independent
under the prior, so a permutation is a symmetric proposal if its inverse is as likely as itself.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxcart.trees import heap
from jaxcart.trees.rules import lookup

KEEP = 0
SWAPS = (1, 2)  # exchange the rule with that of the left or the right child
ROTATIONS = (3, 4)  # A(B(r, s), t) becomes B(r, A(s, t)), or the reverse
INSERTIONS = (5, 6, 7, 8)  # push the subtree down to one side of another rule, or the reverse


def _levels(node: int, height: int) -> list[np.ndarray]:
    """The indices of the subtree of ``node``, by level, in a heap with ``height`` levels."""
    return [np.arange(node << k, (node + 1) << k) for k in range(height + 1 - node.bit_length())]


def _permutations(height: int) -> np.ndarray:
    """For each rearrangement at the root, the slot that each slot takes its rule from."""
    source = np.tile(np.arange(2**height), (1 + len(SWAPS + ROTATIONS + INSERTIONS), 1))
    if height < 2:
        return source

    def move(forward: int, backward: int, old: list, new: list) -> None:
        old_slots, new_slots = np.concatenate(old), np.concatenate(new)
        source[forward, new_slots], source[backward, old_slots] = old_slots, new_slots

    whole, left, right, r, s, lower_s, lower_t = (_levels(node, height) for node in range(1, 8))
    for swap, child in zip(SWAPS, (2, 3), strict=True):
        move(swap, swap, [[1, child]], [[child, 1]])
    old = [[2, 1], *r, right[-1], *s, *right[:-1]]
    move(*ROTATIONS, old, [[1, 3], *left, *lower_s, *lower_t])
    move(*INSERTIONS[:2], whole, [*left, [1], *right])
    move(*INSERTIONS[2:], whole, [*right, [1], *left])
    return source


@functools.cache
def _table(depth: int) -> np.ndarray:
    """The permutations of all heights side by side: those of height h start at column 2^h."""
    tables = [_permutations(height) for height in (0, *range(depth + 1))]
    return np.concatenate(tables, axis=1).astype(np.int32)


def ancestors(size: int, level: Int[Array, ""]) -> Int[Array, " size"]:
    """For each node of a heap, its ancestor at ``level``, or 0 if it lies above that level."""
    nodes = jnp.arange(size, dtype=jnp.int32)
    below = heap.level_of(nodes) - level
    return jnp.where(below >= 0, nodes >> jnp.maximum(below, 0), 0)


def sources(choices: Int[Array, " nodes"], level: Int[Array, ""]) -> Int[Array, " nodes"]:
    """The permutation of the heap in which each node of ``level`` applies its choice."""
    depth = heap.depth_of(choices)
    nodes, top = jnp.arange(len(choices), dtype=jnp.int32), ancestors(len(choices), level)
    # Renumber each subtree as a heap of its own, look its slots up, and number them back.
    local = nodes - ((top - 1) << (heap.level_of(nodes) - level))
    column = jnp.where(top > 0, (1 << (depth - level)) + local, 0)
    source = lookup(
        jnp.asarray(_table(depth)).ravel(), lookup(choices, top) * 2 ** (depth + 1) + column
    )
    return jnp.where(top > 0, source + ((top - 1) << heap.level_of(source)), nodes)
