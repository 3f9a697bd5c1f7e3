"""The tree term for one covariate, with a polynomial in each leaf."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.bases.polynomials import Polynomial
from jaxcart.data.working import WorkingData
from jaxcart.designs.partition import Partition, Ranks
from jaxcart.leaves.polynomial import PolynomialLeaf, PolynomialPosterior, Triangle
from jaxcart.ppl import packing
from jaxcart.ppl.density import Density
from jaxcart.ppl.packing import Cells
from jaxcart.ppl.redraw import Target
from jaxcart.ppl.shapes.halves import CERTAIN, Halves, by_height
from jaxcart.ppl.shapes.runs import Runs
from jaxcart.ppl.shapes.shapes import Conjugate, Exact, LeafData, Shapes
from jaxcart.ppl.shapes.sized import SizedHalves
from jaxcart.ppl.term import Effort, Tree, TreeTerm
from jaxcart.trees import heap
from jaxcart.trees.priors import GaltonWatson, SemiDense, SplitPrior, TreePrior
from jaxcart.trees.sized import ConditionallyUniform

_MOST_DEGREE = 3


class PolynomialTree(TreeTerm):
    """The default tree term in one covariate: a constant, a line or a parabola in each leaf.

    By default a cut is equally likely between any two of the partition's points. Given a
    ``tree_prior`` or a ``max_depth``, cells are halved by rank as in the paper. A leaf's
    coefficients on the Legendre polynomials are Gaussian, with sds that halve with the degree, such
    that f² averages the square of ``scale`` over the leaf.

    Args:
        tree_prior: ``GaltonWatson``, ``Exponential`` or ``ConditionallyUniform``, or ``SemiDense``
            around one. Its hyperparameters may be sampled values.
        max_degree: a leaf's degree is uniform up to this, and 0 gives step functions. A degree
            j ≥ 1 needs j + 2 points in the leaf.
        max_depth: no tree is deeper than this. Without a ``tree_prior``, each node above that depth
            splits with probability ½.
    """

    tree_prior: TreePrior | None = None
    max_degree: int = eqx.field(default=2, static=True)
    max_depth: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self._inner_prior, SplitPrior | ConditionallyUniform | None):
            raise TypeError(
                "tree_prior must be GaltonWatson, Exponential or ConditionallyUniform, or "
                f"SemiDense around one. Got {self.tree_prior!r}."
            )
        if not isinstance(self.max_degree, int) or not 0 <= self.max_degree <= _MOST_DEGREE:
            raise ValueError(f"max_degree must be 0, 1, 2 or 3. Got {self.max_degree}.")
        depth = self.max_depth
        if depth is not None and not (isinstance(depth, int | np.integer) and depth >= 0):
            raise ValueError(f"max_depth must be a whole number, at least 0. Got {depth}.")

    @property
    def has_pool(self) -> bool:
        return not isinstance(self._inner_prior, ConditionallyUniform)

    def shapes(self, partition: Partition) -> Shapes:
        if self.tree_prior is None and self.max_depth is None:
            return Runs(partition.sizes[0])
        return self.halves(partition)

    def halves(self, partition: Partition) -> Halves:
        """The prior, or for the default one the trees that its band is pooled from."""
        (size,), inner = partition.sizes, self._inner_prior
        prior: Any = self.tree_prior or GaltonWatson(alpha=0.5, beta=0.0)
        depth = heap.depth_for(size)
        depth = depth if self.max_depth is None else min(depth, int(self.max_depth))
        if isinstance(inner, ConditionallyUniform):
            dense = 0 if prior is inner else prior.num_dense(depth, size)
            return SizedHalves.of(inner, size, depth, dense)
        log_split, log_stop = prior.log_probabilities(max(depth, 1), size)
        return Halves(size, by_height(jnp.minimum(log_split - log_stop, CERTAIN)[:depth], size))

    def sample(self, rng_key: PRNGKeyArray, partition: Partition, scale: Scalar) -> Tree:
        split_key, degree_key, noise_key = jax.random.split(rng_key, 3)
        (size,), leaves = partition.sizes, self.shapes(partition).sample(split_key)
        degree = jax.random.randint(degree_key, (size,), 0, self._num_degrees(leaves.sizes))
        normal = jax.random.normal(noise_key, (self.max_degree + 1, size))
        return self._from_normal(leaves, normal * (self._powers <= degree), scale)

    def log_prob(self, tree: Tree, partition: Partition, scale: Scalar) -> Scalar:
        (size,), leaves = partition.sizes, Cells.of(tree)
        monomials = packing.unpack(tree, self.max_degree)
        coefficients = _transform(np.linalg.inv(self._legendre), monomials)
        scales = scale * self.relative_scales(leaves.sizes, size)
        leaf, is_present = jnp.zeros(size), jnp.zeros(size, bool)
        for j in reversed(range(self.max_degree + 1)):
            is_present |= (j == 0) | (monomials[j] != 0)
            leaf += jnp.where(is_present, norm.logpdf(coefficients[j], scale=scales[j]), 0)
        leaf -= jnp.log(self._num_degrees(leaves.sizes).astype(leaf.dtype))
        return self.shapes(partition).log_prob(leaves) + leaf.sum(where=leaves.starts)

    def evaluate(self, tree: Tree, partition: Partition, ranks: Ranks) -> Float[Array, " rows"]:
        return (
            packing.at_sites(tree, partition.sites, self.max_degree)
            .at[ranks[:, 0]]
            .get(mode="fill")
        )

    def shift(self, tree: Tree, amount: Scalar) -> Tree:
        return jnp.stack([tree[0], tree[1] + amount * Cells.of(tree).starts])

    def update(
        self,
        rng_key: PRNGKeyArray,
        tree: Tree,
        partition: Partition,
        scale: Scalar,
        ranks: Ranks,
        likelihood: Density,
        effort: Effort,
    ) -> tuple[Tree, Scalar]:
        def move(rng_key: PRNGKeyArray, shapes: Shapes) -> tuple[Tree, Scalar]:
            prior = self._conjugate(partition, scale, shapes)
            target = Target(prior, likelihood.through(ranks[:, 0]), scale)
            return target.update(rng_key, tree, effort)

        return self.shapes(partition).update(rng_key, tree, move, effort.settling)

    def leaf_data(self, data: WorkingData, partition: Partition, scale: Scalar) -> LeafData:
        """From Gaussian data at the partition's points."""
        (size,), sites = partition.sizes, jax.tree.map(jnp.asarray, partition.sites)
        ones = (1.0,) * (self.max_degree + 1)
        leaf = _ScaledLeaf(ones, ones, prior=self, scale=scale, size=size)
        y, precision = (jnp.pad(values, (0, sites.capacity - size)) for values in data[:2])
        return LeafData(leaf, y, precision, sites)

    def relative_scales(self, leaf_sizes: Array, size: int) -> Float[Array, "degrees cells"]:
        """The sd of each coefficient over ``scale``, in leaves that hold so many of all sites."""
        powers, num_degrees = self._powers, self._num_degrees(leaf_sizes)
        mean_square = sum(jnp.maximum(1 - j / num_degrees, 0) * 0.25**j for j in powers[:, 0])
        return jax.lax.rsqrt(mean_square) * 0.5**powers

    def _conjugate(self, partition: Partition, scale: Scalar, shapes: Shapes) -> Conjugate:
        def condition(data: WorkingData) -> Exact:
            return shapes.condition(self.leaf_data(data, partition, scale))

        def at_sites(tree: Tree) -> Array:
            return packing.at_sites(tree, partition.sites, self.max_degree)

        def standardized(leaves: Cells, slots: Array) -> Tree:
            normal = packing.unpack(packing.with_slots(leaves, slots), self.max_degree)
            return self._from_normal(leaves, jnp.stack(normal), scale)

        return Conjugate(shapes, condition, at_sites, standardized, self.max_degree)

    def _from_normal(
        self, leaves: Cells, normal: Float[Array, "degrees sites"], scale: Scalar
    ) -> Tree:
        scales = scale * self.relative_scales(leaves.sizes, normal.shape[1])
        return packing.pack(leaves, _transform(self._legendre, scales * normal))

    def _num_degrees(self, leaf_sizes: Array) -> Array:
        return jnp.clip(leaf_sizes - 1, 1, self.max_degree + 1)

    @property
    def _inner_prior(self) -> TreePrior | None:
        return self.tree_prior.prior if isinstance(self.tree_prior, SemiDense) else self.tree_prior

    @property
    def _powers(self) -> Int[np.ndarray, "degrees 1"]:
        return np.arange(self.max_degree + 1)[:, None]

    @property
    def _legendre(self) -> Float[np.ndarray, "powers degrees"]:
        """The orthonormal Legendre polynomials, one to a column."""
        scaled = np.diag(np.sqrt(2 * np.arange(self.max_degree + 1) + 1))
        columns = [np.polynomial.legendre.leg2poly(row) for row in scaled]
        return np.stack([np.pad(c, (0, len(scaled) - len(c))) for c in columns], axis=1)


class _ScaledLeaf(PolynomialLeaf):
    """Polynomial leaves whose prior sds depend on the size of the cell."""

    prior: PolynomialTree = eqx.field(kw_only=True)
    scale: Scalar = eqx.field(kw_only=True)
    size: int = eqx.field(kw_only=True, static=True)

    def condition(self, statistics: Triangle, num_sites: Array) -> PolynomialPosterior:
        scales = self.scale * self.prior.relative_scales(num_sites, self.size)
        return PolynomialLeaf(scales, self.degree_weights).condition(statistics, num_sites)


def _transform(matrix: np.ndarray, coefficients: Any) -> Polynomial:
    """Term by term, as XLA is slow to sum over so short an axis."""
    return tuple(
        sum(map(jnp.multiply, row.tolist(), coefficients, strict=True), jnp.zeros(()))
        for row in matrix
    )
