"""Splitting rules on binned covariates: their prior, small changes to them, and where rows go.

Every node of the heap has a rule, whether or not the tree reaches it. A rule is a row of integers:
a variable, a cut, and words whose bits mark a subset of categories. A row of data goes right if its
bin is above the cut or, for a categorical variable, if its category is in the subset.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt8

from jaxcart.trees import heap

NUM_BINS = 256
NUM_CUTS = NUM_BINS - 1
VARIABLE, CUT, SUBSET = 0, 1, slice(2, None)
_WORD = 32
# Indices here are in range by construction, and checking them would slow every pass over the rows.
IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

Rules = Int[Array, "*batch nodes fields"]
Bins = UInt8[Array, "rows variables"]


def lookup(table: Array, index: Array) -> Array:
    """``table[index]`` for indices in range."""
    return table.at[index].get(**IN_RANGE)


class RuleSpace(eqx.Module):
    """The rules that a table allows. Their prior is uniform, and independent between nodes."""

    num_categories: Int[Array, " variables"]  # 0 for an ordered variable
    num_words: int = eqx.field(static=True)

    @classmethod
    def of(cls, num_categories: tuple[int, ...]) -> RuleSpace:
        return cls(jnp.asarray(num_categories, jnp.int32), -(-max(num_categories) // _WORD))

    def sample(self, rng_key: PRNGKeyArray, num_nodes: int) -> Rules:
        """Rules from the prior."""
        bits = jax.random.bits(rng_key, (num_nodes, 2 + self.num_words), jnp.uint32)
        choices = bits[:, :2] % jnp.array([len(self.num_categories), NUM_CUTS], jnp.uint32)
        return jnp.concatenate([choices, bits[:, SUBSET]], axis=1).astype(jnp.int32)

    def nudge(self, rng_key: PRNGKeyArray, rules: Rules) -> Rules:
        """A symmetric proposal: shift each cut, and move one category to the other side."""
        draw = jax.random.uniform(rng_key, rules.shape[:1], minval=-1)
        # The size of a good step is anything from one bin to half the range, so try every scale.
        step = (jnp.sign(draw) * (NUM_BINS / 2) ** jnp.abs(draw)).astype(jnp.int32)
        rules = rules.at[:, CUT].set((rules[:, CUT] + step) % NUM_CUTS)
        if not self.num_words:
            return rules
        category = (jnp.abs(draw) * self.num_categories[rules[:, VARIABLE]]).astype(jnp.int32)
        flipped = self.pack(category[:, None] == jnp.arange(self.subset_size))
        return rules.at[:, SUBSET].set(rules[:, SUBSET] ^ flipped)

    @property
    def subset_size(self) -> int:
        """How many categories a rule has room for."""
        return self.num_words * _WORD

    def pack(self, members: Bool[Array, "nodes subset_size"]) -> Int[Array, "nodes words"]:
        """Subsets of categories as the words of a rule."""
        bits = members.reshape(len(members), self.num_words, _WORD).astype(jnp.int32)
        return (bits << jnp.arange(_WORD, dtype=jnp.int32)).sum(axis=-1, dtype=jnp.int32)

    def contains(self, words: Int[Array, "*batch words"], category: Array) -> Bool[Array, "*batch"]:
        """Whether each category is in its subset, with no lookups, so that it vectorises."""
        word = words[..., 0]
        for index in range(1, self.num_words):
            word = jnp.where(category >> 5 == index, words[..., index], word)
        return (word >> (category & 31)) & 1 == 1

    def descend(
        self,
        rules: Rules,
        bins: Bins,
        nodes: Int[Array, " rows"],
        num_levels: int | Int[Array, ""],
    ) -> Int[Array, " rows"]:
        """Send each row down ``num_levels`` levels from its node."""
        # The time goes on reading memory, so a variable and its cut are read as one number.
        codes = rules[:, VARIABLE] * NUM_BINS + rules[:, CUT]
        if self.num_words:
            categorical = self.num_categories[rules[:, VARIABLE]] > 0
            codes = jnp.where(categorical, codes | NUM_CUTS, codes)  # a cut that no rule has
        words = rules[:, SUBSET].ravel()
        starts = jnp.arange(len(bins), dtype=jnp.int32) * bins.shape[1]

        def one_level(_: Array, nodes: Array) -> Array:
            code = lookup(codes, nodes)
            variable, cut = code >> 8, code & NUM_CUTS
            value = lookup(bins.ravel(), starts + variable).astype(jnp.int32)
            right = value > cut
            if self.num_words:
                word = lookup(words, nodes * self.num_words + (value >> 5) % self.num_words)
                right |= (cut == NUM_CUTS) & ((word >> (value & 31)) & 1 == 1)
            return 2 * nodes + right

        return jax.lax.fori_loop(0, num_levels, one_level, nodes)

    def cells(self, rules: Rules, bins: Bins) -> Int[Array, " rows"]:
        """The node below the last level of rules that each row reaches, as a heap index."""
        depth = heap.depth_for(len(rules))
        return self.descend(rules, bins, jnp.ones(len(bins), jnp.int32), depth)
