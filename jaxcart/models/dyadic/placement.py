"""Regression data and white-noise sequences, checked and laid on a dyadic grid."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxcart.bases.basis import Basis
from jaxcart.checks import require, require_positive
from jaxcart.data.grid import GridData
from jaxcart.data.traced import read_grid_values
from jaxcart.trees import heap

MOST_POINTS = 2**26


def place_on_grid(
    y: Float[ArrayLike, " n"],
    noise_scale: Float[ArrayLike, ""],
    weights: Float[ArrayLike, " n"] | None = None,
) -> GridData:
    """Check the data, and put point i in the finest dyadic cell that holds i/n.

    There are a power of two cells, and those left empty have weight 0.
    """
    if np.ndim(y) != 1 or not 1 <= np.size(y) <= MOST_POINTS:
        raise ValueError(
            f"y must be a vector of 1 to {MOST_POINTS:,} values. Got shape {np.shape(y)}. "
            "For several data sets, use jax.vmap."
        )
    if noise_scale is None:
        raise ValueError("DyadicCART needs noise_scale. To have it estimated, call fit.")
    y, checked = read_grid_values(y, noise_scale, weights)
    n, weights = len(y), None if weights is None else checked
    size, places = 2 ** heap.depth_for(n), None
    if size != n:
        places = jnp.asarray((np.arange(1, n + 1) * size - 1) // n, jnp.int32)
        y = jnp.zeros(size).at[places].set(y)
        weights = jnp.zeros(size).at[places].set(1 if weights is None else weights)
    return GridData(y, jnp.asarray(noise_scale, float), weights, n, places)


def from_sequence(
    coefficients: Float[ArrayLike, " nodes"],
    n: int | None,
    noise_scale: Float[ArrayLike, ""],
    basis: Basis,
) -> GridData:
    """The regression data that carry the same information as a white-noise sequence (67)."""
    size = np.size(coefficients)
    if np.ndim(coefficients) != 1 or size != 2 ** heap.depth_for(size):
        raise ValueError(
            "coefficients must be a vector in heap order, with a power of two entries. "
            f"Got shape {np.shape(coefficients)}."
        )
    n = size if n is None else n
    require_positive(n, "n")
    require_positive(noise_scale, "noise_scale")
    require(coefficients, np.isfinite, "coefficients must be finite.")
    y = basis.synthesize(jnp.asarray(coefficients, float))
    return GridData(y, jnp.asarray(noise_scale, float) * (size / n) ** 0.5, None, n)
