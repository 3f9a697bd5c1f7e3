"""Dense algebra for one given tree: the pinball matrix, and its marginal likelihood.

Matrices have a fixed size of ``max_leaves`` squared, so that they work under ``jit`` and ``vmap``.
A tree with K leaves fills the first K rows and columns, in heap order, and the rest is zero.
``max_leaves`` is the length of the mask unless given; a tree with more leaves raises an error.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcart.arrays import matmul
from jaxcart.checks import require, require_positive
from jaxcart.trees import heap

Matrix = Float[Array, "max_leaves max_leaves"]
Mask = Bool[ArrayLike, " nodes"]

MOST_LEAVES = 2**14


def pinball_matrix(tree: Mask, max_leaves: int | None = None) -> Matrix:
    """The matrix A of (14): leaf heights = A @ the coefficients of the internal nodes.

    A tree of more than ``max_leaves`` leaves raises an error, or under ``jit`` gives NaN.
    """
    tree, size = _checked(tree, max_leaves)
    leaves, nodes = first_nodes(heap.leaves(tree), size)[:, None], first_nodes(tree, size)[None]
    below = heap.level_of(leaves) - heap.level_of(nodes)
    child = leaves >> (below - 1).clip(0, 30)
    is_ancestor = (leaves > 0) & (nodes >= 0) & (below > 0) & (child >> 1 == nodes)
    sign = jnp.where((child & 1 == 1) & (nodes > 0), -1.0, 1.0)
    matrix = jnp.where(is_ancestor, sign * 2 ** (heap.level_of(nodes).clip(0).astype(float) / 2), 0)
    return jnp.where(heap.num_leaves(tree) > size, jnp.nan, matrix)


def g_prior_covariance(tree: Mask, g: Any, max_leaves: int | None = None) -> Matrix:
    """The covariance g (A'A)^-1 of the internal coefficients under the g-prior (17)."""
    require_positive(g, "g")
    pinball = pinball_matrix(tree, max_leaves)
    # A A' is diagonal (15), so the inverse of A is its transpose over the rows' squared norms.
    inverse = pinball / (pinball**2).sum(axis=1, keepdims=True).clip(1)
    return g * matmul(inverse.T, inverse)


def log_marginal_likelihood(
    tree: Mask,
    coefficients: Float[ArrayLike, " nodes"],
    covariance: Float[ArrayLike, "max_leaves max_leaves"],
    n: int | None = None,
    noise_scale: Any = 1.0,
) -> Float[Array, ""]:
    """log N(T) of (22): the likelihood of the tree over that of f = 0.

    ``coefficients`` holds the observed X in heap order, with noise of sd ``noise_scale / sqrt(n)``;
    ``n`` is their number unless given. ``covariance`` is that of the tree's coefficients, laid out
    as by ``g_prior_covariance``. What lies outside its first K rows and columns is not read.
    """
    require_positive(noise_scale, "noise_scale")
    coefficients, covariance = jnp.asarray(coefficients, float), jnp.asarray(covariance, float)
    tree, size = _checked(tree, len(covariance))
    if len(coefficients) < len(tree):
        raise ValueError(f"coefficients needs {len(tree)} entries. Got {len(coefficients)}.")
    precision = (len(coefficients) if n is None else n) / noise_scale**2
    observed, covariance = restrict(first_nodes(tree, size), coefficients, covariance)
    value = precision * (observed**2).sum() / 2 + log_density(observed, covariance, precision)
    return require_valid(jnp.where(heap.num_leaves(tree) > size, jnp.nan, value))


def first_nodes(mask: Bool[Array, " nodes"], size: int) -> Int[Array, " size"]:
    """The indices that are set, in order, then -1."""
    return jnp.flatnonzero(mask, size=size, fill_value=-1)


def restrict(
    nodes: Int[Array, " max_leaves"], coefficients: Float[Array, " nodes"], covariance: Matrix
) -> tuple[Float[Array, " max_leaves"], Matrix]:
    """The coefficients of ``nodes``, and their covariance, with zeros for the padding."""
    used = nodes >= 0
    return jnp.where(used, coefficients[nodes], 0), jnp.where(jnp.outer(used, used), covariance, 0)


def log_density(
    observed: Float[Array, " max_leaves"], covariance: Matrix, precision: Any
) -> Float[Array, ""]:
    """The log marginal density of noisy coefficients, over that of the noise at zero."""
    root = jnp.linalg.cholesky(jnp.eye(len(observed)) + precision * covariance)
    whitened = jax.scipy.linalg.solve_triangular(root, observed, lower=True)
    return -jnp.log(jnp.diag(root)).sum() - precision * (whitened**2).sum() / 2


def require_valid(value: Array) -> Array:
    """For what was computed from a ``log_density``, which a bad covariance makes NaN."""
    message = "covariance must be positive semi-definite, and have room for the tree's leaves."
    return eqx.error_if(value, jnp.isnan(value).any(), message)


def _checked(mask: Mask, max_leaves: int | None) -> tuple[Bool[Array, " nodes"], int]:
    tree = jnp.asarray(mask, bool)
    size = len(tree) if max_leaves is None else max_leaves
    if tree.ndim != 1 or not 1 <= size <= MOST_LEAVES:
        raise ValueError(f"Give one tree, and a max_leaves from 1 to {MOST_LEAVES:,}.")
    heap.depth_of(tree)
    require(
        heap.is_tree(tree), np.all, "tree must hold slot 0 and the parent of each of its nodes."
    )
    message = f"The tree has more than max_leaves = {size} leaves. Raise max_leaves."
    require(heap.num_leaves(tree), lambda count: count <= size, message)
    return tree, size
