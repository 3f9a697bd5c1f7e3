"""Exact models in a few dimensions: the tensor tree, and trees that choose their split axes."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.coefficients.heights import GPrior
from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.data.traced import read_grid_values
from jaxcart.data.working import WorkingData
from jaxcart.designs.frame import Frame
from jaxcart.designs.mesh import Mesh
from jaxcart.designs.points import Points
from jaxcart.engine.model import Model
from jaxcart.leaves.planar import HeightLeaf, require_product_priors
from jaxcart.models.surface import BoxModel, SurfaceCART
from jaxcart.pools.boxes import BoxPosterior, BoxTrees
from jaxcart.trees.graph import LevelPrior
from jaxcart.trees.lattice import Directions, Lattice
from jaxcart.trees.priors import GaltonWatson, SplitPrior


class _OneGrid(BoxModel):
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
        if noise_scale is None:
            raise ValueError(f"{type(self).__name__} needs noise_scale. To estimate it, call fit.")
        self.require_room(np.shape(y))
        y, weights = read_grid_values(y, noise_scale, weights)
        return self._on_pixels(y, weights / noise_scale**2)

    @property
    def pilot(self) -> Model:
        return SurfaceCART()

    def condition(
        self, design: Mesh, data: WorkingData, rng_key: PRNGKeyArray, previous: Any
    ) -> BoxPosterior:
        return self._at(design.points, data.y, data.precision)

    @jax.jit
    def _on_pixels(self, y: Array, precision: Array) -> BoxPosterior:
        points = Frame.of_pixels(y.shape, self.max_depth).pixels(y.shape)
        return self._at(dataclasses.replace(points, shape=y.shape), y.ravel(), precision.ravel())

    @jax.jit
    def _at(self, points: Points, y: Array, precision: Array) -> BoxPosterior:
        lattice, n = self.lattice(points.bins), math.prod(points.shape)
        prior = LevelPrior.of(self.tree_prior, lattice.depth, n)
        trees = BoxTrees(lattice, prior, HeightLeaf(self.coefficient_prior, n))
        return trees.condition(points, y, precision)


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
