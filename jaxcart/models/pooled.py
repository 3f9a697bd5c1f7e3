"""Exact tree posteriors on shifted grids, pooled with equal weights, for any kind of leaf.

One grid hides its own bias: f can bend where the grid has no cut, and the posterior does not say
so. Across shifted grids that bias turns into spread. One grid alone gives the exact posterior.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxcart.bases import polynomials
from jaxcart.bases.polynomials import Polynomial
from jaxcart.models.leaves.leaf import Leaf, LeafPosterior
from jaxcart.models.sites import Sites
from jaxcart.trees.grids import ShiftedGrids

PerCell = Float[Array, "*cells"]


class Node(NamedTuple):
    """A cell's part in the posterior."""

    leaf: LeafPosterior
    split_log_odds: PerCell  # given the data, and that the cell is reached
    log_evidence: PerCell  # of the cell's data, with its subtree summed out
    width: PerCell
    left_share: PerCell


class Moments(NamedTuple):
    """The pooled mean and variance of f at the sites, and the grids' mean log evidence."""

    mean: Float[Array, " sites"]
    variance: Float[Array, " sites"]
    log_evidence: Float[Array, ""]


class _Cell(NamedTuple):
    statistics: Any
    num_sites: PerCell
    width: PerCell
    left_share: PerCell
    children_log_evidence: PerCell
    has_only_child: PerCell


class _Mixture(NamedTuple):
    """The leaves at or above a cell, merged about their mean so that nothing cancels."""

    mass: PerCell
    mean: Polynomial
    scatter: Polynomial  # mass times variance

    def join(self, other: "_Mixture") -> "_Mixture":
        mass = self.mass + other.mass
        inverse = 1 / jnp.maximum(mass, 1e-30)
        own, theirs = self.mass * inverse, other.mass * inverse
        mean = polynomials.add(
            polynomials.scale(self.mean, own), polynomials.scale(other.mean, theirs)
        )
        gap = polynomials.add(other.mean, polynomials.scale(self.mean, -1))
        between = polynomials.multiply(polynomials.scale(gap, self.mass * theirs), gap)
        return _Mixture(
            mass, mean, polynomials.add(polynomials.add(self.scatter, other.scatter), between)
        )

    def restrict(self, center: PerCell, half_width: PerCell) -> "_Mixture":
        mean, scatter = (polynomials.restrict(p, center, half_width) for p in self[1:])
        return _Mixture(self.mass, mean, scatter)


class PooledTrees(eqx.Module):
    """Data at sites, with a prior on trees and leaves: all that the exact passes need.

    ``split_log_odds`` is the Galton-Watson prior by height (0 is a single site), or one number.
    A cell whose sites all lie in one child passes straight down to it.
    """

    leaf: Leaf
    statistics: Any  # from ``leaf.summarize``
    sites: Sites
    split_log_odds: Float[ArrayLike, "*heights"]
    num_grids: int = eqx.field(static=True)

    @property
    def grids(self) -> ShiftedGrids:
        return ShiftedGrids(self.sites.capacity, min(self.num_grids, self.sites.capacity))

    def nodes(self) -> Node:
        """Every cell, in flat arrays that ``grids.cell`` indexes."""
        return self.grids.flatten(self._sweep_up(lambda node: node))

    def log_evidence(self) -> Float[Array, " grids"]:
        """log p(y) on each grid, less the terms for each site that the leaf leaves out."""
        return self._at_roots(self._sweep_up(lambda node: node.log_evidence))

    def moments(self) -> Moments:
        records = self._sweep_up(lambda node: (node.leaf.moments(), *node[1:3], node.left_share))

        def divide(state: Any) -> tuple[Any, Any]:
            reach, above, share = state
            return (reach, above.restrict(share - 1, share)), (
                reach,
                above.restrict(share, 1 - share),
            )

        def visit(as_left: Any, as_right: Any, record: Any) -> tuple[Any, Any]:
            (mean, variance), log_odds, _, left_share = record
            reach = as_left[0] + as_right[0]
            stop = reach * jax.nn.sigmoid(-log_odds)
            own = _Mixture(stop, mean, polynomials.scale(variance, stop))
            above = as_left[1].join(as_right[1]).join(own)
            return (reach * jax.nn.sigmoid(log_odds), above, left_share), ()

        nothing = _Mixture(0.0, *jax.tree.map(lambda _: 0.0, records[0][0]))
        root = jax.tree.map(lambda a: jnp.asarray(a, self.sites.widths.dtype), (1.0, nothing, 1.0))
        (_, pool, _), _ = self.grids.sweep_down(root, records, divide, visit)
        mean, scatter = (polynomials.evaluate(p, self.sites.position) for p in pool[1:])
        log_evidence = self._at_roots([record[2] for record in records]).mean()
        return Moments(mean, jnp.maximum(scatter, 0) / self.grids.num_grids, log_evidence)

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples sites"]:
        """Independent draws of f, each from a grid picked at random.

        A draw walks its tree from left to right, so its cost follows the number of leaves.
        """
        grids, nodes, capacity = self.grids, self.nodes(), self.sites.capacity
        grid_key, walk_key = jax.random.split(rng_key)
        grid = jax.random.randint(grid_key, (num_samples,), 0, grids.num_grids)
        heights = jnp.arange(grids.num_heights)[:, None]
        num_sites = (self.sites.widths > 0).sum()
        log_split = jax.nn.log_sigmoid(nodes.split_log_odds)
        dtype = log_split.dtype

        def draw_next_leaf(state: Any) -> Any:
            key, first, leaves = state
            key, tree_key, leaf_key = jax.random.split(key, 3)
            # The cells that start here form one branch, already reached. Split down it, then stop.
            last = grids.last_site(grid, heights, first)
            starts_here = (first == 0) | (last - first == (1 << heights) - 1)
            branch = jnp.where(starts_here, log_split[grids.cell(grid, heights, first)], 0)
            survival = jax.lax.cumsum(branch, reverse=True)
            clock = -jax.random.exponential(tree_key, (num_samples,), dtype)
            height = (survival < clock).sum(0) - 1
            cell = grids.cell(grid, height, first)
            f = jax.tree.map(lambda a: a[cell], nodes.leaf).sample(leaf_key)
            drawn = jnp.stack([nodes.width[cell], *f], axis=-1)
            leaves = leaves.at[jnp.arange(num_samples), first].set(drawn, mode="drop")
            following = grids.last_site(grid, height, first) + 1
            return key, jnp.where(following < num_sites, following, capacity), leaves

        degree = len(jax.eval_shape(nodes.leaf.sample, rng_key))
        empty = jnp.zeros((num_samples, capacity, 1 + degree), dtype)
        *_, leaves = jax.lax.while_loop(
            lambda state: (state[1] < capacity).any(),
            draw_next_leaf,
            (walk_key, jnp.zeros_like(grid), empty),
        )
        return jax.vmap(self._evaluate)(leaves)

    def _evaluate(self, leaves: Float[Array, "sites fields"]) -> Float[Array, " sites"]:
        """f at each site, from a width and coefficients stored at the first site of each leaf."""
        site = jnp.arange(len(leaves))
        first = jax.lax.cummax(jnp.where(leaves[:, 0] > 0, site, 0))
        width, *f = leaves[first].T
        return polynomials.evaluate(tuple(f), 2 * self.sites.distance(first, site) / width - 1)

    def _at_roots(self, records: list[Float[Array, "heights cells"]]) -> Float[Array, " grids"]:
        return records[-1][-1, : self.grids.num_grids]

    def _sweep_up(self, keep: Any) -> list[Any]:
        by_height = jnp.broadcast_to(self.split_log_odds, self.grids.num_heights)

        def visit(cell: _Cell, height: Int[Array, ""]) -> tuple[Any, Any]:
            leaf = self.leaf.condition(cell.statistics, cell.num_sites)
            prior_odds = jnp.where(height == 0, -jnp.inf, by_height[height])
            stop = jax.nn.log_sigmoid(-prior_odds) + leaf.log_evidence
            split = jax.nn.log_sigmoid(prior_odds) + cell.children_log_evidence
            passes = cell.has_only_child > 0
            log_evidence = jnp.where(passes, cell.children_log_evidence, jnp.logaddexp(stop, split))
            log_odds = jnp.where(passes, jnp.inf, split - stop)
            node = Node(leaf, log_odds, log_evidence, cell.width, cell.left_share)
            return (cell.statistics, cell.num_sites, cell.width, log_evidence), keep(node)

        def merge(left: Any, right: Any) -> _Cell:
            num_sites, width, log_evidence = (
                a + b for a, b in zip(left[1:], right[1:], strict=True)
            )
            left_share = left[2] / jnp.where(width > 0, width, 1)
            statistics = self.leaf.merge(left[0], right[0], left_share)
            has_only_child = (jnp.minimum(left[1], right[1]) == 0).astype(width.dtype)
            return _Cell(statistics, num_sites, width, left_share, log_evidence, has_only_child)

        widths = jnp.asarray(self.sites.widths)
        zero = jnp.zeros_like(widths)
        sites = _Cell(self.statistics, (widths > 0) + zero, widths, zero, zero, zero)
        return self.grids.sweep_up(sites, visit, merge)
