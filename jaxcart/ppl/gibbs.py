"""``TreeGibbs``: the MCMC kernel for NumPyro models that call ``sample_tree``."""

import collections
import functools
import typing
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpyro import handlers
from numpyro.infer import NUTS, init_to_uniform
from numpyro.infer.hmc import HMCState
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from jaxcart.arrays import Scalar, philox
from jaxcart.checks import require
from jaxcart.ppl.density import Density
from jaxcart.ppl.dependence import Form
from jaxcart.ppl.heavy_tails import sample_precisions
from jaxcart.ppl.held import HELD_TREES, PRECISIONS, Held, hold_trees, level_site, tree_prior_at
from jaxcart.ppl.polynomial_tree import PolynomialTree
from jaxcart.ppl.sample_tree import FreeValues, TreeForTreeGibbs
from jaxcart.ppl.term import Effort, Moves, Tree

# The fields of NUTS, so that ``extra_fields`` takes the usual names. The trees lie in
# ``z[HELD_TREES]``, where ``postprocess_fn`` finds them and ``print_summary`` does not.
TreeGibbsState = collections.namedtuple(  # type: ignore[misc]
    "TreeGibbsState", [*HMCState._fields, "tree_accept_prob", "num_warmup"]
)

# Shares of the warmup. Trees first wait for the noise to cover the data, or they would overfit.
_WAITING, _SETTLING = 0.02, 0.15
# Several trees see a likelihood that sharpens from this power to 1, over this share of the warmup.
# Otherwise one may grow a spike on a row that another has put on the wrong side of a jump.
_FIRST_POWER, _SHARPENING = 0.01, 0.5
_ROUNDS = 4  # of drawing the precisions of heavy-tailed noise, and then a whole tree
_FORWARD_MODE = "forward_mode_differentiation"
_MOST_DENSE = 32  # coordinates in the dense block of the mass matrix


class TreeGibbs(MCMCKernel):
    """Updates each tree term of a model in turn, and leaves the other sites to NUTS.

    Under independent Gaussian, Student-t or Cauchy noise a tree is drawn whole from an exact
    conditional. Under any other likelihood it is redrawn in blocks by Metropolis-Hastings. The
    kernel tells the cases apart from the model's own code.

    The samples also hold ``name + "_level"``, the mean of each term over its rows. Besides the
    ``extra_fields`` of NUTS there is ``"tree_accept_prob"``.

    Args:
        model: a NumPyro model that calls ``sample_tree`` at least once.
        moves: ``"redraw"``, or ``"grow_prune"`` for the paper's sampler. That needs Gaussian noise,
            and acts on the terms that have one of the paper's tree priors.
        num_tree_steps: the Metropolis-Hastings steps that each tree takes in one iteration.
        **nuts_options: passed to ``NUTS``. Unless they set the mass matrix, it is dense over the
            levels and the smallest sites, since an intercept and a level are strongly correlated.
    """

    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(
        self,
        model: Callable[..., Any],
        *,
        moves: Moves = "redraw",
        num_tree_steps: int | None = None,
        **nuts_options: Any,
    ) -> None:
        if moves not in typing.get_args(Moves):
            raise ValueError(f'moves must be "redraw" or "grow_prune". Got {moves!r}.')
        if num_tree_steps is not None and not (
            isinstance(num_tree_steps, int) and num_tree_steps > 0
        ):
            raise ValueError(f"num_tree_steps must be a positive integer. Got {num_tree_steps}.")
        self.model, self._moves, self._num_tree_steps = model, moves, num_tree_steps
        self._nuts_options = nuts_options
        self._nuts = self._make_nuts(nuts_options)

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: dict[str, Any] | None = None,
        model_args: tuple[Any, ...] = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """The first state. ``init_params`` may hold any of the unconstrained sites and trees."""
        start = functools.partial(self._start, num_warmup, model_args, model_kwargs or {})
        state = (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params or {})
        message = "The first state has zero density. Check the model and init_params."
        require(state.potential_energy, np.isfinite, message)
        return state

    def sample(self, state: Any, model_args: tuple[Any, ...], model_kwargs: Any) -> Any:
        step = functools.partial(self._step, model_args, model_kwargs or {})
        return (step if is_prng_key(state.rng_key) else jax.vmap(step))(state)

    def postprocess_fn(self, model_args: tuple[Any, ...], model_kwargs: Any) -> Callable[..., Any]:
        def constrain(z: dict[str, Any]) -> dict[str, Any]:
            position, trees = _divide(z)
            kwargs = {**(model_kwargs or {}), HELD_TREES: trees}
            return {**self._nuts.postprocess_fn(model_args, kwargs)(position), **trees}

        return constrain

    def get_diagnostics_str(self, state: Any) -> str:
        return f"{self._nuts.get_diagnostics_str(state)}, trees={state.tree_accept_prob:.2f}"

    def _make_nuts(self, options: dict[str, Any]) -> NUTS:
        return NUTS(functools.partial(hold_trees, self.model), **options)

    def _start(
        self, num_warmup: int, args: Any, kwargs: Any, rng_key: PRNGKeyArray, given: dict[str, Any]
    ) -> Any:
        trace_key, tree_key, nuts_key = jax.random.split(philox(rng_key), 3)
        seeded = handlers.substitute(
            handlers.seed(self.model, trace_key), substitute_fn=init_to_uniform
        )
        sites = handlers.trace(seeded).get_trace(*args, **kwargs)
        priors = {name: prior for name, site in sites.items() if (prior := tree_prior_at(site))}
        _check_sites(sites, priors)
        trees = {}
        for number, (name, prior) in enumerate(priors.items()):
            # A draw from a vague prior could overflow a link function.
            modest = TreeForTreeGibbs(
                prior.term, prior.partition, jnp.minimum(prior.scale, 1), prior.ranks
            )
            trees[name] = given.get(name, modest.sample(jax.random.fold_in(tree_key, number)))

        options = dict(self._nuts_options)
        if "inverse_mass_matrix" not in options:
            options.setdefault("dense_mass", [_dense_block(sites, priors)])
        arguments = nuts_key, num_warmup, None, args, {**kwargs, HELD_TREES: trees}
        self._nuts = self._make_nuts(options | {"find_heuristic_step_size": False})
        state = self._nuts.init(*arguments)
        if options.get("find_heuristic_step_size"):
            # Once only: NUTS would search again after each window, still on these first trees.
            state = self._make_nuts(options).init(*arguments)
        if unknown := sorted(given.keys() - state.z.keys() - trees.keys()):
            raise ValueError(f"init_params names {unknown}, which are not latent sites.")
        position = {name: given.get(name, value) for name, value in state.z.items()}
        position |= {level_site(name): jnp.zeros(()) for name in trees}
        state = state._replace(z=position)
        if given:
            state = self._nuts.refresh(state, args, {**kwargs, HELD_TREES: trees})
        state = state._replace(z={**position, HELD_TREES: trees}, rng_key=rng_key)
        return TreeGibbsState._make([*state, jnp.zeros(()), jnp.asarray(num_warmup)])

    def _step(self, args: Any, kwargs: Any, state: Any) -> Any:
        # All keys derive from state.rng_key, which MCMC replaces after a separate warmup.
        rng_key, nuts_key, tree_key = jax.random.split(state.rng_key, 3)
        nuts_key, tree_key = philox(nuts_key), philox(tree_key)
        position, trees = _divide(state.z)
        held = {name: Held(tree, position[level_site(name)]) for name, tree in trees.items()}
        nuts_kwargs = {**kwargs, HELD_TREES: held}
        moved = HMCState(*state[: len(HMCState._fields)])._replace(z=position, rng_key=nuts_key)
        moved = self._nuts.sample(self._nuts.refresh(moved, args, nuts_kwargs), args, nuts_kwargs)

        position, rates = dict(moved.z), []
        sites = self._trace(args, nuts_kwargs, position)
        priors = {name: sites[name]["fn"] for name in trees}
        for name, (tree, level) in held.items():
            trees[name] = priors[name].term.shift(tree, position[level_site(name)] - level)
        effort = Effort(self._moves, self._num_tree_steps, state.i < _SETTLING * state.num_warmup)
        waiting = state.i < _WAITING * state.num_warmup
        left = jax.nn.relu(1 - (state.i + 1) / jnp.maximum(_SHARPENING * state.num_warmup, 1))
        power = _FIRST_POWER**left if len(trees) > 1 else 1.0
        for number, name in enumerate(trees):
            key = jax.random.fold_in(tree_key, number)
            tree, rate = self._update(
                key, name, args, {**kwargs, HELD_TREES: trees}, position, effort, power
            )
            trees[name] = jnp.where(waiting, trees[name], tree)
            prior = priors[name]
            f = prior.term.evaluate(trees[name], prior.partition, prior.ranks)
            position[level_site(name)] = f.mean()
            rates.append(rate)
        energy = self._nuts.get_potential_fn(args, {**kwargs, HELD_TREES: trees})(position)
        z = {**position, HELD_TREES: trees}
        moved = moved._replace(z=z, potential_energy=energy, rng_key=rng_key)
        return TreeGibbsState._make([*moved, jnp.stack(rates).mean(), state.num_warmup])

    def _update(
        self,
        key: PRNGKeyArray,
        name: str,
        args: Any,
        kwargs: Any,
        position: Any,
        effort: Effort,
        power: Any,
    ) -> tuple[Tree, Scalar]:
        def with_tree(tree: Any) -> dict[str, Any]:
            return {**kwargs, HELD_TREES: {**kwargs[HELD_TREES], name: tree}}

        # One tree's prior may depend on another tree, so it is looked up afresh.
        sites = self._trace(args, kwargs, position)
        prior, forward_mode = sites[name]["fn"], self._nuts_options.get(_FORWARD_MODE, False)

        def likelihood(precisions: dict[str, jax.Array]) -> Density:
            def log_density(f: jax.Array) -> jax.Array:
                free = {**with_tree(FreeValues(f)), PRECISIONS: precisions}
                return -power * self._nuts.get_potential_fn(args, free)(position)

            return Density.of(log_density, len(prior.ranks), forward_mode)

        def one_round(tree: Tree, key: PRNGKeyArray) -> tuple[Tree, Scalar]:
            precision_key, tree_key = jax.random.split(key)
            sites = self._trace(args, with_tree(tree), position)
            precisions = sample_precisions(precision_key, sites, effort.settling)
            given = prior.partition, prior.scale, prior.ranks, likelihood(precisions)
            return prior.term.update(tree_key, tree, *given, effort)

        precisions = sample_precisions(key, sites, effort.settling)
        form = likelihood(precisions).form
        if form is Form.COUPLED:
            warnings.warn(
                f"The model may tie the rows of {name!r} together, and is not Gaussian in them. "
                "The tree gets a valid update that mixes slowly: run long chains and check R-hat.",
                stacklevel=2,
            )
        is_exact = form is Form.GAUSSIAN and isinstance(prior.term, PolynomialTree)
        keys = jax.random.split(key, _ROUNDS if precisions and is_exact else 1)
        tree, rates = jax.lax.scan(one_round, kwargs[HELD_TREES][name], keys)
        return tree, rates.mean()

    def _trace(self, args: Any, kwargs: Any, position: Any) -> dict[str, Any]:
        """The model's sites at an unconstrained position."""
        values = self._nuts.postprocess_fn(args, kwargs)(position)
        model = handlers.substitute(
            handlers.seed(self._nuts.model, 0), {name: values[name] for name in position}
        )
        return handlers.trace(model).get_trace(*args, **kwargs)


def _divide(z: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Tree]]:
    return {name: value for name, value in z.items() if name != HELD_TREES}, dict(z[HELD_TREES])


def _latent(sites: dict[str, Any], priors: dict[str, Any]) -> dict[str, Any]:
    return {
        name: site
        for name, site in sites.items()
        if site["type"] == "sample" and not site["is_observed"] and name not in priors
    }


def _check_sites(sites: dict[str, Any], priors: dict[str, Any]) -> None:
    if not priors:
        raise ValueError(
            "The model has no latent tree. Call sample_tree in it, or for TreeRegression use NUTS."
        )
    if taken := [level_site(name) for name in priors if level_site(name) in sites]:
        raise ValueError(f"TreeGibbs needs the site names {taken}. Rename those of the model.")
    latent = _latent(sites, priors)
    if discrete := [name for name, site in latent.items() if site["fn"].support.is_discrete]:
        raise ValueError(
            f"TreeGibbs cannot sample the discrete sites {discrete}. Pass their data as obs=, or "
            "sum them out with a mixture distribution."
        )
    for name, site in sites.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(f"TreeGibbs needs all the data. Drop subsample_size from {name!r}.")


def _dense_block(sites: dict[str, Any], priors: dict[str, Any]) -> tuple[str, ...]:
    sizes = {name: jnp.size(site["value"]) for name, site in _latent(sites, priors).items()}
    names = sorted(sizes, key=sizes.__getitem__)
    count = np.searchsorted(np.cumsum([sizes[name] for name in names]), _MOST_DENSE, side="right")
    return (*map(level_site, priors), *names[:count])
