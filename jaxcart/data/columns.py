"""Turns a column as users hold it into float64, or says what is wrong with it.

pandas is imported only for input that is not already plain numbers.
"""

import dataclasses
from collections.abc import Sequence, Sized
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
lazy import pandas as pd

from jaxcart.checks import require
from jaxcart.data.alignment import require_aligned
from jaxcart.data.containers import Entries, labelled_row, named_columns, unwrap

Kind = Literal["numbers", "dates", "durations", "categories", "ordered"]
_EPOCH = np.datetime64(0, "s")
_SECOND = np.timedelta64(1, "s")
_DAY = 86_400.0
_REPEATED_NAME = "x has two columns of the same name. Rename or drop one."


@dataclasses.dataclass(frozen=True)
class Column:
    """One variable, with times in seconds.

    A category is its index in ``categories``. An ordered label is its index in ``labels``, and
    models treat that as a number.
    """

    values: Float[np.ndarray, "*rows"]
    name: str | None = None
    kind: Kind = "numbers"
    categories: tuple[Any, ...] = ()
    time_zone: Any = None  # if there is one, the times are in UTC
    labels: tuple[Any, ...] = ()
    takes_blanks: bool = False  # whether NaN may stand for a missing value

    @property
    def shown(self) -> Any:
        """The values as a plot's axis should show them.

        Ordered labels come as text in a ``pandas.Categorical``, which sorts in the declared order.
        """
        if self.kind == "dates":
            return _EPOCH + np.round(self.values * 1e6).astype("timedelta64[us]")
        if self.kind == "ordered":
            texts = [str(label) for label in self.labels]
            return pd.Categorical.from_codes(self._codes, texts, ordered=True)
        return self.values

    @property
    def as_given(self) -> Any:
        """The values as a data frame should hold them: labels, or times in the caller's zone."""
        if known := self.categories or self.labels:
            return pd.Categorical.from_codes(self._codes, known, bool(self.labels))
        if self.kind == "durations":
            return pd.to_timedelta(self.values, "s")
        if self.time_zone:
            return pd.DatetimeIndex(self.shown, tz="UTC").tz_convert(self.time_zone)
        return self.shown

    @property
    def _codes(self) -> Int[np.ndarray, "*rows"]:
        return np.nan_to_num(self.values, nan=-1).astype(int)

    @property
    def unit(self) -> float:
        """The step of x that a slope or an integral refers to: a day, if x holds times."""
        return _DAY if self.kind in ("dates", "durations") else 1.0

    def with_values(self, values: Float[np.ndarray, "*points"]) -> Column:
        return dataclasses.replace(self, values=values)


def read_length(length: Any, along: Column, argument: str) -> float:
    """A distance along a covariate. For times it is a duration, or a number of days."""
    if isinstance(length, str) and along.unit > 1:
        length = pd.Timedelta(length)
    column = read_column(length, argument)
    if column.kind != "numbers" and (column.kind != "durations" or along.unit == 1):
        raise TypeError(f"{argument} must be a length along x, which holds {along.kind}.")
    message = f"{argument} must be one positive length."
    require(column.values, lambda v: v.ndim == 0 and 0 < v < np.inf, message)
    return float(column.values) * along.unit / column.unit


def read_places(places: Any, along: Column, argument: str) -> Float[np.ndarray, " places"]:
    """Values of a covariate, on its scale."""
    return _like(unwrap(places, argument), along, argument).values.ravel()


def read_column(values: Any, argument: str) -> Column:
    """Read numbers, dates or durations of any shape. Missing entries become NaN."""
    return _measured(unwrap(values, argument), argument)


def read_numbers(values: Any, argument: str) -> Column:
    """Read a column that must hold numbers."""
    advice = f' If it names two outcomes, compare it with one, as in {argument} == "yes".'
    column = _measured(unwrap(values, argument), argument, advice * (argument == "y"))
    if column.kind != "numbers":
        raise TypeError(f"{argument} holds {column.kind}. Convert it to numbers.")
    return column


def read_covariates(x: Any, takes_blanks: bool = False) -> tuple[Column, ...]:
    """Read x of shape (n,) or (n, d). In a table of several columns, text is categorical."""
    table = named_columns(x, "x")
    if table is None:
        whole = _covariate(unwrap(x, "x"), "x", alone=True)
        if whole.values.ndim not in (1, 2):
            raise ValueError(f"x must have shape (n,) or (n, d). Got {whole.values.shape}.")
        parts = np.atleast_2d(whole.values.T)
        name = whole.name if len(parts) == 1 else None
        columns = [dataclasses.replace(whole, values=part, name=name) for part in parts]
    else:
        if len({str(key) for key, _ in table}) < len(table):
            raise ValueError(_REPEATED_NAME)
        require_aligned(x=x)
        columns = []
        for key, values in table:
            argument = f"x[{key!r}]"
            column = _covariate(unwrap(values, argument), argument, alone=len(table) == 1)
            columns.append(dataclasses.replace(column, name=str(key)))
    if not columns:
        raise ValueError("x has no columns. Give at least one covariate.")
    return checked(_of_one_length(columns), takes_blanks)


def checked(columns: Sequence[Column], takes_blanks: bool) -> tuple[Column, ...]:
    """The columns for a model that takes blanks, or for one that does not."""
    return tuple(
        _finite(dataclasses.replace(column, takes_blanks=takes_blanks), _argument(column))
        for column in columns
    )


def read_new_covariates(x: Any, training: Sequence[Column]) -> tuple[Column, ...]:
    """Read points to predict at, in the training columns' order, units and category codes.

    If the fitted columns have names and x has labels, they are matched and any others ignored.
    Otherwise x is read by position.
    """
    require_aligned(x=x)
    names = [column.name for column in training if column.name is not None]
    picked = _by_name(x, names) if len(names) == len(training) else None
    if picked is None:
        parts = _by_position(unwrap(x, "x"), len(training))
    else:
        parts = [unwrap(part, f"x[{name!r}]") for part, name in zip(picked, names, strict=True)]
    pairs = zip(parts, training, strict=True)
    return _of_one_length([_like(part, like, _argument(like)) for part, like in pairs])


def is_one_point(x: Any) -> bool:
    """Whether x is a scalar number, date or label, and not a collection of any size."""
    is_collection = isinstance(x, Sized) and not isinstance(x, str | bytes)
    return x is not None and getattr(x, "ndim", int(is_collection)) == 0


def factorize(
    labels: Shaped[np.ndarray, " rows"],
) -> tuple[Shaped[np.ndarray, " distinct"], Int[np.ndarray, " rows"]]:
    """The distinct labels in sorted order, and the index of each row among them."""
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    # pandas sorts only the distinct objects, and can sort numbers among text.
    return pd.factorize(labels, sort=True)[::-1]


def _by_name(x: Any, names: list[str]) -> list[Any] | None:
    """The parts of x that bear these names, or None if x is not labelled by column."""
    if isinstance(x, list) and x and _by_name(x[0], names):
        rows = (_by_name(row, names) or row for row in x)
        return [list(column) for column in zip(*rows, strict=True)]
    given = named_columns(x, "x") or labelled_row(x, names)
    if given is None:
        return None
    wanted = [(str(key), values) for key, values in given if str(key) in names]
    found = dict(wanted)
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"x lacks the columns {missing}, which the fit used. Add them.")
    if len(found) < len(wanted):
        raise ValueError(_REPEATED_NAME)
    return [found[name] for name in names]


def _by_position(entries: Entries, count: int) -> list[Entries]:
    shape = entries.array.shape
    is_flat = len(shape) < 2 and (count == 1 or shape == (count,))
    if not is_flat and shape[1:] != (count,):
        raise ValueError(f"x must have {count} column(s). Got shape {shape}.")
    return entries.columns(count)


def _of_one_length(columns: Sequence[Column]) -> tuple[Column, ...]:
    """The columns of a dict may differ in shape. A scalar among them holds for every row."""
    shapes = {column.values.shape for column in columns} - {()} or {(1,)}
    if len(shapes) > 1 or len(shape := shapes.pop()) > 1:
        got = {column.name: column.values.shape for column in columns}
        raise ValueError(f"x has columns of shapes {got}. Give each one value for each row.")
    return tuple(
        column
        if column.values.ndim
        else dataclasses.replace(column, values=np.full(shape, column.values))
        for column in columns
    )


def _argument(column: Column) -> str:
    return "x" if column.name is None else f"x[{column.name!r}]"


def _finite(column: Column, argument: str) -> Column:
    remedy = "must have no missing or infinite values: drop or fill those rows."
    require(column.values, lambda v: ~np.isinf(v), f"{argument} {remedy}")
    if not column.takes_blanks:
        require(column.values, np.isfinite, f"{argument} {remedy} Only a Forest takes blanks.")
    return column


def _covariate(entries: Entries, argument: str, *, alone: bool) -> Column:
    if alone and entries.order:
        return Column(_codes(entries, entries.order), entries.name, "ordered", labels=entries.order)
    if not alone and (entries.is_categorical or _is_mostly_text(entries)):
        categories = tuple(factorize(entries.objects[~entries.missing])[0])
        return Column(_codes(entries, categories), entries.name, "categories", categories)
    advice = " If it holds labels in an order, make it an ordered categorical." if alone else ""
    return _measured(entries, argument, advice)


def _like(entries: Entries, like: Column, argument: str) -> Column:
    if like.categories and like.takes_blanks:  # a new label is no blank, and gets a code of its own
        labels = tuple(dict.fromkeys([*like.categories, *entries.objects[~entries.missing]]))
        like = dataclasses.replace(like, categories=labels)
    if known := like.categories or like.labels:
        codes = _codes(entries, known)
        message = f"{argument} must hold categories that the fit saw."
        require(entries.objects, lambda _: ~np.isnan(codes) | like.takes_blanks, message)
        return dataclasses.replace(like, values=codes)
    if like.takes_blanks and entries.missing.all():  # blanks alone have no kind
        return like.with_values(np.full(entries.array.shape, np.nan))
    if like.kind == "dates" and pd.api.types.infer_dtype(entries.present) == "string":
        entries = _dated(entries, like, argument)
    column = _measured(entries, argument)
    column = dataclasses.replace(column, name=like.name, takes_blanks=like.takes_blanks)
    _finite(column, argument)
    if column.kind != like.kind:
        raise TypeError(f"{argument} holds {column.kind}, but the fit used {like.kind}.")
    if bool(column.time_zone) != bool(like.time_zone):
        raise TypeError(
            f"{argument} and the fitted dates must both have a time zone, or neither. "
            "Use tz_localize. In polars it is replace_time_zone, and in pyarrow assume_timezone."
        )
    return column


def _dated(entries: Entries, like: Column, argument: str) -> Entries:
    """Text with the year first, as no other order is sure. It is in the data's zone by default."""
    texts = np.where(entries.missing, None, entries.objects).ravel()
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce")
    message = f"{argument} holds text that is not a date such as 2020-01-31."
    _require_of_present(entries, dates.notna()[~entries.missing.ravel()], message)
    found = unwrap(dates if dates.tz else dates.tz_localize(like.time_zone), argument)
    array = found.array.reshape(entries.array.shape)
    return dataclasses.replace(found, array=array, missing=entries.missing)


def _codes(entries: Entries, labels: tuple[Any, ...]) -> Float[np.ndarray, "*rows"]:
    """The index of each entry among the labels, or NaN."""
    code = {label: index for index, label in enumerate(labels)}
    codes = [code.get(entry, np.nan) for entry in entries.objects.flat]
    return np.array(codes, dtype=np.float64).reshape(entries.array.shape)


def _measured(entries: Entries, argument: str, advice: str = "") -> Column:
    """Entries that lie on a line. ``advice`` is added to the error for text."""
    present, time_zone = entries.present, entries.time_zone
    if present.dtype.kind in "OUST":
        objects, present = present, _parsed(present)
        message = f"{argument} holds text. Convert it with pandas.to_numeric or pandas.to_datetime."
        _require_of_present(entries, ~np.isnan(present), message + advice)
        if present.dtype.kind == "M":
            zoned = np.array([getattr(time, "tzinfo", None) is not None for time in objects])
            message = f"{argument} mixes dates with and without a time zone. Give them all one."
            _require_of_present(entries, zoned == zoned[0], message)
            time_zone = getattr(objects[0], "tzinfo", None)

    kind: Kind
    match present.dtype.kind:
        case "c":
            raise TypeError(f"{argument} is complex. Fit its real and imaginary parts separately.")
        case "M":
            numbers, kind = (present - _EPOCH) / _SECOND, "dates"
        case "m":
            numbers, kind = present / _SECOND, "durations"
        case _:
            numbers, kind = present.astype(np.float64, copy=False), "numbers"
    if present.dtype.kind in "iuM":
        _require_distinct(present, numbers, argument)
    values = np.full(entries.array.shape, np.nan)
    values[~entries.missing] = numbers
    return Column(values, entries.name, kind, time_zone=time_zone)


def _parsed(objects: Shaped[np.ndarray, " present"]) -> Shaped[np.ndarray, " present"]:
    """Objects or text as NumPy's own times or numbers, with NaN for what is neither."""
    series = pd.Series(objects, dtype=object)
    match pd.api.types.infer_dtype(series):
        case "period":
            return pd.PeriodIndex(series).to_timestamp().to_numpy()
        case "date" | "datetime" | "datetime64":
            return pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
        case "timedelta" | "timedelta64":
            return pd.to_timedelta(series).to_numpy()
        case _:
            return pd.to_numeric(series, errors="coerce").to_numpy()


def _is_mostly_text(entries: Entries) -> bool:
    """A few words among numbers are stray entries, not categories."""
    if entries.array.dtype.kind not in "OUST":
        return False
    parsed = _parsed(entries.present)
    return bool(2 * np.isnan(parsed).sum() > len(parsed))


def _require_of_present(entries: Entries, fine: Bool[np.ndarray, " present"], message: str) -> None:
    everywhere = np.ones(entries.array.shape, dtype=bool)
    everywhere[~entries.missing] = fine
    require(entries.array, lambda _: everywhere, message)


def _require_distinct(
    original: Shaped[np.ndarray, " present"], numbers: Float[np.ndarray, " present"], argument: str
) -> None:
    """Refuse integers or times whose whole range is a few steps of float64."""
    is_narrow = numbers.size and np.ptp(numbers) < numbers.size * np.spacing(np.abs(numbers).max())
    if is_narrow and len(np.unique(numbers)) < len(np.unique(original)):
        raise ValueError(
            f"{argument} varies too little for its size to survive as floats. Subtract its first "
            "value everywhere."
        )
