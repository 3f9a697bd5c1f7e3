"""The paper's sampler (7.2): split a leaf, or join two sibling leaves, chosen uniformly."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.kernels import moves
from jaxcart.kernels.moves import GROWABLE, PRUNABLE, Info, Move, State, Target
from jaxcart.trees import heap


def step(rng_key: PRNGKeyArray, state: State, target: Target) -> tuple[State, Info]:
    """One Metropolis-Hastings step. ``moves.init(tree)`` gives the first state."""
    uniforms = jax.random.uniform(rng_key, (3,))
    return moves.metropolis(uniforms[0], state, target, *propose(uniforms[1:], state))


def propose(uniforms: Float[Array, " 2"], state: State) -> tuple[Move, Float[Array, ""]]:
    """A move, and the log of the reverse proposal's probability over its own."""
    before = state.counts[1]
    grow = uniforms[0] < _grow_probability(before)
    kind = jnp.where(grow, GROWABLE, PRUNABLE)
    node = _find(state, kind, moves.choose(uniforms[1], before[kind]))
    move = moves.twig_move(state, node, jnp.int32(1), grow)
    after = move.counts[heap.level_of(node)]
    return move, jnp.log(_move_probability(after, ~grow) / _move_probability(before, grow))


def _grow_probability(counts: Int[Array, " 2"]) -> Float[Array, ""]:
    """One half, except at the smallest and at the full tree."""
    return jnp.where(counts[PRUNABLE] == 0, 1.0, jnp.where(counts[GROWABLE] == 0, 0.0, 0.5))


def _move_probability(counts: Int[Array, " 2"], grow: Array) -> Float[Array, ""]:
    chance = _grow_probability(counts)
    return jnp.where(grow, chance / counts[GROWABLE], (1 - chance) / counts[PRUNABLE])


def _find(state: State, kind: Int[Array, ""], rank: Int[Array, ""]) -> Int[Array, ""]:
    """The growable or prunable node of that rank from the left."""

    def down(_: int, place: tuple[Array, Array]) -> tuple[Array, Array]:
        node, rank = place
        left, right = state.counts[2 * node], state.counts[2 * node + 1]
        internal = jnp.where(
            kind == GROWABLE, state.counts[node, PRUNABLE], left[PRUNABLE] + right[PRUNABLE]
        )
        on_left = jnp.where(kind == GROWABLE, left[GROWABLE], left[PRUNABLE])
        turn = rank >= on_left
        return jnp.where(internal > 0, 2 * node + turn, node), rank - turn * on_left

    steps = heap.depth_for(len(state.counts)) - 1
    return moves.unrolled_on_accelerators(
        lambda unroll: jax.lax.fori_loop(0, steps, down, (jnp.int32(1), rank), unroll=unroll)[0]
    )
