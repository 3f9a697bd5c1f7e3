"""The posterior behind a term's band: that of ``fit``, mixed over samples of the other sites."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.bands import default
from jaxcart.bands.band import Band, Promise
from jaxcart.bands.default import Ingredients
from jaxcart.data.working import WorkingData, ratio
from jaxcart.designs.line import line_layout
from jaxcart.noise.dispersion import local_variance
from jaxcart.pools.blend import Blend, band_around
from jaxcart.pools.pooled_trees import PooledPosterior
from jaxcart.posteriors.posterior import Posterior
from jaxcart.ppl.regression import NoisyTree, Rows

PerSite = Float[Array, " sites"]

_NUM_GRIDS = 16
_MOST_ROUNDS, _SETTLED = 6, 0.1  # of widening the noise, and a change in its log sd that ends them


class PooledConditional(Posterior):
    """An equal mixture over shifted grids and over samples of the other sites."""

    terms: NoisyTree  # one for each sample
    y: Float[Array, "samples rows"]
    levels: Float[Array, " samples"]  # taken off f
    center: PerSite
    variance: PerSite
    ingredients: Ingredients
    promise: Promise = eqx.field(default=Promise.UNMEASURED, static=True)

    @staticmethod
    @jax.jit
    def of(
        terms: NoisyTree, y: Float[Array, "samples rows"], centered: bool = False
    ) -> "PooledConditional":  # quoted, as jit reads it at once
        (size,), rows = terms.partition.sizes, terms.ranks[0, :, 0]

        terms, (means, variances, each) = _with_uneven_noise(terms, y)
        levels = centered * means[:, rows].mean(axis=1)
        means -= levels[:, None]
        parts = jax.tree.map(lambda values: values.mean(axis=0), each)
        # The doubt that other terms leave about the level of f is one error, which all points
        # share. The rest may peak anywhere, as the trees' own does.
        common = means[:, rows].mean(axis=1, keepdims=True)
        local = (means - common).var(axis=0)
        # They also take up part of any feature that the sampled tree missed, which hides it more.
        hidden = 1 / (1 - _leverage_of_others(jax.vmap(lambda t, y: t.at_sites(y)[0])(terms, y)))
        parts = parts._replace(
            means=parts.means - levels.mean(),
            variances=hidden * (parts.variances + local),
            own_variance=hidden * (parts.own_variance + local),
            typical_variance=hidden**2 * parts.typical_variance,
            doubts=parts.doubts._replace(shared=jnp.full_like(means[:1], common.std())),
        )
        center, variance = means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)
        return PooledConditional(terms, y, levels, center[:size], variance[:size], parts)

    def mean(self) -> PerSite:
        return self.center

    def sd(self) -> PerSite:
        return jnp.sqrt(self.variance)

    @eqx.filter_jit
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples sites"]:
        order_key, rng_key = jax.random.split(rng_key)
        each = -(-num_samples // len(self.y))
        draws = jax.lax.map(
            lambda one: _blend(*one[:2]).sample(one[2], each),
            (self.terms, self.y, jax.random.split(rng_key, len(self.y))),
        )
        draws -= self.levels[:, None, None]
        draws = jax.random.permutation(order_key, draws.reshape(-1, draws.shape[-1]))
        return draws[:num_samples, : len(self.center)]

    @jax.jit
    def default_band(self, level: float) -> Band:
        center = jnp.pad(self.center, (0, self.ingredients.means.shape[1] - len(self.center)))
        band = band_around(center, self.ingredients, level, default.CURVES, self.promise)
        return jax.tree.map(lambda edge: edge[: len(self.center)] if jnp.ndim(edge) else edge, band)


def _with_uneven_noise(stated: NoisyTree, y: Float[Array, "samples rows"]) -> tuple[NoisyTree, Any]:
    """The terms, with more noise where the residuals clearly show it, and what each then gives.

    A model of even noise would take a noisy stretch for a rough f.
    """
    site, seen = stated.ranks[0, :, 0], ~jnp.isnan(y).any(axis=0)
    design = dataclasses.replace(line_layout(stated.partition.columns[0].values).design, site=site)

    def widened(factor: Rows) -> NoisyTree:
        return dataclasses.replace(stated, noise_scale=factor * stated.noise_scale)

    def given(one: tuple[NoisyTree, Rows]) -> tuple[PerSite, PerSite, Ingredients]:
        blend = _blend(*one)
        return blend.mean(), blend.sd() ** 2, blend.ingredients()

    def step(state: Any) -> Any:
        count, _, factor, _ = state
        means, variances, _ = found = jax.lax.map(given, (widened(factor), y))
        scores = (y - stated.loc - means[:, site]) / stated.noise_scale
        leverage = jnp.minimum(variances[:, site] / (factor * stated.noise_scale) ** 2, 1)
        squares = jnp.where(seen, (scores**2).mean(axis=0), 0)
        kurtosis = jnp.maximum(ratio(seen.sum() * (squares**2).sum(), squares.sum() ** 2), 3)
        freedom = seen * (1 - leverage.mean(axis=0))
        local, _ = local_variance(design, squares, freedom, 2 / (kurtosis - 1))
        least = jnp.maximum(local.min(where=seen, initial=jnp.inf), 1)
        return count + 1, factor, jnp.sqrt(jnp.fmax(local / least, 1)), found

    def is_unsettled(state: Any) -> Array:
        count, old, new, _ = state
        return (count < _MOST_ROUNDS) & (jnp.abs(jnp.log(new / old)).max() > _SETTLED)

    # From above, since a fit that has followed the noise leaves no residuals to show it.
    ones = jnp.ones_like(y[0])
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, (0, ones, ones, None))[3])
    _, factor, _, found = jax.lax.while_loop(is_unsettled, step, (0, ones, 2 * ones, blank))
    return widened(factor), found


def _blend(term: NoisyTree, y: Rows) -> Blend:
    trees, (data, _) = PooledPosterior.of(term.pool(y, _NUM_GRIDS)), term.at_sites(y)
    padded = (jnp.pad(values, (0, len(trees.mean()) - len(values))) for values in data[:2])
    data = WorkingData(*padded)._replace(num_observations=jnp.sum(~jnp.isnan(y)))
    return Blend.of_curve(trees, data, term.scale, None)


def _leverage_of_others(data: WorkingData) -> Scalar:
    """How much a step between two sites varies over the samples, as a share of its noise."""
    precision = data.precision.mean(axis=0)
    of_steps = ratio(precision[1:] * precision[:-1], precision[1:] + precision[:-1])
    shares = jnp.minimum(jnp.diff(data.y).var(axis=0) * of_steps, 0.75)
    return ratio(shares.sum(), jnp.count_nonzero(of_steps))
