"""The prior under which changes are weighed: a smooth trend, a few changes, and noise.

The trend is flat, a line or a cubic spline of any stiffness. The noise is independent,
autoregressive or a sum of the two, and its scale is summed out. So a change is listed only if
neither a smooth trend nor a run of noise explains it as well. y has sd 1, and x spans 0 to 1.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special, stats

from jaxcart.changes import kalman
from jaxcart.changes.curve import PerSite, Starts
from jaxcart.changes.kalman import Pass, Settings, Steps

JUMP, BEND, BOTH = range(3)
Edits = Mapping[int, int]  # the kind of change on the step to each of some sites
Hypotheses = Int[np.ndarray, " lanes"]  # each is a trend and a kind of noise
PerLane = Float[np.ndarray, " lanes"]

VARIANCES = np.array([[1.0, 0.0], [0.0, 36.0], [1.0, 36.0]])  # of the jump and the bend, by kind
# The prior odds of one change more, anywhere. ``python benchmarks/answers.py odds`` sets them.
ODDS = np.array([0.2, 0.08, 0.02])
# A correlation, the share of independent noise in the second differences, and a prior weight.
_NOISES = np.array(
    [
        [0.0, 1.0, 0.5],
        [0.3, 0.0, 0.1],
        [0.55, 0.0, 0.1],
        [0.75, 0.0, 0.1],
        [0.88, 0.0, 0.08],
        [0.98, 0.0, 0.06],
        [0.8, 0.9, 0.03],
        [0.95, 0.8, 0.03],
    ]
)
IMPOSSIBLE = -1e30
_NUM_SPLINES = 8
_VAGUE = 100.0
_LEAST_VARIANCE = 1e-7


class Gains(NamedTuple):
    """What a further change at each place would do to the two parts of the evidence."""

    log_determinant: Float[np.ndarray, "*places lanes"]
    squares: Float[np.ndarray, "*places lanes"]  # the drop in them

    @classmethod
    def of(cls, score: np.ndarray, information: np.ndarray, variances: np.ndarray) -> Gains:
        """Negative variances take away a change that is there."""
        (level, slope), (jump, bend) = score, variances
        first, last = 1 + jump * information[0], 1 + bend * information[2]
        between = jump * bend * information[1]
        determinant = np.maximum(first * last - between * information[1], 1e-14)
        drop = jump * last * level**2 + bend * first * slope**2 - 2 * between * level * slope
        return cls(np.log(determinant), drop / determinant)


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """The data, and all the hypotheses about them.

    Attributes:
        x, sites: the mean x of each cell, and the number of sites in it.
        units: those of x and of y.
        correlation: that of the noise, if it is known.
        certainty: the degrees of freedom behind ``steps.variance``. If they are finite, it is
            taken to have come from differences between neighbours.
        least_scale: the least factor on it.
        trend: the prior probability that there is one.
    """

    steps: Steps
    x: Float[np.ndarray, " cells"]
    sites: Int[np.ndarray, " cells"]
    units: tuple[float, float]
    correlation: float | None
    certainty: float = 0.0
    least_scale: float = 0.0
    kinds: tuple[int, ...] = (JUMP, BEND, BOTH)
    trend: float = 0.5

    @classmethod
    def of(cls, x: PerSite, y: PerSite, variance: PerSite, cells: Starts, **rest: Any) -> Series:
        units = float(np.ptp(x)), float(np.std(y)) or 1.0
        weights = 1 / np.maximum(variance / units[1] ** 2, _LEAST_VARIANCE)
        total, sites = np.add.reduceat(weights, cells), np.diff(cells, append=len(x))
        along, y = (np.add.reduceat(weights * v, cells) / total for v in (x - x[0], y - y.mean()))
        gaps = np.diff(along, prepend=along[0]) / units[0]
        steps = Steps(y / units[1], 1 / total, gaps, gaps.copy())
        return cls(steps, x[0] + along, sites, units, **rest)

    @property
    def size(self) -> int:
        return len(self.steps.y)

    @property
    def freedom(self) -> float:
        return self.size + self._prior_freedom

    @property
    def everything(self) -> Hypotheses:
        return np.arange(len(self.log_prior))

    @property
    def straight(self) -> Hypotheses:
        """Those that leave all of the shape to the changes."""
        return np.flatnonzero(
            (self._table[0] == 0) & (self._table[2] <= self._table[2].min() + 0.6)
        )

    @property
    def sloped(self) -> Hypotheses:
        return np.flatnonzero(self._table[1] > 0)

    @property
    def log_odds(self) -> Float[np.ndarray, "kinds places"]:
        """Those of a change on the step to each cell."""
        shares = (self.sites + np.roll(self.sites, 1)) / (2 * self.sites.sum())
        is_allowed = np.isin(range(len(ODDS)), self.kinds)[:, None]
        return np.where(is_allowed, np.log(ODDS[:, None] * shares), IMPOSSIBLE)

    def is_level(self, hypothesis: int) -> bool:
        """Whether it has no trend, and no correlation that could stand in for one."""
        return bool(self._table[1, hypothesis] == 0 and self._table[2, hypothesis] < 0.6)

    @property
    def log_prior(self) -> PerLane:
        return self._table[-1]

    def run(self, edits: Sequence[Edits], hypotheses: Hypotheses) -> Pass:
        """Each set of changes under each hypothesis, in that order along the lanes."""
        shocks = np.zeros((3, self.size, len(edits), len(hypotheses)))
        for lane, each in enumerate(edits):
            shocks[:2, list(each), lane] = VARIANCES[list(each.values())].T[..., None]
        drift, slope, *noise, _ = np.tile(self._table[:, hypotheses], len(edits))
        lanes = shocks.reshape(3, self.size, -1)
        lanes[2] = drift
        return kalman.run(self.steps, Settings(np.full_like(slope, _VAGUE), slope, *noise), lanes)

    def smooth(self, edits: Edits, hypotheses: Hypotheses, x: PerSite) -> PerSite:
        """The mean of f at x, less that of y, from the mean of each shock given all the data."""
        found, (_, _, gap, lever) = self.run([edits], hypotheses), np.array(self.steps)[..., None]
        jump, bend = np.zeros((2, self.size, 1))
        jump[list(edits), 0], bend[list(edits), 0] = VARIANCES[list(edits.values())].T
        drift, first_slope = self._table[:2, hypotheses]
        (to_level, to_bend), to_slope = found.score, found.score[1] - lever * found.score[0]
        turns = bend * to_bend + drift * gap * (gap * to_level / 2 + to_slope)
        rises = jump * to_level + bend * lever * to_bend
        rises = rises + drift * gap**2 * (gap * to_level / 3 + to_slope / 2)
        turns[0], rises[0] = first_slope * to_slope[0], _VAGUE * to_level[0]
        levels = np.cumsum(rises + gap * (np.cumsum(turns, 0) - turns), 0)
        logs = self.log_prior[hypotheses] + self.log_evidence(found.log_determinant, found.squares)
        return self.units[1] * np.interp(x, self.x, levels @ special.softmax(logs))

    def log_evidence_of_wandering(self) -> float:
        """That of a random walk with Cauchy or Student-t steps, which leaps without changing."""
        y, variance = self.steps.y, self.steps.variance
        sd = np.sqrt(variance[1:] + variance[:-1])
        steps = (np.diff(y) - np.median(np.diff(y))) / sd
        scales = np.geomspace(self.size**-0.5, 2, 16)[:, None, None]
        logs = stats.t.logpdf(steps, [[1], [2]], scale=scales).sum(-1) - np.log(sd).sum()
        # The other evidences omit a Gaussian's constants, and spend this much on the first level.
        shift = self.size * (1 + np.log(2 * np.pi)) / 2 - np.log(2 * np.pi * _VAGUE) / 2
        return float(special.logsumexp(logs) + shift - np.log(logs.size))

    def log_evidence(self, log_determinant: np.ndarray, squares: np.ndarray) -> np.ndarray:
        scale = self.scale(squares)
        misfit = (np.maximum(squares, 0) + self._prior_freedom) / scale - self.freedom
        return -(log_determinant + self.freedom * np.log(scale) + misfit) / 2

    def scale(self, squares: np.ndarray) -> np.ndarray:
        """The factor on all variances."""
        found = (np.maximum(squares, 0) + self._prior_freedom) / self.freedom
        return np.maximum(found, self.least_scale)

    @property
    def _prior_freedom(self) -> float:
        return min(self.certainty, 1e6) + 1

    @functools.cached_property
    def _table(self) -> Float[np.ndarray, "6 hypotheses"]:
        """The drift, the variance of the first slope, the noise's three numbers, the log prior."""
        rho, white, weight = (
            _NOISES.T if self.correlation is None else np.array([[self.correlation], [0.0], [1.0]])
        )
        spread = 1 - rho**2 if self.certainty == np.inf else 3 * (1 + rho) / (3 - rho)
        noises = np.stack([rho, (1 - white) * spread, white, np.log(weight)])

        # A spline with this drift smooths over about ``span`` of x.
        span = np.geomspace(0.25, min(1.5 / self.size, 0.1), _NUM_SPLINES)
        drift = np.r_[0, 0, np.median(self.steps.variance) / self.size / span**4]
        weights = np.r_[
            1 - self.trend, self.trend * np.r_[1, [1 / _NUM_SPLINES] * _NUM_SPLINES] / 2
        ]
        slope = VARIANCES[BEND, 1] * (np.arange(len(drift)) > 0)
        trends = np.repeat([drift, slope, np.log(weights)], len(rho), axis=1)
        noises = np.tile(noises, len(drift))
        return np.vstack([trends[:2], noises[:3], trends[2] + noises[3]])
