"""Exact tree posteriors on shifted grids, pooled with equal weights, for any kind of leaf.

One grid hides its own bias: f can bend where the grid has no cut, and the posterior does not say
so. Across shifted grids that bias turns into spread. One grid alone gives the exact posterior.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxcart.bases import polynomials
from jaxcart.bases.polynomials import Polynomial
from jaxcart.checks import require
from jaxcart.designs.sites import Sites
from jaxcart.leaves.leaf import Leaf, LeafPosterior
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees.shifted_grids import ShiftedGrids
from jaxcart.trees.sum_product import sum_node

PerCell = Float[Array, "*cells"]


class Node(NamedTuple):
    """A cell's part in the posterior."""

    leaf: LeafPosterior
    split_log_odds: PerCell  # given the data, and that the cell is reached
    log_evidence: PerCell  # of the cell's data, with its subtree summed out
    width: PerCell
    left_share: PerCell


class Moments(NamedTuple):
    """The pooled mean and variance of f at the sites. The rest are over the grids."""

    mean: Float[Array, " sites"]
    variance: Float[Array, " sites"]
    log_evidence: Float[Array, ""]  # the log of its mean
    usage: Float[Array, " kinds"]  # the mean of ``LeafPosterior.usage``, summed over the leaves


class _Subtree(NamedTuple):
    statistics: Any
    num_sites: PerCell
    width: PerCell
    log_evidence: PerCell
    usage: tuple[PerCell, ...]  # expected, given that the cell is reached


class _Mixture(NamedTuple):
    """The leaves at or above a cell, merged about their mean so that nothing cancels."""

    mass: PerCell
    mean: Polynomial
    scatter: Polynomial  # mass times variance

    def join(self, other: _Mixture) -> _Mixture:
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

    def restrict(self, center: PerCell, half_width: PerCell) -> _Mixture:
        mean, scatter = (polynomials.restrict(p, center, half_width) for p in self[1:])
        return _Mixture(self.mass, mean, scatter)


class _Descent(NamedTuple):
    splits: PerCell  # the expected number of grids in which the cell splits
    leaves: _Mixture
    left_share: PerCell


def require_pool(split_probability: Float[ArrayLike, ""], num_grids: int) -> None:
    message = "split_probability must lie between 0 and 1."
    require(split_probability, lambda p: (p > 0) & (p < 1), message)
    message = "num_grids must be a power of two, up to 64."
    require(num_grids, lambda g: (g > 0) & (g <= 64) & (g & (g - 1) == 0), message)


def split_log_odds(
    probability: Float[ArrayLike, ""], max_depth: ArrayLike, sites: Sites, num_grids: int
) -> Float[Array, " heights"]:
    """One split probability, except for cells of 2^-max_depth of the sites, or fewer."""
    heights = jnp.arange(ShiftedGrids(sites.capacity, num_grids).num_heights)
    too_deep = 2.0 ** (heights - 1 + max_depth) < sites.size
    return jnp.where(too_deep, -jnp.inf, jax.scipy.special.logit(probability))


class PooledTrees(eqx.Module):
    """Data at sites, with a prior on trees and leaves: all that the exact passes need.

    ``split_log_odds`` is the Galton-Watson prior by height (0 is a single site), or one number.
    A cell whose sites all lie in one child passes straight down to it.
    """

    leaf: Leaf
    y: Float[Array, " sites"]
    weights: Float[Array, " sites"]
    sites: Sites
    split_log_odds: Float[ArrayLike, "*heights"]
    num_grids: int = eqx.field(static=True)

    @property
    def grids(self) -> ShiftedGrids:
        return ShiftedGrids(self.sites.capacity, min(self.num_grids, self.sites.capacity))

    def nodes(self) -> Node:
        """Every cell, in flat arrays that ``grids.cell`` indexes."""
        return self._sweep_up(lambda node: node)[1]

    def log_evidence(self) -> Float[Array, " grids"]:
        """log p(y) on each grid, less the terms for each site that the leaf leaves out."""
        return self._sweep_up(lambda node: ())[0].log_evidence

    @jax.jit
    def moments(self) -> Moments:
        roots, records = self._sweep_up(
            lambda node: (node.leaf.moments(), node.split_log_odds, node.left_share),
            self.leaf.num_kinds,
        )

        def visit(left_of: _Descent, right_of: _Descent, record: Any) -> _Descent:
            (mean, variance), log_odds, left_share = record
            reach = left_of.splits + right_of.splits
            stops = reach * jax.nn.sigmoid(-log_odds)
            above = left_of.leaves.restrict(left_of.left_share - 1, left_of.left_share).join(
                right_of.leaves.restrict(right_of.left_share, 1 - right_of.left_share)
            )
            leaves = above.join(_Mixture(stops, mean, polynomials.scale(variance, stops)))
            return _Descent(reach * jax.nn.sigmoid(log_odds), leaves, left_share)

        grids = self.grids
        usage = jnp.asarray(roots.usage, float).reshape(-1, grids.num_grids).mean(axis=1)
        log_evidence = jax.nn.logsumexp(roots.log_evidence, b=1 / grids.num_grids)
        # Computed from the roots, this zero lets XLA reuse the memory of the pass up.
        zero = 0 * jnp.sign(jax.lax.stop_gradient(log_evidence + usage.sum()))
        nothing = _Mixture(zero, *jax.tree.map(lambda _: zero, records[0]))
        bottom = grids.sweep_down(_Descent(zero + 1, nothing, zero + 1), records, visit)
        mean, scatter = (polynomials.evaluate(p, self.sites.position) for p in bottom.leaves[1:])
        variance = jnp.maximum(scatter, 0) / grids.num_grids
        return Moments(mean, variance, log_evidence, usage)

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples sites"]:
        """Independent draws of f, each from a grid picked at random.

        A draw walks its tree from left to right, so its cost follows the number of leaves.
        """
        grids, nodes, capacity = self.grids, self.nodes(), self.sites.capacity
        grid_key, walk_key = jax.random.split(rng_key)
        grid = jax.random.randint(grid_key, (num_samples,), 0, grids.num_grids)
        heights = jnp.arange(grids.num_heights)[:, None]
        num_sites = self.sites.size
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

    def _sweep_up(self, keep: Callable[[Node], Any], num_kinds: int = 0) -> tuple[_Subtree, Any]:
        by_height = (
            jnp.broadcast_to(self.split_log_odds, self.grids.num_heights)
            .astype(float)
            .at[0]
            .set(-jnp.inf)
        )
        log_split, log_stop = jax.nn.log_sigmoid(by_height), jax.nn.log_sigmoid(-by_height)

        def visit(left: _Subtree, right: _Subtree, height: Int[Array, ""]) -> tuple[_Subtree, Any]:
            num_sites, width, below, usage = jax.tree.map(jnp.add, left[1:], right[1:])
            left_share = left.width / jnp.where(width > 0, width, 1)
            statistics = self.leaf.merge(left.statistics, right.statistics, left_share)
            leaf = self.leaf.condition(statistics, num_sites)

            stop, split = log_stop[height] + leaf.log_evidence, log_split[height] + below
            passes = (height > 0) & (jnp.minimum(left.num_sites, right.num_sites) == 0)
            log_evidence, log_odds = sum_node(stop, split)
            log_evidence = jnp.where(passes, below, log_evidence)
            log_odds = jnp.where(passes, jnp.inf, log_odds)
            node = Node(leaf, log_odds, log_evidence, width, left_share)
            stops, own = jax.nn.sigmoid(-log_odds), leaf.usage()
            usage = tuple(total + stops * (own[kind] - total) for kind, total in enumerate(usage))
            return _Subtree(statistics, num_sites, width, log_evidence, usage), keep(node)

        widths = jnp.asarray(self.sites.widths)
        zero = jnp.zeros_like(widths)
        statistics = self.leaf.summarize(self.y, self.weights, jnp.asarray(self.sites.position))
        sites = _Subtree(statistics, (widths > 0) + zero, widths, zero, (zero,) * num_kinds)
        return self.grids.sweep_up(sites, visit)


class PooledPosterior(Posterior):
    """Those posteriors at the sites, with their moments worked out."""

    trees: PooledTrees
    moments: Moments

    @classmethod
    def of(cls, trees: PooledTrees) -> PooledPosterior:
        return cls(trees, trees.moments())

    def mean(self) -> Float[Array, " sites"]:
        return self.moments.mean

    @jax.jit
    def sd(self) -> Float[Array, " sites"]:
        return jnp.sqrt(self.moments.variance)

    @eqx.filter_jit
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples sites"]:
        return self.trees.sample(rng_key, num_samples)
