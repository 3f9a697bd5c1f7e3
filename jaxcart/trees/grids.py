"""Several dyadic grids over the same sites, each shifted, with their common cells stored once.

A cell of height h spans 2^h consecutive sites, and may hang over either end. Grid g is the heap in
which site s has place ``s + offset(g)``. With G grids, every run of up to G sites is a cell of
some grid, so a low level is a sliding window, indexed by its last site. Above that the grids have
nothing in common, and a level is rows of G cells, one from each grid.

Either way a parent stands at the index of its right child, and its left child ``stride`` places
before. One step therefore serves all heights: merge each cell with that neighbour and, on the
upper levels, keep the half that are real parents. The passes are scans of it, which compile once.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int

Cells = TypeVar("Cells")  # a pytree of float arrays with one entry a cell; zeros mean "empty"

# A scan has one shape, so it spends as much on a short level as on its first. Levels longer than
# this get a new scan every few heights, which keeps the whole pass linear in the number of sites.
_SHORT_LEVEL = 2048
_HEIGHTS_PER_LONG_SCAN = 2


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
        self,
        sites: Cells,
        visit: Callable[[Cells, Int[Array, ""]], tuple[Any, Any]],
        merge: Callable[[Any, Any], Cells],
    ) -> list[Any]:
        """Go from the sites to the roots, and return what was recorded at each cell.

        ``visit(cells, height)`` gives a message for the parents and a record to keep.
        ``merge(left, right)`` makes the parents from the messages of their children.
        """

        def step(cells: Cells, height: Int[Array, ""]) -> tuple[Cells, Any]:
            message, record = visit(cells, height)
            left = jax.tree.map(lambda a: self._shift(a, -self._stride(height)), message)
            return self._on_upper_levels(self._thin, height, merge(left, message)), record

        cells, records = sites, []
        for heights, size in self._scans:
            cells, record = jax.lax.scan(step, _resize(cells, size), np.asarray(heights))
            records.append(record)
        return records

    def sweep_down(
        self,
        root: Cells,
        records: list[Any],
        divide: Callable[[Cells], tuple[Any, Any]],
        visit: Callable[[Any, Any, Any], tuple[Cells, Any]],
    ) -> tuple[Cells, Any]:
        """Go from the roots to the sites. Return the sites' state and a tally for each height.

        ``root`` holds scalars: the state of a parent above each grid, with the root as its left
        child. ``divide(state)`` gives what a cell hands to its left and to its right child.
        ``visit(as_left, as_right, record)`` gives a cell's state, and anything to tally.
        """

        def step(state: Cells, level: tuple[Int[Array, ""], Any]) -> tuple[Cells, Any]:
            height, record = level
            to_left, to_right = divide(self._on_upper_levels(self._spread, height, state))
            as_left = jax.tree.map(lambda a: self._shift(a, self._stride(height)), to_left)
            return visit(as_left, to_right, record)

        state, tallies = jax.tree.map(lambda a: jnp.full(self.num_grids, a), root), []
        for (heights, size), record in reversed(list(zip(self._scans, records, strict=True))):
            levels = np.asarray(heights), record
            state, tally = jax.lax.scan(step, _resize(state, size), levels, reverse=True)
            tallies.append(tally)
        by_height = jax.tree.map(lambda *parts: jnp.concatenate(parts), *reversed(tallies))
        return _resize(state, self.capacity), by_height

    def flatten(self, records: list[Any]) -> Any:
        """The records of ``sweep_up`` as flat arrays, to be indexed by ``cell``."""
        return jax.tree.map(lambda *parts: jnp.concatenate([p.ravel() for p in parts]), *records)

    def cell(
        self,
        grid: Int[ArrayLike, "..."],
        height: Int[ArrayLike, "..."],
        site: Int[ArrayLike, "..."],
    ) -> Int[Array, "..."]:
        """The flat index of the cell of that grid and height which holds ``site``."""
        last = self.last_site(grid, height, site)
        within = jnp.where(
            height <= self._shared_height, last, (last >> height) * self.num_grids + grid
        )
        sizes = [size for heights, size in self._scans for _ in heights]
        return jnp.asarray(np.cumsum([0, *sizes]))[height] + within

    def last_site(
        self,
        grid: Int[ArrayLike, "..."],
        height: Int[ArrayLike, "..."],
        site: Int[ArrayLike, "..."],
    ) -> Int[Array, "..."]:
        """Where that cell ends, which may be past the last site."""
        offset = jnp.asarray(self.offsets)[grid]
        return ((site + offset) | (jnp.left_shift(1, height) - 1)) - offset

    @property
    def _shared_height(self) -> int:
        return self.num_grids.bit_length() - 1

    @functools.cached_property
    def _scans(self) -> list[tuple[range, int]]:
        """The heights that each scan visits, and the length of its levels."""
        scans, first = [], 0
        while first < self.num_heights:
            length = max(self.capacity >> max(first - self._shared_height, 0), 2 * self.num_grids)
            stop = max(first, self._shared_height) + _HEIGHTS_PER_LONG_SCAN
            stop = self.num_heights if length <= _SHORT_LEVEL else min(stop, self.num_heights)
            scans.append((range(first, stop), length + 2 * self.num_grids))
            first = stop
        return scans

    def _stride(self, height: Int[Array, ""]) -> Int[Array, ""]:
        return jnp.minimum(1 << height, self.num_grids)

    def _shift(self, level: Array, places: Int[Array, ""]) -> Array:
        padded = jnp.pad(level, self.num_grids)
        return jax.lax.dynamic_slice_in_dim(padded, self.num_grids + places, len(level))

    def _on_upper_levels(
        self, rearrange: Callable[[Array, Array], Array], height: Int[Array, ""], cells: Cells
    ) -> Cells:
        parent_is_odd = (jnp.asarray(self.offsets) >> height) & 1 == 0
        leaves, structure = jax.tree.flatten(cells)
        stacked = jax.lax.cond(
            height >= self._shared_height,
            lambda stacked: jax.vmap(rearrange, (0, None))(stacked, parent_is_odd),
            lambda stacked: stacked,
            jnp.stack(leaves),
        )
        return jax.tree.unflatten(structure, list(stacked))

    def _thin(self, level: Array, parent_is_odd: Array) -> Array:
        rows = level.reshape(-1, 2, self.num_grids)
        return _resize(jnp.where(parent_is_odd, rows[:, 1], rows[:, 0]).ravel(), len(level))

    def _spread(self, level: Array, parent_is_odd: Array) -> Array:
        rows = level[: len(level) // 2].reshape(-1, 1, self.num_grids)
        return jnp.where(jnp.stack([~parent_is_odd, parent_is_odd]), rows, 0).ravel()


def _resize(cells: Cells, size: int) -> Cells:
    return jax.tree.map(lambda a: jnp.pad(a[:size], (0, max(size - len(a), 0))), cells)
