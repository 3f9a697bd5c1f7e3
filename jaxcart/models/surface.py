"""The default model in a few dimensions, and what all models of boxes share."""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from jaxcart.bands.band import Promise
from jaxcart.checks import require
from jaxcart.data.columns import Column
from jaxcart.data.traced import require_depth
from jaxcart.data.working import WorkingData
from jaxcart.designs.design import Layout, capacity_for
from jaxcart.designs.frame import Frame, pixels_per_bin
from jaxcart.designs.mesh import Mesh, image_layout, scattered_layout
from jaxcart.engine.bound import Bound
from jaxcart.engine.model import Model
from jaxcart.leaves.planar import PlanarLeaf
from jaxcart.pools.blend import Blend
from jaxcart.pools.boxes import BoxTrees
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees.graph import LevelPrior
from jaxcart.trees.hyperparameter import as_leaf
from jaxcart.trees.lattice import Lattice
from jaxcart.trees.priors import GaltonWatson

MOST_AXES = 5
MOST_BOXES = 2**27

# Scales are in units of the sd of y.
_LEAF = PlanarLeaf(height_scale=1.0, rise_scales=(0.0, 0.3, 2.0))


class BoxModel(Model):
    """Trees of dyadic boxes, summed out exactly, for an array or for scattered points."""

    fewest_rows: ClassVar[int] = 8

    max_depth: eqx.AbstractVar[int | None]

    def __check_init__(self) -> None:
        require_depth(self.max_depth)

    @abc.abstractmethod
    def lattice(self, bins: tuple[int, ...]) -> Lattice:
        """The boxes that the trees are made of."""

    def at_points(self, x: Float[ArrayLike, "n d"]) -> Bound:
        """This model for values at fixed points, with a ``posterior`` that ``jit`` can trace."""
        return Bound.at(self, x)

    def layout(
        self, columns: Sequence[Column], observed: np.ndarray, image_shape: tuple[int, ...] | None
    ) -> Layout:
        if any(column.categories for column in columns):
            raise ValueError(f"{type(self).__name__} needs numeric covariates. Leave model= out.")
        if image_shape is not None:
            self.require_room(image_shape)
            return image_layout(Frame.of_pixels(image_shape, self.max_depth), image_shape, observed)
        x = np.stack([column.values for column in columns])
        frame = Frame.of_points(x[:, observed], self.max_depth)
        self.require_room(frame.bins)
        # The paper's priors depend on n, so their points cannot be padded.
        capacity = capacity_for(int(observed.sum())) if self.is_own_pilot else len(observed)
        return scattered_layout(frame, x, observed, capacity)

    def require_room(self, shape: tuple[int, ...]) -> None:
        """Refuse a lattice that would not fit in memory, before anything is built."""
        if not 1 <= len(shape) <= MOST_AXES or 0 in shape:
            raise ValueError(f"The data must have 1 to {MOST_AXES} axes, none empty. Got {shape}.")
        self._require_boxes(tuple(-(-n // pixels_per_bin(n, self.max_depth)) for n in shape))

    def _require_boxes(self, bins: tuple[int, ...]) -> None:
        if math.prod(bins) > MOST_BOXES or math.prod(self.lattice(bins).shape) > MOST_BOXES:
            raise ValueError(
                f"A lattice of {' x '.join(map(str, bins))} bins has more than {MOST_BOXES:,} "
                "boxes. Lower max_depth or num_shifts, or fit the data in pieces."
            )


class SurfaceCART(BoxModel):
    """Trees that halve one axis at a time, with planes in their leaves, pooled over shifted grids.

    Each grid's posterior is exact. Their equal-weight pool shows the bias that a single grid
    hides, and gives a band that is measured to cover. The priors follow the scale of y.

    Args:
        split_probability: the prior probability that a node splits, at any level.
        num_shifts: the number of grids along each axis, a power of two. All their combinations
            are pooled. The default is 8 in one or two dimensions, 4 in three, and 2 beyond.
        max_depth: an axis has at most 2^max_depth bins.

    There is a default band in two and three dimensions, unless ``num_shifts`` is lowered or
    ``max_depth`` merges points. It was measured to cover only with the default settings.
    """

    is_own_pilot: ClassVar[bool] = True

    split_probability: Any = eqx.field(default=0.5, converter=as_leaf)
    num_shifts: int | None = eqx.field(default=None, static=True)
    max_depth: int | None = eqx.field(default=None, static=True)
    _promise: Promise = eqx.field(init=False, static=True, repr=False)

    def __post_init__(self) -> None:
        self._promise = self.promise_of_settings()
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
    ) -> Posterior:
        """The posterior of f, given y = f + noise of sd ``noise_scale / sqrt(weights)``.

        ``y`` has any shape, and a pixel of weight 0 is missing. Without ``noise_scale`` the noise
        is estimated, and may vary. It is pure under ``jit`` and ``vmap``.
        """
        self.require_room(np.shape(y))
        return Bound.on_grid(self, np.shape(y)).posterior(y, noise_scale, weights=weights)

    def condition(
        self, design: Mesh, data: WorkingData, rng_key: PRNGKeyArray, previous: Blend | None
    ) -> Blend:
        self._require_boxes(design.shape)
        lattice = self.lattice(design.shape)
        prior = LevelPrior.of(GaltonWatson(alpha=self.split_probability, beta=0), 1, len(data.y))
        prior = jax.tree.map(lambda p: p.repeat(lattice.depth + 1), prior)
        model = BoxTrees(lattice, prior, jax.tree.map(jnp.asarray, _LEAF), borrow=True)
        trees = model.condition(design.points, data.y, data.precision)
        mean, variance = trees.moments()
        residuals, precision = design.means(data.y - mean, data.precision)
        at_sites = data._replace(y=residuals, precision=precision)
        mean, variance = (design.means(values, data.precision)[0] for values in (mean, variance))
        return Blend.of_surface(trees, at_sites, mean, variance, self._band_promise(design))

    def _band_promise(self, design: Mesh) -> Promise | None:
        """Fewer grids hide some of the bias, and bins that ``max_depth`` has merged hide more."""
        bins = design.shape
        at_limit = self.max_depth is not None and max(bins) > 2 ** (self.max_depth - 1)
        merged = at_limit and math.prod(bins) < len(design.points.bin)
        enough = self.lattice(bins).num_shifts >= _default_shifts(len(bins))
        return self._promise if len(bins) in (2, 3) and enough and not merged else None


def _default_shifts(ndim: int) -> int:
    return 2 ** min(max(5 - ndim, 1), 3)
