"""The random truths, designs and noise over which the default band is calibrated and measured.

Each entry is a set of arguments for ``coverage_study``.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

import jaxcart as jc
from jaxcart.likelihoods.counts import Poisson


def scattered(*shape):
    return np.random.default_rng(shape).random(shape)


def tied(num_sites, rows_each):
    return np.repeat((np.arange(num_sites) + 0.5) / num_sites, rows_each)


def one_odd(key, t):
    return 1.0 * (jnp.floor(12 * t) == random.randint(key, (), 0, 12))


def site_effects(key, t):
    return random.normal(key, (12,))[(12 * t).astype(int)]


class NegativeBinomial(Poisson):
    """Fitted as Poisson, but drawn with a variance of f + f² / 2."""

    def simulate(self, rng_key, mean, size):
        rate_key, count_key = random.split(rng_key)
        return super().simulate(count_key, mean * random.gamma(rate_key, 2.0, mean.shape) / 2, size)


def blurred(key, shape):
    """White noise under a Gaussian blur of one pixel, with sd 1."""
    kernel = np.exp(-(np.arange(-3, 4) ** 2) / 2)
    kernel = np.outer(kernel, kernel) / (kernel**2).sum()
    return jax.scipy.signal.convolve2d(random.normal(key, np.add(shape, 6)), kernel, "valid")


CURVES = jc.families.curves()
# In a group of 40 rows, one odd group lies 1 to 7 standard errors out.
GROUPS = jc.families.curves(sd=(0.2, 2.1)) | {
    "one odd": jc.Family(one_odd, sd=(0.044, 0.3)),
    "effects": jc.Family(site_effects, sd=(0.08, 0.47)),
}
GAUSSIAN = {
    "64 uneven": {"truth": CURVES, "design": scattered(64)},
    "256 uneven": {"truth": CURVES, "design": scattered(256)},
    "1024 even": {"truth": CURVES, "n": 1024},
    "12 groups": {"truth": GROUPS, "design": tied(12, 40)},
}
HEADLINE = {"headline": {"truth": list(jc.signals.HEADLINE), "n": 1024}}
CORRELATED = {
    f"AR(1) {rho}, n = {n}": {"truth": CURVES, "n": n, "noise": jc.Autoregressive(rho)}
    for n in (512, 128)
    for rho in (0.5, 0.8, 0.9)
}
OTHER_NOISE = {
    "faint": {"truth": jc.families.curves(sd=(0.1, 0.7)), "n": 1024},
    "uneven noise": {"truth": CURVES, "n": 1024, "noise_scale": lambda t: 0.4 + 1.6 * t},
}
RATES, ODDS = (jc.families.curves(sd=(0.3, 1.5), mean=mean) for mean in ((-1, 3), (-2, 2)))
COUNTS = {
    "Poisson": {"truth": RATES, "n": 600, "likelihood": "poisson"},
    "overdispersed": {"truth": RATES, "n": 600, "likelihood": NegativeBinomial()},
    "10 trials": {"truth": ODDS, "n": 600, "likelihood": "binomial", "trials": 10},
    "Bernoulli": {"truth": ODDS, "n": 600, "likelihood": "bernoulli"},
}
FIELDS = jc.families.surfaces()
SURFACES = {
    "32 x 32": {"truth": FIELDS, "n": (32, 32)},
    "64 x 64": {"truth": FIELDS, "n": (64, 64)},
    "200 points": {"truth": FIELDS, "design": scattered(200, 2)},
    "1000 points": {"truth": FIELDS, "design": scattered(1000, 2)},
}


# These played no part in setting any constant.


def _sawtooth(key, t):
    count, phase = random.uniform(key, (2,))
    return ((2 + 5 * count) * t + phase) % 1


def _cusp(key, t):
    place, power = random.uniform(key, (2,))
    return jnp.abs(t - place) ** (0.3 + 0.6 * power)


def _seasons(key, t):
    cycles, phase, trend = random.uniform(key, (3,))
    angle = 2 * np.pi * ((3 + 7 * cycles) * t + phase)
    return jnp.sin(angle) + 0.3 * jnp.cos(2 * angle) + 4 * trend * t


def _plateau(key, t):
    place, width, slope = random.uniform(key, (3,))
    return slope * t + (jnp.abs(t - 0.1 - 0.8 * place) < 0.02 + 0.1 * width)


def _ringing(key, t):
    start, damping, frequency = random.uniform(key, (3,))
    time = jnp.maximum(t - 0.4 * start, 0)
    return jnp.exp(-(2 + 6 * damping) * time) * jnp.sin((15 + 35 * frequency) * time)


def _pulses(key, t):
    starts = random.uniform(key, (3,), maxval=0.9)
    return jnp.where(t[:, None] > starts, jnp.exp(-12 * (t[:, None] - starts)), 0).sum(1)


def _staircase(key, t):
    count, power = random.uniform(key, (2,))
    return jnp.floor((3 + 6 * count) * t ** (0.7 + power))


_HELD_OUT = _sawtooth, _cusp, _seasons, _plateau, _ringing, _pulses, _staircase
HELD_OUT = jc.families.together({shape.__name__[1:]: shape for shape in _HELD_OUT})
