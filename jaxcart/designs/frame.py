"""The bins of a lattice in the caller's coordinates. All of this runs on the host."""

import dataclasses
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
lazy from scipy.spatial import KDTree

from jaxcart.designs.design import NUM_NEIGHBOURS
from jaxcart.designs.points import Points

Coordinates = Float[np.ndarray, "d points"]

_MOST_SCATTERED_BINS = 2**18
_OWN_BIN_SHARE = 0.7  # points in clusters or along a curve need a finer lattice to reach this


@dataclasses.dataclass(frozen=True)
class Frame:
    """Maps the caller's coordinates to the unit cube and its bins, in float64."""

    edges: tuple[np.ndarray, ...]

    @classmethod
    def of_pixels(cls, shape: tuple[int, ...], max_depth: int | None) -> Frame:
        starts = (np.arange(0, size, pixels_per_bin(size, max_depth)) for size in shape)
        return cls(tuple(np.append(s, size) - 0.5 for s, size in zip(starts, shape, strict=True)))

    @classmethod
    def of_points(cls, x: Coordinates, max_depth: int | None) -> Frame:
        """Bins hold equal numbers of an axis's distinct values, and most points get their own."""
        points = np.unique(x, axis=1)
        (ndim, num_points), distinct = points.shape, [np.unique(along) for along in points]
        deepest = int(np.log2(_MOST_SCATTERED_BINS)) // ndim
        deepest = deepest if max_depth is None else min(deepest, max_depth)
        first = max(int(np.ceil(np.log2(4 * num_points) / ndim)), 8 // ndim)
        for depth in range(min(first, deepest), deepest + 1):
            frame = cls(tuple(_quantile_edges(values, 2**depth) for values in distinct))
            occupied = np.unique(np.ravel_multi_index(frame.places(points), frame.bins))
            if len(occupied) >= _OWN_BIN_SHARE * num_points:
                break
        return frame

    @property
    def bins(self) -> tuple[int, ...]:
        return tuple(len(along) - 1 for along in self.edges)

    def scaled(self, x: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The middle edge goes to 0, where float32 is finest, in case outliers set the range."""
        pairs = zip(x, self.edges, strict=True)
        return [np.clip((v - e[len(e) // 2]) / (e[-1] - e[0]), -1e6, 1e6) for v, e in pairs]

    def places(self, x: Iterable[np.ndarray]) -> list[Int[np.ndarray, " points"]]:
        return [np.searchsorted(e[1:-1], v) for v, e in zip(x, self.edges, strict=True)]

    def points(self, x: Coordinates, doubt: Float[np.ndarray, " points"] | None = None) -> Points:
        doubt = np.zeros(x.shape[1]) if doubt is None else doubt
        bins = np.ravel_multi_index(self.places(x), self.bins).astype(np.int32)
        edges, coordinates = tuple(self.scaled(self.edges)), np.stack(self.scaled(list(x)))
        return Points(*jax.device_put((edges, coordinates, bins, doubt)), shape=bins.shape)  # type: ignore[misc]

    def pixels(self, shape: tuple[int, ...]) -> Points:
        """``points`` for all entries of an array. Under ``jit`` they leave no large constant."""
        axes = [np.arange(size, dtype=float) for size in shape]
        coordinates, places = (
            [axis.ravel() for axis in jnp.meshgrid(*map(jnp.asarray, each), indexing="ij")]
            for each in (self.scaled(axes), self.places(axes))
        )
        bins = jnp.ravel_multi_index(places, self.bins, mode="clip").astype(jnp.int32)
        edges = tuple(map(jnp.asarray, self.scaled(self.edges)))
        return Points(edges, jnp.stack(coordinates), bins, jnp.zeros(len(bins)), bins.shape)

    def nearest(self, x: Coordinates) -> Int[np.ndarray, "neighbours points"]:
        """The points nearest to each, itself among them. One that has too few repeats itself."""
        # Bins, not units of x, so that one far point does not squash an axis.
        pairs = zip(x, self.edges, strict=True)
        points = np.stack([np.interp(v, e, np.linspace(0, 1, len(e))) for v, e in pairs], axis=1)
        found = np.tile(np.arange(len(points), dtype=np.int32), (NUM_NEIGHBOURS + 1, 1))
        count = min(len(found), len(points))
        found[:count] = KDTree(points).query(points, range(1, count + 1))[1].T
        return found


def pixels_per_bin(size: int, max_depth: int | None) -> int:
    return 1 if max_depth is None else 2 ** max((size - 1).bit_length() - max_depth, 0)


def _quantile_edges(values: Float[np.ndarray, " distinct"], most_bins: int) -> np.ndarray:
    """Edges halfway between sorted distinct values. The ends get half a typical gap."""
    if len(values) == 1:
        return values + np.array([-1, 1]) * max(abs(values[0]), 1)
    num_bins, margin = min(len(values), most_bins), np.median(np.diff(values)) / 2
    first = np.arange(1, num_bins) * len(values) // num_bins
    inner = (values[first - 1] + values[first]) / 2
    edges = np.concatenate([values[:1] - margin, inner, values[-1:] + margin])
    # A bin narrower than the rounding of its scaled edges would have no width at all.
    least = 1e-5 * np.maximum(np.abs(edges - edges[len(edges) // 2]), 1e-4 * np.ptp(edges))
    kept = edges[np.diff(edges, prepend=-np.inf) >= least]
    return np.append(kept[:-1], edges[-1])
