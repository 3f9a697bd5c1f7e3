"""Haar functions made orthonormal under weights on the points."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcart.trees import heap

Cells = Float[Array, "*batch 2*nodes"]


@jax.jit
def cell_statistics(
    y: Float[Array, "*batch grid"], precision: Float[Array, " grid"]
) -> tuple[Cells, Cells, Float[Array, "*batch nodes"]]:
    """The precision and the weighted mean of every cell, and the z^2 between each one's halves.

    Means are merged pairwise: raw sums of squares would lose everything in float32.
    """
    precisions, means, contrasts = [precision], [y], []
    for _ in range(heap.depth_of(y)):
        left, right = heap.siblings(precisions[-1])
        left_mean, right_mean = heap.siblings(means[-1])
        total = heap.keep(left + right)
        share, difference = right / jnp.where(total > 0, total, 1), right_mean - left_mean
        precisions.append(total)
        means.append(heap.keep(left_mean + share * difference))
        contrasts.append(left * share * difference**2)
    return (
        heap.from_levels(precisions[::-1]),
        heap.from_levels(means[::-1]),
        heap.from_levels(contrasts[::-1], 0.0),
    )


class WeightedHaar(eqx.Module):
    """The basis in which noise of variance 1 / weights is white. With weights of 1 it is Haar's.

    A cell with an empty half has no wavelet, and its coefficient is 0.
    """

    weights: Float[Array, " grid"]

    @jax.jit
    def analyze(self, values: Float[Array, "*batch grid"]) -> Float[Array, "*batch grid"]:
        """The coefficients mean(weights * values * psi), in heap order."""
        _, means, _ = cell_statistics(values, self.weights)
        left, right = heap.siblings(means)
        span = jnp.subtract(*heap.siblings(self._heights()))
        # Slot 0 has the root for its right child and nothing for its left, so it needs no own case.
        return (left - right) * _reciprocal(span)

    @jax.jit
    def synthesize(self, coefficients: Float[Array, "*batch grid"]) -> Float[Array, "*batch grid"]:
        """The sum of coefficients * psi at each point."""
        return heap.path_sums(heap.to_children(coefficients) * self._heights())

    @functools.partial(jax.jit, static_argnames="power")
    def power_sum(self, weights: Float[Array, " grid"], power: int) -> Float[Array, " grid"]:
        """The sum of weights * abs(psi)^power at each point."""
        return heap.path_sums(heap.to_children(weights) * jnp.abs(self._heights()) ** power)

    def _heights(self) -> Cells:
        """The value on each cell of its parent's wavelet."""
        mass = cell_statistics(self.weights, self.weights / len(self.weights))[0]
        left, right = heap.siblings(mass)
        share = _reciprocal(left + right)
        on_left, on_right = right * share * _reciprocal(left), left * share * _reciprocal(right)
        heights = heap.interleave(jnp.sqrt(on_left), -jnp.sqrt(on_right))
        return heights.at[1].set(jnp.sqrt(_reciprocal(mass[1])))


def _reciprocal(x: Array) -> Array:
    return jnp.where(x == 0, 0, 1 / jnp.where(x == 0, 1, x))
