"""Observations of a curve in fixed shapes, and the kind of model that takes them as they are."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart.bands.band import AnyArray
from jaxcart.models.sites import Sites
from jaxcart.posterior import Posterior

_SMALLEST_CAPACITY = 64


def capacity_for(size: int) -> int:
    """Sizes are padded to a power of two, so that nearby sizes share one compilation."""
    return max(1 << (size - 1).bit_length(), _SMALLEST_CAPACITY)


class CurveData(eqx.Module):
    """Rows sorted by x, each at one of the sites. Padding rows have weight 0."""

    y: Float[AnyArray, " rows"]
    weights: Float[AnyArray, " rows"]
    site: Int[AnyArray, " rows"] | None  # None: there are no ties, and row i is at site i
    sites: Sites

    @classmethod
    def on_grid(
        cls, y: Float[ArrayLike, " n"], weights: Float[ArrayLike, " n"] | None = None
    ) -> "CurveData":
        """Evenly spaced rows, which may be traced."""
        y = jnp.asarray(y, float)
        padding = 0, capacity_for(len(y)) - len(y)
        weights = jnp.ones_like(y) if weights is None else jnp.asarray(weights, float)
        sites = Sites.at(np.arange(len(y), dtype=float), capacity_for(len(y)))
        return cls(jnp.pad(y, padding), jnp.pad(weights, padding), None, sites)

    def site_totals(self, values: Float[Array, " rows"]) -> Float[Array, " sites"]:
        if self.site is None:
            return values
        return jax.ops.segment_sum(values, self.site, self.sites.capacity, indices_are_sorted=True)

    def site_means(
        self, weights: Float[Array, " rows"]
    ) -> tuple[Float[Array, " sites"], Float[Array, " sites"]]:
        """The weighted mean of y at each site, and its total weight."""
        if self.site is None:
            return jnp.asarray(self.y), weights
        total = self.site_totals(weights)
        return self.site_totals(weights * self.y) / jnp.where(total > 0, total, 1), total

    def at_rows(self, values: Float[Array, " sites"]) -> Float[Array, " rows"]:
        return values if self.site is None else values[self.site]


class CurveModel(eqx.Module):
    """A model of a curve that sees x itself, not only its order."""

    @abc.abstractmethod
    def condition(self, data: CurveData, noise_scale: Float[ArrayLike, ""] | None) -> Posterior:
        """The posterior at every site, padding included. It is pure under ``jit`` and ``vmap``."""
