"""The Gibbs step for the sd of Gaussian noise."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxcart.arrays import Scalar

# The noise variance is NOISE_SQUARES / chi^2(NOISE_DOF), where y has sd 1. That is nearly flat in
# log sigma above 0.005, and so does not inflate the noise of precise data.
NOISE_DOF = 0.2
NOISE_SQUARES = 2e-5


def sample_noise_scale(rng_key: PRNGKeyArray, squares: Scalar, count: Array) -> Scalar:
    """Given the sum of the squares of ``count`` residuals."""
    return jnp.sqrt((NOISE_SQUARES + squares) / jax.random.chisquare(rng_key, NOISE_DOF + count))
