"""The default band: what to put around the mean of posteriors pooled over shifted grids.

The half-width is z (sd + allowance). With z a Bonferroni quantile, z sd holds the noise at all
sites at once. The allowance is for features too weak to have shown up. It follows the typical sd
elsewhere on the curve, since a curve that is rough where we can see is likely rough where we
cannot. Its size was set by simulation, so the level is a measured lower bound and not a theorem.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart import running

PerSite = Float[Array, " sites"]
Scalar = Float[ArrayLike, ""]

ALLOWANCE = 0.55  # of the typical sd


def multiplier(level: Scalar, num_points: ArrayLike, freedom: Scalar = jnp.inf) -> Float[Array, ""]:
    """The Student-t quantile that gives each point an equal share of the error, to about 2%."""
    z = -jax.scipy.special.ndtri((1 - jnp.asarray(level)) / (2 * num_points))
    freedom = jnp.clip(freedom, 2.5, 1e6)
    return jnp.sqrt(freedom * jnp.expm1(z**2 * (freedom - 1.5) / (freedom - 1) ** 2))


def spread(variance: PerSite, precision: PerSite, num_sites: Int[ArrayLike, ""]) -> PerSite:
    """sd + allowance, from the pooled variance and the precision of the data at each site."""
    is_site = jnp.arange(len(variance)) < num_sites
    # The noise around a site matters, rather than its own: one weak row does not hide a feature.
    around = running.median_of_5(precision, num_sites)
    around = jnp.where(around > 0, around, precision.sum() / num_sites)
    # A geometric mean, so that a few jumps do not widen the whole band.
    log_leverage = jnp.log(jnp.clip(variance * around, 1e-9, 1))
    typical = jnp.exp(jnp.where(is_site, log_leverage, 0).sum() / num_sites) / around
    return jnp.sqrt(variance) + ALLOWANCE * jnp.sqrt(typical)
