"""Colours and labels that all plots share."""

import re

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

ESTIMATE = "#1f5fa8"
DATA = "#555555"
TRUTH = "#111111"
ABOVE = "#c8402f"
BELOW = "#2a8a9d"
GROUPS = (ESTIMATE, "#d9730d", "#2f8f4e", "#8a4fa8", ABOVE, BELOW)
CENTER = "center"  # marks the line through a band
_UNNAMED = re.compile(r"(_child\d+|_nolegend_|None)?")


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (8, 4)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def label(ax: Axes, *, x: str | None = None, y: str | None = None, title: str = "") -> None:
    """Label the axes with the caller's text as typed: ``$`` does not start mathematics."""
    ax.set_xlabel(x or "", parse_math=False)
    ax.set_ylabel(y or "", parse_math=False)
    ax.set_title(title, parse_math=False)


def next_color(ax: Axes) -> str:
    """One that no band on these axes has had by default."""
    return GROUPS[sum(line.get_gid() == CENTER for line in ax.lines) % len(GROUPS)]


def legend(ax: Axes, *others: Axes) -> None:
    """Above the axes, with each name once and as typed, even if it starts with an underscore."""
    artists = [a for each in (ax, *others) for a in (*each.lines, *each.collections, *each.patches)]
    named = {str(a.get_label()): a for a in artists if not _UNNAMED.fullmatch(str(a.get_label()))}
    box = ax.legend(
        named.values(),
        [" "] * len(named),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=min(len(named), 5),
        frameon=False,
        fontsize="small",
    )
    for text, name in zip(box.get_texts(), named, strict=True):
        text.set(text=name, parse_math=False)
