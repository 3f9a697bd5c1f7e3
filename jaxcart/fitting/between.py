"""A curve's posterior away from its sites: between them, in gaps, and past both ends.

Between two sites the mean is the straight line of the paper's (68). The uncertainty has two more
parts. f may make its whole change at any place between the two. And f may wander, at a distance d
from the nearest site, about as far as the fitted curve itself moves over a distance d.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jaxcart.bands.band import Band
from jaxcart.posteriors.posterior import Posterior

Values = Float[np.ndarray, " points"]
_LAGS = 2.0 ** np.arange(-24, 0)  # as fractions of the range of x
_MOST_STARTS = 4096


class OnSites(Posterior):
    """The posterior at some of its own sites, in NumPy."""

    whole: Posterior
    left: Int[np.ndarray, " points"]

    def mean(self) -> Any:
        return self._carry(self.whole.mean())

    def sd(self) -> Any:
        return self._carry(self.whole.sd())

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Any:
        return self._carry(self.whole.sample(rng_key, num_samples))

    def band(self, level: float = 0.95, *, method: str | None = None, **options: Any) -> Band:
        from jaxcart.bands.catalogue import METHODS

        if method in METHODS and METHODS[method].needs is Posterior:
            return super().band(level, method=method, **options)
        band = self.whole.band(level, method=method, **options)
        if type(band) is not Band:
            raise ValueError(
                f"method={method!r} is a set on the model's own grid. Ask the fit's .posterior."
            )
        lower, upper = self._edges(band)
        return Band(lower, self._carry(band.center), upper, band.level, band.name, band.promise)

    def _carry(self, values: Any) -> np.ndarray:
        return np.asarray(values)[..., self.left]

    def _edges(self, band: Band) -> tuple[Values, Values]:
        return self._carry(band.lower), self._carry(band.upper)


class BetweenSites(OnSites):
    """The posterior at points that lie ``fraction`` of the way from site ``left`` to ``right``."""

    right: Int[np.ndarray, " points"]
    fraction: Values
    gap: Int[np.ndarray, " points"]  # 0 before the first site, and so on
    change: Values  # how much f changes across the gap
    wander: Values  # an sd
    num_sites: int
    support: tuple[float, float]

    @classmethod
    def at(
        cls, whole: Posterior, sites: Values, x: Values, support: tuple[float, float]
    ) -> "BetweenSites":
        size = len(sites)
        gap = np.searchsorted(sites, x, side="right")
        left, right = np.maximum(gap - 1, 0), np.minimum(gap, size - 1)
        length = sites[right] - sites[left]
        fraction = np.divide(x - sites[left], length, out=np.zeros(len(x)), where=length > 0)

        mean, sd = (np.asarray(v, float)[:size] for v in (whole.mean(), whole.sd()))
        steps = np.pad(np.abs(np.diff(mean)), 2)
        # At a smooth peak f can end a gap where it began, but then it moves in both gaps beside.
        change = np.maximum(steps[gap + 1], np.minimum(steps[gap], steps[gap + 2]))
        distance = np.minimum(np.abs(x - sites[left]), np.abs(sites[right] - x))
        if size > 2:  # a few times the usual spacing is no gap
            distance -= (length > 0) * np.minimum(distance, 2 * np.median(np.diff(sites)))
        wander = _wander(sites, mean, float(np.median(sd)), distance)
        return cls(whole, left, right, fraction, gap, change, wander, size, support)

    def sd(self) -> Any:
        return np.hypot(super().sd(), self._unobserved_sd())

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Any:
        # One number for each gap, so that a draw is a curve and not scatter.
        shape = num_samples, self.num_sites + 1
        bulges = np.asarray(jax.random.normal(jax.random.fold_in(rng_key, 1), shape))[:, self.gap]
        draws = super().sample(rng_key, num_samples) + bulges * self._unobserved_sd()
        return np.clip(draws, *self.support)

    def _unobserved_sd(self) -> Values:
        return np.hypot(self.change * np.sqrt(self.fraction * (1 - self.fraction)), self.wander)

    def _carry(self, values: Any) -> np.ndarray:
        values = np.asarray(values, float)
        start = values[..., self.left]
        return start + self.fraction * (values[..., self.right] - start)

    def _edges(self, band: Band) -> tuple[Values, Values]:
        from scipy.special import ndtri

        t = self.fraction
        z = -ndtri((1 - (band.level or 0.95)) / (2 * self.num_sites))
        # Reaching the value at the farther site allows for a jump anywhere in the gap.
        reach = self.change * np.minimum(z * np.sqrt(t * (1 - t)), np.maximum(t, 1 - t))
        lower, upper = super()._edges(band)
        center = self._carry(band.center)
        below, above = (
            np.hypot(d + reach, z * self.wander) for d in (center - lower, upper - center)
        )
        return np.clip(center - below, *self.support), np.clip(center + above, *self.support)


def _wander(sites: Values, mean: Values, typical_sd: float, distance: Values) -> Values:
    """The root mean square change in the fitted curve over each distance, kept increasing."""
    span = sites[-1] - sites[0]
    if span == 0:
        return np.where(distance > 0, np.inf, 0)
    places = sites - sites[0]
    starts = places[:: 1 + len(places) // _MOST_STARTS]
    changes = []
    for lag in _LAGS * span:
        first = np.minimum(starts, span - lag)
        change = np.interp(first + lag, places, mean) - np.interp(first, places, mean)
        changes.append(np.sqrt(np.mean(change**2)))
    relative = distance / span
    seen = np.interp(relative, [0, *_LAGS], [0, *np.maximum.accumulate(changes)])
    unseen = 32 * typical_sd * relative  # so that the band widens even where the fit is flat
    return seen * np.maximum(relative / _LAGS[-1], 1) + unseen
