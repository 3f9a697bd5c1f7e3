"""Where a step function jumps: the exact probability at each place, beside the list of jumps."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float
lazy from matplotlib.axes import Axes

from jaxcart.changes.table import Changes
lazy from jaxcart.plot.changes import add_probabilities

PerPlace = Float[np.ndarray, " n-1"]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Jumps(Changes):
    """The jumps of f by more than ``size``. Place i lies between ``x[i]`` and ``x[i + 1]``.

    Attributes:
        rise, fall: the exact posterior probability of such a jump up, and down, at each place.
            A step function has to climb a trend by jumps. The table allows for a trend.
    """

    size: float
    rise: PerPlace
    fall: PerPlace

    @classmethod
    def of(cls, changes: Changes, size: float, rise: PerPlace, fall: PerPlace) -> Jumps:
        return cls(**vars(changes.jumps(size)), size=size, rise=rise, fall=fall)

    @property
    def probabilities(self) -> PerPlace:
        """The probability of a jump either way at each place."""
        return np.minimum(self.rise + self.fall, 1)

    @property
    def after(self) -> Any:
        """The x that each place follows."""
        return self.x[:-1]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the data, the posterior mean and the listed jumps, over each place's probability."""
        return add_probabilities(super().plot(ax), self.x, self.rise, self.fall, self.size)
