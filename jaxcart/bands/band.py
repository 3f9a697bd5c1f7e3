"""A band: two edges, a centre, and a statement of what they promise."""

import enum
from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from jaxcart.arrays import AnyArray
from jaxcart.data.columns import Column, read_numbers
lazy from jaxcart.plot.curves import draw_band


class Promise(enum.Enum):
    """What the level of a set means."""

    MEASURED = "simultaneous coverage at the level over random truths, measured by simulation"
    UNMEASURED = "none; the default band's rule, with settings whose coverage was not measured"
    POSTERIOR_MASS = "posterior mass only; it may not cover"
    POINTWISE = "posterior mass at each point alone; not a simultaneous band"
    ASYMPTOTIC = "coverage in the limit of large n"
    AVERAGES = "coverage at the level, from averages of y under the noise that the fit found"
    PREDICTIVE = "that share of new observations, each on its own"
    EVERY_N = "coverage at every n and for every f, under Gaussian noise of known scale"


class Scene(Protocol):
    """Where a band's points lie in the caller's units, and how to draw it among the data."""

    @property
    def points(self) -> tuple[Column, ...]: ...

    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        """One array for each covariate."""

    def draw(self, band: Band, ax: Axes | None, **options: Any) -> Any: ...


class Band(eqx.Module):
    """The functions that lie between ``lower`` and ``upper`` at every point."""

    lower: Float[AnyArray, "*points"]
    center: Float[AnyArray, "*points"]
    upper: Float[AnyArray, "*points"]
    level: Any  # a probability, or None for a band that has none
    name: str = eqx.field(static=True)
    promise: Promise = eqx.field(static=True)
    scene: Scene | None = None

    @property
    def width(self) -> Float[AnyArray, "*points"]:
        """The full width at each point."""
        return self.upper - self.lower

    def contains(self, f: Float[AnyArray, "*batch"] | Callable[..., Any]) -> Any:
        """Whether f lies inside at every point.

        ``f`` is a number, values at the band's points (after any batch axes), or a function of
        the covariates.
        """
        values = self._values_of(f)
        inside = (self.lower <= values) & (values <= self.upper)
        return inside.all(axis=tuple(range(-self.lower.ndim, 0)))

    def compare(self, threshold: Any = 0.0) -> Int[AnyArray, "*points"]:
        """Where f is above ``threshold`` (+1), below it (-1), or undecided (0), all at once."""
        values = self._values_of(threshold)
        return (self.lower > values).astype(int) - (self.upper < values).astype(int)

    def to_frame(self) -> pd.DataFrame:
        """A row for each point, in the band's order: the covariates, lower, center and upper."""
        edges = {name: np.ravel(getattr(self, name)) for name in ("lower", "center", "upper")}
        points, columns = self._points(), {}
        for index, column in enumerate(points):
            name = column.name or ("x" if len(points) == 1 else f"x{index}")
            columns[f"x_{name}" if name in edges else name] = column.as_given
        return pd.DataFrame(columns | edges)

    def regions(self, threshold: Any = 0.0) -> pd.DataFrame:
        """A row for each stretch of a curve that is above ``threshold``, or below it.

        ``start`` and ``end`` are its first and last points, and ``side`` is "above" or "below".
        """
        if len(points := self._points()) != 1:
            raise ValueError("Only a band along one covariate has stretches. Use compare().")
        order = np.argsort(points[0].values, kind="stable")
        x, sides = points[0].values[order], np.ravel(self.compare(threshold))[order]
        first, last = (
            np.flatnonzero((sides != 0) & (sides != beside))
            for beside in (np.r_[0, sides[:-1]], np.r_[sides[1:], 0])
        )
        start, end = (points[0].with_values(x[index]).as_given for index in (first, last))
        side = np.where(sides[first] > 0, "above", "below")
        return pd.DataFrame({"start": start, "end": end, "side": side})

    def plot(self, ax: Axes | None = None, **options: Any) -> Any:
        """Draw the band, with the data if it came from ``fit``, and return the axes.

        For a curve, ``truth=`` adds a known f, and ``threshold=`` marks where f is above or below.
        With ``color=`` and ``label=``, several bands can share the axes.
        """
        if self.scene is not None:
            return self.scene.draw(self, ax, **options)
        (x,) = self._coordinates()
        return draw_band(x, self.lower, self.center, self.upper, self.title, ax, **options)

    @property
    def title(self) -> str:
        return self.name if self.level is None else f"{100 * float(self.level):g}% {self.name}"

    def _points(self) -> tuple[Column, ...]:
        if self.scene is not None:
            return self.scene.points
        return tuple(Column(values.ravel()) for values in self._coordinates())

    def _coordinates(self) -> tuple[np.ndarray, ...]:
        if self.scene is not None:
            return self.scene.coordinates
        axes = (np.arange(1, size + 1) / size for size in self.lower.shape)
        return tuple(np.meshgrid(*axes, indexing="ij"))

    def _values_of(self, f: Any) -> AnyArray:
        values = f(*self._coordinates()) if callable(f) else f
        if not isinstance(values, jax.core.Tracer):
            # A masked or null entry becomes NaN, which is neither inside, above nor below.
            values = read_numbers(values, "f or threshold").values
        if values.ndim and values.shape[values.ndim - self.lower.ndim :] != self.lower.shape:
            raise ValueError(
                f"Got values of shape {values.shape} for a band of shape {self.lower.shape}. "
                "Give one value for each of its points, a number or a function."
            )
        return values

    def __repr__(self) -> str:
        if isinstance(self.lower, jax.core.Tracer) or np.ndim(self.level):
            return f"<{self.name}, shape {self.lower.shape}. Promise: {self.promise.value}>"
        return (
            f"<{self.title} at {self.lower.size} points, mean width {self.width.mean():.3g}. "
            f"Promise: {self.promise.value}>"
        )
