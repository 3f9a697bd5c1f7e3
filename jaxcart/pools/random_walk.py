"""The rough rival of a curve: Brownian motion, which has detail at every scale.

Its posterior is exact, by a Kalman filter from each end. The filter runs on many stretches at once,
so its serial steps grow only as the root of the number of sites.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.data.working import ratio
from jaxcart.designs.design import PerSite, precision_around
from jaxcart.designs.sites import Sites
from jaxcart.pools.rival import Rival

Batch = Float[Array, "*batch"]

# The variances of a step to sum over, relative to that with as many parameters as the trees.
_AMPLITUDES = np.exp(np.arange(-3.0, 5.0))
_VAGUE = 1e7  # times the prior variance of f


class _Stretch(NamedTuple):
    """Some sites, given f = s just before them.

    f at the last is N(``gain`` s + ``mean``, ``variance``). The data's log likelihood is
    ``score`` s - ``information`` s² / 2.
    """

    gain: Batch
    mean: Batch
    variance: Batch
    score: Batch
    information: Batch

    @classmethod
    def of_site(cls, step: Batch, y: Batch, precision: Batch) -> _Stretch:
        gain = 1 / (1 + step * precision)
        return cls(
            gain, step * precision * gain * y, step * gain, gain * precision * y, gain * precision
        )

    def then(self, other: _Stretch) -> _Stretch:
        shrink = 1 / (1 + self.variance * other.information)
        return _Stretch(
            other.gain * shrink * self.gain,
            other.gain * shrink * (self.mean + self.variance * other.score) + other.mean,
            other.gain**2 * shrink * self.variance + other.variance,
            self.gain * shrink * (other.score - other.information * self.mean) + self.score,
            self.gain**2 * shrink * other.information + self.information,
        )


def _forecasts(steps: Array, y: Array, precision: Array) -> tuple[Array, Array]:
    """The mean and variance of f at each site, given the sites before it. Sites are on axis 0."""
    size = len(steps)
    length = 1 << (size.bit_length() // 2)
    steps, y, precision = (
        a.reshape(size // length, length, *a.shape[1:]).swapaxes(0, 1)
        for a in (steps, y, precision)
    )

    def extend(before: _Stretch, stretch: _Stretch) -> tuple[_Stretch, tuple[Array, Array]]:
        return before.then(stretch), (before.mean, before.variance)

    def add_site(before: _Stretch, site: Any) -> tuple[_Stretch, tuple[Array, Array]]:
        return extend(before, _Stretch.of_site(*site))

    zero, sites = jnp.zeros_like(steps[0]), (steps, y, precision)
    stretches, _ = jax.lax.scan(add_site, _Stretch(zero + 1, zero, zero, zero, zero), sites)
    _, starts = jax.lax.scan(extend, _Stretch(*[zero[0]] * 5), stretches)
    start = _Stretch(zero, starts[0], starts[1], zero, zero)
    mean: Array
    variance: Array
    mean, variance = jax.lax.scan(add_site, start, sites)[1]
    mean, variance = (
        a.swapaxes(0, 1).reshape(size, *a.shape[2:]) for a in (mean, variance + steps)
    )
    return mean, variance


class RandomWalk(Rival):
    steps: Float[Array, "sites amplitudes"]  # the variance of the step to each site
    shares: Float[Array, " amplitudes"]
    y: PerSite
    precision: PerSite
    mean: PerSite

    @classmethod
    def fit(
        cls,
        sites: Sites,
        y: PerSite,
        precision: PerSite,
        scale: Float[ArrayLike, ""],
        trees_mean: PerSite,
        trees_parameters: Scalar,
        trees_log_evidence: Scalar,
    ) -> RandomWalk:
        """f starts as N(0, ``scale``²). Like the trees', the evidence omits a constant a site."""
        # It is as rough beside the noise in one place as in another.
        gaps = sites.gaps.at[0].set(0) / precision_around(precision)
        fewest = jnp.minimum(2, jnp.square(scale) * precision.sum())  # with no events, not even two
        matched = (
            ratio(2 * jnp.maximum(trees_parameters, fewest), jnp.sqrt(gaps * precision).sum()) ** 2
        )
        steps = gaps[:, None] * matched * jnp.asarray(_AMPLITUDES)
        forward = steps.at[0].set(jnp.square(scale))
        # From the right nothing is known at first, as the prior has been counted from the left.
        backward = jnp.roll(steps[::-1], 1, axis=0).at[0].set(_VAGUE * jnp.square(scale))
        both = (jnp.stack([a, a[::-1]], axis=1)[..., None] for a in (y, precision))
        means, variances = _forecasts(jnp.stack([forward, backward], axis=1), *both)
        (left, right), (left_variance, right_variance) = (
            (a[:, 0], a[::-1, 1]) for a in (means, variances)
        )

        value, own = y[:, None], precision[:, None]
        spread = 1 + own * left_variance
        log_evidences = -(jnp.log(spread) + own * (value - left) ** 2 / spread).sum(0) / 2
        shares = jax.nn.softmax(log_evidences)
        variances = 1 / (own + 1 / left_variance + 1 / right_variance)
        means = left + variances * (own * (value - left) + (right - left) / right_variance)
        mean = (shares * means).sum(1)
        variance = (shares * (variances + (means - mean[:, None]) ** 2)).sum(1)
        gain = jax.nn.logsumexp(log_evidences, b=1 / len(shares)) - trees_log_evidence
        summary = mean - trees_mean, jnp.zeros_like(y), variance, gain, jnp.zeros(())
        return cls(*summary, forward, shares, y, precision, mean)

    def sampler(self) -> Callable[[PRNGKeyArray], PerSite]:
        value, own = self.y[:, None], self.precision[:, None]
        ahead, doubt = _forecasts(self.steps, value, own)
        variances = 1 / (own + 1 / doubt)
        means = ahead + variances * own * (value - ahead)
        following = jnp.roll(self.steps, -1, axis=0).at[-1].set(jnp.inf)
        kept = 1 / (1 + variances / following)  # the share that the next site does not decide

        def compose(
            later: tuple[Array, Array], earlier: tuple[Array, Array]
        ) -> tuple[Array, Array]:
            return later[0] * earlier[0], earlier[0] * later[1] + earlier[1]

        def draw(rng_key: PRNGKeyArray) -> PerSite:
            """Backward from the last site, each drawn toward the one after it."""
            pick_key, noise_key = jax.random.split(rng_key)
            pick = jax.random.categorical(pick_key, jnp.log(self.shares))
            mean, variance, share = (a[:, pick] for a in (means, variances, kept))
            noise = jnp.sqrt(variance * share) * jax.random.normal(noise_key, mean.shape)
            steps = 1 - share, share * mean + noise
            return jax.lax.associative_scan(compose, steps, reverse=True)[1] - self.mean

        return draw
