"""The posterior of a tree in many covariates: an equal mixture over the trees that chains kept."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt8

from jaxcart.diagnostics import R_HAT_LIMIT, split_r_hat
from jaxcart.kernels.rule_target import Nodes, height_posterior
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees import heap
from jaxcart.trees.rules import Bins, Rules, RuleSpace, lookup

NUM_CHECKED = 256


class TreeDraws(NamedTuple):
    """Trees with their rules, and the precision and mean of the training rows in each node."""

    rules: Rules
    tree: heap.Tree
    precision: Nodes
    mean: Nodes
    noise_scale: Float[Array, "*batch"]


class TablePosterior(Posterior):
    """f at the rows of ``bins``. Each field of ``draws`` starts with the axes (chains, draws).

    The heights are integrated out of the mean and the sd, and drawn afresh for each sample.
    """

    draws: TreeDraws
    space: RuleSpace
    variance: Float[Array, ""]  # of each height under the prior
    bins: Bins
    noise_unit: Float[ArrayLike, ""] = (
        1.0  # turns the draws' noise scale into that of a typical row
    )

    def mean(self) -> Float[Array, " points"]:
        return self._moments()[0]

    def sd(self) -> Float[Array, " points"]:
        return self._moments()[1]

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples points"]:
        index_key, height_key = jax.random.split(rng_key)
        index = jax.random.randint(index_key, (num_samples,), 0, self.draws.noise_scale.size)
        return self._values(height_key, index)

    def chains(self, rng_key: PRNGKeyArray) -> Float[Array, "chains draws points"]:
        """One draw of f for each kept tree, in the order of the chains."""
        shape = self.draws.noise_scale.shape
        return self._values(rng_key, jnp.arange(shape[0] * shape[1])).reshape(*shape, -1)

    @property
    def converged(self) -> Bool[Array, ""]:
        """Whether R-hat of f is below 1.05 at the rows that a fit's summary would check."""
        return (
            split_r_hat(self.at(self.checked_bins()).chains(jax.random.key(0))).max() < R_HAT_LIMIT
        )

    def checked_bins(self) -> Bins:
        """The points at which the chains' agreement is judged, spread through all of them."""
        rows = np.linspace(0, len(self.bins) - 1, min(len(self.bins), NUM_CHECKED))
        return self.bins[rows.round().astype(int)]

    def at(self, bins: UInt8[ArrayLike, "points variables"]) -> TablePosterior:
        """The same posterior at other points."""
        return dataclasses.replace(self, bins=jnp.asarray(bins))

    def _leaves(self, index: Int[Array, ""]) -> tuple[Int[Array, " points"], Nodes, Nodes]:
        """For one kept tree: the leaf of each point, and the mean and sd of the heights."""
        place = divmod(index, self.draws.noise_scale.shape[1])
        draw = jax.tree.map(lambda field: field[place], self.draws)
        cells = self.space.cells(draw.rules, self.bins) - len(draw.tree)
        leaves = lookup(heap.leaf_of_cells(draw.tree), cells)
        return leaves, *height_posterior(draw.precision, draw.mean, self.variance)

    @eqx.filter_jit
    def _moments(self) -> tuple[Array, Array]:
        def add_tree(index: Array, moments: tuple[Array, Array]) -> tuple[Array, Array]:
            mean, squares = moments
            leaves, loc, scale = self._leaves(index)
            change = lookup(loc, leaves) - mean  # Welford's update, for float32's sake
            squares += change**2 * index / (index + 1) + lookup(scale, leaves) ** 2
            return mean + change / (index + 1), squares

        count, zeros = self.draws.noise_scale.size, jnp.zeros(len(self.bins), self.variance.dtype)
        mean, squares = jax.lax.fori_loop(0, count, add_tree, (zeros, zeros))
        return mean, jnp.sqrt(squares / count)

    @eqx.filter_jit
    def _values(self, rng_key: PRNGKeyArray, index: Int[Array, " samples"]) -> Array:
        def one(pair: tuple[PRNGKeyArray, Array]) -> Array:
            leaves, loc, scale = self._leaves(pair[1])
            return lookup(loc + scale * jax.random.normal(pair[0], loc.shape, loc.dtype), leaves)

        return jax.lax.map(one, (jax.random.split(rng_key, len(index)), index))
