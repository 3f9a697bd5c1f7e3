"""What ``fit`` returns for ``TableCART``."""

import functools

import jax
import numpy as np

from jaxcart.fitting.branches import Branch, describe_tree
from jaxcart.fitting.table_fit import TableFit
from jaxcart.kernels.rule_target import height_posterior
from jaxcart.trees import heap
from jaxcart.trees.rules import VARIABLE


class TreeFit(TableFit):
    """One tree in many covariates."""

    def _tree(self, max_depth: int | None) -> Branch:
        chains, posterior, seen = self._checked_chains, self.posterior, self._seen
        distance = ((chains - chains.mean(axis=(0, 1))) ** 2).sum(axis=-1)
        place = np.unravel_index(distance.argmin(), distance.shape)
        draw = jax.tree.map(lambda field: np.asarray(field)[place], posterior.draws)
        heights, _ = height_posterior(draw.precision, draw.mean, posterior.variance)
        cells = np.asarray(posterior.space.cells(jax.device_put(draw.rules), posterior.bins))
        values = self.solution.units.restore(
            np.asarray(self._solution.posterior.restore(heights), float)
        )
        return describe_tree(
            draw.rules, draw.tree, values, cells[: len(seen)], self._seen_columns, max_depth
        )

    def _size(self) -> str:
        return f"one tree of {1 + self._use['splits'].sum():.1f} leaves on average"

    def _num_steps(self) -> int:
        return self.model.schedule(self.layout.design).num_steps

    @functools.cached_property
    def _use(self) -> dict[str, np.ndarray]:
        draws = jax.tree.map(np.asarray, self.posterior.draws)
        sides = heap.siblings(draws.precision)
        splits = draws.tree & (sides[0] > 0) & (sides[1] > 0)  # slot 0 has no left child
        left, right = (np.asarray(side[splits], np.float64) for side in sides)
        difference = np.subtract(*heap.siblings(draws.mean))[splits]
        variables = draws.rules[..., VARIABLE][splits]

        counts = np.zeros((*draws.noise_scale.shape, len(self.data.covariates)))
        np.add.at(counts, (*np.nonzero(splits)[:2], variables), 1)
        squares = left * right / (left + right) * difference**2
        explained = np.bincount(variables, squares, counts.shape[-1])
        return {
            "share": explained / (explained.sum() or 1),
            "probability": (counts > 0).mean(axis=(0, 1)),
            "splits": counts.mean(axis=(0, 1)),
        }
