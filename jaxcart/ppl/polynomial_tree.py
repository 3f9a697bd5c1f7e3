"""The tree term for one covariate: dyadic splits in rank, and a polynomial in each leaf."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.data.working import WorkingData
from jaxcart.designs.partition import Partition, Ranks
from jaxcart.leaves.polynomial import PolynomialLeaf, PolynomialPosterior, Triangle
from jaxcart.pools.pooled_trees import PooledTrees
from jaxcart.ppl import packing
from jaxcart.ppl.density import Density
from jaxcart.ppl.exact_tree import Conjugate, ExactTree
from jaxcart.ppl.redraw import Target
from jaxcart.ppl.term import Effort, Tree, TreeTerm
from jaxcart.trees import heap
from jaxcart.trees.priors import GaltonWatson, SemiDense, SplitPrior

# A split that the prior forces gets these log odds, since infinities would meet in the gains.
_CERTAIN = 80.0
_MOST_DEGREE = 3


class PolynomialTree(TreeTerm):
    """The default tree term in one covariate: a constant, a line or a parabola in each leaf.

    Cells are halved by the rank of the partition's points. A leaf's coefficients on the Legendre
    polynomials are Gaussian, with sds that halve with the degree, such that f² averages
    the square of ``scale`` over the leaf. Any hyperparameter of the tree prior may be a
    sampled value.

    Args:
        tree_prior: ``GaltonWatson`` or ``Exponential``, or ``SemiDense`` around one. By default
            every node splits with probability ½.
        max_degree: a leaf's degree is uniform up to this, and 0 gives step functions. A degree
            j ≥ 1 needs j + 2 points in the leaf.
        max_depth: no tree is deeper than this.
    """

    tree_prior: SplitPrior | SemiDense = eqx.field(
        default_factory=lambda: GaltonWatson(alpha=0.5, beta=0.0)
    )
    max_degree: int = eqx.field(default=2, static=True)
    max_depth: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        inner = self.tree_prior.prior if isinstance(self.tree_prior, SemiDense) else self.tree_prior
        if not isinstance(inner, SplitPrior):
            raise TypeError(
                "tree_prior must split nodes independently, as GaltonWatson and Exponential do. "
                f"Got {self.tree_prior!r}."
            )
        if not isinstance(self.max_degree, int) or not 0 <= self.max_degree <= _MOST_DEGREE:
            raise ValueError(f"max_degree must be 0, 1, 2 or 3. Got {self.max_degree}.")
        depth = self.max_depth
        if depth is not None and not (isinstance(depth, int | np.integer) and depth >= 0):
            raise ValueError(f"max_depth must be a whole number, at least 0. Got {depth}.")

    def sample(self, rng_key: PRNGKeyArray, partition: Partition, scale: Scalar) -> Tree:
        split_key, degree_key, noise_key = jax.random.split(rng_key, 3)
        (size,) = partition.sizes
        log_odds = self._split_log_odds(size)[packing.node_heights(size)]
        heights = packing.grow(jax.random.bernoulli(split_key, jax.nn.sigmoid(log_odds)))
        choices = self._num_degrees(packing.cell_sizes(heights))
        degree = jax.random.randint(degree_key, (size,), 0, choices)
        normal = jax.random.normal(noise_key, (self.max_degree + 1, size))
        return self._from_normal(heights, normal * (self._powers <= degree), scale)

    def log_prob(self, tree: Tree, partition: Partition, scale: Scalar) -> Scalar:
        (size,), heights = partition.sizes, packing.heights_of(tree)
        log_odds, leaf_sizes = self._split_log_odds(size), packing.cell_sizes(heights)
        # Each leaf stops, and each but the first lies just right of one split.
        stop = jax.nn.log_sigmoid(-log_odds)[heights]
        split = jax.nn.log_sigmoid(log_odds).at[0].set(0)[packing.node_heights(size)]

        monomials = jnp.stack(packing.unpack(tree, self.max_degree))
        degree = (self._powers * (monomials != 0)).max(axis=0)
        densities = jax.scipy.stats.norm.logpdf(
            _transform(np.linalg.inv(self._legendre), monomials),
            scale=scale * self.relative_scales(leaf_sizes, size),
        )
        leaf = densities.sum(axis=0, where=self._powers <= degree)
        leaf -= jnp.log(self._num_degrees(leaf_sizes).astype(leaf.dtype))
        return (stop + split + leaf).sum(where=packing.starts_cell(heights))

    def evaluate(self, tree: Tree, partition: Partition, ranks: Ranks) -> Float[Array, " rows"]:
        return (
            packing.at_sites(tree, partition.sites, self.max_degree)
            .at[ranks[:, 0]]
            .get(mode="fill")
        )

    def shift(self, tree: Tree, amount: Scalar) -> Tree:
        return jnp.stack(
            [tree[0], tree[1] + amount * packing.starts_cell(packing.heights_of(tree))]
        )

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
        def condition(data: WorkingData) -> ExactTree:
            return ExactTree.of(self.pool(data, partition, scale, 1), partition.sizes[0])

        at_sites = functools.partial(
            packing.at_sites, sites=partition.sites, max_degree=self.max_degree
        )

        def standardized(heights: packing.Heights, slots: Array) -> Tree:
            normal = packing.unpack(jnp.stack([heights, slots]), self.max_degree)
            return self._from_normal(heights, jnp.stack(normal), scale)

        prior = Conjugate(condition, at_sites, standardized, self.max_degree)
        return Target(prior, likelihood.through(ranks[:, 0]), scale).update(rng_key, tree, effort)

    def pool(
        self, data: WorkingData, partition: Partition, scale: Scalar, num_grids: int
    ) -> PooledTrees:
        """The exact posteriors on shifted grids, given Gaussian data at the partition's points."""
        (size,), sites = partition.sizes, jax.tree.map(jnp.asarray, partition.sites)
        ones = (1.0,) * (self.max_degree + 1)
        leaf = _SizedLeaf(ones, ones, prior=self, scale=scale, size=size)
        y, precision = (jnp.pad(values, (0, sites.capacity - size)) for values in data[:2])
        log_odds = self._split_log_odds(size)
        # A shifted grid has a level above the root, which takes the root's odds.
        num_heights = sites.capacity.bit_length() + (num_grids > 1)
        log_odds = jnp.pad(log_odds, (0, num_heights - len(log_odds)), mode="edge")
        return PooledTrees(leaf, y, precision, sites, log_odds, num_grids)

    def relative_scales(self, leaf_sizes: Array, size: int) -> Float[Array, "degrees cells"]:
        """The sd of each coefficient over ``scale``, in leaves that hold so many of all sites."""
        chance_present = jnp.maximum(1 - self._powers / self._num_degrees(leaf_sizes), 0)
        return jax.lax.rsqrt((chance_present * 0.25**self._powers).sum(axis=0)) * 0.5**self._powers

    def _from_normal(
        self, heights: packing.Heights, normal: Float[Array, "degrees sites"], scale: Scalar
    ) -> Tree:
        scales = scale * self.relative_scales(packing.cell_sizes(heights), len(heights))
        return packing.pack(heights, tuple(_transform(self._legendre, scales * normal)))

    def _num_degrees(self, leaf_sizes: Array) -> Array:
        return jnp.clip(leaf_sizes - 1, 1, self.max_degree + 1)

    @property
    def _powers(self) -> Int[np.ndarray, "degrees 1"]:
        return np.arange(self.max_degree + 1)[:, None]

    @property
    def _legendre(self) -> Float[np.ndarray, "powers degrees"]:
        """The orthonormal Legendre polynomials, one to a column."""
        scaled = np.diag(np.sqrt(2 * np.arange(self.max_degree + 1) + 1))
        columns = [np.polynomial.legendre.leg2poly(row) for row in scaled]
        return np.stack([np.pad(c, (0, len(scaled) - len(c))) for c in columns], axis=1)

    def _split_log_odds(self, size: int) -> Float[Array, " heights"]:
        depth = heap.depth_for(size)
        allowed = depth if self.max_depth is None else min(depth, int(self.max_depth))
        log_split, log_stop = self.tree_prior.log_probabilities(max(allowed, 1), size)
        by_level = jnp.minimum(log_split - log_stop, _CERTAIN)[:allowed]
        return jnp.pad(by_level[::-1], (depth + 1 - allowed, 0), constant_values=-jnp.inf)


class _SizedLeaf(PolynomialLeaf):
    """Polynomial leaves whose prior sds depend on the size of the cell."""

    prior: PolynomialTree = eqx.field(kw_only=True)
    scale: Scalar = eqx.field(kw_only=True)
    size: int = eqx.field(kw_only=True, static=True)

    def condition(self, statistics: Triangle, num_sites: Array) -> PolynomialPosterior:
        scales = self.scale * self.prior.relative_scales(num_sites, self.size)
        return PolynomialLeaf(scales, self.degree_weights).condition(statistics, num_sites)


def _transform(matrix: np.ndarray, coefficients: Float[Array, "degrees cells"]) -> Array:
    return (jnp.asarray(matrix)[:, :, None] * coefficients).sum(axis=1)
