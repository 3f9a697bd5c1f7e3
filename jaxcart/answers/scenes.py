"""Where a band's points lie in the caller's units, and how to draw it among the data."""

import dataclasses
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from jaxcart.bands.band import Band
from jaxcart.data.columns import Column
lazy from jaxcart.plot.curves import draw_band, draw_rug
lazy from jaxcart.plot.intervals import draw_levels
lazy from jaxcart.plot.surfaces import draw_surface


@dataclasses.dataclass(frozen=True)
class _Scene:
    points: tuple[Column, ...]
    shape: tuple[int, ...]
    name: str | None  # of what the band bounds
    data: tuple[tuple[Column, ...], np.ndarray] | None = None  # the x and the y to draw with it

    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        return tuple(column.shown for column in self.points)


class CurveScene(_Scene):
    def draw(self, band: Band, ax: Axes | None, **options: Any) -> Axes:
        defaults: dict[str, Any] = {
            "data": self.data and (self.data[0][0].shown, self.data[1]),
            "labels": (self.points[0].name, self.name),
        }
        edges = band.lower, band.center, band.upper
        return draw_band(self.points[0].shown, *edges, band.title, ax, **(defaults | options))


@dataclasses.dataclass(frozen=True)
class EffectScene(CurveScene):
    rug: Column = dataclasses.field(kw_only=True)  # the values that the fit saw

    def draw(self, band: Band, ax: Axes | None, **options: Any) -> Axes:
        (column,) = self.points
        if column.categories:
            edges = np.ravel(band.lower), np.ravel(band.center), np.ravel(band.upper)
            pairs = zip(column.as_given, np.isnan(column.values), strict=True)
            labels = ["(blank)" if is_blank else str(label) for label, is_blank in pairs]
            return draw_levels(labels, edges, band.title, (self.name, column.name), ax, **options)
        seen = self.rug.with_values(self.rug.values[~np.isnan(self.rug.values)])
        return draw_rug(super().draw(band, ax, **options), seen.shown)


class SurfaceScene(_Scene):
    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        return tuple(np.reshape(values, self.shape or -1) for values in super().coordinates)

    def draw(self, band: Band, ax: Any, **options: Any) -> Any:
        if len(self.points) != 2:
            raise ValueError(
                f"Only a band over two covariates can be drawn, and this has {len(self.points)}. "
                "Take a slice of band.center or band.width, and draw that."
            )
        first, second = self.points
        lower, center, upper = map(np.asarray, (band.lower, band.center, band.upper))
        sites = None if center.ndim == 2 else (first.shown, second.shown)
        labels = (first.name, second.name, self.name)
        return draw_surface(
            lower, center, upper, band.title, ax, sites=sites, labels=labels, **options
        )


class RankedRows(_Scene):
    """A table has no axis to draw along, so its rows are drawn in the order of their estimates."""

    def draw(self, band: Band, ax: Axes | None, **options: Any) -> Axes:
        rank = np.argsort(np.argsort(np.ravel(band.center), kind="stable"))
        if callable(options.get("truth")):
            options["truth"] = options["truth"](*self.coordinates)
        defaults: dict[str, Any] = {
            "data": (rank, self.data[1]) if self.data and self.data[0] is self.points else None,
            "labels": ("rows, in order of the estimate", self.name or "y"),
        }
        edges = band.lower, band.center, band.upper
        return draw_band(rank, *edges, band.title, ax, **(defaults | options))


def scene_for(points: tuple[Column, ...]) -> type[CurveScene | SurfaceScene]:
    return CurveScene if len(points) == 1 else SurfaceScene
