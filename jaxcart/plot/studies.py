"""The table of a coverage study."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxcart.plot import style


def draw_study(table: pd.DataFrame) -> Sequence[Axes]:
    """One row for each ``setting`` and one colour for each ``series``, in three panels."""
    place, settings = pd.factorize(table.setting)
    series = table.groupby("series", sort=False)
    size = 10, 1.6 + len(settings) * (0.2 + 0.1 * len(series))
    figure, axes = plt.subplots(1, 3, sharey=True, figsize=size, layout="constrained")
    coverage, width, error = axes

    dots = []
    for number, (_, rows) in enumerate(series):
        color = f"C{number}"
        y = place[rows.index] + 0.6 * ((number + 0.5) / len(series) - 0.5)
        coverage.hlines(y, rows.coverage_low, rows.coverage_high, color=color)
        dots += coverage.plot(rows.coverage, y, "o", color=color, markersize=4)
        width.plot(rows.width, y, "o", color=color, markersize=4)
        for level in rows.level.dropna().unique():
            coverage.axvline(level, color=style.DATA, linewidth=0.8, linestyle=":")
        for at, count in zip(y[rows.failures > 0], rows.failures[rows.failures > 0], strict=True):
            coverage.text(
                0.02,
                at,
                f"{count} failed",
                color=style.ABOVE,
                va="center",
                transform=coverage.get_yaxis_transform(),
            )
    error.plot(table.sup_error, place, "s", color=style.TRUTH, markersize=4, label="largest")
    error.plot(table.rmse, place, "D", color=style.DATA, markersize=3, label="root mean square")
    error.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")

    coverage.set_yticks(np.arange(len(settings)), settings, parse_math=False)
    coverage.set_ylim(len(settings) - 0.5, -0.5)
    for ax, name in zip(axes, ("coverage, with 95% interval", "mean width", "error"), strict=True):
        style.label(ax, x=name)
        ax.grid(axis="x", alpha=0.3)
    for ax in (width, error):
        ax.set_xlim(0, 1.05 * ax.get_xlim()[1])
    if len(series) > 1:
        names = [str(name) for name, _ in series]
        legend = figure.legend(dots, names, loc="outside upper left", ncols=4, frameon=False)
        plt.setp(legend.get_texts(), parse_math=False)
    return axes
