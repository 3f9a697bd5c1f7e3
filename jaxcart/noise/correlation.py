"""Noise that is correlated between neighbouring sites, along each axis.

An average of many such rows is as noisy as if each had its variance times the sum of the
correlations at all lags. The trees are given that lower precision, and so no longer mistake a run
of noise for f. The correlation at lag k is taken to be ρ to the power k^α, fitted to the first two
lags: α is 1 for an AR(1) process, 2 for blurred noise, and less if white noise is mixed in.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxcart.arrays import Scalar
from jaxcart.data.working import ratio
from jaxcart.designs.design import PerSite, shifted

Lags = Float[Array, "2 axes"]  # the correlations at lags 1 and 2
Seen = Bool[Array, "*sites"]

LEAST = 0.1  # less is left to the band's allowance for a rough f
_MOST = 0.98
_SHAPES = (0.6, 2.0)  # the range of α
_LAGS = np.arange(1.0, 513)
_CLIP = 3.0  # in sds, so that jumps and outliers say little
_FAR = 4.0  # in sds
_LEAST_VARIANCE = 0.25  # residuals far below the assumed noise show no correlation, however smooth
_TILE, _FEWEST_TILES = 256, 8  # sites in each, and tiles that together give ρ to about 0.04
_BUSY = 0.12  # a typical leverage that is more often due to correlated noise than to f


def autoregressive(correlation: ArrayLike, ndim: int) -> Lags:
    return jnp.stack([jnp.full(ndim, correlation, float) ** lag for lag in (1, 2)])


def inflation(lags: Lags) -> Scalar:
    """The variance of a long average, over what it would be for independent noise."""
    first = jnp.clip(lags[0], 1e-9, None)
    shape = jnp.log2(jnp.log(jnp.clip(lags[1], 1e-30, first)) / jnp.log(first))
    correlations = first ** (jnp.asarray(_LAGS)[:, None] ** jnp.clip(shape, *_SHAPES))
    return jnp.prod(1 + 2 * correlations.sum(0))


def from_differences(y: PerSite, precision: PerSite) -> tuple[Scalar, Scalar]:
    """A guess at ρ that needs no fit, and the variance of a second difference.

    A fit that assumes independence absorbs correlated noise, so its residuals cannot show it. But
    second differences, which a smooth f barely moves, are larger over two steps than over one.
    """
    variance = ratio(1, precision)

    def differences(lag: int, axis: int) -> tuple[PerSite, PerSite]:
        before, after = ([shifted(v, side * lag, axis) for v in (y, variance)] for side in (-1, 1))
        is_seen = (before[1] > 0) & (variance > 0) & (after[1] > 0)
        square = (before[0] - 2 * y + after[0]) ** 2
        return is_seen * ratio(square, before[1] + 4 * variance + after[1]), is_seen

    found = [differences(lag, axis) for lag in (1, 2) for axis in range(y.ndim)]
    squares, seen = (jnp.stack(part).reshape(len(found), -1) for part in zip(*found, strict=True))

    def clipped(_: int, mean: Array) -> Array:
        """At two sds, which leaves 0.9 of a Gaussian variance."""
        return ratio(jnp.minimum(squares, 4 * mean[:, None]).sum(1), seen.sum(1))

    means = jax.lax.fori_loop(0, 8, clipped, jnp.full(len(found), jnp.inf, y.dtype))
    near, far = means.reshape(2, -1)
    growth = ratio(far, near).max()
    if y.ndim > 1 and y.size > 2 * _FEWEST_TILES * _TILE:
        calm = _in_calm_tiles(jnp.minimum(squares, 4 * means[:, None]), seen, y.shape)
        # Noise is everywhere alike, and a texture is not. Even the calmest tiles hold some of it.
        growth = jnp.fmin(growth, calm - (growth - calm) / 2)
    # For an AR(1) process the ratio is about 1 + 1.3 ρ.
    return (growth - 1) / 1.3, 6 * near.max() / 0.9


def _in_calm_tiles(squares: Array, seen: Array, shape: tuple[int, ...]) -> Scalar:
    """That ratio in the twentieth of the tiles whose differences are the least."""
    tile = (1, *(min(round(_TILE ** (1 / len(shape))), size) for size in shape))
    totals, counts = (
        jax.lax.reduce_window(each.reshape(-1, *shape), 0.0, jax.lax.add, tile, tile, "VALID")
        for each in (squares, 1.0 * seen)
    )
    means, counts = (each.reshape(len(each), -1) for each in (ratio(totals, counts), counts))
    is_full = (counts.min(axis=0) > np.prod(tile) / 2) & (means.min(axis=0) > 0)
    order = jnp.argsort(jnp.where(is_full, means.sum(axis=0), jnp.inf))
    calmest = order[: max(len(order) // 20, _FEWEST_TILES)]
    near, far = (means * is_full)[:, calmest].sum(axis=1).reshape(2, -1)
    return (far / near).max()


def variance_given(second_difference: Scalar, correlation: Scalar) -> Scalar:
    """That of an AR(1) process whose second differences have the given variance."""
    return second_difference / (2 * (1 - correlation) * (3 - correlation))


def from_residuals(scores: PerSite, seen: Seen, absorbed: Scalar) -> Lags:
    """From standardised residuals, and the share of the noise's variance that the fit took."""
    scores = jnp.clip(scores, -_CLIP, _CLIP)
    scores = (scores - scores.mean(where=seen)) * seen
    products = [
        ratio((scores * shifted(scores, lag, axis)).sum(), (seen * shifted(seen, lag, axis)).sum())
        for lag in (1, 2)
        for axis in range(scores.ndim)
    ]
    variance = jnp.mean(scores**2, where=seen)
    absorbed *= jnp.minimum(variance / (1 - absorbed), 1)  # if there is less noise than was assumed
    first, second = ratio(
        jnp.stack(products).reshape(2, -1) + absorbed,
        jnp.maximum(variance, _LEAST_VARIANCE) + absorbed,
    )
    first = jnp.clip(first, 0, _MOST)
    # The second lag departs from an AR(1) process only by what is beyond its standard error.
    error = (1 - first**2) * seen.sum() ** -0.5
    second -= jnp.clip(second - first**2, -error, error)
    return jnp.stack([first, jnp.clip(second, *(first**2**shape for shape in _SHAPES[::-1]))])


def is_suspected(by_differences: Scalar, lags: Lags, leverage: Scalar, count: Array) -> Array:
    """Whether a fit with correlated noise is worth its time.

    On a surface the residuals are no guide: planes leave a pattern in them wherever f is curved.
    """
    error = count**-0.5
    in_data = by_differences > jnp.maximum(0.15, 2 * error)
    in_residuals = lags[0].max() > jnp.maximum(LEAST, error)
    return in_data | ((lags.shape[1] == 1) & (in_residuals | (leverage > _BUSY + error)))


def log_likelihood(scores: PerSite, seen: Seen, lags: Lags) -> Scalar:
    """Of standardised residuals, as an AR(2) process along each axis. It omits a constant."""
    log_determinant = jnp.zeros(())
    for axis, (first, second) in enumerate(lags.T):
        one = seen * shifted(seen, -1, axis)
        partial = (
            one * shifted(seen, -2, axis) * jnp.maximum((second - first**2) / (1 - first**2), -0.7)
        )
        first *= one
        guess = first * (1 - partial) * shifted(scores, -1, axis) + partial * shifted(
            scores, -2, axis
        )
        variance = (1 - first**2) * (1 - partial**2)
        scores = (scores - guess) / jnp.sqrt(variance)
        log_determinant += jnp.log(variance).sum()
    # An outlier, or a jump that the lower precision blurred, costs as under Student's t(3).
    squares = seen * scores**2
    costs = jnp.minimum(squares, _FAR**2) + 4 * jnp.log(jnp.maximum(squares / _FAR**2, 1))
    return -(log_determinant + costs.sum()) / 2
