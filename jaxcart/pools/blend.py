"""The posterior of the default models: pooled trees and their rivals, weighed by evidence."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.arrays import Scalar, philox
from jaxcart.bands import default
from jaxcart.bands.band import Band, Promise
from jaxcart.bands.default import Doubts, Ingredients
from jaxcart.data.working import WorkingData, ratio
from jaxcart.designs.design import PerSite, precision_around, shifted
from jaxcart.designs.points import Points
from jaxcart.designs.sites import Sites
from jaxcart.pools.boxes import BoxPosterior
from jaxcart.pools.pooled_trees import PooledPosterior
from jaxcart.pools.random_walk import RandomWalk
from jaxcart.pools.rival import Rival
from jaxcart.pools.site_effects import SiteEffects
from jaxcart.pools.texture import Texture
from jaxcart.posteriors.posterior import Posterior

Values = Float[Array, " points"]


class Blend(Posterior):
    """f at a curve's sites, or at any points of a surface. Arrays have an entry for each site."""

    trees: Any
    rivals: tuple[Rival, Rival]  # the rough one, and site effects
    trees_log_evidence: Scalar
    residuals: PerSite  # from the trees
    precision: PerSite
    leverage: PerSite
    noise_share: Scalar
    doubts: Doubts
    points: Points | None  # of a surface
    promise: Promise | None = eqx.field(static=True)  # None if there is no default band

    @classmethod
    def of_curve(
        cls, trees: PooledPosterior, data: WorkingData, scale: Any, promise: Promise | None
    ) -> Blend:
        """``data`` are at the sites, and ``scale`` is the prior sd of f."""
        (mean, variance, log_evidence, _), precision = trees.moments, data.precision
        leverage = jnp.minimum(variance * precision, 1)
        sites: Sites = trees.trees.sites
        walk = RandomWalk.fit(sites, data.y, precision, scale, mean, leverage.sum(), log_evidence)
        residuals = data._replace(y=data.y - mean)
        return cls._of(trees, walk, log_evidence, residuals, mean, leverage, None, promise)

    @classmethod
    def of_surface(
        cls,
        trees: BoxPosterior,
        residuals: WorkingData,
        mean: PerSite,
        variance: PerSite,
        promise: Promise | None,
    ) -> Blend:
        """The trees' residuals, mean and variance are at the sites."""
        leverage = jnp.minimum(variance * residuals.precision, 1)
        texture = _unless_correlated(Texture.fit(*residuals[:2], leverage), residuals)
        return cls._of(
            trees, texture, trees.log_kernel, residuals, mean, leverage, trees.points, promise
        )

    @classmethod
    def _of(
        cls,
        trees: Posterior,
        rough: Rival,
        log_evidence: Scalar,
        residuals: WorkingData,
        mean: PerSite,
        leverage: PerSite,
        points: Points | None,
        promise: Promise | None,
    ) -> Blend:
        effects = SiteEffects.fit(*residuals[:2], leverage, residuals.num_observations)
        rivals = rough, _unless_correlated(effects, residuals)
        noise = ratio(residuals.num_observations, residuals.inflation * residuals.precision.sum())
        spread = jnp.var(mean, where=residuals.precision > 0)
        noise_share, doubts = noise / (noise + spread), Doubts.none(leverage.shape)
        return cls(
            trees,
            rivals,
            log_evidence,
            *residuals[:2],
            leverage,
            noise_share,
            doubts,
            points,
            promise,
        )

    def at(self, points: Points) -> Blend:
        """A surface's posterior at other points."""
        return dataclasses.replace(self, trees=self.trees.at(points), points=points)

    @property
    def log_evidence(self) -> Scalar:
        """Less a constant for each site."""
        return self.trees_log_evidence + jax.nn.logsumexp(self._log_odds)

    def mean(self) -> Values:
        return self._moments()[0]

    def sd(self) -> Values:
        return jnp.sqrt(self._moments()[1])

    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples points"]:
        tree_key, rng_key = jax.random.split(philox(rng_key))
        mean, shared = self.trees.mean(), self._read(self.doubts.shared)

        def from_rival(rival: Rival, own: Any, error: Values, key: PRNGKeyArray) -> Values:
            return self._read(rival.offset + own(key)) + self._read(rival.kept) * error

        branches = [functools.partial(from_rival, rival, rival.sampler()) for rival in self.rivals]

        def draw(pair: tuple[Values, PRNGKeyArray]) -> Values:
            pick_key, own_key, common_key = jax.random.split(pair[1], 3)
            pick = jax.random.categorical(pick_key, self._log_odds)
            error = jax.lax.switch(
                pick, [lambda error, _: error, *branches], pair[0] - mean, own_key
            )
            remote, *common = jax.random.normal(common_key, (1 + len(shared),))
            error += sum(z * term for z, term in zip(common, shared, strict=True))
            return mean + error + remote * jnp.sqrt(self._remoteness)

        draws = self.trees.sample(tree_key, num_samples)
        return jax.lax.map(draw, (draws, jax.random.split(rng_key, num_samples)))

    def default_band(self, level: float) -> Band | None:
        if self.promise is None:
            return None
        constants = default.CURVES if self.points is None else default.SURFACES
        return band_around(self.mean(), self.ingredients(), level, constants, self.promise)

    def ingredients(self) -> Ingredients:
        """What the default band is made of."""
        seen = self.precision > 0
        own_variance = self._read(1 / jnp.maximum(self.precision, 1e-20))
        means, variances = self._by_prior()
        # A shrunken effect would miss one odd site among many, so each is taken at face value.
        means = means.at[2].set(means[0] + self._read(seen * self.residuals))
        variances = variances.at[2].set(jnp.where(self._read(seen), own_variance, variances[2]))
        typical = default.typical_leverage(self.leverage, seen)
        typical_variance = self._read(typical / precision_around(self.precision))
        doubts = self.doubts
        return Ingredients(
            means,
            variances + self._remoteness,
            jnp.array([0, *(rival.log_evidence for rival in self.rivals)]),
            jnp.array([0, *(rival.log_prior for rival in self.rivals)]),
            self._read(self._pulls()),
            jnp.where(self._remoteness > 0, 1e20, own_variance),
            typical_variance,
            self.noise_share,
            self.leverage.sum(),
            doubts._replace(
                **{n: self._read(getattr(doubts, n)) for n in ("below", "above", "shared")}
            ),
        )

    def _pulls(self) -> Float[Array, "2 *sites"]:
        """Residuals that lie high before a place and low after it hint at a jump down there."""
        scores, found = self.precision * self.residuals, []
        for axis in range(scores.ndim):
            total, weight = (jnp.cumsum(values, axis) for values in (scores, self.precision))
            level = ratio(scores.sum(axis, keepdims=True), self.precision.sum(axis, keepdims=True))
            before = total - level * weight
            found += [before, -shifted(before, -1, axis)]
        pulls = jnp.stack(found)
        return jnp.stack([-pulls.min(0), pulls.max(0)])

    @property
    def _log_odds(self) -> Float[Array, "3"]:
        return jnp.array([0, *(rival.log_evidence + rival.log_prior for rival in self.rivals)])

    @property
    def _remoteness(self) -> Any:
        return 0.0 if self.points is None else self.points.doubt

    def _by_prior(self) -> tuple[Float[Array, "3 points"], Float[Array, "3 points"]]:
        mean, variance = self.trees.mean(), self.trees.sd() ** 2
        means = [mean + self._read(rival.offset) for rival in self.rivals]
        variances = [
            self._read(r.kept) ** 2 * variance + self._read(r.variance) for r in self.rivals
        ]
        return jnp.stack([mean, *means]), jnp.stack([variance, *variances])

    def _moments(self) -> tuple[Values, Values]:
        (means, variances), shares = self._by_prior(), jax.nn.softmax(self._log_odds)[:, None]
        mean = means[0] + (shares * (means - means[0])).sum(0)
        variance = (shares * (variances + (means - mean) ** 2)).sum(0)
        return mean, variance + self._remoteness + (self._read(self.doubts.shared) ** 2).sum(0)

    def _read(self, field: Float[Array, "*batch sites"]) -> Float[Array, "*batch points"]:
        if self.points is None:
            return field
        return jax.lax.collapse(field, field.ndim - self.leverage.ndim)[..., self.points.bin]


def band_around(
    center: Values, parts: Ingredients, level: float, constants: default.Constants, promise: Promise
) -> Band:
    lower, upper = default.edges(parts, level, constants)
    # The band weighs the priors otherwise than the estimate does, and must not seem to rule it out.
    margin = (upper - lower) / 8
    lower, upper = jnp.minimum(lower, center - margin), jnp.maximum(upper, center + margin)
    return Band(lower, center, upper, level, "simultaneous band", promise)


def _unless_correlated(rival: Rival, data: WorkingData) -> Rival:
    """A rival that is fitted to the residuals would take correlated noise for f."""
    log_prior = jnp.where(jnp.asarray(data.inflation) > 1.01, -jnp.inf, rival.log_prior)
    return dataclasses.replace(rival, log_prior=log_prior)
