"""Boxes whose sides are dyadic intervals, in one grid or in many shifted ones.

Each axis has its own shifted grids, and every combination of them is a grid of the lattice. The
grids have most of their small boxes in common, and each box is stored once: the 64 grids of an
image hold about 25 boxes a pixel, where separate grids would hold 256.
"""

import functools
import itertools
import math
from typing import Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxcart.trees.graph import CellGraph, Cells, Splits, look_up
from jaxcart.trees.shifted_grids import ShiftedGrids

# How many axes one split halves.
Directions = Literal["one", "all", "any"]
_LEFT, _RIGHT, _WHOLE = range(3)


class Intervals(NamedTuple):
    """The dyadic intervals of one axis, from the single bins up.

    Each height is padded to whole blocks. A missing child has the index ``len(start)``, and the
    left child of an interval that cannot split is that interval itself.
    """

    start: Int[np.ndarray, " intervals"]
    stop: Int[np.ndarray, " intervals"]
    cut: Int[np.ndarray, " intervals"]  # equal to ``stop`` where there is none
    level: Int[np.ndarray, " intervals"]
    children: Int[np.ndarray, "2 intervals"]
    roots: Int[np.ndarray, " grids"]
    num_bins: int
    block: int

    @property
    def first_parent(self) -> int:
        return -(-self.num_bins // self.block) * self.block


@functools.lru_cache(maxsize=64)
def dyadic_intervals(num_bins: int, num_grids: int, block: int) -> Intervals:
    """Grid g cuts place m at the height that the trailing zeros of m + offset(g) give it.

    An interval is named by its height and its cut. One that hangs over an end is clipped, and
    one that would have an empty half is skipped.
    """
    depth = (num_bins - 1).bit_length()
    places = np.arange(1, num_bins)
    shifted = places + ShiftedGrids(max(2**depth, num_grids), num_grids).offsets[:, None]
    heights = np.log2(shifted & -shifted).astype(int) + 1
    cuts = [np.arange(1, num_bins + 1)]  # a single bin is named by its right end
    cuts += [places[(heights == h).any(0)] for h in range(1, heights.max(initial=0) + 1)]
    firsts = np.cumsum([0] + [-(-len(cut) // block) * block for cut in cuts])
    count = firsts[-1]

    start, stop, cut, level = np.tile([[0], [1], [1], [depth]], count)
    children = np.stack([np.arange(count), np.full(count, count)])
    start[:num_bins], stop[:num_bins], cut[:num_bins] = cuts[0] - 1, cuts[0], cuts[0]
    for height, at in enumerate(cuts[1:], 1):
        rows, half = firsts[height] + np.arange(len(at)), 2 ** (height - 1)
        start[rows], stop[rows] = np.maximum(at - half, 0), np.minimum(at + half, num_bins)
        cut[rows], level[rows] = at, max(depth - height, 0)
        children[:, rows] = at - 1, at
        for lower in range(1, height):  # the highest that has a cut inside the axis wins
            inner = at + np.array([[-1], [1]]) * 2 ** (lower - 1)
            found = firsts[lower] + np.searchsorted(cuts[lower], inner)
            children[:, rows] = np.where((inner > 0) & (inner < num_bins), found, children[:, rows])

    roots = [
        firsts[h.max()] + np.searchsorted(cuts[h.max()], places[h.argmax()]) if len(h) else 0
        for h in heights
    ]
    tables = (np.asarray(table, np.int32) for table in (start, stop, cut, level, children, roots))
    return Intervals(*tables, num_bins, block)  # type: ignore[call-arg, arg-type]


class Lattice(CellGraph):
    """All boxes over an array of bins, with ``num_shifts`` grids along each axis."""

    bins: tuple[int, ...] = eqx.field(static=True)
    num_shifts: int = eqx.field(static=True)
    directions: Directions = eqx.field(static=True)

    @property
    def block_shape(self) -> tuple[int, ...]:
        """Large enough to hide a loop's overhead, and small enough to waste little on padding."""
        most = 2 ** max(12 // len(self.bins) - 1, 1)
        return tuple(min(2 ** (size.bit_length() // 2 + 1), most, size) for size in self.bins)

    @property
    def axes(self) -> tuple[Intervals, ...]:
        return tuple(
            dyadic_intervals(size, self.num_shifts, block)
            for size, block in zip(self.bins, self.block_shape, strict=True)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.start) for axis in self.axes)

    @property
    def depth(self) -> int:
        depths = [int(axis.level.max()) for axis in self.axes]
        return sum(depths) if self.directions == "one" else max(depths)

    @property
    def roots(self) -> Int[Array, " roots"]:
        flat = np.ravel_multi_index(np.ix_(*(axis.roots for axis in self.axes)), self.shape)
        return jnp.asarray(flat.ravel(), jnp.int32)

    def splits(self, cells: Cells) -> Splits:
        # Each axis adds its term to a flat index. A missing child pushes the sum past the end.
        terms, divisible, levels = [], [], []
        for axis, index, stride in zip(self.axes, cells, _strides(self.shape), strict=True):
            exists = axis.children < len(axis.start)
            halves = np.where(exists, axis.children * stride, math.prod(self.shape))
            terms.append([look_up(halves[0], index), look_up(halves[1], index), index * stride])
            divisible.append(look_up(axis.cut < axis.stop, index))
            levels.append(look_up(axis.level, index))

        shape = jnp.broadcast_shapes(*(index.shape for index in cells))
        num_parts = 2 ** int(self._halved.sum(1).max())
        children, admissible = [], []
        for halved in self._halved:
            sides = itertools.product(*[(_LEFT, _RIGHT) if h else (_WHOLE,) for h in halved])
            parts = [sum(t[s] for t, s in zip(terms, side, strict=True)) for side in sides]
            missing = [jnp.full(shape, math.prod(self.shape), jnp.int32)]
            children.append(jnp.stack(parts + missing * (num_parts - len(parts))))
            # The tensor tree goes on halving the long sides once a short one is down to a bin.
            combine = jnp.logical_or if self.directions == "all" else jnp.logical_and
            allowed = functools.reduce(combine, itertools.compress(divisible, halved))
            admissible.append(jnp.broadcast_to(allowed, shape))
        level = functools.reduce(jnp.add if self.directions == "one" else jnp.maximum, levels)
        return Splits(jnp.stack(children), jnp.stack(admissible), level)

    def first_bin(self, cells: Cells) -> Int[Array, "*cells"]:
        starts = [look_up(axis.start, index) for axis, index in zip(self.axes, cells, strict=True)]
        return jnp.ravel_multi_index(starts, self.bins, mode="clip")

    def child_of_each_bin(self, cells: Cells, split: Int[Array, " bins"]) -> Int[Array, " bins"]:
        places = jnp.indices(self.bins, jnp.int32).reshape(len(self.bins), -1)
        child = []
        for axis, index, place, halved in zip(
            self.axes, cells, places, self._halved.T, strict=True
        ):
            side = place >= look_up(axis.cut, index)
            half = look_up(axis.children.T.ravel(), 2 * index + side)
            child.append(jnp.where(look_up(halved, split), half, index))
        return jnp.ravel_multi_index(child, self.shape, mode="clip")

    @property
    def _halved(self) -> np.ndarray:
        """For each candidate split, whether it halves each axis."""
        subsets = np.array(list(itertools.product([False, True], repeat=len(self.bins))))
        sizes = subsets.sum(1)
        wanted = {"one": sizes == 1, "all": sizes == len(self.bins), "any": sizes > 0}
        return subsets[wanted[self.directions]]


def _strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
