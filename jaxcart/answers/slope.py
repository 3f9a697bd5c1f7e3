"""The slope of a curve: that of the line which fits f best in a window around each x."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcart.answers import windows
from jaxcart.answers.result import Points, Result, Shape
from jaxcart.answers.rows import Rows, Sums, shared_range
from jaxcart.answers.scenes import CurveScene
from jaxcart.checks import require
from jaxcart.data.columns import read_length

_WINDOWS = (1 / 50, 1 / 2)  # the range of the default, as a share of that of x
_SPANS = 3.0  # the default covers this many of the fit's parameters
_FEWEST_SITES = 3


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Slope(Result):
    """In y for a unit of x, or for a day if x holds times. It is f' where f is a line, and
    otherwise a weighted average of f' over the window, in which a jump counts by its size.

    Attributes:
        window: its width, in those units. It is cut short at the ends of the data.
    """

    window: float
    home: tuple[Points, Shape]
    y_name: str | None
    knots: windows.Knots
    sums: Sums

    @classmethod
    def of(
        cls, each: Sequence[Rows], home: tuple[Points, Shape], y_name: str | None, window: Any
    ) -> Slope:
        """Of the first set of rows, less any second, where both have data."""
        (x,), sites = each[0].x, np.unique(np.concatenate([rows.sites[0] for rows in each]))
        first, last = shared_range(each)
        sites = sites[(first <= sites) & (sites <= last)]
        if window is None:
            parameters = max(1, *(rows.parameters for rows in each))
            width = np.ptp(sites) * np.clip(_SPANS / parameters, *_WINDOWS)
        else:
            width = read_length(window, x, "window")
        knots = windows.place_knots(sites, width)

        def slopes(rows: Rows) -> Sums:
            weights = windows.kernel(rows, knots, width, _FEWEST_SITES)
            return rows.sums(x.unit * windows.slope_shares(weights, rows.x[0].values))

        sums = functools.reduce(Sums.minus, map(slopes, each))
        return cls(float(width / x.unit), home, y_name, knots, sums)

    @property
    def _home(self) -> tuple[Points, Shape]:
        return self.home

    def _at(self, points: Points) -> windows.Sliding:
        (x,), reach = points, self.window * points[0].unit / 2
        if points is not self.home[0]:
            low, high = self.knots[[0, -1]] + [-reach, reach]
            message = "The slope is known only within half a window of the data. Leave that x out."
            require(x.shown, lambda _: (low <= x.values) & (x.values <= high), message)
        lengths = (windows.path_length(self.sums),)
        return windows.Sliding(
            self.sums, self.knots, 2 * reach, x.values, lengths, "band for the slope"
        )

    def _scene(self, points: Points, shape: Shape) -> CurveScene:
        return CurveScene(points, shape, f"slope of {self.y_name or 'y'}, per {self._step}")

    @property
    def _step(self) -> str:
        (x,) = self.home[0]
        return "day" if x.unit > 1 else f"unit of {x.name or 'x'}"

    def __repr__(self) -> str:
        return (
            f"<The slope of {self.y_name or 'y'} per {self._step}, "
            f"over a window of {self.window:.4g}{' days' * (self._step == 'day')}>"
        )
