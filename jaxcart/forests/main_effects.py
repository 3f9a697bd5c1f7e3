"""A forest's main effects: a line and a smooth curve in each column, or a level for each category.

They are linear in Gaussian coefficients, and so are integrated out along with the trees' heights.
"""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcart.forests.branches import Positions
from jaxcart.trees.rules import NUM_BINS, NUM_CUTS

_MOST_WAVES = 10
_DECAY = 1.5  # of the waves' sds: between a random walk's 1 and a cubic spline's 2
_MOST_TERMS = 768  # beyond a line in each column; the trees can still tell the rest apart
_MOST_ENTRIES = 2**28  # terms times rows
_GRAIN = 32  # the number of terms is padded to this, so that like tables share a compilation
CONSTANT_SD = 3.0


class MainEffects(eqx.Module):
    """Terms that are each a function of one variable, given at its whole positions.

    Their coefficients are independent, and share one variance in each group. The groups are each
    variable's line or levels, then each variable's curve, and last the constant and any padding.
    The constant is the first term.
    """

    values: Float[Array, "terms bins"]
    variable: Int[Array, " terms"]
    group: Int[Array, " terms"]

    @classmethod
    def of(
        cls, positions: Sequence[Float[np.ndarray, " rows"]], num_categories: tuple[int, ...]
    ) -> MainEffects:
        """Each term has mean 0 over these rows, and each group a variance of about 1."""
        size, num_rows = len(positions), len(positions[0])
        found = [
            (rank, values, variable, variable + size * is_curve)
            for variable, pair in enumerate(zip(positions, num_categories, strict=True))
            for rank, values, is_curve in _terms(*pair)
        ]
        room = max(size, min(size + _MOST_TERMS, _MOST_ENTRIES // num_rows))
        kept = [term[1:] for term in sorted(found, key=lambda term: term[0])[:room]]
        kept.insert(0, (np.full(NUM_BINS, CONSTANT_SD), 0, 2 * size))
        kept += [(np.zeros(NUM_BINS), 0, 2 * size)] * (-len(kept) % _GRAIN)
        return cls(*(np.array(field) for field in zip(*kept, strict=True)))

    def at(self, positions: Positions) -> Float[Array, "terms rows"]:
        return _interpolate(self.values, positions[self.variable])

    def total(self, coefficients: Float[Array, " terms"], positions: Positions) -> Array:
        """The sum of the terms, with one lookup for each variable."""
        parts = coefficients[:, None] * self.values
        return _interpolate(
            jax.ops.segment_sum(parts, self.variable, len(positions)), positions
        ).sum(0)


def _interpolate(
    values: Float[Array, "terms bins"], positions: Float[Array, "terms rows"]
) -> Array:
    below = jnp.minimum(positions.astype(jnp.int32), NUM_CUTS - 1)
    low, high = (
        jnp.take_along_axis(values, i, 1, mode="promise_in_bounds") for i in (below, below + 1)
    )
    return low + (positions - below) * (high - low)


def _terms(positions: np.ndarray, num_categories: int) -> list[tuple[int, np.ndarray, bool]]:
    """One variable's terms, each after its rank in importance."""
    shares = np.bincount(positions.round().astype(int), minlength=NUM_BINS) / len(positions)
    seen = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    if len(seen) < 2:
        return []
    if num_categories:
        levels = np.eye(NUM_BINS)[seen] - shares[seen, None]
        return [(rank, values, False) for rank, values in enumerate(levels)]

    along, order = np.linspace(0, 1, NUM_BINS), np.arange(1, min(len(seen) - 1, _MOST_WAVES + 1))
    line, waves = (
        along - shares @ along,
        np.sin(np.pi * order[:, None] * along) / order[:, None] ** _DECAY,
    )
    line /= np.sqrt(shares @ line**2)
    waves -= (waves @ shares)[:, None] + (waves @ (shares * line))[:, None] * line
    waves /= np.sqrt((waves**2 @ shares).sum()) + 1e-3
    return [
        (0, line, False),
        *((rank, values, True) for rank, values in zip(order, waves, strict=True)),
    ]
