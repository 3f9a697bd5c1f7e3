"""Dyadic Bayesian CART as the paper has it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart.bases.basis import Basis
from jaxcart.bases.haar import Haar
from jaxcart.checks import require, require_positive
from jaxcart.models.coefficients.independent import IndependentPrior
from jaxcart.models.coefficients.prior import CoefficientPrior, Factorised, GivenTree, GridData
from jaxcart.models.dyadic_posterior import DyadicPosterior
from jaxcart.models.model import ExactModel
from jaxcart.trees import heap
from jaxcart.trees.distribution import ExactTrees
from jaxcart.trees.priors import GaltonWatson, TreePrior

MOST_POINTS = 2**26


class DyadicCART(ExactModel):
    """One tree of dyadic splits on (0, 1], for y_i = f(i/n) + noise. Its posterior is exact.

    The data are neither centred nor scaled. Everything is pure under ``jit``, ``vmap`` and
    ``grad``, in the data and in the priors' hyperparameters.

    Args:
        tree_prior: the prior on trees.
        coefficient_prior: the prior on the wavelet coefficients of a tree's internal nodes.
        max_depth: the paper's L_max. No tree is deeper than this, or than log2(n) rounded up.
        basis: the wavelets, Haar unless given.
    """

    tree_prior: TreePrior = eqx.field(default_factory=GaltonWatson)
    coefficient_prior: CoefficientPrior = eqx.field(default_factory=IndependentPrior)
    max_depth: int | None = eqx.field(default=None, static=True)
    basis: Basis = eqx.field(default_factory=Haar)

    def __check_init__(self) -> None:
        for name, kind, example in (
            ("tree_prior", TreePrior, "GaltonWatson()"),
            ("coefficient_prior", CoefficientPrior, "IndependentPrior()"),
            ("basis", Basis, "Daubechies(2)"),
        ):
            if not isinstance(value := getattr(self, name), kind):
                raise TypeError(f"{name} must be an object such as {example}. Got {value!r}.")
        least, depth = self.basis.dense_levels, self.max_depth
        if depth is not None and (not isinstance(depth, int | np.integer) or depth < least):
            raise ValueError(f"max_depth must be a whole number, at least {least}. Got {depth}.")

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""],
        *,
        weights: Float[ArrayLike, " n"] | None = None,
    ) -> DyadicPosterior:
        """The posterior of f, given y = f + noise of sd ``noise_scale / sqrt(weights)``.

        n need not be a power of two: point i still lies at i/n. A point of weight 0 is missing, and
        its y is not read.
        """
        data, places = place_on_grid(y, noise_scale, weights)
        given_tree, trees, log_evidence = self._solve(data)
        return DyadicPosterior(
            trees, given_tree, self.basis, data, places, log_evidence=log_evidence
        )

    def depth(self, n: int) -> int:
        """The greatest depth of a tree on n points."""
        return heap.depth_for(n if self.max_depth is None else min(n, 2 ** int(self.max_depth)))

    def given_tree(self, data: GridData) -> GivenTree:
        """The likelihood of each tree and the posterior of f given it, for samplers."""
        return self.coefficient_prior.condition(data, self.basis, self.depth(len(data.y)))

    @jax.jit
    def _solve(self, data: GridData) -> tuple[Factorised, ExactTrees, Float[Array, ""]]:
        given_tree = self.given_tree(data)
        if not isinstance(given_tree, Factorised):
            raise ValueError(
                "This coefficient prior has no exact posterior. Sample it with DyadicMCMC(model)."
            )
        trees = self.tree_prior.condition(given_tree.gains(), data.n, self.basis.dense_levels)
        return given_tree, trees, given_tree.log_likelihood_of_full_tree + trees.log_ratio_to_full


def place_on_grid(
    y: Float[ArrayLike, " n"],
    noise_scale: Float[ArrayLike, ""],
    weights: Float[ArrayLike, " n"] | None = None,
) -> tuple[GridData, Int[Array, " n"] | None]:
    """Check the data, and put point i in the finest dyadic cell that holds i/n.

    Returns the data on a power of two cells, of which the empty ones have weight 0, and the cell of
    each point, or None if there is nothing to pad.
    """
    if np.ndim(y) != 1 or not 1 <= np.size(y) <= MOST_POINTS:
        raise ValueError(
            f"y must be a vector of 1 to {MOST_POINTS:,} values. Got shape {np.shape(y)}. "
            "For several data sets, use jax.vmap."
        )
    if np.ndim(noise_scale):
        raise ValueError("noise_scale must be one number. For noise that varies, give weights.")
    require_positive(noise_scale, "noise_scale")
    y = jnp.asarray(y, float)
    n = len(y)
    if weights is not None:
        weights = jnp.asarray(weights, float)
        if weights.shape != y.shape:
            raise ValueError(f"weights must have the shape of y, {y.shape}. Got {weights.shape}.")
        require(weights, lambda w: np.isfinite(w) & (w >= 0), "weights must be finite, at least 0.")
        y = jnp.where(weights > 0, y, 0)
    require(y, np.isfinite, "y must be finite. Give a missing point the weight 0.")

    size, places = 2 ** heap.depth_for(n), None
    if size != n:
        places = jnp.asarray((np.arange(1, n + 1) * size - 1) // n, jnp.int32)
        y = jnp.zeros(size).at[places].set(y)
        weights = jnp.zeros(size).at[places].set(1 if weights is None else weights)
    return GridData(y, jnp.asarray(noise_scale, float), weights, n), places
