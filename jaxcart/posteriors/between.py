"""A curve's posterior away from its sites: between them, in gaps, and past both ends.

Between two sites the mean is the straight line of the paper's (68), and past an end it follows the
trend there for a while. The uncertainty has two more parts. f may make its whole change at any
place between the two sites. And f may wander, at a distance d from the nearest site, about as far
as the fitted curve itself moves over a distance d.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
lazy from scipy.special import ndtri

from jaxcart.bands.band import Band
from jaxcart.data.units import Units
from jaxcart.posteriors.posterior import Posterior
from jaxcart.posteriors.view import View

Values = Float[np.ndarray, " points"]
_LAGS = 2.0 ** np.arange(-24, 0)  # as fractions of the range of x
_MOST_STARTS = 4096
_END = 0.1  # the share of the sites that sets the trend at an end


class Between(View):
    """The posterior at points that lie ``fraction`` of the way from site ``index`` to ``right``."""

    right: Int[np.ndarray, " points"]
    fraction: Values
    gap: Int[np.ndarray, " points"]  # 0 before the first site, and so on
    change: Values  # how much f changes across the gap
    trend: Values  # how far the mean has moved on from an end
    wander: Values  # an sd
    num_sites: int
    support: tuple[float, float]

    @classmethod
    def of(
        cls, whole: Posterior, sites: Values, x: Values, units: Units, support: tuple[float, float]
    ) -> Between:
        size = len(sites)
        gap = np.searchsorted(sites, x, side="right")
        left, right = np.maximum(gap - 1, 0), np.minimum(gap, size - 1)
        length = sites[right] - sites[left]
        fraction = np.divide(x - sites[left], length, out=np.zeros(len(x)), where=length > 0)

        mean, sd = (np.asarray(v, float)[:size] for v in (whole.mean(), whole.sd()))
        steps = np.pad(np.abs(np.diff(mean)), 2)
        # At a smooth peak f can end a gap where it began, but then it moves in both gaps beside.
        beside = np.minimum(steps[gap], steps[gap + 2])
        change = np.maximum(steps[gap + 1], beside)
        distance = np.abs(x - sites[[left, right]]).min(axis=0)
        if size > 2:  # a few times the usual spacing is no gap
            spacing = float(np.median(np.diff(sites)))
            distance -= (length > 0) * np.minimum(distance, 2 * spacing)
        wander = _wander(sites, mean, float(np.median(sd)), distance)
        trend = _trend(sites, mean, x, support) + _trend(-sites[::-1], mean[::-1], -x, support)
        # The trend may stop at once, so the band has to hold a flat continuation too.
        fields = right, fraction, gap, change, trend, np.hypot(wander, trend / 2), size, support
        return cls(whole, left, units, True, *fields)

    def mean(self) -> Any:
        return super().mean() + self.units.scale * self.trend

    def sd(self) -> Any:
        return np.hypot(super().sd(), self.units.scale * self._unobserved_sd())

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Any:
        # One number for each gap, so that a draw is a curve and not scatter.
        shape = num_samples, self.num_sites + 1
        bulges = np.asarray(jax.random.normal(jax.random.fold_in(rng_key, 1), shape))[:, self.gap]
        beyond = self.units.scale * (self.trend + bulges * self._unobserved_sd())
        return np.clip(super().sample(rng_key, num_samples) + beyond, *self.support)

    def _unobserved_sd(self) -> Values:
        return np.hypot(self.change * np.sqrt(self.fraction * (1 - self.fraction)), self.wander)

    def _read(self, values: Any) -> np.ndarray:
        values = np.asarray(values, float)
        start = values[..., self.index]
        return start + self.fraction * (values[..., self.right] - start)

    def _edges(self, band: Band) -> tuple[Values, Values, Values]:
        t = self.fraction
        z = -ndtri((1 - float(band.level or 0.95)) / (2 * self.num_sites))
        # Reaching the value at the farther site allows for a jump anywhere in the gap.
        reach = self.change * np.minimum(z * np.sqrt(t * (1 - t)), np.maximum(t, 1 - t))
        lower, center, upper = super()._edges(band)
        below, above = (
            np.hypot(d + reach, z * self.wander) for d in (center - lower, upper - center)
        )
        center = center + self.trend
        lower, upper = np.clip([center - below, center + above], *self.support)
        return lower, center, upper


def _trend(sites: Values, mean: Values, x: Values, support: tuple[float, float]) -> Values:
    """How far the mean has moved past the last site: along its slope there, then levelling off."""
    last = slice(-2 - int(_END * len(sites)), None)
    slopes = np.diff(mean[last]) / np.diff(sites[last])
    # A median passes over a jump near the end.
    slope = np.median(slopes) if len(slopes) else 0.0
    room = abs(support[int(slope > 0)] - mean[-1])
    # It goes no further than over half the range of x, or than half of all that f has moved.
    most = min(abs(slope) * np.ptp(sites), np.ptp(mean), room) / 2
    return most * np.tanh(slope * np.maximum(x - sites[-1], 0) / (most or 1))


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
