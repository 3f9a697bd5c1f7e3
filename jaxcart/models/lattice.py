"""Exact models in a few dimensions: the tensor tree, and trees that choose their split axes."""

import abc
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart.coefficients.heights import GPrior
from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.data.traced import read_grid_values, require_depth
from jaxcart.designs.frame import Frame
from jaxcart.designs.points import Points, pixels_per_bin
from jaxcart.leaves.planar import HeightLeaf, require_product_priors
from jaxcart.models.model import ExactModel
from jaxcart.posteriors.boxes import BoxPosterior, BoxTrees
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees.graph import LevelPrior
from jaxcart.trees.lattice import Directions, Lattice
from jaxcart.trees.priors import GaltonWatson, SplitPrior

MOST_AXES = 5
MOST_BOXES = 2**27


class LatticeModel(ExactModel):
    """Trees of dyadic boxes, summed out exactly, for an array or for scattered points."""

    max_depth: eqx.AbstractVar[int | None]

    def __check_init__(self) -> None:
        require_depth(self.max_depth)

    @abc.abstractmethod
    def lattice(self, bins: tuple[int, ...]) -> Lattice:
        """The boxes that the trees are made of."""

    @abc.abstractmethod
    def condition(
        self,
        points: Points,
        y: Float[Array, " points"],
        weights: Float[Array, " points"],
        noise_scale: Any,
    ) -> Any:
        """The posterior at the points, which ``.at`` moves to others. ``jit`` can trace it."""

    def at_points(self, x: Float[ArrayLike, "n d"]) -> "Scattered":
        """This model for values at fixed points, with a ``posterior`` that ``jit`` can trace."""
        sites = np.asarray(x, np.float64).T
        if sites.ndim != 2 or not sites.size or not np.isfinite(sites).all():
            raise ValueError(f"x must be finite, with shape (n, d). Got shape {np.shape(x)}.")
        frame = Frame.of_sites(sites, self.max_depth)
        self.require_room(frame.bins)
        order = frame.neighbours_together(sites)
        ordered = frame.points(sites[:, order]).among(frame.nearest(sites[:, order], len(order)))
        return Scattered(self, frame.points(sites), ordered, jnp.asarray(order))

    def require_room(self, bins: tuple[int, ...]) -> None:
        """Refuse a lattice that would not fit in memory, before anything is built."""
        if not 1 <= len(bins) <= MOST_AXES or 0 in bins:
            raise ValueError(f"The data must have 1 to {MOST_AXES} axes, none empty. Got {bins}.")
        if math.prod(bins) > MOST_BOXES or math.prod(self.lattice(bins).shape) > MOST_BOXES:
            raise ValueError(
                f"A lattice of {' x '.join(map(str, bins))} bins has more than {MOST_BOXES:,} "
                "boxes. Lower max_depth or num_shifts, or fit the data in pieces."
            )

    def _on_grid(self, y: ArrayLike, noise_scale: Any, weights: ArrayLike | None) -> Any:
        self.require_room(tuple(-(-n // pixels_per_bin(n, self.max_depth)) for n in np.shape(y)))
        return self._condition_on_grid(*read_grid_values(y, noise_scale, weights), noise_scale)

    @jax.jit
    def _condition_on_grid(self, y: Array, weights: Array, noise_scale: Any) -> Posterior:
        points = Points.on_grid(y.shape, self.max_depth)
        return self.condition(points, y.ravel(), weights.ravel(), noise_scale)


class Scattered(ExactModel):
    """A lattice model whose data lie at given points. ``LatticeModel.at_points`` makes one."""

    model: LatticeModel
    points: Points
    ordered_points: Points
    order: Int[Array, " n"]

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""] | None = None,
        *,
        weights: Float[ArrayLike, " n"] | None = None,
    ) -> Posterior:
        """The posterior at the points, with noise of sd ``noise_scale / sqrt(weights)``."""
        if np.shape(y) != self.points.shape:
            raise ValueError(f"y must have shape {self.points.shape}. Got {np.shape(y)}.")
        y, weights = (values[self.order] for values in read_grid_values(y, noise_scale, weights))
        return self.model.condition(self.ordered_points, y, weights, noise_scale).at(self.points)


class _OneGrid(LatticeModel):
    """One dyadic grid with constant leaves, as in the paper: the data are not centred or scaled."""

    tree_prior: SplitPrior = eqx.field(default_factory=GaltonWatson)
    coefficient_prior: IndependentPrior | GPrior = eqx.field(default_factory=IndependentPrior)
    max_depth: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        require_product_priors(self.tree_prior, self.coefficient_prior)

    def posterior(
        self,
        y: Float[ArrayLike, "*grid"],
        noise_scale: Float[ArrayLike, ""],
        *,
        weights: Float[ArrayLike, "*grid"] | None = None,
    ) -> BoxPosterior:
        """The posterior of f on the unit cube, with noise of sd ``noise_scale / sqrt(weights)``.

        ``y`` has any shape. The dyadic grid starts at its first corner and is clipped at the far
        sides. A pixel of weight 0 is missing.
        """
        return self._on_grid(y, noise_scale, weights)

    @jax.jit
    def condition(self, points: Points, y: Array, weights: Array, noise_scale: Any) -> BoxPosterior:
        if noise_scale is None:
            raise ValueError(f"{type(self).__name__} needs noise_scale. To estimate it, call fit.")
        lattice, n = self.lattice(points.bins), math.prod(points.shape)
        prior = LevelPrior.of(self.tree_prior, lattice.depth, n)
        trees = BoxTrees(lattice, prior, HeightLeaf(self.coefficient_prior, n))
        return trees.condition(points, y, weights / noise_scale**2)


class TensorCART(_OneGrid):
    """The tensor tree of section 7.4: a node splits into 2^d boxes, with all 2^d - 1 wavelets.

    Args:
        tree_prior: gives the probability that a node of each level splits.
        coefficient_prior: ``IndependentPrior`` with a single scale, or ``GPrior``.
        max_depth: the most times that an axis is halved.
        random_directions: the paper's second variant. A node that splits halves a random
            non-empty set of axes, each set as likely.
    """

    random_directions: bool = eqx.field(default=False, static=True)

    def lattice(self, bins: tuple[int, ...]) -> Lattice:
        directions: Directions = "any" if self.random_directions else "all"
        return Lattice(bins, 1, directions)


class AxisCART(_OneGrid):
    """A binary tree in which each node halves one axis, chosen uniformly: anisotropic Haar.

    Args:
        tree_prior: gives the probability that a node of each level splits.
        coefficient_prior: ``IndependentPrior`` with a single scale, or ``GPrior``.
        max_depth: the most times that an axis is halved.
    """

    def lattice(self, bins: tuple[int, ...]) -> Lattice:
        return Lattice(bins, 1, "one")
