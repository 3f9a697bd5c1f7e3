"""Fits an image, or scattered points in a few dimensions, with an exact model."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.bands.band import Band
from jaxcart.data.columns import Column
from jaxcart.data.observations import Observations
from jaxcart.designs.frame import Frame, Sites
from jaxcart.designs.points import Points, pixel_neighbours
from jaxcart.fitting.result import Fit
from jaxcart.models.curve import capacity_for
from jaxcart.models.lattice import LatticeModel
from jaxcart.models.surface import SurfaceCART, SurfacePosterior
from jaxcart.posteriors.posterior import Posterior

LEAST_POINTS_FOR_NOISE = 8
_NEGLIGIBLE_NOISE = 1e-9  # in standard units; the precision of much less would overflow
# The doubt at a point reaches the sd of y once it is this far from the data, beyond their usual
# spacing, as a fraction of their range.
_GAP_OF_FULL_DOUBT = 0.5


class _Unpadded(Posterior):
    """A posterior at the first ``size`` of its points. The rest only share a compilation."""

    padded: Posterior
    size: int

    def mean(self) -> Any:
        return np.asarray(self.padded.mean())[: self.size]

    def sd(self) -> Any:
        return np.asarray(self.padded.sd())[: self.size]

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples points"]:
        return self.padded.sample(rng_key, num_samples)[:, : self.size]

    def default_band(self, level: float) -> Band | None:
        if (band := self.padded.default_band(level)) is None:
            return None
        return jax.tree.map(lambda a: np.asarray(a)[: self.size] if np.ndim(a) else a, band)


@dataclasses.dataclass(frozen=True)
class SurfaceScene:
    """Where a surface's band lies, and how to draw it."""

    columns: tuple[Column, ...]
    y_name: str | None
    image_shape: tuple[int, ...] | None

    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        return tuple(column.shown.reshape(self.image_shape or -1) for column in self.columns)

    def draw(self, band: Band, ax: Any, **options: Any) -> Any:
        from jaxcart.plot.surfaces import draw_surface

        if len(self.columns) != 2:
            raise ValueError(
                f"Only a band over two covariates can be drawn, and this has {len(self.columns)}. "
                "Take a slice of band.center or band.width, and draw that."
            )
        first, second = self.columns
        sites = None if self.image_shape else (first.shown, second.shown)
        labels = (first.name, second.name, self.y_name)
        center, width = np.asarray(band.center), np.asarray(band.width)
        return draw_surface(center, width, band.title, ax, sites=sites, labels=labels, **options)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SurfaceFit(Fit):
    """A fitted surface. New points of an image are given as (row, column), counted from 0."""

    model: LatticeModel
    frame: Frame
    on_grid: bool
    noise: SurfacePosterior | None  # the fit that estimated the noise, if it was not given

    @property
    def noise_scale(self) -> Float[np.ndarray, "*rows"]:
        """The noise sd at each row, were its weight 1."""
        if self.noise is None:
            return np.asarray(self.data.given_noise_scale)
        scales = np.asarray(self.noise.at(self._training_points).noise_scale(), np.float64)
        in_units = self.units.scale * np.sqrt(self.data.weights.max())
        return in_units * scales[: self.data.y.size].reshape(self.data.shape)

    def _at(self, points: tuple[Column, ...] | None) -> Posterior:
        posterior = self.posterior.at(self._points(points))  # type: ignore[attr-defined]
        return _Unpadded(posterior, len((points or self.data.covariates)[0].values))

    def _points(self, columns: tuple[Column, ...] | None) -> Points:
        if columns is None:
            return self._training_points
        x = _sites(columns)
        return _padded_points(self.frame, x, self._doubt(x))

    @functools.cached_property
    def _training_points(self) -> Points:
        x, missing = _sites(self.data.covariates), ~self.data.observed
        doubt = np.zeros(len(missing))
        if missing.any():
            doubt[missing] = self._doubt(x[:, missing])
        return self.frame.points(x, doubt) if self.on_grid else _padded_points(self.frame, x, doubt)

    def _doubt(self, x: Sites) -> Float[np.ndarray, " sites"]:
        """No tree can tell what f does where there are no data, so distance stands in."""
        tree, spacing = self._neighbours
        distance, _ = tree.query(np.stack(self.frame.scaled(list(x)), axis=1))
        return (np.maximum(distance - spacing, 0) / _GAP_OF_FULL_DOUBT) ** 2

    @functools.cached_property
    def _neighbours(self) -> tuple[Any, float]:
        """A search tree of the observed sites, and the distance at which most have a neighbour."""
        from scipy.spatial import KDTree

        sites = np.stack(self.frame.scaled(list(_sites(self.data.covariates))), axis=1)
        sites = sites[self.data.observed]
        tree = KDTree(sites if self.on_grid else np.unique(sites, axis=0))
        distances = tree.query(tree.data[:: 1 + tree.n // 10_000], k=2)[0][:, 1]
        return tree, float(np.quantile(distances, 0.95)) if tree.n > 1 else 0.0

    def _scene(self, points: tuple[Column, ...]) -> SurfaceScene:
        is_image = self.on_grid and points is self.data.covariates
        return SurfaceScene(points, self.data.y_name, self.data.shape if is_image else None)

    def _summary(self) -> list[str]:
        lattice = self.model.lattice(self.frame.bins)
        grids = lattice.num_shifts ** len(lattice.bins)
        low, high = np.quantile(self.noise_scale.ravel()[self.data.observed], [0, 1])
        noise = f"{low:.3g}" if high <= 1.001 * low else f"from {low:.3g} to {high:.3g}"
        return [
            type(self.model).__name__,
            f"exact, {grids} pooled grids" if grids > 1 else "exact, one grid",
            f"{' x '.join(map(str, lattice.bins))} bins",
            f"noise sd {noise} ({'given' if self.noise is None else 'estimated'})",
        ]


def fit_surface(
    data: Observations, *, model: LatticeModel | None, max_depth: int | None, on_grid: bool
) -> SurfaceFit:
    """Fit ``model``, or else ``SurfaceCART``, to an array or to numeric covariates."""
    model = SurfaceCART() if model is None else model
    if max_depth is not None:
        model = dataclasses.replace(model, max_depth=max_depth)
    if any(column.kind == "categories" for column in data.covariates):
        raise ValueError(f"{type(model).__name__} needs numeric covariates. Leave model= out.")
    if data.noise_scale is None and data.observed.sum() < LEAST_POINTS_FOR_NOISE:
        raise ValueError(
            f"y has {data.observed.sum()} observed values, and estimating the noise of a surface "
            f"takes {LEAST_POINTS_FOR_NOISE}. Give more data, or give noise_scale."
        )

    units, x, heaviest = data.standard_units(), _sites(data.covariates), data.weights.max()
    y, weights = np.where(data.observed, units.standardize(data.y), 0), data.weights / heaviest
    if on_grid:
        frame = Frame.of_pixels(data.shape, model.max_depth)
        model.require_room(frame.bins)
        points = frame.points(x)
        if data.noise_scale is None:
            points = points.among(pixel_neighbours(data.shape))
    else:
        frame = Frame.of_sites(x[:, data.observed], model.max_depth)
        model.require_room(frame.bins)
        if data.noise_scale is None:
            weights = _without_copies(x, y, weights)
        order = frame.neighbours_together(x)
        order = order[np.argsort(weights[order] == 0, kind="stable")]  # the missing go last
        # The paper's priors depend on n, so their points cannot be padded.
        size = capacity_for(len(y)) if isinstance(model, SurfaceCART) else len(y)
        points = frame.points(np.pad(x[:, order], ((0, 0), (0, size - len(y)))))
        if data.noise_scale is None:
            points = points.among(frame.nearest(x[:, order[: np.count_nonzero(weights)]], size))
        y, weights = (np.pad(v[order], (0, size - len(v))) for v in (y, weights))

    values = jax.device_put(y), jax.device_put(weights)
    noise: SurfacePosterior | None = None
    posterior: Posterior
    if data.noise_scale is not None:
        noise_scale = max(data.noise_scale / units.scale / np.sqrt(heaviest), _NEGLIGIBLE_NOISE)
        posterior = model.condition(points, *values, noise_scale)
    elif isinstance(model, SurfaceCART):
        posterior = noise = model.condition(points, *values, None)
    else:
        SurfaceCART().require_room(frame.bins)
        noise = SurfaceCART().condition(points, *values, None)
        posterior = model.condition(points, values[0], values[1] / noise.noise_scale() ** 2, 1.0)
    return SurfaceFit(posterior, data, units, model, frame, on_grid, noise)


def _sites(columns: Sequence[Column]) -> Sites:
    return np.stack([column.values for column in columns])


def _padded_points(frame: Frame, x: Sites, doubt: np.ndarray) -> Points:
    extra = capacity_for(len(doubt)) - len(doubt)
    return frame.points(np.pad(x, ((0, 0), (0, extra))), np.pad(doubt, (0, extra)))


def _without_copies(x: Sites, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Tied rows that never differ are copies, not a sign of no noise. One takes the weight."""
    rows = np.flatnonzero(weights)
    _, first, site = np.unique(x[:, rows], axis=1, return_index=True, return_inverse=True)
    keeper = rows[first[site.ravel()]]
    if len(first) < LEAST_POINTS_FOR_NOISE or (y[rows] != y[keeper]).any():
        return weights
    return np.bincount(keeper, weights[rows], len(y))
