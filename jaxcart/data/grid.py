"""Observations on the regular grid i/n of the unit interval."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from jaxcart.checks import require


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

    def at_points(self, values: Shaped[Array, "*batch grid"]) -> Shaped[Array, "*batch points"]:
        return values if self.places is None else values[..., self.places]

    def on_grid(self, values: Float[Array, "*batch points"]) -> Float[Array, "*batch grid"]:
        """The inverse of ``at_points``, with zeros in the empty cells."""
        if self.places is None:
            return values
        return jnp.zeros(values.shape[:-1] + self.y.shape).at[..., self.places].set(values)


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
