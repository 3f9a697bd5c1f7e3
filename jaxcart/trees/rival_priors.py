"""The paper's points of comparison: flat trees, and spike and slab with no tree at all."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.checks import require
from jaxcart.trees import heap
from jaxcart.trees.distribution import ExactTrees
from jaxcart.trees.hyperparameter import as_leaf
from jaxcart.trees.priors import GaltonWatson, TreePrior, make_dense
from jaxcart.trees.sum_product import sum_node


class FlatTrees(ExactTrees):
    """Trees that split all nodes above some depth, and no others."""

    log_depth_probabilities: Float[Array, " depth+1"]

    def inclusion_probabilities(self) -> Float[Array, " nodes"]:
        tail = jnp.cumsum(jnp.exp(self.log_depth_probabilities)[::-1])[::-1]
        return heap.spread(tail[1:] / tail[0], first=1)

    def sample(self, rng_key: PRNGKeyArray) -> Bool[Array, " nodes"]:
        return self._tree(jax.random.categorical(rng_key, self.log_depth_probabilities))

    def log_prob(self, tree: heap.Tree) -> Float[Array, ""]:
        depth = heap.level_of(heap.num_leaves(tree))
        is_flat = (tree == self._tree(depth)).all()
        return jnp.where(is_flat, self.log_depth_probabilities[depth], -jnp.inf)

    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        return self._tree(self.log_depth_probabilities.argmax())

    def representatives(self) -> tuple[heap.Tree, Float[Array, " trees"]]:
        weights = jnp.exp(self.log_depth_probabilities)
        return jax.vmap(self._tree)(jnp.arange(len(weights))), weights

    def _tree(self, depth: Array) -> Bool[Array, " nodes"]:
        return heap.level_of(jnp.arange(2 ** (len(self.log_depth_probabilities) - 1))) < depth


class Flat(TreePrior):
    """The flat, or sieve, prior (36): all nodes above a random depth D split, and no others.

    P(D) is proportional to exp(-decay D) on 0, ..., L_max, so it is uniform by default. Flat trees
    cannot adapt locally, and contract slowly in sup norm (Theorem 5).
    """

    decay: Any = eqx.field(default=0.0, converter=as_leaf)

    def __check_init__(self) -> None:
        require(
            self.decay, lambda v: (v >= 0) & (v < math.inf), "decay must be finite, at least 0."
        )

    def condition(self, gains: Float[Array, " nodes"], n: int, dense_levels: int = 0) -> FlatTrees:
        depths = jnp.arange(heap.depth_of(gains) + 1, dtype=float)
        log_prior = jax.nn.log_softmax(-self.decay * depths, where=depths >= dense_levels)
        by_level = jnp.array([level.sum() for level in heap.to_levels(gains)] + [0.0])
        log_joint = log_prior - jnp.cumsum(by_level[::-1])[::-1]
        log_ratio_to_full = jax.nn.logsumexp(log_joint)
        log_normalizer = jax.nn.logsumexp(log_prior + jnp.append(0, jnp.cumsum(by_level[:-1])))
        return FlatTrees(log_normalizer, log_ratio_to_full, jax.nn.log_softmax(log_joint))


class IndependentNodes(ExactTrees):
    """Sets of nodes that enter independently, with or without their parents."""

    hereditary: ClassVar[bool] = False
    log_odds: Float[Array, " nodes"]

    def inclusion_probabilities(self) -> Float[Array, " nodes"]:
        return jax.nn.sigmoid(self.log_odds)

    def sample(self, rng_key: PRNGKeyArray) -> Bool[Array, " nodes"]:
        return jax.random.bernoulli(rng_key, self.inclusion_probabilities())

    def log_prob(self, tree: heap.Tree) -> Float[Array, ""]:
        return jax.nn.log_sigmoid(jnp.where(tree, self.log_odds, -self.log_odds)).sum()

    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        return self.median_tree()


class SpikeAndSlab(TreePrior):
    """The spike-and-slab prior (10): a coefficient of level l enters with probability gamma^-l.

    It enters whether or not its parent does, so the masks of this prior are not trees, and it needs
    independent coefficients. ``SemiDense`` makes the first j_0 levels certain.
    """

    gamma: Any = eqx.field(default=2.0, converter=as_leaf)

    def __check_init__(self) -> None:
        GaltonWatson(self.gamma)  # checks gamma

    def condition(
        self, gains: Float[Array, " nodes"], n: int, dense_levels: int = 0
    ) -> IndependentNodes:
        by_level = GaltonWatson(self.gamma).log_probabilities(heap.depth_of(gains))
        log_slab, log_spike = (heap.spread(x)[1:] for x in make_dense(*by_level, dense_levels))
        log_totals, log_odds = sum_node(log_spike, log_slab + gains[1:])
        log_ratio_to_full = (log_slab - jax.nn.log_sigmoid(log_odds)).sum()
        return IndependentNodes(log_totals.sum(), log_ratio_to_full, jnp.append(jnp.inf, log_odds))
