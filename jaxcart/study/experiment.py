"""One setting of a study as a traced computation: simulate, fit, and score."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt

from jaxcart.arrays import AnyArray, Scalar
from jaxcart.designs.design import Layout
from jaxcart.designs.line import line_layout
from jaxcart.engine.bound import at_rows
from jaxcart.engine.model import Model
from jaxcart.engine.solve import Problem, Solution, solve
from jaxcart.families import Family
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.posteriors.posterior import Posterior
from jaxcart.study.laws import Law
from jaxcart.study.peer import Peer

KEY_KIND = "threefry2x32"  # the others draw differently on each device, and under vmap


class Scores(NamedTuple):
    """The results of replicates. A number that is not finite marks a failure."""

    covered: Bool[AnyArray, "*replicates bands"]
    width: Float[AnyArray, "*replicates bands"]
    sup_error: Float[AnyArray, "*replicates"]
    rmse: Float[AnyArray, "*replicates"]
    converged: Bool[AnyArray, "*replicates"]
    checksum: Float[AnyArray, "*replicates"]  # of the truth and the data; NaN if none was stored


class Draw(NamedTuple):
    """The truth and the data of one replicate."""

    truth: Float[Array, "*shape"]
    layout: Layout
    problem: Problem
    fit_key: PRNGKeyArray
    x: tuple[Any, ...]  # if a family or a peer needs it

    @property
    def checksum(self) -> Scalar:
        """A sum of positive terms, so that another device changes it only by rounding."""
        f, y, size = jnp.ravel(self.truth), self.problem.y, self.problem.size
        weights = 2 + jnp.cos(jnp.arange(len(y)) % 1009)
        return jnp.mean(weights * (jnp.abs(y - size * f) + jnp.abs(f - f.mean())))


class NamedBand(eqx.Module):
    """``posterior.band``, as a pytree, so that equal requests share a compilation."""

    level: float
    method: str | None = eqx.field(static=True)

    def __call__(self, posterior: Posterior) -> Any:
        return posterior.band(self.level, method=self.method)


class Experiment(eqx.Module):
    """On a fixed design ``truth`` and ``noise_scale`` are arrays, so signals share a compilation.

    On a random design they are functions of x, or numbers. ``truth`` may be a ``Family`` on either.
    """

    key_data: UInt[AnyArray, " words"]
    model: Model
    layout: Layout | None  # of a fixed design
    x: tuple[Any, ...]  # its points, if a family or a peer needs them
    design: Law | None
    bands: tuple[Callable[[Posterior], Any], ...]
    truth: Any
    likelihood: Likelihood
    size: Float[AnyArray, "*shape"]
    noise_scale: Any
    noise: Law
    shape: tuple[int, ...] = eqx.field(static=True)
    known_noise: bool = eqx.field(static=True)
    standardize: bool = eqx.field(static=True)

    def draw(self, index: Int[Array, ""]) -> Draw:
        """It depends on the key and the index alone."""
        key = jax.random.wrap_key_data(jnp.asarray(self.key_data), impl=KEY_KIND)
        key = jax.random.fold_in(key, index)
        design_key, noise_key, fit_key = jax.random.split(key, 3)
        layout, x, f, scale = self.layout, self.x, self.truth, self.noise_scale
        if self.design is not None:
            x = (jnp.sort(self.design(design_key, self.shape)),)
            layout = line_layout(x[0])
        assert layout is not None
        if isinstance(f, Family):
            f = self.likelihood.inverse_link(f.draw(jax.random.fold_in(design_key, 1), *x))
        f, scale = (each(*x) if callable(each) else each for each in (f, scale))

        size = jnp.broadcast_to(self.size, self.shape)
        if self.likelihood.is_linear:
            y = f + scale * self.noise(noise_key, self.shape)
        else:
            y = self.likelihood.simulate(noise_key, f, size)
        told, weights = None, None
        if self.known_noise:
            # As ``fit`` reads a scale for each row.
            told = jnp.min(scale)
            weights = jnp.ravel(told / scale) ** 2 if jnp.ndim(scale) else None
        problem = Problem(jnp.ravel(y), weights, size.ravel(), told)
        return Draw(f, layout, problem, fit_key, x)

    def fit(self, draw: Draw) -> Solution:
        _, layout, problem, key, _ = draw
        return solve(self.model, layout, self.likelihood, problem, key, self.standardize)

    def replicate(self, index: Int[Array, ""]) -> Scores:
        draw = self.draw(index)
        f, layout, solution = draw.truth, draw.layout, self.fit(draw)
        posterior = at_rows(solution, layout, self.shape, on_host=False)
        # Unscaled, a named model hands over its own posterior, with its trees and its sets.
        is_plain = not (self.standardize or self.model.is_own_pilot) and self.likelihood.is_linear
        if is_plain and layout.order is None and solution.own.mean().shape == self.shape:
            posterior = solution.own
        y = draw.problem.y.reshape(self.shape)
        sets = [b(draw.x, y) if isinstance(b, Peer) else _band(b, posterior) for b in self.bands]
        error = posterior.mean() - f
        return Scores(
            covered=jnp.stack([jnp.all(each.contains(f)) for each in sets]),
            width=jnp.stack([jnp.mean(each.width) for each in sets]),
            sup_error=jnp.abs(error).max(),
            rmse=jnp.sqrt(jnp.mean(error**2)),
            converged=jnp.asarray(posterior.converged),
            checksum=draw.checksum,
        )


def _band(build: Callable[[Posterior], Any], posterior: Posterior) -> Any:
    try:
        return build(posterior)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            "A function in bands= is compiled with the study, so it must be written in JAX. "
            "For a method in NumPy or any other library, pass jaxcart.Peer(method)."
        ) from error
