"""Reads one term of a NumPyro model as Gaussian observations of its f."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpyro import handlers
from numpyro.infer.util import log_density

from jaxcart.arrays import philox
from jaxcart.ppl import tied
from jaxcart.ppl.density import Density
from jaxcart.ppl.dependence import Form
from jaxcart.ppl.polynomial_tree import PolynomialTree
from jaxcart.ppl.regression import NoisyTree, Rows, TreeRegression
from jaxcart.ppl.sample_tree import TREE_SUFFIX, FreeValues, TreeForTreeGibbs

Samples = dict[str, Array]


def read_term(
    model: Callable[[], Any], name: str | None, sample: Samples, stored: Samples | None = None
) -> tuple[NoisyTree, Rows]:
    """One term of the model at one sample, as Gaussian observations of its f.

    Any other likelihood is expanded about the mean of f over the ``stored`` samples.
    """

    def at(sample: dict[str, Any]) -> Callable[[], Any]:
        def value(site: dict[str, Any]) -> Any:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["name"] not in sample:
                raise ValueError(
                    f"samples lacks the site {site['name']!r}. If it is observed, pass the "
                    "arguments that the model was fitted with."
                )
            site["stop"] = isinstance(sample[site["name"]], FreeValues)
            return sample[site["name"]]

        return handlers.substitute(model, substitute_fn=value)

    terms = {
        key if site["is_observed"] else key.removesuffix(TREE_SUFFIX): site
        for key, site in handlers.trace(at(sample)).get_trace().items()
        if isinstance(
            site.get("fn"), TreeRegression if site.get("is_observed") else TreeForTreeGibbs
        )
    }
    if name is None and len(terms) == 1:
        (name,) = terms
    if name not in terms:
        raise ValueError(
            f"site must name one of the model's tree terms, {list(terms)}. Got {name}."
        )
    site = terms[name]
    prior = site["fn"]
    if isinstance(prior, TreeRegression):
        if site["scale"] is not None or jnp.shape(site["value"]) != prior.event_shape:
            raise ValueError(f"The site {name!r} must observe one y, with no scale around it.")
        return prior.noisy_tree, jnp.asarray(site["value"], float)

    def log_likelihood(f: Array) -> Array:
        return log_density(at({**sample, site["name"]: FreeValues(f)}), (), {}, {})[0]

    zero, likelihood = jnp.zeros(len(prior.ranks)), Density.of(log_likelihood, len(prior.ranks))
    if likelihood.form is Form.COUPLED:
        raise ValueError(
            f"The term {name!r} needs rows that are independent given f, or jointly Gaussian, to "
            f"be pooled. Its draws are already in samples[{name!r}]."
        )
    is_exact = likelihood.form is Form.GAUSSIAN and isinstance(prior.term, PolynomialTree)
    if stored is None and not is_exact:
        raise ValueError(
            f"Exact draws of {name!r} need one tree in one covariate, and independent Gaussian "
            f"noise. Its draws are in samples[{name!r}], and Predictive gives them at new x."
        )
    if likelihood.form is Form.GAUSSIAN:
        (y, precision, *_), _ = likelihood.gaussian(zero, prior.scale)
    elif likelihood.form is Form.TIED:
        quadratic, precisions = tied.expand(philox(jax.random.key(0)), likelihood, zero)
        y, precision = quadratic.anchor, precisions[0]
    else:
        assert stored is not None
        evaluate = functools.partial(
            prior.term.evaluate, partition=prior.partition, ranks=prior.ranks
        )
        mean = jax.vmap(evaluate)(stored[site["name"]]).mean(axis=0)
        # The level of f trades against any intercept, so each sample keeps its own.
        f = mean - mean.mean() + evaluate(site["value"]).mean()
        y, precision, *_ = likelihood.informative(f, prior.scale)
    noise_scale = jax.lax.rsqrt(jnp.where(precision > 0, precision, 1))
    fields = prior.term, prior.partition, prior.scale, prior.ranks, zero, noise_scale
    given = NoisyTree(*fields, likelihood.form is Form.TIED)
    return given, jnp.where(precision > 0, y, jnp.nan)
