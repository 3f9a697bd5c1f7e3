"""Weakly balanced breaks (40), and the graph of all the cells that they can make.

A cell is the points ``start`` to ``stop - 1``, and a break at b puts point b first in its right
part. At level l the breaks lie on the multiples of n / 2^(l + D), rounded to whole points, and the
larger part is at most E + l such steps long. On the last levels that limit falls below half of
some cells, so the most even cut is always allowed too. Every cell of two points then has a break.
"""

import dataclasses
import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxcart.arrays import AnyArray
from jaxcart.trees.graph import CellGraph, Cells, Splits, look_up

Ends = Int[np.ndarray, " cells"]

MOST_SPLITS = 2**24


@dataclasses.dataclass(frozen=True)
class WeakBalance:
    """The constants of weak balance (40): ``fineness`` is the paper's D and ``slack`` its E."""

    fineness: int = 2
    slack: int = 3

    def __post_init__(self) -> None:
        if not isinstance(self.fineness, int) or not 1 <= self.fineness <= 8:
            raise ValueError(f"fineness must be a whole number from 1 to 8. Got {self.fineness}.")
        least = 2 ** (self.fineness - 1)
        if not isinstance(self.slack, int) or not least <= self.slack <= 256:
            raise ValueError(
                f"slack must be a whole number from {least} to 256, or the first break has no "
                f"admissible place. Got {self.slack}."
            )

    def step(self, level: int, n: int) -> float:
        """The distance in points between the places of a level, before they are rounded."""
        return max(n / 2 ** (level + self.fineness), 1.0)

    def breaks(
        self, start: Ends, stop: Ends, level: int, n: int
    ) -> tuple[Int[np.ndarray, "cells places"], Bool[np.ndarray, "cells places"]]:
        """The places around the middle of each cell, and which of them are admissible."""
        step, start, stop = self.step(level, n), start[:, None], stop[:, None]
        longest = (self.slack + level) * n / 2 ** (level + self.fineness)
        longest = np.ceil(longest) if step > 1 else np.floor(longest)
        reach = int(longest / step) // 2 + 2
        multiples = np.round((start + stop) / (2 * step)) + np.arange(-reach, reach + 1)
        places = np.floor(multiples * step + 0.5).astype(np.int32)
        inside = (start < places) & (places < stop)
        larger = np.where(inside, np.maximum(places - start, stop - places), n)
        return places, inside & (larger <= np.maximum(longest, larger.min(1, keepdims=True)))


class BalancedCells(CellGraph):
    """Every (level, start, stop) that weakly balanced breaks can reach, the deepest first.

    The splits of cell i are the entries ``first_split[i]`` to ``first_split[i + 1] - 1`` of
    ``left`` and ``right``. Each level is padded to whole blocks with cells that nothing reaches.
    """

    start: Int[AnyArray, " cells"]
    stop: Int[AnyArray, " cells"]
    level: Int[AnyArray, " cells"]
    first_split: Int[AnyArray, " cells+1"]
    left: Int[AnyArray, " splits"]
    right: Int[AnyArray, " splits"]
    depth: int = eqx.field(static=True)
    most_splits: int = eqx.field(static=True)
    block: int = eqx.field(static=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.start.shape

    @property
    def block_shape(self) -> tuple[int, ...]:
        return (self.block,)

    @property
    def roots(self) -> Int[Array, " roots"]:
        return jnp.array([len(self.start) - self.block], jnp.int32)

    def splits(self, cells: Cells) -> Splits:
        (index,) = cells
        rank = jnp.arange(self.most_splits, dtype=jnp.int32)[:, None]
        split = look_up(self.first_split, index)[None] + rank
        admissible = split < look_up(self.first_split, index + 1)[None]
        split = jnp.where(admissible, split, 0)
        children = jnp.stack([look_up(self.left, split), look_up(self.right, split)], axis=1)
        return Splits(children, admissible, look_up(self.level, index))

    def first_bin(self, cells: Cells) -> Int[Array, "*cells"]:
        return look_up(self.start, cells[0])

    def child_of_each_bin(self, cells: Cells, split: Int[Array, " bins"]) -> Int[Array, " bins"]:
        split = jnp.minimum(look_up(self.first_split, cells[0]) + split, len(self.left) - 1)
        left, right = look_up(self.left, split), look_up(self.right, split)
        return jnp.where(jnp.arange(len(split)) < look_up(self.stop, left), left, right)


@functools.lru_cache(maxsize=4)
def balanced_cells(n: int, balance: WeakBalance, max_depth: int | None) -> BalancedCells:
    """Build the graph level by level, on the host."""
    block = min(max(2 ** (n.bit_length() - 2), 8), 1024)
    levels: list[tuple[np.ndarray, np.ndarray]] = []
    start, stop, total = np.array([0]), np.array([n]), 0
    while len(start):
        level = len(levels)
        places, admissible = balance.breaks(start, stop, level, n)
        admissible &= level != max_depth
        parent, cut = np.nonzero(admissible)[0], places[admissible].astype(np.int64)
        if (total := total + len(cut)) > MOST_SPLITS:
            raise ValueError(
                f"{n:,} points have more than {MOST_SPLITS:,} weakly balanced splits. Lower "
                "max_depth, fineness or slack, or average neighbouring points."
            )
        parts = np.stack([start[parent] * (n + 1) + cut, cut * (n + 1) + stop[parent]])
        distinct, children = np.unique(parts, return_inverse=True)
        padding = (0, -len(start) % block)
        cells = np.stack([start, stop - 1, np.full_like(start, level), admissible.sum(1)])
        levels.append((np.pad(cells, ((0, 0), padding)), children.reshape(parts.shape)))
        start, stop = np.divmod(distinct, n + 1)

    levels.reverse()
    firsts = np.cumsum([0, 0] + [cells.shape[1] for cells, _ in levels])
    start, last, level_of, counts = np.concatenate([c for c, _ in levels], axis=1, dtype=np.int32)
    # One spare entry keeps the tables from being empty when nothing can split.
    tables = [children + first for (_, children), first in zip(levels, firsts, strict=False)]
    left, right = np.concatenate([*tables, [[0], [0]]], axis=1, dtype=np.int32)
    first_split = np.append(0, np.cumsum(counts)).astype(np.int32)
    sizes = len(levels) - 1, max(int(counts.max()), 1), block
    return BalancedCells(start, last + 1, level_of, first_split, left, right, *sizes)
