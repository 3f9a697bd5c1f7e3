"""Points in a few dimensions, each in one bin of a lattice over the unit cube."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Points(eqx.Module):
    """Where f is observed or wanted. Results take the shape ``shape``.

    ``doubt`` is a variance that is added to that of f, for points far from all data.
    """

    edges: tuple[Float[Array, " edges"], ...]
    coordinates: Float[Array, "d points"]
    bin: Int[Array, " points"]  # flat
    doubt: Float[Array, " points"]
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def bins(self) -> tuple[int, ...]:
        return tuple(len(along) - 1 for along in self.edges)

    def offsets(self) -> Float[Array, "d points"]:
        """From the centre of its bin to each point."""
        places = jnp.unravel_index(self.bin, self.bins)
        centers = [(along[:-1] + along[1:]) / 2 for along in self.edges]
        return self.coordinates - jnp.stack([c[i] for c, i in zip(centers, places, strict=True)])
