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
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

Cells = TypeVar("Cells")  # a pytree of float arrays with one entry a cell; zeros mean "empty"
Buffer = Float[Array, "fields slots"]  # one level, overwritten by the next, and an empty cell
Indices = Int[Array, "*cells"]
IndicesLike = Int[ArrayLike, "*cells"]

_LONGEST_BLOCK = 2048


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

    def sweep_up(
        self, sites: Cells, visit: Callable[[Cells, Cells, Int[Array, ""]], tuple[Cells, Any]]
    ) -> Any:
        """Go from the sites to the roots, and return flat records that ``cell`` indexes.

        ``visit(left, right, height)`` takes the messages of each cell's children, and gives its own
        message and a record to keep. At height 0 a site is the right child, and the left is empty.
        """
        structure = jax.tree.structure(sites)

        def step(buffer: Buffer, block: tuple[Array, Array]) -> tuple[Buffer, Any]:
            height, first = block
            children = self._children(height, first + jnp.arange(self._block))
            left, right = (self._read(buffer, structure, height - 1, side) for side in children)
            message, record = visit(left, right, height)
            return _write(buffer, message, first), record

        _, records = jax.lax.scan(step, self._buffer(sites), self._schedule)
        return jax.tree.map(jnp.ravel, records)

    def sweep_down(
        self,
        above_roots: Cells,
        records: Any,
        visit: Callable[[Cells, Cells, Any], tuple[Cells, Any]],
    ) -> tuple[Cells, Any]:
        """Go from the roots to the sites. Return the sites' states, and the sum of all tallies.

        A cell may be the left child of one parent and the right child of another.
        ``visit(left_of, right_of, record)`` takes the states of both, and gives the cell's own and
        a tally. ``above_roots`` holds scalars: the state of which each root is the left child.
        """
        structure = jax.tree.structure(above_roots)

        heights, firsts = self._schedule

        def step(buffer: Buffer, block: Array) -> tuple[Buffer, Any]:
            height, first = jnp.asarray(heights)[block], jnp.asarray(firsts)[block]
            record = jax.tree.map(lambda a: a.reshape(-1, self._block)[block], records)
            parents = self._parents(height, first + jnp.arange(self._block))
            left_of, right_of = (self._read(buffer, structure, height + 1, p) for p in parents)
            state, tally = visit(left_of, right_of, record)
            return _write(buffer, state, first), tally

        top = jax.tree.map(lambda a: jnp.full(self.num_grids, a), above_roots)
        # Windows now read to their right, and rows to their left.
        order = np.lexsort((np.where(heights < self._shared_height, firsts, -firsts), -heights))
        buffer, tallies = jax.lax.scan(step, self._buffer(top), order)
        states = jax.tree.unflatten(structure, list(buffer[:, : self.capacity]))
        return states, jax.tree.map(lambda a: a.sum(0), tallies)

    def cell(self, grid: IndicesLike, height: IndicesLike, site: IndicesLike) -> Indices:
        """The flat index of the cell of that grid and height which holds ``site``."""
        last = self.last_site(grid, height, site)
        in_rows = (last >> height) * self.num_grids + grid
        within = jnp.where(height <= self._shared_height, last, in_rows)
        # Where each level has its block of index 0, and which way the other blocks lie from it.
        origins = jnp.asarray(np.flatnonzero(self._schedule[1] == 0))[height]
        direction = jnp.where(height <= self._shared_height, -1, 1)
        return (origins + direction * (within // self._block)) * self._block + within % self._block

    def last_site(self, grid: IndicesLike, height: IndicesLike, site: IndicesLike) -> Indices:
        """Where that cell ends, which may be past the last site."""
        offset = jnp.asarray(self.offsets)[grid]
        return ((site + offset) | (jnp.left_shift(1, height) - 1)) - offset

    @property
    def roots(self) -> slice:
        """The flat indices of the grids' roots."""
        start = (len(self._schedule[0]) - 1) * self._block
        return slice(start, start + self.num_grids)

    @property
    def _shared_height(self) -> int:
        return self.num_grids.bit_length() - 1

    @property
    def _block(self) -> int:
        """Longer blocks are wasted on the top levels; shorter ones pay more for the loop."""
        return min(max(self.capacity // 4, self.num_grids), _LONGEST_BLOCK) + self.num_grids

    @property
    def _slots(self) -> int:
        """The room for the longest level."""
        return -(-(self.capacity + self.num_grids) // self._block) * self._block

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

    def _children(self, height: Array, index: Indices) -> tuple[Indices, Indices]:
        row, grid = index >> self._shared_height, index & (self.num_grids - 1)
        in_rows = (2 * row + 1 - self._lag(grid, height - 1)) * self.num_grids + grid
        right = jnp.where(height <= self._shared_height, index, in_rows)
        left = right - jnp.minimum((1 << height) >> 1, self.num_grids)
        return jnp.where(height == 0, -1, left), right

    def _parents(self, height: Array, index: Indices) -> tuple[Indices, Indices]:
        row, grid = index >> self._shared_height, index & (self.num_grids - 1)
        place = row + self._lag(grid, height)
        parent, is_right = (place >> 1) * self.num_grids + grid, place & 1 == 1
        shared = height < self._shared_height
        return (
            jnp.where(shared, index + (1 << height), jnp.where(is_right, -1, parent)),
            jnp.where(shared, index, jnp.where(is_right, parent, -1)),
        )

    def _lag(self, grid: Indices, height: Array) -> Indices:
        """1 where the grid's first cell of this height is a right child, and 0 where a left."""
        return (jnp.asarray(self.offsets)[grid] >> height) & 1

    def _buffer(self, cells: Cells) -> Buffer:
        level = jnp.stack(jax.tree.leaves(cells))
        return jnp.pad(level, ((0, 0), (0, self._slots + 1 - level.shape[1])))

    def _read(self, buffer: Buffer, structure: Any, height: Array, index: Indices) -> Any:
        slot = jnp.where((index >= 0) & (index < self._length(height)), index, self._slots)
        cells = buffer.at[:, slot].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jax.tree.unflatten(structure, list(cells))


def _write(buffer: Buffer, cells: Cells, first: Array) -> Buffer:
    block = jnp.stack(jax.tree.leaves(cells))
    return jax.lax.dynamic_update_slice_in_dim(buffer, block, first, axis=1)
