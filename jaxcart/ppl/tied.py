"""Updates of a tree under a Gaussian likelihood that ties its rows together, as AR noise does.

The exact pass needs independent rows, so here it only proposes the shape of one subtree at a time.
That subtree's coefficients are then summed out under the whole likelihood, and drawn afresh.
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
from jaxcart.ppl import packing
from jaxcart.ppl.density import Density, Values
from jaxcart.ppl.exact_tree import Conjugate, ExactTree
from jaxcart.ppl.term import Tree
from jaxcart.trees import heap

Precisions = Float[Array, "lengths sites"]

# These set the cost of a step and the quality of its proposal. Any values keep the posterior.
_MOST_COEFFICIENTS = 32  # in a subtree that can move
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
        self, data: WorkingData, posterior: ExactTree, tree: Tree, rng_key: PRNGKeyArray
    ) -> tuple[Tree, Bool[Array, ""]]:
        site_key, height_key, draw_key, noise_key, accept_key = jax.random.split(rng_key, 5)
        heights = packing.heights_of(tree)
        ceiling = jax.random.randint(height_key, (), 0, heap.depth_for(len(heights)) + 1)
        block = packing.first_sites(jnp.maximum(heights, ceiling).astype(heights.dtype))
        inside = block == jax.random.choice(site_key, block)
        shapes = jnp.stack(
            [tree, jnp.where(inside, posterior.draw(draw_key, heights, ceiling), tree)]
        )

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
        heights = packing.heights_of(shape)
        is_used = inside & (packing.starts_cell(heights) | (shape[1] != 0))
        count = min(_MOST_COEFFICIENTS, len(heights))
        slots = jnp.flatnonzero(is_used, size=count, fill_value=-1)
        units = jax.nn.one_hot(slots, len(heights), dtype=shape.dtype)
        # Leaves do not overlap, so one tree gives the functions of one degree in them all.
        first = packing.first_sites(heights)
        power = jnp.arange(len(heights)) - first
        each = (power == jnp.arange(self.prior.max_degree + 1)[:, None]).astype(shape.dtype)
        by_degree = jax.vmap(
            lambda slots: self.prior.at_sites(self.prior.standardized(heights, slots))
        )(each)
        is_own = (slots >= 0)[:, None] & (first == first[slots, None])
        basis = jnp.where(is_own, heap.keep(by_degree)[power[slots]], 0)

        log_evidence, mean, factor = _integrate(self.quadratic, basis, rest)
        independent = Quadratic(data.y, 0 * data.y, lambda values: data.precision * values)
        proposed, *_ = _integrate(independent, basis, rest)
        noise = jax.random.normal(rng_key, mean.shape, mean.dtype)
        drawn = mean + jax.scipy.linalg.solve_triangular(factor, noise, trans=1, lower=True)
        log_weight = jnp.where(is_used.sum() > count, -jnp.inf, log_evidence - proposed)
        return self.prior.standardized(heights, drawn @ units), log_weight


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
