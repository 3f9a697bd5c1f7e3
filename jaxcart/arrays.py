"""Types of arrays that the layers share, and a few ways of working with them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

# What ``fit`` prepares and returns is NumPy, in float64. Under ``jit`` the same fields are JAX's.
AnyArray = Array | np.ndarray
Scalar = Float[Array, ""]

# In float32, a product on a GPU would otherwise keep three digits.
matmul = functools.partial(jnp.matmul, precision="highest")


def philox(rng_key: PRNGKeyArray) -> PRNGKeyArray:
    """Any key as one for Philox, each use of which compiles ten times faster than the default's."""
    return jax.random.wrap_key_data(
        jnp.resize(jax.random.key_data(rng_key), (2,)), impl="philox4x32"
    )


def choose(uniform: Array, log_chances: Float[Array, " choices"]) -> Int[Array, "..."]:
    """Categorical draws, each from one uniform number."""
    bounds = jnp.cumsum(jax.nn.softmax(log_chances))
    return (uniform[..., None] * bounds[-1] >= bounds[:-1]).sum(axis=-1, dtype=jnp.int32)
