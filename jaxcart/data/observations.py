"""The arguments of ``fit`` and ``fit_grid``, checked and in float64."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxcart.checks import require
from jaxcart.data.columns import Column, read_covariates, read_numbers
from jaxcart.data.units import location_and_scale

MOST_ROWS = 2**23


@dataclasses.dataclass(frozen=True)
class Units:
    """Maps y to the standard units that models work in, and results back."""

    loc: float = 0.0
    scale: float = 1.0

    def standardize(self, y: np.ndarray) -> np.ndarray:
        return (y - self.loc) / self.scale

    def restore(self, f: Any) -> np.ndarray:
        return self.loc + self.scale * np.asarray(f, dtype=np.float64)


@dataclasses.dataclass(frozen=True)
class Observations:
    """One row for each observation, in the caller's order. A missing y has weight 0 and is NaN.

    The noise of a row has sd ``noise_scale / sqrt(weight)``.
    """

    covariates: tuple[Column, ...]
    y: Float[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    noise_scale: float | None
    y_name: str | None
    shape: tuple[int, ...]  # of the caller's y, and so of every result
    given_noise_scale: Float[np.ndarray, "*rows"] | None = None  # the argument itself, by row

    @functools.cached_property
    def observed(self) -> Bool[np.ndarray, " rows"]:
        return self.weights > 0

    def standard_units(self) -> Units:
        """Units in which y has weighted mean 0 and sd 1, or less if the stated noise is larger."""
        _require_resolvable(self.y)
        loc, sd = location_and_scale(self.y[self.observed], self.weights[self.observed])
        # A constant y has no scale of its own, so its size stands in.
        return Units(float(loc), float(max(sd, self.noise_scale or 0) or abs(loc) or 1))


def read_table(x: Any, y: Any, weights: Any, noise_scale: Any) -> Observations:
    """Read the arguments of ``fit``."""
    _require_size(y)
    _require_aligned(x=x, y=y, weights=weights, noise_scale=noise_scale)
    covariates, response = read_covariates(x), read_numbers(y, "y")
    if response.values.shape[1:] == (1,):
        name = str(y.columns[0]) if hasattr(y, "columns") else None
        response = Column(response.values[:, 0], name)
    if response.values.ndim != 1:
        raise ValueError(
            f"y must have shape (n,). Got {response.values.shape}. For an image, call fit_grid(y)."
        )
    if len(covariates[0].values) != len(response.values):
        raise ValueError(
            f"x has {len(covariates[0].values)} rows and y has {len(response.values)}. "
            "Give one y for each row of x, with NaN where it is missing."
        )
    return _observations(covariates, response, weights, noise_scale)


def read_grid(y: Any, weights: Any, noise_scale: Any) -> Observations:
    """Read the arguments of ``fit_grid``. The covariates are the indices, counted from 0."""
    _require_size(y)
    _require_aligned(y=y, weights=weights, noise_scale=noise_scale)
    response = read_numbers(y, "y")
    if response.values.ndim == 0:
        raise ValueError("y must be an array. Got one number.")
    indices = np.indices(response.values.shape, dtype=np.float64)
    covariates = tuple(Column(index.ravel()) for index in indices)
    return _observations(covariates, response, weights, noise_scale)


def _observations(
    covariates: tuple[Column, ...], response: Column, weights: Any, noise_scale: Any
) -> Observations:
    y = response.values
    require(y, lambda v: ~np.isinf(v), "y must be finite: use NaN for a missing value.")
    missing = np.isnan(y)

    weight = np.ones(y.shape) if weights is None else _per_row(weights, "weights", y.shape)
    message = "weights must be finite and not negative: use 0 to leave a row out."
    require(weight, lambda v: missing | (np.isfinite(v) & (v >= 0)), message)
    weight = np.where(missing, 0.0, weight)
    observed = weight > 0
    if not observed.any():
        raise ValueError("y has no observed value with a positive weight. Give some data.")

    scale, scales = None, None
    if noise_scale is not None:
        scales = _per_row(noise_scale, "noise_scale", y.shape)
        message = "noise_scale must be positive and finite, or None to estimate it."
        require(scales, lambda v: ~observed | (np.isfinite(v) & (v > 0)), message)
        scale = float(scales[observed].min())
        weight[observed] *= (scale / scales[observed]) ** 2

    y = np.where(observed, y, np.nan)
    return Observations(
        covariates, y.ravel(), weight.ravel(), scale, response.name, y.shape, scales
    )


def _per_row(values: Any, argument: str, shape: tuple[int, ...]) -> np.ndarray:
    array = read_numbers(values, argument).values
    if array.shape not in ((), shape):
        raise ValueError(
            f"{argument} must be one number or have the shape of y, {shape}. Got {array.shape}."
        )
    return np.broadcast_to(array, shape)


def _require_resolvable(y: np.ndarray) -> None:
    """Refuse a value so far out that the variation of all the others would be lost in rounding."""
    sample = y[:: 1 + len(y) // 4096]
    sample = np.sort(sample[~np.isnan(sample)])
    if len(sample) < 10:
        return
    low, middle, high = sample[[len(sample) // 10, len(sample) // 2, -1 - len(sample) // 10]]
    # The tails of a noise-free peak are tiny too, but they lie to one side.
    if 1000 * min(middle - low, high - middle) > high - low:
        reach = (high - low) / 4 / np.finfo(jax.dtypes.canonicalize_dtype(float)).eps
        require(
            y,
            lambda v: ~(np.abs(v - middle) > reach),
            "y has a value so far from the rest that their differences would be lost in rounding. "
            "If it marks a missing value, replace it with NaN.",
        )


def _require_size(y: Any) -> None:
    size = np.prod(y.shape) if hasattr(y, "shape") else len(y) if hasattr(y, "__len__") else 1
    if size > MOST_ROWS:
        raise ValueError(
            f"y has {size:,} values, and the limit is {MOST_ROWS:,}. "
            "Average neighbouring values and pass their counts as weights, or fit it in pieces."
        )


def _require_aligned(**arguments: Any) -> None:
    """Rows pair up by position. Refuse pandas objects whose labels say that they should not."""
    indexed = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise ValueError(
                f"{first_name} and {name} have the same index labels in different orders. "
                "Align them, or pass .to_numpy() to pair them by position."
            )
