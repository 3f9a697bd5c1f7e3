"""Bayesian CART for a table: one tree that may split on any variable at any node."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.checks import require_count, require_positive
from jaxcart.data.columns import Column
from jaxcart.data.working import WorkingData
from jaxcart.designs.binning import Binning
from jaxcart.designs.design import Layout
from jaxcart.designs.table import Table, table_layout
from jaxcart.engine.model import Model
from jaxcart.kernels.rule_target import RuleTarget
from jaxcart.models.table.chains import Schedule, run_chains
from jaxcart.models.table.posterior import TablePosterior
from jaxcart.models.table.sampled import typical_precision
from jaxcart.trees import heap
from jaxcart.trees.hyperparameter import as_leaf
from jaxcart.trees.priors import GaltonWatson, SplitPrior
from jaxcart.trees.rules import Bins, RuleSpace

DEEPEST = 14
_PILOT_CHAINS, _PILOT_STEPS = 8, 16


class TableCART(Model):
    """One regression tree in many covariates, sampled by Markov chains. Pass it as ``model=``.

    Each node has a variable and a cut, both uniform, or for a categorical variable a uniform subset
    of its categories. The tree comes from ``tree_prior``, and its leaves have independent heights.

    Args:
        tree_prior: A ``GaltonWatson`` or ``Exponential`` prior.
        scale: The prior sd of a leaf's height, which ``fit`` measures in sds of y.
        max_depth: At most 14. The default grows with the number of rows, from 4 to 12.
        num_chains: How many chains ``fit`` runs. The default is 16, or 8 above 16,384 rows.
        num_steps: The length of each chain, of which the first half is discarded. The default is
            2,000, and falls to 200 for large tables. A step tries a move at every node.
    """

    fewest_rows: ClassVar[int] = 3

    tree_prior: SplitPrior = eqx.field(default_factory=lambda: GaltonWatson(alpha=0.95, beta=0.25))
    scale: Any = eqx.field(default=1.0, converter=as_leaf)
    max_depth: int | None = eqx.field(default=None, static=True)
    num_chains: int | None = eqx.field(default=None, static=True)
    num_steps: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.tree_prior, SplitPrior):
            raise TypeError(
                "tree_prior must split nodes independently: use GaltonWatson or Exponential. "
                f"Got {type(self.tree_prior).__name__}."
            )
        require_positive(self.scale, "scale")
        require_count(self.max_depth, "max_depth", 1, DEEPEST)
        require_count(self.num_chains, "num_chains", 2, 1024)  # one alone cannot show sticking
        require_count(self.num_steps, "num_steps", 8, 10**8)

    def layout(
        self, columns: Sequence[Column], observed: np.ndarray, image_shape: tuple[int, ...] | None
    ) -> Layout:
        layout = table_layout(columns, observed, Binning, self.depth(int(observed.sum())))
        self.schedule(layout.design)  # refuses chains that would not fit in memory
        return layout

    @property
    def pilot(self) -> TableCART:
        return dataclasses.replace(self, num_chains=_PILOT_CHAINS, num_steps=_PILOT_STEPS)

    def schedule(self, design: Any) -> Schedule:
        return Schedule.of(self.num_chains, self.num_steps, len(design.bins), design.depth)

    def condition(
        self, design: Table, data: WorkingData, rng_key: PRNGKeyArray, previous: Any
    ) -> TablePosterior:
        unit = typical_precision(data)
        model = dataclasses.replace(self, max_depth=design.depth)
        target = model.target(
            design.space, design.bins, data.y, data.precision / unit, design.num_rows
        )
        posterior = run_chains(rng_key, target, data.is_relative, self.schedule(design))
        return dataclasses.replace(posterior, noise_unit=unit**-0.5)

    def depth(self, num_rows: int) -> int:
        """The greatest depth of a tree. By default a full tree has about four rows to a leaf."""
        return int(self.max_depth or min(max(heap.depth_for(num_rows) - 2, 4), 12))

    def log_probabilities(self, num_rows: int) -> tuple[Array, Array]:
        """For each node of the heap, the log probabilities that it splits and that it does not."""
        log_split, log_stop = self.tree_prior.log_probabilities(self.depth(num_rows), num_rows)
        levels = heap.level_of(jnp.arange(2 ** self.depth(num_rows)))
        return log_split[levels], log_stop[levels]

    def target(
        self,
        space: RuleSpace,
        bins: Bins,
        y: Float[ArrayLike, " rows"],
        precision: Float[ArrayLike, " rows"],
        num_rows: int | None = None,
    ) -> RuleTarget:
        """What the chains sample. ``num_rows`` leaves out any rows that are padding."""
        log_split, log_stop = self.log_probabilities(len(bins) if num_rows is None else num_rows)
        variance, y, precision = (jnp.asarray(a, float) for a in (self.scale**2, y, precision))
        return RuleTarget(space, log_split, log_stop, variance, jnp.asarray(bins), y, precision)
