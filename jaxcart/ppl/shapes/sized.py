"""The paper's trees under the conditionally uniform prior, which weighs the number of leaves."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.ppl.density import Values
from jaxcart.ppl.packing import Cells
from jaxcart.ppl.shapes import halves
from jaxcart.ppl.shapes.halves import CERTAIN, Halves
from jaxcart.ppl.shapes.shapes import Draw, LeafData, Move
from jaxcart.ppl.term import Tree
from jaxcart.trees import heap
from jaxcart.trees.priors import log_odds_of_weight
from jaxcart.trees.sized import ConditionallyUniform, SizedTrees, log_counts


class SizedHalves(Halves):
    """The odds say only which cells must split, may split and cannot split."""

    prior: ConditionallyUniform
    num_levels: int = eqx.field(static=True)
    num_dense: int = eqx.field(static=True)

    @classmethod
    def of(cls, prior: ConditionallyUniform, size: int, levels: int, dense: int) -> SizedHalves:
        log_odds = halves.by_height(CERTAIN * (jnp.arange(levels) < dense), size)
        return cls(size, log_odds, prior, levels, dense)

    def sample(self, rng_key: PRNGKeyArray) -> Cells:
        return self._leaves(rng_key, self._given(jnp.zeros(self.num_sites)))

    def log_prob(self, leaves: Cells) -> Scalar:
        log_sizes = self.prior.log_size(jnp.arange(1.0, len(self._log_counts) + 1))
        log_size = log_sizes.at[leaves.starts.sum() - 1].get(mode="fill", fill_value=-jnp.inf)
        is_too_large = (self.log_odds[leaves.heights] > 0).any()
        return jnp.where(is_too_large, -jnp.inf, log_size - self._log_total(log_sizes))

    def summed_out(self, data: LeafData) -> tuple[Scalar, Draw]:
        exact, heights = self.condition(data), halves.node_heights(self.num_sites)
        below = jnp.maximum(heights - 1, 0)
        root, parent, right, left = (
            exact.at(each).leaf.log_evidence
            for each in (heights[:1] + len(self.log_odds) - 1, heights, below, jnp.roll(below, -1))
        )
        trees = self._given(jnp.roll(left, 1) + right - parent)

        def draw(rng_key: PRNGKeyArray) -> Tree:
            tree_key, leaf_key = jax.random.split(rng_key)
            return exact.fill(leaf_key, self._leaves(tree_key, trees))

        forced = jax.nn.relu(self.log_odds[heights]).sum()
        return root[0] + trees.log_normalizer - forced - self._log_total(trees.log_size), draw

    def update(
        self, rng_key: PRNGKeyArray, tree: Tree, move: Move, settling: Bool[Array, ""]
    ) -> tuple[Tree, Scalar]:
        """Move under a like prior with independent splits, and correct for the difference.

        That prior is matched at a size near the tree's, whose chance enters the correction.
        """
        size_key, move_key, accept_key = jax.random.split(rng_key, 3)

        def law_of_size(leaves: Cells) -> tuple[Scalar, Scalar]:
            return leaves.starts.sum(), jnp.sqrt(2.0 * leaves.starts.sum() + 8)

        def log_weight(leaves: Cells) -> Scalar:
            chance = jax.scipy.stats.norm.logpdf(size, *law_of_size(leaves))
            return self.log_prob(leaves) - like.log_prob(leaves) + chance

        center, spread = law_of_size(Cells.of(tree))
        size = center + spread * jax.random.normal(size_key)
        like = self._matched_at(jnp.maximum(size, 2))
        new, rate = move(move_key, like)
        threshold = jnp.where(settling, -jnp.inf, -jax.random.exponential(accept_key))
        accepted = threshold < log_weight(Cells.of(new)) - log_weight(Cells.of(tree))
        return jnp.where(accepted, new, tree), rate * accepted

    def _matched_at(self, num_leaves: Scalar) -> Halves:
        """Independent splits that charge for one more leaf what this prior does at that size."""
        log_weight = self.prior.log_size(num_leaves + 1) - self.prior.log_size(num_leaves)
        log_odds = halves.by_height(log_odds_of_weight(log_weight, self.num_levels), self.num_sites)
        return Halves(self.num_sites, jnp.where(self.log_odds > 0, CERTAIN, log_odds))

    @property
    def _cuts(self) -> np.ndarray:
        return halves.cuts_in_heap_order(self.num_sites, max(self.num_levels, 1))

    @property
    def _log_counts(self) -> Float[np.ndarray, " splits"]:
        whole = 2 ** heap.depth_for(self.num_sites)
        sizes = whole >> self.num_levels, whole >> self.num_dense
        return log_counts(self.num_sites, self.prior.max_leaves, *sizes)

    def _log_total(self, log_sizes: Float[Array, " splits"]) -> Scalar:
        counts = jnp.asarray(self._log_counts, log_sizes.dtype)
        return jax.nn.logsumexp(counts + log_sizes[: len(counts)])

    def _given(self, gains: Values) -> SizedTrees:
        """``gains`` are what the split just left of each site adds to the log evidence."""
        odds = self.log_odds[halves.node_heights(self.num_sites)]
        gains = jnp.where(odds > -jnp.inf, gains + odds, -CERTAIN)
        return self.prior.condition(gains[self._cuts], self.num_sites)

    def _leaves(self, rng_key: PRNGKeyArray, trees: SizedTrees) -> Cells:
        splits = jnp.zeros(self.num_sites, bool).at[self._cuts].set(trees.sample(rng_key))
        return halves.grow(splits)
