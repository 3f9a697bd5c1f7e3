"""What a kind of leaf must supply to get exact posteriors, pooled grids and draws."""

import abc
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.bases.polynomials import Polynomial


class LeafPosterior(eqx.Module):
    """The posterior of f in each of many cells, were that cell a leaf. Every field is per cell.

    ``log_evidence`` may leave out a term for each site, since all trees share those. It is 0
    for a cell with no data.
    """

    log_evidence: Float[Array, "*cells"]

    @abc.abstractmethod
    def moments(self) -> tuple[Polynomial, Polynomial]:
        """The mean and the variance of f across the cell. A constant c is ``(c,)``."""

    @abc.abstractmethod
    def sample(self, rng_key: PRNGKeyArray) -> Polynomial:
        """One draw of f in each cell."""

    def usage(self) -> tuple[Float[Array, "*cells"], ...]:
        """Expectations to add up over the leaves of the tree, one for each kind of leaf."""
        return ()


class Leaf(eqx.Module):
    """A prior on f within a leaf, conjugate to a likelihood.

    Statistics are a pytree of float arrays with one entry a cell, all zero for an empty cell.
    """

    @property
    def num_kinds(self) -> int:
        """The length of ``LeafPosterior.usage``, from which a model may learn its prior."""
        return 0

    @abc.abstractmethod
    def summarize(
        self,
        y: Float[Array, " sites"],
        weights: Float[Array, " sites"],
        position: Float[Array, " sites"],
    ) -> Any:
        """The statistics of single sites, each at ``position`` (-1 to 1) in its own cell."""

    @abc.abstractmethod
    def merge(self, left: Any, right: Any, left_share: Float[Array, "*cells"]) -> Any:
        """The statistics of a parent whose left child takes ``left_share`` of its width."""

    @abc.abstractmethod
    def condition(self, statistics: Any, num_sites: Float[Array, "*cells"]) -> LeafPosterior:
        """The posterior in cells that have these statistics and span this many sites."""
