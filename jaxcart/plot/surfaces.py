"""Maps of a band over a plane: its centre, its width, and where f lies against a level."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from jaxcart.plot import style

_UNDECIDED = "#d9d9d9"


def draw_surface(
    lower: np.ndarray,
    center: np.ndarray,
    upper: np.ndarray,
    title: str,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    sites: tuple[np.ndarray, np.ndarray] | None = None,
    labels: Sequence[str | None] = (None, None, None),
    threshold: float | None = None,
    show: str | Sequence[str] | None = None,
) -> Any:
    """Draw an image, or values at ``sites``, in one panel for each name in ``show``.

    The names are "mean", "width" and "sides". All that apply are drawn by default, and on a single
    given axes, the sides if there is a threshold and otherwise the mean. Returns the axes.
    """
    names = ["mean", "width"] + ["sides"] * (threshold is not None)
    if show is None and isinstance(ax, Axes):
        show = "mean" if threshold is None else "sides"
    panels = names if show is None else [show] if isinstance(show, str) else list(show)
    if not panels or not set(panels) <= set(names):
        raise ValueError(f"show takes 'mean', 'width' and, with threshold=, 'sides'. Got {show}.")
    if ax is None:
        ax = plt.subplots(1, len(panels), figsize=(4.6 * len(panels), 4), layout="constrained")[1]
    if len(all_axes := np.ravel(np.asarray(ax))) != len(panels):
        raise ValueError(f"ax must hold one axes for each of {panels}. Got {len(all_axes)}.")

    name, width = labels[2] or "f", upper - lower
    for axes, panel in zip(all_axes, panels, strict=True):
        if panel == "sides":
            above, below = lower > threshold, upper < threshold
            colors = ListedColormap([style.BELOW, _UNDECIDED, style.ABOVE])
            bar = _map(axes, above.astype(int) - below, sites, cmap=colors, vmin=-1.5, vmax=1.5)
            bar.set_ticks([-1, 0, 1], labels=["below", "undecided", "above"])
            heading = f"{name} against {threshold:g}"
        elif panel == "width":
            _map(axes, width, sites, cmap="magma", vmin=0)
            heading = f"width of the {title}"
        else:
            _map(axes, center, sites, cmap="viridis")
            heading = f"estimate of {name}"
        style.label(axes, x=labels[0], y=labels[1], title=heading)
    return ax


def _map(ax: Axes, values: np.ndarray, sites: tuple | None, **colors: Any) -> Any:
    """Draw one field, and return its colour bar."""
    if sites is None:
        elongated = max(values.shape) > 4 * min(values.shape)
        artist: Any = ax.imshow(values, aspect="auto" if elongated else "equal", **colors)
    elif (mesh := _as_mesh(sites, values)) is not None:
        artist = ax.pcolormesh(*mesh, shading="nearest", rasterized=True, **colors)
    else:
        size = float(np.clip(30_000 / values.size, 1, 36))
        artist = ax.scatter(sites[0], sites[1], c=values.ravel(), s=size, linewidths=0, **colors)
    if sites is not None:
        ax.tick_params(axis="x", labelrotation=30)
    return plt.colorbar(artist, ax=ax, shrink=0.85)


def _as_mesh(sites: tuple, values: np.ndarray) -> tuple | None:
    """The values as a table, if the sites are all the crossings of some rows and columns."""
    (xs, column), (ys, row) = (np.unique(along, return_inverse=True) for along in sites)
    if min(len(xs), len(ys)) < 2 or len(xs) * len(ys) > values.size:
        return None
    table = np.full((len(ys), len(xs)), np.nan)
    table[row, column] = values.ravel()
    return xs, ys, table
