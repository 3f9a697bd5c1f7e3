"""The paper's model, sampled by many chains of tree moves."""

import warnings
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxcart.bases import pinball
from jaxcart.coefficients.covariance import CovariancePrior, DenseCoefficients
from jaxcart.coefficients.prior import Factorised, GivenTree
from jaxcart.data.grid import GridData
from jaxcart.data.working import WorkingData
from jaxcart.designs.line import Line
from jaxcart.kernels import grow_prune, moves, twig
from jaxcart.kernels.moves import FactorisedTarget, Move, State, Target
from jaxcart.models.curve import LineModel
from jaxcart.models.dyadic.cart import DyadicCART
from jaxcart.models.dyadic.chain_posterior import ChainPosterior, diagnose
from jaxcart.models.dyadic.placement import from_sequence, place_on_grid
from jaxcart.models.ranked import on_ranks
from jaxcart.trees import heap
from jaxcart.trees.sampled import SampledTrees
from jaxcart.trees.sum_product import ascend, max_node

MOST_STORED = 2**28


class DenseTarget(eqx.Module):
    """A factorised target times the term of (22) that ties a tree's coefficients together."""

    factorised: FactorisedTarget
    coefficients: DenseCoefficients

    def log_ratio(self, state: State, move: Move) -> Float[Array, ""]:
        fits = state.num_leaves + move.leaves_added <= self.coefficients.prior.max_leaves
        after = heap.trim(moves.apply(state, move, fits).tree)
        coupling = self.coefficients.log_coupling(after) - self.coefficients.log_coupling(
            state.tree
        )
        return jnp.where(fits, self.factorised.log_ratio(state, move) + coupling, -jnp.inf)


class DyadicMCMC(LineModel):
    """A ``DyadicCART`` sampled by Metropolis-Hastings on the tree, with conjugate draws of f.

    Only ``CovariancePrior`` needs it: every other prior has an exact posterior, which is faster.
    Half of the chains start at the smallest tree and half at one that reaches every strong signal,
    so that a signal which the moves cannot find shows as disagreement between them.

    Args:
        model: the model to sample.
        num_chains: chains run side by side in one computation.
        num_samples: trees kept from each chain.
        num_warmup: trees drawn first and dropped.
        thinning: sweeps from one tree to the next. A sweep is a grow/prune and a twig step.
            It is 100 unless given, or 10 under ``CovariancePrior``, whose steps are slow.
        twigs: False leaves the paper's grow/prune steps alone.
    """

    has_one_noise_scale: ClassVar[bool] = True

    model: DyadicCART = eqx.field(default_factory=DyadicCART)
    num_chains: int = eqx.field(default=8, static=True)
    num_samples: int = eqx.field(default=500, static=True)
    num_warmup: int = eqx.field(default=100, static=True)
    thinning: int | None = eqx.field(default=None, static=True)
    twigs: bool = eqx.field(default=True, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.model, DyadicCART):
            raise TypeError(f"model must be a DyadicCART. Got {self.model!r}.")
        for name, value, least in (
            ("num_chains", self.num_chains, 2),
            ("num_samples", self.num_samples, 4),
            ("num_warmup", self.num_warmup, 0),
            ("thinning", self._thinning, 1),
        ):
            if not isinstance(value, int) or value < least:
                raise ValueError(f"{name} must be a whole number, at least {least}. Got {value}.")

    @property
    def _thinning(self) -> int:
        if self.thinning is not None:
            return self.thinning
        return 10 if isinstance(self.model.coefficient_prior, CovariancePrior) else 100

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""],
        *,
        weights: Float[ArrayLike, " n"] | None = None,
        rng_key: PRNGKeyArray,
    ) -> ChainPosterior:
        """As ``DyadicCART.posterior``. It warns if the chains disagree; see ``converged``."""
        return self._posterior(rng_key, place_on_grid(y, noise_scale, weights))

    def sequence_posterior(
        self,
        coefficients: Float[ArrayLike, " nodes"],
        n: int | None = None,
        noise_scale: Float[ArrayLike, ""] = 1.0,
        *,
        rng_key: PRNGKeyArray,
    ) -> ChainPosterior:
        """As ``DyadicCART.sequence_posterior``."""
        return self._posterior(
            rng_key, from_sequence(coefficients, n, noise_scale, self.model.basis)
        )

    def condition(
        self, design: Line, data: WorkingData, rng_key: PRNGKeyArray, previous: Any
    ) -> ChainPosterior:
        y, noise_scale, weights = on_ranks(design, data)
        return self.posterior(y, noise_scale, weights=weights, rng_key=rng_key)

    def _posterior(self, rng_key: PRNGKeyArray, data: GridData) -> ChainPosterior:
        if self.model.depth(len(data.y)) == 0:
            raise ValueError("Chains need at least two points, and a max_depth of at least 1.")
        if self.num_chains * self.num_samples * len(data.y) > MOST_STORED:
            raise ValueError(
                f"num_chains * num_samples can be at most {MOST_STORED // len(data.y):,} for this "
                "many points. Lower them, and raise thinning."
            )
        posterior = self._run(rng_key, data)
        if not isinstance(posterior.r_hat, jax.core.Tracer) and not posterior.converged:
            warnings.warn(posterior.verdict(), RuntimeWarning, stacklevel=3)
        return posterior

    @jax.jit
    def _run(self, rng_key: PRNGKeyArray, data: GridData) -> ChainPosterior:
        model, given_tree = self.model, self.model.given_tree(data)
        depth = model.depth(len(data.y))
        prior = FactorisedTarget(
            *model.tree_prior.log_weights(depth, data.n, model.basis.dense_levels)
        )
        target, rough_odds = _target(given_tree, prior, data.n)
        forced = jnp.isposinf(rough_odds)
        deep = heap.trim(ascend(max_node, jnp.zeros(2**depth), rough_odds)[1] > 0)
        starts = jnp.where(jnp.arange(self.num_chains)[:, None] % 2 == 0, forced, deep)

        chain_key, draw_key = jax.random.split(rng_key)
        run = jax.vmap(self._chain, in_axes=(0, 0, None, None))
        keys, guide = jax.random.split(chain_key, self.num_chains), twig.make_guide(rough_odds)
        draws, accepted = run(keys, _require_room(given_tree, starts), target, guide)
        if isinstance(given_tree, DenseCoefficients):
            accepted = pinball.require_valid(accepted)
        trees = SampledTrees(_require_room(given_tree, draws))
        summaries = *diagnose(draw_key, given_tree, trees, data), accepted
        semi_dense = model.tree_prior.semi_dense
        return ChainPosterior(data, model.basis, semi_dense, trees, given_tree, *summaries)

    def _chain(
        self, rng_key: PRNGKeyArray, start: heap.Tree, target: Target, guide: twig.Guide
    ) -> tuple[Bool[Array, "draws nodes"], Float[Array, ""]]:
        def sweep(state: State, uniforms: Float[Array, "2 3"]) -> tuple[State, Array]:
            proposal = grow_prune.propose(uniforms[0, 1:], state)
            state, info = moves.metropolis(uniforms[0, 0], state, target, *proposal)
            if self.twigs:
                proposal = twig.propose(uniforms[1, 1:], state, guide)
                state, _ = moves.metropolis(uniforms[1, 0], state, target, *proposal)
            # A NaN is carried out of the loop, as a check in each step would stall a GPU.
            return state, jnp.where(jnp.isnan(info.log_acceptance_ratio), jnp.nan, info.accepted)

        def draw(state: State, key: PRNGKeyArray) -> tuple[State, tuple[Array, Array]]:
            uniforms = jax.random.uniform(key, (self._thinning, 2, 3))
            state, accepted = jax.lax.scan(sweep, state, uniforms)
            return state, (state.tree, accepted.mean(dtype=float))

        keys = jax.random.split(rng_key, self.num_warmup + self.num_samples)
        trees, accepted = jax.lax.scan(draw, moves.init(start), keys)[1]
        return trees[self.num_warmup :], accepted[self.num_warmup :].mean()


def _target(
    given_tree: GivenTree, prior: FactorisedTarget, n: int
) -> tuple[Target, Float[Array, " nodes"]]:
    """The target, and rough log odds of each split, which only steer the starts and the twigs."""
    # A prior on the size, or a covariance, charges a split about half of log n each.
    charge = jnp.log(n) / 2
    rough_charge = 0 if prior.log_size is None else charge
    if isinstance(given_tree, Factorised):
        target = FactorisedTarget(prior.log_odds + given_tree.gains(), prior.log_size)
        return target, target.log_odds - rough_charge
    assert isinstance(given_tree, DenseCoefficients)
    log_odds = prior.log_odds + given_tree.explained()[: len(prior.log_odds)]
    dense = DenseTarget(FactorisedTarget(log_odds, prior.log_size), given_tree)
    return dense, log_odds - rough_charge - charge


def _require_room(given_tree: GivenTree, trees: heap.Tree) -> Any:
    """Raise if a cap on the leaves could have refused a move from any of the trees."""
    if not isinstance(given_tree, DenseCoefficients):
        return trees
    cap = given_tree.prior.max_leaves
    if cap >= trees.shape[-1]:
        return trees
    crowded = heap.num_leaves(trees).max() + heap.depth_of(trees) > cap
    message = f"The trees come too near max_leaves = {cap}. Raise it in CovariancePrior."
    return eqx.error_if(trees, crowded, message)
