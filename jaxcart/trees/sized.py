"""The conditionally uniform prior, and the exact pass for priors that weigh a tree's size.

Nodes no longer split independently, so a node's message is a polynomial: entry k is the log weight
of its subtrees with k splits. Messages multiply on the way up, in O(nodes * max_leaves) time.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcart.checks import require_positive
from jaxcart.trees import heap
from jaxcart.trees.distribution import ExactTrees
from jaxcart.trees.hyperparameter import as_leaf
from jaxcart.trees.priors import TreePrior
from jaxcart.trees.sum_product import log_add

Messages = Float[Array, "cells splits"]
Combine = Callable[[Array, Array], Array]

# Stands for log 0, whose differences would put NaN in gradients.
IMPOSSIBLE = -1e30
# Roughly what the prior charges for a split. Messages are shifted to be near zero at the size that
# is best after this charge, where float32 must be precise.
TYPICAL_CHARGE = 4.0
NEGLIGIBLE = 1e-6


class SizedTrees(ExactTrees):
    """Trees with weight exp(their gains + ``log_size[K - 1]``), whose first levels are full."""

    gains: Float[Array, " nodes"]
    log_size: Float[Array, " splits"]
    messages: tuple[Messages, ...]  # from the root down to level L
    dense_levels: int = eqx.field(static=True)

    def inclusion_probabilities(self) -> Float[Array, " nodes"]:
        # ``outside[k]`` is the weight of the rest of the tree when this node has k splits.
        outside, splits = self.log_size[None], []
        for own, below in zip(self.messages, self.messages[1:], strict=False):
            joint = own + outside
            splits.append(jax.nn.sigmoid(jax.nn.logsumexp(joint[:, 1:], axis=1) - joint[:, 0]))
            outside = _to_children(outside[:, 1:], below)
            outside -= (outside + below).max(axis=1, keepdims=True)
            outside = outside.clip(IMPOSSIBLE, -IMPOSSIBLE / 1e10)
        return heap.descend(jnp.multiply, heap.from_levels(splits, 1.0))

    def sample(self, rng_key: PRNGKeyArray) -> Bool[Array, " nodes"]:
        uniforms = jax.random.uniform(rng_key, self.gains.shape)

        def draw(log_weights: Messages, first_slot: int) -> Int[Array, " cells"]:
            total = jnp.cumsum(jax.nn.softmax(log_weights), axis=1)
            threshold = (1 - uniforms[first_slot:][: len(total), None]) * total[:, -1:]
            return (total < threshold).sum(axis=1)

        return _share_out(self.messages, self.log_size, draw)

    def log_prob(self, tree: heap.Tree) -> Float[Array, ""]:
        possible = heap.is_tree(tree) & tree[: 2**self.dense_levels].all()
        log_size = self.log_size.at[heap.num_leaves(tree) - 1].get(mode="fill", fill_value=-jnp.inf)
        log_weight = log_size + self.gains[1:].sum(where=tree[1:])
        return jnp.where(possible, log_weight - self.log_normalizer, -jnp.inf)

    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        gains = heap.to_levels(self.gains)
        best, _ = _ascend(jnp.maximum, gains, len(self.log_size), self.dense_levels)
        return _share_out(best, self.log_size, lambda log_weights, _: log_weights.argmax(axis=1))


class ConditionallyUniform(TreePrior):
    """The conditionally uniform prior (5): rate^K / (K! Catalan(K - 1)) for a tree with K leaves.

    The exact posterior costs O(n ``max_leaves``). If trees of nearly ``max_leaves`` leaves carry a
    probability above 1e-6, it raises an error, under ``jit`` too. Up to n = ``max_leaves`` nothing
    is cut off.
    """

    rate: Any = eqx.field(default=2.0, converter=as_leaf)
    max_leaves: int = eqx.field(default=1024, static=True)

    def __check_init__(self) -> None:
        require_positive(self.rate, "rate")
        if not isinstance(self.max_leaves, int) or self.max_leaves < 2:
            raise ValueError(f"max_leaves must be a whole number above 1. Got {self.max_leaves}.")

    def condition(self, gains: Float[Array, " nodes"], n: int, dense_levels: int = 0) -> SizedTrees:
        cap = min(self.max_leaves, len(gains))
        message = f"The trees reach max_leaves = {cap}. Raise it, or use a GaltonWatson prior."
        if cap < 2**dense_levels:
            raise ValueError(message)
        log_size = self.log_size(jnp.arange(1.0, cap + 1))
        counts = log_counts(len(gains), cap, 1, len(gains) >> dense_levels)
        log_size -= jax.nn.logsumexp(jnp.asarray(counts, log_size.dtype) + log_size)
        messages, shifts = _ascend(log_add, heap.to_levels(gains), cap, dense_levels)
        if cap < len(gains):
            near_cap = jax.nn.softmax(messages[0][0] + log_size)[-math.ceil(cap / 32) :].sum()
            log_size = eqx.error_if(log_size, near_cap > NEGLIGIBLE, message)
        root, shift = jax.nn.logsumexp(messages[0][0] + log_size), heap.from_levels(shifts, 0.0)
        log_normalizer = root + (shift + gains)[1:].sum()
        return SizedTrees(
            log_normalizer, root + shift.sum(), gains, log_size, messages, dense_levels
        )

    def log_weights(
        self, depth: int, n: int | None = None, dense_levels: int = 0
    ) -> tuple[Float[Array, " nodes"], Float[Array, " nodes+1"]]:
        log_odds = jnp.where(jnp.arange(2**depth) < 2**dense_levels, jnp.inf, 0.0)
        return log_odds, jnp.append(-jnp.inf, self.log_size(jnp.arange(1.0, 2**depth + 1)))

    def log_size(self, k: Array) -> Array:
        """The log weight of one tree with k leaves, up to a constant."""
        return k * jnp.log(self.rate) + gammaln(k) - gammaln(2 * k - 1)


@functools.cache
def log_counts(size: int, cap: int, smallest: int, largest: int) -> Float[np.ndarray, " splits"]:
    """How many trees on ``size`` sites have each number of splits, below ``cap``.

    Cells of more than ``largest`` sites must split, and those of ``smallest`` or fewer cannot. No
    data enter, so nothing need be compiled.
    """
    if size <= smallest:
        return np.zeros(1)
    half = 2 ** (heap.depth_for(size) - 1)
    left, right = (log_counts(part, cap, smallest, largest) for part in (half, size - half))
    counts = np.full(len(left) + len(right), -np.inf)
    counts[0] = 0 if size <= largest else -np.inf
    for on_left, count in enumerate(left):
        sizes = slice(on_left + 1, on_left + 1 + len(right))
        counts[sizes] = np.logaddexp(counts[sizes], count + right)
    return counts[:cap]


def _ascend(
    combine: Combine, gains: list[Array], cap: int, dense_levels: int
) -> tuple[tuple[Messages, ...], list[Array]]:
    """Every level's messages from the root down, and the shift taken out of each.

    Weights are relative to the full subtree, so a stop pays the gains that it forgoes.
    """
    messages, shifts = [jnp.zeros((2 ** len(gains), 1))], []
    for level in reversed(range(len(gains))):
        below = messages[-1]
        width = min(2 * below.shape[1], cap)
        split = _multiply(combine, below[0::2], below[1::2], width - 1)
        stop = split[:, 0] - gains[level] if level >= dense_levels else IMPOSSIBLE + 0 * split[:, 0]
        own = jnp.concatenate([stop[:, None], split], axis=1)
        shift = (own - TYPICAL_CHARGE * jnp.arange(float(width))).argmax(axis=1, keepdims=True)
        shift = jnp.take_along_axis(own, shift, axis=1)
        messages.append(jnp.maximum(own - shift, IMPOSSIBLE))
        shifts.append(shift[:, 0])
    return tuple(messages[::-1]), shifts[::-1]


def _multiply(combine: Combine, a: Messages, b: Messages, width: int, start: int = 0) -> Messages:
    """Terms start, ..., start + width - 1 of the products of polynomials held in logs."""
    terms = a.shape[1]
    b = jnp.pad(b, ((0, 0), (terms, start + width)), constant_values=IMPOSSIBLE)

    @jax.checkpoint
    def add_term(j: Array, total: Messages) -> Messages:
        shifted = jax.lax.dynamic_slice_in_dim(b, terms + start - j, width, axis=1)
        return combine(total, a[:, j, None] + shifted)

    return jax.lax.fori_loop(0, terms, add_term, jnp.full((len(a), width), IMPOSSIBLE, a.dtype))


def _to_children(outside: Messages, below: Messages) -> Messages:
    """For each child with j splits, sum over its sibling's r the weight outside at j + r."""
    width = below.shape[1]
    sibling = below.reshape(-1, 2, width)[:, ::-1].reshape(-1, width)
    outside = jnp.repeat(outside, 2, axis=0)
    return _multiply(log_add, sibling[:, ::-1], outside, width, start=width - 1)


def _share_out(
    messages: tuple[Messages, ...], log_size: Array, pick: Callable[[Messages, int], Array]
) -> Bool[Array, " nodes"]:
    """Pick the number of splits, then how each node shares its own between its children.

    ``pick`` gets log weights, and the heap slot of their first row.
    """
    splits = pick(messages[0] + log_size, 0)
    levels = []
    for level, below in enumerate(messages[1:]):
        levels.append(splits > 0)
        width = below.shape[1]
        on_right = splits[:, None] - 1 - jnp.arange(width)
        log_weights = below[0::2] + jnp.take_along_axis(below[1::2], on_right, axis=1, mode="clip")
        possible = (on_right >= 0) & (on_right < width)
        left = pick(jnp.where(possible, log_weights, IMPOSSIBLE), 2**level)
        splits = heap.interleave(left, splits - 1 - left) * heap.to_children(levels[-1])
    return heap.from_levels(levels, True)
