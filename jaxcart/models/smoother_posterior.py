"""The result of the default curve model, and its band."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart import running
from jaxcart.bands import pooled
from jaxcart.bands.band import Band, Promise
from jaxcart.designs.sites import Sites
from jaxcart.leaves.polynomial import PolynomialLeaf
from jaxcart.posteriors.pooled_trees import PooledTrees
from jaxcart.posteriors.posterior import Posterior

PerSite = Float[Array, " sites"]
Scalar = Float[Array, ""]


class Pass(NamedTuple):
    """The moments from one exact pass, and all that went into it, in standard units."""

    mean: PerSite
    variance: PerSite
    y: PerSite
    precision: PerSite
    nominal_precision: PerSite  # before outliers were weighted down
    noise_variance: PerSite  # at the weight of an average site
    leaf: PolynomialLeaf
    freedom: Scalar  # of the noise estimate
    is_robust: Bool[Array, ""]

    @classmethod
    def blank(cls, capacity: int, num_degrees: int) -> "Pass":
        leaf = PolynomialLeaf(jnp.ones(num_degrees), jnp.ones(num_degrees))
        ones = jnp.ones(capacity)
        return cls(ones, ones, ones, ones, ones, ones, leaf, ones[0], jnp.array(False))

    def edges(self, level: Scalar, sites: Sites) -> tuple[PerSite, PerSite]:
        # Beside a jump the pool's variance can far exceed that of the site's own data. A little
        # more than that is enough, as the mean lies near the data there.
        variance = jnp.minimum(self.variance, 1.3 / self.precision)
        scores = (self.y - self.mean) * jnp.sqrt(self.precision)
        allowance = pooled.Allowance.of(variance, self.nominal_precision, scores, sites.size)
        z = pooled.multiplier(level, sites.size, self.freedom)
        return allowance.edges(self.mean, jnp.sqrt(variance), z)


class CurvePosterior(Posterior):
    """The pool of exact posteriors at the sites, given the noise and prior that were learnt."""

    last: Pass
    last_gaussian: Pass  # the same, unless the noise turned out to have heavy tails
    may_be_outlier: Bool[Array, " sites"]
    sites: Sites
    split_log_odds: Float[Array, "*heights"]
    loc: Scalar
    scale: Scalar
    mean_weight: Scalar
    num_grids: int = eqx.field(static=True)

    @property
    def has_measured_band(self) -> bool:
        """Fewer grids hide the bias that the band relies on seeing."""
        return self.num_grids >= 16

    @jax.jit
    def mean(self) -> PerSite:
        return self.loc + self.scale * self.last.mean

    @jax.jit
    def sd(self) -> PerSite:
        return self.scale * jnp.sqrt(self.last.variance)

    @jax.jit
    def noise_scale(self) -> PerSite:
        """The noise sd of a row of weight 1; under heavy tails, its Student-t scale."""
        return self.scale * jnp.sqrt(self.last.noise_variance * self.mean_weight)

    @eqx.filter_jit
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples sites"]:
        last = self.last
        statistics = last.leaf.summarize(last.y, last.precision, jnp.asarray(self.sites.position))
        trees = PooledTrees(last.leaf, statistics, self.sites, self.split_log_odds, self.num_grids)
        return self.loc + self.scale * trees.sample(rng_key, num_samples)

    def default_band(self, level: float) -> Band | None:
        if not self.has_measured_band:
            return None
        lower, center, upper = self._edges(level)
        return Band(lower, center, upper, level, "simultaneous band", Promise.MEASURED)

    @jax.jit
    def _edges(self, level: Scalar) -> tuple[PerSite, PerSite, PerSite]:
        """A far point may be an outlier or a spike in f, so the band holds both readings."""

        def widen(number: Array, edges: tuple[PerSite, PerSite]) -> tuple[PerSite, PerSite]:
            pick = functools.partial(jnp.where, number == 0)
            lower, upper = jax.tree.map(pick, self.last, self.last_gaussian).edges(
                level, self.sites
            )
            return jnp.minimum(edges[0], lower), jnp.maximum(edges[1], upper)

        lower, upper = jax.lax.fori_loop(0, 1 + self.last.is_robust, widen, (self.last.mean,) * 2)
        rounding = jnp.finfo(lower.dtype).eps * (32 + 2 * jnp.abs(self.loc / self.scale))
        lower, upper = lower - rounding, upper + rounding

        def without_spikes(edge: PerSite) -> PerSite:
            return jnp.where(self.may_be_outlier, running.median_of_3(edge, self.sites.size), edge)

        lower = jnp.minimum(lower, without_spikes(lower))
        upper = jnp.maximum(upper, without_spikes(upper))
        return self.loc + self.scale * lower, self.mean(), self.loc + self.scale * upper
