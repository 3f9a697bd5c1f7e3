"""The data in which changes are sought, and how neighbouring sites merge into cells."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcart.likelihoods.counts import Poisson
from jaxcart.likelihoods.likelihood import Likelihood

PerSite = Float[np.ndarray, " sites"]
Starts = Int[np.ndarray, " cells"]  # the first site of each

_EVENTS_IN_A_CELL = 1.5  # on average. With fewer, no transform makes a count look Gaussian.
_RESTING = 0.3  # the share of sites at one extreme value, above which that is a floor
_GRID = 512


class Curve(NamedTuple):
    """The rows at each distinct value of x, in order.

    Attributes:
        y: their weighted mean.
        cleaned: the same with outliers pulled in, as far as that leaves the mean of y in place.
        variance: of y, as it was given or as the fit found it.
        rows: how many there are.
        scatter: the weighted sum of squares of the rows about y.
        residual: their mean square about the fit, at weight 1.
        correlation: of the noise. None if it is not known.
        is_heavy: whether the noise has heavy tails, or is skewed.
        likelihood: None for the Gaussian.
    """

    x: PerSite
    y: PerSite
    cleaned: PerSite
    variance: PerSite
    weights: PerSite
    rows: PerSite
    scatter: PerSite
    residual: PerSite
    correlation: float | None = 0.0
    is_given: bool = True  # the variance
    has_groups: bool = False
    is_heavy: bool = False
    likelihood: Likelihood | None = None

    @classmethod
    def plain(cls, x: PerSite, y: PerSite, variance: PerSite) -> Curve:
        """One row at each site, under independent noise of known variance."""
        zeros = np.zeros_like(y)
        return cls(x, y, y, variance, 1 / variance, zeros + 1, zeros, zeros)

    def merged(self, starts: Starts) -> Curve:
        def total(values: PerSite) -> PerSite:
            return np.add.reduceat(values, starts)

        weights = total(self.weights)
        x, y, cleaned = (total(self.weights * v) / weights for v in (self.x, self.y, self.cleaned))
        variance = total(self.weights**2 * self.variance) / weights**2
        plain = self.plain(x, y, variance)._replace(cleaned=cleaned, weights=weights)
        return Curve._make((*plain[:8], *self[8:]))


def as_counts_if_sparse(curve: Curve) -> Curve:
    """Data that often rest on a floor or a ceiling, such as rain, are counts in some unit."""
    if curve.is_given or curve.has_groups or curve.likelihood is not None:
        return curve
    for heights in (curve.y - curve.y.min(), curve.y.max() - curve.y):
        if _RESTING < np.mean(heights == 0) < 1 and (unit := _event_size(heights)):
            weights = curve.weights / curve.weights.mean()
            return curve._replace(y=heights / unit, weights=weights, likelihood=Poisson())
    return curve


def _event_size(heights: PerSite) -> float:
    """A lone value is one event, and a long spell is many. It is 0 for plateaus with no noise."""
    raised = heights > 0
    ends = np.flatnonzero(np.diff(np.r_[0, raised, 0]))
    runs = ends[1::2] - ends[::2]
    if len(runs) > 2 and np.median(runs) < 3:
        return heights[raised].mean()
    steps = np.diff(heights[raised])
    if len(steps) < 2 or np.mean(steps * np.roll(steps, 1) < 0) < 0.25:  # noise often turns
        return 0.0
    return min(np.quantile(heights[raised], 0.1), np.mean(steps**2) / 2 / heights[raised].mean())


def cells_of_events(curve: Curve) -> Starts:
    """Runs of sites that each expect a few events, or a few failures if those are the rarer."""
    assert curve.likelihood is not None
    mean = np.average(curve.y, weights=curve.weights)
    rate = min(abs(mean - end) for end in curve.likelihood.support)
    before = np.cumsum(curve.weights) - curve.weights
    cell = np.floor(before * (rate / _EVENTS_IN_A_CELL) + 1e-9)
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    is_short = (before[-1] + curve.weights[-1] - before[starts[-1]]) * rate < _EVENTS_IN_A_CELL / 2
    return starts[: max(len(starts) - is_short, 1)]


def stabilised(curve: Curve) -> PerSite:
    """y on the scale where a site's variance is the dispersion over its weight, whatever f is."""
    likelihood = curve.likelihood
    assert likelihood is not None
    low, high = np.asarray(likelihood.interior(), float)
    y = np.clip(curve.y, low, high)
    if likelihood.least_dispersion:  # a quarter of an event removes the bias of a square root
        pull = 1 / (4 * curve.weights)
        y = (y + pull) / (1 + 2 * pull / likelihood.support[1])
    means = np.union1d(
        np.linspace(y.min(), y.max(), _GRID), np.quantile(y, np.linspace(0, 1, _GRID))
    )
    middles = np.clip((means[1:] + means[:-1]) / 2, low, high)
    steps = np.diff(means) / np.sqrt(np.asarray(likelihood.variance(middles)))  # type: ignore[arg-type]
    return np.interp(y, means, np.r_[0, np.cumsum(steps)])
