"""A first tree for a chain, grown from the root by keeping the best of some random rules.

With many rows almost any split is accepted, so a chain that starts from a stump fills its top
levels with poor rules, and then builds on them.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.data.working import ratio
from jaxcart.kernels.rule_moves import RuleState
from jaxcart.kernels.rule_target import RuleTarget, group_sums
from jaxcart.trees import heap
from jaxcart.trees.rules import SUBSET, VARIABLE, Rules

# More tries make the chains start alike, which hides their sticking from R-hat.
TRIES_PER_VARIABLE = 4


def init(rng_key: PRNGKeyArray, target: RuleTarget) -> RuleState:
    """A full tree. The first step prunes it."""
    size, (num_rows, num_variables) = len(target.log_split), target.bins.shape
    levels = heap.level_of(jnp.arange(size))

    def one_level(level: Array, carry: tuple[Rules, Array]) -> tuple[Rules, Array]:
        rules, nodes = carry
        level_key = jax.random.fold_in(rng_key, level)

        def one_try(index: Array, best: tuple[Rules, Array]) -> tuple[Rules, Array]:
            rules, scores = best
            tried = target.space.sample(jax.random.fold_in(level_key, index), size)
            if target.space.num_words:
                tried = tried.at[:, SUBSET].set(_high_categories(tried, nodes, target))
            score = _contrasts(target.space.descend(tried, target.bins, nodes, 1), target)
            better = (levels == level) & (score > scores)
            return jnp.where(better[:, None], tried, rules), jnp.maximum(score, scores)

        start = rules, jnp.full(size, -1, target.y.dtype)
        rules, _ = jax.lax.fori_loop(0, TRIES_PER_VARIABLE * num_variables, one_try, start)
        return rules, target.space.descend(rules, target.bins, nodes, 1)

    start = jnp.zeros((size, 2 + target.space.num_words), jnp.int32), jnp.ones(num_rows, jnp.int32)
    rules, _ = jax.lax.fori_loop(0, heap.depth_for(size), one_level, start)
    return RuleState(rules, jnp.ones(size, bool))


def _contrasts(children: Int[Array, " rows"], target: RuleTarget) -> Float[Array, " nodes"]:
    """How much each node's split lowers the chi-square."""
    weight, size = target.precision, 2 * len(target.log_split)
    precision, total = group_sums(children, size, weight, weight * target.y)
    left, right = heap.siblings(precision)
    difference = jnp.subtract(*heap.siblings(ratio(total, precision)))
    return left * ratio(right, left + right) * difference**2


def _high_categories(rules: Rules, nodes: Int[Array, " rows"], target: RuleTarget) -> Array:
    """For each node, the categories above its mean: a random subset of many is rarely any good."""
    width, weight = target.space.subset_size, target.precision
    values = target.bins[jnp.arange(len(nodes)), rules[nodes, VARIABLE]].astype(jnp.int32)
    sums = group_sums(nodes * width + values % width, len(rules) * width, weight, weight * target.y)
    precision, total = (column.reshape(-1, width) for column in sums)
    mean = ratio(total.sum(axis=1), precision.sum(axis=1))
    return target.space.pack(total > precision * mean[:, None])
