"""Where a step function jumps: a probability for each place, and a short list of changes."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcart.checks import require

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PerPoint = Float[np.ndarray, " n"]
PerPlace = Float[np.ndarray, " n-1"]

_CANDIDATE = 0.02  # the least probability at which a place is considered for the list
_NEARBY = 15.0  # a place is near a change if moving the change there costs fewer nats than this


class Change(NamedTuple):
    """A jump after the point of index ``after``, or between ``earliest`` and ``latest`` at 95%."""

    after: int
    earliest: int
    latest: int
    change: float
    probability: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Jumps:
    """The jumps of f by more than ``size``. Place i lies between ``x[i]`` and ``x[i + 1]``.

    Attributes:
        rise, fall: the exact posterior probability of such a jump up, and down, at each place.
        x: the distinct values of the covariate, in order.
        y, mean: the data and the posterior mean at x.
    """

    size: float
    rise: PerPlace
    fall: PerPlace
    changes: tuple[Change, ...]
    x: np.ndarray
    y: PerPoint
    mean: PerPoint
    names: tuple[str | None, str | None] = ("x", "y")

    @property
    def probabilities(self) -> PerPlace:
        """The probability of a jump either way at each place."""
        return np.minimum(self.rise + self.fall, 1)

    @property
    def after(self) -> np.ndarray:
        """The x that each place follows."""
        return self.x[:-1]

    def table(self) -> "pd.DataFrame":
        """One row for each jump that is more likely than not, in the order of x.

        ``after`` is the last x before it, within ``earliest`` and ``latest`` at 95%. ``change`` is
        the difference between the means on its two sides. ``probability`` adds up the places that
        it could be at, and is at most 1.
        """
        import pandas as pd

        table = pd.DataFrame(list(self.changes), columns=list(Change._fields))
        ends = ("after", "earliest", "latest")
        return table.assign(**{name: self.x[table[name].to_numpy(int)] for name in ends})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the data, the posterior mean and the listed jumps, over each place's probability."""
        from jaxcart.plot.jumps import draw_jumps

        spans = [change[:3] for change in self.changes]
        curves = self.x, self.y, self.mean, self.rise, self.fall
        return draw_jumps(*curves, spans, self.size, ax, labels=self.names)

    def __repr__(self) -> str:
        count = len(self.changes)
        heading = f"{count or 'No'} probable jump{'s' * (count != 1)} of more than {self.size:.3g}"
        if not count:
            return heading
        formats = {"change": "{:+.3g}".format, "probability": "{:.2f}".format}
        rows = self.table().to_string(
            index=False, formatters=formats, float_format="{:.12g}".format, max_rows=40
        )
        return f"{heading}\n{rows}"


def require_size(size: Any) -> None:
    if np.ndim(size):
        raise ValueError(f"size must be one number. Got shape {np.shape(size)}.")
    require(size, lambda v: np.isfinite(v) & (v >= 0), "size must be finite and at least 0.")


def find_changes(
    y: PerPoint, precision: PerPoint, rise: PerPlace, fall: PerPlace, size: float
) -> tuple[Change, ...]:
    """Turn the probabilities into a list.

    Weak balance makes a tree break at many places on its way to a jump, and prefers the places
    that take few breaks to reach. So the likely places are thinned to those between levels that
    clearly differ, and each is then located by the likelihood alone, between its neighbours.
    """
    sums = _RunningSums.of(y, precision)
    cuts = np.concatenate([[0], np.flatnonzero(rise + fall > _CANDIDATE) + 1, [len(y)]])
    cuts = _thin(sums, cuts, size)
    for i in range(1, len(cuts) - 1):
        cuts[i] = cuts[i - 1] + 1 + sums.profile(*cuts[i - 1 : i + 2]).argmax()
    cuts = _thin(sums, cuts, size)

    changes = []
    for start, cut, stop in zip(cuts, cuts[1:], cuts[2:], strict=False):
        change, profile = sums.contrast(start, cut, stop)[0], sums.profile(start, cut, stop)
        profile -= profile.max()
        probability = (rise if change > 0 else fall)[start : stop - 1][profile > -_NEARBY].sum()
        if probability > 0.5:
            mass = np.cumsum(np.exp(profile))
            first, last = start + np.searchsorted(mass, np.array([0.025, 0.975]) * mass[-1])
            ends = (int(end) for end in (cut - 1, min(first, cut - 1), max(last, cut - 1)))
            changes.append(Change._make([*ends, float(change), min(float(probability), 1.0)]))
    return tuple(changes)


class _RunningSums(NamedTuple):
    weight: Float[np.ndarray, " n+1"]
    total: Float[np.ndarray, " n+1"]

    @classmethod
    def of(cls, y: PerPoint, precision: PerPoint) -> "_RunningSums":
        terms = precision, precision * (y - np.average(y, weights=precision))
        return cls(*(np.append(0, np.cumsum(term)) for term in terms))

    def contrast(self, start: Any, cut: Any, stop: Any) -> tuple[Any, Any]:
        """The mean after the cut less the mean before it, and its z². Both are 0 without data."""
        before, after = self.weight[cut] - self.weight[start], self.weight[stop] - self.weight[cut]
        empty = (before <= 0) | (after <= 0)
        before, after = np.where(empty, 1, before), np.where(empty, 1, after)
        means = np.diff(self.total[np.array(np.broadcast_arrays(start, cut, stop))], axis=0)
        change = np.where(empty, 0, means[1] / after - means[0] / before)
        return change, change**2 * before * after / (before + after)

    def profile(self, start: int, cut: int, stop: int) -> Float[np.ndarray, " places"]:
        """The log likelihood of a change in the same direction, at each place between the ends."""
        change, square = self.contrast(start, np.arange(start + 1, stop), stop)
        return np.where(change * self.contrast(start, cut, stop)[0] > 0, square / 2, 0)


def _thin(sums: _RunningSums, cuts: Int[np.ndarray, " cuts"], size: float) -> np.ndarray:
    """Drop cuts, the weakest first, until each is larger than ``size`` and beyond chance."""
    by_chance = 3 * np.log(len(sums.weight))
    while True:
        change, square = sums.contrast(cuts[:-2], cuts[1:-1], cuts[2:])
        weak = (square < by_chance) | (np.abs(change) <= size)
        if not weak.any():
            return cuts
        strength = np.pad(np.where(weak, square, np.inf), 1, constant_values=np.inf)
        weakest = (strength[1:-1] < strength[:-2]) & (strength[1:-1] <= strength[2:])
        cuts = np.delete(cuts, 1 + np.flatnonzero(weakest))
