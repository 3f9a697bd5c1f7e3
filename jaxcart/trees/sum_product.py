"""The exact pass over all trees of a heap, when nodes split independently.

A Galton-Watson prior times one factor exp(gain) for each internal node is again Galton-Watson. One
pass up finds its split probabilities, and passes down give everything else.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.trees import heap
from jaxcart.trees.distribution import ExactTrees

Nodes = Float[Array, " nodes"]

# Below these log odds, log q equals them in float64.
REMOTE = -37.0


@jax.custom_jvp
def log_add(a: Array, b: Array) -> Array:
    """``jnp.logaddexp``, to the same precision and three times as fast on a CPU.

    log(1 + t) is 2 atanh(s) with s = t / (2 + t) <= 1/3, whose series gains a factor of 9 a term.
    """
    t = jnp.exp(-jnp.abs(_gap(a, b)))
    s, series = t / (2 + t), jnp.zeros_like(t)
    for k in reversed(range(math.ceil(-math.log(jnp.finfo(s.dtype).eps, 9)))):
        series = series * s**2 + 2 / (2 * k + 1)
    return jnp.maximum(a, b) + s * series


@log_add.defjvp
def _weigh_tangents(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    gap, (da, db) = _gap(*primals), tangents
    return log_add(*primals), jax.nn.sigmoid(gap) * da + jax.nn.sigmoid(-gap) * db


def _gap(a: Array, b: Array) -> Array:
    """a - b, and 0 between equal infinities."""
    return jnp.where(a == b, 0, a - b)


def sum_node(log_stop: Array, log_split: Array) -> tuple[Array, Array]:
    """One step of the recursion, elementwise: log R of a node, and the log odds that it splits.

    ``log_stop`` is log(1 - p). ``log_split`` is log p + gain + log R of both children. Either may
    be minus infinity, but not both.
    """
    return heap.keep(log_add(log_stop, log_split)), log_split - log_stop


def max_node(log_stop: Array, log_split: Array) -> tuple[Array, Array]:
    """As ``sum_node``, for the best subtree alone: it splits where the log odds are positive."""
    return heap.keep(jnp.maximum(log_stop, log_split)), log_split - log_stop


def ascend(
    node: Callable[[Array, Array], tuple[Array, Array]], log_stop: Nodes, *log_split: Nodes
) -> tuple[Float[Array, ""], Nodes]:
    """Apply ``node`` from the leaves up. Returns log R of the root, and all the log odds.

    ``log_split`` may come in several terms. They are added level by level, so that one that is
    constant on levels is never stored.
    """
    log_r = jnp.zeros_like(log_stop)
    log_odds = []
    for stop, *terms in zip(
        *(heap.to_levels(x)[::-1] for x in (log_stop, *log_split)), strict=True
    ):
        log_r, odds = node(stop, sum(terms) + jnp.add(*heap.siblings(log_r)))
        log_odds.append(odds)
    return log_r[0], heap.from_levels(log_odds[::-1], jnp.inf)


class SplitTrees(ExactTrees):
    """Trees in which each node that is reached splits independently, with its own probability."""

    log_odds: Nodes

    def split_probabilities(self) -> Nodes:
        """The probability that each node splits, given that it is reached."""
        return jax.nn.sigmoid(self.log_odds)

    def inclusion_probabilities(self) -> Nodes:
        return heap.descend(jnp.multiply, self.split_probabilities())

    def sample(self, rng_key: PRNGKeyArray) -> Bool[Array, " nodes"]:
        return heap.trim(jax.random.bernoulli(rng_key, self.split_probabilities()))

    def log_prob(self, tree: heap.Tree) -> Float[Array, ""]:
        reached = heap.to_children(tree)[: len(tree)]
        choices = jax.nn.log_sigmoid(jnp.where(tree, self.log_odds, -self.log_odds))
        return jnp.where(heap.is_tree(tree), choices.sum(where=reached), -jnp.inf)

    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        log_stop, log_split = jax.nn.log_sigmoid(jnp.stack([-self.log_odds, self.log_odds]))
        return heap.trim(ascend(max_node, log_stop, log_split)[1] > 0)


def sum_product(log_split: Nodes, log_stop: Nodes, gains: Nodes) -> SplitTrees:
    """The posterior over trees, from each node's log p, log(1 - p) and gain. It costs O(nodes).

    Slot 0 of each argument is ignored. ``heap.spread`` turns values by level into values by node.
    """
    log_normalizer, log_odds = ascend(sum_node, log_stop, log_split, gains)
    log_ratio_to_full = _log_ratio_to_full(log_split, log_stop, gains, log_odds)
    return SplitTrees(log_normalizer, log_ratio_to_full, log_odds)


@jax.custom_jvp
def _log_ratio_to_full(log_split: Nodes, log_stop: Nodes, gains: Nodes, log_odds: Nodes) -> Array:
    """The prior probability of the full tree over its posterior probability."""
    # The passes down need the sigmoid too, so its log is cheaper than log_sigmoid.
    log_q = jnp.where(log_odds < REMOTE, log_odds, jnp.log(jax.nn.sigmoid(log_odds)))
    return (log_split - log_q)[1:].sum()


@_log_ratio_to_full.defjvp
def _by_expectation(primals: tuple[Nodes, ...], tangents: tuple[Nodes, ...]) -> tuple[Array, Array]:
    """A log normaliser's derivative is a posterior mean: one pass down, and no pass to reverse."""
    d_split, d_stop, d_gains, _ = tangents
    included = heap.descend(jnp.multiply, jax.nn.sigmoid(primals[-1]))
    stopped = heap.to_children(included)[: len(included)] - included
    change = included * d_split + stopped * d_stop + (included - 1) * d_gains
    return _log_ratio_to_full(*primals), change.sum(where=jnp.arange(len(change)) > 0)
