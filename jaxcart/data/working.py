"""The response as the engine holds it, and the Gaussian data that a model sees in its place."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcart.arrays import AnyArray

PerRow = Float[Any, " rows"]  # NumPy's on the way into the engine, and JAX's inside it


class Groups(eqx.Module):
    """Which group each row belongs to, counted from 0."""

    code: Int[AnyArray, " rows"]
    capacity: int = eqx.field(static=True)  # no less than their number


class Response(NamedTuple):
    """y and all that is known of its noise. A row with no copies is left out.

    A row has the variance ``dispersion * likelihood.variance(f) / size``.
    """

    y: PerRow  # for a unit of size: a rate, or a share of successes
    size: PerRow  # a relative precision, an exposure or a number of trials
    copies: PerRow  # how many such rows it stands for
    dispersion: Float[ArrayLike, ""] | None = None  # None if it is to be estimated
    correlation: Float[ArrayLike, ""] | None = None  # likewise, between neighbouring sites
    groups: Groups | None = None

    @property
    def weights(self) -> Any:
        return self.size * self.copies


class WorkingData(NamedTuple):
    """Gaussian observations of f that stand in for a likelihood and its noise.

    ``precision`` is one number only if it is known to be the same for all rows.
    """

    y: Float[Array, " rows"]
    precision: Float[Array, "*rows"]
    inflation: Float[ArrayLike, ""] = 1.0  # by how much correlation has lowered the precision
    num_observations: Float[ArrayLike, ""] = 0.0  # that the rows stand for, where x is tied
    is_relative: Bool[ArrayLike, ""] = False  # whether a chain may rescale all the precisions

    def log_kernel(self, f: Float[Array, " rows"]) -> Float[Array, " rows"]:
        return -self.precision * (self.y - f) ** 2 / 2


def ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """``top / bottom``, and 0 where ``bottom`` is not positive."""
    positive = jnp.greater(bottom, 0)
    return jnp.where(positive, top / jnp.where(positive, bottom, 1), 0)
