"""The arguments of ``ExactModel.posterior``, checked."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxcart.checks import require, require_positive


def read_grid_values(
    y: Float[ArrayLike, "*grid"], noise_scale: Any, weights: Float[ArrayLike, "*grid"] | None
) -> tuple[Float[Array, "*grid"], Float[Array, "*grid"]]:
    """y and its weights as arrays. Where a weight is 0, y is not read and becomes 0."""
    if np.ndim(noise_scale):
        raise ValueError("noise_scale must be one number. For noise that varies, give weights.")
    if noise_scale is not None:
        require_positive(noise_scale, "noise_scale")
    y = jnp.asarray(y, float)
    if weights is None:
        weights = jnp.ones_like(y)
    else:
        weights = jnp.asarray(weights, float)
        if weights.shape != y.shape:
            raise ValueError(f"weights must have the shape of y, {y.shape}. Got {weights.shape}.")
        require(weights, lambda w: np.isfinite(w) & (w >= 0), "weights must be finite, at least 0.")
        y = jnp.where(weights > 0, y, 0)
    require(y, np.isfinite, "y must be finite. Give a missing point the weight 0.")
    # The models square y and divide by the noise variance, and both must stay in range.
    squares = (1 + y**2) * weights / jnp.square(1.0 if noise_scale is None else noise_scale)
    message = "y over its noise is too large to square: rescale y and noise_scale, or call fit."
    require(squares, lambda v: v < jnp.finfo(y.dtype).max ** 0.8, message)
    return y, weights


def log_constant(precision: Float[Array, "*grid"]) -> Float[Array, ""]:
    """The log likelihood of f = y, which the evidence of a leaf leaves out."""
    return jnp.log(jnp.where(precision > 0, precision / (2 * jnp.pi), 1)).sum() / 2


def require_depth(max_depth: Any) -> None:
    if max_depth is not None and (not isinstance(max_depth, int | np.integer) or max_depth < 0):
        raise ValueError(f"max_depth must be a whole number, at least 0. Got {max_depth}.")
