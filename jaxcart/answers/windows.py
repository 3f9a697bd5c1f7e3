"""Weighted sums over a window that slides along x, and a band that holds them all at once."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy import optimize, sparse, special

from jaxcart.answers.rows import PerRow, Rows, Sums
from jaxcart.bands.band import Band, Promise
from jaxcart.bands.catalogue import Method
from jaxcart.posteriors.posterior import Posterior

Knots = Float[np.ndarray, " knots"]

_KNOTS_IN_A_WINDOW = 12
_DRAWS_AT_ONCE = 2**24


def place_knots(sites: Float[np.ndarray, " sites"], window: float) -> Knots:
    """Close enough for a sliding sum to be a straight line between them. A gap gets none."""
    cell = np.floor((sites - sites[0]) * (_KNOTS_IN_A_WINDOW / window))
    return np.union1d(sites[np.diff(cell, prepend=-1) > 0], sites[-1:])


def kernel(rows: Rows, knots: Knots, window: float, fewest: int) -> sparse.csr_array:
    """Each row's share of the parabola at each knot. It widens to reach ``fewest`` sites."""
    x, sites = rows.x[0].values, rows.sites[0]
    near = np.searchsorted(sites, knots)[:, None] + np.arange(-fewest, fewest)
    distances = np.abs(sites.take(near, mode="clip") - knots[:, None])
    distances[(near < 0) | (near >= len(sites))] = np.inf
    reach = np.maximum(window / 2, 1.25 * np.sort(distances)[:, min(fewest, len(sites)) - 1])
    first, stop = np.searchsorted(x, [knots - reach, knots + reach])
    counts = stop - first
    bounds = np.r_[0, counts.cumsum()]
    row = np.arange(bounds[-1]) + np.repeat(first - bounds[:-1], counts)
    offsets = (x[row] - np.repeat(knots, counts)) / np.repeat(reach, counts)
    heights = rows.weights[row] * np.maximum(1 - offsets**2, 0)
    heights /= np.repeat(np.add.reduceat(heights, bounds[:-1]), counts)
    return sparse.csr_array((heights, row, bounds), (len(knots), len(x)))


def slope_shares(shares: sparse.csr_array, x: PerRow) -> sparse.csr_array:
    """From the shares of a weighted mean to those of the slope of a weighted line."""
    counts, starts, x = np.diff(shares.indptr), shares.indptr[:-1], x - x[0]
    offsets = x[shares.indices] - np.repeat(shares @ x, counts)
    spread = np.add.reduceat(shares.data * offsets**2, starts)
    entries = shares.data * offsets / np.repeat(spread, counts)
    return sparse.csr_array((entries, shares.indices, shares.indptr), shares.shape)


def path_length(sums: Sums) -> float:
    """How far the standardised errors travel on the unit sphere, from the first to the last."""
    sd = np.sqrt(sums.variance)
    products = sums.root[1:].multiply(sums.root[:-1]).sum(axis=1)
    return float(np.arccos(np.clip(products / (sd[1:] * sd[:-1]), -1, 1)).sum())


def multiplier(lengths: Sequence[float], freedom: Knots, level: float) -> Knots:
    """In sds, for paths of these lengths all at once, by Hotelling and Naiman's tube formula."""

    def excess(z: float) -> float:
        ends = 2 * len(lengths) * special.ndtr(-z)
        return ends + sum(lengths) / np.pi * np.exp(-z * z / 2) - (1 - level)

    return -special.stdtrit(freedom, special.ndtr(-optimize.brentq(excess, 0, 40)))


class Sliding(Posterior):
    """Sums at knots, joined by straight lines and read at ``x``. All of it is on the host."""

    sums: Sums
    knots: Knots
    window: float
    x: Float[np.ndarray, " points"]
    lengths: tuple[float, ...]  # of the paths that it was chosen from, its own included
    name: str = eqx.field(static=True)
    named_sets: ClassVar[dict[str, Method]] = {}

    def mean(self) -> Float[np.ndarray, " points"]:  # type: ignore[override]
        return self._read(self.sums.estimate)

    def sd(self) -> Float[np.ndarray, " points"]:  # type: ignore[override]
        return self._read(np.sqrt(self.sums.variance))

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> np.ndarray:  # type: ignore[override]
        root, rng = self.sums.root, np.random.default_rng(np.array(jax.random.key_data(rng_key)))
        batches = np.array_split(
            range(num_samples), 1 + num_samples * root.shape[1] // _DRAWS_AT_ONCE
        )
        errors = [root @ rng.normal(size=(root.shape[1], len(batch))) for batch in batches]
        return np.array([self._read(self.sums.estimate + each) for each in np.hstack(errors).T])

    def default_band(self, level: float) -> Band:
        sds = multiplier(self.lengths, self.sums.freedom, level)
        center, half = self.mean(), self._read(sds * np.sqrt(self.sums.variance))
        return Band(center - half, center, center + half, level, self.name, Promise.AVERAGES)

    def swings(self, narrower: Sequence[Sliding]) -> Float[np.ndarray, "2 points"]:
        """How far it falls and rises within half a window, or the others do by more than an sd."""
        ends = []
        for each, sds in [(self, 0), *((each, 1) for each in narrower)]:
            count = 1 + round(_KNOTS_IN_A_WINDOW * self.window / each.window)
            near = self.knots + np.linspace(-0.5, 0.5, count)[:, None] * self.window
            estimate, doubt = each.sums.estimate, sds * np.sqrt(each.sums.variance)
            ends.append(
                [np.interp(near, each.knots, side * estimate - doubt).max(0) for side in (-1, 1)]
            )
        swings = np.max(ends, 0) - np.outer([-1, 1], self.sums.estimate)
        return np.array([self._read(each) for each in swings])

    def _read(self, values: Knots) -> Float[np.ndarray, " points"]:
        return np.interp(self.x, self.knots, values)
