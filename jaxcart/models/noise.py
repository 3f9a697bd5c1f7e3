"""The noise variance along a curve: a first guess from differences, then a tree on residuals."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcart import running
from jaxcart.data.units import capped
from jaxcart.designs.sites import Sites
from jaxcart.leaves.variance import VarianceLeaf
from jaxcart.models.curve import CurveData
from jaxcart.posteriors.pooled_trees import PooledTrees

PerSite = Float[Array, " sites"]
PerRow = Float[Array, " rows"]

_ROWS_PER_BIN = 8  # fewer say too little about a variance to be worth a cell
_SPLIT_LOG_ODDS = -2.0  # constant noise is the rule, and the data must argue against it
_PILOT_EFFICIENCY = 0.15  # a median of overlapping differences is worth this much of a row
# The part of a row that the fit used up counts this much toward the current variance. At 0 the
# update is fastest, but an interpolating fit would drive the variance to zero.
DAMPING = 0.25


class Squares(NamedTuple):
    """What the rows in each bin of neighbouring sites say about the variance at weight 1."""

    mean_square: Float[Array, " bins"]
    freedom: Float[Array, " bins"]


def least_variance(data: CurveData) -> Float[Array, ""]:
    """The variance that the floats' rounding explains, or values that stray from equal ones.

    Mostly equal values make the median difference zero. That is right for a clean step, but
    not for rare counts, or for rain on a few days.
    """
    (y, _), size = data.site_means(data.weights), data.sites.size
    is_site = jnp.arange(len(y)) < size
    is_coarse = jnp.mean(y == running.neighbour(y, 1, size), where=is_site) > 0.25
    strays = tamed(is_site * (y - running.median_of_3(y, size)))
    return jnp.maximum(is_coarse * (strays**2).sum() / size, float_variance(y))


def tamed(strays: Float[Array, " points"]) -> Float[Array, " points"]:
    """The same, with none far beyond the usual size of those that are not zero."""
    return jnp.sign(strays) * capped(jnp.abs(strays), 10)


def float_variance(y: PerRow) -> float:
    """Noise below this, in standard units, is lost in the arithmetic."""
    return (16 * float(jnp.finfo(y.dtype).eps)) ** 2


def pilot(data: CurveData) -> Squares:
    """Local medians of squared differences, which jumps, spikes and outliers barely move."""
    weights, size = jnp.asarray(data.weights), data.sites.size
    y, precision = data.site_means(weights)
    rows = data.site_totals((weights > 0).astype(y.dtype))

    toward_next = (1 + data.sites.position) / 2  # linear interpolation from both neighbours
    residual, variance = y, 1 / precision
    for lag, share in ((-1, 1 - toward_next), (1, toward_next)):
        residual -= share * running.neighbour(y, lag, size)
        variance += share**2 / running.neighbour(precision, lag, size)
    within = data.site_totals(weights * (data.y - data.at_rows(y)) ** 2)
    freedom = jnp.maximum(rows - 1, 1)
    square = jnp.where(rows > 1, within / freedom, residual**2 / variance)
    square /= (1 - 0.21 / freedom) ** 3  # the median of a chi-squared over its mean

    usable = (rows > 1) | jnp.isfinite(variance)
    medians = jnp.nanmedian(_in_bins(data, jnp.where(usable, square, jnp.nan)), axis=1)
    freedom = _PILOT_EFFICIENCY * _in_bins(data, rows * usable).sum(1)
    return Squares(running.median_of_5(jnp.nan_to_num(medians), _num_bins(data)), freedom)


def from_residuals(data: CurveData, squares: PerRow, leverage: PerRow, variance: PerRow) -> Squares:
    """From the weighted squared residuals of a fit that assumed ``variance``."""
    kept = (data.weights > 0) * (1 - (1 - DAMPING) * leverage)
    total, freedom = (
        _in_bins(data, data.site_totals(values)).sum(1)
        for values in (squares + DAMPING * leverage * variance, kept)
    )
    return Squares(total / jnp.where(freedom > 0, freedom, 1), freedom)


def local_variance(data: CurveData, squares: Squares, least: Float[Array, ""]) -> PerSite:
    """The variance at each site, from trees with constant leaves on shifted grids."""
    mean_square = jnp.maximum(squares.mean_square, least)
    occupied = (jnp.arange(len(mean_square)) < _num_bins(data)).astype(mean_square.dtype)
    unit = (mean_square * occupied).sum() / occupied.sum()
    bins = Sites(jnp.zeros((2, len(occupied))), occupied, jnp.zeros_like(occupied))
    leaf = VarianceLeaf()
    statistics = leaf.summarize(mean_square / unit, squares.freedom, occupied)
    variance = unit * PooledTrees(leaf, statistics, bins, _SPLIT_LOG_ODDS, 16).moments().mean
    return jnp.repeat(jnp.maximum(variance, least), _bin_size(data))


def has_settled(
    data: CurveData, squares: Squares, variance: PerSite, previous: PerSite, least: Float[Array, ""]
) -> Bool[Array, ""]:
    """Whether the residuals bear ``variance`` out, and its shape along x has stopped moving."""
    ratios = jnp.maximum(squares.mean_square, least) / _in_bins(data, variance)[:, 0]
    overall = jnp.log(jnp.average(ratios, weights=squares.freedom))
    movement = jnp.mean(jnp.abs(jnp.log(variance / previous)), where=data.sites.widths > 0)
    return (jnp.abs(overall) < 0.06) & (movement < 0.3)


def _bin_size(data: CurveData) -> int:
    return max(_ROWS_PER_BIN * data.sites.capacity // len(data.y), 1)


def _num_bins(data: CurveData) -> Array:
    return -(-data.sites.size // _bin_size(data))


def _in_bins(data: CurveData, values: PerSite) -> Float[Array, "bins size"]:
    return values.reshape(-1, _bin_size(data))
