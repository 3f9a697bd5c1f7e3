"""``TreeRegression``: Gaussian observations of a tree, with the tree summed out."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.distributions import constraints

from jaxcart.arrays import Scalar
from jaxcart.checks import require, require_positive
from jaxcart.data.working import WorkingData
from jaxcart.designs.partition import Partition, Ranks
from jaxcart.pools.pooled_trees import PooledTrees
from jaxcart.ppl.joint import JointDistribution
from jaxcart.ppl.polynomial_tree import PolynomialTree
from jaxcart.ppl.shapes.shapes import Draw, LeafData
from jaxcart.ppl.term_arguments import read_model, read_scale

Rows = Float[Array, " rows"]


class NoisyTree(eqx.Module):
    """y = loc + f + noise, where f has a tree prior."""

    term: Any  # a PolynomialTree, for any of the methods
    partition: Partition
    scale: Scalar
    ranks: Ranks
    loc: Rows
    noise_scale: Rows
    is_tied: bool = eqx.field(
        default=False, static=True
    )  # whether the noise is in truth correlated

    def at_sites(self, y: Rows) -> tuple[WorkingData, Scalar]:
        """The data averaged over tied rows, and the part of log p(y) that all trees share."""
        (size,), site, seen = self.partition.sizes, self.ranks[:, 0], ~jnp.isnan(y)
        residual = jnp.where(seen, y, 0) - self.loc
        weight = seen / self.noise_scale**2
        precision = jax.ops.segment_sum(weight, site, size)
        divisor = jnp.where(precision > 0, precision, 1).at[site].get(mode="fill")
        mean = jax.ops.segment_sum(weight / divisor * residual, site, size)
        within = jax.scipy.stats.norm.logpdf(residual, mean[site], self.noise_scale)
        return WorkingData(mean, precision), within.sum(where=seen)

    def pool(self, y: Rows, num_grids: int) -> PooledTrees:
        return self.term.halves(self.partition).pool(self._leaf_data(y), num_grids)

    def summed_out(self, y: Rows) -> tuple[Scalar, Draw]:
        return self.term.shapes(self.partition).summed_out(self._leaf_data(y))

    def _leaf_data(self, y: Rows) -> LeafData:
        return self.term.leaf_data(self.at_sites(y)[0], self.partition, self.scale)

    @jax.jit
    def log_prob(self, y: Rows) -> Scalar:
        return self.summed_out(y)[0] + self.at_sites(y)[1]

    @jax.jit
    def sample(self, rng_key: PRNGKeyArray) -> Rows:
        tree_key, noise_key = jax.random.split(rng_key)
        tree = self.term.sample(tree_key, self.partition, self.scale)
        f = self.term.evaluate(tree, self.partition, self.ranks)
        return self.loc + f + self.noise_scale * jax.random.normal(noise_key, f.shape, f.dtype)


class TreeRegression(JointDistribution):
    """The distribution of y = loc + f(x) + Gaussian noise, with the tree behind f summed out.

    Its log density is exact and differentiable, so plain ``NUTS`` and ``SVI`` infer everything
    else. ``TreeConditional`` then draws f and gives its band. ``Predictive`` cannot: it draws a new
    f from the prior. A NaN in y marks a missing row.

    Args:
        x: the covariate, in the form that the partition was built from.
        partition: the candidate cuts.
        loc: the model's other terms: one number, or one for each row.
        noise_scale: the sd of the noise: one number, or one for each row.
        scale: the prior sd of f, whose prior mean is 0.
        model: the prior on trees and leaves: ``PolynomialTree()`` unless given, or ``DyadicCART``.
    """

    support = constraints.real_vector
    pytree_data_fields = ("noisy_tree",)
    remedy = (
        "Sample TreeRegression outside it. Mark a missing y with NaN, and weight rows through "
        "noise_scale."
    )

    def __init__(
        self,
        x: Any,
        partition: Partition,
        loc: ArrayLike = 0.0,
        noise_scale: ArrayLike = 1.0,
        *,
        scale: ArrayLike = 1.0,
        model: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        term = read_model(model, partition)
        if not isinstance(term, PolynomialTree):
            raise TypeError(f"{type(term).__name__} cannot be summed out. Use sample_tree.")
        ranks = partition.locate(x)
        require(loc, np.isfinite, "loc must be finite.")
        require_positive(noise_scale, "noise_scale")
        rows = _per_row(loc, "loc", len(ranks)), _per_row(noise_scale, "noise_scale", len(ranks))
        self.noisy_tree = NoisyTree(term, partition, read_scale(scale), ranks, *rows)
        super().__init__((len(ranks),), validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, math.prod(sample_shape))
        return jax.vmap(lambda key: self.noisy_tree.sample(key))(keys).reshape(
            self.shape(sample_shape)
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        y = jnp.asarray(value, float)
        if y.shape[-1:] != self.event_shape:
            raise ValueError(f"y must have shape {self.event_shape}, as x has. Got {y.shape}.")
        require(y, lambda v: ~np.isinf(v), "y must be finite: use NaN for a missing value.")
        return jnp.vectorize(lambda y: self.noisy_tree.log_prob(y), signature="(n)->()")(y)

    @property
    def mean(self) -> Array:
        return self.noisy_tree.loc


def _per_row(values: ArrayLike, argument: str, num_rows: int) -> Rows:
    array = jnp.asarray(values, float)
    if array.shape not in ((), (1,), (num_rows,)):
        raise ValueError(
            f"{argument} must be one number or have shape ({num_rows},). Got {array.shape}."
        )
    return jnp.broadcast_to(array, num_rows)
