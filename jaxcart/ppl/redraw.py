"""Updates of one tree over sorted sites, all built on the exact pass for Gaussian data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.ppl import tied
from jaxcart.ppl.density import Density, Values
from jaxcart.ppl.dependence import Form
from jaxcart.ppl.packing import Cells
from jaxcart.ppl.shapes.halves import ExactHalves
from jaxcart.ppl.shapes.shapes import Blocks, Conjugate, Level
from jaxcart.ppl.term import Effort, Tree
from jaxcart.trees import heap

_BLOCK_STEPS = {Form.SEPARABLE: 4, Form.COUPLED: 16}
_GROW_PRUNE_STEPS = 256
_TIED_STEPS = 48


@dataclasses.dataclass(frozen=True)
class Target:
    """A prior, times any likelihood of f at the sites."""

    prior: Conjugate
    likelihood: Density
    scale: Scalar

    def update(self, rng_key: PRNGKeyArray, tree: Tree, effort: Effort) -> tuple[Tree, Scalar]:
        if self.likelihood.form is Form.GAUSSIAN:
            return self._update_whole(rng_key, tree, effort)
        if effort.moves == "grow_prune":
            raise ValueError(
                'moves="grow_prune" needs independent Gaussian noise around a linear function of '
                "f. Leave moves at its default for this model."
            )
        if self.likelihood.form is Form.TIED:
            return self._update_tied(rng_key, tree, effort)
        num_steps = effort.num_steps or _BLOCK_STEPS[self.likelihood.form]
        level_key, rng_key = jax.random.split(rng_key)
        start, order = jax.random.uniform(level_key, (2,))
        # Stratified, so that every sweep tries large blocks and small ones, and either way round,
        # so that it is reversible.
        shares = (jnp.arange(num_steps) + start) / num_steps
        levels = (shares * (heap.depth_for(tree.shape[1]) + 1)).astype(jnp.int32)
        tree, accepted = jax.lax.scan(
            lambda tree, step: self._update_blocks(step[0], tree, step[1], effort.settling),
            tree,
            (jax.random.split(rng_key, num_steps), jnp.where(order < 0.5, levels, levels[::-1])),
        )
        return tree, accepted.mean()

    def _update_whole(
        self, rng_key: PRNGKeyArray, tree: Tree, effort: Effort
    ) -> tuple[Tree, Scalar]:
        tree_key, leaf_key, accept_key = jax.random.split(rng_key, 3)
        data, _ = self.likelihood.gaussian(jnp.zeros_like(tree[1]), self.scale)
        posterior = self.prior.condition(data)
        if effort.moves == "grow_prune" and isinstance(posterior, ExactHalves):
            steps = effort.num_steps or _GROW_PRUNE_STEPS
            leaves, rate = posterior.grow_and_prune(tree_key, Cells.of(tree), steps)
            new = posterior.fill(leaf_key, leaves)
        else:
            _, draw = posterior.within(Blocks.whole(tree.shape[1]))
            new, rate = draw(tree_key), jnp.ones((), tree.dtype)

        def stand_in(start: Values, end: Values) -> Scalar:
            return (data.precision * (end - start) * (data.y - (start + end) / 2)).sum()

        tree, accepted = self._check(accept_key, tree, new, stand_in, effort)
        return tree, rate * accepted

    def _update_tied(
        self, rng_key: PRNGKeyArray, tree: Tree, effort: Effort
    ) -> tuple[Tree, Scalar]:
        expand_key, step_key, accept_key = jax.random.split(rng_key, 3)
        quadratic, precisions = tied.expand(expand_key, self.likelihood, jnp.zeros_like(tree[1]))
        sweep = tied.Sweep(quadratic, self.prior, effort.settling)
        new, rate = sweep.run(step_key, tree, precisions, effort.num_steps or _TIED_STEPS)
        tree, accepted = self._check(
            accept_key, tree, new, lambda start, end: quadratic(end) - quadratic(start), effort
        )
        return tree, rate * accepted

    def _check(
        self,
        rng_key: PRNGKeyArray,
        tree: Tree,
        new: Tree,
        stand_in: Callable[[Values, Values], Scalar],
        effort: Effort,
    ) -> tuple[Tree, Bool[Array, ""]]:
        """Correct a move that was reversible under a stand-in for the likelihood.

        ``stand_in`` gives its change. If it is the true one, as it should be, every move passes.
        """
        ends = self.prior.at_sites(tree), self.prior.at_sites(new)
        change = self.likelihood.change(*ends)
        accepted = -jax.random.exponential(rng_key) < change - stand_in(*ends)
        # Far from the posterior, the two are so large that their rounding errors would decide.
        accepted |= effort.settling & (change > 0)
        return jnp.where(accepted, new, tree), accepted

    def _update_blocks(
        self, rng_key: PRNGKeyArray, tree: Tree, level: Level, settling: Array
    ) -> tuple[Tree, Scalar]:
        """Propose all the blocks of one level anew.

        One proposal for the whole tree would be refused once it has dozens of leaves, so each block
        is accepted alone, on an estimate of its share of the likelihood. A second test on the exact
        total then removes the error of those estimates.
        """
        place_key, draw_key, pick_key, block_key, total_key = jax.random.split(rng_key, 5)
        blocks = self.prior.shapes.blocks(place_key, Cells.of(tree), level)
        block, starts_block = blocks.cells.first, blocks.cells.starts
        separable = self.likelihood.form is Form.SEPARABLE
        # Blocks of a coupled likelihood are not independent, so only one may move.
        moving = separable | (block == jax.random.choice(pick_key, block))

        def visit(tree: Tree, is_current: Array) -> tuple[Tree, Any]:
            f = self.prior.at_sites(tree)
            data = self.likelihood.approximate(f, self.scale)
            log_evidence, draw = self.prior.condition(data).within(blocks)
            proposal = jax.lax.cond(
                is_current, lambda: jnp.where(moving, draw(draw_key), tree), lambda: tree
            )
            return proposal, (f, data, jnp.where(starts_block, log_evidence, 0))

        # The current tree and then the proposal, in a scan so that the pass compiles once.
        proposal, (f, data, log_evidence) = jax.lax.scan(visit, tree, jnp.array([True, False]))
        forward, backward = data.log_kernel(f[::-1]) - log_evidence
        if separable:
            change = self.likelihood.change_by_point(*f)
        else:
            change = starts_block * self.likelihood.change(*f)

        def by_block(values: Values) -> Values:
            return jax.ops.segment_sum(values, block, len(block), indices_are_sorted=True)[block]

        threshold = -jax.random.exponential(block_key, block.shape)[block]
        # Far from the posterior the reverse proposal is hopeless, so at first any gain will do.
        accepted = moving & (
            (threshold < by_block(change + backward - forward))
            | (settling & (by_block(change) > 0))
        )
        if separable:
            accepted &= self.likelihood.confirms(total_key, f, accepted, change, settling)
        rate = accepted.mean(where=moving & starts_block, dtype=tree.dtype)
        return jnp.where(accepted, proposal, tree), rate
