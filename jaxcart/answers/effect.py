"""The effect of one column of a table: f averaged over the other columns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
lazy from matplotlib.axes import Axes

from jaxcart.answers.result import Points, Result, Shape
from jaxcart.answers.scenes import EffectScene
from jaxcart.bands.band import Band, Promise
from jaxcart.bands.sup_norm import studentised_band
from jaxcart.data.columns import Column
from jaxcart.posteriors.posterior import Posterior

Values = Float[np.ndarray, "draws points"]

_NUM_POINTS = 128  # evenly spaced, and as many again that follow the data


class _Drawn(Posterior):
    values: Values

    def mean(self) -> Any:
        return self.values.mean(axis=0)

    def sd(self) -> Any:
        return self.values.std(axis=0, ddof=1)

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Any:
        rng = np.random.default_rng(np.asarray(jax.random.key_data(rng_key)))
        return self.values[np.resize(rng.permutation(len(self.values)), num_samples)]

    def default_band(self, level: float) -> Band:
        band = studentised_band(self, level)
        return dataclasses.replace(band, name="band", promise=Promise.MEASURED)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Effect(Result):
    """It answers at each category, or along the range of the column, unless ``x`` gives values.

    Its ``band`` holds the whole effect at once.
    """

    column: Column
    draws: Callable[[Column], Values]
    name: str

    def plot(self, ax: Axes | None = None, level: float = 0.95, **options: Any) -> Axes:
        """Draw the effect with its band."""
        return self.band(level).plot(ax, **options)

    @functools.cached_property
    def _home(self) -> tuple[Points, Shape]:
        values = np.unique(self.column.values[~np.isnan(self.column.values)])
        if not len(values):
            raise ValueError(f"{self.column.name} is blank in every row, so it has no effect.")
        if len(values) > _NUM_POINTS and not self.column.categories:
            along = np.linspace(0, 1, _NUM_POINTS)
            values = np.union1d(np.quantile(values, along), np.quantile(values[[0, -1]], along))
        if self.column.categories and np.isnan(self.column.values).any():
            values = np.append(values, np.nan)
        return (self.column.with_values(values),), values.shape

    @functools.cached_property
    def _at_home(self) -> _Drawn:
        return _Drawn(self.draws(*self._home[0]))

    def _at(self, points: Points) -> _Drawn:
        return self._at_home if points is self._home[0] else _Drawn(self.draws(*points))

    def _scene(self, points: Points, shape: Shape) -> EffectScene:
        return EffectScene(points, shape, self.name, rug=self.column)

    def __repr__(self) -> str:
        mean = self.mean()
        return f"<{self.column.name}: {self.name} from {mean.min():.3g} to {mean.max():.3g}>"
