"""The candidate cuts of a table's columns, fixed once on the host in float64."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8

from jaxcart.data.columns import Column
from jaxcart.trees.rules import NUM_BINS, NUM_CUTS, RuleSpace

MOST_CATEGORIES = NUM_BINS


@dataclasses.dataclass(frozen=True, eq=False)
class Binning:
    """Turns covariates into bins. A value's bin is the number of cuts below it."""

    cuts: Float[np.ndarray, "variables cuts"]
    num_categories: tuple[int, ...]  # 0 for an ordered variable

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Binning:
        """Cuts evenly spaced in the rank of each column's distinct values.

        A column with few values has several cuts in each gap, so predictions in a gap average over
        where the jump may lie. A categorical column holds the codes 0, 1, ..., and keeps them.
        """
        cuts = np.stack([_cuts(column) for column in columns])
        return cls(cuts, tuple(len(column.categories) for column in columns))

    @property
    def space(self) -> RuleSpace:
        return RuleSpace.of(self.num_categories)

    def bins(self, columns: Sequence[Column]) -> UInt8[np.ndarray, "rows variables"]:
        pairs = zip(self.cuts, columns, strict=True)
        return np.stack([cuts.searchsorted(c.values).astype(np.uint8) for cuts, c in pairs], -1)


def _cuts(column: Column) -> Float[np.ndarray, " cuts"]:
    if len(column.categories) > MOST_CATEGORIES:
        raise ValueError(
            f"x[{column.name!r}] has {len(column.categories):,} categories, and the limit is "
            f"{MOST_CATEGORIES}. Merge the rare ones, or drop it if it is an identifier."
        )
    if column.categories:
        return np.arange(NUM_CUTS) + 0.5
    distinct = np.unique(column.values)
    if len(distinct) == 1:
        return np.full(NUM_CUTS, np.inf)  # the data say nothing of other values
    rank = (np.arange(NUM_CUTS) + 0.5) * (len(distinct) - 1) / NUM_CUTS
    below, share = distinct[rank.astype(int)], rank % 1
    above = distinct[rank.astype(int) + 1]
    # Rounding must not carry a cut onto the value above, which it would then fail to separate.
    return np.clip((1 - share) * below + share * above, below, np.nextafter(above, below))
