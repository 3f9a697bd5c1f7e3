"""Leaves with a constant probability of success under a beta prior."""

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from jaxcart.bases.polynomials import Polynomial
from jaxcart.leaves.leaf import Leaf, LeafPosterior
from jaxcart.leaves.poisson import Events, PerCell, log_gamma_remainder

# Successes and failures. A binomial misfit is the sum of their Poisson misfits.
Trials = tuple[Events, Events]


class BetaPosterior(LeafPosterior):
    successes: PerCell
    failures: PerCell

    def moments(self) -> tuple[Polynomial, Polynomial]:
        total = self.successes + self.failures
        mean = self.successes / total
        return (mean,), (mean * self.failures / total / (total + 1),)

    def sample(self, rng_key: PRNGKeyArray) -> Polynomial:
        return (jax.random.beta(rng_key, self.successes, self.failures, dtype=self.failures.dtype),)


class BernoulliLeaf(Leaf):
    """f is a probability with a Beta(``successes``, ``failures``) prior, and weights repeat rows.

    The evidence leaves out, for each site, the log likelihood at its own share of successes.
    """

    successes: Float[ArrayLike, ""]
    failures: Float[ArrayLike, ""]

    def summarize(self, y: PerCell, weights: PerCell, position: PerCell) -> Trials:
        return Events.at_one_site(weights, y), Events.at_one_site(weights, jnp.maximum(1 - y, 0))

    def merge(self, left: Trials, right: Trials, left_share: PerCell) -> Trials:
        return left[0].join(right[0]), left[1].join(right[1])

    def condition(self, statistics: Trials, num_sites: PerCell) -> BetaPosterior:
        weight = self.successes + self.failures
        successes = statistics[0].join(Events.at_one_site(weight, self.successes / weight))
        failures = statistics[1].join(Events.at_one_site(weight, self.failures / weight))
        occam = _log_beta_remainder(successes.total, failures.total)
        occam -= _log_beta_remainder(self.successes, self.failures)
        log_evidence = occam - successes.misfit - failures.misfit
        return BetaPosterior(log_evidence, successes.total, failures.total)


def _log_beta_remainder(a: ArrayLike, b: ArrayLike) -> PerCell:
    return log_gamma_remainder(a) + log_gamma_remainder(b) - log_gamma_remainder(jnp.add(a, b))
