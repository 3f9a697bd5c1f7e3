"""One update of all that is learnt about the noise, given an estimate of f."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxcart.arrays import Scalar
from jaxcart.data.units import resolution
from jaxcart.data.working import Response, WorkingData, ratio
from jaxcart.designs.design import Design, PerRow
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.noise import correlation, dispersion, groups, tails

_PILOT_WORTH = 0.15  # for each axis: differences overlap, and mistake edges for noise
# The part of a row that the fit used up counts this much toward the current variance. At 0 the
# update is fastest, but an interpolating fit would drive the variance to zero.
_DAMPING = 0.25
_PILOT_LIMIT = 2.5  # in sds, for the same reason
_PASSES_BEFORE_TAILS = (
    2  # until the scale has come down from the first guess, peaks look like tails
)
_PILOT_EVENTS = 2.0  # the first guess at a count is drawn toward the overall mean by this many


class Estimate(NamedTuple):
    """f at the rows."""

    value: PerRow  # on the scale of the link
    variance: PerRow  # likewise
    fit: PerRow  # on the scale of y: what residuals are measured from
    num_passes: Int[Array, ""]  # of the trees

    @property
    def is_pilot(self) -> Bool[Array, ""]:
        """Whether it comes from neighbouring rows, and not yet from trees."""
        return self.num_passes == 0


class Noise(NamedTuple):
    dispersion: PerRow
    correlation: correlation.Lags
    freedom: Scalar  # of the estimate of the dispersion
    tails: tails.Tails | None  # None if the noise was given
    handed_out: PerRow  # to each row, of what was taken from outliers
    groups: groups.GroupEffects | None

    @property
    def correction(self) -> PerRow:
        """What is added to y for the sake of the tails."""
        return self.handed_out - (0 if self.tails is None else self.tails.removed)

    def sd(self, likelihood: Likelihood, response: Response, value: PerRow) -> PerRow:
        """That of each row about f and its group's effect."""
        return jnp.sqrt(self.dispersion * _unit_variance(likelihood, response, value))

    def without_effects(self, likelihood: Likelihood, response: Response, value: PerRow) -> PerRow:
        if self.groups is None:
            return jnp.asarray(response.y)
        return response.y - likelihood.mean_and_slope(value)[1] * self.groups.effects

    def cleaned(self, likelihood: Likelihood, response: Response, value: PerRow) -> PerRow:
        """y without its groups' effects, and with its outliers at their bounds."""
        excess = 0 if self.tails is None else self.tails.excess
        return self.without_effects(likelihood, response, value) - excess

    def working_data(
        self, likelihood: Likelihood, response: Response, value: PerRow
    ) -> WorkingData:
        """Gaussian data on the scale of the link, with the likelihood's slope at ``value``."""
        mean, slope = likelihood.mean_and_slope(value)
        y = value + ratio(response.y + self.correction - mean, slope)
        inflation = correlation.inflation(self.correlation)
        precision = response.copies * ratio(slope, self.sd(likelihood, response, value)) ** 2
        if self.groups is not None:
            y -= (1 - self.groups.left_in) * self.groups.effects
            precision /= self.groups.inflation
        if not likelihood.is_linear:
            y, factor = _without_overshoot(likelihood, value, y, ratio(precision, response.copies))
            precision *= factor
        precision = jnp.minimum(
            precision / inflation, (resolution() * jnp.maximum(abs(value), 1)) ** -2
        )
        is_relative = likelihood.is_linear and response.dispersion is None and self.groups is None
        count = likelihood.observations(response).sum()
        return WorkingData(jnp.where(precision > 0, y, 0), precision, inflation, count, is_relative)


def _without_overshoot(
    likelihood: Likelihood, value: PerRow, y: PerRow, precision: PerRow
) -> tuple[PerRow, PerRow]:
    """The tangent of a curved link puts a far row much too far, and a precise row takes f there.

    Such a row is moved in, and its precision must grow by the factor that comes back, so that its
    pull on f stays the same. ``precision`` is that of one copy, so that a weight repeats a row.
    """
    (mean, slope), step, reach = likelihood.mean_and_slope(value), y - value, likelihood.reach
    exact = likelihood.link(jnp.clip(mean + slope * step, *likelihood.interior())) - value
    followed = precision / (precision + reach**-2)
    excess = jnp.maximum(followed * jnp.abs(step) / (jnp.abs(exact) + reach / 2), 1)
    return value + step / excess, excess


def start(design: Design, likelihood: Likelihood, response: Response) -> tuple[Estimate, Noise]:
    """A first estimate of f from each row's neighbours, and one scale for the noise."""
    y, weights = jnp.asarray(response.y), response.weights
    design = design.arranged(jnp.zeros_like(y), weights)
    # Equal counts at one site are no sign of little noise, and may be one row given twice.
    guess, variance = (design.interpolate if likelihood.least_dispersion else design.predict)(
        y, weights
    )
    fit = y - (y - guess) * jax.lax.rsqrt(1 + response.size * variance)

    around = tails.Surroundings.of(design, y, response)
    guess = jnp.clip(design.interpolate(y, weights)[0], around.low, around.high)
    if response.dispersion is not None:
        guess = design.at_rows(design.means(y, weights)[0])
    value = guess if likelihood.is_linear else _first_value(design, likelihood, response, guess)

    if response.dispersion is None:
        squares = ratio((y - fit) ** 2, _unit_variance(likelihood, response, value))
        scale = dispersion.rough_variance(design, squares, response.copies)
    else:
        scale = jnp.asarray(response.dispersion, float)
    scale = jnp.maximum(scale, max(likelihood.least_dispersion, resolution() ** 2))
    scale = jnp.where(likelihood.shows_dispersion(response) > 0, scale, 1)
    given = 0.0 if response.correlation is None else response.correlation
    zeros, correlations = jnp.zeros_like(y), correlation.autoregressive(given, len(design.shape))
    noise = Noise(scale + zeros, correlations, jnp.array(jnp.inf, float), None, zeros, None)
    return Estimate(value, zeros, fit, jnp.array(0)), noise


def overall_mean(likelihood: Likelihood, response: Response) -> Scalar:
    """A mean on the edge of the support would have no link, so it gets half an event."""
    (low, high), mean = likelihood.support, jnp.average(response.y, weights=response.weights)
    return mean + 0.5 / jnp.sum(response.size) * ((mean <= low).astype(int) - (mean >= high))


def _first_value(
    design: Design, likelihood: Likelihood, response: Response, guess: PerRow
) -> PerRow:
    """A guess on the scale of the link, drawn toward the overall mean where the data say little."""
    overall, own = (
        overall_mean(likelihood, response),
        design.at_rows(design.totals(response.weights)),
    )
    slope = likelihood.mean_and_slope(likelihood.link(overall))[1]
    pull = _PILOT_EVENTS * likelihood.variance(overall) / (slope * likelihood.reach) ** 2

    def drawn_in(mean: PerRow) -> PerRow:
        mean = jnp.clip((own * mean + pull * overall) / (own + pull), *likelihood.interior())
        return likelihood.link(mean)

    # Beside a large step the neighbours' guess is far off, and each pass comes only so much closer.
    alone = drawn_in(design.at_rows(design.means(response.y, response.weights)[0]))
    return jnp.clip(drawn_in(guess), alone - 2 * likelihood.reach, alone + 2 * likelihood.reach)


def update(
    design: Design, likelihood: Likelihood, response: Response, estimate: Estimate, noise: Noise
) -> Noise:
    """The groups' effects, then the tails, then the scale. The correlation stays as it is."""
    design = design.arranged(estimate.value, response.weights)
    mean, slope = likelihood.mean_and_slope(estimate.value)
    sd = noise.sd(likelihood, response, estimate.value)
    precision = ratio(slope, sd) ** 2
    leverage = jnp.minimum(estimate.variance * precision, 1)
    y = jnp.asarray(response.y)

    if response.groups is not None:
        # A guess from neighbours would hold the effects of groups that sit in one place.
        residuals = ratio(y + noise.correction - mean, slope) + estimate.is_pilot * estimate.value
        found = groups.estimate(
            design, response.groups, residuals, response.copies * precision, estimate.variance
        )
        noise = noise._replace(groups=found)
        y -= ~estimate.is_pilot * slope * (found.effects + found.trend)
        leverage = ~estimate.is_pilot * jnp.minimum(
            leverage * (1 - found.left_in) + found.leverage, 1
        )
    if response.dispersion is not None:
        return noise

    is_count = likelihood.least_dispersion > 0  # whose skew is known from the start
    is_time = estimate.num_passes >= (1 if is_count else _PASSES_BEFORE_TAILS)
    informative = response.copies * (leverage < 0.5) * is_time
    found_tails = tails.examine(
        design, response, y, estimate.fit, sd, noise.handed_out, informative, is_count
    )
    noise = noise._replace(tails=found_tails)
    noise = _with_dispersion(design, likelihood, response, estimate, noise, y, leverage)
    sd = noise.sd(likelihood, response, estimate.value)
    # On the scale of the link, or a little of a high rate would swamp the low ones around it.
    amounts, sd = ratio(found_tails.counted, slope), ratio(sd, slope)
    shares = tails.hand_out(design, amounts, response.weights * slope, sd)
    return noise._replace(handed_out=slope * shares)


def _with_dispersion(
    design: Design,
    likelihood: Likelihood,
    response: Response,
    estimate: Estimate,
    noise: Noise,
    y: PerRow,
    leverage: PerRow,
) -> Noise:
    """The clipped residuals give its shape along x. Tails that count add to its size."""
    assert noise.tails is not None
    unit, old = _unit_variance(likelihood, response, estimate.value), noise.dispersion
    shows = likelihood.shows_dispersion(response)
    counts, residuals = response.copies * shows, y - estimate.fit
    freedom = counts * (1 - (1 - _DAMPING) * leverage)
    limit = jnp.where(estimate.is_pilot, _PILOT_LIMIT, noise.tails.limit)
    clipped = jnp.minimum(ratio(residuals**2, unit), limit**2 * old)
    # Where the other rows are Gaussian, an outlier says nothing of their scale.
    clipped = jnp.where((noise.tails.excess != 0) & ~noise.tails.are_known, 0, clipped)
    whole = jnp.maximum(clipped, ratio(noise.tails.counted**2, unit))

    # Heavy tails and correlation make each square say less about the variance.
    second, fourth = (ratio((counts * (whole / old) ** k).sum(), counts.sum()) for k in (1, 2))
    kurtosis = jnp.maximum(ratio(fourth, jnp.maximum(second, 0.25) ** 2), 3)
    worth = 2 / (kurtosis - 1) * jnp.prod(2 / (1 + noise.correlation[0] ** 2) - 1)
    at_first = jnp.minimum(worth, _PILOT_WORTH ** len(design.shape)) * design.is_ordered
    squares = counts * (clipped + _DAMPING * leverage * old)
    local, leaf_freedom = dispersion.local_variance(
        design, squares, freedom, jnp.where(estimate.is_pilot, at_first, worth)
    )
    local *= 1 + ratio(ratio(counts * (whole - clipped), local).sum(), freedom.sum())

    # A run of equal values is no evidence that the rare others cannot happen there.
    rare = ratio((counts * ratio(noise.tails.strays**2, unit)).sum(), counts.sum())
    local = jnp.maximum(local, jnp.maximum(rare / 2, resolution() ** 2))
    least, certainty = likelihood.least_dispersion, jnp.ones(())
    if least:
        certainty = dispersion.beyond_chance(whole / least, 1 - leverage, counts)
        local = least + certainty * shows * jnp.maximum(local - least, 0)
    return noise._replace(dispersion=local, freedom=1 / ratio(certainty, leaf_freedom * worth))


def _unit_variance(likelihood: Likelihood, response: Response, value: PerRow) -> PerRow:
    return ratio(likelihood.variance(likelihood.inverse_link(value)), response.size)
