"""Where a band's points lie in the caller's units, and how to draw it among the data."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcart.bands.band import Band
from jaxcart.data.columns import Column
from jaxcart.data.observations import Observations

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True)
class _Scene:
    points: tuple[Column, ...]
    data: Observations

    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        return tuple(column.shown for column in self.points)

    @property
    def _is_training(self) -> bool:
        return self.points is self.data.covariates


class CurveScene(_Scene):
    def draw(self, band: Band, ax: "Axes | None", **options: Any) -> "Axes":
        from jaxcart.plot.curves import draw_band

        (x,) = self.data.covariates
        defaults: dict[str, Any] = {
            "data": (x.shown, self.data.rates),
            "labels": (x.name, self.data.rate_name),
        }
        edges = band.lower, band.center, band.upper
        return draw_band(self.points[0].shown, *edges, band.title, ax, **(defaults | options))


class SurfaceScene(_Scene):
    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        shape = self.data.shape if self._is_training else -1
        return tuple(np.reshape(values, shape) for values in super().coordinates)

    def draw(self, band: Band, ax: Any, **options: Any) -> Any:
        from jaxcart.plot.surfaces import draw_surface

        if len(self.points) != 2:
            raise ValueError(
                f"Only a band over two covariates can be drawn, and this has {len(self.points)}. "
                "Take a slice of band.center or band.width, and draw that."
            )
        first, second = self.points
        lower, center, upper = map(np.asarray, (band.lower, band.center, band.upper))
        sites = None if center.ndim == 2 else (first.shown, second.shown)
        labels = (first.name, second.name, self.data.rate_name)
        return draw_surface(
            lower, center, upper, band.title, ax, sites=sites, labels=labels, **options
        )


class RankedRows(_Scene):
    """A table has no axis to draw along, so its rows are drawn in the order of their estimates."""

    def draw(self, band: Band, ax: "Axes | None", **options: Any) -> "Axes":
        from jaxcart.plot.curves import draw_band

        rank = np.argsort(np.argsort(np.ravel(band.center), kind="stable"))
        if callable(options.get("truth")):
            options["truth"] = options["truth"](*self.coordinates)
        defaults: dict[str, Any] = {
            "data": (rank, self.data.rates) if self._is_training else None,
            "labels": ("rows, in order of the estimate", self.data.rate_name or "y"),
        }
        edges = band.lower, band.center, band.upper
        return draw_band(rank, *edges, band.title, ax, **(defaults | options))
