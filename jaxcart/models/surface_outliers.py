"""Points of a surface that stand far from those around them.

Left alone, each would get a leaf of its own, and the band would miss f there. Such a point may
also be a true spike, so it is weighted down in the fit and allowed for in the variance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcart.designs.points import PerBin, PerPoint, Points
from jaxcart.models.noise import tamed

_DISTANCE = 3.0  # in noise sds, beyond the neighbours
_SHARPNESS, _WILDNESS = 4.0, 30.0  # in widths of the neighbours' range
_BAND_SDS = 3.5  # fewer than any default band spans, so that it reaches the spike


class Surroundings(NamedTuple):
    """Each y against the range of its neighbours' values.

    Row 0 trims one value from each end of the range, so that two adjacent outliers both stand out
    but a pixel of a thin line does not. Row 1 trims two, so that the line stands out as well.
    """

    excess: Float[Array, "2 points"]  # signed, and 0 inside the range
    spread: Float[Array, "2 points"]
    strays: PerPoint  # the excess over neighbours that are nearly all equal

    @classmethod
    def of(cls, points: Points, y: PerPoint, weights: PerPoint) -> "Surroundings":
        signed = jnp.stack([y, -y])

        def rank(highest: Array, neighbour: Int[Array, " points"]) -> tuple[Array, None]:
            counts = (weights[neighbour] > 0) & (neighbour != jnp.arange(len(y)))
            value = jnp.where(counts, signed[:, neighbour], -jnp.inf)
            above = jnp.concatenate([jnp.full_like(highest[:1], jnp.inf), highest[:-1]])
            return jnp.clip(value, highest, above), None

        highest, _ = jax.lax.scan(rank, jnp.full((3, *signed.shape), -jnp.inf), points.neighbours)
        high, low = highest[1:, 0], -highest[1:, 1]
        # Among equal neighbours, a few strays are the tips of clean shapes. More are rare events.
        strays = jnp.where((high[0] == low[0]) & (weights > 0), y - high[0], 0)
        strays *= jnp.count_nonzero(strays) > 4
        usable = (high > low) & (weights > 0)
        high, low = jnp.where(usable, high, y), jnp.where(usable, low, y)
        return cls(y - jnp.clip(y, low, high), high - low, strays)

    def wild_part(self) -> PerPoint:
        """How far those outliers stand out that would swamp the sd of y."""
        return self._beyond(_WILDNESS)[0]

    def sharp_part(self) -> PerPoint:
        """How far outliers and thin lines stand out. They say nothing about the noise."""
        lone, thin = self._beyond(_SHARPNESS)
        return jnp.where(thin != 0, thin, lone)

    def trust(self, precision: PerPoint) -> PerPoint:
        """The share of its weight that each point keeps. A real peak's shoulders differ as much."""
        excess, spread = self.excess[0] + self.strays, self.spread[0]
        squares = precision * excess**2
        is_far = (squares > _DISTANCE**2) & (2 * jnp.abs(excess) > spread)
        return jnp.where(is_far, 1 / (1 + squares), 1)

    def events(self) -> PerPoint:
        """The strays as noise. The trees must not fit them, but they belong in the mean."""
        return tamed(self.strays)

    def _beyond(self, widths: float) -> Float[Array, "2 points"]:
        typical = jnp.nan_to_num(self.spread[1].mean(where=self.spread[1] > 0))
        return self.excess * (jnp.abs(self.excess) > widths * jnp.maximum(self.spread, typical))


def spike_variance(
    points: Points, residuals: PerPoint, weights: PerPoint, trust: PerPoint
) -> PerBin:
    """How far f would lie from the fit in each bin, were its distrusted points right."""
    distrusted = weights * (trust < 1)
    pull, own, total = map(points.bin_totals, (distrusted * residuals, distrusted, weights))
    # Other points in the bin speak against a spike, but one alone may lie across an edge.
    against = jnp.maximum(total - own, own)
    return (pull / jnp.where(against > 0, against, 1) / _BAND_SDS) ** 2
