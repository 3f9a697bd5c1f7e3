"""Finds the likeliest set of changes, by adding, moving and dropping them until none gains."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from jaxcart.changes.curve import PerSite, Starts
from jaxcart.changes.kalman import LANES
from jaxcart.changes.model import (
    BEND,
    IMPOSSIBLE,
    JUMP,
    VARIANCES,
    Edits,
    Gains,
    Hypotheses,
    PerLane,
    Series,
)

_MOST_STEPS = 40
_MOST_CLIMBS = 8
_ROUGH_STEPS = 4  # with no smooth trend, which need only give a start
_WIDTHS = 4 ** np.arange(8)
_HINT = 3.5  # in standard errors
_LOST = 12.0  # in nats: a hypothesis that trails by more, whatever the next edit, is set aside
_MOST_CELLS = 2048
_MOST_SHARP = 128  # places around which a long series keeps its detail


class Candidate(NamedTuple):
    """One change, with the others held fixed. Arrays cover the places between its neighbours."""

    place: int
    first: int
    log_odds: float  # against its absence
    chances: Float[np.ndarray, "kinds places lanes"]  # given that it is there
    score: Float[np.ndarray, "2 places lanes"]
    information: Float[np.ndarray, "3 places lanes"]
    scale: Float[np.ndarray, "kinds places lanes"]

    @property
    def best(self) -> tuple[int, int]:
        """Its likeliest place and kind."""
        chances = self.chances.sum(2)
        kind = int(chances.sum(1).argmax())
        return self.first + int(chances[kind].argmax()), kind


class Survey(NamedTuple):
    """A set of changes, and all that one edit could do to it."""

    edits: Edits
    hypotheses: Hypotheses
    log_evidences: PerLane  # with the prior of each hypothesis
    candidates: list[Candidate]
    additions: list[tuple[float, int, int]]  # the log odds, the place and the kind
    promise: PerLane  # the evidence after the edit that suits each hypothesis best
    log_evidence: float  # with the prior of the changes, and their places summed out


def log_sum(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    top = values.max(axis, keepdims=True)
    return np.squeeze(top, axis) + np.log(np.exp(values - top).sum(axis))


def cells_for(y: PerSite, variance: PerSite) -> Starts:
    """A long series is merged into cells, which shrink to single sites toward each likely jump."""
    if len(y) <= _MOST_CELLS:
        return np.arange(len(y))
    width = -(-2 * len(y) // _MOST_CELLS)
    least = np.sqrt(2 * np.log(len(y))) + 0.5
    places, scores = _hints(
        y, np.maximum(variance, 1e-200), _WIDTHS[: width.bit_length() // 2 + 2], least
    )
    places = places[np.argsort(-scores)[:_MOST_SHARP]]
    steps = 2 ** np.arange(int(np.log2(width)) + 1)
    near = places[:, None] + np.r_[-steps, 0, steps]
    return np.union1d(np.arange(0, len(y), width), near.clip(0, len(y) - 1))


def search(series: Series, fixed: Edits, among: Hypotheses) -> list[Survey]:
    """The best set first, and the set with no changes but ``fixed`` last.

    A short plateau is no gain until both its ends are there, so one start is from all the hints.
    """
    empty = survey(series, fixed, among, fixed)
    edits = dict.fromkeys(_hints(*series.steps[:2], _WIDTHS[:4], _HINT)[0].tolist(), JUMP) | dict(
        fixed
    )
    rough = _climb(series, survey(series, edits, series.straight, fixed), fixed, _ROUGH_STEPS)
    starts = [empty]
    if len(rough.edits) > len(fixed):
        starts.append(survey(series, rough.edits, among, fixed))
    ends = [_settle(series, start, among, fixed) for start in starts]
    return [max([empty, *ends], key=lambda each: each.log_evidence), empty]


def _settle(series: Series, start: Survey, among: Hypotheses, fixed: Edits) -> Survey:
    """A climb sets hypotheses aside, so its end is weighed under all of them, and climbed again."""
    for _ in range(_MOST_CLIMBS):
        end = _climb(series, start, fixed, _MOST_STEPS)
        if len(end.hypotheses) < len(among):
            end = survey(series, end.edits, among, fixed)
        if end.log_evidence <= start.log_evidence:
            break
        start = end
    return start


def _hints(
    y: PerSite, variance: PerSite, widths: Int[np.ndarray, " widths"], least: float
) -> tuple[Int[np.ndarray, " hints"], Float[np.ndarray, " hints"]]:
    """Where the means of two adjacent windows differ by more than they do nearby, and how much."""
    weights = 1 / np.maximum(variance, 1e-9 * variance.mean())
    totals = np.pad(np.cumsum([weights, weights * (y - y.mean())], axis=1), ((0, 0), (1, 0)))
    place, found = np.arange(1, len(y)), np.zeros(len(y) - 1)
    for width in widths[widths < max(len(y), 2)]:
        before = totals[:, place] - totals[:, np.maximum(place - width, 0)]
        after = totals[:, np.minimum(place + width, len(y))] - totals[:, place]
        steps = after[1] / after[0] - before[1] / before[0]
        steps -= ndimage.median_filter(steps, min(6 * width + 3, len(steps)), mode="reflect")
        scores = np.abs(steps) / np.sqrt(1 / before[0] + 1 / after[0])
        is_peak = (scores > least) & (scores == ndimage.maximum_filter(scores, 2 * width + 1))
        found += scores * (is_peak & (ndimage.maximum_filter(found, width + 1) == 0))
    return place[found > 0], found[found > 0]


def _climb(series: Series, start: Survey, fixed: Edits, most_steps: int) -> Survey:
    best = now = start
    seen = [start.edits]
    for _ in range(most_steps):
        edits = next((each for each in _edits(now, fixed) if each not in seen), None)
        if edits is None:
            break
        seen.append(edits)
        ranked = np.argsort(-now.promise)
        count = np.count_nonzero(now.promise > now.promise.max() - _LOST)
        now = survey(series, edits, now.hypotheses[ranked[: -(-count // LANES) * LANES]], fixed)
        best = now if now.log_evidence > best.log_evidence else best
    return best


def _edits(now: Survey, fixed: Edits) -> Iterator[Edits]:
    """Moves come first, then drops, then additions. Two neighbours are never edited at once."""
    edits, candidates = dict(now.edits), [c for c in now.candidates if c.place not in fixed]

    def urge_to_move(c: Candidate) -> float:
        chances, here = c.chances.sum(2), (c.place, edits[c.place])
        gain = np.log(chances.max()) - np.log(chances[here[1], c.place - c.first] + 1e-300)
        return 1 + gain if c.best != here and c.log_odds > 0 else 0.0

    moved = [candidates[i] for i in _peaks(np.array([urge_to_move(c) for c in candidates]))]
    dropped = [candidates[i] for i in _peaks(-np.array([c.log_odds for c in candidates]))]
    if moved or dropped:
        gone = {c.place for c in moved or dropped}
        yield {p: k for p, k in edits.items() if p not in gone} | dict(c.best for c in moved)
    if moved and dropped:
        gone = {c.place for c in dropped}
        yield {p: k for p, k in edits.items() if p not in gone}
    # What a large change leaves unexplained spills over its neighbours, so small ones must wait.
    odds = np.array([each[0] for each in now.additions])
    if chosen := _peaks(odds - odds.max(initial=0) / 4):
        yield edits | dict(now.additions[i][1:] for i in chosen)


def _peaks(values: Float[np.ndarray, " items"]) -> list[int]:
    """The positive values that are the largest among their neighbours."""
    padded = np.pad(values, 1, constant_values=-np.inf)
    return np.flatnonzero((values > 0) & (values > padded[:-2]) & (values >= padded[2:])).tolist()


def survey(
    series: Series, edits: Edits, hypotheses: Hypotheses, fixed: Edits, is_last: bool = False
) -> Survey:
    """``is_last`` weighs each change under more of the hypotheses."""
    edits = dict(sorted(edits.items()))
    places, kinds = list(edits), list(edits.values())
    found, log_prior = series.run([edits], hypotheses), series.log_prior[hypotheses]
    log_odds = series.log_odds
    log_odds[:, 0] = log_odds[BEND:, 1] = IMPOSSIBLE
    for place, kind in fixed.items():
        log_odds[:, place] = np.where(np.arange(len(VARIANCES)) == kind, 0, IMPOSSIBLE)

    def after(gains: Gains) -> np.ndarray:
        return log_prior + series.log_evidence(
            found.log_determinant + gains.log_determinant, found.squares - gains.squares
        )

    log_evidences = after(Gains(np.zeros(()), np.zeros(())))
    total, bounds = log_sum(log_evidences), [0, *places, series.size]
    with_more = after(Gains.of(found.score, found.information, VARIANCES.T[..., None, None]))
    with_more += log_odds[..., None]
    with_more[:, places] = IMPOSSIBLE
    by_place, additions = log_sum(with_more, 2) - total, []
    for start, stop in itertools.pairwise(bounds):
        part = by_place[:, start:stop]
        kind, offset = divmod(int(part.argmax()), stop - start)
        additions.append((float(log_sum(part)), start + offset, kind))

    taken = -VARIANCES[kinds].T[..., None]
    without = after(Gains.of(found.score[:, places], found.information[:, places], taken))
    without -= log_odds[kinds, places][:, None]
    top = np.argsort(-log_evidences)[: max(LANES * (1 + 3 * is_last) // max(len(edits), 1), 1)]
    others = [{p: k for p, k in edits.items() if p != place} for place in places]
    apart = series.run(others, hypotheses[top]) if edits else found
    candidates, volume = [], 0.0
    for i, (place, kind) in enumerate(edits.items()):
        span = slice(place, place + 1) if place in fixed else slice(bounds[i] + 1, bounds[i + 2])
        lanes = slice(i * len(top), (i + 1) * len(top))
        score, information = apart.score[:, span, lanes], apart.information[:, span, lanes]
        gains = Gains.of(score, information, VARIANCES.T[..., None, None])
        squares = apart.squares[lanes] - gains.squares
        logs = series.log_evidence(apart.log_determinant[lanes] + gains.log_determinant, squares)
        logs += log_prior[top] + log_odds[:, span, None]
        spread = log_sum(logs) - log_sum(logs[kind, place - span.start])
        odds, chances = total + spread - log_sum(without[i]), np.exp(logs - log_sum(logs))
        scale = series.scale(squares)
        candidates.append(Candidate(place, span.start, odds, chances, score, information, scale))
        volume += log_odds[kind, place] + min(spread, -np.log(chances.sum(2).max()))
    promise = np.vstack([log_evidences, with_more.max((0, 1)), without]).max(0)
    return Survey(edits, hypotheses, log_evidences, candidates, additions, promise, total + volume)
