"""Observations on the regular grid i/n of the unit interval."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from jaxcart.bases.basis import Basis
from jaxcart.checks import require, require_positive
from jaxcart.trees import heap

MOST_POINTS = 2**26


class GridData(eqx.Module):
    """Observations on 2^L points, with noise of sd ``noise_scale / sqrt(weights)``.

    ``weights`` is None when they are all 1. Where a weight is 0, y is 0. ``n`` is the sample size.
    ``places`` says where the caller's points lie on the grid, unless they fill it.
    """

    y: Float[Array, " grid"]
    noise_scale: Float[Array, ""]
    weights: Float[Array, " grid"] | None
    n: int = eqx.field(static=True)
    places: Int[Array, " points"] | None = None

    @property
    def precision(self) -> Float[Array, " grid"]:
        weights = jnp.ones_like(self.y) if self.weights is None else self.weights
        return weights / self.noise_scale**2

    def log_constant(self) -> Float[Array, ""]:
        """The log likelihood of f = y."""
        if self.weights is None:
            return -len(self.y) / 2 * jnp.log(2 * jnp.pi * self.noise_scale**2)
        return jnp.log(jnp.where(self.weights > 0, self.precision / (2 * jnp.pi), 1)).sum() / 2

    def at_points(self, values: Shaped[Array, "*batch grid"]) -> Shaped[Array, "*batch points"]:
        return values if self.places is None else values[..., self.places]

    def on_grid(self, values: Float[Array, "*batch points"]) -> Float[Array, "*batch grid"]:
        """The inverse of ``at_points``, with zeros in the empty cells."""
        if self.places is None:
            return values
        return jnp.zeros(values.shape[:-1] + self.y.shape).at[..., self.places].set(values)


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
    if np.ndim(noise_scale):
        raise ValueError("noise_scale must be one number. For noise that varies, give weights.")
    require_positive(noise_scale, "noise_scale")
    y = jnp.asarray(y, float)
    n = len(y)
    if weights is not None:
        weights = jnp.asarray(weights, float)
        if weights.shape != y.shape:
            raise ValueError(f"weights must have the shape of y, {y.shape}. Got {weights.shape}.")
        require(weights, lambda w: np.isfinite(w) & (w >= 0), "weights must be finite, at least 0.")
        y = jnp.where(weights > 0, y, 0)
    require(y, np.isfinite, "y must be finite. Give a missing point the weight 0.")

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


def interpolate(
    values: Float[ArrayLike, "*batch n"], t: Float[ArrayLike, "*places"]
) -> Float[Array, "..."]:
    """Extend values at 1/n, ..., 1 to the places ``t`` in [0, 1], as in (68).

    The result is linear between grid points, and constant left of the first. ``values`` may be a
    posterior mean, an edge of a band, or a batch of draws.
    """
    require(t, lambda v: (v >= 0) & (v <= 1), "t must lie in [0, 1].")
    values = jnp.asarray(values, float)
    n = values.shape[-1]
    position = jnp.clip(jnp.asarray(t, float) * n - 1, 0, n - 1)
    below = position.astype(int)
    left, right = values[..., below], values[..., jnp.minimum(below + 1, n - 1)]
    return left + (position - below) * (right - left)
