"""A model bound to fixed points, whose posterior is one traced function of y."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from jaxcart.data.columns import Column, read_covariates
from jaxcart.data.traced import read_grid_values
from jaxcart.designs.design import Layout
from jaxcart.engine.model import Model
from jaxcart.engine.solve import Problem, Solution, solve
from jaxcart.likelihoods.gaussian import Gaussian
from jaxcart.posteriors.posterior import Posterior
from jaxcart.posteriors.view import View


def at_rows(solution: Solution, layout: Layout, shape: tuple[int, ...], on_host: bool) -> View:
    """The posterior in the caller's order, shape and units. No row may have been left out."""
    assert layout.point_of_row is not None
    return View(solution.posterior, layout.point_of_row.reshape(shape), solution.units, on_host)


@dataclasses.dataclass(frozen=True, eq=False)
class Bound:
    model: Model
    layout: Layout
    shape: tuple[int, ...]

    @classmethod
    def on_grid(cls, model: Model, shape: tuple[int, ...]) -> Bound:
        columns = [Column(index.ravel()) for index in np.indices(shape, float)]
        return cls(model, model.layout(columns, np.ones(shape, bool).ravel(), shape), shape)

    @classmethod
    def at(cls, model: Model, x: Float[ArrayLike, "n d"]) -> Bound:
        columns = read_covariates(x)
        shape = columns[0].values.shape
        return cls(model, model.layout(columns, np.ones(shape, bool), None), shape)

    def posterior(
        self,
        y: Float[ArrayLike, "*points"],
        noise_scale: Float[ArrayLike, ""] | None = None,
        *,
        weights: Float[ArrayLike, "*points"] | None = None,
        rng_key: PRNGKeyArray | None = None,
    ) -> Posterior:
        """With noise of sd ``noise_scale / sqrt(weights)``. It is pure under ``jit`` and ``vmap``.

        The paper's models take y as it is.
        """
        if np.shape(y) != self.shape:
            raise ValueError(f"y must have shape {self.shape}. Got {np.shape(y)}.")
        y, checked = map(jnp.ravel, read_grid_values(y, noise_scale, weights))
        problem = Problem(y, None if weights is None else checked, noise_scale=noise_scale)
        rng_key = jax.random.key(0) if rng_key is None else rng_key
        solution = solve(
            self.model, self.layout, Gaussian(), problem, rng_key, self.model.is_own_pilot
        )
        return at_rows(solution, self.layout, self.shape, on_host=False)
