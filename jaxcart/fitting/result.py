"""What ``fit`` returns: a posterior that answers in the caller's order, shape and units."""

import abc
import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxcart.bands.band import Band, Scene
from jaxcart.data.columns import Column, read_new_covariates
from jaxcart.data.observations import Observations, Units
from jaxcart.posteriors.posterior import Posterior

MOST_DRAWN_VALUES = 2**30


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Fit(abc.ABC):
    """A fitted f. Each method answers at the training rows, or at the new points ``x``.

    ``posterior`` is the model's own result, in standard units and in the model's order.
    """

    posterior: Posterior
    data: Observations
    units: Units

    @abc.abstractmethod
    def _at(self, points: tuple[Column, ...] | None) -> Posterior:
        """The posterior in standard units at ``points``, or else at the training rows."""

    @abc.abstractmethod
    def _scene(self, points: tuple[Column, ...]) -> Scene:
        """How to draw a band at ``points``."""

    @abc.abstractmethod
    def _summary(self) -> list[str]:
        """The lines of ``repr``, starting with the model's name."""

    def mean(self, x: Any = None) -> Float[np.ndarray, "*points"]:
        """The posterior mean of f."""
        points, shape = self._read(x)
        return _checked(self.units.restore(self._at(points).mean())).reshape(shape)

    def sd(self, x: Any = None) -> Float[np.ndarray, "*points"]:
        """The posterior standard deviation of f."""
        points, shape = self._read(x)
        return self.units.scale * _checked(self._at(points).sd()).reshape(shape)

    def sample(
        self, rng_key: PRNGKeyArray, num_samples: int, x: Any = None
    ) -> Float[np.ndarray, "samples *points"]:
        """Joint draws of f."""
        points, shape = self._read(x)
        self._require_room(num_samples, shape)
        draws = self._at(points).sample(rng_key, num_samples)
        return _checked(self.units.restore(draws)).reshape(num_samples, *shape)

    def band(
        self, level: float = 0.95, *, method: str | None = None, x: Any = None, **options: Any
    ) -> Band:
        """A band that holds the whole of f at once, with probability ``level`` or more.

        ``method`` names one of the other confidence sets instead, and ``options`` go to it.
        """
        points, shape = self._read(x)
        return self._restore(self._at(points).band(level, method=method, **options), points, shape)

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
        return self._restore(band, points, shape)

    def _read(self, x: Any) -> tuple[tuple[Column, ...] | None, tuple[int, ...]]:
        if x is None:
            return None, self.data.shape
        points = read_new_covariates(x, self.data.covariates)
        return points, () if np.ndim(x) == 0 else points[0].values.shape

    def _require_room(self, num_samples: int, shape: tuple[int, ...]) -> None:
        most = MOST_DRAWN_VALUES // max(self.data.y.size, int(np.prod(shape)))
        if not 1 <= num_samples <= most:
            raise ValueError(
                f"num_samples must lie between 1 and {most:,} for a fit of this size. "
                f"Got {num_samples:,}. For more, draw in batches with different keys."
            )

    def _restore(
        self, band: Band, points: tuple[Column, ...] | None, shape: tuple[int, ...]
    ) -> Band:
        lower, center, upper = (
            _checked(self.units.restore(edge)).reshape(shape)
            for edge in (band.lower, band.center, band.upper)
        )
        scene = self._scene(points or self.data.covariates)
        return Band(lower, center, upper, band.level, band.name, band.promise, scene)

    def __repr__(self) -> str:
        model, *details = self._summary()
        rows, missing = self.data.y.size, int((~self.data.observed).sum())
        counts = f"{rows:,} rows" + (f" ({missing:,} missing)" if missing else "")
        return "\n  ".join([f"{model}, fitted to {self.data.y_name or 'y'}: {counts}", *details])


def _checked(values: Any) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if np.isnan(values).any():
        raise FloatingPointError(
            "The fit overflowed. Rescale any extreme weights or values, or switch JAX to float64 "
            'with jax.config.update("jax_enable_x64", True).'
        )
    return values
