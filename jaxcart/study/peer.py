"""Another method's band, scored on the same data as jaxcart's."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcart.bands.band import Band, Promise


@dataclasses.dataclass(frozen=True)
class Peer:
    """Stands in a study's ``bands=`` for a method that works from the data.

    Args:
        method: Takes one array for each covariate and then y, and returns the lower and the upper
            edge of its band, each with the shape of y.
        traced: Whether ``method`` is written in JAX, and so can be compiled with the study. By
            default it gets NumPy arrays on the host, one replicate at a time.
    """

    method: Callable[..., tuple[Any, Any]]
    traced: bool = False

    @property
    def __name__(self) -> str:
        return getattr(self.method, "__name__", "Peer")

    def __call__(self, x: Sequence[Any], y: Float[Array, "*points"]) -> Band:
        def on_host(*arrays: Any) -> np.ndarray:
            edges = self.method(*(np.array(each, float) for each in arrays))
            return np.array([np.broadcast_to(edge, y.shape) for edge in edges], y.dtype)

        if self.traced:
            lower, upper = (jnp.broadcast_to(edge, y.shape) for edge in self.method(*x, y))
        else:
            result = jax.ShapeDtypeStruct((2, *y.shape), y.dtype)
            lower, upper = jax.pure_callback(on_host, result, *x, y, vmap_method="sequential")
        return Band(lower, (lower + upper) / 2, upper, None, self.__name__, Promise.UNMEASURED)
