"""Twig moves, after Kim and Ročková: reach a deep node in one step, or leave it in one.

Grow/prune must climb through every unlikely tree between a leaf and a deep isolated signal. Here a
node is drawn from a fixed distribution. If it is not internal, the twig from its leaf down to it is
attached. If it is prunable, a twig that ends there is detached, its length chosen uniformly. Both
directions draw the same node, so its probability cancels, and it may favour nodes with large gains.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.kernels import moves
from jaxcart.kernels.moves import PRUNABLE, Info, Move, State, Target
from jaxcart.trees import heap

Guide = Float[Array, " nodes"]


def make_guide(log_odds: Float[Array, " nodes"]) -> Guide:
    """The cumulative distribution of a twig's end. It must not depend on the current tree.

    Half its mass is spread evenly over the levels, and half goes to nodes that are worth splitting
    by their own ``log_odds``.
    """
    depth = heap.depth_of(log_odds)
    even = heap.spread(0.5 ** jnp.arange(depth) / depth)
    worthwhile = jnp.append(0, jax.nn.softmax(jax.nn.log_sigmoid(log_odds[1:])))
    return jnp.cumsum(even + worthwhile) / 2


def step(rng_key: PRNGKeyArray, state: State, target: Target, guide: Guide) -> tuple[State, Info]:
    """One Metropolis-Hastings step. ``moves.init(tree)`` gives the first state."""
    uniforms = jax.random.uniform(rng_key, (3,))
    return moves.metropolis(uniforms[0], state, target, *propose(uniforms[1:], state, guide))


def propose(
    uniforms: Float[Array, " 2"], state: State, guide: Guide
) -> tuple[Move, Float[Array, ""]]:
    """A move, and the log of the reverse proposal's probability over its own."""
    end = moves.unrolled_on_accelerators(
        lambda unroll: jnp.searchsorted(
            guide, uniforms[0], "right", method="scan_unrolled" if unroll else "scan"
        )
    ).clip(1, len(guide) - 1)
    path = moves.path_from(state, end)
    prunable = state.counts[path, PRUNABLE]
    grow = prunable[0] == 0
    # The longest twig that ends at a prunable node runs through the ancestors that have no other.
    choices = ((prunable == 1) & (path > 0)).sum()
    missing = ((prunable == 0) & (path > 0)).sum()
    length = jnp.where(grow, missing, 1 + moves.choose(uniforms[1], jnp.maximum(choices, 1)))
    move = moves.twig_move(state, end, length, grow)
    choices_after = ((move.counts[:, PRUNABLE] == 1) & (path > 0)).sum()

    children = state.counts.at[2 * end + jnp.arange(2), PRUNABLE].get(mode="fill", fill_value=0)
    detach = jnp.where(children.sum() == 0, jnp.log(choices), -jnp.inf)
    return move, jnp.where(grow, -jnp.log(choices_after), detach)
