"""The posterior of the paper's model, whether its trees were summed out or sampled."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
lazy from matplotlib.axes import Axes

from jaxcart.bases.basis import Basis
from jaxcart.coefficients.prior import Factorised, GivenTree
from jaxcart.data.grid import GridData
from jaxcart.posteriors.wavelet import WaveletPosterior
from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution
from jaxcart.trees.priors import SemiDense, TreePrior
lazy from jaxcart.plot.trees import draw_inclusion, draw_tree

DRAWN_AT_ONCE = 2**16
MOST_DRAWN = 2**30


class TreePosterior(WaveletPosterior):
    """A distribution of trees, and of f given each.

    Arrays in heap order have one entry for each cell of the grid: n rounded up to a power of two.
    """

    trees: TreeDistribution
    given_tree: GivenTree

    @property
    @jax.jit
    def inclusion_probabilities(self) -> Float[Array, " nodes"]:
        """The probability that each node is internal, in heap order. Slot 0 holds 1."""
        return self._deepen(self.trees.inclusion_probabilities())

    @jax.jit
    def mean(self) -> Float[Array, " n"]:
        return self.data.at_points(self.given_tree.mean(self.trees))

    @jax.jit
    def sd(self) -> Float[Array, " n"]:
        return self.data.at_points(jnp.sqrt(self.given_tree.variance(self.trees)))

    @functools.partial(jax.jit, static_argnames="num_samples")
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples n"]:
        def draw(keys: PRNGKeyArray) -> Float[Array, " n"]:
            return self.data.at_points(self.given_tree.sample(keys[1], self.trees.sample(keys[0])))

        return self._in_batches(draw, rng_key, num_samples)

    @functools.partial(jax.jit, static_argnames="num_samples")
    def sample_trees(self, rng_key: PRNGKeyArray, num_samples: int) -> Bool[Array, "samples nodes"]:
        """Draws of the tree. With the same key, they are the trees behind ``sample``."""
        trees = self._in_batches(lambda keys: self.trees.sample(keys[0]), rng_key, num_samples)
        return self._deepen(trees)

    @jax.jit
    def median_tree(self) -> Bool[Array, " nodes"]:
        """The nodes whose inclusion probability is at least one half (29)."""
        return self._deepen(self.trees.median_tree())

    @jax.jit
    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        """The tree of highest posterior probability."""
        return self._deepen(self.trees.most_probable_tree())

    def plot_tree(self, tree: heap.Tree | None = None, ax: Axes | None = None) -> Axes:
        """Draw a tree, the median tree unless given, above the partition that it makes."""
        return draw_tree(np.asarray(self.median_tree() if tree is None else tree), ax)

    def plot_inclusion(self, ax: Axes | None = None) -> Axes:
        """Draw the inclusion probabilities by level and place."""
        return draw_inclusion(np.asarray(self.trees.inclusion_probabilities()), ax)

    def _in_batches(
        self, draw: Callable[[PRNGKeyArray], Array], rng_key: PRNGKeyArray, num_samples: int
    ) -> Array:
        """Call ``draw`` on pairs of keys, so few at a time that the work stays in the cache."""
        size = len(self.data.y)
        if not 1 <= num_samples <= MOST_DRAWN // size:
            raise ValueError(
                f"num_samples must lie between 1 and {MOST_DRAWN // size:,} for this many points. "
                f"Got {num_samples:,}. For more, draw in batches with different keys."
            )
        batch = min(max(DRAWN_AT_ONCE // size, 1), num_samples)
        keys = jax.random.split(rng_key, (-(-num_samples // batch) * batch, 2))
        return jax.lax.map(draw, keys, batch_size=batch)[:num_samples]

    def _summary(self) -> str:
        """The size of the data and of the trees, if this is one posterior with known values."""
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self))
        if traced or self.data.y.ndim > 1:
            return f", n = {self.data.n}"
        return f", n = {self.data.n}, {self.inclusion_probabilities.sum():.1f} leaves on average"

    def _deepen(self, nodes: Array) -> Array:
        return heap.deepen(nodes, heap.depth_of(self.data.y))


class DyadicPosterior(TreePosterior):
    """The exact posterior of a ``DyadicCART``. ``log_evidence`` is log p(y), with all constants."""

    given_tree: Factorised
    tree_prior: TreePrior
    log_evidence: Float[Array, ""]

    @classmethod
    def solve(
        cls, data: GridData, basis: Basis, given_tree: Factorised, tree_prior: TreePrior
    ) -> DyadicPosterior:
        """Sum out the trees."""
        trees = tree_prior.condition(given_tree.gains(), data.n, basis.dense_levels)
        log_evidence = given_tree.log_likelihood_of_full_tree + trees.log_ratio_to_full
        return cls(data, basis, tree_prior.semi_dense, trees, given_tree, tree_prior, log_evidence)

    @jax.jit
    def undersmoothed(self) -> "DyadicPosterior":  # quoted, as jit reads it at once
        levels = (heap.depth_for(self.data.n) + 3) // 2
        return self.solve(
            self.data, self.basis, self.given_tree, SemiDense(self.tree_prior, levels)
        )

    def __repr__(self) -> str:
        return f"<exact posterior of a DyadicCART{self._summary()}>"
