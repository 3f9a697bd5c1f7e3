"""The posterior of a tree in many covariates: an equal mixture over the trees that chains kept."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt8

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

    def mean(self) -> Float[Array, " points"]:
        return self._padded()._moments()[0][: len(self.bins)]

    def sd(self) -> Float[Array, " points"]:
        return self._padded()._moments()[1][: len(self.bins)]

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples points"]:
        index_key, height_key = jax.random.split(rng_key)
        index = jax.random.randint(index_key, (num_samples,), 0, self.draws.noise_scale.size)
        return self._values(height_key, index)

    def chains(self, rng_key: PRNGKeyArray) -> Float[Array, "chains draws points"]:
        """One draw of f for each kept tree, in the order of the chains."""
        shape = self.draws.noise_scale.shape
        return self._values(rng_key, jnp.arange(shape[0] * shape[1])).reshape(*shape, -1)

    def checked_bins(self) -> Bins:
        """The points at which the chains' agreement is judged, spread through all of them."""
        rows = np.linspace(0, len(self.bins) - 1, min(len(self.bins), NUM_CHECKED))
        return self.bins[rows.round().astype(int)]

    def at(self, bins: UInt8[ArrayLike, "points variables"]) -> "TablePosterior":
        """The same posterior at other points."""
        return TablePosterior(self.draws, self.space, self.variance, jnp.asarray(bins))

    def _padded(self) -> "TablePosterior":
        """With a power of two points, so that batches of similar size share a compilation."""
        extra = 2 ** heap.depth_for(max(len(self.bins), 32)) - len(self.bins)
        return self.at(jnp.pad(self.bins, ((0, extra), (0, 0))))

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
