"""The Haar basis (3)."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcart.bases.basis import Basis
from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution


class Haar(Basis):
    """psi_lk is 2^(l/2) on the left half of its cell, and -2^(l/2) on the right half."""

    @property
    def dense_levels(self) -> int:
        return 0

    @jax.jit
    def analyze(self, values: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        details = []
        for level in reversed(range(heap.depth_of(values))):
            left, right = heap.siblings(values)
            values = heap.keep((left + right) / 2)
            details.append((left - right) * 2 ** (-level / 2 - 1))
        return jnp.concatenate([values, *details[::-1]], axis=-1)

    @jax.jit
    def synthesize(self, coefficients: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        values = coefficients[..., :1]
        for level, details in enumerate(heap.to_levels(coefficients)):
            step = details * 2 ** (level / 2)
            values = heap.interleave(values + step, values - step)
        return values

    @functools.partial(jax.jit, static_argnames="power")
    def power_sum(self, weights: Float[Array, " n"], power: int) -> Float[Array, " n"]:
        return heap.path_sums(heap.to_children(weights * heights(heap.depth_of(weights)) ** power))

    def selection_variance(
        self, coefficients: Float[Array, " n"], trees: TreeDistribution
    ) -> Float[Array, " n"]:
        depth = heap.depth_of(coefficients)
        steps = coefficients * heights(depth)
        inclusion = heap.deepen(trees.inclusion_probabilities(), depth)
        return path_variance(heap.interleave(steps, -steps), inclusion)


def heights(depth: int) -> Float[Array, " nodes"]:
    """The greatest value of each Haar function."""
    return heap.spread(2 ** (jnp.arange(depth) / 2), first=1)


def path_variance(
    steps: Float[Array, " 2*nodes"], inclusion: Float[Array, " nodes"]
) -> Float[Array, " cells"]:
    """The variance over trees of the sum of ``steps`` along the way from the root to a cell's leaf.

    A node is reached only if its ancestors are, so the covariance of reaching two nodes of a path
    is P(the deeper is reached) P(the other is not). No large terms cancel.
    """
    reached = heap.to_children(inclusion)
    missed = (1 - reached) * steps
    variance = heap.path_sums(reached * steps * (2 * heap.descend(jnp.add, missed) - missed))
    return jnp.maximum(variance, 0)
