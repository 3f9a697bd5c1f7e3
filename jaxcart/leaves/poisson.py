"""Leaves with a constant Poisson rate under a gamma prior."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.bases.polynomials import Polynomial
from jaxcart.leaves.leaf import Leaf, LeafPosterior

PerCell = Float[Array, "*cells"]


class Events(NamedTuple):
    """A cell's counts. Log-gamma functions of raw totals would lose everything in float32."""

    weight: PerCell
    mean: PerCell
    misfit: PerCell  # the log likelihood that one rate loses against a rate for each site

    @classmethod
    def at_one_site(cls, weight: ArrayLike, mean: ArrayLike) -> "Events":
        weight, mean = jnp.asarray(weight), jnp.asarray(mean)
        return cls(weight, jnp.where(weight > 0, mean, 0), jnp.zeros_like(weight * mean))

    @property
    def total(self) -> PerCell:
        return self.weight * self.mean

    def join(self, other: "Events") -> "Events":
        weight = self.weight + other.weight
        mean = (self.total + other.total) / jnp.where(weight > 0, weight, 1)
        lost = sum(part.weight * _divergence(part.mean, mean) for part in (self, other))
        return Events(weight, mean, self.misfit + other.misfit + lost)


def _divergence(rate: PerCell, other: PerCell) -> PerCell:
    """Between two Poisson laws. ``other`` is zero only if ``rate`` is."""
    divisor = jnp.where(rate > 0, other, 1)
    excess = (rate - other) / divisor
    near = jnp.abs(excess) < 0.5
    far = jnp.log(jnp.where(rate > 0, rate, 1) / divisor)
    return rate * jnp.where(near, jnp.log1p(jnp.where(near, excess, 0)), far) - (rate - other)


def log_gamma_remainder(x: ArrayLike) -> PerCell:
    """log Γ(x) - (x log x - x), which stays small however large x is."""
    small, large = jnp.minimum(x, 8), jnp.maximum(x, 8)
    inverse_square = large**-2.0
    series = 1 / 12 - inverse_square * (
        1 / 360 - inverse_square * (1 / 1260 - inverse_square / 1680)
    )
    stirling = (math.log(2 * math.pi) - jnp.log(large)) / 2 + series / large
    return jnp.where(small < 8, jax.lax.lgamma(small) - small * (jnp.log(small) - 1), stirling)


class GammaPosterior(LeafPosterior):
    concentration: PerCell
    rate: PerCell

    def moments(self) -> tuple[Polynomial, Polynomial]:
        mean = self.concentration / self.rate
        return (mean,), (mean / self.rate,)

    def sample(self, rng_key: PRNGKeyArray) -> Polynomial:
        return (jax.random.gamma(rng_key, self.concentration, dtype=self.rate.dtype) / self.rate,)


class PoissonLeaf(Leaf):
    """f is a rate with a Gamma(``concentration``, ``rate``) prior, and weights repeat rows.

    The evidence leaves out, for each site, the log likelihood at a rate equal to its own mean.
    """

    concentration: Float[ArrayLike, ""]
    rate: Float[ArrayLike, ""]

    def summarize(self, y: PerCell, weights: PerCell, position: PerCell) -> Events:
        return Events.at_one_site(weights, y)

    def merge(self, left: Events, right: Events, left_share: PerCell) -> Events:
        return left.join(right)

    def condition(self, statistics: Events, num_sites: PerCell) -> GammaPosterior:
        prior = Events.at_one_site(self.rate, self.concentration / self.rate)
        fit = statistics.join(prior)
        occam = log_gamma_remainder(fit.total) - log_gamma_remainder(prior.total)
        return GammaPosterior(occam - fit.misfit, fit.total, fit.weight)
