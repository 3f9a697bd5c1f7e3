"""Updates of one tree over sorted sites, all built on the exact pass for Gaussian data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.kernels import grow_prune, moves
from jaxcart.ppl import packing, tied
from jaxcart.ppl.density import Density, Values
from jaxcart.ppl.dependence import Form
from jaxcart.ppl.exact_tree import Conjugate, ExactTree
from jaxcart.ppl.packing import Heights
from jaxcart.ppl.term import Effort, Tree
from jaxcart.trees import heap

_SUBTREE_STEPS = {Form.SEPARABLE: 4, Form.COUPLED: 16}
_GROW_PRUNE_STEPS = 256
_TIED_STEPS = 32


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
        num_steps = effort.num_steps or _SUBTREE_STEPS[self.likelihood.form]
        ceiling_key, rng_key = jax.random.split(rng_key)
        # Stratified, so that every sweep tries both large subtrees and small ones.
        shares = (jnp.arange(num_steps)[::-1] + jax.random.uniform(ceiling_key)) / num_steps
        ceilings = (shares * (heap.depth_for(tree.shape[1]) + 1)).astype(jnp.int32)
        tree, accepted = jax.lax.scan(
            lambda tree, step: self._update_subtrees(step[0], tree, step[1], effort.settling),
            tree,
            (jax.random.split(rng_key, num_steps), ceilings),
        )
        return tree, accepted.mean()

    def _update_whole(
        self, rng_key: PRNGKeyArray, tree: Tree, effort: Effort
    ) -> tuple[Tree, Scalar]:
        tree_key, leaf_key, accept_key = jax.random.split(rng_key, 3)
        data, _ = self.likelihood.gaussian(jnp.zeros_like(tree[1]), self.scale)
        posterior = self.prior.condition(data)
        if effort.moves == "redraw":
            new, rate = posterior.draw_whole(tree_key), jnp.ones((), tree.dtype)
        else:
            steps = effort.num_steps or _GROW_PRUNE_STEPS
            heights, rate = _grow_and_prune(tree_key, posterior, packing.heights_of(tree), steps)
            new = posterior.fill(leaf_key, heights)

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

    def _update_subtrees(
        self, rng_key: PRNGKeyArray, tree: Tree, ceiling: Int[Array, ""], settling: Array
    ) -> tuple[Tree, Scalar]:
        """Propose anew every subtree of height ``ceiling``, and the coefficients of higher leaves.

        One proposal for the whole tree would be refused once it has dozens of leaves, so each of
        these blocks is accepted alone, on an estimate of its share of the likelihood. A second
        test on the exact total then removes the error of those estimates.
        """
        draw_key, pick_key, block_key, total_key = jax.random.split(rng_key, 4)
        heights = packing.heights_of(tree)
        block_heights = jnp.maximum(heights, ceiling)
        block, starts_block = packing.first_sites(block_heights), packing.starts_cell(block_heights)
        separable = self.likelihood.form is Form.SEPARABLE
        # Blocks of a coupled likelihood are not independent, so only one may move.
        moving = separable | (block == jax.random.choice(pick_key, block))

        def visit(tree: Tree, is_current: Array) -> tuple[Tree, Any]:
            f = self.prior.at_sites(tree)
            data = self.likelihood.approximate(f, self.scale)
            posterior = self.prior.condition(data)
            log_evidence = posterior.log_evidence(block_heights, heights > ceiling)
            proposal = jax.lax.cond(
                is_current,
                lambda: jnp.where(moving, posterior.draw(draw_key, heights, ceiling), tree),
                lambda: tree,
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


def _grow_and_prune(
    rng_key: PRNGKeyArray, posterior: ExactTree, heights: Heights, num_steps: int
) -> tuple[Heights, Scalar]:
    cuts = _cuts_in_heap_order(len(heights))
    log_odds = jnp.where(cuts > 0, posterior.split_log_odds()[cuts], -jnp.inf)
    # A split trades one stop for two, so this is the node's gain plus its prior log odds.
    left, right = heap.siblings(jax.nn.log_sigmoid(-log_odds))
    internal = cuts[: len(left)]
    target = moves.FactorisedTarget(log_odds[: len(left)] + left + right)
    start = moves.init((packing.starts_cell(heights)[internal] & (internal > 0)).at[0].set(True))
    state, info = jax.lax.scan(
        lambda state, key: grow_prune.step(key, state, target),
        start,
        jax.random.split(rng_key, num_steps),
    )
    splits = jnp.zeros(len(heights), bool).at[internal].set(state.tree)
    return packing.grow(splits), info.accepted.mean(dtype=log_odds.dtype)


def _cuts_in_heap_order(num_sites: int) -> Int[np.ndarray, " nodes"]:
    """The site right of each node's cut, or 0 if it has none, skipping cells that pass down."""
    first, stop, levels = np.array([0]), np.array([num_sites]), [np.array([0])]
    for _ in range(max(heap.depth_for(num_sites), 1) + 1):
        half = (1 << np.frexp(np.maximum(stop - first - 1, 0))[1]) // 2
        levels.append(np.where(half > 0, first + half, 0))
        first, stop = (
            np.stack(ends, axis=-1).ravel()
            for ends in ((first, first + half), (first + half, stop))
        )
    return np.concatenate(levels)
