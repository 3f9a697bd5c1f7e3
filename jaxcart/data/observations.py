"""The arguments of ``fit`` and ``fit_grid``, checked and in float64."""

import dataclasses
import functools
import math
import operator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcart.checks import require
from jaxcart.data.alignment import require_aligned
from jaxcart.data.columns import Column, factorize, read_covariates, read_numbers
from jaxcart.data.containers import unwrap

MOST_ROWS = 2**23


@dataclasses.dataclass(frozen=True)
class Observations:
    """One row for each observation, in the caller's order. A row left out has weight 0 and y NaN.

    The noise of a row has sd ``noise_scale / sqrt(weight)``. On a row left out, ``exposure`` and
    ``trials`` are as given, so they may be NaN, and the group is 0.
    """

    covariates: tuple[Column, ...]
    y: Float[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    noise_scale: float | None
    y_name: str | None
    shape: tuple[int, ...]  # of the caller's y, and so of every result
    given_noise_scale: Float[np.ndarray, "*rows"] | None = None  # the argument itself, by row
    given_y: Float[np.ndarray, " rows"] | None = None  # y before the rows of weight 0 became NaN
    exposure: Float[np.ndarray, " rows"] | None = None
    trials: Float[np.ndarray, " rows"] | None = None
    groups: Int[np.ndarray, " rows"] | None = None  # 0, 1, ... in the sorted order of the labels

    @functools.cached_property
    def observed(self) -> Bool[np.ndarray, " rows"]:
        return self.weights > 0

    @property
    def rates(self) -> Float[np.ndarray, " rows"]:
        """y for a unit of exposure, or for one trial: what f is the mean of."""
        return self.y / np.where(self.observed, self.sizes, 1)

    @property
    def sizes(self) -> Float[np.ndarray, " rows"] | float:
        """The exposures or the trials."""
        return next((each for each in (self.exposure, self.trials) if each is not None), 1.0)

    @property
    def rate_name(self) -> str | None:
        if self.trials is not None:
            return f"{self.y_name or 'y'} / trials"
        return self.y_name if self.exposure is None else f"{self.y_name or 'y'} / exposure"

    @property
    def num_missing(self) -> int:
        """The number of rows that came without a y."""
        return int(np.isnan(self.y if self.given_y is None else self.given_y).sum())

    @property
    def num_weightless(self) -> int:
        """The number of rows that came with a y, but have weight 0."""
        return int((~self.observed).sum()) - self.num_missing


def read_table(x: Any, y: Any, **per_row: Any) -> Observations:
    """Read the arguments of ``fit``.

    ``per_row`` may hold ``weights``, ``noise_scale``, ``exposure``, ``trials`` and ``groups``.
    Rows pair up by position, unless their labels contradict that: see ``require_aligned``.
    """
    _require_size(y)
    require_aligned(x=x, y=y, **per_row)
    covariates, response = read_covariates(x, takes_blanks=True), read_numbers(y, "y")
    if response.values.shape[1:] == (1,):
        response = Column(response.values[:, 0], response.name)
    if response.values.ndim != 1:
        raise ValueError(
            f"y must have shape (n,). Got {response.values.shape}. For an image, call fit_grid(y)."
        )
    if len(covariates[0].values) != len(response.values):
        raise ValueError(
            f"x has {len(covariates[0].values)} rows and y has {len(response.values)}. "
            "Give one y for each row of x, with NaN where it is missing."
        )
    return _observations(covariates, response, **per_row)


def read_grid(y: Any, **per_row: Any) -> Observations:
    """As ``read_table``, for ``fit_grid``. The covariates are the indices, counted from 0."""
    _require_size(y)
    require_aligned(y=y, **per_row)
    response = read_numbers(y, "y")
    if response.values.ndim == 0:
        raise ValueError("y must be an array. Got one number.")
    indices = np.indices(response.values.shape, dtype=np.float64)
    covariates = tuple(Column(index.ravel()) for index in indices)
    return _observations(covariates, response, **per_row)


def _observations(
    covariates: tuple[Column, ...],
    response: Column,
    *,
    weights: Any = None,
    noise_scale: Any = None,
    exposure: Any = None,
    trials: Any = None,
    groups: Any = None,
) -> Observations:
    y = response.values
    _require_size(y)  # the size of nested lists or of a dict is known only now
    require(y, lambda v: ~np.isinf(v), "y must be finite: use NaN for a missing value.")
    missing = np.isnan(y)

    weight = np.ones(y.shape) if weights is None else read_per_row(weights, "weights", y.shape)
    message = "weights must be finite and not negative: use 0 to leave a row out."
    require(weight, lambda v: missing | (np.isfinite(v) & (v >= 0)), message)
    observed = ~missing & (weight > 0)

    if exposure is not None:
        exposure = _sizes(exposure, "exposure", y, observed)
    if trials is not None:
        trials = _sizes(trials, "trials", y, observed)
        message = "trials must be whole numbers. For a fractional amount, use exposure."
        require(trials, lambda v: ~observed | (v == np.round(v)), message)
    for sizes in (exposure, trials):
        if sizes is not None:
            observed &= sizes > 0
    if not observed.any():
        raise ValueError("y has no observed value with a positive weight. Give some data.")
    weight = np.where(observed, weight, 0.0)

    scale, scales = None, None
    if noise_scale is not None:
        scales = read_per_row(noise_scale, "noise_scale", y.shape)
        message = "noise_scale must be positive and finite, or None to estimate it."
        require(scales, lambda v: ~observed | (np.isfinite(v) & (v > 0)), message)
        scale = float(scales[observed].min())
        weight[observed] *= (scale / scales[observed]) ** 2

    return Observations(
        covariates,
        np.where(observed, y, np.nan).ravel(),
        weight.ravel(),
        scale,
        response.name,
        y.shape,
        given_noise_scale=scales,
        given_y=y.ravel(),
        exposure=None if exposure is None else exposure.flatten(),
        trials=None if trials is None else trials.flatten(),
        groups=None if groups is None else _group_codes(groups, observed).ravel(),
    )


def read_per_row(values: Any, argument: str, shape: tuple[int, ...]) -> Float[np.ndarray, "*rows"]:
    array = read_numbers(values, argument).values
    if array.shape not in ((), shape, (*shape, 1)):
        raise ValueError(
            f"{argument} must be one number or have the shape of y, {shape}. Got {array.shape}."
        )
    return array.reshape(shape) if array.ndim else np.broadcast_to(array, shape)


def _sizes(
    values: Any, argument: str, y: Float[np.ndarray, "*rows"], observed: Bool[np.ndarray, "*rows"]
) -> Float[np.ndarray, "*rows"]:
    """Exposures or trials: how much chance each row had to count something."""
    sizes = read_per_row(values, argument, y.shape)
    message = f"{argument} must be finite and not negative: set y to NaN to leave a row out."
    require(sizes, lambda v: ~observed | (np.isfinite(v) & (v >= 0)), message)
    message = f"y must be 0 where {argument} is 0: correct one of them, or set y to NaN."
    require(y, lambda v: ~observed | (sizes > 0) | (v == 0), message)
    return sizes


def _group_codes(groups: Any, observed: Bool[np.ndarray, "*rows"]) -> Int[np.ndarray, "*rows"]:
    entries, shape = unwrap(groups, "groups"), observed.shape
    if entries.array.shape not in (shape, (*shape, 1)):
        raise ValueError(
            f"groups must have the shape of y, {shape}. Got {entries.array.shape}. "
            "Give one label for each row."
        )
    unlabelled = observed & entries.missing.reshape(shape)
    if unlabelled.any():
        message = "groups must have a label wherever y is observed: fill it in, or set y to NaN."
        require(entries.objects.reshape(shape), lambda _: ~unlabelled, message)
    codes = np.zeros(shape, dtype=int)
    labels, codes[observed] = factorize(entries.array.reshape(shape)[observed])
    if len(labels) < 2:
        raise ValueError(
            f"groups must have at least 2 labels among the observed rows, and all are {labels[0]}. "
            "For a single group, leave groups out."
        )
    return codes


def require_resolvable(y: np.ndarray) -> None:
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
    size = math.prod(y.shape) if hasattr(y, "shape") else operator.length_hint(y)
    if size > MOST_ROWS:
        raise ValueError(
            f"y has {size:,} values, and the limit is {MOST_ROWS:,}. "
            "Average neighbouring values and pass their counts as weights, or fit it in pieces."
        )
