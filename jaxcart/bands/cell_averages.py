"""Intervals for the averages of f over all dyadic cells. They hold for every f and every n."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
lazy from matplotlib.axes import Axes

from jaxcart.bands.band import Promise
from jaxcart.bands.derived import DerivedBand
from jaxcart.bands.sources import Wavelets
from jaxcart.bases.weighted_haar import cell_statistics
from jaxcart.data.grid import GridData
from jaxcart.trees import heap
lazy from jaxcart.plot.curves import draw_band


class CellAverages(DerivedBand):
    """Simultaneous intervals for the weighted average of f over every dyadic cell.

    Entry (l, i) of an edge is for the cell of level l that holds point i. A cell with no observed
    point is unbounded. If an interval lies above a threshold, f exceeds it somewhere in the cell.
    """

    data: GridData = eqx.field(kw_only=True)
    median_tree: Bool[Array, " nodes"] = eqx.field(kw_only=True)

    @property
    def num_points(self) -> int:
        return self.lower.shape[-1]

    def _derive(self, values: Float[Array, "*batch n"]) -> Float[Array, "*batch levels n"]:
        _, means, _ = cell_statistics(self.data.on_grid(values), self.data.precision)
        return _by_level(means, self.data)

    def on_leaves(self, tree: heap.Tree | None = None) -> tuple[Array, Array, Array]:
        """Lower edge, centre and upper edge for the leaf of ``tree`` that holds each point.

        The tree is the median tree unless given. It may depend on the data in any way.
        """
        lower, center, upper = (self._pick(x, tree) for x in (self.lower, self.center, self.upper))
        return lower, center, upper

    def plot(
        self, ax: Axes | None = None, *, tree: Any = None, truth: Any = None, **options: Any
    ) -> Axes:
        """Draw the intervals on the leaves of ``tree``. ``truth`` adds a known f's averages."""
        t = np.arange(1, self.num_points + 1) / self.num_points
        truth = None if truth is None else self._pick(self.evaluate(truth), tree)
        options = {"labels": ("t", "average of f over the leaf"), **options}
        return draw_band(t, *self.on_leaves(tree), self.title, ax, truth=truth, **options)

    @jax.jit
    def _pick(self, values: Float[Array, "levels n"], tree: heap.Tree | None) -> Float[Array, " n"]:
        tree = self.median_tree if tree is None else jnp.asarray(tree, bool)
        tree = heap.trim(heap.deepen(tree, heap.depth_of(self.median_tree)))
        level = heap.level_of(self.data.at_points(heap.leaf_of_cells(tree)))
        return values[level, jnp.arange(self.num_points)]

    def __repr__(self) -> str:
        return f"<{self.name} of level {self.level}. Promise: {self.promise.value}>"


def cell_averages(posterior: Wavelets, level: float) -> CellAverages:
    """A union bound over all cells, with an equal share of 1 - ``level`` for each depth."""
    data = posterior.data
    precision, means, _ = cell_statistics(data.y, data.precision)
    levels = heap.depth_of(means)
    tail = (1 - level) / (2 * levels * 2.0 ** heap.level_of(jnp.arange(len(means))).clip(0))
    half = _by_level(-jax.scipy.special.ndtri(tail) / jnp.sqrt(precision), data)
    center = _by_level(means, data)
    return CellAverages(
        center - half,
        center,
        center + half,
        level,
        "intervals for cell averages",
        Promise.EVERY_N,
        data=data,
        median_tree=posterior.median_tree(),
    )


@jax.jit
def _by_level(
    cells: Float[Array, "*batch 2*grid"], data: GridData
) -> Float[Array, "*batch levels n"]:
    size = len(data.y)
    rows = [jnp.repeat(row, size // row.shape[-1], axis=-1) for row in heap.to_levels(cells)]
    return data.at_points(jnp.stack(rows, axis=-2))
