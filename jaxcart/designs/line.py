"""One covariate: the sites are its distinct values, in order."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcart.arrays import AnyArray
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
    shifted,
)
from jaxcart.designs.sites import Sites
from jaxcart.posteriors.between import Between
from jaxcart.posteriors.posterior import Posterior
from jaxcart.posteriors.view import View

_STEPS_SAMPLED = 512
_SHARED_CAPACITIES = 1024, 4096


class Line(Design):
    """Rows sorted by x. A model answers at the sites."""

    sites: Sites
    num_sites: int
    num_rows: int  # both without the padding
    noise_width: int  # sites to a bin of the noise

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.sites.capacity,)

    def coordinates(self) -> Float[Array, "1 sites"]:
        return (self.sites.starts[0] + self.sites.gaps / 2)[None]

    def rows_of(self, values: Float[Array, " sites"]) -> PerRow:
        return self.at_rows(values)

    def noise_bins(self, num_rows: int) -> tuple[Int[Array, " sites"], int]:
        count = min(most_noise_bins(num_rows), self.sites.capacity)
        return jnp.minimum(jnp.arange(self.sites.capacity) // self.noise_width, count - 1), count

    def interpolate(self, y: PerRow, weights: PerRow) -> tuple[PerRow, PerRow]:
        """Along a line through the two sites beside each."""
        means, total = self.means(y, weights)
        toward_next = (1 + self.sites.position) / 2
        shares = {
            step: jnp.where(shifted(total, step, 0) > 0, jnp.maximum(share, 1e-6), 0)
            for step, share in ((-1, 1 - toward_next), (1, toward_next))
        }
        shares = {step: ratio(share, sum(shares.values())) for step, share in shares.items()}
        guess = sum(share * shifted(means, step, 0) for step, share in shares.items())
        variance = sum(ratio(share**2, shifted(total, step, 0)) for step, share in shares.items())
        return self.at_rows(jnp.asarray(guess)), self.at_rows(jnp.asarray(variance))


def line_layout(
    x: Float[AnyArray, " rows"], observed: Bool[np.ndarray, " rows"] | None = None
) -> Layout:
    """A traced x must be sorted, and its tied values count as distinct."""
    order = None if observed is None or observed.all() else np.flatnonzero(observed)
    sites = x if order is None else x[order]
    num_rows = len(sites)
    site = point_of_row = np.arange(num_rows)
    if isinstance(x, np.ndarray) and not (sites[1:] > sites[:-1]).all():
        ranked = np.argsort(sites, kind="stable")
        is_new = np.diff(sites[ranked], prepend=-np.inf) > 0
        order = ranked if order is None else order[ranked]
        sites, site = sites[ranked][is_new], is_new.cumsum() - 1
        point_of_row[ranked] = site
    capacity = capacity_for(num_rows)
    line = Line(
        sites=Sites.at(sites, capacity_for(len(sites))),
        site=np.pad(site, (0, capacity - num_rows), "edge") if len(sites) < num_rows else None,
        num_sites=len(sites),
        num_rows=num_rows,
        noise_width=max(capacity_for(len(sites)) // most_noise_bins(num_rows), 1),
        is_series=True,
        is_even=_is_even(sites),
    )
    locator = LineLocator(sites) if isinstance(sites, np.ndarray) else None
    return Layout(line, order, capacity, point_of_row if num_rows == len(x) else None, locator)


def in_shared_shape(layout: Layout) -> Layout:
    """Padded to one of a few shapes, tied or not. For one fit, compiling outweighs the rows."""
    line: Any = layout.design
    capacity = next((size for size in _SHARED_CAPACITIES if layout.capacity <= size), None)
    if capacity is None:
        return layout

    def padded(field: np.ndarray) -> np.ndarray:
        return np.concat([field, np.zeros((*field.shape[:-1], capacity - field.shape[-1]))], -1)

    site = np.arange(line.num_rows) if line.site is None else line.site
    site = np.concat([site, np.full(capacity - len(site), site[-1])])
    line = dataclasses.replace(line, sites=jax.tree.map(padded, line.sites), site=site)
    return dataclasses.replace(layout, design=line, capacity=capacity)


def _is_even(sites: Float[AnyArray, " sites"]) -> Bool[ArrayLike, ""]:
    """True of days, weekdays or months, even with most of them missing."""
    xp = sites.__array_namespace__()
    steps = xp.sort(xp.diff(sites[:_STEPS_SAMPLED]))
    return len(steps) == 0 or (abs(steps / steps[len(steps) // 4] - 1) < 0.2).mean() > 0.3


@dataclasses.dataclass(frozen=True, eq=False)
class LineLocator(Locator):
    x: Float[np.ndarray, " sites"]

    def at(
        self, posterior: Posterior, columns: Sequence[Column], units: Units, support: Support
    ) -> View:
        x, sites = columns[0].values, self.x
        if len(sites) == 1 and (x != sites[0]).any():
            raise ValueError(
                "x has one distinct value with an observed y, which says nothing of f elsewhere. "
                "Give data at two or more values of x."
            )
        return Between.of(posterior, sites, x, units, support)

    def read(self, field: Float[np.ndarray, " sites"], columns: Sequence[Column]) -> np.ndarray:
        return np.interp(columns[0].values, self.x, field[: len(self.x)])

    def describe(self, columns: Sequence[Column]) -> str:
        return f"{len(self.x):,} distinct values of {columns[0].name or 'x'}"
