"""Puts a table's columns on one scale for soft trees, fixed once on the host in float64."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxcart.data.columns import Column
from jaxcart.trees.rules import NUM_CUTS, RuleSpace

# Quantiles that are close together in the tails, so that a far value crowds few others.
_KNOTS = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_MOST_CROWDING = 0.25  # how far a value's place may be from its rank, both as shares


@dataclasses.dataclass(frozen=True, eq=False)
class _Variable:
    column: int
    knots: Float[np.ndarray, " knots"]  # values of the column
    places: Float[np.ndarray, " knots"]  # their positions
    blank: float  # the position of a missing value: NaN if the fit saw none
    num_categories: int = 0

    def positions(self, values: np.ndarray) -> np.ndarray:
        found = np.interp(np.nan_to_num(values), self.knots, self.places)
        if self.num_categories:
            found = np.where(np.isin(values, self.knots), found, np.nan)
        return np.where(np.isnan(values), self.blank, found)


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    """Turns columns into the positions of variables, or NaN where the fit saw no such value.

    A numeric column with blanks gets its median there, and a second variable that marks them.
    """

    variables: tuple[_Variable, ...]

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Scaling:
        return cls(tuple(v for pair in enumerate(columns) for v in _variables(*pair)))

    @property
    def num_categories(self) -> tuple[int, ...]:
        return tuple(variable.num_categories for variable in self.variables)

    @property
    def space(self) -> RuleSpace:
        return RuleSpace.of(self.num_categories)

    def bins(self, columns: Sequence[Column]) -> Float[np.ndarray, "rows variables"]:
        return np.stack([v.positions(columns[v.column].values) for v in self.variables], axis=-1)


def _variables(index: int, column: Column) -> list[_Variable]:
    is_blank = np.isnan(column.values)
    distinct = np.unique(column.values[~is_blank])
    if not len(distinct):
        return [_Variable(index, np.zeros(1), np.zeros(1), 0.0)]
    if column.categories:
        # The commonest come first, and any that a rule has no room for share the last code.
        counts = np.unique_counts(np.nan_to_num(column.values, nan=np.inf)).counts
        ranks = np.argsort(np.argsort(-counts, kind="stable")).clip(max=NUM_CUTS)
        blank = ranks[-1] if is_blank.any() else np.nan
        return [_Variable(index, distinct, ranks[: len(distinct)], blank, int(ranks.max()) + 1)]

    # A column keeps its own scale, in which a line is a line, unless that would crowd its values.
    knots = np.quantile(distinct, _KNOTS)
    linear = (knots - knots[0]) / (np.ptp(knots) or 1)
    share = _MOST_CROWDING / max(np.abs(linear - _KNOTS).max(), _MOST_CROWDING)
    places = NUM_CUTS * (share * linear + (1 - share) * _KNOTS) * (len(distinct) > 1)
    if not is_blank.any():
        return [_Variable(index, knots, places, np.nan)]
    median = np.interp(np.median(column.values[~is_blank]), knots, places)
    return [
        _Variable(index, knots, places, median),
        _Variable(index, np.zeros(1), np.zeros(1), NUM_CUTS),
    ]
