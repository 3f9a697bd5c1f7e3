"""What a fit, its slope and a difference all offer, in the caller's order, shape and units."""

import abc
import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxcart.bands.band import Band, Scene
from jaxcart.data.columns import Column, is_one_point, read_new_covariates
from jaxcart.posteriors.posterior import Posterior
from jaxcart.posteriors.view import Rescaled

MOST_DRAWN_VALUES = 2**30
Points = tuple[Column, ...]
Shape = tuple[int, ...]


class Result(abc.ABC):
    """A function of x. Each method answers at the training rows, or at the new points ``x``.

    New points of an image are given as (row, column), counted from 0.
    """

    @property
    @abc.abstractmethod
    def _home(self) -> tuple[Points, Shape]:
        """Where it answers by default."""

    @abc.abstractmethod
    def _at(self, points: Points) -> Posterior: ...

    @abc.abstractmethod
    def _scene(self, points: Points, shape: Shape) -> Scene: ...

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

    def _read(self, x: Any) -> tuple[Points, Shape]:
        if x is None:
            return self._home
        points = read_new_covariates(x, self._home[0])
        return points, () if is_one_point(x) else points[0].values.shape

    def _require_room(self, num_samples: int, shape: Shape) -> None:
        most = MOST_DRAWN_VALUES // int(max(np.prod(self._home[1]), np.prod(shape)))
        if not 1 <= num_samples <= most:
            raise ValueError(
                f"num_samples must lie between 1 and {most:,} for a fit of this size. "
                f"Got {num_samples:,}. For more, draw in batches with different keys."
            )

    def _shaped(self, band: Band, points: Points, shape: Shape) -> Band:
        edges: dict[str, Any] = {
            name: _checked(getattr(band, name)).reshape(shape)
            for name in ("lower", "center", "upper")
        }
        return dataclasses.replace(band, **edges, scene=self._scene(points, shape))


def _checked(values: Any) -> np.ndarray:
    values = np.asarray(values, np.float64)
    if np.isnan(values).any():
        raise FloatingPointError(
            "The fit overflowed. Rescale any extreme weights or values, or switch JAX to float64 "
            'with jax.config.update("jax_enable_x64", True).'
        )
    return values
