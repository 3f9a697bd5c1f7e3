import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC

import jaxcart as jc

pytestmark = pytest.mark.thorough

N = 100
X, OTHER = np.arange(N), np.random.default_rng(0).permutation(N)
PARTITION, STEPS = jc.Partition(X), jc.PolynomialTree(max_degree=0)


def model(y):
    f = jc.sample_tree("f", X, PARTITION, scale=10.0, model=STEPS)
    g = jc.sample_tree("g", OTHER, PARTITION, scale=10.0, model=STEPS)
    numpyro.sample("y", dist.Normal(f + g), obs=y)


def test_one_term_keeps_no_spike_for_the_jump_of_another():
    def largest_spike(rng_key):
        place_key, noise_key, chain_key = jax.random.split(rng_key, 3)
        is_after = jax.random.randint(place_key, (), 20, 80) < OTHER
        mcmc = MCMC(jc.TreeGibbs(model), num_warmup=200, num_samples=10, progress_bar=False)
        mcmc.run(chain_key, 20 * is_after + jax.random.normal(noise_key, (N,)))
        return mcmc.get_samples()["f"].mean(axis=0).ptp()

    spikes = jax.lax.map(largest_spike, jax.random.split(jax.random.key(0), 20))
    assert spikes.max() < 5  # f is flat, and such a spike is 20 high


def test_a_band_widens_by_what_the_other_terms_take_up():
    def width(y, effects):
        def summed_out():
            loc = numpyro.sample("effects", dist.Normal(0, 3**-0.5).expand([N]))
            numpyro.sample("y", jc.TreeRegression(X, PARTITION, loc), obs=y)

        return jc.TreeConditional(summed_out, {"effects": effects}).band().width.mean()

    # These effects have a leverage of 1/4, and so leave 3/4 of a feature to be seen.
    noise, *normal = np.random.default_rng(0).normal(size=(65, N))
    y = noise / np.sqrt(0.75)
    draws = y / 4 + np.array(normal) / 2
    assert width(y, draws) / width(noise, 0 * draws) == pytest.approx(4 / 3, rel=0.1)


def test_a_band_allows_for_uneven_noise_that_the_model_leaves_out():
    x = np.arange(400)
    sd, partition = np.where(x < 120, 3.0, 1.0), jc.Partition(x)
    y = sd * np.random.default_rng(0).normal(size=400)

    def pooled(noise_scale):
        def summed_out():
            numpyro.sample("y", jc.TreeRegression(x, partition, 0.0, noise_scale, scale=3), obs=y)

        return jc.TreeConditional(summed_out, {"unused": np.zeros(1)}).pooled

    even, right = pooled(1.0), pooled(sd)
    assert even.band().contains(0)
    assert np.std(even.mean()) < 1  # taken for f, the noise would give it an sd near 1.5
    assert even.band().width.mean() < 1.5 * right.band().width.mean()
