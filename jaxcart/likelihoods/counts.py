"""Counts of events, and of successes in trials."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
lazy from scipy import special

from jaxcart.checks import require
from jaxcart.data.working import Response
from jaxcart.likelihoods.likelihood import Likelihood, Rows

_LARGEST_COUNT = 1e12


class Poisson(Likelihood):
    """f is the rate of events for a unit of exposure. The trees model its log."""

    support: ClassVar[tuple[float, float]] = (0.0, np.inf)
    least_dispersion: ClassVar[float] = 1.0
    size_argument: ClassVar[str | None] = "exposure"
    link_name: ClassVar[str] = "as a log rate"
    has_measured_band: ClassVar[bool] = True
    has_counts: ClassVar[bool] = True

    def link(self, mean: Rows) -> Rows:
        return jnp.log(mean)

    def inverse_link(self, value: Rows) -> Rows:
        return jnp.exp(value)

    def variance(self, mean: Rows) -> Rows:
        return mean

    def simulate(self, rng_key: PRNGKeyArray, mean: Rows, size: Rows) -> Rows:
        rate = size * mean
        # JAX counts in 32 bits. Long before that runs out, the law is Gaussian.
        large = jnp.round(rate + jnp.sqrt(rate) * jax.random.normal(rng_key, rate.shape))
        return jnp.where(rate > 1e6, large, jax.random.poisson(rng_key, jnp.minimum(rate, 1e6)))

    def count_cdf(self, count: Any, mean: Any, size: Any, dispersion: Any) -> Any:
        """Negative binomial."""
        excess = np.maximum(dispersion - 1, 1e-6)
        return special.betaincc(count + 1, size * mean / excess, excess / (1 + excess))

    def check(self, y: np.ndarray, size: np.ndarray) -> None:
        _require_counts(
            y,
            _LARGEST_COUNT,
            f"For the Poisson likelihood, y must hold whole numbers from 0 to {_LARGEST_COUNT:g}. "
            "For rates, give the counts as y, and exposure=.",
        )


class Binomial(Likelihood):
    """f is the probability that a trial succeeds. The trees model its log odds."""

    support: ClassVar[tuple[float, float]] = (0.0, 1.0)
    least_dispersion: ClassVar[float] = 1.0
    size_argument: ClassVar[str | None] = "trials"
    link_name: ClassVar[str] = "as log odds"
    has_measured_band: ClassVar[bool] = True
    has_counts: ClassVar[bool] = True

    def link(self, mean: Rows) -> Rows:
        return jax.scipy.special.logit(mean)

    def inverse_link(self, value: Rows) -> Rows:
        return jax.nn.sigmoid(value)

    def variance(self, mean: Rows) -> Rows:
        return mean * (1 - mean)

    def simulate(self, rng_key: PRNGKeyArray, mean: Rows, size: Rows) -> Rows:
        return jax.random.binomial(rng_key, size, mean)

    def count_cdf(self, count: Any, mean: Any, size: Any, dispersion: Any) -> Any:
        """Binomial, in trials that come ``dispersion`` at a time."""
        sides = ((side + 0.5) / dispersion + 0.5 for side in (count, abs(size - count - 1)))
        return np.where(count < size, special.betaincc(*sides, mean), 1.0)

    def check(self, y: np.ndarray, size: np.ndarray) -> None:
        message = (
            "y must hold whole numbers of successes, from 0 to trials=, which is 1 by default."
        )
        _require_counts(y, size, message)

    def shows_dispersion(self, response: Response) -> Rows:
        return jnp.asarray(response.size > 1, float)

    def observations(self, response: Response) -> Rows:
        return response.weights


class Bernoulli(Binomial):
    """One trial in each row."""

    size_argument: ClassVar[str | None] = None

    def simulate(self, rng_key: PRNGKeyArray, mean: Rows, size: Rows) -> Rows:
        return jax.random.bernoulli(rng_key, mean).astype(float)

    def check(self, y: np.ndarray, size: np.ndarray) -> None:
        _require_counts(
            y,
            1,
            "For the Bernoulli likelihood, y must hold 0 or 1. For k successes in m trials, use "
            "likelihood='binomial' and trials=m.",
        )


def _require_counts(y: np.ndarray, most: float | np.ndarray, message: str) -> None:
    require(y, lambda v: np.isnan(v) | ((v >= 0) & (v <= most) & (v == np.round(v))), message)
