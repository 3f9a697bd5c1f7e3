"""The two kinds of model that ``fit`` and studies accept for values on a regular grid."""

import abc

import equinox as eqx
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from jaxcart.posteriors.posterior import Posterior


class ExactModel(eqx.Module):
    """A model whose posterior needs no random numbers."""

    @abc.abstractmethod
    def posterior(
        self,
        y: Float[ArrayLike, "*grid"],
        noise_scale: Float[ArrayLike, ""],
        *,
        weights: Float[ArrayLike, "*grid"] | None = None,
    ) -> Posterior:
        """The posterior of f, given y = f + noise of sd ``noise_scale / sqrt(weights)``."""


class SampledModel(eqx.Module):
    """A model whose posterior comes from Markov chains."""

    @abc.abstractmethod
    def posterior(
        self,
        y: Float[ArrayLike, "*grid"],
        noise_scale: Float[ArrayLike, ""],
        *,
        weights: Float[ArrayLike, "*grid"] | None = None,
        rng_key: PRNGKeyArray,
    ) -> Posterior:
        """The posterior of f, given y = f + noise of sd ``noise_scale / sqrt(weights)``."""
