"""Centred moments of weighted vectors, which merge in pairs without losing precision.

They summarise the data (x, y) in a box on the way up a lattice. On the way down they summarise a
mixture of planes, as vectors of a height and then a slope along each axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Moments(NamedTuple):
    """All fields are zero where there is no weight."""

    weight: Float[Array, "*cells"]
    mean: Float[Array, "k *cells"]
    scatter: Float[Array, "k k *cells"]  # the weighted sum of centred outer products

    @classmethod
    def of_points(cls, weight: Float[Array, "*cells"], values: Float[Array, "k *cells"]) -> Moments:
        return cls(weight, values, jnp.zeros((len(values), *values.shape), values.dtype))

    def pooled(self, group: Int[Array, " cells"], num_groups: int) -> Moments:
        """Merge the cells of each group, along a single axis of cells."""

        def total(terms: Array) -> Array:
            return jnp.zeros((*terms.shape[:-1], num_groups), terms.dtype).at[..., group].add(terms)

        weight = total(self.weight)
        share = (self.weight * _reciprocal(weight)[group])[None]
        mean = total(share * self.mean)
        mean += total(share * (self.mean - mean[:, group]))  # mends the rounding of a long sum
        between = _outer(self.mean - mean[:, group], self.weight)
        return Moments(weight, mean, total(self.scatter + between))

    def take(self, index: Int[Array, "..."], dimension: int = -1) -> Moments:
        """The cells at ``index``, along a dimension that is counted from the end."""
        return Moments(*(jnp.take(field, index, dimension, mode="clip") for field in self))

    def reshaped(self, shape: tuple[int, ...]) -> Moments:
        k = len(self.mean)
        return Moments(*(field.reshape((k,) * rank + shape) for rank, field in enumerate(self)))

    def merge(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        inverse = _reciprocal(weight)
        own, others = self.weight * inverse, other.weight * inverse
        mean = own[None] * self.mean + others[None] * other.mean
        between = _outer(other.mean - self.mean, self.weight * others)
        return Moments(weight, mean, self.scatter + other.scatter + between)

    def reweighted(self, factor: Float[Array, "*cells"]) -> Moments:
        return Moments(factor * self.weight, self.mean, factor[None, None] * self.scatter)

    def moved(self, axis: int, distance: Float[Array, "*cells"]) -> Moments:
        """The same planes, with their height read further along ``axis``."""
        if len(self.mean) == 1:  # flat
            return self
        slope = 1 + axis
        step = jnp.stack([distance] + [jnp.zeros_like(distance)] * (len(self.mean) - 1))
        rows = self.scatter + step[:, None] * self.scatter[None, slope]
        scatter = rows + step[None] * rows[:, slope, None]
        return Moments(self.weight, self.mean + step * self.mean[None, slope], scatter)

    def height_at(self, offset: Float[Array, "d *cells"]) -> tuple[Array, Array]:
        """The mean and the variance of the planes, this far from where their height is read."""
        planes = self
        for axis, distance in enumerate(offset):
            planes = planes.moved(axis, distance)
        return planes.mean[0], jnp.maximum(planes.scatter[0, 0], 0) * _reciprocal(self.weight)


def _outer(vector: Float[Array, "k *cells"], weight: Float[Array, "*cells"]) -> Array:
    return (weight[None] * vector)[:, None] * vector[None]


def _reciprocal(weight: Array) -> Array:
    """Zero at zero, with a finite gradient."""
    positive = weight > 1e-30
    return jnp.where(positive, 1 / jnp.where(positive, weight, 1), 0)
