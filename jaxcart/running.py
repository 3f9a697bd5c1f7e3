"""Neighbours and running medians along the first ``size`` entries of a padded array."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

Values = Float[Array, " capacity"]
Size = Int[ArrayLike, ""]


def neighbour(values: Values, lag: int, size: Size) -> Values:
    """The entry ``lag`` places on, mirrored at both ends."""
    last = jnp.asarray(size) - 1
    index = last - jnp.abs(last - jnp.abs(jnp.arange(len(values)) + lag))
    return jnp.take(values, index, mode="clip")


def median_of_3(values: Values, size: Size) -> Values:
    return _middle(neighbour(values, -1, size), values, neighbour(values, 1, size))


def median_of_5(values: Values, size: Size) -> Values:
    a, b, c, d = (neighbour(values, lag, size) for lag in (-2, -1, 1, 2))
    # Neither the least nor the greatest of four neighbours can be the median.
    second = jnp.maximum(jnp.minimum(a, b), jnp.minimum(c, d))
    third = jnp.minimum(jnp.maximum(a, b), jnp.maximum(c, d))
    return _middle(second, values, third)


def _middle(a: Values, b: Values, c: Values) -> Values:
    return jnp.clip(c, jnp.minimum(a, b), jnp.maximum(a, b))
