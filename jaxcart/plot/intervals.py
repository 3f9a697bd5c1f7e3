"""An interval for one number."""

import numpy as np
from matplotlib.axes import Axes

from jaxcart.plot import style


def draw_interval(
    samples: np.ndarray,
    edges: tuple[float, float],
    title: str,
    truth: float | None = None,
    ax: Axes | None = None,
    *,
    bins: int = 40,
) -> Axes:
    """Draw a histogram of the draws, with the interval shaded."""
    ax = style.axes_or_new(ax, (5, 3.5))
    ax.axvspan(*edges, color=style.ESTIMATE, alpha=0.15, linewidth=0, label=title)
    ax.hist(samples.astype(float), bins, density=True, color=style.ESTIMATE, alpha=0.7)
    if truth is not None:
        ax.axvline(truth, color=style.TRUTH, linestyle="--", label="truth")
    style.label(ax, x="value", y="posterior density")
    style.legend(ax)
    return ax


def draw_estimate(
    edges: tuple[float, float, float],
    title: str,
    name: str | None,
    ax: Axes | None = None,
    *,
    color: str = style.ESTIMATE,
    label: str = "",
) -> Axes:
    """A point and its whiskers. On axes that have some, it goes below them, as in a forest plot."""
    ax = style.axes_or_new(ax, (6, 2))
    lower, center, upper = edges
    above = [text.get_text() for text in ax.get_yticklabels()] if ax.containers else []
    whiskers = [[center - lower], [upper - center]]
    ax.errorbar(center, len(above), xerr=whiskers, fmt="o", color=color, capsize=4)
    ax.set_yticks(range(len(above) + 1), [*above, label], parse_math=False)
    ax.set_ylim(len(above) + 0.5, -0.5)
    style.label(ax, x=name, title=title)
    return ax


def draw_levels(
    labels: list[str],
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    title: str,
    names: tuple[str | None, str | None],
    ax: Axes | None = None,
    *,
    color: str = style.ESTIMATE,
) -> Axes:
    """A point and whiskers for each category, in the order of the estimates."""
    ax = style.axes_or_new(ax, (6, 1.5 + 0.2 * len(labels)))
    order = np.argsort(edges[1], kind="stable")
    lower, center, upper = (edge[order] for edge in edges)
    ax.axvline(0, color=style.DATA, linewidth=0.8)
    whiskers = [center - lower, upper - center]
    ax.errorbar(center, range(len(order)), xerr=whiskers, fmt="o", color=color, markersize=4)
    ax.set_yticks(range(len(order)), [labels[index] for index in order], parse_math=False)
    ax.set_ylim(-0.7, len(order) - 0.3)
    style.label(ax, x=names[0], y=names[1], title=title)
    return ax
