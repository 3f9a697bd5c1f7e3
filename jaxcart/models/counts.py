"""Curves of Poisson rates and of probabilities: exact posteriors, pooled over shifted grids."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.bands import pooled
from jaxcart.bands.band import Band, Promise
from jaxcart.checks import require
from jaxcart.leaves.bernoulli import BernoulliLeaf
from jaxcart.leaves.leaf import Leaf
from jaxcart.leaves.poisson import PoissonLeaf
from jaxcart.models.curve import CurveData, CurveModel
from jaxcart.models.pooled_cart import PooledPosterior
from jaxcart.posteriors.pooled_trees import PooledTrees, split_log_odds

PerSite = Float[Array, " sites"]
Scalar = Float[Array, ""]

_NUM_GRIDS = 16
_LARGEST_COUNT = 1e12
# More than under Gaussian noise: where events are few, the residuals show little of a misfit.
_ALLOWED_SHARE = 0.55


class CountModel(CurveModel):
    """Trees with a constant mean in each leaf, under a conjugate prior centred on the mean of y.

    The prior is worth as many events as one of ``strengths``, whichever has the highest evidence.
    A vague prior alone would shun weak features, and a firm one would flatten tall peaks. A row of
    weight w counts as w rows.
    """

    support: ClassVar[tuple[float, float]]  # of the mean

    strengths: tuple[float, ...] = (0.5, 1.5, 4.0)
    split_probability: float = 0.6
    max_depth: int = 32

    @abc.abstractmethod
    def check(self, y: np.ndarray) -> None:
        """Refuse values that the likelihood cannot give. NaN marks a missing row."""

    @abc.abstractmethod
    def simulate(self, rng_key: PRNGKeyArray, mean: Float[ArrayLike, "*rows"]) -> Array:
        """Draw y with the given mean."""

    @abc.abstractmethod
    def leaf(self, strength: Scalar, total: Scalar, weight: Scalar) -> Leaf:
        """The prior of that strength, given the weighted sum of y and the sum of the weights."""

    @abc.abstractmethod
    def stabilize(self, mean: PerSite) -> PerSite:
        """The scale on which one row has noise of sd 1 whatever its mean."""

    @abc.abstractmethod
    def restore(self, stabilized: PerSite) -> PerSite:
        """The inverse of ``stabilize``, constant beyond the ends of the support."""

    def condition(
        self, data: CurveData, noise_scale: Float[ArrayLike, ""] | None = None
    ) -> "CountPosterior":
        if noise_scale is not None:
            raise ValueError(f"{type(self).__name__} has no noise scale. Leave out noise_scale.")
        data = jax.tree.map(jnp.asarray, data)
        y, weights = data.site_means(data.weights)
        y = jnp.where(weights > 0, jnp.clip(y, *self.support), 0)
        log_odds = split_log_odds(self.split_probability, self.max_depth, data.sites, _NUM_GRIDS)

        def pool(strength: Scalar) -> PooledTrees:
            leaf = self.leaf(strength, (weights * y).sum(), weights.sum())
            statistics = leaf.summarize(y, weights, jnp.asarray(data.sites.position))
            return PooledTrees(leaf, statistics, data.sites, log_odds, _NUM_GRIDS)

        strengths = jnp.asarray(self.strengths, float)
        candidates = jax.lax.map(lambda strength: pool(strength).moments(), strengths)
        best = candidates.log_evidence.argmax()
        moments = jax.tree.map(lambda field: field[best], candidates)
        return CountPosterior(pool(strengths[best]), moments, self, y, weights)


class PoissonCART(CountModel):
    """Poisson counts whose rate is f. ``fit(x, y, likelihood="poisson")`` uses it."""

    support: ClassVar[tuple[float, float]] = (0.0, np.inf)

    def check(self, y: np.ndarray) -> None:
        require(
            y,
            lambda v: np.isnan(v) | ((v >= 0) & (v <= _LARGEST_COUNT) & (v == np.round(v))),
            f"For the Poisson likelihood, y must hold whole numbers from 0 to {_LARGEST_COUNT:g}.",
        )

    def simulate(self, rng_key: PRNGKeyArray, mean: Float[ArrayLike, "*rows"]) -> Array:
        return jax.random.poisson(rng_key, mean).astype(float)

    def leaf(self, strength: Scalar, total: Scalar, weight: Scalar) -> PoissonLeaf:
        return PoissonLeaf(strength, strength * weight / (total + _half_event(weight)))

    def stabilize(self, mean: PerSite) -> PerSite:
        return 2 * jnp.sqrt(mean)

    def restore(self, stabilized: PerSite) -> PerSite:
        return jnp.maximum(stabilized / 2, 0) ** 2


class BernoulliCART(CountModel):
    """Outcomes that are 1 with probability f. ``fit(x, y, likelihood="bernoulli")`` uses it."""

    support: ClassVar[tuple[float, float]] = (0.0, 1.0)

    def check(self, y: np.ndarray) -> None:
        require(
            y,
            lambda v: np.isnan(v) | (v == 0) | (v == 1),
            "For the Bernoulli likelihood, y must hold 0 or 1. For k successes in m trials, give a "
            "1 of weight k and a 0 of weight m - k.",
        )

    def simulate(self, rng_key: PRNGKeyArray, mean: Float[ArrayLike, "*rows"]) -> Array:
        return jax.random.bernoulli(rng_key, mean).astype(float)

    def leaf(self, strength: Scalar, total: Scalar, weight: Scalar) -> BernoulliLeaf:
        # Events are rows of the rarer outcome, so this is the Poisson prior when those are few.
        successes, failures = (
            side + _half_event(weight) for side in (total, jnp.maximum(weight - total, 0))
        )
        share = strength / jnp.minimum(successes, failures)
        return BernoulliLeaf(share * successes, share * failures)

    def stabilize(self, mean: PerSite) -> PerSite:
        # The slope is infinite at 1, which rounding could reach.
        return 2 * jnp.arcsin(jnp.sqrt(jnp.minimum(mean, 1 - 4 * jnp.finfo(mean.dtype).eps)))

    def restore(self, stabilized: PerSite) -> PerSite:
        return jnp.sin(jnp.clip(stabilized, 0, jnp.pi) / 2) ** 2


def _half_event(weight: Scalar) -> Scalar:
    """Keeps the prior proper when there are no events, and never outweighs the data."""
    return jnp.minimum(weight, 1) / 2


LIKELIHOODS: dict[str, CountModel] = {"poisson": PoissonCART(), "bernoulli": BernoulliCART()}


class CountPosterior(PooledPosterior):
    """The pooled posterior of the mean of y at each site."""

    model: CountModel
    y: PerSite
    weights: PerSite

    def default_band(self, level: float) -> Band:
        lower, upper = self._edges(level)
        return Band(lower, self.mean(), upper, level, "simultaneous band", Promise.MEASURED)

    @jax.jit
    def _edges(self, level: Any) -> tuple[PerSite, PerSite]:
        """The Gaussian rule, on the scale where the noise is nearly Gaussian."""
        center, stretch = jax.linearize(self.model.stabilize, self.mean())
        sd = jnp.minimum(stretch(self.sd()), jax.lax.rsqrt(self.weights))
        scores, size = stretch(self.y - self.mean()) * jnp.sqrt(self.weights), self.trees.sites.size
        allowance = pooled.Allowance.of(sd**2, self.weights, scores, size, _ALLOWED_SHARE)
        lower, upper = allowance.edges(center, sd, pooled.multiplier(level, size))
        return self.model.restore(lower), self.model.restore(upper)
