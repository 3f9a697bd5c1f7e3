"""One tree in the caller's names and units, as text or as a picture."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
lazy from matplotlib.axes import Axes

from jaxcart.data.columns import Column
from jaxcart.trees import heap
from jaxcart.trees.rules import VARIABLE
lazy from jaxcart.plot.branches import Box, draw_branches

MOST_LABELS_LISTED = 4
_LEAST_GAIN = 0.005  # of all the variation: a summary leaves out splits that explain less


@dataclasses.dataclass(frozen=True, repr=False)
class Branch:
    """A node of a tree and all that lies below it. ``print`` it, or call ``plot``.

    Attributes:
        value: The posterior mean of the node's height, were it a leaf.
        num_rows: How many observed rows reach it.
        question: Its rule, such as ``"age ≤ 21"``, or None for a leaf.
        children: The branches for yes and for no. A branch that was cut off has none.
    """

    value: float
    num_rows: int
    question: str | None = None
    children: tuple[Branch, ...] = ()

    @property
    def num_leaves(self) -> int:
        return sum(child.num_leaves for child in self.children) or 1

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the tree from left to right, with its leaves coloured by their values."""
        boxes: list[Box] = []
        digits = self._digits()

        def place(branch: Branch, parent: int | None, answer: str) -> None:
            text = f"{branch.question}?" if branch.children else branch._outcome(digits)
            boxes.append(Box(text, branch.value, parent, answer))
            index = len(boxes) - 1
            for child, reply in zip(branch.children, ("yes", "no"), strict=False):
                place(child, index, reply)

        place(self, None, "")
        return draw_branches(boxes, ax)

    def __repr__(self) -> str:
        return "\n".join(self._lines(self._digits()))

    def _lines(self, digits: int) -> Iterator[str]:
        yield f"{self.question}?" if self.children else self._outcome(digits)
        marks = (("├─ yes: ", "│  "), ("└─ no: ", "   "))
        for child, (first, rest) in zip(self.children, marks, strict=False):
            head, *tail = child._lines(digits)
            yield first + head
            yield from (rest + line for line in tail)

    def _outcome(self, digits: int) -> str:
        rows = f"{self.num_rows:,} row" + "s" * (self.num_rows != 1)
        return f"{self.value:.{digits}g} ({rows}{', splits further' if self.question else ''})"

    def _values(self) -> list[float]:
        return [self.value, *(value for child in self.children for value in child._values())]

    def _digits(self) -> int:
        """Enough digits to tell the values apart, however far from zero they lie."""
        values = self._values()
        largest, spread = np.abs(values).max(), np.ptp(values)
        return min(4 + max(int(np.log10(largest / spread)), 0), 17) if spread else 6


def describe_tree(
    rules: Int[np.ndarray, "nodes fields"],
    tree: Bool[np.ndarray, " nodes"],
    heights: Float[np.ndarray, " 2*nodes"],
    cells: Int[np.ndarray, " rows"],
    columns: Sequence[Column],
    max_depth: int | None,
) -> Branch:
    """The tree as the rows see it: a split that leaves one side without rows is passed over."""
    depth = heap.depth_for(len(tree))

    def describe(node: int, rows: np.ndarray, shown: int) -> Branch:
        branch = Branch(float(heights[node]), len(rows))
        if node >= len(tree) or not tree[node]:
            return branch
        right = (cells[rows] >> (depth - node.bit_length())) % 2 == 1
        if right.all() or not right.any():
            return describe(2 * node + int(right[0]), rows, shown)
        column = columns[rules[node, VARIABLE]]
        question, is_yes = _question(column, rows, ~right)
        sides = [(2 * node, rows[~right]), (2 * node + 1, rows[right])][:: 1 if is_yes else -1]
        children = () if shown == max_depth else tuple(describe(*s, shown + 1) for s in sides)
        return dataclasses.replace(branch, question=question, children=children)

    return describe(1, np.arange(len(cells)), 0)


def summarize(
    values: Float[np.ndarray, " rows"], columns: Sequence[Column], max_depth: int | None
) -> Branch:
    """A tree that is grown greedily to match ``values``, as far as its splits matter."""
    least = _LEAST_GAIN * values.var() * len(values)

    def grow(rows: np.ndarray, depth: int) -> Branch:
        branch = Branch(float(values[rows].mean()), len(rows))
        centred = values[rows] - branch.value
        splits = [(*_best_split(c, c.values[rows], centred), c) for c in columns]
        gain, left, column = max(splits, key=lambda split: split[0])
        if gain <= least:
            return branch
        question, is_yes = _question(column, rows, left)
        sides = [rows[left], rows[~left]][:: 1 if is_yes else -1]
        children = () if depth == max_depth else tuple(grow(side, depth + 1) for side in sides)
        return dataclasses.replace(branch, question=question, children=children)

    return grow(np.arange(len(values)), 0)


def _best_split(column: Column, x: np.ndarray, centred: np.ndarray) -> tuple[float, np.ndarray]:
    """The fall in the sum of squares, and the rows that go left. Blanks may go to either side."""
    distinct, place, counts = np.unique(x, return_inverse=True, return_counts=True)
    totals, orders = np.bincount(place, centred), [np.arange(len(distinct))]
    if column.categories:
        orders = [np.argsort(totals / counts)]
    elif np.isnan(distinct[-1]):
        orders.append(np.roll(orders[0], 1))
    best = 0.0, np.zeros(len(x), bool)
    for order in orders if len(distinct) > 1 else ():
        sizes = counts[order].cumsum()[:-1]
        gains = totals[order].cumsum()[:-1] ** 2 * len(x) / (sizes * (len(x) - sizes))
        if gains.max() > best[0]:
            best = gains.max(), np.isin(place, order[: gains.argmax() + 1])
    return best


def _question(
    column: Column, rows: np.ndarray, left: Bool[np.ndarray, " rows"]
) -> tuple[str, bool]:
    """A question that divides the rows so, and whether those on the left answer yes."""
    yes, no = (np.unique(column.values[side]) for side in (rows[left], rows[~left]))
    is_yes = not (np.isnan(no[0]) or (column.categories and len(no) < len(yes)))
    if not is_yes:
        yes, no = no, yes
    known = yes[~np.isnan(yes)]
    if not len(known):
        return f"{column.name} is blank", is_yes
    test = _among(column, known) if column.categories else _at_most(column, known[-1], no[0])
    return f"{column.name} {test}" + " or blank" * (len(known) < len(yes)), is_yes


def _among(column: Column, codes: np.ndarray) -> str:
    labels = [str(column.categories[int(code)]) for code in codes]
    if len(labels) > MOST_LABELS_LISTED + 1:
        labels[MOST_LABELS_LISTED:] = [f"{len(labels) - MOST_LABELS_LISTED} more"]
    return f"is {labels[0]}" if len(labels) == 1 else f"in {{{', '.join(labels)}}}"


def _at_most(column: Column, below: float, above: float) -> str:
    """A short threshold that separates the two values."""
    if column.kind == "ordered":
        return f"≤ {column.labels[int(below)]}"
    if column.kind == "dates":
        moment = dataclasses.replace(column, values=np.array(below)).shown
        return f"≤ {np.datetime_as_string(moment, unit='auto')}"
    middle = below / 2 + above / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    cut = next((value for value in rounded if below <= value < above), float(below))
    return f"≤ {repr(cut).removesuffix('.0')}" + " s" * (column.kind == "durations")
