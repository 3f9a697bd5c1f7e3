"""A band around a curve."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxcart.plot import style

# More points than this add nothing to a picture, and make drawing slow.
MOST_DRAWN = 20_000


def draw_band(
    x: np.ndarray,
    lower: ArrayLike,
    center: ArrayLike,
    upper: ArrayLike,
    title: str,
    ax: Axes | None = None,
    *,
    data: tuple[np.ndarray, np.ndarray] | None = None,
    labels: tuple[str | None, str | None] = ("x", "f"),
    truth: ArrayLike | Callable[[np.ndarray], Any] | None = None,
    threshold: float | None = None,
) -> Axes:
    """Draw a band over x, which may be unsorted or dated."""
    ax = style.axes_or_new(ax)
    if hasattr(x, "categories"):  # ordered labels, which would otherwise go in order of appearance
        ax.xaxis.update_units(x.categories)
    else:
        x = np.ravel(x)
    order = np.argsort(x, kind="stable")
    lower, center, upper = (np.ravel(edge)[order] for edge in (lower, center, upper))
    along = x[order]

    if data is not None:
        stride = 1 + len(data[0]) // MOST_DRAWN
        size = float(np.clip(80 / np.sqrt(len(data[0])), 1.5, 5))
        points = (column[::stride] for column in data)
        ax.plot(*points, ".", color=style.DATA, markersize=size, alpha=0.5, label="data")

    # Each drawn stretch takes the outermost edges of the points that it stands for.
    starts = np.arange(0, len(along), 1 + len(along) // MOST_DRAWN)
    outline = along[starts], np.minimum.reduceat(lower, starts), np.maximum.reduceat(upper, starts)
    ax.fill_between(*outline, color=style.ESTIMATE, alpha=0.25, linewidth=0, label=title)
    ax.plot(along, center, color=style.ESTIMATE, linewidth=1.2, label="estimate")

    if truth is not None:
        values = np.ravel(truth(x) if callable(truth) else truth)[order]
        ax.plot(along, values, color=style.TRUTH, linewidth=0.8, linestyle="--", label="truth")
    if threshold is not None:
        ax.axhline(threshold, color=style.DATA, linewidth=0.8)
        for side, where, color in (
            ("above", lower > threshold, style.ABOVE),
            ("below", upper < threshold, style.BELOW),
        ):
            if where.any():
                marks = np.where(where, threshold, np.nan)
                text = f"f {side} {threshold:g}"
                ax.plot(along, marks, "|-", color=color, linewidth=5, markersize=5, label=text)

    style.label(ax, x=labels[0], y=labels[1])
    ncols = 4 if threshold is None else 3
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=ncols, frameon=False, fontsize="small")
    return ax
