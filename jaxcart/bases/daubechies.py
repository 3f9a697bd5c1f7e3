"""Smooth wavelets on the interval (Extension 1)."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxcart.bases.basis import Basis
from jaxcart.bases.boundary_filters import edge_filters, edge_width, interior_filters
from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution
from jaxcart.trees.sum_product import SplitTrees

HIGHEST_ORDER = 8


class Daubechies(Basis):
    """Daubechies' wavelets with ``order`` vanishing moments, corrected at both ends.

    The transform is orthonormal and does not wrap around. Its details vanish on polynomials of
    degree below ``order``, at the ends too. The first 8, 16 or 32 slots, for orders up to 3, 5 and
    8, hold scaling functions, which every tree includes.
    """

    order: int = eqx.field(default=4, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.order, int) or not 2 <= self.order <= HIGHEST_ORDER:
            raise ValueError(
                f"order must be a whole number from 2 to {HIGHEST_ORDER}. Got {self.order}. "
                "Order 1 is the Haar basis, the default."
            )

    @property
    def dense_levels(self) -> int:
        return heap.depth_for(edge_width(self.order))

    @jax.jit
    def analyze(self, values: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        order, width, n = self.order, edge_width(self.order), values.shape[-1]
        steps = heap.depth_of(values) - self.dense_levels
        if steps < 0:
            raise ValueError(f"Order {order} needs {2**self.dense_levels} points or more. Got {n}.")
        product = functools.partial(jnp.einsum, "...i,fki->f...k", precision="highest")
        ends = (
            jnp.asarray(edge_filters(order, steps, side), values.dtype) for side in (False, True)
        )
        taps = jnp.asarray(interior_filters(order), values.dtype)
        values, details = values / n**0.5, []
        for left, right in zip(*ends, strict=True):
            # Interior output k reads the inputs 2k - order + 1, ..., 2k + order.
            inner = values[..., order + 1 : -order - 1]
            count = values.shape[-1] // 2 - 2 * order
            reads = [inner[..., t : t + 2 * count : 2] for t in range(2 * order)]
            interior = jnp.stack([sum(h[t] * x for t, x in enumerate(reads)) for h in taps])
            first = product(values[..., :width], left)
            last = product(values[..., : -width - 1 : -1], right)[..., ::-1]
            values, detail = jnp.concatenate([first, interior, last], axis=-1)
            details.append(detail)
        return jnp.concatenate([values, *details[::-1]], axis=-1)

    @jax.jit
    def synthesize(self, coefficients: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        (values,) = jax.linear_transpose(self.analyze, coefficients)(coefficients)
        return values * coefficients.shape[-1]

    @functools.partial(jax.jit, static_argnames="power")
    def power_sum(self, weights: Float[Array, " n"], power: int) -> Float[Array, " n"]:
        nodes, roots = jnp.arange(len(weights)), weights ** (1 / power)
        own = heap.level_of(nodes).clip(0)
        return self._disjoint_sum(
            lambda level: (nodes, jnp.where(own == level, roots, 0)), heap.depth_of(weights), power
        )

    def selection_variance(
        self, coefficients: Float[Array, " n"], trees: TreeDistribution
    ) -> Float[Array, " n"]:
        depth = heap.depth_of(coefficients)
        inclusion = heap.deepen(trees.inclusion_probabilities(), depth)
        if not isinstance(trees, SplitTrees):
            masks, weights = trees.representatives()

            def add(total: Array, tree: tuple[Array, Array]) -> tuple[Array, None]:
                departure = self.synthesize(
                    (heap.deepen(tree[0], depth) - inclusion) * coefficients
                )
                return total + tree[1] * departure**2, None

            return jax.lax.scan(add, jnp.zeros_like(coefficients), (masks, weights))[0]

        # Each node's own choice to split adds P(it does not | reached) / P(it is included) times
        # the square of what its subtree contributes to the mean.
        stops = heap.deepen(jax.nn.sigmoid(-trees.log_odds), depth)
        factor = jnp.sqrt(stops / jnp.maximum(inclusion, jnp.finfo(inclusion.dtype).tiny))
        nodes = jnp.arange(len(coefficients))

        def subtrees(level: Int[Array, ""]) -> tuple[Array, Array]:
            below = heap.level_of(nodes) - level
            roots = nodes >> below.clip(0)
            return roots, jnp.where(below >= 0, factor[roots] * inclusion * coefficients, 0)

        return self._disjoint_sum(subtrees, depth, 2)

    def _disjoint_sum(
        self, groups: Callable[[Array], tuple[Array, Array]], depth: int, power: int
    ) -> Float[Array, " n"]:
        """Sum abs(synthesis of a group)^power over groups that each lie under one node.

        ``groups(level)`` gives that node for each coefficient, and the coefficients. Nodes of one
        level that are 3 * order apart share no point, so one synthesis serves them all.
        """
        period = 3 * self.order

        def add(index: Array, total: Array) -> Array:
            owners, coefficients = groups(index // period)
            chosen = jnp.where(owners % period == index % period, coefficients, 0)
            return total + jnp.abs(self.synthesize(chosen)) ** power

        return jax.lax.fori_loop(0, depth * period, add, jnp.zeros(2**depth))
