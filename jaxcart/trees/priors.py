"""Priors on trees under which nodes split independently, and the interface of all tree priors."""

import abc
import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.checks import require, require_positive
from jaxcart.trees import heap
from jaxcart.trees.distribution import ExactTrees
from jaxcart.trees.hyperparameter import as_leaf
from jaxcart.trees.sum_product import SplitTrees, sum_node, sum_product

Levels = Float[Array, " levels"]


class TreePrior(eqx.Module):
    """A prior on the trees of a given greatest depth.

    Some priors depend on the sample size ``n``, which is 2^depth unless given.
    """

    @property
    def semi_dense(self) -> bool:
        """Whether the first levels are always full."""
        return False

    @abc.abstractmethod
    def condition(self, gains: Float[Array, " nodes"], n: int, dense_levels: int = 0) -> ExactTrees:
        """The posterior given a gain for each node, on trees whose first levels all split."""

    def log_weights(
        self, depth: int, n: int | None = None, dense_levels: int = 0
    ) -> tuple[Float[Array, " nodes"], Float[Array, " nodes+1"] | None]:
        """For samplers: the log weight of each internal node, and of each K if it has one.

        Up to a constant, they add up to the log prior. A node that must split has infinity.
        """
        raise ValueError(
            f"Moves that grow and prune cannot explore {type(self).__name__}. "
            "Its posterior is exact: call DyadicCART.posterior."
        )

    def distribution(self, depth: int, n: int | None = None) -> ExactTrees:
        """The prior itself, on trees of at most that depth."""
        return self.condition(jnp.zeros(2**depth), n or 2**depth)

    @functools.partial(jax.jit, static_argnames="n")
    def log_prob(self, tree: heap.Tree, n: int | None = None) -> Float[Array, ""]:
        """The normalised log probability of a mask of internal nodes in heap order."""
        tree = jnp.asarray(tree, bool)
        return self.distribution(heap.depth_of(tree), n).log_prob(tree)

    @functools.partial(jax.jit, static_argnames=("depth", "n"))
    def sample(
        self, rng_key: PRNGKeyArray, depth: int, n: int | None = None
    ) -> Bool[Array, " nodes"]:
        """One tree of at most that depth, as a mask of its internal nodes in heap order."""
        return self.distribution(depth, n).sample(rng_key)


class SplitPrior(TreePrior):
    """A prior under which each node that is reached splits with a probability set by its level."""

    @abc.abstractmethod
    def log_probabilities(self, depth: int, n: int | None = None) -> tuple[Levels, Levels]:
        """log p and log(1 - p) for the levels 0, ..., depth - 1."""

    def condition(self, gains: Float[Array, " nodes"], n: int, dense_levels: int = 0) -> SplitTrees:
        depth = heap.depth_of(gains)
        log_split, log_stop = make_dense(*self.log_probabilities(depth, n), dense_levels)
        return sum_product(heap.spread(log_split), heap.spread(log_stop), gains)

    def log_weights(
        self, depth: int, n: int | None = None, dense_levels: int = 0
    ) -> tuple[Float[Array, " nodes"], None]:
        log_split, log_stop = make_dense(*self.log_probabilities(depth, n), dense_levels)
        # A split trades one stop for two on the next level.
        log_odds = log_split - log_stop + 2 * jnp.append(log_stop[1:], 0)
        return heap.spread(jnp.where(log_stop > -jnp.inf, log_odds, jnp.inf), jnp.inf), None


class GaltonWatson(SplitPrior):
    """The Galton-Watson prior (4): a node of level l splits with probability p_l.

    Give ``gamma`` > 1 for p_l = gamma^-l, the paper's choice, under which the root always splits.
    Give ``alpha`` and ``beta`` for p_l = alpha (1 + l)^-beta, the choice of Chipman, George and
    McCulloch; one that is left out is 0.95 or 2. With no argument, gamma is 2.
    """

    gamma: Any
    alpha: Any
    beta: Any

    def __init__(self, gamma: Any = None, *, alpha: Any = None, beta: Any = None) -> None:
        if alpha is None and beta is None:
            gamma = 2.0 if gamma is None else gamma
            require(gamma, lambda v: (v > 1) & (v < math.inf), "gamma must be finite and above 1.")
        elif gamma is None:
            alpha, beta = 0.95 if alpha is None else alpha, 2.0 if beta is None else beta
            require(alpha, lambda v: (v > 0) & (v < 1), "alpha must lie between 0 and 1.")
            require(beta, lambda v: (v >= 0) & (v < math.inf), "beta must be finite, at least 0.")
        else:
            raise ValueError("Give either gamma, or alpha and beta: they are two different decays.")
        self.gamma, self.alpha, self.beta = as_leaf(gamma), as_leaf(alpha), as_leaf(beta)

    def log_probabilities(self, depth: int, n: int | None = None) -> tuple[Levels, Levels]:
        level = jnp.arange(depth, dtype=float)
        if self.gamma is None:
            log_split = jnp.log(self.alpha) - self.beta * jnp.log1p(level)
            return log_split, jax.nn.log1mexp(-log_split)
        # The root's certain split is set apart, or log 0 would put NaN in the gradient.
        log_split = -jnp.maximum(level, 1) * jnp.log(self.gamma)
        return make_dense(log_split, jax.nn.log1mexp(-log_split), 1)


class Exponential(SplitPrior):
    """The prior proportional to exp(-c K log n) on trees with K leaves (Extension 2)."""

    c: Any = eqx.field(default=0.25, converter=as_leaf)

    def __check_init__(self) -> None:
        require_positive(self.c, "c")

    def log_probabilities(self, depth: int, n: int | None = None) -> tuple[Levels, Levels]:
        log_odds = log_odds_of_weight(-self.c * jnp.log(2.0**depth if n is None else n), depth)
        return jax.nn.log_sigmoid(log_odds), jax.nn.log_sigmoid(-log_odds)


class SemiDense(TreePrior):
    """Another prior, restricted to trees whose first ``levels`` levels all split (Theorems 4, 9).

    ``levels`` is the paper's j_0, and is sqrt(log n) rounded up unless given.
    """

    prior: TreePrior = eqx.field(default_factory=GaltonWatson)
    levels: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.prior, TreePrior):
            raise TypeError(f"prior must be a tree prior such as GaltonWatson(). Got {self.prior}.")
        if self.levels is not None and (not isinstance(self.levels, int) or self.levels < 0):
            raise ValueError(f"levels must be a whole number, at least 0. Got {self.levels}.")

    @property
    def semi_dense(self) -> bool:
        return self.levels != 0

    def condition(self, gains: Float[Array, " nodes"], n: int, dense_levels: int = 0) -> ExactTrees:
        return self.prior.condition(gains, n, self.num_dense(heap.depth_of(gains), n, dense_levels))

    def log_weights(
        self, depth: int, n: int | None = None, dense_levels: int = 0
    ) -> tuple[Float[Array, " nodes"], Float[Array, " nodes+1"] | None]:
        return self.prior.log_weights(depth, n, self.num_dense(depth, n or 2**depth, dense_levels))

    def log_probabilities(self, depth: int, n: int | None = None) -> tuple[Levels, Levels]:
        """As those of the ``SplitPrior`` that it wraps."""
        assert isinstance(self.prior, SplitPrior)
        levels = self.num_dense(depth, n or 2**depth)
        return make_dense(*self.prior.log_probabilities(depth, n), levels)

    def num_dense(self, depth: int, n: int, at_least: int = 0) -> int:
        """How many levels are full."""
        levels = math.ceil(math.sqrt(math.log(n))) if self.levels is None else self.levels
        return min(max(levels, at_least), depth)


def log_odds_of_weight(log_weight: Float[Array, ""], depth: int) -> Levels:
    """The Galton-Watson process under which each split multiplies a tree's chance by one weight.

    The pass with zero gains gives it, and needs only one node of each level.
    """
    zero = jnp.zeros(())
    return jax.lax.scan(
        lambda log_r, _: sum_node(zero, log_weight + 2 * log_r), zero, length=depth, reverse=True
    )[1]


def make_dense(log_split: Levels, log_stop: Levels, dense_levels: int) -> tuple[Levels, Levels]:
    """Make the first levels split for certain."""
    dense = jnp.arange(len(log_split)) < dense_levels
    return jnp.where(dense, 0, log_split), jnp.where(dense, -jnp.inf, log_stop)
