"""The paper's models of a curve take values on a regular grid, and so see the order of x alone."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxcart.data.working import WorkingData
from jaxcart.designs.line import Line
from jaxcart.models.curve import LineModel
from jaxcart.posteriors.posterior import Posterior


class RankedModel(LineModel):
    """Point i of the grid is the i-th distinct value of x."""

    @abc.abstractmethod
    def posterior(self, y: Any, noise_scale: Any, *, weights: Any = None) -> Posterior:
        """The posterior of f, given y = f + noise of sd ``noise_scale / sqrt(weights)``."""

    def condition(
        self, design: Line, data: WorkingData, rng_key: PRNGKeyArray, previous: Any
    ) -> Posterior:
        y, noise_scale, weights = on_ranks(design, data)
        return self.posterior(y, noise_scale, weights=weights)


def on_ranks(design: Line, data: WorkingData) -> tuple[Array, Array, Array | None]:
    """y at the sites, its typical noise scale, and its weights unless they are all 1."""
    size = design.num_sites
    if data.precision.ndim == 0 and design.site is None:
        return data.y[:size], jax.lax.rsqrt(data.precision), None
    is_row = jnp.arange(len(data.y)) < design.num_rows
    y, precision = (values[:size] for values in design.means(data.y, is_row * data.precision))
    return y, jax.lax.rsqrt(precision.mean()), precision / precision.mean()
