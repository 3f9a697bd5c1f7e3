"""A curve's changes among its data, and the probability of a jump at each place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxcart.plot import style
from jaxcart.plot.curves import draw_data

_KINDS = {
    "level": ("jump", style.TRUTH, "--"),
    "slope": ("bend", style.GROUPS[1], "-."),
    "scale": ("change of scale", style.GROUPS[3], ":"),
}


def draw_changes(
    x: Any,
    y: np.ndarray,
    mean: np.ndarray,
    spans: Sequence[tuple[int, int, int, str]],
    labels: tuple[str | None, str | None],
    ax: Axes | None = None,
) -> Axes:
    """``spans`` holds the likeliest, the first and the last place of each change, and its kind."""
    ax = style.axes_or_new(ax, (8, 4.5))
    x = _on_axis(ax, x)
    draw_data(ax, x, y, style.DATA, "data, averaged at each x")
    breaks = np.array([after + 1 for after, *_, kind in spans if kind == "level"], int)
    broken = np.insert(x, breaks, x[breaks]), np.insert(mean, breaks, np.nan)
    ax.plot(
        *broken,
        color=style.ESTIMATE,
        linewidth=1.2,
        label="trend with the changes" if spans else "estimate",
    )
    for after, first, last, kind in spans:
        text, color, dashes = _KINDS[kind]
        ax.axvspan(x[first], x[last + 1], color=color, alpha=0.1, linewidth=0)
        place = (x[after] + x[after + 1]) / 2
        ax.axvline(place, color=color, linewidth=1, linestyle=dashes, label=text)
    style.label(ax, x=labels[0], y=labels[1])
    style.legend(ax)
    return ax


def add_probabilities(ax: Axes, x: Any, rise: np.ndarray, fall: np.ndarray, size: float) -> Axes:
    """They take the bottom quarter, under the data."""
    x = _on_axis(ax, x)
    places, (low, high) = (x[1:] + x[:-1]) / 2, ax.get_ylim()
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
    style.legend(ax, bars)
    return ax


def _on_axis(ax: Axes, x: Any) -> np.ndarray:
    """Dates and ordered labels as the numbers at which the axis shows them."""
    x = np.asarray(x)
    ax.xaxis.update_units(x)
    return np.asarray(ax.convert_xunits(x), float)
