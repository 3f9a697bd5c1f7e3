"""An interval for one number, over its posterior draws."""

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
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")
    return ax
