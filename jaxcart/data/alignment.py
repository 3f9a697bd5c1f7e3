"""Arguments pair up by position. This refuses those whose labels say that they should not."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
lazy import pandas as pd

from jaxcart.data.containers import named_columns


def require_aligned(**arguments: Any) -> None:
    """Refuse two arguments that hold the same label at different positions.

    Indexes that share no label, such as dates and row numbers, say nothing against the positions.
    There is one exception. The default index 0, 1, 2, ... may merely count the rows, so it also
    pairs with any increasing index, such as the one that a filter leaves.

    The rule holds for the pandas index of each argument and of each column in a dict, and for the
    column names of tables of the same width.
    """
    indexes: dict[str, Any] = {}
    headers: dict[str, list[Hashable]] = {}
    for argument, values in arguments.items():
        parts = {argument: values}
        if columns := named_columns(values, argument):
            headers[argument] = [name for name, _ in columns]
            if not nw.dependencies.is_pandas_dataframe(values):
                parts = {f"{argument}[{name!r}]": column for name, column in columns}
        for name, part in parts.items():
            index = _index(part)
            if index is not None and not any(map(index.equals, indexes.values())):
                indexes[name] = index

    for axis, what, labels in (("Row", "index labels", indexes), ("Column", "columns", headers)):
        for (a, first), (b, second) in itertools.combinations(labels.items(), 2):
            if (place := _first_conflict(first, second)) is not None:
                raise ValueError(
                    f"{a} and {b} have the same {what} in different orders. "
                    "Align them, or pass .to_numpy() to pair them by position. "
                    f"{axis} {place} is labelled {first[place]} in {a} and {second[place]} in {b}."
                )


def _index(values: Any) -> Any:
    pd = nw.dependencies.get_pandas()  # None unless imported
    return values.index if pd and isinstance(values, pd.Series | pd.DataFrame) else None


def _first_conflict(first: Sequence[Hashable], second: Sequence[Hashable]) -> int | None:
    if len(first) != len(second):
        return None  # the readers say so, in terms of shapes
    a, b = (pd.Index(labels).to_flat_index() for labels in (first, second))
    default = pd.RangeIndex(len(a))
    if any(p.equals(default) and q.is_monotonic_increasing for p, q in ((a, b), (b, a))):
        return None
    # Codes can be compared whatever the types of the labels.
    in_a, in_b = np.split(a.append(b).factorize()[0], 2)
    conflicts = (in_a != in_b) & (np.isin(in_a, in_b) | np.isin(in_b, in_a))
    return int(conflicts.argmax()) if conflicts.any() else None
