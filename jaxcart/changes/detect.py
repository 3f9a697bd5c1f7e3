"""From a curve's data to a list of changes, each with an interval for its place and its size.

Changes are found in a copy of y whose tails are pulled in and whose variance is evened out. They
are then sized in y itself, so that a size is a change in the mean.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from jaxcart.changes import scale
from jaxcart.changes.curve import (
    Curve,
    PerSite,
    Starts,
    as_counts_if_sparse,
    cells_of_events,
    stabilised,
)
from jaxcart.changes.model import BOTH, VARIANCES, Series
from jaxcart.changes.search import Candidate, Survey, cells_for, search, survey
from jaxcart.changes.table import Change

_CLIP = 2.5  # in noise sds, from the median of the sites around
_SHORTEST = (3, 5)  # the rows that make a plateau, under light tails and under heavy ones
_LEAST_SCALE = 0.8  # of the variance that the steps showed, so that a clipped site stays harmless
_FEWEST_SITES = 4
_MANY = 10  # changes: so many may be the everyday steps of a series that moves by leaps


def find_changes(curve: Curve, level: float) -> tuple[list[Change], PerSite | None]:
    """The changes in the order of x, and the curve that has them if there are any."""
    curve = as_counts_if_sparse(curve)
    x, starts, size = curve.x, np.arange(len(curve.x)), len(curve.x)
    if curve.likelihood is not None and curve.likelihood.least_dispersion:
        starts = cells_of_events(curve)
        curve = curve.merged(starts)
    if len(starts) < (2 if curve.is_given or curve.rows.sum() > 2 * size else _FEWEST_SITES):
        return [], None

    robust = _robust(curve)
    cells = cells_for(robust.y, robust.variance)
    series = _series(curve, robust.y, robust.variance, cells)
    best, empty = search(series, {}, series.everything)
    if len(best.edits) > _MANY and not curve.is_given and _wanders(series, best):
        return [], None
    # A smooth curve may explain several changes together, though it explains none of them alone.
    doubt = empty.log_evidence - best.log_evidence
    odds = [-np.logaddexp(-each.log_odds, doubt) for each in best.candidates]

    found, mean = [], None
    if max(odds, default=0) > 0:
        sizing = _sizing(curve, cells, [*cells[list(best.edits)], *robust.edges])
        sized = survey(sizing, best.edits, sizing.everything, {}, is_last=True).candidates
        located = map(_in_one_direction, best.candidates)
        for placed, weighed, log_odds in zip(located, sized, odds, strict=True):
            ends = _ends(placed, level, starts[cells], size)
            weighed = _placed_like(weighed, placed, level)
            found += [
                Change(*ends, kind, *_size(sizing, weighed, axis, level), special.expit(log_odds))
                for axis, kind in enumerate(["level", "slope"])
                if log_odds > 0 and VARIANCES[placed.best[1], axis]
            ]
        listed = {
            c.place: best.edits[c.place] for c, each in zip(sized, odds, strict=True) if each > 0
        }
        mean = curve.cleaned.mean() + sizing.smooth(listed, sizing.everything, x)
    if curve.likelihood is None and robust.spells is not None:
        found += _scale_changes(curve, robust.spells, found, level)
    return sorted(found), mean


def size_jumps(curve: Curve, at: Sequence[float], level: float) -> tuple[list[Change], PerSite]:
    """f may both jump and bend at each cutoff. A row at a cutoff lies after it."""
    at = np.unique(at)  # type: ignore[assignment]
    sites = np.searchsorted(curve.x, at)
    if (np.diff([0, *sites, len(curve.x)]) < 2).any():
        raise ValueError("Each cutoff in at= needs two or more values of x on each of its sides.")
    cells = np.union1d(cells_for(curve.cleaned, curve.variance), sites)
    series = _sizing(curve, cells, sites.tolist())
    places = np.searchsorted(cells, sites)
    series.steps.lever[places] = (series.x[places] - at) / series.units[0]
    fixed = dict.fromkeys(places.tolist(), BOTH)
    edits = search(series, fixed, series.sloped)[0].edits
    sized = survey(series, edits, series.sloped, fixed, is_last=True).candidates
    found = [
        Change(
            *(cells[c.place] - 1,) * 3,
            "level",
            *_size(series, c, 0, level),
            special.expit(c.log_odds),
        )
        for c in sized
        if c.place in fixed
    ]
    return found, curve.cleaned.mean() + series.smooth(edits, series.sloped, curve.x)


def _wanders(series: Series, best: Survey) -> bool:
    """Whether a random walk that leaps fits better. Each side may find less noise than was told."""
    changing = []
    for factor in (1, 1 / series.size):
        steps = series.steps._replace(variance=factor * series.steps.variance)
        quieter = dataclasses.replace(series, steps=steps, least_scale=0.0)
        changing.append(survey(quieter, best.edits, best.hypotheses, {}).log_evidence)
    return series.log_evidence_of_wandering() > max(changing)


class _Robust(NamedTuple):
    y: PerSite
    variance: PerSite
    spells: scale.Spells | None = None  # of one scale of noise

    @property
    def edges(self) -> list[int]:
        return [] if self.spells is None else self.spells.edges


def _robust(curve: Curve) -> _Robust:
    if curve.is_given:
        return _Robust(curve.y, curve.variance)
    y, variance = curve.y, curve.variance
    if (likelihood := curve.likelihood) is not None:
        y = stabilised(curve)
        mean = np.clip(curve.y.mean(), *np.asarray(likelihood.interior()))
        told = np.mean(variance * curve.weights) / likelihood.variance(mean)
        shown = np.mean(np.diff(y) ** 2 / (1 / curve.weights[1:] + 1 / curve.weights[:-1]))
        variance = (
            told if curve.has_groups else max(shown, likelihood.least_dispersion)
        ) / curve.weights
    y, middle = _clipped(curve, y, variance)
    if curve.has_groups:
        return _Robust(y, variance)
    squares = scale.squared_steps(curve, y, middle)
    spells = scale.find_spells(curve, squares)
    factor = scale.local_factor(squares, spells.edges, spells.are_level, curve.is_heavy)
    if likelihood is not None:
        factor = np.maximum(factor, likelihood.least_dispersion)
    # The steps may show less noise than the fit found, and no lone site may stand out from it.
    return _Robust(_clipped(curve, y, factor / curve.weights)[0], factor / curve.weights, spells)


def _clipped(curve: Curve, y: PerSite, variance: PerSite) -> tuple[PerSite, PerSite]:
    """y near its running median, and that median, which keeps jumps and short plateaus."""
    shortest = _SHORTEST[curve.is_heavy]
    window = 2 * shortest - 1
    middle = ndimage.median_filter(y, window, mode="mirror")
    # At a peak or an end, the median falls short by a few steps of the slope.
    step = ndimage.median_filter(np.abs(np.diff(middle, prepend=middle[0])), 2 * window + 1)
    reach = np.where(curve.rows < shortest, _CLIP * np.sqrt(variance) + shortest * step, np.inf)
    return np.clip(y, middle - reach, middle + reach), middle


def _sizing(curve: Curve, cells: Starts, edges: list[int]) -> Series:
    """y itself, with a variance that may differ between each two edges."""
    y, variance = curve.cleaned, curve.variance
    if not (curve.is_given or curve.has_groups):
        squares = scale.squared_steps(curve, y, ndimage.median_filter(y, 5, mode="mirror"))
        variance = scale.sizing_factor(squares, edges) / curve.weights
    return _series(curve, y, variance, cells)


def _series(curve: Curve, y: PerSite, variance: PerSite, cells: Starts) -> Series:
    is_known = curve.is_given or curve.has_groups
    return Series.of(
        curve.x,
        y,
        variance,
        cells,
        correlation=curve.correlation,
        certainty=np.inf if is_known else min(curve.rows.sum() - len(y), 30),
        least_scale=_LEAST_SCALE,
    )


def _in_one_direction(candidate: Candidate) -> Candidate:
    """A rise somewhere else is another change, and not another place for this fall."""
    place, kind = candidate.best
    if kind == BOTH:
        return candidate
    chances, score = candidate.chances.copy(), candidate.score[kind]
    here = place - candidate.first
    is_opposed = (chances[kind] * score).sum(1) * (chances[kind, here] @ score[here]) < 0
    chances[[kind, BOTH]] *= ~is_opposed[:, None]
    return candidate._replace(chances=chances / chances.sum())


def _ends(candidate: Candidate, level: float, starts: Starts, size: int) -> tuple[int, int, int]:
    """The site that a change follows, and the first and the last that it might follow."""
    place, (first, last) = candidate.best[0], candidate.first + _likely(candidate, level)
    # It may also lie within the cells on either side.
    bounds = np.r_[starts, size]
    return bounds[place] - 1, bounds[min(first, place) - 1], bounds[max(last, place) + 1] - 2


def _likely(candidate: Candidate, level: float) -> Starts:
    """The first and the last of its likely places, as indices into its arrays."""
    mass = np.cumsum(candidate.chances.sum((0, 2)))
    return np.searchsorted(mass, np.array([1 - level, 1 + level]) / 2)


def _placed_like(candidate: Candidate, other: Candidate, level: float) -> Candidate:
    """With the other's chances for its kind and place, and its own for the trend and the noise."""
    chances = candidate.chances + 1e-300
    factors = other.chances.sum(2, keepdims=True) / chances.sum(2, keepdims=True)
    first, last = _likely(other, level)
    factors[:, :first] = factors[:, last + 1 :] = 0
    return candidate._replace(chances=chances * factors)


def _size(series: Series, candidate: Candidate, axis: int, level: float) -> scale.Size:
    """The change in level (axis 0) or in slope (1), and its interval, over all places and kinds."""
    own, other = VARIANCES.T[[axis, 1 - axis], :, None, None]
    information, score = candidate.information, candidate.score
    shrink = other / (1 + other * information[2 - 2 * axis])
    # The prior that weighed the change would pull its size toward zero, so it is made far wider.
    own = 100 * own
    variance = own / (1 + own * (information[2 * axis] - shrink * information[1] ** 2))
    mean = variance * (score[axis] - shrink * information[1] * score[1 - axis])
    chances = candidate.chances * (own > 0)
    center = np.average(mean, weights=chances)
    sd = np.sqrt(np.average(variance * candidate.scale + (mean - center) ** 2, weights=chances))
    half = special.stdtrit(series.freedom, (1 + level) / 2) * sd
    unit = series.units[1] / series.units[0] ** axis
    return unit * center, unit * (center - half), unit * (center + half)


def _scale_changes(
    curve: Curve, spells: scale.Spells, others: list[Change], level: float
) -> list[Change]:
    """One that could lie where f changes is put there."""
    found, edges = [], [0, *spells.edges, len(curve.x)]
    for index, candidate in enumerate(spells.candidates):
        after, first, last = _ends(candidate, level, spells.cells, len(curve.x))
        size = scale.change_in_sd(curve, edges[index : index + 3], level)
        shared = [c.after for c in others if first <= c.latest + 1 and c.earliest - 1 <= last]
        after = min(shared, key=lambda place: abs(place - after), default=after)
        if candidate.log_odds > 0 and size[1] * size[2] > 0:
            ends = after, min(first, after), max(last, after)
            found.append(Change(*ends, "scale", *size, special.expit(candidate.log_odds)))
    return found
