"""Turns a column as users hold it into float64, or says what is wrong with it.

pandas is imported only for input that is not already plain numbers.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxcart.checks import require

Kind = Literal["numbers", "dates", "durations", "categories"]
_EPOCH = np.datetime64(0, "s")
_SECOND = np.timedelta64(1, "s")


@dataclasses.dataclass(frozen=True)
class Column:
    """One variable. Times are in seconds, and a category is its index in ``categories``."""

    values: Float[np.ndarray, "*rows"]
    name: str | None = None
    kind: Kind = "numbers"
    categories: tuple[Any, ...] = ()
    has_time_zone: bool = False  # if so, the times are in UTC

    @property
    def shown(self) -> np.ndarray:
        """The values as a plot's axis should show them."""
        if self.kind != "dates":
            return self.values
        return _EPOCH + np.round(self.values * 1e6).astype("timedelta64[us]")


def read_column(values: Any, argument: str, *, allow_categories: bool = False) -> Column:
    """Read an array of any shape. Missing entries become NaN."""
    name = getattr(values, "name", None)
    name = None if name is None else str(name)
    if allow_categories and str(getattr(values, "dtype", "")) == "category":
        return _categories(np.asarray(values, dtype=object), name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{argument} is ragged. Give every row the same length.") from error

    kind: Kind = "numbers"
    if array.dtype.kind == "c":
        raise TypeError(f"{argument} is complex. Fit its real and imaginary parts separately.")
    if array.dtype.kind == "M":
        numbers, kind = (array - _EPOCH) / _SECOND, "dates"
    elif array.dtype.kind == "m":
        numbers, kind = array / _SECOND, "durations"
    elif array.dtype.kind in "OUST":
        return _read_objects(array, name, argument, allow_categories)
    else:
        numbers = array.astype(np.float64)
    if array.dtype.kind in "iuM":
        _require_distinct(array, numbers, argument)
    if np.ma.isMaskedArray(values):
        numbers = np.where(values.mask, np.nan, numbers)
    return Column(np.asarray(numbers), name, kind)


def read_numbers(values: Any, argument: str) -> Column:
    """Read a column that must hold numbers."""
    column = read_column(values, argument)
    if column.kind != "numbers":
        raise TypeError(f"{argument} holds {column.kind}. Convert it to numbers.")
    return column


def read_covariates(x: Any) -> tuple[Column, ...]:
    """Read x of shape (n,) or (n, d). In a data frame of several columns, text is categorical."""
    if hasattr(x, "columns"):
        if len(set(x.columns)) < len(x.columns):
            raise ValueError("x has two columns of the same name. Rename or drop one.")
        several = len(x.columns) > 1
        columns = [read_column(x[c], f"x[{c!r}]", allow_categories=several) for c in x.columns]
    else:
        whole = read_column(x, "x")
        if whole.values.ndim not in (1, 2):
            raise ValueError(f"x must have shape (n,) or (n, d). Got {whole.values.shape}.")
        columns = [dataclasses.replace(whole, values=v) for v in np.atleast_2d(whole.values.T)]
    if not columns:
        raise ValueError("x has no columns. Give at least one covariate.")
    _require_finite(columns)
    return tuple(columns)


def read_new_covariates(x: Any, training: Sequence[Column]) -> tuple[Column, ...]:
    """Read points to predict at, in the training columns' order, units and category codes."""
    names = [column.name for column in training]
    if hasattr(x, "columns") and None not in names:
        given = {str(name): x[name] for name in x.columns}
        if missing := [name for name in names if name not in given]:
            raise ValueError(f"x lacks the columns {missing}, which the fit used. Add them.")
        raw = [given[str(name)] for name in names]
    else:
        has_categories = any(column.categories for column in training)
        array = np.asarray(x, dtype=object if has_categories else None)
        if array.ndim < 2:
            array = array.reshape(-1, 1) if len(training) == 1 else array.reshape(1, -1)
        if array.ndim > 2 or array.shape[1] != len(training):
            raise ValueError(f"x must have {len(training)} column(s). Got shape {np.shape(x)}.")
        raw = list(array.T)
    columns = [_read_like(values, like) for values, like in zip(raw, training, strict=True)]
    _require_finite(columns)
    return tuple(columns)


def _require_distinct(original: np.ndarray, numbers: np.ndarray, argument: str) -> None:
    """Refuse integers or times whose whole range is a few steps of float64."""
    present = ~np.isnan(numbers)
    original, numbers = original[present], numbers[present]
    is_narrow = numbers.size and np.ptp(numbers) < numbers.size * np.spacing(np.abs(numbers).max())
    if is_narrow and len(np.unique(numbers)) < len(np.unique(original)):
        raise ValueError(
            f"{argument} varies too little for its size to survive as floats. Subtract its first "
            "value everywhere."
        )


def _argument(column: Column) -> str:
    return "x" if column.name is None else f"x[{column.name!r}]"


def _require_finite(columns: Sequence[Column]) -> None:
    for column in columns:
        remedy = "must have no missing or infinite values: drop or fill those rows."
        require(column.values, np.isfinite, f"{_argument(column)} {remedy}")


def _read_like(values: Any, like: Column) -> Column:
    argument = _argument(like)
    if like.kind == "categories":
        import pandas as pd

        labels = np.asarray(values, dtype=object)
        codes = pd.Index(like.categories, dtype=object).get_indexer(labels)
        require(labels, lambda _: codes >= 0, f"{argument} must hold categories that the fit saw.")
        return dataclasses.replace(like, values=codes.astype(np.float64))
    column = read_column(values, argument)
    if column.kind != like.kind:
        raise TypeError(f"{argument} holds {column.kind}, but the fit used {like.kind}.")
    if column.has_time_zone != like.has_time_zone:
        raise TypeError(
            f"{argument} and the fitted dates must both have a time zone, or neither. "
            "Use tz_localize."
        )
    return dataclasses.replace(column, name=like.name)


def _categories(labels: np.ndarray, name: str | None) -> Column:
    import pandas as pd

    codes, categories = pd.factorize(labels, sort=True)
    return Column(np.where(codes < 0, np.nan, codes), name, "categories", tuple(categories))


def _read_objects(
    array: np.ndarray, name: str | None, argument: str, allow_categories: bool
) -> Column:
    import pandas as pd

    entries = pd.Series(array.ravel(), dtype=object)
    inferred = pd.api.types.infer_dtype(entries, skipna=True)
    if inferred == "period":
        times = pd.PeriodIndex(entries).to_timestamp()
    elif inferred in ("date", "datetime", "datetime64"):
        times = pd.to_datetime(entries, utc=True).dt.tz_localize(None)
    elif inferred in ("timedelta", "timedelta64"):
        times = pd.to_timedelta(entries)
    else:
        present = entries.notna().to_numpy()
        numbers = pd.to_numeric(entries.where(present, np.nan), errors="coerce").to_numpy(float)
        unreadable = present & np.isnan(numbers)
        # A few words among numbers are stray entries, not categories.
        if allow_categories and 2 * unreadable.sum() > present.sum():
            return _categories(entries.to_numpy(), name)
        require(
            array,
            lambda _: ~unreadable.reshape(array.shape),
            f"{argument} holds text. Convert it with pandas.to_numeric or pandas.to_datetime.",
        )
        return Column(numbers.reshape(array.shape), name)
    column = read_column(times.to_numpy().reshape(array.shape), argument)
    has_time_zone = any(getattr(time, "tzinfo", None) for time in entries.dropna()[:1])
    return dataclasses.replace(column, name=name, has_time_zone=has_time_zone)
