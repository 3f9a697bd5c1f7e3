"""Carries moments from the bins of a lattice up to all its boxes, and back down.

A box is a product of intervals, so both sweeps go one axis at a time. The moments of all boxes
would fill many times the memory of the data. They are made and used in slabs, each a block of the
first axis's intervals, and only one number a box is ever kept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcart.trees.graph import Cells, look_up
from jaxcart.trees.lattice import Intervals, Lattice
from jaxcart.trees.moments import Moments

Edges = tuple[Float[Array, " edges"], ...]  # of the bins, along each axis


class Boxes(NamedTuple):
    """Where some boxes lie: one array for each axis. They broadcast against each other."""

    centers: tuple[Array, ...]
    widths: tuple[Array, ...]

    @classmethod
    def of(cls, lattice: Lattice, edges: Edges, cells: Cells) -> Boxes:
        centers, widths = [], []
        for axis, along, index in zip(lattice.axes, edges, cells, strict=True):
            centers.append(look_up(_centers(axis, along), index))
            widths.append(look_up(along[axis.stop] - along[axis.start], index))
        return cls(tuple(centers), tuple(widths))


def map_boxes(
    function: Callable[[Moments, Boxes], Array], lattice: Lattice, edges: Edges, bins: Moments
) -> Float[Array, "*cells"]:
    """``function`` of the moments in every box."""
    slabs = _over_slabs(lambda data, boxes, _: function(data, boxes), lattice, edges, bins)
    return jnp.moveaxis(slabs, -1, 1).reshape(lattice.shape)


def mix_boxes(
    function: Callable[[Moments, Boxes], Moments],
    lattice: Lattice,
    edges: Edges,
    bins: Moments,
    weights: Float[Array, "*cells"],
) -> Moments:
    """For each bin, the weighted mixture of the planes of the boxes that hold it.

    ``function`` gives a box's planes, with heights read at its centre. Those of the result are
    read at the centre of each bin.
    """
    ndim, block = len(lattice.bins), lattice.block_shape[0]

    def mix_slab(data: Moments, boxes: Boxes, start: Array) -> Moments:
        slab = jnp.moveaxis(jax.lax.dynamic_slice_in_dim(weights, start, block), 0, -1)
        planes = function(data, boxes).reweighted(slab)
        for axis in range(1, ndim):
            planes = _down(planes, lattice.axes[axis], edges[axis], axis, axis - 1 - ndim)
        return planes

    def join(slabs: Array) -> Array:
        slabs = jnp.moveaxis(slabs, (0, -1), (-ndim - 1, -ndim))
        return jax.lax.collapse(slabs, slabs.ndim - ndim - 1, slabs.ndim - ndim + 1)

    planes = jax.tree.map(join, _over_slabs(mix_slab, lattice, edges, bins))
    return _down(planes, lattice.axes[0], edges[0], 0, -ndim)


def _over_slabs(
    visit: Callable[[Moments, Boxes, Array], Any], lattice: Lattice, edges: Edges, bins: Moments
) -> Any:
    """Within a slab the first axis goes last, so that all the others gather whole rows."""
    ndim, block = len(lattice.bins), lattice.block_shape[0]
    strips = _up(bins, lattice.axes[0], -ndim)

    def visit_slab(start: Array) -> Any:
        def cut(array: Array) -> Array:
            slab = jax.lax.dynamic_slice_in_dim(array, start, block, array.ndim - ndim)
            return jnp.moveaxis(slab, -ndim, -1)

        data = jax.tree.map(cut, strips)
        for axis in range(1, ndim):
            data = _up(data, lattice.axes[axis], axis - 1 - ndim)
        *others, first = jnp.indices(data.weight.shape, jnp.int32, sparse=True)
        return visit(data, Boxes.of(lattice, edges, (start + first, *others)), start)

    return jax.lax.map(visit_slab, jnp.arange(0, lattice.shape[0], block, dtype=jnp.int32))


def _up(bins: Moments, intervals: Intervals, dimension: int) -> Moments:
    """From the bins to all intervals, along a dimension counted from the end."""

    def pad(array: Array) -> Array:
        widths = [(0, 0)] * array.ndim
        widths[dimension] = (0, len(intervals.start) - intervals.num_bins)
        return jnp.pad(array, widths)

    def merge_block(cells: Moments, step: tuple[Array, Array]) -> tuple[Moments, None]:
        start, (left, right) = step
        parents = cells.take(left, dimension).merge(cells.take(right, dimension))

        def write(array: Array, rows: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(array, rows, start, array.ndim + dimension)

        return jax.tree.map(write, cells, parents), None

    rows, children = _parent_blocks(intervals)
    return jax.lax.scan(merge_block, jax.tree.map(pad, bins), (rows[:, 0], children))[0]


def _down(
    planes: Moments, intervals: Intervals, edges: Array, axis: int, dimension: int
) -> Moments:
    """From all intervals to the bins. Within a block, no two share a child on the same side."""
    centers = _centers(intervals, edges)
    trailing = (slice(None),) * (-1 - dimension)

    def hand_down(planes: Moments, step: tuple[Array, Array]) -> tuple[Moments, None]:
        parents, children = step
        distance = centers[children] - centers[parents]
        distance = jnp.expand_dims(distance, tuple(i for i in range(ndim) if i != ndim + dimension))
        arriving = planes.take(parents, dimension).moved(axis, distance)
        mixed = planes.take(children, dimension).merge(arriving)

        def write(array: Array, rows: Array) -> Array:
            return array.at[..., children, *trailing].set(rows, mode="drop")

        return jax.tree.map(write, planes, mixed), None

    ndim = planes.weight.ndim
    rows, children = _parent_blocks(intervals)
    children = jnp.where(children[:, 1:] < len(centers), children, len(centers))  # drop padding
    steps = (rows.repeat(2, axis=0), children.reshape(-1, intervals.block))
    planes, _ = jax.lax.scan(hand_down, planes, steps, reverse=True)
    return jax.tree.map(lambda array: array[..., : intervals.num_bins, *trailing], planes)


def _parent_blocks(intervals: Intervals) -> tuple[Array, Array]:
    """The intervals that split, in blocks, and their left and right children."""
    first, block = intervals.first_parent, intervals.block
    rows = jnp.arange(first, len(intervals.start), dtype=jnp.int32).reshape(-1, block)
    return rows, jnp.asarray(intervals.children[:, first:].reshape(2, -1, block).swapaxes(0, 1))


def _centers(intervals: Intervals, edges: Array) -> Float[Array, " intervals"]:
    return (edges[intervals.start] + edges[intervals.stop]) / 2
