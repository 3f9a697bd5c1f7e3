"""What a distribution over trees offers, before or after it has seen gains."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.trees import heap

NUM_REPRESENTATIVES = 4000


class TreeDistribution(eqx.Module):
    """A distribution over masks of internal nodes in heap order."""

    # Whether a node is included only with its parent. Only spike and slab says no.
    hereditary: ClassVar[bool] = True

    @abc.abstractmethod
    def inclusion_probabilities(self) -> Float[Array, " nodes"]:
        """The probability that each node is internal. Slot 0 holds 1."""

    @abc.abstractmethod
    def sample(self, rng_key: PRNGKeyArray) -> Bool[Array, " nodes"]:
        """One tree."""

    @abc.abstractmethod
    def log_prob(self, tree: heap.Tree) -> Float[Array, ""]:
        """The normalised log probability of one tree."""

    @abc.abstractmethod
    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        """The mode."""

    def median_tree(self) -> Bool[Array, " nodes"]:
        """The nodes whose inclusion probability is at least one half (29)."""
        return self.inclusion_probabilities() >= 0.5

    def representatives(self) -> tuple[heap.Tree, Float[Array, " trees"]]:
        """Trees and weights to average over where no pass gives an expectation."""
        keys = jax.random.split(jax.random.key(0), NUM_REPRESENTATIVES)
        return jax.vmap(self.sample)(keys), jnp.full(len(keys), 1 / len(keys))


class ExactTrees(TreeDistribution):
    """A prior times exp(the gains of a tree's internal nodes), normalised exactly.

    The evidence is the likelihood of one leaf times exp(``log_normalizer``), and also the
    likelihood of the full tree times exp(``log_ratio_to_full``). Prefer the second in float32: when
    the signal is strong, the two terms of the first are huge and cancel.
    """

    log_normalizer: Float[Array, ""]
    log_ratio_to_full: Float[Array, ""]
