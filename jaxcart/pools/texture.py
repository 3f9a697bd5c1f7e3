"""The rough rival of a surface: the trees, plus texture that is too faint anywhere to earn a split.

The texture is a shrunken kernel average of the residuals, tuned by how well it predicts each site
from the others.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.designs.design import PerSite
from jaxcart.pools.rival import Rival

_REACH = 8
_BANDWIDTHS = (0.7, 1.4, 2.4, 4.0)  # a ladder that fits within the reach
# What Stein's estimate of the risk may fall by chance, in nats: about two standard errors.
_CHANCE = 4.0
# The pooled variance of f is about four times the part of it that comes from the noise.
_NOISE_SHARE = 0.25


class Texture(Rival):
    bandwidth: Scalar

    @classmethod
    def fit(cls, residuals: PerSite, precision: PerSite, leverage: PerSite) -> Texture:
        score = precision * residuals

        def attempt(bandwidth: Scalar) -> Texture:
            near, near_score = jax.vmap(_blur, (0, None))(jnp.stack([precision, score]), bandwidth)
            # Adding the typical weight shrinks a lone point's average as a prior would.
            inverse = 1 / (near + (precision * near).sum() / precision.sum())
            average = near_score * inverse
            # The trees have taken some of the agreement between neighbours, even from noise.
            shared = _NOISE_SHARE * leverage * (near - precision)
            taken = precision * shared / jnp.maximum(precision + shared, 1e-30) * (1 - leverage)
            agreement = (inverse * (score * (near_score - score) + taken)).sum()
            share = jnp.clip(agreement / jnp.maximum((precision * average**2).sum(), 1e-30), 0, 2)
            gain, ones = share * agreement / 2 - _CHANCE, jnp.ones_like(score)
            return cls(share * average, ones, share * inverse, gain, jnp.zeros(()), bandwidth)

        attempts = jax.lax.map(attempt, jnp.array(_BANDWIDTHS))
        return jax.tree.map(lambda field: field[attempts.log_evidence.argmax()], attempts)

    def sampler(self) -> Callable[[PRNGKeyArray], PerSite]:
        power = _blur(jnp.ones_like(self.variance), self.bandwidth / math.sqrt(2))  # kernel²
        sd = jnp.sqrt(self.variance / power)
        return lambda key: sd * _blur(jax.random.normal(key, sd.shape), self.bandwidth)


def _blur(field: PerSite, bandwidth: Scalar) -> PerSite:
    """Sum over neighbours with Gaussian weights. An entry's own weight is 1."""
    for axis in range(field.ndim):
        field = _blur_along(field, bandwidth, axis)
    return field


def _blur_along(field: Array, bandwidth: Array, axis: int) -> Array:
    size = field.shape[axis]
    padded = jnp.pad(field, [(_REACH,) * 2 if i == axis else (0, 0) for i in range(field.ndim)])

    def add(start: Array, total: Array) -> Array:
        weight = jnp.exp(-(((start.astype(field.dtype) - _REACH) / bandwidth) ** 2) / 2)
        return total + weight * jax.lax.dynamic_slice_in_dim(padded, start, size, axis)

    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(2 * _REACH + 1), add, jnp.zeros_like(field))
