"""Rows that stand far from the fit and from their neighbours alike.

Left alone, each would get a leaf of its own. So the trees see it pulled in. If such rows lie to
both sides, that is all. If they lie to one side, or the noise is skewed, they are part of the mean
of y, and what was taken from them is handed out among the rows around.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxcart.arrays import Scalar
from jaxcart.data.units import capped
from jaxcart.data.working import Response, ratio
from jaxcart.designs.design import Design, PerRow, PerSite, shifted

BULK = 3.0  # in noise sds: the limit of the ordinary rows, if the tails are heavy
_FAR = 4.5  # the limit if they are not, which Gaussian noise passes once in 150,000 rows
_BULK_KURTOSIS = 2.83  # of a Gaussian cut off at the first limit
_NOISE_RANGE = 2.5  # in sds: more than this between neighbours is f, not noise
_MOST_LONE_ROWS = 2  # more at one site can outvote an outlier
_SHOULDER = 4.0  # in sds, from the far end of the neighbours' range
_WIDEST_STRAY = 8.0  # in sds: a row is never taken to belong across a higher edge
_SHARP = (0.05, 0.15)  # the share of rows that the fit follows one by one, from none to fully
_COMMON = (0.005, 0.015)  # likewise, the share that lie far to one side
_HIDDEN = 0.4  # in standard errors: what each step of handing out may add to a stretch of rows
_WILD = 20.0  # in sds, or in typical outliers: beyond this a row is a blunder, and never counts


class Surroundings(NamedTuple):
    """The range of each row's neighbours, less one at each end. Infinite if they are too few."""

    low: PerRow
    high: PerRow
    closest: Float[Array, "2 rows"]  # the lower and the higher of the closest neighbours
    is_lone: Bool[Array, " rows"]

    @classmethod
    def of(cls, design: Design, y: PerRow, response: Response) -> Surroundings:
        weights = response.weights
        is_lone = design.at_rows(design.totals(jnp.asarray(response.copies))) <= _MOST_LONE_ROWS
        signed = jnp.where(weights > 0, jnp.stack([y, -y]), -jnp.inf)
        # Without its extremes, the mean of a site stands up to an outlier.
        extremes = jax.vmap(lambda v: design.at_rows(design.largest(v)))(signed)
        inner = weights * jnp.where((signed == extremes).any(0) & ~is_lone, 1e-9, 1)
        own = design.at_rows(design.means(y, inner)[0])

        first = second = jnp.full_like(signed, -jnp.inf)
        neighbours = design.neighbours(jnp.where(is_lone, y, own), weights)
        for values in neighbours:
            values = jnp.nan_to_num(jnp.stack([values, -values]), nan=-jnp.inf)
            first, second = jnp.maximum(first, values), jnp.clip(values, second, first)
        high, low = jnp.where(is_lone, second, jnp.maximum(second, jnp.stack([own, -own])))
        known = high >= -low
        pair = neighbours[: (design.num_adjacent + 1) // 2]
        closest = jnp.stack([jnp.nanmin(pair, axis=0), jnp.nanmax(pair, axis=0)])
        return cls(
            jnp.where(known, -low, -jnp.inf), jnp.where(known, high, jnp.inf), closest, is_lone
        )

    def shoulders(self, sd: PerRow) -> Float[Array, "2 rows"]:
        """How far a close neighbour clearly lies below the others, and above them."""
        heights = jnp.stack([self.high - self.closest[0], self.closest[1] - self.low])
        return jnp.where(heights > _SHOULDER * sd, heights, 0)

    def bounds(self, fit: PerRow, sd: PerRow, limit: Scalar) -> tuple[PerRow, PerRow]:
        """Where y may lie: near the fit, or on shoulders that show a real peak."""
        spread = self.high - self.low
        # The fit may have run through the row itself.
        fit = jnp.clip(fit, self.low - spread, self.high + spread)
        rise = 2 * jnp.maximum(spread - _NOISE_RANGE * sd, 0)
        return (
            jnp.minimum(fit - limit * sd, self.low - rise),
            jnp.maximum(fit + limit * sd, self.high + rise),
        )


class Tails(NamedTuple):
    """What one look at the residuals found. Arrays are in the units of y."""

    heaviness: Scalar  # from 0 to 1: how clearly even the ordinary rows are not Gaussian
    can_stray: Bool[Array, ""]  # whether the noise may throw a row far
    beyond: PerRow  # the bounds
    excess: PerRow  # the same, less the rows that were taken for peaks of f
    removed: PerRow  # from y, for the trees
    counted: PerRow  # the part of that which belongs to the mean
    strays: PerRow  # if y has an atom: the distance from the neighbours' range
    is_lone: Bool[Array, " rows"]

    @property
    def are_known(self) -> Bool[Array, ""]:
        """Whether far rows are to be expected from what the other rows show."""
        return (self.heaviness > 0.5) | self.strays.any()

    @property
    def limit(self) -> Scalar:
        return _limit(self.heaviness)


def examine(
    design: Design,
    response: Response,
    y: PerRow,
    fit: PerRow,
    sd: PerRow,
    handed_out: PerRow,
    informative: PerRow,
    is_count: bool,
) -> Tails:
    """The fit saw y plus ``handed_out``. ``informative`` weighs the rows that show the noise.

    If there are none yet, only blunders are pulled in, and the trees get their chance at the rest.
    """
    seen, around = response.copies > 0, Surroundings.of(design, y, response)
    scores = ratio(y + handed_out - fit, sd)
    skew, kurtosis = _departures(scores, informative * (jnp.abs(scores) < BULK))
    heaviness = _ramp(jnp.maximum(jnp.abs(skew), kurtosis), 2.5, 4)

    limit = jnp.where(informative.any(), _limit(heaviness), _WILD)
    beyond = excess = jnp.where(seen, y - jnp.clip(y, *around.bounds(fit, sd, limit)), 0)
    # A far row that stands on a shoulder is a peak of f. If more do than by chance, all are.
    sides, shoulders = jnp.stack([excess < 0, excess > 0]), around.shoulders(sd)
    heights = jnp.stack([around.high - y, y - around.low])
    is_peak = (sides & (shoulders > heights / _WILD) & (shoulders < 0.75 * heights)).any(0)
    by_chance = (sides.sum(1) * jnp.mean(shoulders > 0, axis=1, where=seen)).sum() / 2
    all_peaks = is_peak.sum() > by_chance + 2 * jnp.sqrt(by_chance) + 1
    can_stray = (heaviness > 0.5) | (~is_peak & (excess != 0)).any()
    excess = beyond * ~(
        (is_peak & (heaviness < 0.5)) | (all_peaks & (jnp.abs(excess) < _WILD * sd))
    )
    # A row just past its bound stays there, and one well past it goes back to the fit.
    back = jnp.minimum(3 * jnp.abs(excess), limit * sd)
    removed = excess + jnp.sign(excess) * back

    # Where many rows are equal, as rain is 0 on most days, the others are the noise.
    ends = (
        bound(response.y, where=seen, initial=end)
        for bound, end in ((jnp.min, jnp.inf), (jnp.max, -jnp.inf))
    )
    equals = jnp.stack(
        [(y == around.low) & (y == around.high), *(response.y == end for end in ends)]
    )
    has_atom = jnp.mean(equals, axis=1, where=seen).max() > 0.4
    signs = response.copies * jnp.sign(excess)
    sidedness = jnp.abs(ratio(signs.sum(), jnp.sqrt(jnp.abs(signs).sum())))
    plausible = _WILD * sd + is_count * ratio(_MOST_LONE_ROWS, response.size)
    counted = jnp.maximum(
        jnp.maximum(_ramp(sidedness, 2, 3), has_atom) * capped(jnp.abs(removed), _WILD),
        jnp.maximum(_ramp(jnp.abs(skew), 3, 5), is_count)
        * jnp.minimum(jnp.abs(removed), plausible),
    )
    strays = has_atom * seen * capped(jnp.abs(y - jnp.clip(y, around.low, around.high)), _WILD)
    counted *= jnp.sign(removed)
    return Tails(heaviness, can_stray, beyond, excess, removed, counted, strays, around.is_lone)


def hand_out(design: Design, amounts: PerRow, weights: PerRow, sd: PerRow) -> PerRow:
    """What to add to each y, so that the weighted total is that of ``amounts`` and forms no peak.

    The amounts diffuse in steps that double. At each, a site keeps what noise could explain.
    """
    shape = design.shape
    noise, weight = design.means(sd, weights)

    def diffuse(state: tuple[Array, PerSite, PerSite]) -> tuple[Array, PerSite, PerSite]:
        step, moving, kept = state
        most = _HIDDEN / len(shape) ** 2 * noise * step.astype(noise.dtype) ** (-len(shape) / 2)
        stays = jnp.clip(moving, -most, most)
        moving = _blur(ratio((moving - stays) * weight, _blur(weight, step)), step) * (weight > 0)
        return 2 * step, moving, kept + stays

    def is_moving(state: tuple[Array, PerSite, PerSite]) -> Array:
        return (state[0] < max(shape)) & (state[1] != 0).any()

    start = jnp.array(1), design.means(amounts, weights)[0], jnp.zeros(shape)
    _, moving, kept = jax.lax.while_loop(is_moving, diffuse, start)
    return design.at_rows(kept + moving)


def mistaken_for(
    design: Design,
    tails: Tails,
    weights: PerRow,
    y: PerRow,
    fit: PerRow,
    sd: PerRow,
    leverage: PerRow,
) -> tuple[PerRow, PerRow]:
    """How far below and above the fit f would lie, had the noise and f been confused at a row.

    A row that was pulled in may be a spike in f, unless the noise is known to have such tails and f
    is calm. Where it has them, a peak may be an outlier, and a row beside an edge may belong to the
    other side.
    """
    others, seen = design.neighbours(fit, weights)[: design.num_adjacent], weights > 0
    sharpness = _ramp(jnp.mean(leverage > 0.5, where=seen), *_SHARP)
    is_calm = ~(jnp.nanmax(others, 0) - jnp.nanmin(others, 0) > sd) & (sharpness == 0)
    is_spike = (tails.excess != 0) & ~(tails.are_known & is_calm)
    is_spike |= jnp.abs(tails.removed - tails.counted) > _WILD * sd
    spike = is_spike * (y - fit + jnp.sign(tails.excess) * BULK * sd)

    # Where f is sharp and tall spikes are common, lower ones hide among the ordinary rows.
    sides = jnp.array([[-1], [1]])
    common = _ramp(jnp.mean(sides * tails.beyond > 0, 1, keepdims=True, where=seen), *_COMMON)
    hidden = sharpness * common * (y - fit + sides * BULK * sd / 2)

    wildest = jnp.nanmax(ratio(jnp.nanmin(jnp.abs(others - y), axis=0), sd), where=seen, initial=0)
    is_possible = tails.can_stray & (
        jnp.abs(others - y) < jnp.minimum(2 * wildest, _WIDEST_STRAY) * sd
    )
    is_possible |= tails.are_known & (tails.beyond != tails.excess)
    # Where the fit rests on one row, it is as far off as that row is.
    own = tails.can_stray * jnp.maximum(2 * leverage - 1, 0) * jnp.minimum(wildest, 2 * BULK) * sd
    moves = jnp.concatenate(
        [jnp.stack([spike, own, -own]), hidden, jnp.where(is_possible, others - fit, 0)]
    )
    moves *= tails.is_lone & seen
    return -moves.min(axis=0, initial=0), moves.max(axis=0, initial=0)


def _departures(scores: PerRow, weights: PerRow) -> tuple[Scalar, Scalar]:
    """The skewness and the kurtosis of the ordinary rows, in standard errors from a Gaussian's."""
    count = jnp.maximum(weights.sum(), 1)
    scores = jnp.where(weights > 0, scores, 0)
    scores -= (weights * scores).sum() / count
    second, third, fourth = ((weights * scores**power).sum() / count for power in (2, 3, 4))
    # Residuals far below the assumed noise are rounding error, whatever their shape.
    second = jnp.maximum(second, 0.01)
    skew = third / second**1.5 * jnp.sqrt(count / 4.5)
    return skew, (fourth / second**2 - _BULK_KURTOSIS) * jnp.sqrt(count / 11)


def _limit(heaviness: Scalar) -> Scalar:
    return _FAR + heaviness * (BULK - _FAR)


def _ramp(value: ArrayLike, start: float, end: float) -> Array:
    return jnp.clip((value - start) / (end - start), 0, 1)  # type: ignore[operator]


def _blur(field: PerSite, step: Array) -> PerSite:
    for axis in range(field.ndim):
        field = 2 * field + shifted(field, step, axis) + shifted(field, -step, axis)
    return field
