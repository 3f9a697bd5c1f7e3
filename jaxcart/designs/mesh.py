"""An image, or scattered points in a few dimensions: the sites are bins."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
lazy from scipy.spatial import KDTree

from jaxcart.data.columns import Column
from jaxcart.data.units import Units
from jaxcart.data.working import ratio
from jaxcart.designs.design import (
    Design,
    Layout,
    Locator,
    PerRow,
    Support,
    capacity_for,
    most_noise_bins,
)
from jaxcart.designs.frame import Coordinates, Frame
from jaxcart.designs.points import Points
from jaxcart.posteriors.posterior import Posterior
from jaxcart.posteriors.view import View

# The doubt at a point reaches the sd of y once it is this far from the data, beyond their usual
# spacing, as a fraction of their range.
_GAP_OF_FULL_DOUBT = 0.5


class Mesh(Design):
    """Rows in the bins of a lattice. A model answers at the rows."""

    num_adjacent: ClassVar[int] = 9

    points: Points
    nearest: Int[Array, "neighbours rows"] | None  # None for an image, whose rows are its pixels
    image_shape: tuple[int, ...] | None = eqx.field(static=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.points.bins

    def coordinates(self) -> Float[Array, "covariates sites"]:
        centers = [(along[:-1] + along[1:]) / 2 for along in self.points.edges]
        return jnp.stack([axis.ravel() for axis in jnp.meshgrid(*centers, indexing="ij")])

    def neighbours(self, values: PerRow, weights: PerRow) -> Float[Array, "neighbours rows"]:
        nearest = self.nearest if self.image_shape is None else _window(self.image_shape)
        found = jnp.where(weights > 0, values, jnp.nan)[nearest]
        return jnp.where(nearest == jnp.arange(len(values)), jnp.nan, found)

    def interpolate(self, y: PerRow, weights: PerRow) -> tuple[PerRow, PerRow]:
        around, precision = (jnp.nan_to_num(self.neighbours(v, weights)) for v in (y, weights))
        total = precision.sum(0)
        guess = y + ratio((precision * (around - y)).sum(0), total)
        return jnp.where(total > 0, guess, jnp.average(y, weights=weights)), ratio(1, total)

    def noise_bins(self, num_rows: int) -> tuple[Int[Array, "*sites"], int]:
        """Coarse boxes, in an order that halves each axis in turn."""
        ndim = len(self.shape)
        bits = max(int(math.log2(most_noise_bins(num_rows))) // ndim, 1)
        codes = []
        for axis, size in enumerate(self.shape):
            box = (np.arange(size) << bits) // size
            codes.append(sum((box >> bit & 1) << (bit * ndim + axis) for bit in range(bits)))
        return sum(jnp.ix_(*map(jnp.asarray, codes))), 1 << (bits * ndim)  # type: ignore[return-value]


def _window(shape: tuple[int, ...]) -> Int[Array, "neighbours pixels"]:
    """A window three pixels wide, less its corners in more than two dimensions.

    At a border the window moves inward, so that every pixel has as many neighbours.
    """
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=len(shape))))
    steps = steps[np.count_nonzero(steps, axis=1) <= 2]
    steps = steps[np.argsort(np.count_nonzero(steps, axis=1), kind="stable")]
    pixels = jnp.indices(shape, jnp.int32).reshape(len(shape), -1)
    places = [
        jnp.clip(index, 1, size - 2) + step[:, None]
        for index, size, step in zip(pixels, shape, steps.T, strict=True)
    ]
    return jnp.ravel_multi_index(places, shape, mode="clip")


def image_layout(
    frame: Frame, shape: tuple[int, ...], observed: Bool[np.ndarray, " rows"]
) -> Layout:
    points, has_own_bins = (
        frame.points(np.indices(shape, float).reshape(len(shape), -1)),
        frame.bins == shape,
    )
    mesh = Mesh(None if has_own_bins else points.bin, has_own_bins, True, points, None, shape)
    point_of_row = np.arange(len(observed)) if observed.all() else None
    return Layout(
        mesh, None, len(observed), point_of_row, MeshLocator(frame, observed.reshape(shape))
    )


def scattered_layout(
    frame: Frame, x: Coordinates, observed: Bool[np.ndarray, " rows"], capacity: int
) -> Layout:
    # Sorted rows make the choice among equally near neighbours the same for any given order.
    order = np.flatnonzero(observed)[np.lexsort(x[:, observed])]
    seen, padding = x[:, order], ((0, 0), (0, capacity - len(order)))
    points, nearest = frame.points(np.pad(seen, padding)), np.pad(frame.nearest(seen), padding)
    # Points that fill most bins, one to each, are the pixels of an image.
    occupied = len(np.unique(np.ravel_multi_index(frame.places(seen), frame.bins)))
    is_series = occupied == len(order) > math.prod(frame.bins) / 2
    mesh = Mesh(points.bin, is_series, True, points, jax.device_put(nearest), None)
    point_of_row = np.argsort(order) if observed.all() else None
    return Layout(mesh, order, capacity, point_of_row, MeshLocator(frame, seen))


@dataclasses.dataclass(frozen=True, eq=False)
class MeshLocator(Locator):
    frame: Frame
    seen: Coordinates | Bool[np.ndarray, "*pixels"]  # the observed points, or which pixels are

    def at(
        self, posterior: Posterior, columns: Sequence[Column], units: Units, support: Support
    ) -> View:
        x = np.stack([column.values for column in columns])
        size = x.shape[1]
        extra = capacity_for(size) - size
        points = self.frame.points(
            np.pad(x, ((0, 0), (0, extra))), np.pad(self._doubt(x), (0, extra))
        )
        return View(posterior.at(points), np.arange(size), units, True)  # type: ignore[attr-defined]

    def read(self, field: Float[np.ndarray, "*sites"], columns: Sequence[Column]) -> np.ndarray:
        return field[tuple(self.frame.places(np.stack([column.values for column in columns])))]

    def describe(self, columns: Sequence[Column]) -> str:
        return f"{' x '.join(map(str, self.frame.bins))} bins"

    def _doubt(self, x: Coordinates) -> Float[np.ndarray, " points"]:
        """No tree can tell what f does where there are no data, so distance stands in."""
        tree, spacing = self._search_tree
        distance, _ = tree.query(np.stack(self.frame.scaled(list(x)), axis=1))
        return (np.maximum(distance - spacing, 0) / _GAP_OF_FULL_DOUBT) ** 2

    @functools.cached_property
    def _search_tree(self) -> tuple[Any, float]:
        """That of the observed points, and the distance at which most have a neighbour."""
        seen = np.nonzero(self.seen) if self.seen.dtype == bool else np.unique(self.seen, axis=1)
        tree = KDTree(np.stack(self.frame.scaled(list(seen)), axis=1))
        distances = tree.query(tree.data[:: 1 + tree.n // 10_000], k=2)[0][:, 1]
        return tree, float(np.quantile(distances, 0.95)) if tree.n > 1 else 0.0
