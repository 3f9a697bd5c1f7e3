"""Where the distinct values of one covariate lie, in a form that survives float32."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcart.arrays import AnyArray


class Sites(eqx.Module):
    """Sorted points, each owning the interval that reaches halfway to its neighbours.

    The arrays are padded to a power of two with sites of zero width. Lengths are fractions of the
    whole range. ``starts`` holds each left end as a sum of two floats, because one cannot tell
    close points apart.
    """

    starts: Float[AnyArray, "2 capacity"]
    widths: Float[AnyArray, " capacity"]
    position: Float[AnyArray, " capacity"]  # of the point in its interval, from -1 to 1

    @classmethod
    def at(cls, x: Float[AnyArray, " sites"], capacity: int) -> Sites:
        """The sites at sorted x: on the host in float64 for a NumPy array, traced for JAX's."""
        xp = x.__array_namespace__()
        gaps = xp.diff(x) / (x[-1] - x[0]) if len(x) > 1 else xp.ones(1)
        # The floor keeps a site from turning into padding when float32 underflows.
        gaps = xp.maximum(gaps, 1e-30)
        before = xp.concat([gaps[:1], gaps])[: len(x)] / 2
        after = xp.concat([gaps, gaps[-1:]])[: len(x)] / 2
        widths = before + after
        starts = xp.cumsum(widths) - widths
        coarse = starts.astype(xp.float32)
        fields = xp.stack([coarse, starts - coarse, widths, (before - after) / widths])
        fields = xp.concat([fields, xp.zeros((4, capacity - len(x)))], axis=1)
        return cls(fields[:2], fields[2], fields[3])

    @property
    def capacity(self) -> int:
        return self.widths.shape[-1]

    @property
    def size(self) -> Int[Array, ""]:
        """The number of sites that are not padding."""
        return jnp.count_nonzero(self.widths)

    @property
    def gaps(self) -> Float[Array, " capacity"]:
        """From the point before to each point."""
        return jnp.asarray(self.widths * (1 + self.position))

    def distance(self, first: Int[Array, "..."], site: Int[Array, "..."]) -> Float[Array, "..."]:
        """From the left end of site ``first`` to the point of ``site``."""
        coarse, fine = self.starts
        between = (coarse[site] - coarse[first]) + (fine[site] - fine[first])
        return between + self.widths[site] * (1 + self.position[site]) / 2
