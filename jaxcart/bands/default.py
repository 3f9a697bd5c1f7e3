"""The default band, for curves, counts, surfaces and NumPyro terms. docs/method.md derives it.

Trees alone are too sure of themselves wherever f is rougher than the data can show. So they are
joined by rival priors, each in play until the data clearly rule it out. The edges lie some sds
from the mean of that mixture, and further where the residuals hint at a jump.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxcart.arrays import Scalar

Values = Float[Array, "*points"]

_USUAL_SDS = 3.3
_SHARED_SDS = 2.5  # what a band around a straight line spans


class Constants(NamedTuple):
    """``python benchmarks/calibrate.py`` sets them."""

    tempering: Any  # the power of the evidence
    rough_odds: Any  # the log prior odds of the rough rival
    rough_variance: Any  # a factor on its variance
    effects_odds: Any  # the same two, for an effect at each site
    effects_variance: Any
    base: Any  # the square of the multiplier is base + growth * log(the trees' parameters)
    growth: Any
    faintness: Any  # the log of a factor on it, if y is all noise
    runs: Any  # what the doubt about correlated noise costs in degrees of freedom
    most_runs: Any  # the limit on that, as one over the degrees of freedom
    hint: Any  # the further reach for each unit of a jump's score
    hurdle: Any  # beyond this much
    ceiling: Any  # the least square of the multiplier for a band from each site's own data
    level_power: Any


CURVES = Constants(
    tempering=0.251,
    rough_odds=0.754,
    rough_variance=0.613,
    effects_odds=2.661,
    effects_variance=0.459,
    base=3.327,
    growth=4.758,
    faintness=0.966,
    runs=3.906,
    most_runs=0.084,
    hint=1.363,
    hurdle=0.605,
    ceiling=8.0,
    level_power=0.36,
)
SURFACES = CURVES._replace(
    tempering=0.046,
    rough_odds=13.017,
    rough_variance=0.368,
    base=41.316,
    growth=0.0,
    faintness=0.0,
    hint=0.0,
    hurdle=0.0,
    ceiling=30.571,
    level_power=0.41,
)


class Doubts(NamedTuple):
    """What was learnt about the noise, and might be otherwise. Arrays are by site."""

    below: Values  # how far off f would lie under another reading of the noise
    above: Values
    freedom: Scalar  # of the noise's scale
    runs: Scalar  # (the inflation by correlation - 1) / the number of rows
    shared: Float[Array, "terms *points"]  # the root of the covariance that groups add
    num_groups: Scalar

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Doubts:
        zeros, endless = jnp.zeros(shape), jnp.array(jnp.inf, float)
        return cls(zeros, zeros, endless, jnp.zeros(()), jnp.zeros((0, *shape)), endless)


class Ingredients(NamedTuple):
    """All that the band is made of. The priors are the trees, the rough rival and site effects."""

    means: Float[Array, "3 *points"]
    variances: Float[Array, "3 *points"]
    log_evidences: Float[Array, "3"]
    log_priors: Float[Array, "3"]  # minus infinity for a rival that does not apply
    pulls: Float[Array, "2 *points"]  # the score of a jump that lowers f here, or that raises it
    own_variance: Values  # of the site's own data; vast if there are none
    typical_variance: Values  # that the trees have where the noise is as it is here
    noise_share: Scalar  # of the variance of one observation
    parameters: Scalar  # the trees' effective number
    doubts: Doubts


def edges(parts: Ingredients, level: ArrayLike, constants: Constants) -> tuple[Values, Values]:
    c, doubts = constants, parts.doubts
    log_odds = jnp.array([0, c.rough_odds, c.effects_odds]) + parts.log_priors
    shares = jax.nn.softmax(log_odds + c.tempering * parts.log_evidences)[:, None]
    factors = jnp.array([1, c.rough_variance, c.effects_variance])[:, None]
    middle = (shares * parts.means).sum(0)
    variance = (shares * factors * parts.variances).sum(0)

    log_size = jnp.log(jnp.maximum(parts.parameters, 1))
    # Where f is faint beside the noise, more of it hides.
    z = jnp.sqrt(c.base + c.growth * log_size) * jnp.exp(c.faintness * parts.noise_share**4)
    stretch = (jnp.log1p(-jnp.asarray(level)) / jnp.log(0.05)) ** c.level_power
    freedom = 1 / (1 / doubts.freedom + jnp.minimum(c.runs * doubts.runs, c.most_runs) + 1e-6)
    sd = jnp.sqrt(parts.typical_variance)
    # z is more than a quantile, so its Student-t factor is that of a usual one.
    z *= student(stretch * _USUAL_SDS, freedom) / _USUAL_SDS
    half = z * jnp.sqrt(variance)
    half += stretch * c.hint * sd * jax.nn.relu(sd * parts.pulls - c.hurdle)

    # Beside a jump the variance can far exceed that of a site's own data, which the mean lies near.
    alone = jnp.sqrt(jnp.maximum(c.ceiling, 2 + 2 * log_size))
    half = jnp.minimum(half, student(stretch * alone, freedom) * jnp.sqrt(parts.own_variance))
    shared = student(stretch * _SHARED_SDS, doubts.num_groups - 1) ** 2 * (doubts.shared**2).sum(0)
    half = jnp.sqrt(half**2 + shared)
    # Around another reading of the noise, the band has half its width again.
    below, above = half + jax.nn.relu(jnp.stack([doubts.below, doubts.above]) - half / 2)
    return middle - below, middle + above


def typical_leverage(leverage: Values, seen: Array) -> Scalar:
    """A geometric mean, so that a few jumps do not speak for the whole."""
    return jnp.exp(jnp.log(jnp.clip(leverage, 1e-9, 1)).mean(where=seen))


def student(z: ArrayLike, freedom: ArrayLike) -> Array:
    """The Student-t quantile that leaves the same tail as the Gaussian one, to about 2%."""
    freedom = jnp.clip(freedom, 2.5, 1e6)
    return jnp.sqrt(freedom * jnp.expm1(jnp.square(z) * (freedom - 1.5) / (freedom - 1) ** 2))
