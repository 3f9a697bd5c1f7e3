"""The tree term for several covariates: ``TableCART`` as a prior on f."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.designs.binning import Binning
from jaxcart.designs.partition import Partition, Ranks
from jaxcart.models.table.cart import TableCART
from jaxcart.ppl.density import Density
from jaxcart.ppl.dependence import Form
from jaxcart.ppl.table_updates import TableState, update_gaussian, update_separable
from jaxcart.ppl.term import Effort, Tree, TreeTerm
from jaxcart.trees import heap
from jaxcart.trees.rules import NUM_CUTS, Bins

# A prior may not depend on the rows that it is asked about, so this many stand in for them.
_NOMINAL_ROWS = 1024
_STEPS = {Form.GAUSSIAN: 4, Form.SEPARABLE: 2}


class TableTree(TreeTerm):
    """``TableCART`` over the points of a partition. Its depth is 8 unless the model sets one."""

    model: TableCART

    def sample(self, rng_key: PRNGKeyArray, partition: Partition, scale: Scalar) -> Tree:
        rule_key, tree_key, height_key = jax.random.split(rng_key, 3)
        log_split, _ = self.model.log_probabilities(_NOMINAL_ROWS)
        rules = Binning.of(partition.columns).space.sample(rule_key, len(log_split))
        tree = heap.trim(jax.random.bernoulli(tree_key, jnp.exp(log_split)))
        heights = scale * self.model.scale * jax.random.normal(height_key, (2 * len(tree),))
        return _pack(TableState(rules, tree, heap.at_leaves(tree, heights)))

    def log_prob(self, tree: Tree, partition: Partition, scale: Scalar) -> Scalar:
        state, space = _unpack(tree), Binning.of(partition.columns).space
        log_split, log_stop = self.model.log_probabilities(_NOMINAL_ROWS)
        log_rule = -math.log(len(partition.sizes) * NUM_CUTS) - space.subset_size * math.log(2)
        choices = jnp.where(state.tree, log_split + log_rule, log_stop)
        reached = heap.to_children(state.tree)[: len(choices)]
        # A leaf's height stands in all its cells, and counts at the first.
        first = jnp.diff(heap.leaf_of_cells(state.tree), prepend=0) != 0
        densities = jax.scipy.stats.norm.logpdf(state.values, scale=scale * self.model.scale)
        return choices[1:].sum(where=reached[1:]) + densities.sum(where=first)

    def evaluate(self, tree: Tree, partition: Partition, ranks: Ranks) -> Float[Array, " rows"]:
        state, binning = _unpack(tree), Binning.of(partition.columns)
        f = state.at(binning.space.cells(state.rules, _bins(binning, partition, ranks)))
        return jnp.where((ranks < jnp.array(partition.sizes)).all(axis=1), f, jnp.nan)

    def shift(self, tree: Tree, amount: Scalar) -> Tree:
        return jnp.asarray(tree).at[0].add(amount)

    def update(
        self,
        rng_key: PRNGKeyArray,
        tree: Tree,
        partition: Partition,
        scale: Scalar,
        ranks: Ranks,
        likelihood: Density,
        effort: Effort,
    ) -> tuple[Tree, Scalar]:
        if effort.moves != "redraw":
            raise ValueError("A TableCART term has moves of its own. Leave moves at its default.")
        if likelihood.form not in _STEPS:
            raise ValueError(
                "A TableCART term needs a likelihood whose rows are independent given f. Write "
                "any correlation between rows as latent sites, and do not centre or smooth f."
            )
        binning, zeros = Binning.of(partition.columns), jnp.zeros(len(ranks))
        bins = _bins(binning, partition, ranks)
        prior = self.model.target(binning.space, bins, zeros, zeros, _NOMINAL_ROWS)
        prior = dataclasses.replace(prior, variance=prior.variance * scale**2)

        def step(state: TableState, key: PRNGKeyArray) -> tuple[TableState, Scalar]:
            if likelihood.form is Form.GAUSSIAN:
                return update_gaussian(key, state, prior, likelihood)
            return update_separable(key, state, prior, likelihood, effort.settling)

        keys = jax.random.split(rng_key, effort.num_steps or _STEPS[likelihood.form])
        state, rates = jax.lax.scan(step, _unpack(tree), keys)
        return _pack(state), rates.mean()


def _bins(binning: Binning, partition: Partition, ranks: Ranks) -> Bins:
    """Look up the bin of each row's nearest point."""
    longest = max(partition.sizes)
    columns = [
        dataclasses.replace(column, values=np.resize(column.values, longest))
        for column in partition.columns
    ]
    return jnp.take_along_axis(jnp.asarray(binning.bins(columns)), ranks, axis=0, mode="clip")


def _pack(state: TableState) -> Tree:
    """The cells' values, the mask, and the rules in use, as halves that a float holds exactly."""
    rules = jnp.where(state.tree.at[0].set(False), state.rules.T, 0)
    fields = (state.values[None], state.tree[None], rules >> 16, rules & 0xFFFF)
    return jnp.concatenate(fields, dtype=state.values.dtype)


def _unpack(tree: Tree) -> TableState:
    high, low = jnp.split(tree[2:].astype(jnp.int32), 2)
    return TableState(((high << 16) | low).T, tree[1] > 0, tree[0])
