"""Two readings of the same data, with the noise independent and correlated, and which to take."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcart.arrays import Scalar
from jaxcart.bands.default import typical_leverage
from jaxcart.data.units import Units, resolution
from jaxcart.data.working import Response, WorkingData, ratio
from jaxcart.designs.design import Design, PerRow
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.noise import correlation, tails
from jaxcart.noise.noise import Estimate, Noise

_BENEFIT_OF_DOUBT = 6.0  # in nats: a reading that trails by more is out of play
# The lead, in that unit, that correlated noise needs. It is less the stronger the correlation, as
# that is worse to miss, and more in a short series, or at uneven x, which is less often in time.
_HURDLE, _RELIEF, _SHORT, _UNEVEN = 1.0, 2.3, 12.0, 1.5
# A strong correlation is approached from below. From above, all of f would pass for noise.
_FIRST_GUESSES = (0.4, 0.75)
# Typical leverages, for a curve and for a surface. Above the first, a fit may be following runs of
# noise. Independent noise hardly ever gives the second, however rough f is.
_FOLLOWS = ((0.33, 0.57), (0.3, 0.32))
_UNSEEN = 9.0  # the largest error of a fit with the second, in the sds that it finds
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


def compare(
    design: Design, response: Response, independent: Reading, correlated: Reading
) -> tuple[Reading, Float[Array, "2 rows"]]:
    """The better reading, and how far below and above it the other puts f, if still in play."""
    rho = correlated.noise.correlation[0].max()
    lead = (correlated.log_evidence - independent.log_evidence) / _BENEFIT_OF_DOUBT
    lead -= _UNEVEN * ~jnp.asarray(design.is_even)
    hurdle = _HURDLE - _RELIEF * rho + _SHORT / jnp.count_nonzero(response.copies)
    wins = (lead > hurdle) & (rho > correlation.LEAST)
    gap = independent.estimate.value - correlated.estimate.value
    toward_independent = jnp.clip(1 - lead, 0, 1) * jnp.stack([-gap, gap])

    return pick(wins, correlated, independent), jnp.where(
        wins, toward_independent, _unseen_noise(design, response, independent, correlated)
    )


def _unseen_noise(
    design: Design, response: Response, independent: Reading, correlated: Reading
) -> PerRow:
    """How far off a fit may be that follows nearly every row.

    The lower precision blurs jumps and edges, which counts against the correlated reading. So such
    a fit may have won, and still be following runs of noise around a sharp f.
    """
    seen, data = response.copies > 0, independent.data
    leverage = typical_leverage(independent.estimate.variance * data.precision, seen)
    own_sd, full_sd = (
        jnp.sqrt(ratio(1, each.precision * each.inflation)) for each in (data, correlated.data)
    )
    is_open = (correlated.noise.correlation[0].max() > correlation.LEAST) & design.is_even
    least, usual = _FOLLOWS[len(design.shape) > 1]
    excess = (leverage - least) / (usual - least)
    # The correlated reading may have taken f for noise, so its sd is only a bound.
    return is_open * jnp.clip(excess * _UNSEEN * own_sd, 0, tails.BULK * full_sd)


def with_correlation(
    design: Design,
    likelihood: Likelihood,
    response: Response,
    estimate: Estimate,
    noise: Noise,
    is_correlated: Array,
    restarts: Array,
) -> tuple[Noise, Bool[Array, ""]]:
    """The noise for the next pass, and whether there is reason to try correlated noise."""
    y = noise.cleaned(likelihood, response, estimate.value)
    precision = response.copies * ratio(1, noise.sd(likelihood, response, estimate.value) ** 2)
    residuals, total = design.means(y - estimate.fit, precision)
    slope, seen = likelihood.mean_and_slope(estimate.value)[1], total > 0
    leverage = typical_leverage(design.totals(precision * slope**2 * estimate.variance), seen)
    absorbed = is_correlated * _ABSORBED * leverage
    lags = correlation.from_residuals(residuals * jnp.sqrt(total), seen, absorbed)
    by_differences, bend = correlation.from_differences(
        *design.means(y, precision * noise.dispersion)
    )
    if noise.tails is not None:  # most differences of such data are zero, and the rest are clipped
        by_differences *= ~noise.tails.strays.any()
    is_suspected = correlation.is_suspected(by_differences, lags, leverage, seen.sum())

    guess = jnp.clip(by_differences, *_FIRST_GUESSES)
    first = correlation.autoregressive(guess ** len(design.shape), len(design.shape))
    noise = noise._replace(correlation=is_correlated * jnp.where(restarts, first, lags))
    if response.dispersion is None and likelihood.is_linear:
        variance = jnp.maximum(correlation.variance_given(bend, guess), resolution() ** 2)
        noise = noise._replace(dispersion=jnp.where(restarts, variance, noise.dispersion))
    # Rows that stand for several are ties, as they would be if they were written out.
    is_series = (response.copies.sum() < _MOST_ROWS_A_SITE * seen.sum()) & design.is_series
    return noise, is_suspected & is_series


def log_evidence(
    design: Design, likelihood: Likelihood, response: Response, reading: Reading
) -> Scalar:
    """The trees' evidence, with the likelihood of their residuals put right for the correlation.

    The likelihood that the trees were given has the same curvature for all but the finest detail
    of f, so the charge for their complexity stands.
    """
    noise, estimate = reading.noise, reading.estimate
    residuals, precision = design.means(reading.data.y - estimate.value, reading.data.precision)
    complexity = reading.posterior.log_evidence + (precision * residuals**2).sum() / 2

    # Outliers stay in, or the reading that pulled in the most would gain by it.
    y = noise.without_effects(likelihood, response, estimate.value)
    # With the variance a third of the way to y, a squared residual is nearly the deviance.
    between = jnp.clip((2 * estimate.fit + y) / 3, *likelihood.interior())
    weights = ratio(response.weights, noise.dispersion * likelihood.variance(between))
    residuals, total = design.means(y - estimate.fit, weights)
    log_scales = jnp.log(design.means(noise.dispersion, response.weights)[0]).sum(where=total > 0)
    fit = correlation.log_likelihood(residuals * jnp.sqrt(total), total > 0, noise.correlation)
    return complexity + fit - log_scales / 2


def pick(condition: Array, first: Reading, second: Reading) -> Reading:
    """One branch, where a ``where`` would compile a kernel for each array."""
    return jax.lax.cond(condition, lambda: first, lambda: second)
