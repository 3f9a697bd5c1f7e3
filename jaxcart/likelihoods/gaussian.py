"""y is f plus noise."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.likelihoods.likelihood import Likelihood, Rows


class Gaussian(Likelihood):
    """The noise has a free scale. Despite the name, it may be skewed or have heavy tails."""

    reach: ClassVar[float] = np.inf
    has_measured_band: ClassVar[bool] = True

    def link(self, mean: Rows) -> Rows:
        return mean

    def inverse_link(self, value: Rows) -> Rows:
        return value

    def variance(self, mean: Rows) -> Rows:
        return jnp.ones_like(mean)

    def simulate(self, rng_key: PRNGKeyArray, mean: Rows, size: Rows) -> Rows:
        return size * mean + jnp.sqrt(size) * jax.random.normal(rng_key, mean.shape)
