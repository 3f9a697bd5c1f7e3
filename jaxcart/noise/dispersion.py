"""The scale of the noise: trees with a constant variance in each leaf, fitted to the residuals."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcart.arrays import Scalar
from jaxcart.data.working import ratio
from jaxcart.designs.design import Design, PerRow
from jaxcart.designs.sites import Sites
from jaxcart.leaves.variance import VarianceLeaf
from jaxcart.pools.pooled_trees import PooledTrees

_SPLIT_LOG_ODDS = -2.0  # constant noise is the rule, and the data must argue against it
_NUM_GRIDS = 16
_BINS_AT_FIRST = 4  # along each axis
_ROUGH_CLIP, _ROUGH_SHARE = 2.25, 0.65  # the second is what the first leaves of a Gaussian variance
_OCTAVES = 80.0  # below the mean square, that the search for a clipped variance spans


def local_variance(
    design: Design, squares: PerRow, freedom: PerRow, worth: Scalar
) -> tuple[PerRow, Scalar]:
    """From squares whose expectation is ``freedom`` times the variance.

    A degree of freedom has this ``worth`` as evidence that the variance changes. Also gives
    the degrees of freedom behind a typical leaf.
    """
    bins, count = design.noise_bins(len(squares))
    bins = design.at_rows(bins)
    total, dof = jax.ops.segment_sum(jnp.stack([squares, freedom], axis=1), bins, count).T
    relative = jnp.maximum(ratio(total * dof.sum(), dof * total.sum()), 1e-12)
    widths = jax.lax.cummax((dof > 0).astype(dof.dtype), reverse=True).at[0].set(1)
    sites, leaf = Sites(jnp.zeros((2, count)), widths, jnp.zeros(count)), VarianceLeaf()
    shape, _, _, (num_leaves,) = PooledTrees(
        leaf, relative, worth * dof, sites, _SPLIT_LOG_ODDS, _NUM_GRIDS
    ).moments()
    shape = jnp.maximum(shape, 1e-12)
    # The trees give only the shape. With little worth, they would overstate the size.
    return (shape * ratio((total / shape).sum(), dof.sum()))[bins], dof.sum() / jnp.maximum(
        num_leaves, 1
    )


def rough_variance(design: Design, squares: PerRow, counts: PerRow) -> PerRow:
    """A first guess in wide bins, which nearly half the squares may be too large for.

    It is the variance that equals the mean of the squares once they are clipped near it.
    """
    bins, count = design.noise_bins(len(squares))
    bins = design.at_rows(bins) // (
        _BINS_AT_FIRST ** len(design.shape) if design.is_ordered else count
    )

    def mean(values: PerRow) -> Float[Array, " bins"]:
        return ratio(*jax.ops.segment_sum(jnp.stack([counts * values, counts], 1), bins, count).T)

    def bisect(variance: Array, stride: Scalar) -> tuple[Array, None]:
        trial = variance * 2**-stride
        is_above = mean(jnp.minimum(squares, _ROUGH_CLIP * trial[bins])) <= trial
        return jnp.where(is_above, trial, variance), None

    variance, _ = jax.lax.scan(bisect, mean(squares), _OCTAVES / 2 ** jnp.arange(1.0, 10))
    return variance[bins] / _ROUGH_SHARE


def beyond_chance(squares: PerRow, freedom: PerRow, counts: PerRow) -> Scalar:
    """From 0 to 1: how clearly the squares exceed what a variance of 1 would give."""
    excess = squares - freedom
    return jnp.clip(ratio((counts * excess).sum(), jnp.sqrt((counts * excess**2).sum())) - 1, 0, 1)
