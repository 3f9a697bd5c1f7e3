"""The rival where x is tied: each month, dose or weekday adds its own effect to the trees."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.data.working import ratio
from jaxcart.designs.design import PerSite
from jaxcart.pools.rival import Rival

_AMPLITUDES = (3.0, 12.0, 48.0)  # the variance of an effect, over that of a typical site's mean
_LEAST_LEFT = 0.1
_TIES_POWER = 20  # so that effects are likely with ten rows a site, and unlikely with three


class SiteEffects(Rival):
    @classmethod
    def fit(
        cls, residuals: PerSite, precision: PerSite, leverage: PerSite, count: Float[ArrayLike, ""]
    ) -> SiteEffects:
        """From what the trees left, and the number of observations behind it."""
        num_sites = jnp.count_nonzero(precision)
        amplitudes = jnp.array(_AMPLITUDES).reshape(-1, *[1] * precision.ndim)
        signal = amplitudes * precision * ratio(num_sites, precision.sum())
        # The trees would have taken the share ``leverage`` of an effect, and left the rest.
        spread = 1 + signal * (1 - leverage)
        # Grids that disagree can make the leverage of a heavy site look like 1, when it is not.
        seen = signal / jnp.maximum(spread, _LEAST_LEFT * signal)
        terms = seen * precision * residuals**2 - jnp.log(spread)
        log_evidences = terms.reshape(len(terms), -1).sum(1) / 2

        def averaged(values: Array) -> PerSite:
            return (jax.nn.softmax(log_evidences).reshape(amplitudes.shape) * values).sum(0)

        pull = averaged(signal * (1 - leverage) / spread)
        tied = jnp.maximum(1 - ratio(num_sites, jnp.maximum(count, num_sites)), 0)
        log_evidence = jax.nn.logsumexp(log_evidences, b=1 / len(terms))
        variance = ratio(pull * (1 + (1 - pull) * leverage), precision)
        return cls(pull * residuals, 1 - pull, variance, log_evidence, _TIES_POWER * jnp.log(tied))

    def sampler(self) -> Callable[[PRNGKeyArray], PerSite]:
        return lambda key: jnp.sqrt(self.variance) * jax.random.normal(key, self.variance.shape)
