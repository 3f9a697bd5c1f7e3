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

from jaxcart.bands.band import Band, Promise
from jaxcart.data.observations import Observations
from jaxcart.data.units import Units
from jaxcart.designs.line import line_layout
from jaxcart.designs.partition import Ranks
from jaxcart.engine.solve import Solution
from jaxcart.fitting.fitted import Fit
from jaxcart.likelihoods.gaussian import Gaussian
from jaxcart.ppl.polynomial_tree import PolynomialTree
from jaxcart.ppl.pooled import PooledConditional
from jaxcart.ppl.refit import refit
from jaxcart.ppl.working_term import Samples, read_term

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
        if terms.is_tied or not (isinstance(terms.term, PolynomialTree) and terms.term.has_pool):
            return refit(terms, y, self._centered)
        posterior = PooledConditional.of(terms, y, self._centered)
        (points,), site = self._partition.columns, np.asarray(terms.ranks)[0, :, 0]
        if eqx.tree_equal(terms.term, PolynomialTree()):
            posterior = dataclasses.replace(posterior, promise=Promise.MEASURED)
        others = np.asarray(terms.loc) + np.asarray(posterior.levels)[:, None]
        residual = np.mean(np.asarray(y, float) - others, axis=0)
        x = (dataclasses.replace(points, values=points.values[site]),)
        scales = np.asarray(posterior.terms.noise_scale, float).mean(axis=0)
        weights, name = 1.0 * ~np.isnan(residual), "y less other terms"
        data = Observations(x, residual, weights, scales.min(), name, residual.shape, scales)
        layout = dataclasses.replace(line_layout(points.values), point_of_row=site)
        solution = Solution(posterior, posterior, Units(), 1.0, None, y.dtype)
        return Fit(data, terms.term, Gaussian(), layout, solution)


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
        tree = given.summed_out(y)[1](one[0])
        f = functools.partial(given.term.evaluate, tree, given.partition)
        return f(given.ranks if ranks is None else ranks) - centered * f(given.ranks).mean()

    size = len(next(iter(samples.values())))
    return jax.lax.map(draw, (jax.random.split(rng_key, size), samples))
