"""Takes entries out of whatever holds them, so that the readers see one form only.

narwhals speaks for the data frame libraries. Plain numbers skip it, and never import pandas.
"""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import jax
import narwhals as nw
import numpy as np
from jaxtyping import Bool, Shaped
lazy import pandas as pd

NamedColumns = list[tuple[Hashable, Any]]

# Asking narwhals what these are would take longer than reading them.
_PLAIN = (np.ndarray, np.generic, jax.Array, list, tuple, int, float, str, type(None))


@dataclasses.dataclass(frozen=True)
class Entries:
    """An array of any type, and what its container said about it that NumPy cannot hold."""

    array: Shaped[np.ndarray, "*rows"]  # arbitrary where missing
    missing: Bool[np.ndarray, "*rows"]
    name: str | None = None
    time_zone: Any = None  # if there is one, the times are in UTC
    is_categorical: bool = False
    order: tuple[Any, ...] = ()  # the labels of an ordered categorical, as declared

    @property
    def present(self) -> Shaped[np.ndarray, " present"]:
        return self.array[~self.missing]

    @property
    def objects(self) -> Shaped[np.ndarray, "*rows"]:
        """The entries as Python objects, with None for a missing one."""
        present = pd.Series(self.present)  # NumPy would turn times in nanoseconds into integers
        objects = np.full(self.array.shape, None)
        objects[~self.missing] = (
            present.dt.tz_localize("UTC") if self.time_zone else present
        ).to_numpy(object)
        return objects

    def columns(self, count: int) -> list[Entries]:
        """Split the entries, taken row by row, into this many columns."""
        pairs = zip(self.array.reshape(-1, count).T, self.missing.reshape(-1, count).T, strict=True)
        return [dataclasses.replace(self, array=array, missing=gaps) for array, gaps in pairs]


def unwrap(values: Any, argument: str) -> Entries:
    """The entries of a scalar, list, array, series or table. Masked and null ones are missing."""
    if columns := named_columns(values, argument):
        return _from_table(columns, argument)
    if isinstance(values, _PLAIN):
        return _from_array(values, argument)
    native = _known_to_narwhals(values)
    read = _from_series if nw.dependencies.is_into_series(native) else _from_array
    name = getattr(values, "name", None)  # polars spells "no name" as ""
    return dataclasses.replace(
        read(native, argument), name=None if name in (None, "") else str(name)
    )


def named_columns(values: Any, argument: str) -> NamedColumns | None:
    """The columns of a data frame, a mapping or a structured array. None for anything else."""
    if isinstance(values, _PLAIN):
        fields = getattr(getattr(values, "dtype", None), "names", None)
        return fields and [(field, values[field]) for field in fields]  # type: ignore
    # narwhals refuses a repeated name, which is harmless in an image or among unused columns.
    if isinstance(values, Mapping) or nw.dependencies.is_pandas_dataframe(values):
        return list(values.items())
    frame = nw.from_native(_known_to_narwhals(values), pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        return [(column.name, column.to_native()) for column in frame.iter_columns()]
    return None


def labelled_row(values: Any, names: list[str]) -> NamedColumns | None:
    """The entries of a named tuple, or of a pandas Series that is a row of these columns."""
    if hasattr(values, "_asdict"):
        return list(values._asdict().items())
    if not nw.dependencies.is_pandas_series(values):
        return None
    labels = values.index
    if len(names) == 1:  # then a Series is usually many points, and its labels name rows
        is_row = labels.dtype.kind == "O" and names[0] in labels and values.name != names[0]
    else:  # a default index only counts the entries, unless the columns were numbered too
        is_row = list(labels) != list(range(len(labels))) or set(names) <= set(map(str, labels))
    return list(values.items()) if is_row else None


def _known_to_narwhals(values: Any) -> Any:
    """Convert the objects of pandas and pyarrow that narwhals does not take."""
    pd, pa = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()  # None unless imported
    if pd and isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if pa and isinstance(values, pa.Array | pa.RecordBatch):
        return pa.chunked_array([values]) if isinstance(values, pa.Array) else pa.table(values)
    return values.as_py() if pa and isinstance(values, pa.Scalar) else values


def _from_array(values: Any, argument: str) -> Entries:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{argument} is ragged. Give every row the same length.") from error
    if isinstance(values, list | tuple):
        if np.ma.MaskedArray in map(type, values):
            values = np.ma.stack(values)
        elif array.dtype.kind in "US":  # NumPy has spelled out any number or NaN among the text
            array = np.asarray(values, dtype=object)
    if array.dtype == object:
        if array.ndim == 0 and not pd.api.types.is_scalar(array.item()):
            raise TypeError(f"{argument} is a {type(values).__name__}. Give a list or an array.")
        missing = pd.isna(array)
    else:
        missing = array != array  # NaN and NaT
    if isinstance(values, np.ma.MaskedArray):
        missing = missing | values.mask
    return Entries(array, np.asarray(missing))


def _from_series(native: Any, argument: str) -> Entries:
    series = nw.from_native(native, series_only=True)
    # With its nulls left in, an integer column would be rounded to floats, and pyarrow would give
    # a null in a dictionary some other row's label.
    present = series.drop_nulls().to_numpy()
    array = np.ma.array(np.zeros((len(series), *present.shape[1:]), present.dtype), mask=True)
    array[~series.is_null().to_numpy()] = present
    return dataclasses.replace(
        _from_array(array, argument),
        time_zone=getattr(series.dtype, "time_zone", None),
        is_categorical=series.dtype in (nw.Categorical, nw.Enum),
        order=_declared_order(series),
    )


def _declared_order(series: nw.Series[Any]) -> tuple[Any, ...]:
    if isinstance(series.dtype, nw.Enum):
        return tuple(series.dtype.categories)
    # narwhals does not list the labels of an Arrow dictionary, which pandas may hold too.
    native = series.to_native()
    is_arrow = series.implementation.is_pyarrow()
    arrow_type = native.type if is_arrow else getattr(native.dtype, "pyarrow_dtype", None)
    if not getattr(arrow_type, "ordered", False):
        return ()
    chunks = _known_to_narwhals(series.to_arrow())
    return tuple(chunks.combine_chunks().dictionary.to_pylist())


def _from_table(columns: NamedColumns, argument: str) -> Entries:
    parts = [unwrap(values, f"{argument}[{name!r}]") for name, values in columns]
    if len({part.array.shape for part in parts}) > 1:
        raise ValueError(f"{argument} is ragged. Give every column the same length.")
    numeric = all(part.array.dtype.kind in "biuf" for part in parts)
    return Entries(
        np.stack([part.array if numeric else part.objects for part in parts], axis=-1),
        np.stack([part.missing for part in parts], axis=-1),
        name=str(columns[0][0]) if len(columns) == 1 else None,
    )
