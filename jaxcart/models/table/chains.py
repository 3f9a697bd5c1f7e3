"""Many chains of one tree in many covariates, with the noise given or sampled."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxcart.arrays import philox
from jaxcart.kernels import rule_moves, rule_start
from jaxcart.kernels.noise_scale import sample_noise_scale
from jaxcart.kernels.rule_moves import RuleState
from jaxcart.kernels.rule_target import RuleTarget, Subtrees
from jaxcart.models.table.posterior import TablePosterior, TreeDraws
from jaxcart.trees import heap

MOST_CHAIN_ROWS = 2**25  # chains times rows: their working memory
MOST_CHAIN_NODES = 2**18  # chains times nodes: the memory of their kept trees
MOST_DRAWS = 100  # kept from each chain


class Schedule(eqx.Module):
    """How many chains to run and for how long. Only the shapes are static."""

    num_chains: int = eqx.field(static=True)
    num_draws: int = eqx.field(static=True)
    num_steps: int

    @classmethod
    def of(
        cls, num_chains: int | None, num_steps: int | None, num_rows: int, depth: int
    ) -> Schedule:
        """With defaults that keep the time of a large table within reason."""
        num_chains = int(num_chains or (16 if num_rows <= 2**14 else 8))
        num_steps = int(num_steps or min(max(2**22 // num_rows, 200), 2000))
        most = min(MOST_CHAIN_ROWS // num_rows, MOST_CHAIN_NODES >> depth)
        if num_chains > most:
            raise ValueError(
                f"num_chains may be at most {most} for this many rows and a max_depth of {depth}. "
                f"Got {num_chains}. Run fewer chains for more steps."
            )
        return cls(num_chains, min(num_steps // 2, MOST_DRAWS), num_steps)


@jax.jit
def run_chains(
    rng_key: PRNGKeyArray, target: RuleTarget, sample_noise: Bool[ArrayLike, ""], schedule: Schedule
) -> TablePosterior:
    """Run the chains, and keep evenly spaced states from the second half of each.

    With ``sample_noise``, a row's precision is that of ``target`` over an unknown sigma^2.
    """

    def one_step(rng_key: PRNGKeyArray, last: TreeDraws, noise_scale: Array) -> tuple:
        move_key, noise_key = jax.random.split(rng_key)
        scaled = dataclasses.replace(target, precision=target.precision / noise_scale**2)
        state, info = rule_moves.step(move_key, RuleState(last.rules, last.tree), scaled)
        draw = TreeDraws(*state, info.subtrees.precision, info.subtrees.mean, noise_scale)
        new_scale = _sample_noise(noise_key, state.tree, info.subtrees, scaled, noise_scale)
        return draw, jnp.where(sample_noise, new_scale, noise_scale)

    def one_chain(rng_key: PRNGKeyArray) -> TreeDraws:
        init_key, step_key = jax.random.split(rng_key)
        state = rule_start.init(init_key, target)
        noise_scale = jnp.where(sample_noise, _first_noise(state, target), 1)
        nodes = jnp.zeros(2 * len(state.tree), target.y.dtype)

        def advance(carry: tuple, span: tuple) -> tuple[tuple, TreeDraws]:
            carry = jax.lax.fori_loop(
                span[0],
                span[1],
                lambda t, carry: one_step(jax.random.fold_in(step_key, t), *carry),
                carry,
            )
            return carry, carry[0]

        # The first span includes the warm-up, so that the step is compiled once.
        thinning = schedule.num_steps // 2 // schedule.num_draws
        ends = schedule.num_steps - thinning * jnp.arange(schedule.num_draws)[::-1]
        spans = (ends - thinning).at[0].set(0), ends
        start = TreeDraws(*state, nodes, nodes, noise_scale), noise_scale
        return jax.lax.scan(advance, start, spans)[1]

    draws = jax.vmap(one_chain)(jax.random.split(philox(rng_key), schedule.num_chains))
    return TablePosterior(draws, target.bins, target.space, target.variance)


def _first_noise(state: RuleState, target: RuleTarget) -> Float[Array, ""]:
    """The residual sd of the full tree. From a larger start, its deep rules would be lost."""
    precision, _, misfit = target.finest(target.space.cells(state.rules, target.bins))
    count = (target.precision > 0).sum()
    return jnp.sqrt(
        (1 + jnp.maximum(misfit.sum() + count, 0)) / (1 + count - (precision > 0).sum())
    )


def _sample_noise(
    rng_key: PRNGKeyArray, tree: heap.Tree, subtrees: Subtrees, target: RuleTarget, scale: Array
) -> Float[Array, ""]:
    """Draw the heights, then sigma given them. ``subtrees`` was computed with sigma = ``scale``."""
    height_key, noise_key = jax.random.split(rng_key)
    errors = target.sample_heights(height_key, subtrees) - subtrees.mean
    count = (target.precision > 0).sum()
    misfit = (subtrees.misfit + subtrees.precision * errors**2).sum(where=heap.leaves(tree))
    squares = scale**2 * jnp.maximum(misfit + count, 0)
    return sample_noise_scale(noise_key, squares, count)
