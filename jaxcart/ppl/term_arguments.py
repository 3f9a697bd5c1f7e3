"""Turns the arguments that every tree term takes into a prior that is ready to use."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxcart.arrays import Scalar
from jaxcart.bases.haar import Haar
from jaxcart.checks import require_positive
from jaxcart.coefficients.heights import GPrior
from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.designs.partition import Partition
from jaxcart.models.dyadic.cart import DyadicCART
from jaxcart.models.table.cart import TableCART
from jaxcart.models.table.forest import Forest
from jaxcart.ppl.forest_term import ForestTerm
from jaxcart.ppl.polynomial_tree import PolynomialTree
from jaxcart.ppl.table_tree import TableTree
from jaxcart.ppl.term import TreeTerm


class _PaperTree(PolynomialTree):
    """``DyadicCART`` over a partition's ranks, through its prior on leaf heights (16), (17)."""

    coefficient_prior: GPrior | IndependentPrior = eqx.field(kw_only=True)

    def relative_scales(self, leaf_sizes: Array, size: int) -> Float[Array, "degrees cells"]:
        prior = self.coefficient_prior
        if isinstance(prior, GPrior):
            variance = size if prior.g is None else prior.g
        else:
            variance = prior.scale**2 * size / jnp.maximum(leaf_sizes, 1)
        return jnp.broadcast_to(jnp.sqrt(variance), (1, len(leaf_sizes)))


def read_model(model: Any, partition: Partition) -> TreeTerm:
    """The term that ``model=`` stands for."""
    if not isinstance(partition, Partition):
        raise TypeError(f"partition must be Partition(x_train). Got {type(partition).__name__}.")
    if model is None:
        model = PolynomialTree() if len(partition.sizes) == 1 else TableCART()
    if isinstance(model, TableCART):
        model = TableTree(model)
    elif isinstance(model, Forest):
        model = ForestTerm(model)
    elif isinstance(model, DyadicCART):
        model = _from_paper(model)
    if not isinstance(model, TreeTerm):
        raise TypeError(
            f"model must be a tree term, such as PolynomialTree() or DyadicCART(). Got {model!r}."
        )
    if isinstance(model, PolynomialTree) and len(partition.sizes) > 1:
        raise ValueError(
            f"This model takes one covariate, and the partition has {len(partition.sizes)}. "
            "Use model=Forest(), or give each covariate a tree term of its own."
        )
    return model


def read_scale(scale: ArrayLike) -> Scalar:
    if jnp.ndim(scale):
        raise ValueError(f"scale must be one number. Got shape {jnp.shape(scale)}.")
    require_positive(scale, "scale")
    return jnp.asarray(scale, float)


def _from_paper(model: DyadicCART) -> PolynomialTree:
    prior = model.coefficient_prior
    one_scale = type(prior) is IndependentPrior and jnp.ndim(prior.scale) == 0
    if not (isinstance(model.basis, Haar) and (one_scale or isinstance(prior, GPrior))):
        raise ValueError(
            "As a tree term, DyadicCART needs the Haar basis with GPrior, or with "
            "IndependentPrior and a single scale: other priors are exact only with equal weights."
        )
    return _PaperTree(model.tree_prior, 0, model.max_depth, coefficient_prior=prior)  # type: ignore[arg-type]
