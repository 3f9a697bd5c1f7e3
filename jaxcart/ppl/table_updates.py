"""Updates of a tree in several covariates, under the likelihood that a NumPyro model gives it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.data.working import ratio
from jaxcart.kernels import rule_moves
from jaxcart.kernels.rule_moves import RuleState
from jaxcart.kernels.rule_target import RuleTarget, Subtrees
from jaxcart.ppl.density import Density, Values
from jaxcart.trees import heap
from jaxcart.trees.rearrangements import ancestors
from jaxcart.trees.rules import Rules

Cells = Int[Array, " rows"]


class TableState(NamedTuple):
    rules: Rules
    tree: heap.Tree
    values: Float[Array, " nodes"]  # of f in each of the finest cells

    def at(self, cells: Cells) -> Values:
        return self.values[cells - len(self.values)]


def update_gaussian(
    rng_key: PRNGKeyArray, state: TableState, prior: RuleTarget, likelihood: Density
) -> tuple[TableState, Scalar]:
    """One step of the stand-alone sampler, then the heights."""
    tilt_key, move_key, height_key = jax.random.split(rng_key, 3)
    f = state.at(prior.space.cells(state.rules, prior.bins))
    data, added = likelihood.gaussian(f, jnp.sqrt(prior.variance))
    # The step is not reversible, so it cannot be corrected afterwards for a factor that is not
    # concave in f. But exp(a f^2) is the mean of exp(u f) over u ~ N(0, 2a), and given u it is
    # linear. Half of it cancels more precision, which keeps that positive. Mostly ``added`` is 0.
    tilt = 2 * added * f + jnp.sqrt(2 * added) * jax.random.normal(tilt_key, f.shape, f.dtype)
    precision = data.precision + added
    y = data.y + ratio(tilt - added * data.y, precision)

    target = dataclasses.replace(prior, y=y, precision=precision)
    (rules, tree), info = rule_moves.step(move_key, RuleState(state.rules, state.tree), target)
    values = heap.at_leaves(tree, target.sample_heights(height_key, info.subtrees))
    rate = info.num_accepted / jnp.maximum(info.num_proposed, 1)
    return TableState(rules, tree, values), rate.astype(values.dtype)


def update_separable(
    rng_key: PRNGKeyArray,
    state: TableState,
    prior: RuleTarget,
    likelihood: Density,
    settling: Bool[Array, ""],
) -> tuple[TableState, Scalar]:
    """A Metropolis-Hastings step at each node that the tree reaches, from the last level up.

    A node moves its rules, and draws the tree and the heights below it as if the likelihood were
    Gaussian. Each node is accepted alone, on an estimate of its share of the likelihood. A second
    test on the exact total then removes the error of those estimates.
    """
    size, depth = len(state.tree), heap.depth_of(state.tree)
    unused_key, proposal_key, level_key = jax.random.split(rng_key, 3)
    rules = rule_moves.redraw_unused(unused_key, RuleState(state.rules, state.tree), prior.space)
    proposals = rule_moves.propose(proposal_key, rules, prior.space)
    reached = heap.to_children(state.tree)[:size]
    levels = heap.level_of(jnp.arange(size))

    def approximate(f: Values, cells: Cells) -> tuple[RuleTarget, Subtrees]:
        data = likelihood.approximate(f, jnp.sqrt(prior.variance))
        target = dataclasses.replace(prior, y=data.y, precision=data.precision)
        return target, target.subtrees(cells)

    def one_level(
        carry: tuple[TableState, Cells], level: Array
    ) -> tuple[tuple[TableState, Cells], Array]:
        state, cells = carry
        keys = jax.random.split(jax.random.fold_in(level_key, level), 4)
        f, nodes = state.at(cells), cells >> (depth - level)
        rules = proposals.apply(state.rules, level)
        new_cells = prior.space.descend(rules, prior.bins, nodes, depth - level)

        forward, ahead = approximate(f, new_cells)
        tree = forward.sample_tree(keys[0], ahead, certain=levels < level)
        values = heap.at_leaves(tree, forward.sample_heights(keys[1], ahead))
        proposal = TableState(rules, tree, values)
        new_f = proposal.at(new_cells)
        backward, behind = approximate(new_f, cells)

        change = likelihood.change_by_point(f, new_f)
        by_row = change + backward.log_likelihood(f) - forward.log_likelihood(new_f)
        log_ratio, gain = jax.ops.segment_sum(jnp.stack([by_row, change], 1), nodes, size).T
        log_ratio += (ahead.log_evidence - behind.log_evidence)[:size]
        # Far from the posterior the reverse proposal is hopeless, so at first any gain will do.
        better = (-jax.random.exponential(keys[2], (size,)) < log_ratio) | (settling & (gain > 0))
        accepted = reached & (levels == level) & better

        ends = jnp.stack([f, new_f])
        accepted &= likelihood.confirms(keys[3], ends, accepted[nodes], change, settling)

        inside, finest = jnp.split(accepted[ancestors(2 * size, level)], 2)
        state = TableState(
            jnp.where(inside[:, None], rules, state.rules),
            jnp.where(inside, tree, state.tree),
            jnp.where(finest, values, state.values),
        )
        return (state, jnp.where(accepted[nodes], new_cells, cells)), accepted

    start = state._replace(rules=rules), prior.space.cells(rules, prior.bins)
    (state, _), accepted = jax.lax.scan(
        one_level, start, jnp.arange(depth, dtype=jnp.int32), reverse=True
    )
    with_rows = jnp.zeros(size, bool).at[start[1][:, None] >> jnp.arange(1, depth + 1)].set(True)
    return state, accepted.any(axis=0).mean(where=reached & with_rows, dtype=state.values.dtype)
