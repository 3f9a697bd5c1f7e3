"""The only pass over the data: weighted inner products between main effects, trees and y."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart.arrays import matmul
from jaxcart.forests.branches import Branches, Positions
from jaxcart.forests.prior import ForestPrior
from jaxcart.trees.rules import RuleSpace

Gram = Float[Array, "1+terms+trees 1+terms+trees"]  # y comes first

_BLOCK = 256  # rows at a time: few enough for their trees' values to stay in the cache


class Rows(eqx.Module):
    """Gaussian data in blocks. A row of precision 0 is left out."""

    space: RuleSpace
    positions: Float[Array, "blocks variables rows"]
    root: Float[Array, "blocks rows"]  # of the precision
    fixed: Float[Array, "blocks 1+terms rows"]  # y and the main effects' terms, times ``root``
    num_blocks: Int[ArrayLike, ""]  # that are read; the rest are padding, or are saved for later

    @staticmethod
    @jax.jit
    def of(
        prior: ForestPrior,
        positions: Positions,
        y: Float[Array, " rows"],
        precision: Float[Array, " rows"],
    ) -> "Rows":  # quoted, as jit reads it at once
        size = min(len(y), _BLOCK)
        count = -(-len(y) // size)

        def in_blocks(values: Array) -> Array:
            values = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, count * size - len(y))])
            return jnp.moveaxis(values.reshape(*values.shape[:-1], count, size), -2, 0)

        blocks = positions, y, root = tuple(map(in_blocks, (positions, y, jnp.sqrt(precision))))
        fixed = jax.lax.map(lambda b: b[2] * jnp.vstack([b[1], prior.effects.at(b[0])]), blocks)
        return Rows(prior.space, positions, root, fixed, count)

    def first(self, num_rows: Any) -> Rows:
        """As many blocks as hold the first ``num_rows``."""
        return dataclasses.replace(self, num_blocks=jnp.int32(-(-num_rows // self.root.shape[1])))

    @property
    def count(self) -> Int[Array, ""]:
        return jnp.count_nonzero(
            self.root * (jnp.arange(len(self.root)) < self.num_blocks)[:, None]
        )

    def gram(self, trees: Branches) -> Gram:
        def of_block(positions: Positions, root: Array, fixed: Array) -> Gram:
            columns = jnp.vstack([fixed, root * trees.at(self.space, positions)])
            return matmul(columns, columns.T)

        return self._total(of_block)

    def extend(self, gram: Gram, trees: Branches, more: Branches) -> Gram:
        """The Gram matrix of ``trees`` and then ``more``, from that of ``trees``."""
        both = jax.tree.map(lambda *fields: jnp.concatenate(fields), trees, more)

        def of_block(positions: Positions, root: Array, fixed: Array) -> Array:
            values = root * both.at(self.space, positions)
            new = values[len(trees.used) :]
            return jnp.vstack([matmul(fixed, new.T), matmul(values, new.T)])

        new = self._total(of_block)
        return jnp.hstack([jnp.vstack([gram, new[: len(gram)].T]), new])

    def _total(self, of_block: Callable[[Positions, Array, Array], Array]) -> Array:
        def term(index: Any) -> Array:
            return of_block(self.positions[index], self.root[index], self.fixed[index])

        zero = jnp.zeros_like(jax.eval_shape(term, 0))
        return jax.lax.fori_loop(0, self.num_blocks, lambda i, total: total + term(i), zero)
