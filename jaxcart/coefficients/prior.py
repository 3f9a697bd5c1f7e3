"""What a coefficient prior is given, and what it gives back."""

import abc

import equinox as eqx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.bases.basis import Basis
from jaxcart.data.grid import GridData
from jaxcart.trees.distribution import TreeDistribution


class GivenTree(eqx.Module):
    """The posterior of f on the grid given a tree, for every tree at once."""

    @abc.abstractmethod
    def log_likelihood(self, tree: Bool[Array, " nodes"]) -> Float[Array, ""]:
        """log p(y | tree), with every constant."""

    @abc.abstractmethod
    def mean(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        """The mean of f when the tree is drawn from ``trees``."""

    @abc.abstractmethod
    def variance(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        """The variance of f when the tree is drawn from ``trees``."""

    @abc.abstractmethod
    def sample(self, rng_key: PRNGKeyArray, tree: Bool[Array, " nodes"]) -> Float[Array, " grid"]:
        """One conjugate draw of f given the tree."""


class Factorised(GivenTree):
    """A likelihood that is a constant times exp(gain) for each internal node."""

    log_likelihood_of_full_tree: Float[Array, ""]

    @abc.abstractmethod
    def gains(self) -> Float[Array, " nodes"]:
        """The log Bayes factor of each split. Slot 0 is not used."""

    def log_likelihood(self, tree: Bool[Array, " nodes"]) -> Float[Array, ""]:
        return self.log_likelihood_of_full_tree - self.gains().sum(where=~tree)


class CoefficientPrior(eqx.Module):
    """A prior on the coefficients of a tree's internal nodes."""

    @abc.abstractmethod
    def condition(self, data: GridData, basis: Basis, depth: int) -> GivenTree:
        """The posterior of f given each tree of at most that depth."""
