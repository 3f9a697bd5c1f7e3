"""Several dyadic grids over the same sites, each shifted, with their common cells stored once.

A cell of height h spans 2^h consecutive sites, and may hang over either end. Grid g is the heap in
which site s has place ``s + offsets[g]``. With G grids, every run of up to G sites is a cell of
some grid, so a low level is a sliding window, indexed by its last site. Above that the grids have
nothing in common, and a level is rows of G cells, one from each grid.

Each pass is one scan over equal blocks of cells. It compiles once whatever the depth, does work in
proportion to the number of sites, and keeps a block's arithmetic in the processor's cache.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcart.trees import heap

# Cells stands for a pytree of float arrays with one entry a cell; zeros mean "empty".
Buffer = Float[Array, "fields slots"]  # a row of empty cells, then one level
Rows = Float[Array, "fields rows grids"]
Indices = Int[Array, "*cells"]

_LONGEST_BLOCK = 8192


@dataclasses.dataclass(frozen=True)
class ShiftedGrids:
    """``num_grids`` grids over ``capacity`` sites. Both are powers of two. One grid is a heap."""

    capacity: int
    num_grids: int

    @property
    def num_heights(self) -> int:
        """A shifted heap needs one more level than the sites alone would."""
        return self.capacity.bit_length() + (self.num_grids > 1)

    @functools.cached_property
    def offsets(self) -> Int[np.ndarray, " grids"]:
        """Each repeats the bits of a counter, which spreads them modulo every power of two."""
        period = max(self._shared_height, 1)
        repeats = sum(1 << bit for bit in range(0, self.capacity.bit_length(), period))
        return np.arange(self.num_grids)[::-1] * repeats % self.capacity

    def sweep_up[Cells](
        self, sites: Cells, visit: Callable[[Cells, Cells, Int[Array, ""]], tuple[Cells, Any]]
    ) -> tuple[Cells, Any]:
        """Go from the sites to the roots. Return their messages, and records that ``cell`` indexes.

        ``visit(left, right, height)`` takes the messages of each cell's children, and gives its own
        message and a record to keep. At height 0 a site is the right child, and the left is empty.
        """

        def step(buffer: Buffer, block: Any) -> tuple[Buffer, Any]:
            height, first = block
            left, right = (_unstack(sites, rows) for rows in self._children(buffer, height, first))
            message, record = visit(left, right, height)
            return self._write(buffer, message, first), record

        buffer, records = jax.lax.scan(step, self._buffer(sites), self._schedule)
        return self._first(buffer, sites, self.num_grids), jax.tree.map(jnp.ravel, records)

    def sweep_down[Cells](
        self, above_roots: Cells, records: Any, visit: Callable[[Cells, Cells, Any], Cells]
    ) -> Cells:
        """Go from the roots to the sites, and return the sites' states.

        A cell may be the left child of one parent and the right child of another.
        ``visit(left_of, right_of, record)`` takes the states of both, and gives the cell's own.
        ``above_roots`` holds scalars: the state of which each root is the left child.
        """

        def step(buffer: Buffer, block: Any) -> tuple[Buffer, None]:
            number, height, first = block
            record = jax.tree.map(lambda a: a.reshape(-1, self._block)[number], records)
            left_of, right_of = (_unstack(top, p) for p in self._parents(buffer, height, first))
            return self._write(buffer, visit(left_of, right_of, record), first), None

        top = jax.tree.map(lambda a: jnp.full(self.num_grids, a), above_roots)
        heights, firsts = self._schedule
        # Windows now read to their right, and rows to their left.
        order = np.lexsort((np.where(heights < self._shared_height, firsts, -firsts), -heights))
        buffer, _ = jax.lax.scan(step, self._buffer(top), (order, heights[order], firsts[order]))
        return self._first(buffer, top, self.capacity)

    def cell(self, grid: Indices | int, height: Indices, site: Indices) -> Indices:
        """The flat index of the cell of that grid and height which holds ``site``."""
        last = self.last_site(grid, height, site)
        in_rows = (last >> height) * self.num_grids + grid
        within = jnp.where(height <= self._shared_height, last, in_rows)
        # Where each level has its block of index 0, and which way the other blocks lie from it.
        origins = jnp.asarray(np.flatnonzero(self._schedule[1] == 0))[height]
        direction = jnp.where(height <= self._shared_height, -1, 1)
        return (origins + direction * (within // self._block)) * self._block + within % self._block

    def last_site(self, grid: Indices | int, height: Indices, site: Indices) -> Indices:
        """Where that cell ends, which may be past the last site."""
        offset = jnp.asarray(self.offsets)[grid]
        return ((site + offset) | (jnp.left_shift(1, height) - 1)) - offset

    @property
    def _shared_height(self) -> int:
        return self.num_grids.bit_length() - 1

    @property
    def _block(self) -> int:
        """Longer blocks are wasted on the top levels; shorter ones pay more for the loop."""
        return min(max(self.capacity // 4, self.num_grids), _LONGEST_BLOCK) + self.num_grids

    def _length(self, height: Any) -> Any:
        """The number of cells in a level. Height -1 stands for the sites."""
        halvings = (height - self._shared_height) * (height > self._shared_height)
        rows = (self.capacity // self.num_grids) >> halvings
        return (rows + 1) * self.num_grids

    @functools.cached_property
    def _schedule(self) -> tuple[Int[np.ndarray, " blocks"], Int[np.ndarray, " blocks"]]:
        """The height of each block, and its first index within that level.

        A level overwrites the one before. Windows read to their left and rows to their right, so
        this order spares what is yet to be read.
        """
        heights, firsts = np.transpose(
            [
                (height, first)
                for height in range(self.num_heights)
                for first in range(0, self._length(height), self._block)[
                    :: -1 if height <= self._shared_height else 1
                ]
            ]
        )
        return heights, firsts

    def _children(self, buffer: Buffer, height: Array, first: Array) -> tuple[Rows, Rows]:
        """Of three rows on the level below, the first two or the last two, grid by grid."""
        width, are_windows = self.num_grids, height <= self._shared_height
        middle = jnp.where(are_windows, 1, 2) * (first + jnp.arange(0, self._block, width))
        before = jnp.where(height == 0, -width, middle - jnp.minimum((1 << height) >> 1, width))
        a, b, c = (self._read(buffer, height - 1, at) for at in (before, middle, middle + width))
        early = are_windows | self._lags(height - 1)
        return jnp.where(early, a, b), jnp.where(early, b, c)

    def _parents(self, buffer: Buffer, height: Array, first: Array) -> tuple[Rows, Rows]:
        width, are_windows = self.num_grids, height < self._shared_height
        start = first + jnp.arange(0, self._block, width)
        row = start >> self._shared_height
        of_left = jnp.where(are_windows, start + (1 << height), ((row + 1) >> 1) * width)
        of_right = jnp.where(are_windows, start, (row >> 1) * width)
        is_right = (row[:, None] & 1 == 1) ^ self._lags(height)
        return (
            jnp.where(are_windows | ~is_right, self._read(buffer, height + 1, of_left), 0),
            jnp.where(are_windows | is_right, self._read(buffer, height + 1, of_right), 0),
        )

    def _lags(self, height: Array) -> Bool[Array, " grids"]:
        """Whether each grid's first cell of this height is a right child."""
        return (self.offsets >> height) & 1 == 1

    def _buffer[Cells](self, cells: Cells) -> Buffer:
        slots = -(-self._length(0) // self._block) * self._block + self.num_grids
        fields = jax.tree.leaves(cells)
        return jnp.stack([jnp.pad(f, (self.num_grids, slots - len(f))) for f in fields])

    def _read(self, buffer: Buffer, height: Array, starts: Int[Array, " rows"]) -> Rows:
        """A row of cells from each start. Whole rows copy far faster than single cells."""
        slots = jnp.where(starts < self._length(height), starts + self.num_grids, 0)
        row_at = functools.partial(
            jax.lax.dynamic_slice_in_dim, buffer, slice_size=self.num_grids, axis=1
        )
        return jax.vmap(row_at, out_axes=1)(slots.astype(jnp.uint32))

    def _write[Cells](self, buffer: Buffer, cells: Cells, first: Array) -> Buffer:
        block, slot = jnp.stack(jax.tree.leaves(cells)), (first + self.num_grids).astype(jnp.uint32)
        return jax.lax.dynamic_update_slice_in_dim(buffer, block, slot, axis=1)

    def _first[Cells](self, buffer: Buffer, like: Cells, count: int) -> Cells:
        level = buffer[:, self.num_grids : self.num_grids + count]
        return jax.tree.unflatten(jax.tree.structure(like), list(level))


def _unstack[Cells](like: Cells, rows: Rows) -> Cells:
    # Unless it is stored, each field is read at a stride by all that use it, and not in vectors.
    fields = heap.keep(rows).reshape(len(rows), -1)
    return jax.tree.unflatten(jax.tree.structure(like), list(fields))
