"""``fit`` and ``fit_grid``: read the data, choose the model that suits them, and solve."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.checks import require
from jaxcart.data.columns import checked
from jaxcart.data.observations import Observations, read_grid, read_table, require_resolvable
from jaxcart.designs.line import in_shared_shape
from jaxcart.engine.solve import Problem, solve
from jaxcart.fitting.fitted import Fit
from jaxcart.fitting.forest_fit import ForestFit
from jaxcart.fitting.jump_fit import JumpFit
from jaxcart.fitting.tree_fit import TreeFit
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.likelihoods.names import read_likelihood, read_size
from jaxcart.models.choice import read_model
from jaxcart.models.curve import CurveCART
from jaxcart.models.nondyadic.cart import NonDyadicCART
from jaxcart.models.table.cart import TableCART
from jaxcart.models.table.forest import Forest

_RESULTS: dict[type, type[Fit]] = {Forest: ForestFit, TableCART: TreeFit, NonDyadicCART: JumpFit}


def fit(
    x: Any,
    y: Any,
    *,
    noise_scale: Any = None,
    weights: Any = None,
    likelihood: str | Likelihood = "gaussian",
    exposure: Any = None,
    trials: Any = None,
    groups: Any = None,
    correlation: float | None = None,
    model: Any = None,
    max_depth: int | None = None,
    rng_key: PRNGKeyArray | None = None,
) -> Fit:
    """Estimate f(x), the mean of y.

    One covariate gets ``CurveCART``, two or three numeric ones get ``SurfaceCART``, and anything
    more or categorical gets ``Forest``.

    Args:
        x: Shape (n,) or (n, d): arrays, lists, columns, data frames or a dict of columns. It may
            hold dates, in any order, with ties. For a ``Forest`` it may have blanks.
        y: Shape (n,). A NaN is a missing value, and its row still gets a prediction.
        noise_scale: The sd of Gaussian noise at weight 1, as one number or one for each row.
            By default it is estimated.
        weights: Relative precisions. A row of weight 2 counts as two rows. If the noise scale is
            estimated, only their ratios matter.
        likelihood: "gaussian", "poisson", "binomial", "bernoulli", or a ``Likelihood``.
        exposure: For Poisson counts, the time or size that each was counted over. f is the rate
            for one unit.
        trials: For binomial counts, the number of trials. f is the probability of success.
        groups: A label for each row. Rows of one group share noise, in level and in slope.
        correlation: That of the noise at neighbouring values of x. By default it is estimated
            where the rows form a series or an image.
        model: A model to use instead of the default, such as ``DyadicCART()``.
        max_depth: A limit on the depth of the trees.
        rng_key: The key for a model that runs chains. The default is fixed.

    Returns:
        A fit with ``mean``, ``sd``, ``sample`` and ``band``, in the caller's order and units.
    """
    data = read_table(
        x,
        y,
        weights=weights,
        noise_scale=noise_scale,
        exposure=exposure,
        trials=trials,
        groups=groups,
    )
    return _fit(data, None, likelihood, correlation, model, max_depth, rng_key)


def fit_grid(
    y: Any,
    *,
    noise_scale: Any = None,
    weights: Any = None,
    likelihood: str | Likelihood = "gaussian",
    exposure: Any = None,
    trials: Any = None,
    groups: Any = None,
    correlation: float | None = None,
    model: Any = None,
    max_depth: int | None = None,
    rng_key: PRNGKeyArray | None = None,
) -> Fit:
    """As ``fit``, for a signal or an image on a regular grid. Results have the shape of y.

    A new point ``x`` is an index into y, counted from 0, and may be fractional.
    """
    data = read_grid(
        y, weights=weights, noise_scale=noise_scale, exposure=exposure, trials=trials, groups=groups
    )
    return _fit(data, data.shape, likelihood, correlation, model, max_depth, rng_key)


def _fit(
    data: Observations,
    image_shape: tuple[int, ...] | None,
    likelihood: Any,
    correlation: float | None,
    model: Any,
    max_depth: int | None,
    rng_key: PRNGKeyArray | None,
) -> Fit:
    likelihood = read_likelihood(likelihood)
    model = read_model(model, data.covariates, image_shape).limited(max_depth)
    data = dataclasses.replace(data, covariates=checked(data.covariates, model.takes_blanks))
    size = read_size(likelihood, exposure=data.exposure, trials=data.trials)
    likelihood.check(
        data.y.reshape(data.shape), np.reshape(size, data.shape) if np.ndim(size) else size
    )
    if data.noise_scale is not None and not likelihood.is_linear:
        raise ValueError("noise_scale= needs the Gaussian likelihood. Leave it out.")
    if correlation is not None:
        message = "correlation must be one number between -1 and 1, or None to estimate it."
        require(correlation, lambda v: v.ndim == 0 and abs(v) < 1, message)
        correlation = float(correlation)

    weights = data.weights
    if likelihood.is_linear and model.standardizes:
        require_resolvable(data.y)
    if data.noise_scale is None and not likelihood.least_dispersion:
        _require_rows(data, model.fewest_rows)
        weights = _without_copies(data, model.fewest_rows) if image_shape is None else weights
    observed = weights > 0
    layout = model.layout(data.covariates, observed, image_shape)
    if isinstance(model, CurveCART):
        layout = in_shared_shape(layout)
    if correlation and not layout.design.is_ordered:
        raise ValueError("The rows of a table have no neighbours. Give groups=, not correlation=.")

    y = np.where(observed, data.y, 0)
    problem = Problem(y, weights, size, data.noise_scale, correlation, data.groups)
    solution = solve(
        model, layout, likelihood, problem, _first_key() if rng_key is None else rng_key
    )
    return _RESULTS.get(type(model), Fit)(data, model, likelihood, layout, solution, correlation)


@functools.cache
def _first_key() -> PRNGKeyArray:
    with jax.ensure_compile_time_eval():
        return jax.random.key(0)


def _require_rows(data: Observations, fewest: int) -> None:
    if (count := data.observed.sum()) < fewest:
        raise ValueError(
            f"y has {count} observed value(s), and estimating the noise takes at least {fewest}. "
            "Give more data, or give noise_scale=."
        )


def _without_copies(data: Observations, fewest: int) -> np.ndarray:
    """Tied rows that never differ are copies, not a sign of no noise. One takes their weight."""
    first = data.covariates[0].values
    if (first[1:] > first[:-1]).all():
        return data.weights
    rows = np.flatnonzero(data.observed)
    rows = rows[np.lexsort([column.values[rows] for column in data.covariates])]
    is_new = np.any([np.diff(c.values[rows], prepend=np.nan) != 0 for c in data.covariates], axis=0)
    keeper = rows[is_new][is_new.cumsum() - 1]
    if is_new.sum() < fewest or (data.y[rows] != data.y[keeper]).any():
        return data.weights
    return np.bincount(keeper, data.weights[rows], len(data.y))
