"""Colours and labels that all plots share."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

ESTIMATE = "#1f5fa8"
DATA = "#555555"
TRUTH = "#111111"
ABOVE = "#c8402f"
BELOW = "#2a8a9d"


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (8, 4)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def label(ax: Axes, *, x: str | None = None, y: str | None = None, title: str = "") -> None:
    """Label the axes with the caller's text as typed: ``$`` does not start mathematics."""
    ax.set_xlabel(x or "", parse_math=False)
    ax.set_ylabel(y or "", parse_math=False)
    ax.set_title(title, parse_math=False)
