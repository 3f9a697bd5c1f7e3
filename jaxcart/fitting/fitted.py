"""What ``fit`` returns: a posterior that answers in the caller's order, shape and units."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from jaxcart.bands.band import Band, Scene
from jaxcart.data.columns import Column, is_one_point, read_new_covariates
from jaxcart.data.observations import Observations
from jaxcart.designs.design import Layout
from jaxcart.engine.bound import at_rows
from jaxcart.engine.solve import Solution
from jaxcart.fitting.noise_summary import describe_noise
from jaxcart.fitting.scenes import CurveScene, SurfaceScene
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.posteriors.view import Rescaled, View

MOST_DRAWN_VALUES = 2**30


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted f. Each method answers at the training rows, or at the new points ``x``.

    New points of an image are given as (row, column), counted from 0.
    """

    data: Observations
    model: Any
    likelihood: Likelihood
    layout: Layout
    solution: Solution

    @property
    def posterior(self) -> Any:
        """The model's own result, in standard units and in the model's order."""
        return self._solution.own

    @property
    def noise_scale(self) -> Any:
        """The sd of the noise at each row, were its weight 1. It leaves out any groups' effects."""
        if self.likelihood.least_dispersion:
            raise AttributeError("This likelihood has no noise scale. See dispersion.")
        if self.data.given_noise_scale is not None:
            return self.data.given_noise_scale
        return self._scale()

    @property
    def dispersion(self) -> Float[np.ndarray, "*rows"]:
        """The variance at each row over the likelihood's. For counts, above 1 is overdispersed."""
        return np.square(self._scale() if self.data.noise_scale is None else self.noise_scale)

    @property
    def correlation(self) -> Any:
        """That of the noise at neighbouring values of x. For an image, one for each axis."""
        report = self.solution.noise
        return 0.0 if report is None else np.asarray(report.correlation, float).squeeze()[()]

    @property
    def outliers(self) -> Bool[np.ndarray, "*rows"]:
        """Whether each row stood far from the fit and from its neighbours, and was pulled in."""
        found = np.zeros(self.data.y.size, bool)
        if (report := self.solution.noise) is not None:
            rows = np.arange(len(found)) if self.layout.order is None else self.layout.order
            found[rows] = np.asarray(report.outliers)[: len(rows)]
        return found.reshape(self.data.shape)

    def mean(self, x: Any = None) -> Float[np.ndarray, "*points"]:
        """The posterior mean of f."""
        points, shape = self._read(x)
        return _checked(self._at(points).mean()).reshape(shape)

    def sd(self, x: Any = None) -> Float[np.ndarray, "*points"]:
        """The posterior standard deviation of f."""
        points, shape = self._read(x)
        return _checked(self._at(points).sd()).reshape(shape)

    def sample(
        self, rng_key: PRNGKeyArray, num_samples: int, x: Any = None
    ) -> Float[np.ndarray, "samples *points"]:
        """Joint draws of f."""
        points, shape = self._read(x)
        self._require_room(num_samples, shape)
        return _checked(self._at(points).sample(rng_key, num_samples)).reshape(num_samples, *shape)

    def band(
        self, level: float = 0.95, *, method: str | None = None, x: Any = None, **options: Any
    ) -> Band:
        """A band that holds the whole of f at once, with probability ``level``.

        ``method`` names one of the other confidence sets instead, and ``options`` go to it.
        """
        points, shape = self._read(x)
        band = self._at(points).band(level, method=method, **options)
        if isinstance(band, Rescaled):
            raise ValueError(
                f"method={method!r} is a set on the model's own grid. Ask the fit's .posterior."
            )
        return self._shaped(band, points, shape)

    def pointwise_intervals(
        self,
        level: float = 0.95,
        *,
        x: Any = None,
        rng_key: PRNGKeyArray | None = None,
        num_samples: int = 1000,
    ) -> Band:
        """Posterior quantiles at each point alone. Expect f to leave them somewhere."""
        points, shape = self._read(x)
        self._require_room(num_samples, shape)
        band = self._at(points).pointwise_intervals(level, rng_key=rng_key, num_samples=num_samples)
        return self._shaped(band, points, shape)

    @property
    def _solution(self) -> Solution:
        """In JAX's present precision, which may have changed since the fit was made or pickled."""
        dtype = jax.dtypes.canonicalize_dtype(float)
        if dtype == self.solution.dtype:
            return self.solution

        def cast(leaf: Any) -> Any:
            is_float = isinstance(leaf, jax.Array) and leaf.dtype.kind == "f"
            return jax.device_put(np.asarray(leaf, dtype)) if is_float else leaf

        return jax.tree.map(cast, self.solution)._replace(dtype=dtype)

    def _at(self, points: tuple[Column, ...]) -> View:
        solution = self._solution
        if points is self.data.covariates and self.layout.point_of_row is not None:
            return at_rows(solution, self.layout, (-1,), on_host=True)
        support = self.likelihood.support
        return self.layout.locator.at(solution.posterior, points, solution.units, support)

    def _scale(self) -> Float[np.ndarray, "*rows"]:
        report = self.solution.noise
        assert report is not None
        scale = self.layout.locator.read(np.asarray(report.scale, float), self.data.covariates)
        if self.model.has_one_noise_scale:
            scale = np.full_like(scale, np.sqrt(np.mean(scale**2, where=self.data.observed)))
        return self.solution.noise_unit * scale.reshape(self.data.shape)

    def _scene(self, points: tuple[Column, ...]) -> Scene:
        return (CurveScene if len(points) == 1 else SurfaceScene)(points, self.data)

    def _details(self) -> list[str]:
        """The last lines of ``repr``."""
        return [] if self.posterior.converged is True else [repr(self.posterior)]

    def _read(self, x: Any) -> tuple[tuple[Column, ...], tuple[int, ...]]:
        if x is None:
            return self.data.covariates, self.data.shape
        points = read_new_covariates(x, self.data.covariates)
        return points, () if is_one_point(x) else points[0].values.shape

    def _require_room(self, num_samples: int, shape: tuple[int, ...]) -> None:
        most = MOST_DRAWN_VALUES // max(self.data.y.size, int(np.prod(shape)))
        if not 1 <= num_samples <= most:
            raise ValueError(
                f"num_samples must lie between 1 and {most:,} for a fit of this size. "
                f"Got {num_samples:,}. For more, draw in batches with different keys."
            )

    def _shaped(self, band: Band, points: tuple[Column, ...], shape: tuple[int, ...]) -> Band:
        lower, center, upper = (
            _checked(edge).reshape(shape) for edge in (band.lower, band.center, band.upper)
        )
        return Band(lower, center, upper, band.level, band.name, band.promise, self._scene(points))

    def __repr__(self) -> str:
        data = self.data
        left_out = {"missing": data.num_missing, "of weight 0": data.num_weightless}
        notes = ", ".join(f"{count:,} {why}" for why, count in left_out.items() if count)
        lines = [
            f"{type(self.model).__name__}, fitted to {data.y_name or 'y'}: {data.y.size:,} rows"
            + f" ({notes})" * bool(notes),
            self.layout.locator.describe(data.covariates),
            *self._noise_lines(),
            *self._details(),
        ]
        return "\n  ".join(lines)

    def _noise_lines(self) -> list[str]:
        variances = np.broadcast_to(self.dispersion, self.data.shape).ravel()[self.data.observed]
        return describe_noise(
            self.data, self.likelihood, self.solution, variances, self.outliers.sum()
        )


def _checked(values: Any) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if np.isnan(values).any():
        raise FloatingPointError(
            "The fit overflowed. Rescale any extreme weights or values, or switch JAX to float64 "
            'with jax.config.update("jax_enable_x64", True).'
        )
    return values
