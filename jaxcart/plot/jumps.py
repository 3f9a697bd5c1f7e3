"""A step function among its data, over the probability of a jump at each place."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxcart.plot import style


def draw_jumps(
    x: np.ndarray,
    y: np.ndarray,
    mean: np.ndarray,
    rise: np.ndarray,
    fall: np.ndarray,
    spans: Sequence[tuple[int, int, int]],
    size: float,
    ax: Axes | None = None,
    *,
    labels: tuple[str | None, str | None] = ("x", "y"),
) -> Axes:
    """``spans`` holds the likeliest, the first and the last place of each listed jump."""
    ax = style.axes_or_new(ax, (8, 4.5))
    places = x[:-1] + np.diff(x) / 2
    ax.plot(x, y, ".", color=style.DATA, markersize=3, alpha=0.5, label="data")
    ax.plot(x, mean, color=style.ESTIMATE, linewidth=1.2, drawstyle="steps-mid", label="estimate")
    for number, (place, first, last) in enumerate(spans):
        ax.axvspan(x[first], x[last + 1], color=style.TRUTH, alpha=0.1, linewidth=0)
        text = None if number else "jump"
        ax.axvline(places[place], color=style.TRUTH, linewidth=0.8, linestyle="--", label=text)

    # The probabilities take the bottom quarter, under the data.
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.4 * (high - low), high)
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    bars = ax.twinx()
    for base, chance, color, text in (
        (0, rise, style.ABOVE, "rise"),
        (rise, fall, style.BELOW, "fall"),
    ):
        seen = chance > 0.002
        bottom = np.broadcast_to(base, chance.shape)[seen]
        bars.vlines(places[seen], bottom, bottom + chance[seen], color, linewidth=2, label=text)
    bars.set(ylim=(0, 4), yticks=[0, 0.5, 1])
    bars.set_ylabel(f"P(jump > {size:.3g})", loc="bottom")

    style.label(ax, x=labels[0], y=labels[1])
    handles = ax.get_legend_handles_labels()[0] + bars.get_legend_handles_labels()[0]
    ax.legend(
        handles=handles,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=5,
        frameon=False,
        fontsize="small",
    )
    return ax
