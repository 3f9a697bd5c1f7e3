"""What chains of tree moves return: a posterior like any other, with diagnostics."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.coefficients.prior import GivenTree
from jaxcart.data.grid import GridData
from jaxcart.diagnostics import R_HAT_LIMIT, effective_sample_size, split_r_hat
from jaxcart.models.dyadic.posterior import TreePosterior
from jaxcart.trees import heap
from jaxcart.trees.sampled import SampledTrees

POINTS_AT_ONCE = 256


class ChainPosterior(TreePosterior):
    """The posterior from ``DyadicMCMC``. Given the sampled trees, the mean and sd of f are exact.

    ``r_hat`` and ``effective_sample_size`` have one entry for f at each point, and a last one for
    the number of leaves. ``acceptance_rate`` is that of each chain's grow/prune steps, and
    ``trees.draws`` holds the trees by chain. ``sample`` picks among them, with new coefficients.
    """

    r_hat: Float[Array, " n+1"]
    effective_sample_size: Float[Array, " n+1"]
    acceptance_rate: Float[Array, " chains"]

    @property
    def converged(self) -> Bool[Array, ""]:
        """Whether every R-hat is below 1.05."""
        return self.r_hat.max(axis=-1) < R_HAT_LIMIT

    def verdict(self) -> str:
        """Whether the chains agree, in words."""
        figures = (
            f"R-hat is at most {self.r_hat.max():.3f}, and the effective sample size at least "
            f"{self.effective_sample_size.min():.0f}"
        )
        if self.converged.all():
            return f"The chains agree: {figures}."
        return f"The chains disagree: {figures}. Raise thinning, or use the exact posterior."

    def __repr__(self) -> str:
        verdict = "" if isinstance(self.r_hat, jax.core.Tracer) else f". {self.verdict()}"
        return f"<sampled posterior of a DyadicCART{self._summary()}{verdict}>"


def diagnose(
    rng_key: PRNGKeyArray, given_tree: GivenTree, trees: SampledTrees, data: GridData
) -> tuple[Float[Array, " n+1"], Float[Array, " n+1"]]:
    """R-hat and effective sample size of f at each point, and of the number of leaves."""
    keys = jax.random.split(rng_key, trees.draws.shape[:2])
    f = jax.lax.map(lambda chain: jax.vmap(given_tree.sample)(*chain), (keys, trees.draws))
    sizes = heap.num_leaves(trees.draws)[..., None].astype(float)
    quantities = jnp.moveaxis(jnp.concatenate([data.at_points(f), sizes], axis=-1), -1, 0)
    return jax.lax.map(
        lambda draws: (split_r_hat(draws), effective_sample_size(draws)),
        quantities,
        batch_size=POINTS_AT_ONCE,
    )
