"""The default model of a curve: pooled polynomial trees that learn the noise as they go."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcart import running
from jaxcart.checks import require_positive
from jaxcart.data.units import capped, location_and_scale
from jaxcart.leaves.polynomial import PolynomialLeaf
from jaxcart.models import noise, outliers
from jaxcart.models.curve import CurveData, CurveModel
from jaxcart.models.smoother_posterior import CurvePosterior, Pass
from jaxcart.posteriors.pooled_trees import PooledTrees, require_pool, split_log_odds

_MOST_GAUSSIAN_PASSES = 6
_ROBUST_PASSES = 2
_LEAST_DEGREE_WEIGHT = 0.004  # a degree that went unused can still be called on


class _Plan(NamedTuple):
    """What one exact pass leaves for the next."""

    squares: noise.Squares
    degree_weights: Float[Array, " degrees"]
    row_weights: Float[Array, " rows"]  # Student-t weights, or ones
    row_offsets: Float[Array, " rows"]
    prior_scale: Float[Array, ""]
    robust_passes_left: Int[Array, ""]


class _State(NamedTuple):
    num_passes: Int[Array, ""]
    finished: Bool[Array, ""]
    plan: _Plan
    last: Pass
    last_gaussian: Pass


class CurveCART(CurveModel):
    """Polynomial trees on shifted grids, pooled. This is what ``fit`` uses for one covariate.

    Each exact pass is followed by an update of the noise and of the prior weight of each degree,
    and two passes usually settle both. If the residuals then show heavy tails or isolated points,
    two more passes fit Student-t noise. A given noise scale is taken as Gaussian, as stated.

    Args:
        scales: The prior sd of a leaf's coefficient of each degree, relative to the sd of y.
            Their number sets the highest degree.
        split_probability: The prior probability that a cell splits.
        num_grids: The number of shifted grids, a power of two. Below 16 there is no default band.
        max_depth: Cells of 2^-max_depth of the sites, or fewer, do not split.
    """

    scales: tuple[float, ...] = (1.0, 0.5, 0.3, 0.2)
    split_probability: float = 0.5
    num_grids: int = eqx.field(default=16, static=True)
    max_depth: int = 32

    def __check_init__(self) -> None:
        for scale in self.scales:
            require_positive(scale, "scales")
        require_pool(self.split_probability, self.num_grids)

    def condition(
        self, data: CurveData, noise_scale: Float[ArrayLike, ""] | None
    ) -> CurvePosterior:
        data = jax.tree.map(jnp.asarray, data)
        mean_weight = capped(data.weights).sum() / data.sites.size  # of a site
        known_sd = 0 if noise_scale is None else noise_scale / jnp.sqrt(mean_weight)
        loc, scale = _standard_units(data, known_sd)
        y = jnp.where(data.weights > 0, (data.y - loc) / scale, 0)
        data = CurveData(y, data.weights / mean_weight, data.site, data.sites)

        if noise_scale is None:
            last, last_gaussian = self._learn_noise(data)
            lone = outliers.is_lone(data)
        else:
            last = self._with_known_noise(data, (known_sd / scale) ** 2)
            lone = jnp.zeros(data.sites.capacity, bool)
            last = last_gaussian = last._replace(freedom=jnp.array(jnp.inf))
        log_odds = self._split_log_odds(data)
        return CurvePosterior(
            last, last_gaussian, lone, data.sites, log_odds, loc, scale, mean_weight,
            self.num_grids,
        )  # fmt: skip

    def _with_known_noise(self, data: CurveData, variance: Float[ArrayLike, ""]) -> Pass:
        variances = jnp.full(data.sites.capacity, variance)

        def step(plan: _Plan, count: Int[Array, ""]) -> tuple[_Plan, Pass]:
            result, degree_weights = self._pass(data, plan, variances, count)
            return plan._replace(degree_weights=degree_weights), result

        _, results = jax.lax.scan(step, self._first_plan(data), jnp.arange(2))
        return jax.tree.map(lambda both: both[-1], results)

    def _learn_noise(self, data: CurveData) -> tuple[Pass, Pass]:
        least = noise.least_variance(data)

        def step(state: _State) -> _State:
            plan = state.plan
            variance = noise.local_variance(data, plan.squares, least)
            result, degree_weights = self._pass(data, plan, variance, state.num_passes)

            row_variance, weights = data.at_rows(variance), data.weights * plan.row_weights
            leverage = jnp.minimum(data.at_rows(result.variance) * weights / row_variance, 1)
            residual_squares = weights * (data.y - data.at_rows(result.mean)) ** 2
            squares = noise.from_residuals(data, residual_squares, leverage, row_variance)
            settled = noise.has_settled(data, squares, variance, state.last.noise_variance, least)
            num_passes = state.num_passes + 1
            settled = (settled & (num_passes > 1)) | (num_passes >= _MOST_GAUSSIAN_PASSES)

            context = outliers.Context.of(data, result.mean)
            kurtosis, heavy = outliers.kurtosis(data, residual_squares / row_variance, leverage)
            isolated = outliers.has_isolated_points(data, context, variance)
            turns_robust = ~result.is_robust & settled & (heavy | isolated)
            passes_left = jnp.where(
                turns_robust, _ROBUST_PASSES, plan.robust_passes_left - result.is_robust
            )
            # A Gaussian fit runs through the outliers, so the first weights do not rely on it.
            level = jnp.where(turns_robust, context.level, result.mean)
            student = outliers.student_weights(data, level, context, variance)
            # Heavy tails make each square say less about the variance.
            worth = jnp.where(passes_left > 0, outliers.SCALE_INFORMATION, 2 / (kurtosis - 1))
            # Outliers can make up nearly all of the sd of y.
            clean_sd = jnp.mean(context.level**2 + variance, where=data.sites.widths > 0) ** 0.5
            clean_scale = _prior_scale(data, context.level, clean_sd)
            plan = _Plan(
                squares._replace(freedom=squares.freedom * worth),
                degree_weights,
                jnp.where(passes_left > 0, student, 1),
                jnp.where(
                    passes_left == 1, outliers.skew_offset(data, level, student, variance), 0
                ),
                jnp.where(turns_robust, clean_scale, plan.prior_scale),
                passes_left,
            )
            gaussian = jax.tree.map(
                lambda old, new: jnp.where(result.is_robust, old, new), state.last_gaussian, result
            )
            finished = (passes_left == 0) & (settled | result.is_robust)
            return _State(num_passes, finished, plan, result, gaussian)

        blank = Pass.blank(data.sites.capacity, len(self.scales))
        start = _State(jnp.array(0), jnp.array(False), self._first_plan(data), blank, blank)
        end = jax.lax.while_loop(lambda state: ~state.finished, step, start)
        return end.last, end.last_gaussian

    def _first_plan(self, data: CurveData) -> _Plan:
        equal = jnp.ones(len(self.scales)) / len(self.scales)
        ones = jnp.ones_like(data.y)
        # A row of little weight says little about how far f reaches.
        y, weights = data.site_means(data.weights)
        y *= jnp.minimum(weights, 1) ** 0.5
        # A single far point is likely an outlier, so it counts for half.
        reach = jnp.maximum(jnp.abs(running.median_of_3(y, data.sites.size)), jnp.abs(y) / 2)
        scale = _prior_scale(data, reach, 1.0)
        return _Plan(noise.pilot(data), equal, ones, 0 * ones, scale, jnp.array(0))

    def _pass(
        self, data: CurveData, plan: _Plan, variance: Float[Array, " sites"], count: Int[Array, ""]
    ) -> tuple[Pass, Float[Array, " degrees"]]:
        """One exact pass, and the degree weights that it suggests."""
        is_robust = plan.robust_passes_left > 0
        unit_precision = jnp.where(is_robust, outliers.INFORMATION, 1) / variance
        shifted = dataclasses.replace(data, y=data.y + plan.row_offsets)
        y, weights = shifted.site_means(data.weights * plan.row_weights)
        most = 1 / noise.float_variance(y)
        precision = jnp.minimum(weights * unit_precision, most)
        nominal = jnp.minimum(data.site_totals(data.weights) * unit_precision, most)

        leaf = PolynomialLeaf(plan.prior_scale * jnp.asarray(self.scales), plan.degree_weights)
        statistics = leaf.summarize(y, precision, jnp.asarray(data.sites.position))
        trees = PooledTrees(
            leaf, statistics, data.sites, self._split_log_odds(data), self.num_grids
        )
        mean, posterior_variance, _, usage = trees.moments()

        # This is EM, which creeps, so the first step is taken two and a half times over.
        shares = (usage + 0.5) / (usage + 0.5).sum()
        suggested = shares * (shares / plan.degree_weights) ** jnp.where(count == 0, 1.5, 0)
        suggested = suggested / suggested.sum() + _LEAST_DEGREE_WEIGHT
        freedom = jnp.count_nonzero(data.weights) - jnp.minimum(
            posterior_variance * precision, 1
        ).sum() * (1 - noise.DAMPING)
        result = Pass(
            mean, posterior_variance, y, precision, nominal, variance, leaf, freedom, is_robust
        )
        return result, suggested / suggested.sum()

    def _split_log_odds(self, data: CurveData) -> Float[Array, "*heights"]:
        return split_log_odds(self.split_probability, self.max_depth, data.sites, self.num_grids)


def _standard_units(data: CurveData, least: Float[ArrayLike, ""]) -> tuple[Array, Array]:
    """The weighted mean and sd of y. A constant y has no scale, so its size stands in."""
    loc, sd = location_and_scale(data.y, data.weights)
    sd = jnp.maximum(sd, least)
    sd = jnp.maximum(sd, jnp.finfo(sd.dtype).eps * jnp.abs(loc))
    return loc, jnp.where(sd > 0, sd, 1)


def _prior_scale(data: CurveData, f: Array, sd: Float[ArrayLike, ""]) -> Float[Array, ""]:
    """The sd of y, or enough to reach the extremes of f: a lone tall peak must not be shrunk."""
    return jnp.maximum(sd, jnp.max(jnp.abs(f), where=data.sites.widths > 0, initial=0) / 3)
