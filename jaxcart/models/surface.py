"""The default model in a few dimensions: planar leaves, chosen axes and pooled shifted grids."""

import dataclasses
import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.bands.band import Band, Promise
from jaxcart.bands.pooled import multiplier
from jaxcart.checks import require
from jaxcart.data.units import capped, location_and_scale
from jaxcart.designs.points import PerPoint, Points
from jaxcart.leaves.planar import PlanarLeaf
from jaxcart.models.lattice import LatticeModel
from jaxcart.models.surface_detail import Detail, faint_detail
from jaxcart.models.surface_noise import LEAST_NOISE, fit_with_noise
from jaxcart.models.surface_outliers import Surroundings, spike_variance
from jaxcart.posteriors.boxes import BoxPosterior, BoxTrees
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees.graph import LevelPrior
from jaxcart.trees.hyperparameter import as_leaf
from jaxcart.trees.lattice import Lattice
from jaxcart.trees.priors import GaltonWatson

# Scales are in units of the sd of y.
_LEAF = PlanarLeaf(height_scale=1.0, rise_scales=(0.0, 0.3, 2.0))
# The band allows for features too weak to show with this share of the typical variance of f.
_ALLOWANCE = 0.5


class SurfacePosterior(Posterior):
    """The pooled trees' f plus its faint detail, in the units of the data."""

    trees: BoxPosterior
    detail: Detail
    noise_variance: Float[Array, "*bins"]  # for a point of weight ``unit_weight``
    unit_weight: Float[Array, ""]
    noise_dof: Float[Array, ""]
    leverage: Float[Array, ""]  # the mean variance of f over that of the noise
    loc: Float[Array, ""]
    scale: Float[Array, ""]
    has_measured_band: bool = eqx.field(static=True)

    def at(self, points: Points) -> "SurfacePosterior":
        """The same posterior at other points of the same lattice."""
        return dataclasses.replace(self, trees=self.trees.at(points))

    @jax.jit
    def mean(self) -> Float[Array, "*points"]:
        mean = self.trees.moments()[0] + self.trees.points.read(self.detail.mean)
        return self.loc + self._restore(mean)

    @jax.jit
    def sd(self) -> Float[Array, "*points"]:
        return self._restore(jnp.sqrt(self._variance()))

    @jax.jit
    def noise_scale(self) -> Float[Array, "*points"]:
        """The sd of the noise in an observation of weight 1 at each point, given or estimated."""
        variance = self.trees.points.read(self.noise_variance)
        return self._restore(jnp.sqrt(variance * self.unit_weight))

    @functools.partial(jax.jit, static_argnums=2)
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples *points"]:
        points = self.trees.points

        def extras(key: PRNGKeyArray) -> Array:
            detail_key, doubt_key = jax.random.split(key)
            doubt = jnp.sqrt(points.doubt) * jax.random.normal(doubt_key)
            return self._restore(points.read(self.detail.sample(detail_key)) + doubt)

        tree_key, key = jax.random.split(rng_key)
        draws = self.loc + self.scale * self.trees.sample(tree_key, num_samples)
        return draws + jax.lax.map(extras, jax.random.split(key, num_samples))

    @jax.jit
    def _half_width(self, level: float) -> Float[Array, "*points"]:
        count = jnp.maximum((self.trees.data.weight > 0).sum(), 16).astype(self.scale.dtype)
        z = multiplier(level, count, self.noise_dof)
        floor = _ALLOWANCE * self.leverage * self.trees.points.read(self.noise_variance)
        return self._restore(z * jnp.sqrt(self._variance() + floor))

    def default_band(self, level: float) -> Band | None:
        if not self.has_measured_band:
            return None
        center, half = self.mean(), self._half_width(level)
        return Band(center - half, center, center + half, level, "band", Promise.MEASURED)

    def _variance(self) -> PerPoint:
        points = self.trees.points
        return self.trees.moments()[1] + points.read(self.detail.variance) + points.doubt

    def _restore(self, values: PerPoint) -> Float[Array, "*points"]:
        return (self.scale * values).reshape(self.trees.points.shape)


class SurfaceCART(LatticeModel):
    """Trees that halve one axis at a time, with planes in their leaves, pooled over shifted grids.

    Each grid's posterior is exact. Their equal-weight pool shows the bias that a single grid
    hides, and gives a band that is measured to cover. The priors follow the scale of y.

    Args:
        split_probability: the prior probability that a node splits, at any level.
        num_shifts: the number of grids along each axis, a power of two. All their combinations
            are pooled. The default is 8 in one or two dimensions, 4 in three, and 2 beyond.
        max_depth: an axis has at most 2^max_depth bins.

    There is a default band in two and three dimensions, unless ``num_shifts`` is lowered or
    ``max_depth`` merges points.
    """

    split_probability: Any = eqx.field(default=0.5, converter=as_leaf)
    num_shifts: int | None = eqx.field(default=None, static=True)
    max_depth: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        message = "split_probability must lie between 0 and 1."
        require(self.split_probability, lambda v: (v > 0) & (v < 1), message)
        if self.num_shifts not in (None, 1, 2, 4, 8, 16, 32):
            raise ValueError(f"num_shifts must be 1, 2, 4, 8, 16 or 32. Got {self.num_shifts}.")

    def lattice(self, bins: tuple[int, ...]) -> Lattice:
        return Lattice(bins, int(self.num_shifts or _default_shifts(len(bins))), "one")

    def posterior(
        self,
        y: Float[ArrayLike, "*grid"],
        noise_scale: Float[ArrayLike, ""] | None = None,
        *,
        weights: Float[ArrayLike, "*grid"] | None = None,
    ) -> SurfacePosterior:
        """The posterior of f, given y = f + noise of sd ``noise_scale / sqrt(weights)``.

        ``y`` has any shape, and a pixel of weight 0 is missing. Without ``noise_scale`` the noise
        is estimated, and may vary. It is pure under ``jit`` and ``vmap``.
        """
        return self._on_grid(y, noise_scale, weights)

    @jax.jit
    def condition(
        self, points: Points, y: PerPoint, weights: PerPoint, noise_scale: Any
    ) -> SurfacePosterior:
        # To estimate the noise, the points must list their neighbours, and run along strips.
        unit_weight = capped(weights).sum() / (weights > 0).sum().astype(y.dtype)
        weights = weights / unit_weight
        if noise_scale is None:
            around = Surroundings.of(points, y, weights)
            loc, scale = location_and_scale(y - around.wild_part(), weights)
        else:
            noise_scale = noise_scale / jnp.sqrt(unit_weight)
            loc, scale = location_and_scale(y, weights)
            scale = jnp.maximum(scale, noise_scale)
        scale = jnp.where(scale > 0, scale, 1)
        y = jnp.where(weights > 0, (y - loc) / scale, 0)

        lattice = self.lattice(points.bins)
        prior = LevelPrior.of(GaltonWatson(alpha=self.split_probability, beta=0), 1, len(y))
        prior = jax.tree.map(lambda p: p.repeat(lattice.depth + 1), prior)
        model = BoxTrees(lattice, prior, jax.tree.map(jnp.asarray, _LEAF), borrow=True)
        if noise_scale is None:
            around = jax.tree.map(lambda length: length / scale, around)
            trees, variance, dof, trust, values = fit_with_noise(model, points, y, weights, around)
        else:
            variance = jnp.full(points.bins, jnp.maximum(noise_scale / scale, LEAST_NOISE) ** 2)
            trees = model.condition(points, y, weights / points.read(variance))
            dof, trust, values = jnp.array(jnp.inf), jnp.ones_like(y), y

        precision = trust * weights / points.read(variance)
        mean, spread = trees.moments()
        detail = faint_detail(points, values - mean, precision, spread)
        spikes = spike_variance(points, y - mean, weights, trust)
        detail = detail._replace(variance=detail.variance + spikes)
        leverage = (precision * spread).sum() / capped(weights).sum()
        fields = trees, detail, variance, unit_weight, dof, leverage, loc, scale
        return SurfacePosterior(*fields, self._has_measured_band(points))

    def _has_measured_band(self, points: Points) -> bool:
        """Fewer grids hide some of the bias, and bins that ``max_depth`` has merged hide more."""
        ndim = len(points.bins)
        at_limit = self.max_depth is not None and max(points.bins) > 2 ** (self.max_depth - 1)
        merged = at_limit and math.prod(points.bins) < len(points.bin)
        enough = self.lattice(points.bins).num_shifts >= _default_shifts(ndim)
        return ndim in (2, 3) and enough and not merged


def _default_shifts(ndim: int) -> int:
    return 2 ** min(max(5 - ndim, 1), 3)
