"""The trees that Markov chains visited, as a distribution."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution


class SampledTrees(TreeDistribution):
    """Equal weight on each stored tree."""

    draws: Bool[Array, "chains draws nodes"]

    def inclusion_probabilities(self) -> Float[Array, " nodes"]:
        missed = (~self._pooled).sum(axis=0).astype(float)
        # XLA divides by multiplying with a reciprocal, and a sure node must get exactly 1.
        return (1 - missed / len(self._pooled)) * (missed < len(self._pooled))

    def sample(self, rng_key: PRNGKeyArray) -> Bool[Array, " nodes"]:
        return jax.random.choice(rng_key, self._pooled)

    def log_prob(self, tree: heap.Tree) -> Float[Array, ""]:
        return jnp.log((self._pooled == tree).all(axis=1).mean(dtype=float))

    def most_probable_tree(self) -> Bool[Array, " nodes"]:
        # Sorting brings equal trees together, and a random sum of their nodes tells them apart.
        codes = jax.random.bits(jax.random.key(0), self.draws.shape[-1:], jnp.uint32)
        codes = jnp.where(self._pooled, codes, 0).sum(axis=1, dtype=jnp.uint32)
        _, first, counts = jnp.unique(codes, return_index=True, return_counts=True, size=len(codes))
        return self._pooled[first[counts.argmax()]]

    def representatives(self) -> tuple[heap.Tree, Float[Array, " trees"]]:
        return self._pooled, jnp.full(len(self._pooled), 1 / len(self._pooled))

    @property
    def _pooled(self) -> Bool[Array, "trees nodes"]:
        return self.draws.reshape(-1, self.draws.shape[-1])
