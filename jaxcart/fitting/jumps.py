"""Fits non-dyadic trees to one covariate, and reports the jumps in the caller's units."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from jaxcart.data.observations import Observations
from jaxcart.fitting.curve import CurveFit, fit_curve
from jaxcart.models.nondyadic.cart import NonDyadicCART, NonDyadicPosterior, require_length
from jaxcart.models.nondyadic.jumps import Jumps, require_size
from jaxcart.models.smoother import CurveCART

PerRow = Float[np.ndarray, " rows"]

_OUTLIER_DISTANCE = 3.0  # in noise sds, beyond the nearest of four neighbours
_MOST_ROWS_OF_AN_OUTLIER = 2


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class JumpFit(CurveFit):
    """A fitted step function.

    Attributes:
        outliers: for each row, whether it stood far from all its neighbours and was weighted down.
    """

    posterior: NonDyadicPosterior
    row_noise_scale: PerRow
    outliers: Bool[np.ndarray, " rows"]

    @property
    def noise_scale(self) -> PerRow:
        """The noise sd at each row, were its weight 1."""
        return self.row_noise_scale

    def jumps(self, size: float | None = None) -> Jumps:
        """The probability that f jumps by more than ``size`` after each x, and the main jumps.

        The default size is the sd of the fitted f, kept between 0.5 and 2 times that of the noise.
        """
        scale, (x,) = self.units.scale, self.data.covariates
        if size is not None:
            require_size(size)
        jumps = self.posterior.jumps(None if size is None else size / scale)
        return dataclasses.replace(
            jumps,
            size=scale * jumps.size,
            changes=tuple(c._replace(change=scale * c.change) for c in jumps.changes),
            x=dataclasses.replace(x, values=self.sites).shown,
            y=self.units.restore(jumps.y),
            mean=self.units.restore(jumps.mean),
            names=(x.name, self.data.y_name),
        )

    def _summary(self) -> list[str]:
        count = self.outliers.sum()
        return super()._summary() + [f"{count} lone outlier(s) weighted down"] * bool(count)


def fit_jumps(data: Observations, *, model: NonDyadicCART, max_depth: int | None) -> JumpFit:
    """Fit ``model``. Noise that is not given comes from the default model of a curve.

    An outlier would cost a step function two jumps, and many breaks on the way to them. So where
    the noise is estimated, lone outliers are weighted down.
    """
    if max_depth is not None:
        model = dataclasses.replace(model, max_depth=max_depth)
    sites, site = np.unique(data.covariates[0].values[data.observed], return_inverse=True)
    require_length((len(sites),))

    weighted, outliers = data, np.zeros(len(data.y), bool)
    if data.noise_scale is None:
        noise_scale = fit_curve(data, CurveCART(), None).noise_scale
        typical = float(np.median(noise_scale[data.observed]))
        weights = data.weights * (typical / noise_scale) ** 2
        distance = _outlier_distance(data.y[data.observed] / typical, weights[data.observed], site)
        outliers[data.observed] = distance[site] > 0
        weights[data.observed] /= 1 + distance[site] ** 2
        # The weights hold the noise's shape. Its size goes with them, whatever their own size.
        unit = weights.max()
        weighted = dataclasses.replace(
            data, weights=weights / unit, noise_scale=typical / unit**0.5
        )
    else:
        noise_scale = np.asarray(data.given_noise_scale)

    fit = fit_curve(weighted, model, None)
    fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(fit)}
    fields["data"] = data
    return JumpFit(**fields, row_noise_scale=noise_scale, outliers=outliers)


def _outlier_distance(y: PerRow, precision: PerRow, site: np.ndarray) -> np.ndarray:
    """For each site, how many sds it lies beyond two neighbours on each side, or 0 if it is near.

    The tip of a real peak lies beyond its neighbours too, but they then differ as much.
    """
    total = np.bincount(site, precision)
    if len(total) < 5:
        return np.zeros(len(total))
    mean = np.bincount(site, precision * y) / total
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mean, 2, mode="reflect"), 5)
    neighbours = windows[:, [0, 1, 3, 4]]
    # Reflection makes the second site its own neighbour, and the last but one.
    neighbours[1, 0], neighbours[-2, 3] = mean[0], mean[-1]
    low, high = neighbours.min(1), neighbours.max(1)
    beyond = np.maximum(mean - high, low - mean)
    distance = beyond * np.sqrt(total)
    lone = np.bincount(site) <= _MOST_ROWS_OF_AN_OUTLIER
    return np.where(lone & (distance > _OUTLIER_DISTANCE) & (beyond > high - low), distance, 0)
