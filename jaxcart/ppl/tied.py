"""Updates of a tree under a Gaussian likelihood that ties its rows together, as AR noise does.

The exact pass needs independent rows, so here it only proposes the leaves of one block at a time.
That block's coefficients are then summed out under the whole likelihood, and drawn afresh.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.data.working import WorkingData, ratio
from jaxcart.ppl.density import Density, Values
from jaxcart.ppl.packing import Cells
from jaxcart.ppl.shapes.shapes import Conjugate, Exact
from jaxcart.ppl.term import Tree
from jaxcart.trees import heap

Precisions = Float[Array, "lengths sites"]

# These set the cost of a step and the quality of its proposal. Any values keep the posterior.
_MOST_COEFFICIENTS = 32  # in a block that can move
_NUM_LENGTHS = 4
_NUM_PROBES = 8
_SOLVER_STEPS = 64


class Quadratic(NamedTuple):
    """A log density about ``anchor``. ``precision`` multiplies by minus its Hessian."""

    anchor: Values
    slope: Values
    precision: Callable[[Values], Values]

    def __call__(self, f: Values) -> Scalar:
        offset = f - self.anchor
        return (offset * (self.slope - self.precision(offset) / 2)).sum()


def expand(
    rng_key: PRNGKeyArray, likelihood: Density, zero: Values
) -> tuple[Quadratic, Precisions]:
    """The likelihood about its mode, and the precisions of independent data at that mode.

    Correlated noise hides long stretches more than short ones. The data are as precise as the
    likelihood is for stretches of each of a few lengths. None of this depends on the tree.
    """
    probe_key, length_key = jax.random.split(rng_key)
    slope, hessian = jax.linearize(likelihood.gradient, zero)

    def precision(values: Values) -> Values:
        return -hessian(values)

    probes = jax.random.rademacher(probe_key, (_NUM_PROBES, len(zero)), zero.dtype)
    weights = jnp.sqrt(jnp.mean(jax.vmap(precision)(probes) ** 2, axis=0))
    mode, _ = jax.scipy.sparse.linalg.cg(
        lambda values: precision(values) + 1e-4 * weights * values,  # the mode may not be unique
        slope,
        M=lambda values: ratio(values, weights),
        maxiter=_SOLVER_STEPS,
    )
    mode = jnp.nan_to_num(mode, posinf=0, neginf=0)

    def share(height: Array) -> Scalar:
        signs = 1 - 2 * ((jnp.arange(len(zero)) >> height) & 1).astype(zero.dtype)
        return jnp.clip(ratio((signs * precision(signs)).sum(), weights.sum()), 1e-4, 1)

    depth = heap.depth_for(len(zero))
    heights = (jnp.arange(_NUM_LENGTHS) + jax.random.uniform(length_key)) / _NUM_LENGTHS
    shares = jax.vmap(share)((1 + heights * depth).astype(jnp.int32))
    return Quadratic(mode, slope - precision(mode), precision), shares[:, None] * weights


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Steps that are reversible under the prior times ``quadratic``, unless ``settling``."""

    quadratic: Quadratic
    prior: Conjugate
    settling: Bool[Array, ""]

    def run(
        self, rng_key: PRNGKeyArray, tree: Tree, precisions: Precisions, num_steps: int
    ) -> tuple[Tree, Scalar]:
        def turn(tree: Tree, each: tuple[Values, PRNGKeyArray]) -> tuple[Tree, Array]:
            data = WorkingData(self.quadratic.anchor, each[0])
            step = functools.partial(self._step, data, self.prior.condition(data))
            keys = jax.random.split(each[1], -(-num_steps // len(precisions)))
            return jax.lax.scan(step, tree, keys)

        # In a random order, so that the whole is reversible too.
        keys = jax.random.split(rng_key, 1 + len(precisions))
        turns = jax.random.permutation(keys[0], precisions), keys[1:]
        tree, accepted = jax.lax.scan(turn, tree, turns)
        return tree, accepted.mean(dtype=tree.dtype)

    def _step(
        self, data: WorkingData, posterior: Exact, tree: Tree, rng_key: PRNGKeyArray
    ) -> tuple[Tree, Bool[Array, ""]]:
        keys = jax.random.split(rng_key, 6)
        site_key, level_key, block_key, draw_key, noise_key, accept_key = keys
        # Low levels mostly leave the cuts as they are, so the higher of two is taken.
        level = jax.random.randint(level_key, (2,), 0, heap.depth_for(tree.shape[1]) + 1).max()
        blocks = self.prior.shapes.blocks(block_key, Cells.of(tree), level)
        inside = blocks.cells.first == jax.random.choice(site_key, blocks.cells.first)
        _, draw = posterior.within(blocks)
        shapes = jnp.stack([tree, jnp.where(inside, draw(draw_key), tree)])

        rest = jnp.where(inside, 0, self.prior.at_sites(tree))
        refill = jax.vmap(lambda shape: self._refill(noise_key, data, shape, inside, rest))
        with jax.default_matmul_precision("highest"):
            (kept, moved), (old, new) = refill(shapes)
        can_move = jnp.isfinite(old)
        # A tree that is too small makes the noise look like a random walk, which keeps it small.
        # So at first, growth is as likely as the independent data make it.
        grows = self.settling & jnp.isfinite(new) & ((moved[1] != 0).sum() > (kept[1] != 0).sum())
        accepted = can_move & (grows | (-jax.random.exponential(accept_key) < new - old))
        return jnp.where(can_move & inside, jnp.where(accepted, moved, kept), tree), accepted

    def _refill(
        self,
        rng_key: PRNGKeyArray,
        data: WorkingData,
        shape: Tree,
        inside: Bool[Array, " sites"],
        rest: Values,
    ) -> tuple[Tree, Scalar]:
        """New coefficients ``inside``, and the shape's log evidence less that in ``data``."""
        leaves, num_sites = Cells.of(shape), len(inside)
        is_used = inside & (leaves.starts | (shape[1] != 0))
        count = min(_MOST_COEFFICIENTS, num_sites)
        slots = jnp.flatnonzero(is_used, size=count, fill_value=-1)
        units = jax.nn.one_hot(slots, num_sites, dtype=shape.dtype)
        # Leaves do not overlap, so one tree gives the functions of one degree in them all.
        first, power = leaves.first, leaves.position
        each = (power == jnp.arange(self.prior.max_degree + 1)[:, None]).astype(shape.dtype)
        by_degree = jax.vmap(
            lambda slots: self.prior.at_sites(self.prior.standardized(leaves, slots))
        )(each)
        # Without the barrier, XLA would work these out again for each pair of a slot and a site.
        first, owner, degree, by_degree = jax.lax.optimization_barrier(
            (first, jnp.where(slots >= 0, first[slots], -1), power[slots], by_degree)
        )
        basis = jnp.where(first == owner[:, None], by_degree[degree], 0)

        log_evidence, mean, factor = _integrate(self.quadratic, basis, rest)
        independent = Quadratic(data.y, 0 * data.y, lambda values: data.precision * values)
        proposed, *_ = _integrate(independent, basis, rest)
        noise = jax.random.normal(rng_key, mean.shape, mean.dtype)
        drawn = mean + jax.scipy.linalg.solve_triangular(factor, noise, trans=1, lower=True)
        log_weight = jnp.where(is_used.sum() > count, -jnp.inf, log_evidence - proposed)
        return self.prior.standardized(leaves, drawn @ units), log_weight


def _integrate(
    quadratic: Quadratic, basis: Float[Array, "k sites"], rest: Values
) -> tuple[Scalar, Float[Array, " k"], Float[Array, "k k"]]:
    """For f = rest + z basis, z ~ N(0, I): the log evidence, z's mean, and its precision's root."""
    curved = jax.vmap(quadratic.precision)(basis)
    factor = jnp.linalg.cholesky(jnp.eye(len(basis), dtype=basis.dtype) + basis @ curved.T)
    score = basis @ quadratic.slope + curved @ (quadratic.anchor - rest)
    mean = jax.scipy.linalg.cho_solve((factor, True), score)
    # From the residuals at the mean, since float32 would lose a difference of large squares.
    log_peak = quadratic(rest + mean @ basis) - (mean**2).sum() / 2
    return log_peak - jnp.log(jnp.diag(factor)).sum(), mean, factor
