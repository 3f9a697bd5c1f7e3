"""Built-in noise laws and designs. Each takes a key and a size, as a user's own must."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.checks import require

Shape = tuple[int, ...]
Law = Callable[[PRNGKeyArray, Shape], Float[Array, "*shape"]]


def _student_t3(rng_key: PRNGKeyArray, shape: Shape) -> Float[Array, "*shape"]:
    normal = jax.random.normal(rng_key, (4, *shape))
    return normal[0] * jax.lax.rsqrt(jnp.mean(normal[1:] ** 2, axis=0))


def _laplace(rng_key: PRNGKeyArray, shape: Shape) -> Float[Array, "*shape"]:
    return jax.random.laplace(rng_key, shape) / 2**0.5


def _skewed(rng_key: PRNGKeyArray, shape: Shape) -> Float[Array, "*shape"]:
    return jax.random.exponential(rng_key, shape) - 1


def _contaminated(rng_key: PRNGKeyArray, shape: Shape) -> Float[Array, "*shape"]:
    noise_key, pick_key = jax.random.split(rng_key)
    wild = jax.random.bernoulli(pick_key, 0.01, shape)
    return jax.random.normal(noise_key, shape) * jnp.where(wild, 10, 1)


class Autoregressive(eqx.Module):
    """Noise of sd 1, with this correlation between neighbours along the first axis."""

    correlation: Any = eqx.field(converter=np.asarray)

    def __check_init__(self) -> None:
        require(self.correlation, lambda v: abs(v) < 1, "correlation must lie between -1 and 1.")

    @property
    def __name__(self) -> str:
        """Its label in a study's table."""
        return f"AR(1) {self.correlation:g}"

    def __call__(self, rng_key: PRNGKeyArray, shape: Shape) -> Float[Array, "*shape"]:
        def step(previous: Array, shock: Array) -> tuple[Array, Array]:
            return (self.correlation * previous + (1 - self.correlation**2) ** 0.5 * shock,) * 2

        shocks = jax.random.normal(rng_key, (shape[0] + 1, *shape[1:]))
        return jax.lax.scan(step, shocks[0], shocks[1:])[1]


NOISE: dict[str, Law] = {
    "gaussian": jax.random.normal,
    "t3": _student_t3,  # scale 1, so sd √3
    "laplace": _laplace,  # sd 1
    "skewed": _skewed,  # exponential, with mean 0 and sd 1
    "contaminated": _contaminated,  # one value in a hundred has ten times the sd
    "ar1": Autoregressive(0.3),
}


def _uneven(rng_key: PRNGKeyArray, shape: Shape) -> Float[Array, "*shape"]:
    return (3 ** jax.random.uniform(rng_key, shape) - 1) / 2


DESIGNS: dict[str, Law] = {
    "uniform": jax.random.uniform,
    "uneven": _uneven,  # three times as dense at 0 as at 1
}


def look_up(laws: dict[str, Law], law: Any, argument: str) -> Law:
    if callable(law):
        return law
    if law not in laws:
        raise ValueError(
            f"{argument} must be one of {', '.join(map(repr, laws))}, or a function of a key and "
            f"a shape. Got {law!r}."
        )
    return laws[law]
