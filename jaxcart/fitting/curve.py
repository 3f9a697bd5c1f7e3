"""Fits one covariate: orders the rows, finds the sites, and hands fixed shapes to a model."""

import dataclasses
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jaxcart.bands.band import Band
from jaxcart.data.columns import Column
from jaxcart.data.observations import Observations, Units
from jaxcart.fitting.between import BetweenSites, OnSites
from jaxcart.fitting.result import Fit
from jaxcart.models import dispatch
from jaxcart.models.curve import CurveData, CurveModel, arrange, condition
from jaxcart.models.smoother_posterior import CurvePosterior
from jaxcart.posteriors.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEWEST_ROWS_FOR_NOISE = 4

_constant_noise_scale = jax.jit(dispatch.constant_noise_scale)
_on_ranks = eqx.filter_jit(dispatch.on_ranks)


@dataclasses.dataclass(frozen=True)
class CurveScene:
    """The points of a band on a curve, and the data to show with it."""

    points: Column
    data: Observations

    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        return (self.points.shown,)

    def draw(self, band: Band, ax: "Axes | None", **options: Any) -> "Axes":
        from jaxcart.plot.curves import draw_band

        (x,) = self.data.covariates
        options = {"data": (x.shown, self.data.y), "labels": (x.name, self.data.y_name)} | options
        edges = band.lower, band.center, band.upper
        return draw_band(self.points.shown, *edges, band.title, ax, **options)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CurveFit(Fit):
    """A fitted curve. ``posterior`` is at ``sites``, the sorted distinct x, then padding."""

    model: dispatch.Model
    sites: Float[np.ndarray, " sites"]
    site_of_row: Int[np.ndarray, " rows"] | None  # None if some y are missing
    constant_noise_scale: float | None  # as given, or as estimated for a model that needs it
    noise_unit: float  # turns the posterior's noise scale into the caller's

    @property
    def noise_scale(self) -> Float[np.ndarray, "*rows"]:
        """The noise sd at each row, were its weight 1. Under heavy tails, its Student-t scale."""
        if self.data.given_noise_scale is not None:
            return self.data.given_noise_scale
        if self.constant_noise_scale is not None:
            return np.full(self.data.shape, self.constant_noise_scale)
        if not isinstance(self.posterior, CurvePosterior):
            raise AttributeError("This likelihood has no noise scale.")
        at_sites = np.asarray(self.posterior.noise_scale(), float)[: len(self.sites)]
        return self.noise_unit * np.interp(self.data.covariates[0].values, self.sites, at_sites)

    def _at(self, points: tuple[Column, ...] | None) -> Posterior:
        if points is None and self.site_of_row is not None:
            return OnSites(self.posterior, self.site_of_row)
        (x,) = points or self.data.covariates
        if len(self.sites) == 1 and (x.values != self.sites[0]).any():
            raise ValueError(
                "x has one distinct value with an observed y, which says nothing of f elsewhere. "
                "Give data at two or more values of x."
            )
        support = getattr(self.model, "support", (-np.inf, np.inf))
        return BetweenSites.at(self.posterior, self.sites, x.values, support)

    def _scene(self, points: tuple[Column, ...]) -> CurveScene:
        return CurveScene(points[0], self.data)

    def _summary(self) -> list[str]:
        name = self.data.covariates[0].name or "x"
        lines = [type(self.model).__name__, f"{len(self.sites):,} distinct values of {name}"]
        if hasattr(self, "noise_scale"):
            low, high = np.nanmin(self.noise_scale), np.nanmax(self.noise_scale)
            size = f"{low:.3g} to {high:.3g}" if high > 1.2 * low else f"{low:.3g}"
            source = "estimated" if self.data.noise_scale is None else "given"
            robust = isinstance(self.posterior, CurvePosterior) and self.posterior.last.is_robust
            kind = "Student-t, for the data have outliers; scale" if robust else "Gaussian, sd"
            lines.append(f"noise: {kind} {size} ({source})")
        if hasattr(self.posterior, "r_hat"):
            lines.append(repr(self.posterior))
        return lines


def fit_curve(
    data: Observations, model: dispatch.Model, rng_key: PRNGKeyArray | None = None
) -> CurveFit:
    """Fit ``model`` to one covariate. A model with a ``support`` takes y in its own units."""
    gaussian = not hasattr(model, "support")
    estimates_noise = gaussian and data.noise_scale is None
    units = data.standard_units() if gaussian else Units()
    keep = slice(None) if data.observed.all() else data.observed
    x, y, weights = data.covariates[0].values[keep], data.y[keep], data.weights[keep]
    if estimates_noise and len(y) < FEWEST_ROWS_FOR_NOISE:
        raise ValueError(
            f"y has {len(y)} observed value(s), and estimating the noise takes at least "
            f"{FEWEST_ROWS_FOR_NOISE}. Give more data, or pass noise_scale=."
        )

    # Weights of any size reach float32 intact once their mean has moved into the noise scale.
    unit_weight = weights.mean() if gaussian else 1.0
    noise_unit = units.scale * np.sqrt(unit_weight)
    layout = arrange(x)
    sites = np.asarray(layout.x)
    y, weights = units.standardize(y), weights / unit_weight
    rows = layout.fill(y, weights)
    if estimates_noise and layout.has_ties:
        rows = _without_copies(rows, sites)
    noise_scale = data.noise_scale and np.asarray(data.noise_scale / noise_unit)

    if isinstance(model, CurveModel):
        posterior = condition(model, rows, noise_scale)
    else:
        noise_scale = np.asarray(noise_scale or _constant_noise_scale(rows))
        unit_weights = not layout.has_ties and bool(np.ptp(weights) == 0)
        rng_key = jax.random.key(0) if rng_key is None else rng_key
        posterior = _on_ranks(model, rows, noise_scale, rng_key, len(sites), unit_weights)
    constant = None if noise_scale is None else float(noise_scale * noise_unit)
    site_of_row = layout.site_of_row if len(x) == len(data.y) else None
    return CurveFit(posterior, data, units, model, sites, site_of_row, constant, noise_unit)


def _without_copies(rows: CurveData, sites: np.ndarray) -> CurveData:
    """If tied rows never differ in y they are copies, and no evidence that the noise is zero."""
    real = np.asarray(rows.weights) > 0
    site, y, weights = (np.asarray(values)[real] for values in (rows.site, rows.y, rows.weights))
    is_first = np.diff(site, prepend=-1) > 0
    if len(sites) < FEWEST_ROWS_FOR_NOISE or (y != y[is_first][site]).any():
        return rows
    return arrange(sites).fill(y[is_first], np.bincount(site, weights))
