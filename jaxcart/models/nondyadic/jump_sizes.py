"""The exact distribution of f[i + 1] - f[i] at every place, under non-dyadic trees.

Where two leaves meet, one is the last leaf of the left part of some split and the other is the
first leaf of its right part. Given that split the two are independent. So the probability of every
pair of adjacent leaves is a product of three sparse matrices, and the step between them is
Gaussian.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse, special

from jaxcart.trees.balance import BalancedCells
from jaxcart.trees.graph import GraphPosterior

# Splits less probable than this are left out. Together they move a result by about 1e-5 at most.
_NEGLIGIBLE = 1e-9


class Steps(NamedTuple):
    """One Gaussian for each pair of adjacent leaves. With the remaining probability, no step."""

    place: Int[np.ndarray, " pairs"]  # i, for the step from point i to point i + 1
    probability: Float[np.ndarray, " pairs"]
    mean: Float[np.ndarray, " pairs"]
    sd: Float[np.ndarray, " pairs"]
    num_places: int

    @classmethod
    def of(cls, trees: GraphPosterior, height: Array, variance: Array) -> Steps:
        """From the mean and variance of each cell's height. This runs on the host."""
        cells = trees.graph
        assert isinstance(cells, BalancedCells)
        start, stop = np.asarray(cells.start, np.int64), np.asarray(cells.stop)
        choices, admissible = (np.asarray(array) for array in _all_choices(trees))
        parent, chance = np.nonzero(admissible.T)[0], choices[1:].T[admissible.T].astype(float)
        left, right = np.asarray(cells.left)[:-1], np.asarray(cells.right)[:-1]

        # Cells and splits are stored deepest first, so each level's splits are one slice.
        reach = np.zeros(len(start))
        reach[np.asarray(cells.roots)] = 1
        level = np.asarray(cells.level)[parent]
        for splits in reversed(
            np.split(np.arange(len(parent)), np.flatnonzero(np.diff(level)) + 1)
        ):
            for child in (left, right):
                np.add.at(reach, child[splits], reach[parent[splits]] * chance[splits])
        kept = reach[parent] * chance > _NEGLIGIBLE
        parent, chance, left, right = parent[kept], chance[kept], left[kept], right[kept]

        # The same points make the same leaf on any level.
        _, example, leaf = np.unique(start * (stop.max() + 1) + stop, True, True)
        reached = np.flatnonzero(reach > _NEGLIGIBLE)
        square = (len(start), len(start))
        stops = sparse.csr_array((choices[0, reached], (reached, example[leaf[reached]])), square)

        def outermost_leaf(child: np.ndarray) -> sparse.csr_array:
            down, total = sparse.csr_array((chance, (parent, child)), square), stops
            for _ in range(cells.depth):
                total = stops + down @ total
            return total

        meetings = sparse.csr_array((reach[parent] * chance, (left, right)), square)
        pairs = (outermost_leaf(right).T @ meetings @ outermost_leaf(left)).tocoo()
        height_, variance_ = np.asarray(height, float), np.asarray(variance, float)
        mean = height_[pairs.col] - height_[pairs.row]
        sd = np.sqrt(variance_[pairs.col] + variance_[pairs.row])
        return cls(stop[pairs.row] - 1, pairs.data, mean, sd, int(stop.max()) - 1)

    def beyond(self, size: float) -> Float[np.ndarray, "2 places"]:
        """The probability of a rise by more than ``size``, and that of such a fall."""
        tails = (special.ndtr((sign * self.mean - size) / self.sd) for sign in (1, -1))
        totals = [np.bincount(self.place, self.probability * t, self.num_places) for t in tails]
        return np.minimum(totals, 1.0)


@jax.jit
def _all_choices(trees: GraphPosterior) -> tuple[Array, Array]:
    probabilities, splits = trees.choices((jnp.arange(len(trees.log_leaf), dtype=jnp.int32),))
    return probabilities, splits.admissible
