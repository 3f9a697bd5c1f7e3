"""A band around a curve."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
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
    color: Any = None,
    label: str | None = None,
) -> Axes:
    """Draw a band over x, which may be unsorted or dated.

    With a ``label``, the band, its centre and its data share one entry of the legend.
    """
    ax = style.axes_or_new(ax)
    if hasattr(x, "categories"):  # ordered labels, which would otherwise go in order of appearance
        ax.xaxis.update_units(x.categories)
    else:
        x = np.ravel(x)
    order = np.argsort(x, kind="stable")
    names = ("data", title, "estimate") if label is None else (None, None, label)
    if color is None and label is not None:
        color = style.next_color(ax)
    ink, dots = (style.ESTIMATE, style.DATA) if color is None else (color, color)
    lower, center, upper = (np.ravel(edge)[order] for edge in (lower, center, upper))
    along = x[order]

    if data is not None:
        draw_data(ax, *data, dots, names[0])

    # Each drawn stretch takes the outermost edges of the points that it stands for.
    starts = np.arange(0, len(along), 1 + len(along) // MOST_DRAWN)
    outline = along[starts], np.minimum.reduceat(lower, starts), np.maximum.reduceat(upper, starts)
    ax.fill_between(*outline, color=ink, alpha=0.25, linewidth=0, label=names[1])
    ax.plot(along, center, color=ink, linewidth=1.2, label=names[2], gid=style.CENTER)

    if truth is not None:
        values = np.ravel(truth(x) if callable(truth) else truth)[order]
        ax.plot(along, values, color=style.TRUTH, linewidth=0.8, linestyle="--", label="truth")
    if threshold is not None:
        ax.axhline(threshold, color=style.DATA, linewidth=0.8)
        for side, where, tint in (
            ("above", lower > threshold, style.ABOVE),
            ("below", upper < threshold, style.BELOW),
        ):
            if where.any():
                marks = np.where(where, threshold, np.nan)
                text = f"{side} {threshold:g}"
                ax.plot(along, marks, "|-", color=tint, linewidth=5, ms=5, mew=3, label=text)

    ticks = ax.xaxis.get_major_locator()
    if isinstance(ticks, MaxNLocator) and along.dtype == float and (along % 1 == 0).all():
        ticks.set_params(integer=True)
    style.label(ax, x=labels[0], y=labels[1])
    style.legend(ax)
    return ax


def draw_data(ax: Axes, x: np.ndarray, y: np.ndarray, color: Any, label: str | None) -> None:
    stride, size = 1 + len(x) // MOST_DRAWN, float(np.clip(80 / np.sqrt(len(x)), 1.5, 5))
    look = {"color": color, "markersize": size, "alpha": 0.5, "zorder": 1}
    ax.plot(x[::stride], y[::stride], ".", label=label, **look)


def draw_rug(ax: Axes, x: np.ndarray) -> Axes:
    """Ticks along the foot of the axes, where the data lie."""
    x = x[:: 1 + len(x) // 2000]
    look: Any = {"color": style.DATA, "alpha": 0.3, "markersize": 8, "markeredgewidth": 0.7}
    ax.plot(x, np.zeros(len(x)), "|", transform=ax.get_xaxis_transform(), **look)
    return ax
