"""Updates of a tree under a Gaussian likelihood that ties its rows together, as AR noise does.

The exact pass needs independent rows, so here it only proposes the shape of one subtree at a time.
That subtree's coefficients are then summed out under the whole likelihood, and drawn afresh.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.data.working import WorkingData, ratio
from jaxcart.ppl import packing
from jaxcart.ppl.density import Density, Values
from jaxcart.ppl.term import Tree
from jaxcart.trees import heap

# These set the cost of a step and the quality of its proposal. Any values keep the posterior.
_MOST_COEFFICIENTS = 32  # in a subtree that can move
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
) -> tuple[Quadratic, WorkingData]:
    """The likelihood about its mode, and independent data like it. Neither depends on the tree.

    Correlated noise hides long stretches more than short ones. The data are as precise as the
    likelihood is for stretches of one random length.
    """
    probe_key, length_key, sign_key = jax.random.split(rng_key, 3)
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

    height = jax.random.randint(length_key, (), 0, max(heap.depth_for(len(zero)) - 2, 1))
    signs = jax.random.rademacher(sign_key, zero.shape, zero.dtype)
    signs = signs[jnp.arange(len(zero)) >> height]
    share = jnp.clip(ratio((signs * precision(signs)).sum(), weights.sum()), 1e-4, 1)
    quadratic = Quadratic(mode, slope - precision(mode), precision)
    return quadratic, WorkingData(mode, share * weights)


@dataclasses.dataclass(frozen=True)
class SubtreeStep:
    """A step that is reversible under the prior times ``quadratic``.

    Attributes:
        draw: redraws all subtrees up to a height, from their posterior given ``data``.
        standardized: the tree with these heights whose slots hold N(0, 1) coefficients.
    """

    quadratic: Quadratic
    data: WorkingData
    draw: Callable[[PRNGKeyArray, packing.Heights, Array], Tree]
    standardized: Callable[[packing.Heights, Values], Tree]
    at_sites: Callable[[Tree], Values]

    def __call__(self, tree: Tree, rng_key: PRNGKeyArray) -> tuple[Tree, Bool[Array, ""]]:
        site_key, height_key, draw_key, noise_key, accept_key = jax.random.split(rng_key, 5)
        heights = packing.heights_of(tree)
        ceiling = jax.random.randint(height_key, (), 0, heap.depth_for(len(heights)) + 1)
        block = packing.first_sites(jnp.maximum(heights, ceiling).astype(heights.dtype))
        inside = block == jax.random.choice(site_key, block)
        shapes = jnp.stack([tree, jnp.where(inside, self.draw(draw_key, heights, ceiling), tree)])

        rest = jnp.where(inside, 0, self.at_sites(tree))
        refill = jax.vmap(lambda shape: self._refill(noise_key, shape, inside, rest))
        with jax.default_matmul_precision("highest"):
            (kept, moved), (old, new) = refill(shapes)
        can_move = jnp.isfinite(old)
        accepted = can_move & (-jax.random.exponential(accept_key) < new - old)
        return jnp.where(can_move & inside, jnp.where(accepted, moved, kept), tree), accepted

    def _refill(
        self, rng_key: PRNGKeyArray, shape: Tree, inside: Bool[Array, " sites"], rest: Values
    ) -> tuple[Tree, Scalar]:
        """New coefficients ``inside``, and the shape's log evidence less that in ``data``."""
        heights = packing.heights_of(shape)
        is_used = inside & (packing.starts_cell(heights) | (shape[1] != 0))
        count = min(_MOST_COEFFICIENTS, len(heights))
        slots = jnp.flatnonzero(is_used, size=count, fill_value=-1)
        units = jax.nn.one_hot(slots, len(heights), dtype=shape.dtype)
        basis = jax.vmap(lambda unit: self.at_sites(self.standardized(heights, unit)))(units)

        log_evidence, mean, factor = _integrate(self.quadratic, basis, rest)
        y, precision = self.data[:2]
        proposed = _integrate(Quadratic(y, 0 * y, lambda values: precision * values), basis, rest)[
            0
        ]
        noise = jax.random.normal(rng_key, mean.shape, mean.dtype)
        drawn = mean + jax.scipy.linalg.solve_triangular(factor, noise, trans=1, lower=True)
        log_weight = jnp.where(is_used.sum() > count, -jnp.inf, log_evidence - proposed)
        return self.standardized(heights, drawn @ units), log_weight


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
