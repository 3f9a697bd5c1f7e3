"""A list of changes, as a data frame and as a plot."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from jaxcart.checks import require
from jaxcart.data.columns import Column
lazy from jaxcart.plot.changes import draw_changes


class Change(NamedTuple):
    """A change after the site of index ``after``, or between ``earliest`` and ``latest``."""

    after: int
    earliest: int
    latest: int
    kind: str
    change: float
    lower: float
    upper: float
    probability: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Changes:
    """The changes that are more likely than not, in the order of x.

    Attributes:
        y, mean: the data and the fit's mean at each distinct x.
    """

    changes: tuple[Change, ...]
    sites: Column
    y: Float[np.ndarray, " sites"]
    mean: Float[np.ndarray, " sites"]
    y_name: str | None
    noun: str  # what the rows are called

    @property
    def x(self) -> Any:
        """The distinct values of the covariate, in order."""
        return self.sites.shown

    def table(self) -> pd.DataFrame:
        """A row for each change.

        ``after`` is the last x before it, within ``earliest`` and ``latest``. ``kind`` says what
        changes: the "level" of f, its "slope", or the noise's "scale", which is its sd. ``change``
        is the new value less the old, within ``lower`` and ``upper``.
        """
        table = pd.DataFrame(list(self.changes), columns=list(Change._fields))
        places = {
            name: self.sites.with_values(self.sites.values[table[name].to_numpy(int)]).as_given
            for name in Change._fields[:3]
        }
        return table.assign(**places).astype(dict.fromkeys(Change._fields[4:], float))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the data, the fit's mean, and each change with the stretch in which it lies."""
        spans = [change[:4] for change in self.changes]
        return draw_changes(self.x, self.y, self.mean, spans, (self.sites.name, self.y_name), ax)

    def __repr__(self) -> str:
        count = len(self.changes)
        heading = f"{count or 'No'} {self.noun.format('s' * (count != 1))}"
        if not count:
            return heading
        formats = dict.fromkeys(["change", "lower", "upper"], "{:+.3g}".format)
        rows = self.table().to_string(
            index=False,
            formatters=formats | {"probability": "{:.2f}".format},
            float_format="{:.12g}".format,
            max_rows=40,
        )
        return f"{heading}\n{rows}"

    def jumps(self, size: float | None = None) -> Changes:
        """The changes of level alone, and only those of more than ``size`` if it is given."""
        if size is not None:
            require_size(size)
        kept = (c for c in self.changes if c.kind == "level" and abs(c.change) > (size or 0))
        noun = "probable jump{}" + ("" if size is None else f" of more than {size:.3g}")
        return dataclasses.replace(self, changes=tuple(kept), noun=noun)


def require_size(size: Any) -> None:
    if np.ndim(size):
        raise ValueError(f"size must be one number. Got shape {np.shape(size)}.")
    require(size, lambda v: np.isfinite(v) & (v >= 0), "size must be finite and at least 0.")
