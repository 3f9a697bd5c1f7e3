"""Points in a few dimensions, each in one bin of a lattice over the unit cube."""

import dataclasses
import functools
import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcart.arrays import AnyArray

PerPoint = Float[Array, " points"]
PerBin = Float[Array, "*bins"]


class Points(eqx.Module):
    """Where f is observed or wanted. Results take the shape ``shape``.

    ``doubt`` is a variance that is added to that of f, for points far from all data.
    ``neighbours`` lists the points around each, and is needed only to estimate the noise. A point
    that has fewer lists itself.
    """

    edges: tuple[Float[Array, " edges"], ...]
    coordinates: Float[Array, "d points"]
    bin: Int[Array, " points"]  # flat
    doubt: Float[Array, " points"]
    shape: tuple[int, ...] = eqx.field(static=True)
    neighbours: Int[Array, "k points"] | None = None

    @classmethod
    def on_grid(cls, shape: tuple[int, ...], max_depth: int | None = None) -> "Points":
        """The centres of an array's pixels. Each axis is halved at most ``max_depth`` times."""
        sides = [pixels_per_bin(size, max_depth) for size in shape]
        edges = tuple(
            jnp.asarray(np.append(np.arange(0, size, side), size) / size, float)
            for size, side in zip(shape, sides, strict=True)
        )
        pixels = jnp.indices(shape, jnp.int32).reshape(len(shape), -1)
        coordinates = (pixels.astype(float) + 0.5) / jnp.array(shape, float)[:, None]
        places = [index // side for index, side in zip(pixels, sides, strict=True)]
        bins = jnp.ravel_multi_index(places, [len(along) - 1 for along in edges], mode="clip")
        return cls(edges, coordinates, bins, jnp.zeros(len(bins)), shape, pixel_neighbours(shape))

    def among(self, neighbours: Int[AnyArray, "k points"]) -> "Points":
        return dataclasses.replace(self, neighbours=jax.device_put(neighbours))

    @property
    def bins(self) -> tuple[int, ...]:
        return tuple(len(along) - 1 for along in self.edges)

    def bin_totals(self, values: Float[Array, " points"]) -> Float[Array, "*bins"]:
        return jnp.zeros(math.prod(self.bins)).at[self.bin].add(values).reshape(self.bins)

    def read(self, field: Float[Array, "*bins"]) -> Float[Array, " points"]:
        """Each point's entry of an array over the bins."""
        return field.ravel()[self.bin]

    def offsets(self) -> Float[Array, "d points"]:
        """From the centre of its bin to each point."""
        places = jnp.unravel_index(self.bin, self.bins)
        centers = [(along[:-1] + along[1:]) / 2 for along in self.edges]
        return self.coordinates - jnp.stack([c[i] for c, i in zip(centers, places, strict=True)])


@functools.partial(jax.jit, static_argnums=0)
def pixel_neighbours(shape: tuple[int, ...]) -> Int[Array, "k pixels"]:
    """A window three pixels wide, less its corners in more than two dimensions.

    At a border the window moves inward, so that every pixel has as many neighbours.
    """
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=len(shape))))
    steps = steps[np.count_nonzero(steps, axis=1) <= 2]
    pixels = jnp.indices(shape, jnp.int32).reshape(len(shape), -1)
    places = [
        jnp.clip(index, 1, size - 2) + step[:, None]
        for index, size, step in zip(pixels, shape, steps.T, strict=True)
    ]
    return jnp.ravel_multi_index(places, shape, mode="clip")


def pixels_per_bin(size: int, max_depth: int | None) -> int:
    return 1 if max_depth is None else 2 ** max((size - 1).bit_length() - max_depth, 0)
