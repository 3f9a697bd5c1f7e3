"""``TableCART`` at fixed points as one traced function of y, which is what a study maps over."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxcart.data.traced import read_grid_values
from jaxcart.data.units import capped, location_and_scale
from jaxcart.designs.binning import Binning
from jaxcart.diagnostics import split_r_hat
from jaxcart.models.dyadic.chain_posterior import R_HAT_LIMIT
from jaxcart.models.model import SampledModel
from jaxcart.models.table.cart import TableCART
from jaxcart.models.table.chains import Schedule, run_chains
from jaxcart.models.table.posterior import TablePosterior
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees.rules import Bins, RuleSpace


class _Numbers(NamedTuple):
    values: np.ndarray
    name: str | None = None
    categories: tuple = ()


class ScaledPosterior(Posterior):
    """A posterior in standard units, read in the units of y."""

    standard: TablePosterior
    loc: Float[Array, ""]
    scale: Float[Array, ""]

    def mean(self) -> Float[Array, " n"]:
        return self.loc + self.scale * self.standard.mean()

    def sd(self) -> Float[Array, " n"]:
        return self.scale * self.standard.sd()

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples n"]:
        return self.loc + self.scale * self.standard.sample(rng_key, num_samples)

    @property
    def converged(self) -> Bool[Array, ""]:
        """Whether R-hat of f is below 1.05 at the rows that a fit's summary would check."""
        chains = self.standard.at(self.standard.checked_bins()).chains(jax.random.key(0))
        return split_r_hat(chains).max() < R_HAT_LIMIT


class TableMCMC(SampledModel):
    """A ``TableCART`` at fixed numeric points, with a ``posterior`` that ``jit`` can trace."""

    model: TableCART
    space: RuleSpace
    bins: Bins
    schedule: Schedule

    @classmethod
    def of(cls, model: TableCART, x: Float[ArrayLike, "n d"]) -> "TableMCMC":
        points = np.asarray(x, np.float64)
        if points.ndim != 2 or not points.size or not np.isfinite(points).all():
            raise ValueError(f"x must be finite, with shape (n, d). Got shape {points.shape}.")
        schedule = Schedule.of(model, len(points), model.depth(len(points)))
        columns = [_Numbers(values) for values in points.T]
        binning = Binning.of(columns)
        return cls(model, binning.space, jnp.asarray(binning.bins(columns)), schedule)

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""] | None = None,
        *,
        weights: Float[ArrayLike, " n"] | None = None,
        rng_key: PRNGKeyArray,
    ) -> ScaledPosterior:
        """As ``fit``, which centres and scales y, and samples the noise unless it is given."""
        if np.shape(y) != (len(self.bins),):
            raise ValueError(f"y must have shape ({len(self.bins)},). Got {np.shape(y)}.")
        y, weights = read_grid_values(y, noise_scale, weights)
        loc, scale = location_and_scale(y, weights)
        if noise_scale is None:
            scale = jnp.where(scale > 0, scale, 1)
            precision = weights / capped(weights).mean(where=weights > 0)
        else:
            scale = jnp.maximum(scale, noise_scale)
            precision = weights * (scale / noise_scale) ** 2
        target = self.model.target(self.space, self.bins, (y - loc) / scale, precision)
        standard = run_chains(rng_key, target, noise_scale is None, self.schedule)
        return ScaledPosterior(standard, loc, scale)
