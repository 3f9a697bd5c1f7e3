"""A model that returns the data, so that its coverage has a closed form and it compiles at once."""

import jax
import numpy as np

import jaxcart as jc
from jaxcart.bands.band import Promise
from jaxcart.designs.line import line_layout
from jaxcart.models.curve import LineModel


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


class Plain(LineModel):
    """Its rows are those of a line, whatever x is."""

    def layout(self, columns, observed, image_shape):
        return line_layout(np.arange(float(len(observed))))

    def condition(self, design, data, rng_key, previous):
        return Data(data.y[: design.num_rows], data.precision[: design.num_rows] ** -0.5)


def study(truth="sine", seed=0, **options):
    defaults = {"n": 16, "num_replicates": 203, "model": Plain(), "known_noise": True}
    defaults["standardize"] = False
    return jc.coverage_study(jax.random.key(seed), truth, **defaults | options, progress=False)
