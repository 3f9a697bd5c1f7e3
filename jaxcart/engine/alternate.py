"""Learns the noise: a pass of the trees and an update of the noise take turns until both settle.

They first do so with the noise independent. If the data then look correlated, they start again
from a guess at the correlation, and the two readings are compared by their evidence.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcart.bands.default import typical_leverage
from jaxcart.data.units import Units, capped, resolution
from jaxcart.data.working import Response, WorkingData, ratio
from jaxcart.designs.design import Design, PerRow
from jaxcart.engine.model import Model
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.noise import correlation, tails
from jaxcart.noise import noise as noises
from jaxcart.noise.noise import Estimate, Noise

Scalar = Float[Array, ""]

_MOST_PASSES = 8
# On a curve, and on a surface. More would let blurred features of f feed the correlation.
_CORRELATED_PASSES = (3, 2)
_LONGEST_STEP = 3.0  # on the scale of the link, in units of its reach
_BENEFIT_OF_DOUBT = 6.0  # in nats: a reading that trails by more is out of play
# A strong correlation is approached from below. From above, all of f would pass for noise.
_FIRST_GUESSES = (0.4, 0.75)
_UNEVEN_HURDLE = 1.5  # in that unit, as x at uneven steps is less often a series in time
_CLOSE = 0.3  # both a leverage that is nearly interpolation, and a small lead in nats a row
_MOST_ROWS_A_SITE = 1.25  # in a series
_ABSORBED = 0.8  # the share of a fit's variance that is noise which it took from the residuals


class Reading(NamedTuple):
    """One pass of the trees, and what went into it."""

    posterior: Any  # in ``units``, on the scale of the link
    units: Units
    data: WorkingData  # on the scale of the link
    noise: Noise
    estimate: Estimate  # what the pass gave
    log_evidence: Scalar  # of the trees and this noise together


class _State(NamedTuple):
    reading: Reading
    independent: Reading  # the last with independent noise
    num_passes: Int[Array, ""]  # since the last start
    is_correlated: Bool[Array, ""]
    finished: Bool[Array, ""]


def alternate(
    model: Model, design: Design, likelihood: Likelihood, response: Response, rng_key: PRNGKeyArray
) -> tuple[Reading, Float[Array, "2 rows"]]:
    """The better reading, and how far below and above it the other puts f, if still in play."""
    update = functools.partial(noises.update, design, likelihood, response)
    run = functools.partial(_run_pass, model, design, likelihood, response, rng_key)
    estimate, noise = noises.start(design, likelihood, response)
    # A blank first state keeps the trees inside the loop, where they compile once.
    blank = jax.eval_shape(lambda: run(estimate, update(estimate, noise), None))
    blank = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), blank)
    noise = noise._replace(tails=blank.noise.tails, groups=blank.noise.groups)
    first = blank._replace(noise=noise, estimate=estimate)
    estimates_correlation = response.correlation is None

    def step(state: _State) -> _State:
        last, is_correlated = state.reading, state.is_correlated
        noise, estimate = update(last.estimate, last.noise), last.estimate
        is_suspected = jnp.array(False)
        if estimates_correlation:
            noise, is_suspected = _with_correlation(design, likelihood, response, state, noise)
        data = noise.working_data(likelihood, response, estimate.value)
        most = jnp.where(is_correlated, _CORRELATED_PASSES[len(design.shape) > 1], _MOST_PASSES)
        stops = (state.num_passes >= most) | (
            (state.num_passes > 1) & _has_settled(last.data, data)
        )

        def stop() -> _State:
            restarts = is_suspected & ~is_correlated
            reading = last._replace(noise=last.noise._replace(tails=noise.tails))
            independent = _pick(is_correlated, state.independent, reading)
            return _State(
                reading, independent, 0 * state.num_passes, is_correlated | restarts, ~restarts
            )

        def go_on() -> _State:
            reading = run(estimate, noise, last.posterior)
            return state._replace(reading=reading, num_passes=state.num_passes + 1)

        return jax.lax.cond(stops, stop, go_on)

    start = _State(first, first, jnp.array(0), jnp.array(False), jnp.array(False))
    correlated, independent, *_ = jax.lax.while_loop(lambda state: ~state.finished, step, start)
    # The stronger the correlation, the worse it would be to miss, so the less evidence it needs.
    rho = correlated.noise.correlation[0].max()
    lead = (correlated.log_evidence - independent.log_evidence) / _BENEFIT_OF_DOUBT
    lead -= _UNEVEN_HURDLE * ~jnp.asarray(design.is_even)
    wins = (lead > 1 - 2.3 * rho + 12 / jnp.count_nonzero(response.copies)) & (
        rho > correlation.LEAST
    )
    gap = independent.estimate.value - correlated.estimate.value
    toward_independent = jnp.clip(1 - lead, 0, 1) * jnp.stack([-gap, gap])

    # On a surface the lower precision blurs edges, which counts against the correlated reading.
    # So a fit that follows nearly every pixel may still be following noise around a sharp f.
    seen, data = response.copies > 0, correlated.data
    leverage = typical_leverage(independent.estimate.variance * independent.data.precision, seen)
    is_close = -lead * _BENEFIT_OF_DOUBT < _CLOSE * seen.sum()
    in_doubt = (leverage > _CLOSE) & is_close & (rho > correlation.LEAST) & (len(design.shape) > 1)
    noise_reach = in_doubt * tails.BULK * jnp.sqrt(ratio(1, data.precision * data.inflation))
    return _pick(wins, correlated, independent), jnp.where(wins, toward_independent, noise_reach)


def _run_pass(
    model: Model,
    design: Design,
    likelihood: Likelihood,
    response: Response,
    rng_key: PRNGKeyArray,
    estimate: Estimate,
    noise: Noise,
    previous: Any,
) -> Reading:
    data = noise.working_data(likelihood, response, estimate.value)
    units = _prior_units(likelihood, response, estimate.value, data.precision * data.inflation)
    posterior = model.condition(design, standardized(data, units), rng_key, previous)
    value = units.restore(design.rows_of(posterior.mean()))
    variance = (units.scale * design.rows_of(posterior.sd())) ** 2
    if not likelihood.is_linear:
        step = _LONGEST_STEP * likelihood.reach
        value = jnp.clip(value, estimate.value - step, estimate.value + step)
        value = jnp.clip(value, *likelihood.link(likelihood.interior()))
    estimate = Estimate(value, variance, likelihood.inverse_link(value), estimate.num_passes + 1)
    reading = Reading(posterior, units, data, noise, estimate, jnp.zeros(()))
    if response.correlation is None:
        return reading._replace(log_evidence=_log_evidence(design, likelihood, response, reading))
    return reading


def standardized(data: WorkingData, units: Units) -> WorkingData:
    y = jnp.where(data.precision > 0, units.standardize(data.y), 0)
    return data._replace(y=y, precision=data.precision * units.scale**2)


def _prior_units(
    likelihood: Likelihood, response: Response, value: PerRow, precision: PerRow
) -> Units:
    """The mean and sd of y without its outliers, or enough for the prior to reach a tall peak."""
    shares = likelihood.observations(response)
    noise = jnp.minimum(shares.sum() / capped(precision).sum(), likelihood.reach**2)
    if likelihood.is_linear:
        # A row of little weight says little about how far f reaches.
        shares *= jnp.minimum(response.size, 1)
        loc = jnp.average(value, weights=shares)
    else:
        # Where there are no events, a prior that followed the estimate would sink along with it.
        loc = likelihood.link(noises.overall_mean(likelihood, response))
    squares = (value - loc) ** 2
    farthest = (jnp.minimum(shares, 1) * squares).max()
    return Units(
        loc, jnp.sqrt(jnp.maximum(jnp.average(squares, weights=shares) + noise, farthest / 9))
    )


def _has_settled(old: WorkingData, new: WorkingData) -> Bool[Array, ""]:
    seen = new.precision > 0
    change = jnp.log(ratio(new.precision, old.precision) + ~seen)
    movement = jnp.mean(new.precision * (new.y - old.y) ** 2, where=seen)
    return (
        (jnp.abs(change.mean(where=seen)) < 0.06)
        & (jnp.abs(change).mean(where=seen) < 0.15)
        & (movement < 0.03)
    )


def _with_correlation(
    design: Design, likelihood: Likelihood, response: Response, state: _State, noise: Noise
) -> tuple[Noise, Bool[Array, ""]]:
    """The noise for the next pass, and whether there is reason to try correlated noise."""
    estimate = state.reading.estimate
    y = noise.cleaned(likelihood, response, estimate.value)
    precision = response.copies * ratio(1, noise.sd(likelihood, response, estimate.value) ** 2)
    residuals, total = design.means(y - estimate.fit, precision)
    slope, seen = likelihood.mean_and_slope(estimate.value)[1], total > 0
    leverage = typical_leverage(design.totals(precision * slope**2 * estimate.variance), seen)
    absorbed = state.is_correlated * _ABSORBED * leverage
    lags = correlation.from_residuals(residuals * jnp.sqrt(total), seen, absorbed)
    by_differences, bend = correlation.from_differences(
        *design.means(y, precision * noise.dispersion)
    )
    if noise.tails is not None:  # most differences of such data are zero, and the rest are clipped
        by_differences *= ~noise.tails.strays.any()
    is_suspected = correlation.is_suspected(by_differences, lags, leverage, seen.sum())

    restarts = state.is_correlated & (state.num_passes == 0)
    guess = jnp.clip(by_differences, *_FIRST_GUESSES)
    first = correlation.autoregressive(guess ** len(design.shape), len(design.shape))
    noise = noise._replace(correlation=state.is_correlated * jnp.where(restarts, first, lags))
    if response.dispersion is None and likelihood.is_linear:
        variance = jnp.maximum(correlation.variance_given(bend, guess), resolution() ** 2)
        noise = noise._replace(dispersion=jnp.where(restarts, variance, noise.dispersion))
    # Rows that stand for several are ties, as they would be if they were written out.
    is_series = (response.copies.sum() < _MOST_ROWS_A_SITE * seen.sum()) & design.is_series
    return noise, is_suspected & is_series


def _log_evidence(
    design: Design, likelihood: Likelihood, response: Response, reading: Reading
) -> Scalar:
    """The trees' evidence, with the likelihood of their residuals put right for the correlation.

    The likelihood that the trees were given has the same curvature for all but the finest detail
    of f, so the charge for their complexity stands.
    """
    noise, estimate = reading.noise, reading.estimate
    residuals, precision = design.means(reading.data.y - estimate.value, reading.data.precision)
    complexity = reading.posterior.log_evidence + (precision * residuals**2).sum() / 2

    y = noise.cleaned(likelihood, response, estimate.value)
    # With the variance a third of the way to y, a squared residual is nearly the deviance.
    between = jnp.clip((2 * estimate.fit + y) / 3, *likelihood.interior())
    weights = ratio(response.weights, noise.dispersion * likelihood.variance(between))
    residuals, total = design.means(y - estimate.fit, weights)
    log_scales = jnp.log(design.means(noise.dispersion, response.weights)[0]).sum(where=total > 0)
    fit = correlation.log_likelihood(residuals * jnp.sqrt(total), total > 0, noise.correlation)
    return complexity + fit - log_scales / 2


def _pick(condition: Array, first: Reading, second: Reading) -> Reading:
    """One branch, where a ``where`` would compile a kernel for each array."""
    return jax.lax.cond(condition, lambda: first, lambda: second)
