"""The law of a new count, and the whole numbers that bound it."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxcart.answers.rows import PerRow, Rows
from jaxcart.likelihoods.likelihood import Likelihood

PerPoint = Float[np.ndarray, " points"]
Cdf = Callable[[Any], Any]

_OVERDISPERSED = 1.5  # times the likelihood's own variance
_MOST_SCORED = 2048  # rows
_SPREAD = np.arange(1, 16, 2)[:, None] / 16  # a count covers a stretch of probabilities evenly
_FARTHEST = 40.0  # in sds: no quantile of a count lies further from its mean


@dataclasses.dataclass(frozen=True)
class CountLaw:
    """A negative binomial or a widened binomial, corrected by the rows if they are overdispersed.

    The fit gives rows of all sizes one dispersion. But if their rates differ, a large row is more
    overdispersed than a small one, so the excess is multiplied by ``factor * size ** power``. Two
    moments do not fix the tails either, so ``calibrate`` maps a probability to the share of rows
    that fell below it.
    """

    likelihood: Any
    freedom: float
    power: float = 0.0
    factor: float = 1.0
    calibrate: Cdf = np.asarray

    @classmethod
    def fit(cls, rows: Rows, likelihood: Likelihood, trust: float) -> CountLaw:
        """``trust`` is the weight of the rows' own tails."""
        law, noise = cls(likelihood, rows.freedom), rows.variance * rows.weights
        if np.median(noise / law.likelihood.variance(rows.fit)) < _OVERDISPERSED:
            return law
        size = np.broadcast_to(rows.sizes, noise.shape)
        fields = rows.y * size, rows.fit, noise, rows.total_variance - rows.variance, size
        counts, *given = (each[:: 1 + len(size) // _MOST_SCORED] for each in fields)

        def stretches(law: CountLaw) -> tuple[PerRow, PerRow]:
            cdf = law._cdf(given[0], law._variance(*given), given[-1])
            return cdf(counts.round() - 1), cdf(counts.round())

        def log_likelihood(law: CountLaw) -> float:
            below, above = stretches(law)
            return np.log(np.maximum(above - below, 1e-12)).sum()

        if np.ptp(size) > 0:
            typical = np.exp(np.log(size).mean())
            options = itertools.product((0, 0.5, 1), 2.0 ** np.arange(-7, 2.5, 0.5))
            laws = (cls(likelihood, rows.freedom, p, c / typical**p) for p, c in options)
            law = max(laws, key=log_likelihood)
        below, above = stretches(law)
        places = np.r_[0, np.sort(below + _SPREAD * (above - below), axis=None), 1]
        shares = places + trust * (np.linspace(0, 1, len(places)) - places)
        return dataclasses.replace(law, calibrate=lambda p: np.interp(p, places, shares))

    def edges(
        self, mean: PerPoint, noise: PerPoint, doubt: PerPoint, size: PerPoint, level: float
    ) -> Float[np.ndarray, "2 points"]:
        """Whole numbers can hold only some shares. These edges hold the one nearest to ``level``.

        ``noise`` is the variance of a row of size 1, and ``doubt`` is that of its mean.
        """
        variance = self._variance(mean, noise, doubt, size)
        cdf = self._cdf(mean, variance, size)
        most = np.ceil(size * (mean + _FARTHEST * np.sqrt(variance)) + _FARTHEST)
        # The lower edge cuts off at most three quarters of what is left out.
        lower = _quantile(cdf, (1 - level) / 2, most)
        lower += cdf(lower) < np.minimum(0.75 * (1 - level), 1 - level - cdf(lower - 1))
        below = cdf(lower - 1)
        upper = _quantile(cdf, np.minimum(below + level, 1 - 1e-9), most)
        is_nearer = below + level - cdf(upper - 1) < cdf(upper) - below - level
        return np.array([lower, np.maximum(upper - is_nearer, lower)])

    def _variance(self, mean: PerPoint, noise: PerPoint, doubt: Any, size: PerPoint) -> PerPoint:
        least = np.minimum(self.likelihood.variance(mean), noise)
        noise = least + (noise - least) * self.factor * size**self.power
        return (noise / np.maximum(size, 1e-30) + doubt) * (1 + 2 / max(self.freedom, 2))

    def _cdf(self, mean: PerPoint, variance: PerPoint, size: PerPoint) -> Cdf:
        likelihood = self.likelihood
        mean = np.clip(mean, *np.asarray(likelihood.interior(), float))
        largest = np.maximum(size * likelihood.support[1], 1)
        dispersion = np.clip(size * variance / likelihood.variance(mean), 1, largest)

        def cdf(count: Any) -> Any:
            own = likelihood.count_cdf(np.maximum(count, 0), mean, size, dispersion)
            return (count >= 0) * self.calibrate(own)

        return cdf


def _quantile(cdf: Cdf, probability: Any, most: PerPoint) -> PerPoint:
    """The least count with that much at or below it, by bisection."""
    low, high = np.full_like(most, -1), most
    for _ in range(int(most.max() + 1).bit_length()):
        middle = np.ceil((low + high) / 2)
        is_enough = cdf(middle) >= probability
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high
