"""Binary trees as flat arrays.

Node (l, k) has index 2^l + k, and node i has children 2i and 2i + 1. Slot 0 stands for the scaling
coefficient. A tree of depth at most L is a boolean mask of its internal nodes, of length 2^L, with
slot 0 set. An array of length 2^(L+1) has a place for the nodes of level L too, which never split.
The heap is always the last axis.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

Tree = Bool[Array, "*batch nodes"]


def depth_for(n: int) -> int:
    """The least L with 2^L >= n."""
    return (n - 1).bit_length()


def depth_of(heap: Array) -> int:
    """The number of levels that an array in heap order holds."""
    size = heap.shape[-1]
    if size != 2 ** depth_for(size):
        raise ValueError(f"An array in heap order must have a power of two entries. Got {size}.")
    return depth_for(size)


def level_of(node: Int[ArrayLike, "*nodes"]) -> Int[Array, "*nodes"]:
    """The level of each index, and -1 for slot 0."""
    return 31 - jax.lax.clz(jnp.asarray(node, jnp.int32))


def to_levels(heap: Shaped[Array, "*batch nodes"]) -> list[Array]:
    """One array for each level, from the root down. Slot 0 is left out."""
    # The gradient of a split is one concatenation; that of slices would pad each to full length.
    return jnp.split(heap, [2**level for level in range(depth_of(heap))], axis=-1)[1:]


def from_levels(levels: Sequence[Array], first: ArrayLike = 0) -> Shaped[Array, "*batch nodes"]:
    """The inverse of ``to_levels``, with ``first`` in slot 0."""
    slot = jnp.full_like(levels[0], first) if levels else jnp.reshape(first, 1)
    return jnp.concatenate([slot, *levels], axis=-1)


def spread(by_level: Shaped[Array, " levels"], first: ArrayLike = 0) -> Shaped[Array, " nodes"]:
    """Give each node the value of its level."""
    levels = [jnp.full(2**level, by_level[level]) for level in range(len(by_level))]
    return from_levels(levels, jnp.asarray(first, by_level.dtype))


def siblings(row: Array) -> tuple[Array, Array]:
    """The left and the right children in a level, or in a whole heap, indexed by parent."""
    left, right = jnp.unstack(row.reshape(*row.shape[:-1], -1, 2), axis=-1)
    return left, right


def interleave(left: Array, right: Array) -> Array:
    """The inverse of ``siblings``."""
    return jnp.stack([left, right], axis=-1).reshape(*left.shape[:-1], -1)


def to_children(row: Array) -> Array:
    """Hand each node's value to both its children."""
    return jnp.repeat(row, 2, axis=-1)


def keep(row: Float[Array, "..."]) -> Float[Array, "..."]:
    """The same values, computed once. Use it on a level that the next level up reads.

    XLA would sooner recompute cheap operations than store them, and on the way up that repeats all
    lower levels at ever longer strides, five times slower. It does store a quotient.
    """
    return row / jnp.where(jnp.isnan(row), 2, 1)


def descend(combine: Callable[[Array, Array], Array], heap: Array) -> Array:
    """Accumulate ``combine(parent, own)`` along each path from the root. Slot 0 is kept."""
    levels = to_levels(heap)
    for level in range(1, len(levels)):
        levels[level] = combine(to_children(levels[level - 1]), levels[level])
    return jnp.concatenate([heap[..., :1], *levels], axis=-1)


def path_sums(heap: Shaped[Array, "*batch nodes"]) -> Shaped[Array, "*batch cells"]:
    """For each node of the last level, the sum over it and its ancestors."""
    return to_levels(descend(jnp.add, heap))[-1]


def deepen(heap: Array, depth: int) -> Array:
    """Append levels of zeros, up to ``depth`` in all."""
    return jnp.pad(heap, [(0, 0)] * (heap.ndim - 1) + [(0, 2**depth - heap.shape[-1])])


def trim(splits: Tree) -> Tree:
    """The tree that grows when each node that is reached splits where ``splits`` says."""
    return descend(jnp.logical_and, splits.at[..., 0].set(True))


def is_tree(mask: Tree) -> Bool[Array, "*batch"]:
    """Whether slot 0 and the parent of every internal node are set."""
    return mask[..., 0] & (~mask | to_children(mask)[..., : mask.shape[-1]]).all(axis=-1)


def leaves(tree: Tree) -> Bool[Array, "*batch 2*nodes"]:
    """The leaves, in a heap that is one level deeper."""
    return to_children(tree) & ~deepen(tree, depth_of(tree) + 1)


def num_leaves(tree: Tree) -> Int[Array, "*batch"]:
    """K: one more than the number of splits, which slot 0 supplies."""
    return tree.sum(axis=-1)


def leaf_of_cells(tree: Tree) -> Int[Array, "*batch cells"]:
    """The index of the leaf that holds each of the 2^L finest cells."""
    return path_sums(jnp.where(leaves(tree), jnp.arange(2 * tree.shape[-1]), 0))


def at_leaves(tree: Tree, values: Shaped[Array, "*batch 2*nodes"]) -> Shaped[Array, "*batch cells"]:
    """Give each of the 2^L finest cells the value of the leaf that holds it."""
    return path_sums(jnp.where(leaves(tree), values, 0))
