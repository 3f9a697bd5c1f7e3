"""Runs any model of a curve on rows at sites. ``fit`` compiles these, and studies map them."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from jaxcart.arrays import AnyArray
from jaxcart.models.curve import CurveData, CurveModel, Layout, Selection, arrange
from jaxcart.models.model import ExactModel, SampledModel
from jaxcart.models.smoother import CurveCART
from jaxcart.posteriors.posterior import Posterior

Model = CurveModel | ExactModel | SampledModel


def on_grid(
    model: Model,
    y: Float[ArrayLike, "*grid"],
    noise_scale: Float[ArrayLike, ""] | None,
    weights: Float[ArrayLike, "*grid"] | None,
    rng_key: PRNGKeyArray,
) -> Posterior:
    """``model.posterior``, with a key if it runs chains."""
    key = {"rng_key": rng_key} if isinstance(model, SampledModel) else {}
    return model.posterior(y, noise_scale, weights=weights, **key)  # type: ignore[arg-type]


def constant_noise_scale(data: CurveData) -> Float[ArrayLike, ""]:
    """One noise scale for all x, from the default model, for a model that needs to be told it."""
    scales = CurveCART().condition(data, None).noise_scale()
    return jnp.sqrt(jnp.mean(scales**2, where=data.sites.widths > 0))


def on_ranks(
    model: Model,
    data: CurveData,
    noise_scale: Float[ArrayLike, ""],
    rng_key: PRNGKeyArray,
    num_sites: int,
    unit_weights: bool,
) -> Posterior:
    """The posterior of a model of a regular grid, which sees the order of x alone."""
    y, weights = (values[:num_sites] for values in data.site_means(data.weights))
    return on_grid(model, y, noise_scale, None if unit_weights else weights, rng_key)


class AtPoints(SampledModel):
    """Any model of a curve, bound to given x, and so to be used like a model of a grid."""

    model: Model
    rows: CurveData  # with y and weights yet to be filled in
    num_sites: int = eqx.field(static=True)

    @classmethod
    def of(cls, model: Model, x: Float[AnyArray, " n"]) -> "AtPoints":
        """x is sorted. If it is traced, tied values count as distinct."""
        layout = (
            arrange(x) if isinstance(x, np.ndarray) else Layout(x, np.arange(len(x)), slice(None))
        )
        return cls(model, layout.fill(0 * x, 0 * x), len(layout.x))

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""] | None,
        *,
        weights: Float[ArrayLike, " n"] | None = None,
        rng_key: PRNGKeyArray,
    ) -> Posterior:
        y = jnp.asarray(y, float)
        n, padding = len(y), (0, len(self.rows.y) - len(y))
        row_weights = jnp.pad(jnp.ones(n) * (1 if weights is None else weights), padding)
        rows = dataclasses.replace(self.rows, y=jnp.pad(y, padding), weights=row_weights)
        site = jnp.arange(n) if rows.site is None else rows.site[:n]
        if isinstance(self.model, CurveModel):
            return Selection(self.model.condition(rows, noise_scale), site)
        noise_scale = constant_noise_scale(rows) if noise_scale is None else noise_scale
        unit_weights = weights is None and rows.site is None
        whole = on_ranks(self.model, rows, noise_scale, rng_key, self.num_sites, unit_weights)
        return whole if rows.site is None else Selection(whole, site)
