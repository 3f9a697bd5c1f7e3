"""Where the rows are: a ``Layout`` arranges them into a ``Design`` of fixed shapes.

Each row lies at a site. Sites form an array in which neighbouring entries are neighbours in x:
the distinct values of one covariate, or the bins of a few.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcart.arrays import AnyArray
from jaxcart.data.columns import Column
from jaxcart.data.units import Units
from jaxcart.data.working import ratio
from jaxcart.posteriors.posterior import Posterior
from jaxcart.posteriors.view import View

PerRow = Float[Array, " rows"]
PerSite = Float[Array, "*sites"]
Support = tuple[float, float]

NUM_NEIGHBOURS = 8
_SMALLEST_CAPACITY = 64
_ROWS_PER_NOISE_BIN = 8  # fewer say too little about a variance to be worth a cell
_MOST_NOISE_BINS = 1024


def capacity_for(size: int) -> int:
    """Sizes are padded to a power of two, so that nearby sizes share one compilation."""
    return max(1 << (size - 1).bit_length(), _SMALLEST_CAPACITY)


def most_noise_bins(num_rows: int) -> int:
    return min(capacity_for(num_rows) // _ROWS_PER_NOISE_BIN, _MOST_NOISE_BINS)


def shifted(field: PerSite, step: ArrayLike, axis: int) -> PerSite:
    """The entry ``step`` places on along an axis, and zero past its ends."""
    source = jax.lax.broadcasted_iota(jnp.int32, field.shape, axis) + step
    inside = (source >= 0) & (source < field.shape[axis])
    return jnp.where(inside, jnp.roll(field, -step, axis), 0)  # type: ignore[operator]


def precision_around(precision: PerSite) -> PerSite:
    """The greatest nearby, so that one weak row does not count as a noisy place. It is never 0."""
    typical = jnp.exp(jnp.log(precision).mean(where=precision > 0))
    near = jax.lax.reduce_window(
        precision, 0.0, jax.lax.max, (3,) * precision.ndim, (1,) * precision.ndim, "SAME"
    )
    return jnp.where(near > 0, near, typical)


class Design(eqx.Module):
    """All that the noise and the models need to know of x. The defaults suit one axis of sites."""

    site: Int[AnyArray, " rows"] | None  # flat; None if row i is at site i
    is_series: Bool[ArrayLike, ""]  # whether the noise of sites may be correlated
    is_even: Bool[ArrayLike, ""]  # whether many steps between sites are alike
    is_ordered: ClassVar[bool] = True  # by x; otherwise the sites are ordered by the estimate of f
    num_adjacent: ClassVar[int] = 4  # how many of a row's neighbours are close by

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of the array of sites."""

    @abc.abstractmethod
    def coordinates(self) -> Float[Array, "covariates sites"]:
        """Where each site lies, in any units. Groups may differ in their slope along these."""

    @abc.abstractmethod
    def interpolate(self, y: PerRow, weights: PerRow) -> tuple[PerRow, PerRow]:
        """A guess at each y from other sites, and its variance if a weight is a precision."""

    def predict(self, y: PerRow, weights: PerRow) -> tuple[PerRow, PerRow]:
        """As ``interpolate``, but from the other rows at the same site where there are any."""
        guess, variance = self.interpolate(y, weights)
        if self.site is None:
            return guess, variance
        means, total = map(self.at_rows, self.means(y, weights))
        others = total - weights
        is_tied, tied_guess = others > 1e-3 * total, y + ratio((means - y) * total, others)
        return jnp.where(is_tied, tied_guess, guess), jnp.where(is_tied, ratio(1, others), variance)

    def arranged(self, level: PerRow, weights: PerRow) -> Design:
        """The design in which to look for neighbours, given an estimate of f."""
        return self

    def rows_of(self, values: Float[Array, " points"]) -> PerRow:
        """From the points at which a model answers."""
        return values

    def at_rows(self, field: Array) -> Array:
        return field.ravel() if self.site is None else field.ravel()[self.site]

    def totals(self, values: PerRow) -> PerSite:
        if self.site is None:
            return values.reshape(self.shape)
        return jax.ops.segment_sum(values, self.site, math.prod(self.shape)).reshape(self.shape)

    def largest(self, values: PerRow) -> PerSite:
        """Minus infinity at a site with no rows."""
        if self.site is None:
            return values.reshape(self.shape)
        return jax.ops.segment_max(values, self.site, math.prod(self.shape)).reshape(self.shape)

    def means(self, y: PerRow, weights: PerRow) -> tuple[PerSite, PerSite]:
        """The weighted mean of y at each site, and its total weight."""
        total = self.totals(weights)
        if self.site is None:
            return y.reshape(self.shape), total
        shares = ratio(weights, self.at_rows(total))
        rough = self.totals(shares * y)
        # A second sum repairs what float32 loses over thousands of tied rows.
        return rough + self.totals(shares * (y - self.at_rows(rough))), total

    def neighbours(self, values: PerRow, weights: PerRow) -> Float[Array, "neighbours rows"]:
        """The values around each row, the closest first, and NaN where there are too few.

        At an end the window moves inward, so that a steep end has as wide a range as any slope.
        """
        means, total = self.means(values, weights)
        site, means = jnp.arange(len(total), dtype=jnp.int32), jnp.where(total > 0, means, jnp.nan)
        size = 1 + site.max(where=total > 0, initial=0)
        count = jnp.arange(NUM_NEIGHBOURS, dtype=jnp.int32)[:, None]
        other = site + (count // 2 + 1) * (2 * (count % 2) - 1)
        other += (NUM_NEIGHBOURS + 1) * ((other < 0).astype(int) - (other >= size))
        found = jnp.where((other >= 0) & (other < size), means.at[other].get(mode="clip"), jnp.nan)
        return jax.vmap(self.at_rows)(found)

    def noise_bins(self, num_rows: int) -> tuple[Int[Array, "*sites"], int]:
        """Each site's bin, and how many there are. Bins that are close in number are so in x."""
        (capacity,) = self.shape
        count = min(most_noise_bins(num_rows), capacity)
        return jnp.arange(capacity) // -(-capacity // count), count


class Locator(abc.ABC):
    """Finds any x among the sites, on the host and in float64."""

    @abc.abstractmethod
    def at(
        self, posterior: Posterior, columns: Sequence[Column], units: Units, support: Support
    ) -> View:
        """A posterior on the design, at these points."""

    @abc.abstractmethod
    def read(self, field: Float[np.ndarray, "*sites"], columns: Sequence[Column]) -> np.ndarray:
        """An array over the sites, at these points."""

    @abc.abstractmethod
    def describe(self, columns: Sequence[Column]) -> str:
        """The sites, in a few words."""


class Layout(eqx.Module):
    """The caller's rows, sorted and padded into a design. It depends on x alone."""

    design: Design
    order: Int[AnyArray, " kept"] | None  # the caller's rows that fill the design's; None for all
    capacity: int = eqx.field(static=True)  # of the design's rows
    point_of_row: Int[AnyArray, " rows"] | None  # where a model answers for each, if for them all
    locator: Any  # a Locator, or None inside a study

    def fill(self, values: Any) -> Any:
        """Sort and pad the caller's rows: on the host for a NumPy array, traced for JAX's."""
        kept, xp = (
            values if self.order is None else values[self.order],
            values.__array_namespace__(),
        )
        return xp.concat([kept, xp.zeros(self.capacity - len(kept), dtype=kept.dtype)])
