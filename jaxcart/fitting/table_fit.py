"""What ``fit`` returns for a table: predictions, the chains' agreement, and what the trees use."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
lazy import pandas as pd

from jaxcart.answers.result import Points
from jaxcart.answers.scenes import RankedRows
from jaxcart.data.columns import Column
from jaxcart.diagnostics import R_HAT_LIMIT, effective_sample_size, split_r_hat
from jaxcart.fitting.branches import Branch, describe_tree
from jaxcart.fitting.fitted import Fit
from jaxcart.kernels.rule_target import height_posterior
from jaxcart.models.table.posterior import NUM_CHECKED
from jaxcart.trees import heap
from jaxcart.trees.rules import VARIABLE

BLOCK = NUM_CHECKED  # how many points are diagnosed at a time


class TableFit(Fit):
    """A tree in many covariates, with the draws of all its chains pooled."""

    @property
    def noise_scale(self) -> Any:
        """The sd of the noise in a typical row of weight 1: as given, or else its median."""
        scale = super().noise_scale
        return scale if np.ptp(scale) != 0 else float(np.ravel(scale)[0])

    def r_hat(self, x: Any = None) -> Float[np.ndarray, " points"]:
        """Split R-hat of f at each point. Above 1.05, the chains disagree about f there."""
        return self._diagnose(split_r_hat, x)

    def effective_sample_size(self, x: Any = None) -> Float[np.ndarray, " points"]:
        """How many independent draws of f at each point the chains are worth, all together."""
        return self._diagnose(effective_sample_size, x)

    def variable_use(self) -> pd.DataFrame:
        """How the trees use each variable, most important first.

        ``share`` is its part of the sum of squares that the splits explain, ``probability`` is how
        often a tree splits on it at all, and ``splits`` is its mean number of splits in a tree.
        Only splits with data on both sides count. The prior alone puts a few on every variable.
        """
        use = pd.DataFrame(self._use, index=[column.name for column in self._named_columns])
        return use.sort_values("share", ascending=False, kind="stable")

    def tree(self, max_depth: int | None = 4) -> Branch:
        """The top of the kept tree whose predictions lie nearest to the posterior mean.

        ``print`` it or call its ``plot``. With ``max_depth=None`` it is the whole tree.
        """
        if max_depth is not None and (not isinstance(max_depth, int | np.integer) or max_depth < 0):
            raise ValueError(f"max_depth must be a whole number or None. Got {max_depth!r}.")
        chains, posterior, seen = self._checked_chains, self.posterior, self._seen
        distance = ((chains - chains.mean(axis=(0, 1))) ** 2).sum(axis=-1)
        place = np.unravel_index(distance.argmin(), distance.shape)
        draw = jax.tree.map(lambda field: np.asarray(field)[place], posterior.draws)
        heights, _ = height_posterior(draw.precision, draw.mean, posterior.variance)
        cells = np.asarray(posterior.space.cells(jax.device_put(draw.rules), posterior.bins))
        columns = [dataclasses.replace(c, values=c.values[seen]) for c in self._named_columns]
        values = self.solution.units.restore(
            np.asarray(self._solution.posterior.restore(heights), float)
        )
        return describe_tree(draw.rules, draw.tree, values, cells[: len(seen)], columns, max_depth)

    def _scale(self, points: Points) -> Float[np.ndarray, " points"]:
        """The pilot gives the noise its shape, and the chains may rescale it."""
        posterior = self.posterior
        return (
            super()._scale(points)
            * np.median(posterior.draws.noise_scale)
            / float(posterior.noise_unit)
        )

    def _scene_type(self, points: Points) -> type[RankedRows]:
        return RankedRows

    def _details(self) -> list[str]:
        chains, use = self._checked_chains, self._use
        r_hat, size = np.asarray(split_r_hat(chains)), np.asarray(effective_sample_size(chains))
        top = np.argsort(-use["share"], kind="stable")[:5]
        shares = [f"{self._named_columns[i].name} {use['share'][i]:.0%}" for i in top]
        verdict = (
            "The chains agree."
            if r_hat.max() < R_HAT_LIMIT
            else f"THE CHAINS DISAGREE at {int((r_hat >= R_HAT_LIMIT).sum())} of {len(r_hat)} rows "
            "checked. The mean averages over their trees, but sd and intervals are not the "
            "posterior's. More num_steps in TableCART may help."
        )
        num_steps = self.model.schedule(self.layout.design).num_steps
        return [
            f"{1 + use['splits'].sum():.1f} leaves on average",
            f"explained by: {', '.join(shares)}",
            f"{len(chains)} chain(s) of {num_steps:,} steps; R-hat of f: median "
            f"{np.median(r_hat):.2f}, worst {r_hat.max():.2f}; effective draws: median "
            f"{np.median(size):,.0f}, worst {size.min():,.0f}",
            verdict,
        ]

    def _chains(self, bins: np.ndarray) -> jax.Array:
        """Draws of f by chain, at a block of points that is filled up with repeats."""
        return self.posterior.at(np.resize(bins, (BLOCK, bins.shape[1]))).chains(jax.random.key(0))

    def _diagnose(self, diagnostic: Callable[[jax.Array], jax.Array], x: Any) -> np.ndarray:
        points, shape = self._read(x)
        bins = self.layout.locator.binning.bins(points)
        values = np.empty(len(bins))
        for start in range(0, len(bins), BLOCK):
            block = bins[start : start + BLOCK]
            values[start : start + BLOCK] = np.asarray(diagnostic(self._chains(block)))[
                : len(block)
            ]
        return values.reshape(shape)

    @functools.cached_property
    def _checked_chains(self) -> Float[np.ndarray, "chains draws points"]:
        """Draws of f at rows spread through the table."""
        bins = np.asarray(self.posterior.at(self.posterior.bins[: len(self._seen)]).checked_bins())
        return np.asarray(self._chains(bins))[..., : len(bins)]

    @property
    def _seen(self) -> np.ndarray:
        """The caller's rows that the chains saw."""
        return np.asarray(self.layout.order)

    @property
    def _named_columns(self) -> list[Column]:
        return [
            dataclasses.replace(column, name=f"x[{index}]") if column.name is None else column
            for index, column in enumerate(self.data.covariates)
        ]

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
