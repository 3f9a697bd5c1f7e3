"""The default for a table: main effects and a sum of soft trees."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.checks import require_count
from jaxcart.data.columns import Column
from jaxcart.data.working import WorkingData
from jaxcart.designs.design import Layout
from jaxcart.designs.scaling import Scaling
from jaxcart.designs.table import Table, table_layout
from jaxcart.engine.model import Model
from jaxcart.forests.main_effects import MainEffects
from jaxcart.forests.prior import ForestPrior
from jaxcart.forests.rows import Rows
from jaxcart.models.table.forest_chains import Chains
from jaxcart.models.table.forest_posterior import ForestPosterior
from jaxcart.models.table.sampled import typical_precision

DEPTH = 4
FEWEST_TREES = 64


class Forest(Model):
    """A smooth main effect for each column, plus a sum of trees with soft splits.

    All heights and coefficients are integrated out while the trees move. How soft the splits are,
    which columns they use and how many trees take part are all learnt.

    Args:
        num_trees: The most that may take part. The default is 64, and 128 if those run short.
        max_depth: The most questions that a tree may ask. The default is 4.
        num_chains: The default is 4, or 2 above 16,384 rows.
        num_steps: The length of each chain, after the noise has been learnt. By default the chains
            run until they agree, up to a limit that falls as the table grows.
        progress: Whether a fit that takes more than a few seconds shows a bar.
    """

    fewest_rows: ClassVar[int] = 3
    is_slow: ClassVar[bool] = True
    takes_blanks: ClassVar[bool] = True

    num_trees: int | None = eqx.field(default=None, static=True)
    max_depth: int | None = eqx.field(default=None, static=True)
    num_chains: int | None = eqx.field(default=None, static=True)
    num_steps: int | None = eqx.field(default=None, static=True)
    progress: bool = eqx.field(default=True, static=True)

    def __check_init__(self) -> None:
        require_count(self.num_trees, "num_trees", 1, 512)
        require_count(self.max_depth, "max_depth", 1, 14)
        require_count(self.num_chains, "num_chains", 2, 64)  # one alone cannot show sticking
        require_count(self.num_steps, "num_steps", 8, 10**8)

    def layout(
        self, columns: Sequence[Column], observed: np.ndarray, image_shape: tuple[int, ...] | None
    ) -> Layout:
        layout = table_layout(columns, observed, Scaling, self.max_depth or DEPTH)
        table: Any = layout.design
        positions = np.asarray(table.bins)[: table.num_rows].T
        effects = jax.device_put(MainEffects.of(positions, layout.locator.binning.num_categories))
        return dataclasses.replace(layout, design=dataclasses.replace(table, effects=effects))

    @property
    def pilot(self) -> Forest:
        return _Pilot(*dataclasses.astuple(self))

    def condition(
        self, design: Table, data: WorkingData, rng_key: PRNGKeyArray, previous: Any
    ) -> ForestPosterior:
        unit = typical_precision(data)
        prior = ForestPrior(
            design.space, design.effects, self.num_trees or FEWEST_TREES, design.depth
        )
        rows = Rows.of(prior, design.bins.T, data.y, data.precision / unit)
        num_chains = self.num_chains or (4 if len(design.bins) <= 2**14 else 2)
        chains = Chains(
            design, prior, rows, jnp.asarray(data.is_relative, bool), rng_key, num_chains
        )
        posterior = self._run(chains, chains.resume(previous))
        variance = unit * jnp.count_nonzero(data.precision) / data.precision.sum()
        return dataclasses.replace(posterior, noise_unit=unit**-0.5, noise_variance=variance)

    def _run(self, chains: Chains, last: Any) -> ForestPosterior:
        return chains.finish(last, self.num_steps, self.num_trees is None, self.progress)


class _Pilot(Forest):
    """A few more steps of the same chains, which thereby warm up while the noise is learnt."""

    def _run(self, chains: Chains, last: Any) -> ForestPosterior:
        return chains.warm_up(last)
