"""The default model of a curve, and what all models of one covariate share."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.bands.band import Promise
from jaxcart.checks import require_positive
from jaxcart.data.columns import Column
from jaxcart.data.working import WorkingData
from jaxcart.designs.design import Layout
from jaxcart.designs.line import Line, line_layout
from jaxcart.engine.bound import Bound
from jaxcart.engine.model import Model
from jaxcart.leaves.leaf import Leaf
from jaxcart.leaves.polynomial import PolynomialLeaf
from jaxcart.pools.blend import Blend
from jaxcart.pools.pooled_trees import PooledPosterior, PooledTrees, require_pool, split_log_odds
from jaxcart.posteriors.posterior import Posterior

_LEAST_DEGREE_WEIGHT = 0.004  # a degree that went unused can still be called on
_LEAST_GRIDS = 16  # fewer hide the bias that the band relies on seeing


class LineModel(Model):
    """A model of one covariate."""

    def layout(
        self, columns: Sequence[Column], observed: np.ndarray, image_shape: tuple[int, ...] | None
    ) -> Layout:
        if len(columns) > 1:
            raise ValueError(
                f"{type(self).__name__} takes one covariate, and x has {len(columns)}. "
                "Leave out model= to get one that suits."
            )
        return line_layout(columns[0].values, observed)

    @property
    def pilot(self) -> Model:
        return CurveCART()


class PooledModel(LineModel):
    """Trees on shifted grids, which see x itself and not only its order."""

    split_probability: eqx.AbstractVar[float]
    num_grids: eqx.AbstractVar[int]
    max_depth: eqx.AbstractVar[int]

    def __check_init__(self) -> None:
        require_pool(self.split_probability, self.num_grids)

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""] | None = None,
        *,
        weights: Float[ArrayLike, " n"] | None = None,
    ) -> Posterior:
        """The posterior for evenly spaced y. It is pure under ``jit`` and ``vmap``."""
        if np.ndim(y) != 1:
            raise ValueError(f"y must have shape (n,). Got {np.shape(y)}: vmap over a batch.")
        return Bound.on_grid(self, np.shape(y)).posterior(y, noise_scale, weights=weights)

    def pool(self, leaf: Leaf, design: Line, at_sites: WorkingData) -> PooledPosterior:
        sites = design.sites
        odds = split_log_odds(self.split_probability, self.max_depth, sites, self.num_grids)
        return PooledPosterior.of(PooledTrees(leaf, *at_sites[:2], sites, odds, self.num_grids))


class CurveCART(PooledModel):
    """Polynomial trees on shifted grids, pooled. This is what ``fit`` uses for one covariate.

    The prior weight of each degree is learnt along with the noise. Only the default settings have a
    band that was measured to cover.

    Args:
        scales: The prior sd of a leaf's coefficient of each degree, relative to the sd of y.
            Their number sets the highest degree.
        split_probability: The prior probability that a cell splits.
        num_grids: The number of shifted grids, a power of two. Below 16 there is no default band.
        max_depth: Cells of 2^-max_depth of the sites, or fewer, do not split.
    """

    is_own_pilot: ClassVar[bool] = True

    scales: tuple[float, ...] = (1.0, 0.5, 0.3, 0.2)
    split_probability: float = 0.5
    num_grids: int = eqx.field(default=16, static=True)
    max_depth: int = 32
    _promise: Promise = eqx.field(init=False, static=True, repr=False)

    def __post_init__(self) -> None:
        self._promise = self.promise_of_settings()
        for scale in self.scales:
            require_positive(scale, "scales")

    @property
    def pilot(self) -> Model:
        return self

    def condition(
        self, design: Line, data: WorkingData, rng_key: PRNGKeyArray, previous: Blend | None
    ) -> Blend:
        y, precision = design.means(data.y, data.precision)
        at_sites = data._replace(y=y, precision=precision)
        leaf = PolynomialLeaf(jnp.asarray(self.scales), self._degree_weights(previous))
        promise = self._promise if self.num_grids >= _LEAST_GRIDS else None
        return Blend.of_curve(self.pool(leaf, design, at_sites), at_sites, 1.0, promise)

    def _degree_weights(self, previous: Blend | None) -> Float[Array, " degrees"]:
        """A step of EM from the pass before."""
        equal = jnp.full(len(self.scales), 1 / len(self.scales))
        if previous is None:
            return equal
        usage, old = previous.trees.moments.usage + 0.5, previous.trees.trees.leaf.degree_weights
        # EM creeps, so the step from equal weights is taken two and a half times over.
        shares = (usage / usage.sum()) ** jnp.where(jnp.ptp(old) == 0, 2.5, 1)
        shares = shares / shares.sum() + _LEAST_DEGREE_WEIGHT
        return shares / shares.sum()
