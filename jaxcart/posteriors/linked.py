"""The posterior of f, from that of the trees on the scale of a link."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxcart.bands.band import Band, Promise
from jaxcart.data.units import Units, resolution
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.posteriors.posterior import Posterior

Values = Float[Array, "*points"]

# Quadrature for a standard Gaussian.
_NODES, _WEIGHTS = np.array(np.polynomial.hermite_e.hermegauss(7))[..., None]
_WEIGHTS /= _WEIGHTS.sum()


class Linked(Posterior):
    """f is the inverse link of ``trees``, restored from ``units``.

    The trees saw a Gaussian fitted at the mode of a skewed likelihood. For k events the exact
    posterior of the rate is a gamma, whose mean is that mode and whose cube root is nearly
    Gaussian. The draws and the edges here are bent to match.
    """

    trees: Posterior
    units: Units
    likelihood: Likelihood
    common_sd: Float[ArrayLike, ""] = 0.0  # of an error that all points share, and the trees lack

    def at(self, points: Any) -> Linked:
        return dataclasses.replace(self, trees=self.trees.at(points))  # type: ignore[attr-defined]

    @property
    def log_evidence(self) -> Any:
        return self.trees.log_evidence  # type: ignore[attr-defined]

    def restore(self, values: Any) -> Values:
        return self.likelihood.inverse_link(self.units.restore(values))

    @jax.jit
    def mean(self) -> Values:
        return self.restore(self.trees.mean())

    @jax.jit
    def sd(self) -> Values:
        if self.likelihood.is_linear:
            return self.units.scale * self._sd()
        values = self.restore(self.trees.mean() - self._drift() + _NODES * self._sd())
        return jnp.sqrt((_WEIGHTS * (values - self.mean()) ** 2).sum(0))

    @eqx.filter_jit
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples points"]:
        common = jax.random.normal(jax.random.fold_in(rng_key, 2), (num_samples, 1))
        draws = self.trees.sample(rng_key, num_samples) + self.common_sd * common
        return self.restore(draws - self._drift())

    @property
    def converged(self) -> Bool[ArrayLike, ""]:
        return self.trees.converged

    @jax.jit
    def default_band(self, level: float) -> Band | None:
        if (band := self.trees.default_band(level)) is None:
            return None
        rounding = resolution() * (1 + jnp.abs(self.units.restore(band.center))) / self.units.scale
        lower, upper = (
            self.restore(band.center + self._bent(edge - band.center + side * rounding))
            for edge, side in ((band.lower, -1), (band.upper, 1))
        )
        promise = band.promise if self.likelihood.has_measured_band else Promise.UNMEASURED
        return Band(lower, self.mean(), upper, level, band.name, promise)

    def straightened(self, step: Values) -> Values:
        """The step in the trees' band that this step from the mode comes from."""
        bend = self._curvature() * step / 3
        return step * jnp.where(bend == 0, 1, jnp.expm1(bend) / bend)

    def _curvature(self) -> Values:
        """The second derivative of f over its first, along the trees' scale."""
        value = self.units.restore(self.trees.mean())
        (_, slope), (_, bend) = jax.jvp(
            self.likelihood.mean_and_slope, (value,), (jnp.ones_like(value),)
        )
        return self.units.scale * bend / jnp.maximum(slope, 1e-30)

    def _drift(self) -> Values:
        """By how much the link's curvature would carry the mean of the draws past the mode."""
        mode, drift = self.trees.mean(), jnp.zeros(())
        # Far beyond the link's reach, the mean of a Gaussian there says nothing.
        sd = jnp.minimum(self._sd(), 1.5 * self.likelihood.reach / self.units.scale)
        for _ in range(0 if self.likelihood.is_linear else 3):
            mean = (_WEIGHTS * self.restore(mode - drift + _NODES * sd)).sum(0)
            mean = jnp.clip(mean, *self.likelihood.interior())
            drift += self.units.standardize(self.likelihood.link(mean)) - mode
        return drift

    def _sd(self) -> Values:
        return jnp.hypot(self.trees.sd(), self.common_sd)

    def _bent(self, step: Values) -> Values:
        """A step from the mode, taken on the scale of the cube root for a log link."""
        bend = self._curvature() * step / 3
        is_straight = jnp.abs(bend) < 1e-3
        bend = jnp.where(is_straight, 1, bend)
        return step * jnp.where(is_straight, 1, jnp.log1p(jnp.maximum(bend, -1)) / bend)
