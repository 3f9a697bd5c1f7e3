"""A prior on f that competes with the trees, or adds to them."""

import abc
from collections.abc import Callable

import equinox as eqx
from jaxtyping import PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.designs.design import PerSite


class Rival(eqx.Module):
    """Its posterior at the sites, told apart from that of the trees.

    f is the trees' mean, plus ``offset``, plus ``kept`` times the trees' own error, plus an error
    of its own with ``variance``.
    """

    offset: PerSite
    kept: PerSite
    variance: PerSite
    log_evidence: Scalar  # less that of the trees
    log_prior: Scalar

    @abc.abstractmethod
    def sampler(self) -> Callable[[PRNGKeyArray], PerSite]:
        """A function that draws its own error."""
