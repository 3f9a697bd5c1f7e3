"""What the paper's sets need from a posterior beyond its draws."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcart.bands import catalogue
from jaxcart.bands.band import Promise
from jaxcart.bases.basis import Basis
from jaxcart.bases.weighted_haar import WeightedHaar
from jaxcart.data.grid import GridData
from jaxcart.posteriors.posterior import Posterior


class WaveletPosterior(Posterior):
    """A posterior on the grid i/n that has its data, a wavelet basis and a median tree."""

    named_sets: ClassVar[dict[str, catalogue.Method]] = catalogue.WAVELET

    data: GridData
    basis: Basis
    semi_dense: bool = eqx.field(static=True)

    @abc.abstractmethod
    def median_tree(self) -> Bool[Array, " nodes"]:
        """The nodes whose inclusion probability is at least one half (29)."""

    def undersmoothed(self) -> WaveletPosterior | None:
        """The posterior of the same data on trees with at least 2 sqrt(n) leaves in full levels.

        It is None where that would take a new run of chains.
        """
        return None

    @jax.jit
    def median_tree_estimate(self) -> Float[Array, " n"]:
        """The estimator (30), (69): the data's own coefficients on the median tree, unshrunk."""
        basis = self.white_basis
        kept = jnp.where(self.median_tree(), basis.analyze(self.data.y), 0)
        return self.data.at_points(basis.synthesize(kept))

    def estimate(self) -> Float[Array, " n"]:
        return self.median_tree_estimate()

    @property
    def white_basis(self) -> Basis | WeightedHaar:
        """The basis in which the noise of the coefficients is independent, of equal variance."""
        return self.basis if self.data.weights is None else WeightedHaar(self.data.weights)

    @property
    def coefficient_noise(self) -> Float[Array, ""]:
        """The sd of that noise: sigma / sqrt(n)."""
        return self.data.noise_scale / len(self.data.y) ** 0.5

    @property
    def quantile_promise(self) -> Promise:
        """Credible sets cover in the limit only under a semi-dense prior (Theorems 4 and 9)."""
        return Promise.ASYMPTOTIC if self.semi_dense else Promise.POSTERIOR_MASS
