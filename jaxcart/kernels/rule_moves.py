"""Grow, prune, change and swap for a tree in many covariates, as pure steps of one chain.

Given a rule for every node of the heap, the tree is summed out. So growing and pruning are exact
draws, and a proposed rule is judged with the best trees below it, not with the tree that suited the
old rule. The nodes of a level share no rows, so one pass over the data tries a move at each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from jaxcart.kernels.rule_target import RuleTarget, Subtrees
from jaxcart.trees import heap, rearrangements
from jaxcart.trees.rules import Rules, RuleSpace, lookup


class RuleState(NamedTuple):
    rules: Rules
    tree: heap.Tree


class RuleInfo(NamedTuple):
    """The statistics of the new state's nodes, and counts of proposals at nodes with data."""

    subtrees: Subtrees
    num_proposed: Int[Array, ""]
    num_accepted: Int[Array, ""]


class MoveShares(NamedTuple):
    """How often each move is proposed, in relative terms."""

    change: float = 3.0  # a new rule from the prior
    nudge: float = 3.0  # a nearby cut, or one category moved
    swap: float = 0.5  # exchange rules with a child
    rotate: float = 2.0  # reorder two cuts; on one variable this keeps the leaves as they are
    insert: float = 1.5  # add or remove a split in the middle of the tree


DEFAULT_SHARES = MoveShares()


class Proposals(NamedTuple):
    """For every node, either another rule or a rearrangement of the rules below it."""

    changed: Rules
    choices: Int[Array, " nodes"]

    def apply(self, rules: Rules, level: Int[Array, ""]) -> Rules:
        """The rules after every node of ``level`` has made its move."""
        moving = heap.level_of(jnp.arange(len(rules))) == level
        rules = jnp.where(moving[:, None], self.changed, rules)
        return lookup(rules, rearrangements.sources(self.choices, level))


def step(
    rng_key: PRNGKeyArray, state: RuleState, target: RuleTarget, shares: MoveShares = DEFAULT_SHARES
) -> tuple[RuleState, RuleInfo]:
    """Grow and prune everywhere, then propose one move at each node that the tree reaches."""
    grow_key, move_key = jax.random.split(rng_key)
    state, cells, subtrees = grow_and_prune(grow_key, state, target)
    return change_and_swap(move_key, state, cells, subtrees, target, shares)


def grow_and_prune(
    rng_key: PRNGKeyArray, state: RuleState, target: RuleTarget
) -> tuple[RuleState, Int[Array, " rows"], Subtrees]:
    """Redraw the rules that the tree does not use, then the tree. Twigs come and go whole.

    Also returns each row's finest cell and the nodes' statistics, which the other moves need.
    """
    rule_key, tree_key = jax.random.split(rng_key)
    rules = redraw_unused(rule_key, state, target.space)
    cells = target.space.cells(rules, target.bins)
    subtrees = target.subtrees(cells)
    return RuleState(rules, target.sample_tree(tree_key, subtrees)), cells, subtrees


def redraw_unused(rng_key: PRNGKeyArray, state: RuleState, space: RuleSpace) -> Rules:
    """Given the tree, the rules that it does not use follow their prior."""
    return jnp.where(state.tree[:, None], state.rules, space.sample(rng_key, len(state.tree)))


def change_and_swap(
    rng_key: PRNGKeyArray,
    state: RuleState,
    cells: Int[Array, " rows"],
    subtrees: Subtrees,
    target: RuleTarget,
    shares: MoveShares = DEFAULT_SHARES,
) -> tuple[RuleState, RuleInfo]:
    """A Metropolis step at each node that the tree reaches, from the last level to the root.

    A step conditions on the tree above its level, which makes the nodes of the level independent.
    In this order no earlier step has touched that part, nor moved a row between those nodes.
    """
    size, depth = len(state.tree), heap.depth_of(state.tree)
    proposal_key, accept_key, tree_key = jax.random.split(rng_key, 3)
    proposals = propose(proposal_key, state.rules, target.space, shares)
    thresholds = -jax.random.exponential(accept_key, (size,))
    reached = heap.to_children(state.tree)[:size]
    with_data = reached & (subtrees.precision[:size] > 0)
    levels = heap.level_of(jnp.arange(size))

    def one_level(
        carry: tuple[Rules, Subtrees], level: Array
    ) -> tuple[tuple[Rules, Subtrees], Int[Array, ""]]:
        rules, subtrees = carry
        proposal = proposals.apply(rules, level)
        below = depth - level
        proposed = target.subtrees(
            target.space.descend(proposal, target.bins, cells >> below, below)
        )
        log_ratio = (proposed.log_evidence - subtrees.log_evidence)[:size]
        accepted = reached & (levels == level) & (thresholds < log_ratio)

        taken = lookup(accepted, rearrangements.ancestors(2 * size, level))
        rules = jnp.where(taken[:size, None], proposal, rules)
        subtrees = jax.tree.map(lambda new, old: jnp.where(taken, new, old), proposed, subtrees)
        # A parent keeps its rows, so only its evidence is out of date.
        upper, last = jnp.split(subtrees.log_evidence, 2)
        upper = jnp.where(levels == level - 1, target.from_children(subtrees)[0], upper)
        subtrees = subtrees._replace(log_evidence=jnp.concatenate([upper, last]))
        return (rules, subtrees), (accepted & with_data).sum()

    (rules, subtrees), num_accepted = jax.lax.scan(
        one_level, (state.rules, subtrees), jnp.arange(depth, dtype=jnp.int32), reverse=True
    )
    state = RuleState(rules, target.sample_tree(tree_key, subtrees))
    return state, RuleInfo(subtrees, with_data.sum(), num_accepted.sum())


def propose(
    rng_key: PRNGKeyArray, rules: Rules, space: RuleSpace, shares: MoveShares = DEFAULT_SHARES
) -> Proposals:
    """A move for every node. Each is reversible under the prior of the rules."""
    move_key, change_key, nudge_key = jax.random.split(rng_key, 3)
    groups = (rearrangements.SWAPS, rearrangements.ROTATIONS, rearrangements.INSERTIONS)
    weights = [shares.change, shares.nudge]
    for group, share in zip(groups, shares[2:], strict=True):
        weights += [share / len(group)] * len(group)
    bounds = jnp.cumsum(jnp.array(weights))
    # The last level has nothing below it to rearrange.
    limit = jnp.where(jnp.arange(len(rules)) < len(rules) // 2, bounds[-1], bounds[1])
    draw = jax.random.uniform(move_key, (len(rules),)) * limit
    move = (draw[:, None] > bounds[:-1]).sum(axis=1, dtype=jnp.int32)

    changed = jnp.where((move == 0)[:, None], space.sample(change_key, len(rules)), rules)
    changed = jnp.where((move == 1)[:, None], space.nudge(nudge_key, rules), changed)
    return Proposals(changed, jnp.maximum(move - 1, rearrangements.KEEP))
