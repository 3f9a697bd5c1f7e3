"""What an orthonormal wavelet basis on 2^L points offers."""

import abc

import equinox as eqx
from jaxtyping import Array, Float

from jaxcart.trees.distribution import TreeDistribution


class Basis(eqx.Module):
    """Functions psi in heap order, orthonormal under the mean over the points."""

    @property
    @abc.abstractmethod
    def dense_levels(self) -> int:
        """The first 2^dense_levels slots hold scaling functions, which every tree includes."""

    @abc.abstractmethod
    def analyze(self, values: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        """The coefficients mean(values * psi), in heap order."""

    @abc.abstractmethod
    def synthesize(self, coefficients: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        """The sum of coefficients * psi at each point."""

    @abc.abstractmethod
    def power_sum(self, weights: Float[Array, " n"], power: int) -> Float[Array, " n"]:
        """The sum of weights * abs(psi)^power at each point."""

    @abc.abstractmethod
    def selection_variance(
        self, coefficients: Float[Array, " n"], trees: TreeDistribution
    ) -> Float[Array, " n"]:
        """The variance over trees of the sum of coefficients * psi over a tree's nodes."""
