"""Dyadic trees and their inclusion probabilities, over the unit interval."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from jaxcart.plot import style

MOST_COLUMNS = 512


def draw_tree(tree: np.ndarray, ax: Axes | None = None) -> Axes:
    """Draw each node above the middle of its cell, and the leaves' partition underneath."""
    internal = np.flatnonzero(tree)
    internal = internal[internal > 0]
    if tree.ndim != 1 or not tree[internal // 2].all():
        raise ValueError(
            "tree must be one mask in heap order that holds the parent of each of its nodes. "
            "For spike and slab, which has no tree, use plot_inclusion."
        )
    ax = style.axes_or_new(ax)
    children = np.concatenate([2 * internal, 2 * internal + 1])
    leaves = np.setdiff1d(np.append(children, 1), internal)
    splits, ends = _positions(internal), _positions(leaves)
    floor = ends[:, 1].max() + 1
    branches = np.stack([_positions(children // 2), _positions(children)], axis=1)
    ax.add_collection(LineCollection(list(branches), colors=style.DATA, linewidths=0.8))
    ax.vlines(
        splits[:, 0], splits[:, 1], floor, color=style.DATA, linewidth=0.5, linestyle=":", alpha=0.6
    )
    ax.plot(*splits.T, "o", color=style.ESTIMATE, markersize=4, label="split")
    ax.plot(*ends.T, "s", color=style.ABOVE, markersize=3, label="leaf")
    cuts = np.sort(np.concatenate([[0, 1], splits[:, 0]]))
    ax.plot(cuts, np.full_like(cuts, floor), "|-", color=style.TRUTH, label="partition")
    ax.set(xlim=(-0.01, 1.01), ylim=(floor + 0.5, -0.5), yticks=np.arange(floor))
    style.label(ax, x="t", y="level")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small")
    return ax


def draw_inclusion(probabilities: np.ndarray, ax: Axes | None = None) -> Axes:
    """Draw one row for each level. Cells too narrow to see show the largest value among them."""
    ax = style.axes_or_new(ax)
    depth = max(len(probabilities).bit_length() - 1, 1)
    image = np.zeros((depth, MOST_COLUMNS))
    for level in range(len(probabilities).bit_length() - 1):
        columns = min(2**level, MOST_COLUMNS)
        row = probabilities[2**level : 2 ** (level + 1)].reshape(columns, -1).max(axis=1)
        image[level] = np.repeat(row, MOST_COLUMNS // columns)
    extent = (0, 1, depth - 0.5, -0.5)
    shown = ax.imshow(
        image, "Blues", vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(shown, ax=ax, label="inclusion probability")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    style.label(ax, x="t", y="level")
    return ax


def _positions(nodes: np.ndarray) -> np.ndarray:
    """The middle of each node's cell, and its level."""
    level = np.floor(np.log2(nodes))
    return np.stack([(nodes + 0.5) / 2**level - 1, level], axis=-1)
