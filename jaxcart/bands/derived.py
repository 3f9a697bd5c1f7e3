"""Sets that bound something computed from f, such as its averages or its primitive."""

import abc
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcart.bands.band import Band


class DerivedBand(Band):
    """The f whose ``evaluate(f)`` lies between ``lower`` and ``upper``.

    ``contains`` takes f itself. The edges, ``width`` and ``compare`` speak of the derived values.
    """

    @property
    @abc.abstractmethod
    def num_points(self) -> int:
        """The number of values of f."""

    @abc.abstractmethod
    def _derive(self, values: Float[Array, "*batch n"]) -> Array:
        """The quantities that the edges bound."""

    def evaluate(self, f: Any) -> Array:
        """The bounded quantities for a number, values at the n points, or a function on (0, 1]."""
        return self._derive(values_at_points(f, self.num_points))

    def contains(self, f: Any) -> Any:
        """Whether all the quantities of f lie inside at once."""
        return super().contains(self.evaluate(f))


def values_at_points(f: Any | Callable[[np.ndarray], Any], n: int) -> Float[Array, "*batch n"]:
    """Values at 1/n, ..., 1 from a number, an array or a function."""
    values = jnp.asarray(f(np.arange(1, n + 1) / n) if callable(f) else f, float)
    if values.ndim and values.shape[-1] != n:
        raise ValueError(
            f"Got values of shape {values.shape} for a posterior on {n} points. "
            "Give one value for each point, a number or a function."
        )
    return jnp.broadcast_to(values, (*values.shape[:-1], n))
