"""Whether the noise has heavy tails, and the Student-t weights to use if it does."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcart import running
from jaxcart.models.curve import CurveData

PerSite = Float[Array, " sites"]
PerRow = Float[Array, " rows"]

FREEDOM = 4.0  # of the Student-t noise
# What a row says about f and about the scale under that noise, beside a Gaussian row.
INFORMATION = (FREEDOM + 1) / (FREEDOM + 3)
SCALE_INFORMATION = FREEDOM / (FREEDOM + 3)


class Context(NamedTuple):
    """What a fitted curve looks like without its narrowest spikes."""

    level: PerSite
    roughness: PerSite  # large only where the curve is steep on both sides, as at a real peak

    @classmethod
    def of(cls, data: CurveData, mean: PerSite) -> "Context":
        size = data.sites.size
        level = running.median_of_5(mean, size)
        left, right = (
            jnp.abs(running.neighbour(level, side, size) - running.neighbour(level, 3 * side, size))
            for side in (-1, 1)
        )
        return cls(jnp.where(is_lone(data), level, mean), jnp.minimum(left, right))


def is_lone(data: CurveData) -> Bool[Array, " sites"]:
    """The sites with too few rows to tell an outlier from a spike in f."""
    return data.site_totals((jnp.asarray(data.weights) > 0).astype(int)) < 3


def kurtosis(
    data: CurveData, scores: PerRow, leverage: PerRow
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The kurtosis, kept within 3 to 9, and whether it is beyond Gaussian chance.

    ``scores`` are squared standard residuals. Rows that the fit passes through say nothing, so
    spikes in f do not count as heavy tails.
    """
    counted = (data.weights > 0) & ((leverage < 0.5) | (scores > 4))
    count = jnp.maximum(counted.sum(), 1)
    # Residuals far below the assumed noise are rounding error, whatever their shape.
    second = jnp.maximum((counted * scores).sum() / count, 0.25)
    value = (counted * scores**2).sum() / count / second**2
    return jnp.clip(value, 3, 9), value > 3 + 4 * jnp.sqrt(24 / count)


def has_isolated_points(data: CurveData, context: Context, variance: PerSite) -> Bool[Array, ""]:
    """Whether single sites stand far from neighbours that, taken together, show no sign of it.

    The tip of a real peak stands out too, but on shoulders.
    """
    size = data.sites.size
    y, precision = data.site_means(data.weights)
    scale = jnp.sqrt(precision / variance)
    excursion = scale * (y - running.median_of_3(y, size))
    stands_out = is_lone(data) & (jnp.abs(excursion) > 5)
    rise = sum(
        running.neighbour(scale, side, size)
        * (running.neighbour(y, side, size) - running.neighbour(context.level, 3 * side, size))
        for side in (-1, 1)
    )
    shoulder = stands_out * jnp.clip(jnp.sign(excursion) * rise / jnp.sqrt(2), -4, 4)
    count = stands_out.sum()
    by_chance = (shoulder.sum() < 2.5 * jnp.sqrt(count)) & (
        (shoulder**2).sum() < count + 3 * jnp.sqrt(2 * count)
    )
    return (count > 0) & by_chance


def student_weights(data: CurveData, level: PerSite, context: Context, variance: PerSite) -> PerRow:
    """Each row's expected precision, relative to the scale, given its distance from ``level``."""
    tolerance = data.at_rows(variance) + data.weights * data.at_rows(context.roughness) ** 2
    score = data.weights * (data.y - data.at_rows(level)) ** 2 / tolerance
    return (FREEDOM + 1) / (FREEDOM + score)


def skew_offset(data: CurveData, level: PerSite, weights: PerRow, variance: PerSite) -> PerRow:
    """What to add to y so that, under skewed noise, the weighted fit still aims at the mean.

    The weights pull the fit toward the mode. Gross outliers stay out of the mean.
    """
    scale = jnp.sqrt(data.at_rows(variance) / jnp.where(data.weights > 0, data.weights, 1))
    residuals = (data.y - data.at_rows(level)) / scale
    is_row = data.weights > 0
    mean = jnp.average(residuals, weights=is_row * (jnp.abs(residuals) < 8) + 1e-20)
    return scale * (mean - jnp.average(residuals, weights=is_row * weights))
