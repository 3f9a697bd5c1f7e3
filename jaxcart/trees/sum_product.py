"""The exact pass over all trees of a heap, when nodes split independently.

A Galton-Watson prior times one factor exp(gain) for each internal node is again Galton-Watson. One
pass up finds its split probabilities, and passes down give everything else.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.trees import heap
from jaxcart.trees.distribution import ExactTrees

Nodes = Float[Array, " nodes"]


def sum_node(log_stop: Array, log_split: Array) -> tuple[Array, Array]:
    """One step of the recursion, elementwise: log R of a node, and the log odds that it splits.

    ``log_stop`` is log(1 - p). ``log_split`` is log p + gain + log R of both children. Either may
    be minus infinity, but not both.
    """
    return jnp.logaddexp(log_stop, log_split), log_split - log_stop


def max_node(log_stop: Array, log_split: Array) -> tuple[Array, Array]:
    """As ``sum_node``, for the best subtree alone: it splits where the log odds are positive."""
    return jnp.maximum(log_stop, log_split), log_split - log_stop


def ascend(
    node: Callable[[Array, Array], tuple[Array, Array]], log_stop: Nodes, log_split: Nodes
) -> tuple[Float[Array, ""], Nodes]:
    """Apply ``node`` from the leaves up. Returns log R of the root, and all the log odds."""
    log_r = jnp.zeros_like(log_split)
    log_odds = []
    for stop, split in zip(*(heap.to_levels(x)[::-1] for x in (log_stop, log_split)), strict=True):
        left, right = heap.siblings(log_r)
        log_r, odds = node(stop, split + left + right)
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
    log_normalizer, log_odds = ascend(sum_node, log_stop, log_split + gains)
    # The prior probability of the full tree over its posterior probability.
    log_ratio_to_full = (log_split - jax.nn.log_sigmoid(log_odds))[1:].sum()
    return SplitTrees(log_normalizer, log_ratio_to_full, log_odds)
