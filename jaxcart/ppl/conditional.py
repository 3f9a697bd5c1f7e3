"""``TreeConditional``: f given samples of a model's other sites, as draws and as a band."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.bands import default
from jaxcart.bands.band import Band, Promise
from jaxcart.bands.default import Ingredients
from jaxcart.data.observations import Observations
from jaxcart.data.units import Units
from jaxcart.data.working import WorkingData, ratio
from jaxcart.designs.line import line_layout
from jaxcart.designs.partition import Ranks
from jaxcart.engine.solve import Solution
from jaxcart.fitting.fitted import Fit
from jaxcart.likelihoods.gaussian import Gaussian
from jaxcart.pools.blend import Blend, band_around
from jaxcart.pools.pooled_trees import PooledPosterior
from jaxcart.posteriors.posterior import Posterior
from jaxcart.ppl.exact_tree import ExactTree
from jaxcart.ppl.polynomial_tree import PolynomialTree
from jaxcart.ppl.refit import refit
from jaxcart.ppl.regression import NoisyTree, Rows
from jaxcart.ppl.working_term import Samples, read_term

PerSite = Float[Array, " sites"]

_NUM_GRIDS = 16
_MOST_POOLED = 128  # samples of the other sites; each costs a pass over all the grids


class TreeConditional:
    """A tree term, given samples of the rest of its model.

    It serves a ``TreeRegression`` site, whose f was summed out, and a ``sample_tree`` term in one
    to three numeric covariates. The rows must be independent given f, or jointly Gaussian.

    Args:
        model: the NumPyro model. If it has ``param`` sites, wrap it in ``handlers.substitute``.
        samples: draws of all its latent sites along the first axis, from ``mcmc.get_samples()``
            or ``guide.sample_posterior``.
        *args: the arguments that the model was fitted with, the observed y included.
        site: the name of the term, if the model has several.
        centered: describe f less its mean over the training rows. Beside an intercept the data
            say little about that mean, and the band for f itself is wide.
        **kwargs: the model's keyword arguments.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        samples: Mapping[str, Any],
        /,
        *args: Any,
        site: str | None = None,
        centered: bool = False,
        **kwargs: Any,
    ) -> None:
        shapes = {np.shape(values)[:1] for values in samples.values()}
        if len(shapes) != 1 or shapes & {(), (0,)}:
            raise ValueError("samples must hold arrays of one length, as mcmc.get_samples() gives.")
        self._centered = centered
        self._samples = jax.tree.map(jnp.asarray, dict(samples))
        self._read = functools.partial(read_term, functools.partial(model, *args, **kwargs), site)
        self._read_all = jax.jit(jax.vmap(self._read, (0, None)))
        self._partition = self._read_all.eval_shape(self._samples, self._samples)[0].partition

    def sample(self, rng_key: PRNGKeyArray, x: Any = None) -> Float[Array, "samples rows"]:
        """One exact draw of f for each of the samples, at the training rows or at new ``x``.

        Draw i and sample i together are a draw from the model's joint posterior. The noise must be
        Gaussian.
        """
        ranks = None if x is None else self._partition.locate(x)
        return _draw_each(self._read, rng_key, self._samples, ranks, self._centered)

    def band(self, level: float = 0.95, *, x: Any = None) -> Band:
        """A band that holds the whole of f at once, at the training rows or at new ``x``."""
        return self.pooled.band(level, x=x)

    @functools.cached_property
    def pooled(self) -> Fit:
        """The fits on shifted grids, pooled, with the methods of a result of ``fit``.

        Its mean is a better estimate of f than one tree's. Its data are y less the other terms.
        """
        size = len(next(iter(self._samples.values())))
        kept = np.linspace(0, size - 1, min(size, _MOST_POOLED)).round().astype(int)
        terms, y = self._read_all({k: v[kept] for k, v in self._samples.items()}, self._samples)
        if terms.is_tied or not isinstance(terms.term, PolynomialTree):
            return refit(terms, y, self._centered)
        posterior = PooledConditional.of(terms, y, self._centered)
        (points,), site = self._partition.columns, np.asarray(terms.ranks)[0, :, 0]
        if _is_default(terms.term):
            posterior = dataclasses.replace(posterior, promise=Promise.MEASURED)
        others = np.asarray(terms.loc) + np.asarray(posterior.levels)[:, None]
        residual = np.mean(np.asarray(y, float) - others, axis=0)
        x = (dataclasses.replace(points, values=points.values[site]),)
        scales = np.asarray(terms.noise_scale, float).mean(axis=0)
        weights, name = 1.0 * ~np.isnan(residual), "y less other terms"
        data = Observations(x, residual, weights, scales.min(), name, residual.shape, scales)
        layout = dataclasses.replace(line_layout(points.values), point_of_row=site)
        solution = Solution(posterior, posterior, Units(), 1.0, None, y.dtype)
        return Fit(data, terms.term, Gaussian(), layout, solution)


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

        def given(one: tuple[NoisyTree, Rows]) -> tuple[PerSite, PerSite, Ingredients]:
            term, y = one
            trees, (data, _) = PooledPosterior.of(term.pool(y, _NUM_GRIDS)), term.at_sites(y)
            padded = (jnp.pad(values, (0, len(trees.mean()) - size)) for values in data[:2])
            data = WorkingData(*padded)._replace(num_observations=jnp.sum(~jnp.isnan(y)))
            return *trees.moments[:2], Blend.of_curve(trees, data, term.scale, None).ingredients()

        means, variances, each = jax.lax.map(given, (terms, y))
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
            lambda one: one[0].pool(one[1], _NUM_GRIDS).sample(one[2], each),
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


def _leverage_of_others(data: WorkingData) -> Scalar:
    """How much a step between two sites varies over the samples, as a share of its noise."""
    precision = data.precision.mean(axis=0)
    of_steps = ratio(precision[1:] * precision[:-1], precision[1:] + precision[:-1])
    shares = jnp.minimum(jnp.diff(data.y).var(axis=0) * of_steps, 0.75)
    return ratio(shares.sum(), jnp.count_nonzero(of_steps))


def _is_default(terms: PolynomialTree) -> bool:
    """Whether the term had its default settings in every sample."""
    (values, kind), (defaults, default_kind) = map(jax.tree.flatten, (terms, PolynomialTree()))
    return kind == default_kind and all(map(np.allclose, values, defaults, strict=True))  # type: ignore[operator]


@functools.partial(jax.jit, static_argnums=0)
def _draw_each(
    read: Callable[..., Any],
    rng_key: PRNGKeyArray,
    samples: Samples,
    ranks: Ranks | None,
    centered: bool,
) -> Array:
    def draw(one: tuple[PRNGKeyArray, Samples]) -> Array:
        given, y = read(one[1])
        tree = ExactTree.of(given.pool(y, 1), given.partition.sizes[0]).draw_whole(one[0])
        f = functools.partial(given.term.evaluate, tree, given.partition)
        return f(given.ranks if ranks is None else ranks) - centered * f(given.ranks).mean()

    size = len(next(iter(samples.values())))
    return jax.lax.map(draw, (jax.random.split(rng_key, size), samples))
