"""Observations of a curve in fixed shapes, and the kind of model that takes them as they are."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from jaxcart.arrays import AnyArray
from jaxcart.bands.band import Band
from jaxcart.checks import require, require_positive
from jaxcart.designs.sites import Sites
from jaxcart.posteriors.posterior import Posterior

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
        weights = jnp.ones_like(y) if weights is None else jnp.asarray(weights, float)
        return arrange(np.arange(len(y), dtype=float)).fill(y, weights)

    def site_totals(self, values: Shaped[AnyArray, " rows"]) -> Shaped[Array, " sites"]:
        if self.site is None:
            return jnp.asarray(values)
        return jax.ops.segment_sum(values, self.site, self.sites.capacity, indices_are_sorted=True)

    def site_means(
        self, weights: Float[AnyArray, " rows"]
    ) -> tuple[Float[Array, " sites"], Float[Array, " sites"]]:
        """The weighted mean of y at each site, and its total weight."""
        if self.site is None:
            return jnp.asarray(self.y), jnp.asarray(weights)
        total = self.site_totals(weights)
        shares = weights / self.at_rows(jnp.where(total > 0, total, 1))
        rough = self.site_totals(shares * self.y)
        # A second sum repairs what float32 loses over thousands of tied rows.
        return rough + self.site_totals(shares * (self.y - self.at_rows(rough))), total

    def at_rows(self, values: Float[Array, " sites"]) -> Float[Array, " rows"]:
        return values if self.site is None else values[self.site]


class Layout(NamedTuple):
    """How rows at given x map to sorted rows and sites. It depends on x alone."""

    x: Float[AnyArray, " sites"]  # sorted and distinct
    site_of_row: Int[np.ndarray, " rows"]  # in the caller's order
    order: Int[np.ndarray, " rows"] | slice

    @property
    def has_ties(self) -> bool:
        return len(self.x) < len(self.site_of_row)

    def fill(self, y: Float[AnyArray, " rows"], weights: Float[AnyArray, " rows"]) -> CurveData:
        """Sort and pad the caller's rows: on the host for NumPy arrays, traced for JAX's."""
        xp, padding = y.__array_namespace__(), capacity_for(len(y)) - len(y)
        y, weights = (xp.concat([v[self.order], xp.zeros(padding)]) for v in (y, weights))
        site = np.pad(self.site_of_row[self.order], (0, padding), "edge") if self.has_ties else None
        return CurveData(y, weights, site, Sites.at(self.x, capacity_for(len(self.x))))


def arrange(x: Float[np.ndarray, " rows"]) -> Layout:
    if (x[1:] > x[:-1]).all():
        return Layout(x, np.arange(len(x)), slice(None))
    order = np.argsort(x, kind="stable")
    is_new = np.diff(x[order], prepend=-np.inf) > 0
    site_of_row = np.empty(len(x), int)
    site_of_row[order] = np.cumsum(is_new) - 1
    return Layout(x[order][is_new], site_of_row, order)


class Selection(Posterior):
    """A posterior over padded sites, read at the given ones."""

    whole: Posterior
    index: Int[AnyArray, " points"]

    def mean(self) -> Float[Array, " points"]:
        return self.whole.mean()[self.index]

    def sd(self) -> Float[Array, " points"]:
        return self.whole.sd()[self.index]

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples points"]:
        return self.whole.sample(rng_key, num_samples)[:, self.index]

    def default_band(self, level: float) -> Band | None:
        if (band := self.whole.default_band(level)) is None:
            return None
        lower, center, upper = (edge[self.index] for edge in (band.lower, band.center, band.upper))
        return Band(lower, center, upper, level, band.name, band.promise)


class CurveModel(eqx.Module):
    """A model of a curve that sees x itself, not only its order."""

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""] | None = None,
        *,
        weights: Float[ArrayLike, " n"] | None = None,
    ) -> Posterior:
        """The posterior for evenly spaced y. It is pure under ``jit`` and ``vmap``."""
        if np.ndim(y) != 1:
            raise ValueError(f"y must have shape (n,). Got {np.shape(y)}: vmap over a batch.")
        require(y, np.isfinite, "y must be finite. For missing values, call fit_grid.")
        if noise_scale is not None:
            require_positive(noise_scale, "noise_scale")
        whole = condition(self, CurveData.on_grid(y, weights), noise_scale)
        return Selection(whole, np.arange(np.shape(y)[0]))

    @abc.abstractmethod
    def condition(self, data: CurveData, noise_scale: Float[ArrayLike, ""] | None) -> Posterior:
        """The posterior at every site, padding included. It is pure under ``jit`` and ``vmap``."""


@jax.jit
def condition(
    model: CurveModel, data: CurveData, noise_scale: Float[ArrayLike, ""] | None
) -> Posterior:
    """``model.condition``, compiled once for each capacity."""
    return model.condition(data, noise_scale)
