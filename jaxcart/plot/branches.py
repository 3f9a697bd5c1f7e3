"""A tree of labelled boxes, drawn from left to right so that long labels have room."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from jaxcart.plot import style

MOST_LEAVES = 256
_LETTER, _ROW = 0.07, 0.34  # in inches


class Box(NamedTuple):
    text: str
    value: float  # sets the colour of a leaf
    parent: int | None  # the index of an earlier box
    answer: str  # written on the line from the parent


def draw_branches(boxes: Sequence[Box], ax: Axes | None = None) -> Axes:
    """Draw boxes that are listed depth first."""
    children: list[list[int]] = [[] for _ in boxes]
    x = np.zeros(len(boxes))  # in letters
    for index, box in enumerate(boxes):
        if box.parent is not None:
            children[box.parent].append(index)
            x[index] = x[box.parent] + len(boxes[box.parent].text) + 8
    leaves = [index for index, below in enumerate(children) if not below]
    if len(leaves) > MOST_LEAVES:
        raise ValueError(
            f"The tree has {len(leaves):,} leaves, and a picture holds {MOST_LEAVES}. "
            "Give a smaller max_depth."
        )
    y = np.zeros(len(boxes))
    y[leaves] = np.arange(len(leaves))
    for index in reversed(range(len(boxes))):
        if children[index]:
            y[index] = y[children[index]].mean()

    right = (x + [len(box.text) for box in boxes]).max() + 2
    ax = style.axes_or_new(ax, (_LETTER * right + 0.4, _ROW * len(leaves) + 0.4))
    values = [boxes[index].value for index in leaves]
    shade = Normalize(min(values), max(values))
    for index, box in enumerate(boxes):
        color = "white" if children[index] else colormaps["Blues"](0.05 + 0.45 * shade(box.value))
        frame = {"boxstyle": "round", "facecolor": color, "edgecolor": style.DATA, "linewidth": 0.6}
        ax.text(x[index], y[index], box.text, size=9, va="center", bbox=frame, parse_math=False)
        if box.parent is not None:
            corner = x[index] - 5
            path = [x[box.parent], corner, corner, x[index]], y[[box.parent] * 2 + [index] * 2]
            ax.plot(*path, color=style.DATA, linewidth=0.8)
            ax.text(corner + 0.7, y[index] - 0.08, box.answer, size=8, color=style.DATA)
    ax.set(xlim=(-1, right), ylim=(len(leaves) - 0.4, -0.6))
    ax.set_axis_off()
    return ax
