"""Many covariates. No two rows are close in all of them, so neighbours are those of like f."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real

from jaxcart.data.columns import Column
from jaxcart.data.units import Units
from jaxcart.designs.binning import Binning
from jaxcart.designs.design import Design, Layout, Locator, PerRow, Support, capacity_for
from jaxcart.designs.scaling import Scaling
from jaxcart.posteriors.posterior import Posterior
from jaxcart.posteriors.view import View
from jaxcart.trees.rules import RuleSpace

MOST_ROWS = 2**21
MOST_COLUMNS = 1024
MOST_ENTRIES = 2**27  # rows times columns


class Table(Design):
    """Binned rows. Each is a site of its own, and a model answers at them."""

    is_ordered: ClassVar[bool] = False

    space: RuleSpace
    bins: Real[Array, "rows variables"]  # whole for one tree, and positions for a forest
    num_rows: int  # that are not padding
    depth: int = eqx.field(static=True)  # that so many rows call for in a tree
    level: PerRow | None = None  # the estimate of f at each site, which they are sorted by
    effects: Any = None  # a forest's main effects, which depend on x alone

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.bins),)

    def coordinates(self) -> Float[Array, "1 sites"]:
        assert self.level is not None
        return self.level[None]

    def interpolate(self, y: PerRow, weights: PerRow) -> tuple[PerRow, PerRow]:
        return jnp.full_like(y, jnp.average(y, weights=weights)), jnp.zeros_like(y)

    def neighbours(self, values: PerRow, weights: PerRow) -> Float[Array, "neighbours rows"]:
        """There are none until an estimate of f tells the rows apart."""
        level = self.coordinates()[0]
        is_flat = level[0] == level[self.num_rows - 1]
        return jnp.where(is_flat, jnp.nan, super().neighbours(values, weights))

    def arranged(self, level: PerRow, weights: PerRow) -> Table:
        # Rows of equal level are shuffled, or a table sorted by y would seem to have no noise.
        shuffle = jnp.arange(len(level), dtype=jnp.uint32) * jnp.uint32(2654435761)
        order = jnp.lexsort((shuffle, jnp.where(weights > 0, level, jnp.inf)))
        site = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
        return dataclasses.replace(self, level=level[order], site=site)


def table_layout(
    columns: Sequence[Column],
    observed: Bool[np.ndarray, " rows"],
    kind: type[Binning | Scaling],
    depth: int,
) -> Layout:
    """The rows come in a shuffled order that does not depend on the caller's."""
    if len(columns) > MOST_COLUMNS:
        raise ValueError(
            f"x has {len(columns):,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Drop some, or pass a column of labels in place of its indicator columns."
        )
    if len(observed) > MOST_ROWS or len(observed) * len(columns) > MOST_ENTRIES:
        raise ValueError(
            f"x has {len(observed):,} rows of {len(columns):,} columns, and a table may have "
            f"{MOST_ROWS:,} rows and {MOST_ENTRIES:,} entries. Fit a random sample of the rows."
        )
    seen = [dataclasses.replace(column, values=column.values[observed]) for column in columns]
    binning, num_rows = kind.of(seen), int(observed.sum())
    # In a large table, padding to a power of two would cost more than a compilation.
    grain = capacity_for(num_rows) // (1 if num_rows <= 2**12 else 16)
    capacity = -(-num_rows // grain) * grain
    bins, rng = binning.bins(seen), np.random.default_rng(0)
    signature = sum(rng.random() * values for values in bins.T)
    order = np.argsort(signature, kind="stable")[rng.permutation(num_rows)]
    bins = jax.device_put(np.pad(bins[order], ((0, capacity - num_rows), (0, 0))))
    point_of_row = np.argsort(order) if observed.all() else None
    table = Table(None, False, False, binning.space, bins, num_rows, depth)
    locator = TableLocator(binning, num_rows)
    return Layout(table, np.flatnonzero(observed)[order], capacity, point_of_row, locator)


def pad_points(bins: Real[np.ndarray, "points variables"]) -> np.ndarray:
    """So that like numbers of points share a compilation."""
    return np.pad(bins, ((0, capacity_for(len(bins)) - len(bins)), (0, 0)))


@dataclasses.dataclass(frozen=True, eq=False)
class TableLocator(Locator):
    binning: Binning | Scaling
    num_rows: int

    def at(
        self, posterior: Posterior, columns: Sequence[Column], units: Units, support: Support
    ) -> View:
        bins = self.binning.bins(columns)
        return View(posterior.at(pad_points(bins)), np.arange(len(bins)), units, True)  # type: ignore[attr-defined]

    def read(self, field: Float[np.ndarray, " sites"], columns: Sequence[Column]) -> np.ndarray:
        """The sites are in the order of f, which x does not give, so all get the median."""
        return np.full(len(columns[0].values), np.median(field[: self.num_rows]))

    def describe(self, columns: Sequence[Column]) -> str:
        return f"{len(columns)} covariate(s)"
