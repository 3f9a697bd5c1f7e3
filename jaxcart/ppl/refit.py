"""The band of a term that has no exact pass of its own: that of ``fit``, on its working data."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
lazy import scipy.linalg

from jaxcart.bands.band import Promise
from jaxcart.fitting.fit import fit
from jaxcart.fitting.fitted import Fit
from jaxcart.ppl.regression import NoisyTree

_SMOOTH_DEGREE = 5


def refit(terms: NoisyTree, y: Float[Array, "samples rows"], centered: bool) -> Fit:
    """``y`` holds the data less the other terms, for each of some samples of those."""
    columns, ranks = terms.partition.columns, np.asarray(terms.ranks)[0].T
    if len(columns) > 3 or any(column.categories for column in columns):
        raise ValueError(
            "Only a term in one to three numeric covariates has a band. Its draws are in the "
            "samples, and Predictive gives them at new x."
        )
    points = [
        column.with_values(column.values[rank]) for column, rank in zip(columns, ranks, strict=True)
    ]
    x: Any = {column.name: column.as_given for column in points}
    if None in x:
        x = np.column_stack([column.as_given for column in points])

    values, scale = np.array(y, float), np.sqrt(np.mean(np.square(terms.noise_scale), axis=0))
    seen = ~np.isnan(values).any(axis=0)
    if centered:
        values -= np.average(values[:, seen], 1, scale[seen] ** -2, keepdims=True)
    # Of correlated noise, the model's precisions give only the shape, and the rest is learnt again.
    noise: Any = (
        {"weights": scale**-2} if terms.is_tied else {"noise_scale": scale, "correlation": 0.0}
    )
    found = fit(x, values.mean(axis=0), **noise)

    # The doubt about other terms averages out, but for its part that is smooth in x. That is added
    # as one error that all points share.
    places = (ranks[:, seen] / np.maximum(ranks.max(axis=1, keepdims=True), 1)).T
    smooth = np.polynomial.legendre.legvander(2 * places - 1, _SMOOTH_DEGREE)
    basis = scipy.linalg.orth(smooth.reshape(len(places), -1))
    spread = np.sqrt((values[:, seen] @ basis).var(axis=0).sum() / seen.sum())
    solution, linked = found.solution, found.solution.posterior
    doubt = spread / solution.units.scale / linked.units.scale
    doubts = linked.trees.doubts
    doubts = doubts._replace(shared=jnp.full((1, *doubts.below.shape), doubt))
    trees = dataclasses.replace(linked.trees, doubts=doubts, promise=Promise.UNMEASURED)
    linked = dataclasses.replace(linked, trees=trees)
    return dataclasses.replace(found, solution=solution._replace(posterior=linked, own=linked))
