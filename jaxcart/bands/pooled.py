"""The default band: what to put around the mean of posteriors pooled over shifted grids.

Each edge lies z (sd + allowance) from the mean. With z a Bonferroni quantile, z sd holds the noise
at all sites at once. The allowance is for features too weak to have shown up. It follows the
typical sd elsewhere on the curve, since a curve that is rough where we can see is likely rough
where we cannot, and it grows at the ends and with any misfit in the residuals. Its size was set by
simulation, so the level is a measured lower bound and not a theorem.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcart import running
from jaxcart.bands import misfit

PerSite = Float[Array, " sites"]
Scalar = Float[ArrayLike, ""]

_SD_AT_AN_END = 0.35  # of the noise sd


def multiplier(level: Scalar, num_points: ArrayLike, freedom: Scalar = jnp.inf) -> Float[Array, ""]:
    """The Student-t quantile that gives each point an equal share of the error, to about 2%."""
    z = -jax.scipy.special.ndtri((1 - jnp.asarray(level)) / (2 * num_points))
    freedom = jnp.clip(freedom, 2.5, 1e6)
    return jnp.sqrt(freedom * jnp.expm1(z**2 * (freedom - 1.5) / (freedom - 1) ** 2))


class Allowance(NamedTuple):
    """Room for what the fit may have missed."""

    sd: PerSite
    below: PerSite  # a further reach, toward residuals that clearly lie to one side
    above: PerSite

    @classmethod
    def of(
        cls,
        variance: PerSite,
        precision: PerSite,
        scores: PerSite,
        num_sites: Int[ArrayLike, ""],
        share: float = 0.385,
    ) -> "Allowance":
        """From the pooled variance, the precision of the data, and the standardised residuals.

        ``share`` is the part of the typical sd that is allowed everywhere.
        """
        site = jnp.arange(len(variance))
        is_site = site < num_sites
        # The noise around a site matters, not its own: one weak row does not hide a feature.
        around = running.median_of_5(precision, num_sites)
        around = jnp.where(around > 0, around, precision.sum() / num_sites)
        # A geometric mean, so that a few jumps do not widen the whole band.
        leverage = jnp.exp(jnp.log(jnp.clip(variance * around, 1e-9, 1)).mean(where=is_site))
        missed, noise_sd = misfit.measure(scores, leverage, num_sites), jax.lax.rsqrt(around)
        # Nothing lies beyond an end to show that f turns steep there, as a square root does.
        at_ends = _SD_AT_AN_END / jnp.maximum(jnp.minimum(site + 1, num_sites - site), 1)
        sd = jnp.sqrt(share**2 * leverage + missed.variance + at_ends**2)
        return cls(noise_sd * sd, noise_sd * missed.below, noise_sd * missed.above)

    def edges(self, center: PerSite, sd: PerSite, z: Scalar) -> tuple[PerSite, PerSite]:
        half_width = z * (sd + self.sd)
        half_width += 32 * jnp.finfo(center.dtype).eps * jnp.abs(center)  # rounding in the passes
        return center - half_width - self.below, center + half_width + self.above
