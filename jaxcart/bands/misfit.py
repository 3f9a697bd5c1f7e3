"""What a curve's residuals still show of f, in windows of 2, 4, 8, ... sites.

A tree passes over structure that is weak at every single place, such as a staircase of low steps.
The residuals then agree with their neighbours more than noise would.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

PerSite = Float[Array, " sites"]

# How many standard errors are put down to chance: in one window, and over the whole curve.
_CHANCE_IN_A_WINDOW = 1.75
_CHANCE_OVERALL = 1.5
# A fit absorbs some of the noise's own agreement: about this share of its leverage.
_ABSORBED = 0.5


class Misfit(NamedTuple):
    """In units of the noise at a site."""

    variance: Float[Array, ""]  # of the part of f that the fit missed, along the whole curve
    below: PerSite  # how far the mean residual of some window around each site clearly lies
    above: PerSite


def measure(scores: PerSite, leverage: Float[Array, ""], num_sites: Int[ArrayLike, ""]) -> Misfit:
    """From standardised residuals, and the typical variance of the fit over that of the noise."""
    site, reach = jnp.arange(len(scores)), 2 ** max(len(scores).bit_length() - 4, 0)
    is_site = site < num_sites
    scores = jnp.where(is_site, scores, 0)
    totals, mean_square = jnp.cumsum(scores), jnp.mean(scores**2, where=is_site)
    totals = jnp.concatenate([jnp.zeros(reach + 1), totals, jnp.full(reach, totals[-1])])

    def shifted(padded: Array, lag: Array | int) -> Array:
        return jax.lax.dynamic_slice_in_dim(padded, reach + lag, len(scores), axis=-1)

    def halve(wider: Array, half: Array) -> tuple[Array, Array]:
        """Each window takes over the excess of the two wider ones that have it as a half."""
        size, counts = 2.0 * half, 8 * half <= num_sites
        length = jnp.minimum(site + half, num_sites) - jnp.maximum(site - half, 0)
        z = (shifted(totals, half) - shifted(totals, -half)) / jnp.sqrt(jnp.maximum(length, 1))
        own = (counts & is_site) * (jnp.array([[-1], [1]]) * z - _CHANCE_IN_A_WINDOW) / size**0.5
        inherited = jnp.maximum(shifted(wider, half), shifted(wider, -half))

        agreement = jnp.mean(z**2, where=is_site) - mean_square
        agreement += _ABSORBED * jnp.minimum((size - 1) * leverage, 1)
        error = jnp.sqrt(2 * (size - 1) * (2 * size - 1) / (3 * size * num_sites))
        variance = counts * (agreement - _CHANCE_OVERALL * error) / (size - 1)
        return jnp.pad(jnp.maximum(own, inherited), ((0, 0), (reach, reach))), variance

    halves = reach >> jnp.arange(reach.bit_length())
    pairs, variances = jax.lax.scan(halve, jnp.zeros((2, len(scores) + 2 * reach)), halves)
    below, above = jnp.maximum(shifted(pairs, 0), shifted(pairs, 1))
    return Misfit(variances.max(initial=0), below, above)
