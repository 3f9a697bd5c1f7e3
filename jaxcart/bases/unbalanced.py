"""Unbalanced Haar wavelets (39): the Haar system with its breaks moved off the midpoints."""

from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart.checks import require
from jaxcart.trees.balance import WeakBalance

Ends = Int[np.ndarray, " nodes"]
_PAPER = WeakBalance()


class UnbalancedHaar(eqx.Module):
    """The wavelets on n points that a heap of breaks defines. They are orthonormal for the mean.

    Node i covers a cell (a, c] and breaks it at b into L and R. Its wavelet is
    ``(1/|L| + 1/|R|)^(-1/2) (1_L/|L| - 1_R/|R|)``, and slot 0 holds the constant 1.

    Args:
        breaks: for each node in heap order, the number of points to the left of its break. A 0
            marks a node with no break, and so no wavelet. Slot 0 is not read.
        n: the number of points.
    """

    start: Ends
    cut: Ends  # equal to ``stop`` where there is no break
    stop: Ends
    n: int = eqx.field(static=True)

    def __init__(self, breaks: Int[ArrayLike, " nodes"], n: int) -> None:
        given = np.asarray(breaks)
        if given.ndim != 1 or len(given).bit_count() != 1 or given.dtype.kind not in "iu":
            raise ValueError(
                "breaks must be a heap of whole numbers, a power of two long: the points to the "
                f"left of each break. Got shape {given.shape} and type {given.dtype}."
            )
        self.start, self.cut, self.stop = _grow(n, len(given), lambda nodes, *_: given[nodes])
        self.n = n
        fine = (given == 0) | self.has_break | (np.arange(len(given)) == 0)
        require(given, lambda _: fine, "breaks must each lie strictly inside their cell, or be 0.")

    @classmethod
    def from_quantiles(
        cls,
        cdf: Callable[[np.ndarray], ArrayLike],
        n: int,
        depth: int | None = None,
        balance: WeakBalance = _PAPER,
    ) -> UnbalancedHaar:
        """Quantile splits (41): each cell breaks at its median under a distribution on [0, 1].

        The median is rounded to the places that ``balance`` gives its level. The result is weakly
        balanced if the density is even enough. ``depth`` is log2(n), rounded up, unless given.
        """
        grid = np.arange(n + 1)
        mass = np.asarray(cdf(grid / n), float)
        if mass.shape != grid.shape or not (np.diff(mass) >= 0).all() or mass[-1] <= mass[0]:
            raise ValueError("cdf must map an array of places in [0, 1] to values that increase.")

        def median(_: slice, start: Ends, stop: Ends, level: int) -> Ends:
            step = balance.step(level, n)
            multiple = np.round(np.interp((mass[start] + mass[stop]) / 2, mass, grid) / step)
            multiple = np.clip(multiple, np.round(start / step) + 1, np.round(stop / step) - 1)
            return np.floor(multiple * step + 0.5).astype(int)

        _, cut, stop = _grow(n, 2 ** ((n - 1).bit_length() if depth is None else depth), median)
        return cls(np.where(cut < stop, cut, 0), n)

    @property
    def has_break(self) -> np.ndarray:
        return self.cut < self.stop

    def is_weakly_balanced(self, balance: WeakBalance = _PAPER) -> bool:
        """Whether every break satisfies (40) with these constants."""
        for level, nodes in _levels(len(self.cut)):
            places, admissible = balance.breaks(self.start[nodes], self.stop[nodes], level, self.n)
            found = (admissible & (places == self.cut[nodes, None])).any(1)
            if (self.has_break[nodes] & ~found).any():
                return False
        return True

    def analyze(self, y: Float[ArrayLike, " n"]) -> Float[Array, " nodes"]:
        """The mean of y times each wavelet. A node with no break gets 0."""
        y = self._vector(y, self.n, "y")
        nodes, values = self._table()
        # Wavelets do not see the mean, and removing it first keeps their sums accurate.
        terms = values * (y - y.mean())[None] / self.n
        return jnp.zeros(len(self.cut)).at[nodes].add(terms).at[0].set(y.mean())

    def synthesize(self, coefficients: Float[ArrayLike, " nodes"]) -> Float[Array, " n"]:
        """The sum of the coefficients times their wavelets, at the n points."""
        coefficients = self._vector(coefficients, len(self.cut), "coefficients")
        nodes, values = self._table()
        return coefficients[0] + (coefficients[nodes] * values).sum(0)

    @jax.jit
    def _table(self) -> tuple[Int[Array, "levels n"], Float[Array, "levels n"]]:
        """On each level, the node that holds each point and the value of its wavelet there."""
        start, cut, stop = (jnp.asarray(ends) for ends in (self.start, self.cut, self.stop))
        points, depth = jnp.arange(self.n), len(self.cut).bit_length() - 1
        nodes = jnp.ones((depth, self.n), int)
        for level in range(1, depth):
            parent = nodes[level - 1]
            nodes = nodes.at[level].set(2 * parent + (points >= cut[parent]).astype(int))
        left, right = (cut - start).astype(float)[nodes], (stop - cut).astype(float)[nodes]
        size = jnp.sqrt(self.n * left * right / (left + right))
        return nodes, size / jnp.where(points[None] < cut[nodes], left, -right)

    @staticmethod
    def _vector(values: ArrayLike, size: int, name: str) -> Array:
        if np.shape(values) != (size,):
            raise ValueError(f"{name} must have shape ({size},). Got {np.shape(values)}.")
        return jnp.asarray(values, float)


def _levels(size: int) -> Iterator[tuple[int, slice]]:
    return ((level, slice(2**level, 2 ** (level + 1))) for level in range(size.bit_length() - 1))


def _grow(
    n: int, size: int, choose: Callable[[slice, Ends, Ends, int], Ends]
) -> tuple[Ends, Ends, Ends]:
    """Cut from the root down. A cell with no break inside passes whole to its left child."""
    start, cut, stop = np.zeros(2 * size, int), np.full(size, n), np.full(2 * size, n)
    for level, nodes in _levels(size):
        a, c = start[nodes], stop[nodes]
        b = choose(nodes, a, c, level)
        cut[nodes] = b = np.where((a < b) & (b < c), b, c)
        children = slice(nodes.stop, 2 * nodes.stop)
        start[children], stop[children] = np.c_[a, b].ravel(), np.c_[b, c].ravel()
    return start[:size], cut, stop[:size]
