"""Gaussian coefficients with any covariance (Extension 2). Only they need dense algebra."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.bases import pinball
from jaxcart.bases.basis import Basis
from jaxcart.checks import require
from jaxcart.coefficients.prior import CoefficientPrior, GivenTree
from jaxcart.data.grid import GridData
from jaxcart.data.traced import log_constant
from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution

Tree = Bool[Array, " nodes"]


class CovariancePrior(CoefficientPrior):
    """The coefficients of a tree T are N(0, Sigma_T). Its posterior needs ``DyadicMCMC``.

    Args:
        covariance: a matrix over all nodes in heap order, of which Sigma_T keeps the tree's rows
            and columns. Or a traceable function ``(tree, size)`` that returns Sigma_T in the first
            rows and columns of a matrix of that size, as ``g_prior_covariance`` does.
        max_leaves: a step costs its cube. Chains that come within one move of it raise an error.
    """

    matrix: Float[Array, "nodes nodes"] | None
    function: Callable[[Tree, int], pinball.Matrix] | None = eqx.field(static=True)
    max_leaves: int = eqx.field(static=True)

    def __init__(self, covariance: Any, max_leaves: int = 64) -> None:
        if not isinstance(max_leaves, int) or not 2 <= max_leaves <= pinball.MOST_LEAVES:
            raise ValueError(
                f"max_leaves must be from 2 to {pinball.MOST_LEAVES}. Got {max_leaves}."
            )
        self.max_leaves = max_leaves
        if callable(covariance):
            self.matrix, self.function = None, covariance
        else:
            self.matrix, self.function = jnp.asarray(covariance, float), None
            message = "covariance must be a symmetric positive semi-definite matrix."
            require(self.matrix, _is_covariance, message)

    def of_tree(self, tree: Tree) -> pinball.Matrix:
        size = min(self.max_leaves, len(tree))
        if self.function is not None:
            return self.function(tree, size)
        nodes = pinball.first_nodes(tree, size)
        return jnp.asarray(self.matrix)[nodes[:, None], nodes]

    def condition(self, data: GridData, basis: Basis, depth: int) -> DenseCoefficients:
        if data.weights is not None:
            raise ValueError("CovariancePrior needs equal weights and a power of two points.")
        if self.matrix is not None and len(self.matrix) < 2**depth:
            raise ValueError(
                f"covariance needs a row for each of the {2**depth} nodes. "
                f"Got {len(self.matrix)}: give a larger matrix, or lower max_depth."
            )
        precision = len(data.y) / data.noise_scale**2
        return DenseCoefficients(
            self, basis, basis.analyze(data.y), precision, log_constant(data.precision)
        )


class DenseCoefficients(GivenTree):
    """f given a tree, by the dense formulas (21) and (22)."""

    prior: CovariancePrior
    basis: Basis
    observed: Float[Array, " grid"]
    precision: Float[Array, ""]
    log_constant: Float[Array, ""]

    def explained(self) -> Float[Array, " grid"]:
        """The part of a split's gain that does not depend on the rest of the tree."""
        return self.precision * self.observed**2 / 2

    def log_coupling(self, tree: Tree) -> Float[Array, ""]:
        """The rest of log N(T)."""
        return pinball.log_density(*self._restrict(tree)[1:], self.precision)

    def log_likelihood(self, tree: Tree) -> Float[Array, ""]:
        left_out = ~heap.deepen(tree, heap.depth_of(self.observed))
        coupling = pinball.require_valid(self.log_coupling(tree))
        return self.log_constant + coupling - self.explained().sum(where=left_out)

    def mean(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        return self.basis.synthesize(_average(lambda tree: self._gaussian(tree)[0], trees))

    def variance(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        mean = self.mean(trees)

        def second_moment(tree: Tree) -> Float[Array, " grid"]:
            loc, root = map(self.basis.synthesize, self._gaussian(tree))
            return (loc - mean) ** 2 + (root**2).sum(axis=0)

        return _average(second_moment, trees)

    def sample(self, rng_key: PRNGKeyArray, tree: Tree) -> Float[Array, " grid"]:
        loc, root = self._gaussian(tree)
        noise = jax.random.normal(rng_key, (len(root), 1), loc.dtype)
        return self.basis.synthesize(loc + (noise * root).sum(axis=0))

    def _restrict(self, tree: Tree) -> tuple[Array, Array, pinball.Matrix]:
        covariance = self.prior.of_tree(tree)
        nodes = pinball.first_nodes(tree, len(covariance))
        return nodes, *pinball.restrict(nodes, self.observed, covariance)

    def _gaussian(self, tree: Tree) -> tuple[Float[Array, " grid"], Float[Array, "size grid"]]:
        """The posterior mean of all coefficients, and R with R'R their covariance."""
        nodes, observed, covariance = self._restrict(tree)
        # Eigenvectors, not a Cholesky factor, since the covariance may be singular.
        variances, axes = jnp.linalg.eigh(covariance)
        kept = 1 - 1 / (1 + self.precision * variances.clip(0))
        loc = (axes * kept * (observed[:, None] * axes).sum(axis=0)).sum(axis=1)
        rows = jnp.concatenate([loc[None], (axes * jnp.sqrt(kept / self.precision)).T])
        placed = jnp.zeros((len(rows), len(self.observed))).at[:, nodes].add(rows * (nodes >= 0))
        return placed[0], placed[1:]


def _average(function: Callable[[Tree], Array], trees: TreeDistribution) -> Array:
    masks, weights = trees.representatives()
    # Summing departures from the first value keeps thousands of terms precise in float32.
    first = function(masks[0])

    def add(total: Array, tree: tuple[Tree, Array]) -> tuple[Array, None]:
        return total + tree[1] * (function(tree[0]) - first), None

    return first + jax.lax.scan(add, jnp.zeros_like(first), (masks, weights))[0]


def _is_covariance(matrix: np.ndarray) -> bool:
    if matrix.ndim != 2 or len(matrix) != len(matrix.T) or not np.isfinite(matrix).all():
        return False
    slack = 10 * np.finfo(matrix.dtype).eps * np.linalg.norm(matrix)
    return np.allclose(matrix, matrix.T, atol=slack) and np.linalg.eigvalsh(matrix)[0] >= -slack
