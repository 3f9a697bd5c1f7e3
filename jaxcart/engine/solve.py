"""From y to a posterior. ``fit`` calls ``solve`` on NumPy arrays, and a study on traced ones."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxcart.arrays import AnyArray, Scalar
from jaxcart.bands.default import Doubts
from jaxcart.data.units import Units, capped, resolution
from jaxcart.data.working import Groups, Response, WorkingData, ratio
from jaxcart.designs.design import Design, Layout, PerSite, capacity_for
from jaxcart.engine.alternate import alternate, alternate_on_host, standardized
from jaxcart.engine.model import Model
from jaxcart.engine.readings import Reading
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.noise import tails
from jaxcart.posteriors.linked import Linked

PerRow = Float[AnyArray, " rows"]

_MOST_COPIES = 1e6


class Problem(NamedTuple):
    """The data in the caller's order and units. A row that is left out has weight 0 and y 0."""

    y: PerRow
    weights: PerRow | None = None  # None if they are all 1
    size: PerRow | float = 1.0  # the exposure or the number of trials
    noise_scale: Float[ArrayLike, ""] | None = None
    correlation: float | None = None
    groups: Int[np.ndarray, " rows"] | None = None


class RowReport(NamedTuple):
    """For the design's rows, in standard units and on the scale of y."""

    y: PerRow  # with its outliers pulled in, and what counts of them handed out
    fit: PerRow
    fit_variance: PerRow
    variance: PerRow  # of the row's own noise
    effects: Any = 0.0  # of its group, as far as they can be told from f
    group_inflation: Any = 1.0  # of the variance, by the rest of them
    loadings: Float[Array, "rows effects"] | None = None  # as in ``GroupEffects``


class NoiseReport(NamedTuple):
    """What was found, in standard units."""

    scale: PerSite  # the root of the dispersion
    correlation: Float[Array, " axes"]
    heaviness: Scalar
    outliers: Bool[Array, " rows"]  # for the design's rows: whether each was pulled in
    outliers_count: Scalar  # the share of them that counts toward the mean
    group_sd: Scalar
    inflation: Scalar  # of the variance of a long average, by correlation
    freedom: Scalar  # of the scale
    rows: RowReport


class Solution(NamedTuple):
    posterior: Any  # of f in ``units``, at the points where the model answers
    own: Any  # the model's own result, before any link
    units: Units
    noise_unit: Float[ArrayLike, ""]  # turns the report's scale into the caller's
    noise: NoiseReport | None  # None if there was nothing to learn
    dtype: np.dtype  # of JAX's floats at the time


def solve(
    model: Model,
    layout: Layout,
    likelihood: Likelihood,
    problem: Problem,
    rng_key: PRNGKeyArray,
    standardize: bool = True,
) -> Solution:
    """Standardise, learn the noise, and condition the model on what that leaves."""
    is_plain = likelihood.is_linear and problem.groups is None
    if model.has_one_noise_scale and not is_plain:
        raise ValueError(
            f"{type(model).__name__} takes neither groups= nor any likelihood but the Gaussian. "
            "Leave out model= to get one that does."
        )
    scales = standardize and model.standardizes and likelihood.is_linear
    response, units, noise_unit = _prepare(layout, likelihood, problem, scales)
    dtype = jax.dtypes.canonicalize_dtype(float)

    report, previous, common_sd, prior_units = None, None, 0.0, Units()
    if is_plain and not (model.is_own_pilot or problem.correlation or problem.noise_scale is None):
        precision = response.weights / response.dispersion
        data = WorkingData(*jax.device_put((response.y, precision)))
    else:
        learn = _learn_on_host if model.is_slow and isinstance(problem.y, np.ndarray) else _learn
        learnt = learn(model.pilot, layout.design, likelihood, response, rng_key)
        if model.is_own_pilot:
            posterior = Linked(learnt.posterior, learnt.units, likelihood)
            return Solution(posterior, posterior, units, noise_unit, learnt.report, dtype)
        prior_units = Units() if likelihood.is_linear else learnt.units
        data, common_sd = _for_model(
            model.has_one_noise_scale, response, learnt._replace(posterior=None), prior_units
        )
        report, previous = learnt.report, learnt.posterior

    if model.has_one_noise_scale and _are_equal(problem.weights):
        data = data._replace(precision=data.precision[0])
    own = model.condition(layout.design, data, rng_key, previous)
    posterior = (
        own if model.has_one_noise_scale else Linked(own, prior_units, likelihood, common_sd)
    )
    return Solution(posterior, own, units, noise_unit, report, dtype)


def _are_equal(weights: PerRow | None) -> bool:
    """As far as is known before any tracing, and among the rows that are kept."""
    return weights is None or (
        isinstance(weights, np.ndarray) and np.ptp(weights[weights > 0]) == 0
    )


def _prepare(
    layout: Layout, likelihood: Likelihood, problem: Problem, scales: bool
) -> tuple[Response, Units, Any]:
    """Sort, pad and scale. On the host this is in float64, so that float32 loses nothing."""
    y, noise_scale, xp = problem.y, problem.noise_scale, problem.y.__array_namespace__()
    weights = xp.ones_like(y) if problem.weights is None else problem.weights
    seen = weights > 0
    units = Units.of(y, weights, 0.0 if noise_scale is None else noise_scale) if scales else Units()
    size = xp.where(seen, problem.size, 0)
    y = y / xp.where(seen, size, 1)
    if likelihood.least_dispersion:  # a weight repeats a count
        copies, noise_unit = weights, 1.0
    else:
        # Once the typical weight has moved into the scale of the noise, any weights fit a float.
        copies = seen * (1.0 if noise_scale is None else xp.clip(weights, 1, _MOST_COPIES))
        size = size * weights / xp.maximum(copies, 1)
        typical = capped(size).sum() / seen.sum()
        size, noise_unit = size / typical, units.scale * xp.sqrt(typical)
    dispersion = None
    if noise_scale is not None:
        dispersion = xp.maximum(noise_scale / noise_unit, scales * resolution()) ** 2

    groups, correlation = None, problem.correlation
    if problem.groups is not None:
        groups = Groups(layout.fill(problem.groups), capacity_for(int(problem.groups.max()) + 1))
    if correlation is None and (groups is not None or not layout.design.is_ordered):
        correlation = 0.0
    rows = (layout.fill(values) for values in (seen * units.standardize(y), size, copies))
    return Response(*rows, dispersion, correlation, groups), units, noise_unit  # type: ignore[call-arg]


class _Learnt(NamedTuple):
    posterior: Any
    units: Units
    data: WorkingData
    report: NoiseReport
    one_precision: Scalar  # for a row of weight 1, were the noise the same everywhere
    common_sd: Scalar


@jax.jit
def _learn(
    model: Model, design: Design, likelihood: Likelihood, response: Response, rng_key: PRNGKeyArray
) -> _Learnt:
    reading, other = alternate(model, design, likelihood, response, rng_key)
    return _summarize(model, design, likelihood, response, reading, other)


def _learn_on_host(
    model: Model, design: Design, likelihood: Likelihood, response: Response, rng_key: PRNGKeyArray
) -> _Learnt:
    reading = alternate_on_host(model, design, likelihood, response, rng_key)
    bare = reading._replace(posterior=None)
    learnt = jax.jit(_summarize)(model, design, likelihood, response, bare, np.zeros((2, 1)))
    return learnt._replace(posterior=reading.posterior)


def _summarize(
    model: Model,
    design: Design,
    likelihood: Likelihood,
    response: Response,
    reading: Reading,
    other: Float[Array, "2 rows"],
) -> _Learnt:
    noise, seen = reading.noise, response.copies > 0
    design = design.arranged(reading.estimate.value, response.weights)
    doubts = _doubts(design, likelihood, response, reading, other)
    posterior = reading.posterior
    if model.is_own_pilot:
        posterior = dataclasses.replace(posterior, doubts=doubts)

    variance = noise.dispersion.mean(where=seen)
    by_site, weight = design.means(noise.dispersion, response.weights)
    zero, found, groups = jnp.zeros(()), noise.tails, noise.groups
    report = NoiseReport(
        jnp.sqrt(jnp.where(weight > 0, by_site, variance)),
        noise.correlation[0],
        zero if found is None else found.heaviness,
        jnp.zeros(len(seen), bool) if found is None else found.excess != 0,
        zero if found is None else ratio(abs(found.counted).sum(), abs(found.removed).sum()),
        zero if groups is None else jnp.sqrt((groups.loadings**2).sum(1).mean(where=seen)),
        jnp.asarray(reading.data.inflation),
        noise.freedom,
        _by_row(likelihood, response, reading),
    )
    common_sd = reading.units.scale * jnp.sqrt((doubts.shared**2).sum(0).mean(where=weight > 0))
    one_precision = 1 / (variance * reading.data.inflation)
    return _Learnt(posterior, reading.units, reading.data, report, one_precision, common_sd)


def _by_row(likelihood: Likelihood, response: Response, reading: Reading) -> RowReport:
    noise, estimate = reading.noise, reading.estimate
    slope = likelihood.mean_and_slope(estimate.value)[1]
    variance = ratio(noise.sd(likelihood, response, estimate.value) ** 2, response.copies)
    own = response.y + noise.correction, estimate.fit, slope**2 * estimate.variance, variance
    if (groups := noise.groups) is None:
        return RowReport(*own)
    effects = slope * (1 - groups.left_in) * groups.effects
    return RowReport(*own, effects, groups.inflation, slope[:, None] * groups.loadings)


def _doubts(
    design: Design, likelihood: Likelihood, response: Response, reading: Reading, moves: Array
) -> Doubts:
    """What the noise leaves in doubt that the trees, which took it as known, do not show."""
    noise, estimate, scale = reading.noise, reading.estimate, reading.units.scale
    if noise.tails is not None:
        y = noise.without_effects(likelihood, response, estimate.value)
        sd = noise.sd(likelihood, response, estimate.value)
        slope = likelihood.mean_and_slope(estimate.value)[1]
        leverage = jnp.minimum(estimate.variance * ratio(slope, sd) ** 2, 1)
        confused = tails.mistaken_for(
            design, noise.tails, response.weights, y, estimate.fit, sd, leverage
        )
        ends = estimate.fit + jnp.stack([-confused[0], confused[1]])
        ends = likelihood.link(jnp.clip(ends, *likelihood.interior()))
        moves = jnp.maximum(
            moves, jnp.minimum(jnp.abs(ends - estimate.value), 8 * likelihood.reach)
        )
    below, above = jnp.maximum(jax.vmap(design.largest)(moves * (response.copies > 0)), 0) / scale

    shared, num_groups = jnp.zeros((0, *design.shape)), jnp.array(jnp.inf, float)
    freedom = noise.freedom
    runs = (reading.data.inflation - 1) / jnp.count_nonzero(response.copies)
    if noise.groups is not None:
        # Effects that stay in as noise are known from as many values as there are groups.
        left_in = noise.groups.left_in.mean(where=response.copies > 0)
        freedom = 1 / (1 / freedom + left_in / noise.groups.num_groups)
        shared, num_groups = noise.groups.shared / scale, noise.groups.num_groups
    return Doubts(below, above, freedom, runs, shared, num_groups)


@functools.partial(jax.jit, static_argnums=0)
def _for_model(
    has_one_noise_scale: bool, response: Response, learnt: _Learnt, units: Units
) -> tuple[WorkingData, Scalar]:
    """The data for a model that left the noise to its pilot, and the sd that it will not show."""
    data = standardized(learnt.data, units)
    if has_one_noise_scale:
        data = WorkingData(jnp.asarray(response.y), response.weights * learnt.one_precision)
    return data, learnt.common_sd / units.scale
