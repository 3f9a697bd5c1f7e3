"""Empirical Bayes: hyperparameters that maximise an exact log evidence."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from numpyro.distributions import biject_to
from numpyro.distributions import constraints as supports

from jaxcart.checks import require


class EvidenceFit(NamedTuple):
    """The best hyperparameters found. ``converged`` is false if ``max_steps`` ran out first."""

    params: dict[str, Array]
    log_evidence: Float[Array, ""]
    converged: Bool[Array, ""]
    num_steps: Int[Array, ""]


class _Search(NamedTuple):
    position: dict[str, Array]
    optimizer_state: Any
    best: EvidenceFit  # its params are unconstrained


def maximize_evidence(
    log_evidence: Callable[[dict[str, Array]], ArrayLike],
    initial: Mapping[str, ArrayLike],
    *,
    constraints: Mapping[str, supports.Constraint] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 100,
    tolerance: float = 1e-3,
) -> EvidenceFit:
    """Fit hyperparameters on an exact evidence with optax. It is pure under ``jit`` and ``vmap``.

    Args:
        log_evidence: maps a dict of hyperparameters to log p(y), such as
            a posterior's ``log_evidence`` or ``TreeRegression(...).log_prob(y)``.
        initial: the starting value of each hyperparameter.
        constraints: a NumPyro constraint for any that are not simply positive.
        optimizer: L-BFGS unless given. It works on the unconstrained values.
        max_steps: the most steps of the optimizer.
        tolerance: stop once the norm of the unconstrained gradient is below this, times the square
            root of the size of the log evidence, which is how its rounding error grows.
    """
    constraints = constraints or {}
    if unknown := sorted(constraints.keys() - initial.keys()):
        raise ValueError(f"constraints names {unknown}, which initial lacks.")
    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1. Got {max_steps}.")
    transforms = {name: biject_to(constraints.get(name, supports.positive)) for name in initial}
    start = {name: t.inv(jnp.asarray(initial[name], float)) for name, t in transforms.items()}
    for name, value in start.items():
        message = f"initial[{name!r}] must lie inside its constraint, which by default is positive."
        require(jnp.isfinite(value).all(), bool, message)
    descent = optax.with_extra_args_support(optimizer or optax.lbfgs())

    def constrain(position: dict[str, Array]) -> dict[str, Any]:
        return {name: transform(position[name]) for name, transform in transforms.items()}

    def loss(position: dict[str, Array]) -> Array:
        return -jnp.asarray(log_evidence(constrain(position)))

    def step(search: _Search) -> _Search:
        position, state, best = search
        value, gradient = jax.value_and_grad(loss)(position)
        flat = optax.tree.norm(gradient) < tolerance * jnp.sqrt(1 + jnp.abs(value))
        here = EvidenceFit(position, -value, flat & jnp.isfinite(value), best.num_steps)
        best = optax.tree.where(here.converged | (-value > best.log_evidence), here, best)
        updates, state = descent.update(
            gradient, state, position, value=value, grad=gradient, value_fn=loss
        )
        moved: Any = optax.apply_updates(position, updates)
        return _Search(moved, state, best._replace(num_steps=best.num_steps + 1))

    nothing = EvidenceFit(start, jnp.array(-np.inf, float), jnp.array(False), jnp.array(0))
    best = jax.lax.while_loop(
        lambda search: ~search.best.converged & (search.best.num_steps < max_steps),
        step,
        _Search(start, descent.init(start), nothing),
    ).best
    require(best.log_evidence, np.isfinite, "log_evidence must be finite at the initial values.")
    return best._replace(params=constrain(best.params))
