"""The scale of the noise along a curve, from differences between neighbours.

The fit's own scale will not do: where it blurred a change, it took the misfit for noise. Changes of
scale are sought as jumps in the ranks of the squares, which no law of the noise can upset.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special, stats

from jaxcart.changes.curve import Curve, PerSite, Starts
from jaxcart.changes.model import JUMP, Series
from jaxcart.changes.search import Candidate, cells_for, search

Size = tuple[float, float, float]  # an estimate, and the ends of its interval

_LARGEST = 9.0  # times the mean square: a jump or an outlier counts for no more
_CLEARLY_LOUD = 1.3  # times the variance around
_WINDOWS = (31, 15)  # in sites, under light tails and under heavy ones
_QUIETEST = 1e-3  # of the mean variance
_OVERLAP = 0.25  # the correlation of two squared steps that share a site
_TREND = 0.08  # the prior probability that the scale drifts
_POOLED = 4.0  # sites' worth of the overall variance, in that of each stretch


class Spells(NamedTuple):
    """Stretches of one scale. ``are_level`` is false if the scale also drifts within them."""

    cells: Starts
    candidates: list[Candidate]
    are_level: bool

    @property
    def edges(self) -> list[int]:
        return [int(self.cells[each.place]) for each in self.candidates]


def squared_steps(curve: Curve, y: PerSite, middle: PerSite) -> PerSite:
    """At each site, an estimate of the variance at weight 1. ``middle`` is a running median."""
    x, gaps, shape = curve.x, np.diff(curve.x), 1 / curve.weights[1:] + 1 / curve.weights[:-1]
    # The steps alone are too noisy to show the slope, so they are taken over four sites.
    lag = min(4, len(gaps))
    slopes = ndimage.median_filter((y[lag:] - y[:-lag]) / (x[lag:] - x[:-lag]), 13, mode="mirror")
    slopes = np.pad(slopes, ((lag - 1) // 2, lag // 2), "edge")
    # Close jumps would then pass for a slope, which most of the single steps do not have.
    single = np.diff(y) / gaps
    low, high = (ndimage.percentile_filter(single, p, 13, mode="mirror") for p in (25, 75))
    slopes = np.clip(slopes, low, high)
    squares = (np.diff(y) - slopes * gaps) ** 2 / shape
    # A step that the running median takes too is a jump in f, and says nothing of the noise.
    usual = ndimage.percentile_filter(squares, 70, 31, mode="mirror")
    is_jump = np.minimum(squares, np.diff(middle) ** 2 / shape) > _LARGEST * usual
    squares = np.where(is_jump, usual, squares)
    # Tied rows are a better guide than a step, which holds some of f.
    within = curve.scatter / np.maximum(curve.rows - 1, 1)
    return np.where(curve.rows > 2, within, np.r_[squares[0], squares])


def find_spells(curve: Curve, squares: PerSite) -> Spells:
    # Squares with more degrees of freedom are less spread, so each is first made nearly Gaussian.
    freedom = np.maximum(curve.rows - 1, 1)
    ranks = stats.rankdata(np.cbrt(squares) / (1 - 2 / (9 * freedom)))
    scores = special.ndtri(ranks / (len(ranks) + 1))
    variance = np.full(len(scores), max(scores.var(), 0.01))
    if np.median(scores) == scores.min():  # where most steps are 0, a few others are no spell
        variance = np.maximum(variance, _running_mean(np.diff(scores, prepend=scores[0]) ** 2, 15))
    cells = cells_for(scores, variance)
    series = Series.of(
        curve.x, scores, variance, cells, correlation=_OVERLAP, kinds=(JUMP,), trend=_TREND
    )
    best, empty = search(series, {}, series.everything)
    doubt = empty.log_evidence - best.log_evidence
    candidates = [c._replace(log_odds=-np.logaddexp(-c.log_odds, doubt)) for c in best.candidates]
    return Spells(cells, candidates, series.is_level(best.hypotheses[best.log_evidences.argmax()]))


def local_factor(squares: PerSite, edges: list[int], is_level: bool, is_heavy: bool) -> PerSite:
    """The variance between each two edges: constant or slowly varying, and more in a loud spell."""
    factor, window = np.empty_like(squares), _WINDOWS[is_heavy]
    for start, stop in itertools.pairwise([0, *edges, len(squares)]):
        part = squares[start:stop].copy()
        if start and len(part) > 1:  # the first step comes from the stretch before
            part[0] = part[1]
        wide = len(part) if is_level else max(len(squares) // 8, window)
        for _ in range(3):
            base = _running_mean(part, wide)
            part = np.minimum(part, _LARGEST * base)
        near = _running_mean(part, window)
        factor[start:stop] = np.maximum(base, np.minimum(near, 3 * (near - _CLEARLY_LOUD * base)))
    return np.maximum(factor, _QUIETEST * factor.mean())


def sizing_factor(squares: PerSite, edges: list[int]) -> PerSite:
    """The variance between each two edges, tails and all. A short stretch borrows from the rest."""
    starts = np.union1d(0, edges).astype(int)
    inside = np.ones_like(squares)
    inside[starts] = 0
    typical = np.median(_running_mean(squares, 15))
    totals, counts = (np.add.reduceat(each, starts) for each in (inside * squares, inside))
    factor = (totals + _POOLED * typical) / (counts + _POOLED)
    return np.repeat(factor, np.diff(starts, append=len(squares)))


def change_in_sd(curve: Curve, edges: Sequence[int], level: float) -> Size:
    """From the first of two stretches to the second, with an interval by Zou and Donner's rule."""
    sides = []
    for start, stop in itertools.pairwise(edges):
        squares, count = curve.residual[start:stop], curve.rows[start:stop]
        variance = max(np.average(squares, weights=count), 1e-300)
        spread = np.average(count * (squares / variance - 1) ** 2)
        half = special.ndtri((1 + level) / 2) * np.sqrt(max(spread, 2) / count.sum()) / 2
        sides.append(np.sqrt(variance) * np.exp([0, -half, half]))
    (before, *old), (after, *new) = sides
    change = after - before
    lower = change - np.hypot(after - new[0], old[1] - before)
    return change, lower, change + np.hypot(new[1] - after, before - old[0])


def _running_mean(values: PerSite, window: int) -> PerSite:
    if window >= len(values):
        return np.full_like(values, values.mean())
    return np.maximum(ndimage.uniform_filter1d(values, window, mode="reflect"), 0)
