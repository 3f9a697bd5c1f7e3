"""Texture that is too faint anywhere to earn a split, but shows in the residuals as a whole.

It is a shrunken kernel average of the residuals, tuned by how well it predicts each bin from the
others. It is zero unless neighbouring residuals clearly agree.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.bases.blur import BANDWIDTHS, blur
from jaxcart.designs.points import PerBin, PerPoint, Points

# The fall in Stein's risk estimate that detail must bring: about two standard errors.
_DETAIL_HURDLE = 8.0
# The pooled variance of f is about four times the part of it that comes from the noise.
_NOISE_SHARE = 0.25


class Detail(NamedTuple):
    """A faint field that is added to the trees' f, independently of them."""

    mean: PerBin
    variance: PerBin
    bandwidth: Float[Array, ""]

    def sample(self, rng_key: PRNGKeyArray) -> PerBin:
        white = jax.random.normal(rng_key, self.mean.shape, self.mean.dtype)
        power = blur(jnp.ones_like(white), self.bandwidth / math.sqrt(2))  # the kernel, squared
        return self.mean + jnp.sqrt(self.variance / power) * blur(white, self.bandwidth)


def faint_detail(
    points: Points, residuals: PerPoint, precision: PerPoint, spread: PerPoint
) -> Detail:
    """``spread`` is the variance of the f that left the residuals."""
    leverage = points.bin_totals(precision * spread)
    weight, score = points.bin_totals(precision), points.bin_totals(precision * residuals)

    def attempt(bandwidth: Array) -> tuple[Array, Detail]:
        near_weight, near_score = blur(jnp.stack([weight, score]), bandwidth, first_axis=1)
        # Adding the typical weight shrinks a lone point's average as a prior would.
        inverse = 1 / (near_weight + (weight * near_weight).sum() / weight.sum())
        average = near_score * inverse
        # The trees have already taken some of the agreement between neighbours, even from noise.
        shared = _NOISE_SHARE * leverage * (near_weight - weight)
        taken = weight * shared / jnp.maximum(weight + shared, 1e-30) * jnp.maximum(1 - leverage, 0)
        agreement = (inverse * (score * (near_score - score) + taken)).sum()
        share = jnp.clip(agreement / jnp.maximum((weight * average**2).sum(), 1e-30), 0, 2)
        gain = share * agreement
        share *= 1 - _DETAIL_HURDLE / jnp.maximum(gain, _DETAIL_HURDLE)
        return gain, Detail(share * average, share * inverse, bandwidth)

    gains, details = jax.lax.map(attempt, jnp.array(BANDWIDTHS))
    return jax.tree.map(lambda field: field[gains.argmax()], details)
