"""``fit`` and ``fit_grid``: read the data, and choose the model that suits them.

The other kinds of fit are imported on first use, so that a curve does not wait for them.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.data.observations import Observations, read_grid, read_table
from jaxcart.fitting.curve import fit_curve
from jaxcart.fitting.result import Fit
from jaxcart.models.curve import CurveModel
from jaxcart.models.dispatch import Model
from jaxcart.models.smoother import CurveCART

_DEFAULT_CURVE = CurveCART()


def fit(
    x: Any,
    y: Any,
    *,
    noise_scale: Any = None,
    weights: Any = None,
    likelihood: str = "gaussian",
    model: Any = None,
    max_depth: int | None = None,
    rng_key: PRNGKeyArray | None = None,
) -> Fit:
    """Estimate f from y = f(x) + noise.

    One covariate gets ``CurveCART``, two or three numeric ones get ``SurfaceCART``, and anything
    more or categorical gets ``TableCART``.

    Args:
        x: Shape (n,) or (n, d): arrays, lists, pandas objects or dates, in any order, with ties.
        y: Shape (n,). A NaN is a missing value, and its row still gets a prediction.
        noise_scale: The sd of Gaussian noise at weight 1, as one number or one for each row.
            By default it is estimated.
        weights: Relative precisions. A row of weight 2 counts as two rows. If the noise is
            estimated, only their ratios matter.
        likelihood: "gaussian", or for one covariate "poisson" or "bernoulli".
        model: A model to use instead of the default, such as ``DyadicCART()``.
        max_depth: A limit on the depth of the trees.
        rng_key: The key for a model that runs chains. The default is fixed.

    Returns:
        A fit with ``mean``, ``sd``, ``sample`` and ``band``, in the caller's order and units.
    """
    data = read_table(x, y, weights=weights, noise_scale=noise_scale)
    return _fit(data, likelihood, model, max_depth, rng_key, on_grid=False)


def fit_grid(
    y: Any,
    *,
    noise_scale: Any = None,
    weights: Any = None,
    likelihood: str = "gaussian",
    model: Any = None,
    max_depth: int | None = None,
    rng_key: PRNGKeyArray | None = None,
) -> Fit:
    """As ``fit``, for a signal or an image on a regular grid. Results have the shape of y.

    A new point ``x`` is an index into y, counted from 0, and may be fractional.
    """
    data = read_grid(y, weights=weights, noise_scale=noise_scale)
    return _fit(data, likelihood, model, max_depth, rng_key, on_grid=True)


def default_model(num_covariates: int, *, on_grid: bool, numeric: bool = True) -> Any:
    """The model that suits these covariates."""
    if num_covariates == 1:
        return _DEFAULT_CURVE
    from jaxcart.models.surface import SurfaceCART
    from jaxcart.models.table.cart import TableCART

    return SurfaceCART() if on_grid or (numeric and num_covariates <= 3) else TableCART()


def _fit(
    data: Observations,
    likelihood: str,
    model: Any,
    max_depth: int | None,
    rng_key: PRNGKeyArray | None,
    on_grid: bool,
) -> Fit:
    if max_depth is not None and not (isinstance(max_depth, int | np.integer) and max_depth >= 0):
        raise ValueError(f"max_depth must be a whole number, or None. Got {max_depth!r}.")
    if likelihood != "gaussian":
        model = _count_model(data, likelihood, model)
    num_covariates = len(data.covariates)
    if model is None:
        numeric = not any(column.categories for column in data.covariates)
        model = default_model(num_covariates, on_grid=on_grid, numeric=numeric)
    if isinstance(model, CurveModel) and num_covariates == 1:
        return fit_curve(data, _limited(model, max_depth))

    from jaxcart.fitting.jumps import fit_jumps
    from jaxcart.fitting.surface import fit_surface
    from jaxcart.fitting.table import fit_table
    from jaxcart.models.lattice import LatticeModel
    from jaxcart.models.nondyadic.cart import NonDyadicCART
    from jaxcart.models.table.cart import TableCART

    rng_key = jax.random.key(0) if rng_key is None else rng_key
    if isinstance(model, LatticeModel):
        return fit_surface(data, model=model, max_depth=max_depth, on_grid=on_grid)
    if isinstance(model, TableCART):
        return fit_table(data, model=model, max_depth=max_depth, rng_key=rng_key)
    if not isinstance(model, Model):
        raise TypeError(f"model must be a jaxcart model, such as DyadicCART(). Got {model!r}.")
    if num_covariates > 1:
        raise ValueError(
            f"{type(model).__name__} takes one covariate, and x has {num_covariates}. "
            "Leave out model= to get one that suits."
        )
    if isinstance(model, NonDyadicCART):
        return fit_jumps(data, model=model, max_depth=max_depth)
    return fit_curve(data, _limited(model, max_depth), rng_key)


def _count_model(data: Observations, likelihood: str, model: Any) -> Model:
    from jaxcart.models.counts import LIKELIHOODS

    if likelihood not in LIKELIHOODS:
        choices = ", ".join(map(repr, ["gaussian", *LIKELIHOODS]))
        raise ValueError(f"likelihood must be one of {choices}. Got {likelihood!r}.")
    if len(data.covariates) > 1 or model is not None or data.noise_scale is not None:
        raise ValueError(
            f"likelihood={likelihood!r} takes one covariate, and neither model= nor noise_scale=. "
            "For anything more, use sample_tree in a NumPyro model."
        )
    LIKELIHOODS[likelihood].check(data.y)
    return LIKELIHOODS[likelihood]


def _limited(model: Model, max_depth: int | None) -> Model:
    if max_depth is None:
        return model
    if "max_depth" not in {field.name for field in dataclasses.fields(model)}:
        raise ValueError(f"{type(model).__name__} has no max_depth. Set it on the model it wraps.")
    return dataclasses.replace(model, max_depth=int(max_depth))  # type: ignore[call-arg]
