"""A posterior read at some of its points, and in other units."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Int, PRNGKeyArray

from jaxcart.arrays import AnyArray
from jaxcart.bands.band import Band
from jaxcart.data.units import Units
from jaxcart.posteriors.posterior import Posterior


class View(Posterior):
    """``whole`` at the points ``index``, restored from ``units``.

    On the host it answers in NumPy and float64, so that neither a new number of points nor a large
    offset in y reaches JAX.
    """

    whole: Posterior
    index: Int[AnyArray, "*points"]
    units: Units
    on_host: bool = eqx.field(static=True)

    def mean(self) -> Any:
        return self.units.restore(self._read(self.whole.mean()))

    def sd(self) -> Any:
        return self.units.scale * self._read(self.whole.sd())

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Any:
        return self.units.restore(self._read(self.whole.sample(rng_key, num_samples)))

    def estimate(self) -> Any:
        return self.mean() + self.units.scale * self._read(
            self.whole.estimate() - self.whole.mean()
        )

    def default_band(self, level: float) -> Band | None:
        return None if (found := self.whole.default_band(level)) is None else self._restored(found)

    @property
    def converged(self) -> Bool[ArrayLike, ""]:
        return self.whole.converged

    @property
    def log_evidence(self) -> Any:
        """That of y in standard units, if ``whole`` has one."""
        return self.whole.log_evidence  # type: ignore[attr-defined]

    def band(self, level: float = 0.95, *, method: str | None = None, **options: Any) -> Any:
        if method in self.named_sets:
            return super().band(level, method=method, **options)
        found = self.whole.band(level, method=method, **options)
        return self._restored(found) if type(found) is Band else Rescaled(found, self.units)

    def _restored(self, found: Band) -> Band:
        lower, center, upper = (self.units.restore(edge) for edge in self._edges(found))
        return Band(lower, center, upper, found.level, found.name, found.promise)

    def _read(self, values: Any) -> Any:
        return (np if self.on_host else jnp).asarray(values, float)[..., self.index]

    def _edges(self, band: Band) -> tuple[Any, Any, Any]:
        return self._read(band.lower), self._read(band.center), self._read(band.upper)


class Rescaled(eqx.Module):
    """One of the paper's sets, made in standard units, as far as a study needs it."""

    standard: Any
    units: Units

    def contains(self, f: Any) -> Any:
        return self.standard.contains(self.units.standardize(f))

    @property
    def width(self) -> Any:
        return self.units.scale * self.standard.width
