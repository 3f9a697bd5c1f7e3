"""The posterior of the paper's model, whether its trees were summed out or sampled."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcart.bases.basis import Basis
from jaxcart.models.coefficients.prior import GivenTree, GridData
from jaxcart.posterior import Posterior
from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution


class TreePosterior(Posterior):
    """A distribution of trees, and of f given each.

    Arrays in heap order have one entry for each point of the grid, which is n rounded up to a power
    of two. ``places`` says where the n points lie on it, unless they fill it.
    """

    trees: TreeDistribution
    given_tree: GivenTree
    basis: Basis
    data: GridData
    places: Int[Array, " n"] | None

    @property
    @jax.jit
    def inclusion_probabilities(self) -> Float[Array, " nodes"]:
        """The probability that each node is internal, in heap order. Slot 0 holds 1."""
        return self._deepen(self.trees.inclusion_probabilities())

    @jax.jit
    def mean(self) -> Float[Array, " n"]:
        return self._at_points(self.given_tree.mean(self.trees))

    @jax.jit
    def sd(self) -> Float[Array, " n"]:
        return self._at_points(jnp.sqrt(self.given_tree.variance(self.trees)))

    @functools.partial(jax.jit, static_argnames="num_samples")
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples n"]:
        def draw(keys: PRNGKeyArray) -> Float[Array, " n"]:
            return self._at_points(self.given_tree.sample(keys[1], self.trees.sample(keys[0])))

        return jax.vmap(draw)(jax.random.split(rng_key, (num_samples, 2)))

    @functools.partial(jax.jit, static_argnames="num_samples")
    def sample_trees(self, rng_key: PRNGKeyArray, num_samples: int) -> Bool[Array, "samples nodes"]:
        """Draws of the tree. With the same key, they are the trees behind ``sample``."""
        keys = jax.random.split(rng_key, (num_samples, 2))
        return self._deepen(jax.vmap(self.trees.sample)(keys[:, 0]))

    @jax.jit
    def median_tree(self) -> Bool[Array, " nodes"]:
        """The nodes whose inclusion probability is at least one half (29)."""
        return self._deepen(self.trees.median_tree())

    @jax.jit
    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        """The tree of highest posterior probability."""
        return self._deepen(self.trees.most_probable_tree())

    def _deepen(self, nodes: Array) -> Array:
        return heap.deepen(nodes, heap.depth_of(self.data.y))

    def _at_points(self, values: Float[Array, " grid"]) -> Float[Array, " n"]:
        return values if self.places is None else values[self.places]


class DyadicPosterior(TreePosterior):
    """The exact posterior of a ``DyadicCART``. ``log_evidence`` is log p(y), with all constants."""

    log_evidence: Float[Array, ""] = eqx.field(kw_only=True)
