"""Estimates the noise of a surface together with its trees. y has sd 1, and weights average 1."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcart.bases.blur import BANDWIDTHS, blur
from jaxcart.designs.points import PerBin, PerPoint, Points
from jaxcart.models.surface_outliers import Surroundings
from jaxcart.posteriors.boxes import BoxPosterior, BoxTrees

LEAST_NOISE = 1e-4
_MOST_PASSES = 8
_SETTLED = 0.04  # the root mean square change in the log of the noise sd that ends the passes
# The variance of f stands in for a point's leverage, and overstates it where the grids disagree.
_LEAST_DOF = 0.05
# With less than this share of the degrees of freedom left, residuals no longer show the noise.
_LEAST_DOF_SHARE = 0.25
# Varying noise must predict left-out residuals better than constant noise by this many nats. The
# second term ignores a change that is real but too slight to matter.
_HURDLE, _HURDLE_PER_POINT = 5.0, 0.02
_NOISE_BINS = 32
_POINTS_FOR_A_RISE = 30  # with this many behind it, a rise in the noise is half believed


class NoisyFit(NamedTuple):
    trees: BoxPosterior
    variance: PerBin  # of the noise that the trees were given
    dof: Float[Array, ""]  # that their residuals have left
    trust: PerPoint  # the share of its weight that each point was given
    values: PerPoint  # y, with the rare events that were weighted down spread out


def fit_with_noise(
    model: BoxTrees, points: Points, y: PerPoint, weights: PerPoint, around: Surroundings
) -> NoisyFit:
    """Alternate the trees and the noise until the noise settles.

    The start, from differences of neighbours, counts edges as noise and so lies above the truth.
    From below, the trees would fit the noise and the estimate would stay there.
    """
    sharp = around.sharp_part()
    observed = ((weights > 0) & (sharp == 0)).astype(y.dtype)
    events = around.events()
    least = (events**2).sum() / observed.sum()

    def step(state: tuple) -> tuple:
        passes, _, variance = state
        precision = weights / points.read(variance)
        trust = around.trust(precision)
        values = y + _spread_out(points, (1 - trust) * events, weights)
        trees = model.condition(points, values, trust * precision)
        mean, spread = trees.moments()
        dof = observed * jnp.maximum(1 - trust * precision * spread, _LEAST_DOF)
        level = trees.planes.mean[0].reshape(points.bins)
        squares = observed * trust * weights * (y - mean) ** 2
        following = jnp.maximum(_noise_variance(points, squares, dof, level), least)
        return passes + 1, NoisyFit(trees, variance, dof.sum(), trust, values), following

    def unsettled(state: tuple) -> Array:
        passes, last, following = state
        change = observed * points.read(jnp.log(following / last.variance)) ** 2 / 4
        moving = change.sum() > _SETTLED**2 * observed.sum()
        informed = last.dof > _LEAST_DOF_SHARE * observed.sum()
        return (passes == 0) | (moving & informed & (passes < _MOST_PASSES))

    start = _noise_variance(points, *_differences(y - sharp, weights), jnp.zeros(points.bins))
    # A blank first state keeps the trees inside the loop, where they compile once.
    no_trees = jax.tree.map(jnp.zeros_like, jax.eval_shape(model.condition, points, y, weights))
    blank = NoisyFit(no_trees, start, jnp.zeros((), y.dtype), observed, y)
    return jax.lax.while_loop(unsettled, step, (0, blank, start))[1]


def _spread_out(points: Points, values: PerPoint, weights: PerPoint) -> PerPoint:
    """Shares each value among the points around it, so that it still counts toward the mean."""
    totals = jnp.stack([points.bin_totals(weights * values), points.bin_totals(weights)])
    total, weight = blur(totals, jnp.array(BANDWIDTHS[-1]), first_axis=1)
    return points.read(total / jnp.where(weight > 0, weight, 1))


def _differences(y: PerPoint, weights: PerPoint) -> tuple[PerPoint, PerPoint]:
    """The scaled square of each point's difference from the one observed before it, if any."""
    last = jax.lax.cummax(jnp.where(weights > 0, jnp.arange(len(y)), -1))
    before = jnp.append(-1, last[:-1])
    paired = (weights > 0) & (before >= 0)
    pair_weight = weights * weights[before] / jnp.where(paired, weights + weights[before], jnp.inf)
    return pair_weight * (y - y[before]) ** 2, paired.astype(y.dtype)


def _noise_variance(points: Points, squares: PerPoint, dof: PerPoint, level: PerBin) -> PerBin:
    """The variance of the noise, from squares whose expectation is ``dof`` times it.

    It is constant, or a smooth function of position, or a smooth function of ``level``, the fitted
    f, as for counts and concentrations.
    """
    pooled = squares.sum() / jnp.maximum(dof.sum(), 1e-3)
    relative, observed = squares / jnp.maximum(pooled, 1e-30), dof > 0

    def candidates(group: Int[Array, "*bins"], shape: tuple[int, ...]) -> tuple[Array, ...]:
        own, index = jnp.stack([relative, dof, observed.astype(dof.dtype)]), points.read(group)
        totals = jnp.zeros((3, math.prod(shape))).at[:, index].add(own).reshape(3, *shape)

        def attempt(bandwidth: Array) -> tuple[Array, Array]:
            near = blur(totals, bandwidth, first_axis=1).reshape(3, -1)
            ratio = _variance_ratio(*jnp.maximum(near[:, index] - own, 0))
            gain = (relative - relative / ratio - dof * jnp.log(ratio)).sum() / 2
            return gain, _variance_ratio(*near)

        gains, ratios = jax.lax.map(attempt, jnp.array(BANDWIDTHS))
        best = gains.argmax()
        return gains[best], ratios[best].reshape(shape), jnp.array(BANDWIDTHS)[best]

    coarse = tuple(min(size, _NOISE_BINS) for size in points.bins)
    places = [np.arange(size) * c // size for size, c in zip(points.bins, coarse, strict=True)]
    place = jnp.ravel_multi_index(jnp.ix_(*places), coarse, mode="clip")
    place_gain, by_place, bandwidth = candidates(place, coarse)
    # Averaging wears down the rim of a noisy patch, where the trees would then fit the noise.
    # Weighting each neighbour by a power of its own variance builds the rim back up.
    pull = by_place**2
    by_place = blur(pull * by_place, bandwidth) / blur(pull, bandwidth)

    seen = points.read(level)
    low, high = seen.min(where=observed, initial=0), seen.max(where=observed, initial=0)
    rung = (level - low) / jnp.maximum(high - low, 1e-30) * _NOISE_BINS
    rung = jnp.clip(rung, 0, _NOISE_BINS - 1).astype(jnp.int32)
    level_gain, by_level, _ = candidates(rung, (_NOISE_BINS,))

    ratio = jnp.where(place_gain > level_gain, by_place.ravel()[place], by_level[rung])
    varies = jnp.maximum(place_gain, level_gain) > _HURDLE + _HURDLE_PER_POINT * dof.sum()
    return jnp.maximum(pooled * jnp.where(varies, ratio, 1), LEAST_NOISE**2)


def _variance_ratio(squares: Array, dof: Array, count: Array) -> Array:
    """A local variance over the pooled one. One made-up square speaks where there are no others.

    A feature that the trees miss also looks like noise, and more noise would hide it further. So
    a rise is believed only with many points behind it.
    """
    ratio = (squares + 1) / (dof + 1)
    return jnp.minimum(ratio, ratio ** (1 - 1 / (1 + (count / _POINTS_FOR_A_RISE) ** 4)))
