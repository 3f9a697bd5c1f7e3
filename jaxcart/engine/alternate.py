"""Learns the noise: a pass of the trees and an update of the noise take turns until both settle.

They first do so with the noise independent. If the data then look correlated, they start again
from a guess at the correlation, and the two readings are compared by their evidence.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcart.data.units import Units, capped
from jaxcart.data.working import Response, WorkingData, ratio
from jaxcart.designs.design import Design, PerRow
from jaxcart.engine import readings
from jaxcart.engine.model import Model
from jaxcart.engine.readings import Reading
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.noise import noise as noises
from jaxcart.noise.noise import Estimate, Noise

_MOST_PASSES = 8
_SLOW_PASSES = 6  # always, since they also warm its chains up
# The noise stands still for these, or what the chains had half found would pass for noise.
_SEARCHING_PASSES = 3
# On a curve, and on a surface. More would let blurred features of f feed the correlation.
_CORRELATED_PASSES = (3, 2)
_LONGEST_STEP = 3.0  # on the scale of the link, in units of its reach


class _State(NamedTuple):
    reading: Reading
    independent: Reading  # the last with independent noise
    num_passes: Int[Array, ""]  # since the last start
    is_correlated: Bool[Array, ""]
    finished: Bool[Array, ""]


def alternate(
    model: Model, design: Design, likelihood: Likelihood, response: Response, rng_key: PRNGKeyArray
) -> tuple[Reading, Float[Array, "2 rows"]]:
    """The reading that stands, as ``readings.compare`` gives it."""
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
        if model.is_slow:
            is_searching = (state.num_passes > 0) & (state.num_passes < _SEARCHING_PASSES)
            noise = jax.tree.map(functools.partial(jnp.where, is_searching), last.noise, noise)
        is_suspected = jnp.array(False)
        if estimates_correlation:
            is_fresh = is_correlated & (state.num_passes == 0)
            noise, is_suspected = readings.with_correlation(
                design, likelihood, response, estimate, noise, is_correlated, is_fresh
            )
        data = noise.working_data(likelihood, response, estimate.value)
        most = jnp.where(is_correlated, _CORRELATED_PASSES[len(design.shape) > 1], _MOST_PASSES)
        stops = (state.num_passes >= most) | (
            (state.num_passes > (_SEARCHING_PASSES if model.is_slow else 1))
            & _has_settled(last.data, data, response.copies)
        )

        def stop() -> _State:
            restarts = is_suspected & ~is_correlated
            reading = last._replace(noise=last.noise._replace(tails=noise.tails))
            independent = readings.pick(is_correlated, state.independent, reading)
            return _State(
                reading, independent, 0 * state.num_passes, is_correlated | restarts, ~restarts
            )

        def go_on() -> _State:
            reading = run(estimate, noise, last.posterior)
            return state._replace(reading=reading, num_passes=state.num_passes + 1)

        return jax.lax.cond(stops, stop, go_on)

    start = _State(first, first, jnp.array(0), jnp.array(False), jnp.array(False))
    correlated, independent, *_ = jax.lax.while_loop(lambda state: ~state.finished, step, start)
    return readings.compare(design, response, independent, correlated)


def alternate_on_host(
    model: Model, design: Design, likelihood: Likelihood, response: Response, rng_key: PRNGKeyArray
) -> Reading:
    """For independent noise and a slow model, which is then compiled once and for all its runs."""
    (estimate, noise), posterior = jax.jit(noises.start)(design, likelihood, response), None
    for number in range(_SLOW_PASSES):
        if not 0 < number < _SEARCHING_PASSES:
            # The update reads neither of these, and would compile again once they are filled in.
            noise = noise._replace(tails=None, groups=None)
            noise = jax.jit(noises.update)(design, likelihood, response, estimate, noise)
        data, units = _before_pass(model, likelihood, response, estimate, noise)
        posterior = model.condition(design, standardized(data, units), rng_key, posterior)
        estimate = _after_pass(design, likelihood, estimate, units, *posterior.moments())
    return Reading(posterior, units, data, noise, estimate, jnp.zeros(()))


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
    data, units = _before_pass(model, likelihood, response, estimate, noise)
    posterior = model.condition(design, standardized(data, units), rng_key, previous)
    estimate = _after_pass(design, likelihood, estimate, units, posterior.mean(), posterior.sd())
    reading = Reading(posterior, units, data, noise, estimate, jnp.zeros(()))
    if response.correlation is None:
        return reading._replace(
            log_evidence=readings.log_evidence(design, likelihood, response, reading)
        )
    return reading


@jax.jit
def _before_pass(
    model: Model, likelihood: Likelihood, response: Response, estimate: Estimate, noise: Noise
) -> tuple[WorkingData, Units]:
    data = noise.working_data(likelihood, response, estimate.value)
    if model.is_slow and likelihood.is_linear:
        # y has sd 1. On the scale of a first guess, chains could not reach a few tall rows.
        return data, Units(jnp.zeros(()), jnp.ones(()))
    return data, _prior_units(likelihood, response, estimate.value, data.precision * data.inflation)


@jax.jit
def _after_pass(
    design: Design, likelihood: Likelihood, estimate: Estimate, units: Units, mean: Array, sd: Array
) -> Estimate:
    value = units.restore(design.rows_of(mean))
    variance = (units.scale * design.rows_of(sd)) ** 2
    if not likelihood.is_linear:
        step = _LONGEST_STEP * likelihood.reach
        value = jnp.clip(value, estimate.value - step, estimate.value + step)
        value = jnp.clip(value, *likelihood.link(likelihood.interior()))
    return Estimate(value, variance, likelihood.inverse_link(value), estimate.num_passes + 1)


@jax.jit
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


def _has_settled(old: WorkingData, new: WorkingData, copies: PerRow) -> Bool[Array, ""]:
    seen = new.precision > 0
    shares = seen * copies / (seen * copies).sum()
    change = jnp.log(ratio(new.precision, old.precision) + ~seen)
    movement = jnp.sum(new.precision * (new.y - old.y) ** 2, where=seen) / (seen * copies).sum()
    return (
        (jnp.abs((shares * change).sum()) < 0.06)
        & ((shares * jnp.abs(change)).sum() < 0.15)
        & (movement < 0.03)
    )
