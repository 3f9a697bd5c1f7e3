"""The candidate cuts of a tree term, fixed once so that new x means the same cells."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcart.data.columns import Column, read_covariates, read_new_covariates
from jaxcart.designs.sites import Sites
from jaxcart.trees import heap

Ranks = Int[Array, "rows covariates"]


@jax.tree_util.register_static
class Partition:
    """Where a tree may cut: halfway between neighbouring distinct values of each covariate.

    A tree term gives any x the value that it has at the nearest of these points. Build the
    partition once, outside the model, and use the same one to fit and to predict. It may be a
    global, a closure or an argument of the model; ``jit`` treats it as a constant.

    Args:
        x: the training covariates, of shape (n,) or (n, d): numbers, dates or a data frame.
        max_points: keep at most this many points for each covariate, evenly spaced in rank. The
            time of a step and the memory of a draw grow with the number of points.
    """

    columns: tuple[Column, ...]  # each holds the sorted points of one covariate

    def __init__(self, x: Any, *, max_points: int | None = None) -> None:
        if isinstance(x, jax.core.Tracer):
            raise TypeError("Partition needs concrete x. Build it once, outside the model.")
        if max_points is not None and not (
            isinstance(max_points, int | np.integer) and max_points >= 2
        ):
            raise ValueError(f"max_points must be a whole number, at least 2. Got {max_points}.")
        columns = read_covariates(x)
        if not len(columns[0].values):
            raise ValueError("x has no rows. Give the training covariates.")
        self.columns = tuple(
            dataclasses.replace(column, values=_points(column, max_points)) for column in columns
        )

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of points of each covariate."""
        return tuple(len(column.values) for column in self.columns)

    @functools.cached_property
    def sites(self) -> Sites:
        """The points of the first covariate, padded to fill a heap."""
        return Sites.at(self.columns[0].values, 2 ** max(heap.depth_for(self.sizes[0]), 1))

    def locate(self, x: Any) -> Ranks:
        """The index of the nearest point, for each row of x and each covariate.

        A traced x cannot be checked, so a value that is not finite gets an index past the end.
        """
        if not isinstance(x, jax.core.Tracer):
            precision = x.dtype if isinstance(x, jax.Array) else np.float64
            columns = read_new_covariates(x, self.columns)
            ranks = [
                np.searchsorted(_cuts(points, precision), column.values)
                for points, column in zip(self.columns, columns, strict=True)
            ]
            return jnp.asarray(np.stack(ranks, axis=-1), jnp.int32)

        table = jnp.asarray(x, float)
        table = table.reshape(-1, 1) if table.ndim < 2 else table
        if table.shape[1:] != (len(self.columns),):
            raise ValueError(f"x must have {len(self.columns)} column(s). Got shape {x.shape}.")
        if any(column.kind != "numbers" for column in self.columns):
            raise TypeError("The partition holds dates or categories, so x cannot be traced.")
        found = [
            jnp.searchsorted(_cuts(points, table.dtype), values)
            for points, values in zip(self.columns, table.T, strict=True)
        ]
        return jnp.where(jnp.isfinite(table), jnp.stack(found, axis=-1), jnp.array(self.sizes))

    @functools.cached_property
    def _identity(self) -> tuple[Any, ...]:
        return tuple((c.values.tobytes(), *dataclasses.astuple(c)[1:]) for c in self.columns)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partition) and self._identity == other._identity

    def __repr__(self) -> str:
        return f"<Partition at {' x '.join(f'{size:,}' for size in self.sizes)} points>"


def _points(column: Column, max_points: int | None) -> Float[np.ndarray, " points"]:
    points = np.unique(column.values)
    if max_points is None or len(points) <= max_points or column.kind == "categories":
        return points
    return points[np.linspace(0, len(points) - 1, max_points).round().astype(int)]


def _cuts(column: Column, precision: Any) -> Float[np.ndarray, " cuts"]:
    """Cuts that keep the points apart after rounding. A value on a cut goes to the left."""
    points = column.values.astype(precision if np.dtype(precision).kind == "f" else np.float64)
    # A few close pairs may merge, but not because x lies far from zero for its spread.
    coarse = np.spacing(np.abs(points).max()) > np.ptp(column.values) * 2**-16
    if coarse and (np.diff(points) == 0).any():
        raise ValueError(
            f"x is a {points.dtype} JAX array, which cannot tell the partition's points apart. "
            "Pass it as a NumPy array, or subtract its first value everywhere."
        )
    middles = points[:-1] + np.diff(points) / 2
    return np.where(middles < points[1:], middles, points[:-1])
