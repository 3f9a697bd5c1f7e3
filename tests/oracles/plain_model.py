"""A model that returns the data, so that its coverage has a closed form and it compiles at once."""

import jax
import jax.numpy as jnp

import jaxcart as jc
from jaxcart.bands.band import Promise
from jaxcart.engine.model import ExactModel


class Data(jc.Posterior):
    y: jax.Array
    scale: jax.Array

    def mean(self):
        return self.y

    def sd(self):
        return self.scale

    def sample(self, rng_key, num_samples):
        return self.y + self.scale * jax.random.normal(rng_key, (num_samples, *self.y.shape))

    def default_band(self, level):
        half = self.scale * jax.scipy.special.ndtri((1 + level ** (1 / self.y.size)) / 2)
        return jc.Band(self.y - half, self.y, self.y + half, level, "band", Promise.EVERY_N)


class Plain(ExactModel):
    def posterior(self, y, noise_scale, *, weights=None):
        return Data(y, noise_scale / jnp.sqrt(jnp.ones_like(y) if weights is None else weights))


def study(truth="sine", seed=0, **options):
    defaults = {"n": 16, "num_replicates": 203, "model": Plain(), "known_noise": True}
    return jc.coverage_study(jax.random.key(seed), truth, **defaults | options, progress=False)
