"""Dyadic Bayesian CART as the paper has it."""

import dataclasses
import math
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxcart.bases.basis import Basis
from jaxcart.bases.haar import Haar
from jaxcart.coefficients.heights import LeafHeights
from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.coefficients.prior import CoefficientPrior, Factorised, GivenTree
from jaxcart.data.grid import GridData
from jaxcart.models.dyadic.placement import from_sequence, place_on_grid
from jaxcart.models.dyadic.posterior import DyadicPosterior
from jaxcart.models.ranked import RankedModel
from jaxcart.trees import heap
from jaxcart.trees.priors import GaltonWatson, TreePrior


class DyadicCART(RankedModel):
    """One tree of dyadic splits on (0, 1], for y_i = f(i/n) + noise. Its posterior is exact.

    The data are neither centred nor scaled. Everything is pure under ``jit``, ``vmap`` and
    ``grad``, in the data and in the priors' hyperparameters.

    Args:
        tree_prior: the prior on trees.
        coefficient_prior: the prior on the wavelet coefficients of a tree's internal nodes.
        max_depth: the paper's L_max. No tree is deeper than this, or than log2(n) rounded up.
        basis: the wavelets, Haar unless given.
    """

    has_one_noise_scale: ClassVar[bool] = True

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
        return self._posterior(place_on_grid(y, noise_scale, weights))

    def sequence_posterior(
        self,
        coefficients: Float[ArrayLike, " nodes"],
        n: int | None = None,
        noise_scale: Float[ArrayLike, ""] = 1.0,
    ) -> DyadicPosterior:
        """The posterior in the white-noise model (2): X = beta + noise_scale * noise / sqrt(n).

        ``coefficients`` holds the first 2^L values of X in heap order, and ``n`` is their number
        unless given. f is reported at 2^L points, and ``log_evidence`` is the log density of X.
        """
        data = from_sequence(coefficients, n, noise_scale, self.basis)
        posterior, size = self._posterior(data), len(data.y)
        log_jacobian = size / 2 * math.log(size)
        return dataclasses.replace(posterior, log_evidence=posterior.log_evidence + log_jacobian)

    def depth(self, n: int) -> int:
        """The greatest depth of a tree on n points."""
        return heap.depth_for(n if self.max_depth is None else min(n, 2 ** int(self.max_depth)))

    def given_tree(self, data: GridData) -> GivenTree:
        """The likelihood of each tree and the posterior of f given it, for samplers."""
        return self.coefficient_prior.condition(data, self.basis, self.depth(len(data.y)))

    @jax.jit
    def _posterior(self, data: GridData) -> DyadicPosterior:
        given_tree = self.given_tree(data)
        if not isinstance(given_tree, Factorised):
            raise ValueError(
                "This coefficient prior has no exact posterior. Sample it with DyadicMCMC(model)."
            )
        posterior = DyadicPosterior.solve(data, self.basis, given_tree, self.tree_prior)
        if isinstance(given_tree, LeafHeights) and not posterior.trees.hereditary:
            raise ValueError(
                "SpikeAndSlab needs IndependentPrior or LaplacePrior, equal weights and a power of "
                "two points."
            )
        return posterior
