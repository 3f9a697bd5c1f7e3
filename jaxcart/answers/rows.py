"""The observed rows with the noise that a fit found in them, and the error of any sum of them.

A weighted sum of y has no bias for the same sum of f, whatever f is. That is why slopes,
differences and averages come from the rows, and need so much less allowance than f itself.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxcart.data.columns import Column

PerRow = Float[np.ndarray, " rows"]
PerSum = Float[np.ndarray, " sums"]


class Sums(NamedTuple):
    """Estimates whose errors are ``root`` times independent N(0, 1) draws."""

    estimate: PerSum
    root: sparse.csr_array
    doubt: PerSum  # the variance's own variance, over 2: what the degrees of freedom come from

    @property
    def variance(self) -> PerSum:
        return self.root.power(2).sum(axis=1)

    @property
    def freedom(self) -> PerSum:
        return np.clip(self.variance**2 / np.maximum(self.doubt, 1e-300), 1, 1e6)

    def minus(self, other: Sums) -> Sums:
        """For independent data."""
        root = sparse.hstack([self.root, other.root], format="csr")
        return Sums(self.estimate - other.estimate, root, self.doubt + other.doubt)


class Rows(NamedTuple):
    """In the caller's units, and for a curve in the order of x. Counts are rates."""

    x: tuple[Column, ...]
    row: Int[np.ndarray, " rows"]  # among the caller's rows
    y: PerRow
    cleaned: PerRow  # y with its outliers pulled in, and what counts of them handed out
    weights: PerRow  # times any exposure or trials
    fit: PerRow
    fit_variance: PerRow
    variance: PerRow  # of the row's own noise
    outliers_count: bool = False  # toward the mean, as under skewed noise
    inflation: float = 1.0  # of the variance of a long average, by correlation
    freedom: float = np.inf  # of the variance
    groups: Int[np.ndarray, " rows"] | None = None
    loadings: Float[np.ndarray, "rows effects"] | None = None  # times a group's own N(0, 1) draws
    sizes: PerRow | float = 1.0  # the exposures or the trials

    @property
    def parameters(self) -> float:
        """The effective number that the fit spent."""
        return float(self.leverage.sum())

    @property
    def leverage(self) -> PerRow:
        return np.minimum(self.fit_variance / (self.inflation * self.total_variance), 1)

    @property
    def total_variance(self) -> PerRow:
        return self.variance + (0 if self.loadings is None else (self.loadings**2).sum(1))

    @property
    def sites(self) -> tuple[Float[np.ndarray, " sites"], Int[np.ndarray, " rows"]]:
        """The distinct values of a curve's x, and the index of each row among them."""
        x = self.x[0].values
        is_new = np.diff(x, prepend=-np.inf) > 0
        return x[is_new], is_new.cumsum() - 1

    def sums(self, shares: Any, values: PerRow | None = None, extra: Any = 0.0) -> Sums:
        """Of ``values``, which are y by default. Each row of ``shares`` gives one sum.

        ``extra`` is a further variance of each of the values.
        """
        shares = sparse.csr_array(shares)
        root = shares @ sparse.diags_array(np.sqrt(self.inflation * self.variance + extra))
        doubt = root.power(2).sum(axis=1) ** 2 / self.freedom
        if self.groups is not None and self.loadings is not None:
            place = np.arange(len(self.groups)), self.groups
            effects = [shares @ sparse.csr_array((each, place)) for each in self.loadings.T]
            root = sparse.hstack([root, *effects], format="csr")
            doubt += sum(e.power(2).sum(axis=1) for e in effects) ** 2 / self.groups.max()
        return Sums(shares @ (self.cleaned if values is None else values), root, doubt)


def shared_range(curves: Sequence[Rows]) -> Float[np.ndarray, "2"]:
    """The first and the last x at which all the curves have data."""
    first, last = np.transpose([rows.x[0].values[[0, -1]] for rows in curves])
    return np.array([first.max(), last.min()])
