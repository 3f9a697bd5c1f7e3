"""A model of a curve from any kind of leaf."""

from typing import Any, ClassVar

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray

from jaxcart.data.working import WorkingData
from jaxcart.designs.line import Line
from jaxcart.engine.model import Model
from jaxcart.leaves.leaf import Leaf
from jaxcart.models.curve import PooledModel
from jaxcart.pools.pooled_trees import PooledPosterior


class PooledCART(PooledModel):
    """Trees with your own ``Leaf``, pooled over shifted grids. It has no default band.

    The data are neither centred nor scaled. The leaf gets the mean of y at each distinct x, with
    the weight ``weights / noise_scale**2``.

    Args:
        leaf: The prior on f within a leaf, and its likelihood.
        split_probability: The prior probability that a cell splits.
        num_grids: A power of two. One grid gives the exact posterior of a single tree.
        max_depth: Cells of 2^-max_depth of the sites, or fewer, do not split.
    """

    standardizes: ClassVar[bool] = False

    leaf: Leaf  # type: ignore[misc]
    split_probability: float = 0.5
    num_grids: int = eqx.field(default=16, static=True)
    max_depth: int = 32

    @property
    def pilot(self) -> Model:
        raise ValueError(
            "PooledCART needs noise_scale: give 1 if the leaf has no such scale. The leaf is its "
            "likelihood, so it takes none of likelihood=, groups= and correlation=."
        )

    @jax.jit
    def condition(
        self, design: Line, data: WorkingData, rng_key: PRNGKeyArray, previous: Any
    ) -> PooledPosterior:
        return self.pool(self.leaf, design, WorkingData(*design.means(data.y, data.precision)))
