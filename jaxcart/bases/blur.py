"""Gaussian smoothing of an array, with a bandwidth that may be traced."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_REACH = 8
BANDWIDTHS = (0.7, 1.4, 2.4, 4.0)  # a ladder that fits within the reach


def blur(field: Array, bandwidth: Float[Array, ""], first_axis: int = 0) -> Array:
    """Sum over neighbours with Gaussian weights. An entry's own weight is 1."""
    for axis in range(first_axis, field.ndim):
        field = _blur_along(field, bandwidth, axis)
    return field


def _blur_along(field: Array, bandwidth: Array, axis: int) -> Array:
    size = field.shape[axis]
    padded = jnp.pad(field, [(_REACH,) * 2 if i == axis else (0, 0) for i in range(field.ndim)])

    def add(start: Array, total: Array) -> Array:
        weight = jnp.exp(-(((start.astype(field.dtype) - _REACH) / bandwidth) ** 2) / 2)
        return total + weight * jax.lax.dynamic_slice_in_dim(padded, start, size, axis)

    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(2 * _REACH + 1), add, jnp.zeros_like(field))
