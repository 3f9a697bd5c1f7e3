"""The evidence for a series that is a trend, some changes and noise, and for one change more.

The state is the level, the slope and the autoregressive part of the noise. A change is a shock of
large variance to the level or the slope. One pass forward and one back give the score and the
information of a further shock at every place at once (de Jong and Penzer, 1998).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcart.designs.design import capacity_for

LANES = 16  # models that one pass runs side by side
PerSite = Float[Any, " sites"]
PerLane = Float[Any, " lanes"]

_SMALLEST_CAPACITY = 256


class Steps(NamedTuple):
    """The data, and the step to each site from the one before."""

    y: PerSite
    variance: PerSite  # of the noise, up to a factor
    gap: PerSite
    lever: PerSite  # the part of the gap that lies after a bend in it


class Settings(NamedTuple):
    """Variances are in the units of ``Steps.variance``. Those of the noise are factors on it."""

    level: PerLane  # the prior variance of the first level
    slope: PerLane  # and of the first slope
    correlation: PerLane
    innovation: PerLane  # of the autoregression
    white: PerLane


class Pass(NamedTuple):
    """At a site, the shock is to the level or to the slope, on the step that leads to it."""

    log_determinant: PerLane
    squares: PerLane
    score: Float[Any, "2 sites lanes"]
    information: Float[Any, "3 sites lanes"]  # of the level, between the two, and of the slope


def run(steps: Steps, settings: Settings, shocks: Float[np.ndarray, "3 sites lanes"]) -> Pass:
    """``shocks`` holds the variances of a jump, a bend, and the slope's drift for a unit of x.

    It works in float64: a jump may be a million times the noise.
    """
    size, count = shocks.shape[1:]
    padding = (0, max(capacity_for(size), _SMALLEST_CAPACITY) - size)
    rows = np.pad([*steps, np.ones(size)], ((0, 0), padding)).T
    parts = []
    with jax.enable_x64():
        for start in range(0, count, LANES):
            lanes = np.minimum(np.arange(start, start + LANES), count - 1)
            padded = np.pad(shocks[..., lanes].swapaxes(0, 1), (padding, (0, 0), (0, 0)))
            parts.append(_pass(rows, np.array(settings)[:, lanes], padded))
        found = np.concatenate([np.asarray(part)[:size] for part in parts], -1)[..., :count]
    variance, error, *rest = found.swapaxes(0, 1)
    totals = np.log(variance).sum(0), (error**2 / variance).sum(0)
    return Pass(*totals, np.array(rest[:2]), np.array(rest[2:]))


@jax.jit
def _pass(
    rows: Float[Array, "sites 5"],
    settings: Float[Array, "5 lanes"],
    shocks: Float[Array, "sites 3 lanes"],
) -> Float[Array, "sites 7 lanes"]:
    """Names pair up l, s and a for the level, the slope and the autoregression.

    Each step stacks its results, so that it compiles to few kernels.
    """
    first_level, first_slope, rho, innovation, white = settings

    def forward(state: Array, site: tuple[Array, Array]) -> tuple[Array, Array]:
        level, slope, ar, ll, ls, la, ss, sa, aa = state
        (y, noise, gap, lever, is_seen), (jump, bend, drift) = site
        level, ar = level + gap * slope, rho * ar
        ll += gap * (2 * ls + gap * ss) + jump + bend * lever**2 + drift * gap**3 / 3
        ls += gap * ss + bend * lever + drift * gap**2 / 2
        la, sa = rho * (la + gap * sa), rho * sa
        ss, aa = ss + bend + drift * gap, rho**2 * aa + innovation * noise
        toward = ll + la, ls + sa, la + aa
        variance = jnp.where(is_seen, toward[0] + toward[2] + white * noise, jnp.inf)
        error, (kl, ks, ka) = y - level - ar, (each / variance for each in toward)
        means = level + kl * error, slope + ks * error, ar + ka * error
        covariances = (
            *(ll - kl * toward[0], ls - kl * toward[1], la - kl * toward[2]),
            *(ss - ks * toward[1], sa - ks * toward[2], aa - ka * toward[2]),
        )
        return jnp.stack([*means, *covariances]), jnp.stack([variance, error, kl, ks, ka])

    def backward(state: Array, site: tuple[Array, Array]) -> tuple[Array, Array]:
        rl, rs, ra, ll, ls, la, ss, sa, aa = state
        (_, _, gap, lever, _), (variance, error, kl, ks, ka) = site
        surprise = error / variance - (kl * rl + ks * rs + ka * ra)
        rl, ra = rl + surprise, ra + surprise
        ml, ms = ll * kl + ls * ks + la * ka, ls * kl + ss * ks + sa * ka
        ma = la * kl + sa * ks + aa * ka
        own = 1 / variance + kl * ml + ks * ms + ka * ma
        ll, la, aa = ll - 2 * ml + own, la - ml - ma + own, aa - 2 * ma + own
        ls, sa = ls - ms, sa - ms
        shock = rl, lever * rl + rs, ll, lever * ll + ls, lever * (lever * ll + 2 * ls) + ss
        before = (
            *(rl, gap * rl + rs, rho * ra),
            *(ll, gap * ll + ls, rho * la),
            *(gap * (gap * ll + 2 * ls) + ss, rho * (gap * la + sa), rho**2 * aa),
        )
        return jnp.stack(before), jnp.stack([variance, error, *shock])

    nothing = jnp.zeros((9, len(rho)))
    stationary = innovation * rows[0, 1] / (1 - rho**2)
    start = nothing.at[3].set(first_level).at[6].set(first_slope).at[8].set(stationary)
    _, kept = jax.lax.scan(forward, start, (rows, shocks))
    return jax.lax.scan(backward, nothing, (rows, kept), reverse=True)[1]
