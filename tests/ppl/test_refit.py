"""Bands of terms that have no exact pass, given draws of the other sites from a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive
from scipy import linalg

import jaxcart as jc

pytestmark = pytest.mark.thorough


def samples_of(model, intercepts):
    """Under Gaussian noise the band does not depend on the sampled trees."""
    trees = Predictive(model, num_samples=len(intercepts))(jax.random.key(0))["f_tree"]
    return {"a": intercepts, "f_tree": trees}


def test_a_term_in_two_covariates_gets_the_band_of_a_surface_and_the_doubt_of_the_rest():
    rng = np.random.default_rng(0)
    x = rng.random((200, 2))
    f = 2.0 * (x[:, 0] > 0.5) + x[:, 1]
    y, partition = 5 + f + 0.5 * rng.normal(size=200), jc.Partition(x)

    def model():
        f = jc.sample_tree("f", x, partition, model=jc.TableCART(max_depth=2))
        numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()) + f, 0.5), obs=y)

    samples = samples_of(model, 5 + np.array([-3.0, 3.0]))
    direct = jc.fit(x, y - y.mean(), noise_scale=0.5, correlation=0.0).band()
    centred = jc.TreeConditional(model, samples, centered=True).band()
    np.testing.assert_allclose(centred.upper, direct.upper, atol=0.01)
    assert centred.contains(f - f.mean())
    whole = jc.TreeConditional(model, samples)
    assert np.median(whole.pooled.sd()) == pytest.approx(3, rel=0.02)
    assert whole.band().width.min() > 2 * 1.96 * 3


def test_a_term_under_correlated_noise_gets_the_band_for_such_noise():
    x, root = np.linspace(0, 1, 300), np.linalg.cholesky(linalg.toeplitz(0.7 ** np.arange(300)))
    f = 4 * np.sin(6 * x)
    y, partition = f + root @ np.random.default_rng(0).normal(size=300), jc.Partition(x)

    def model():
        mean = numpyro.sample("a", dist.Normal()) + jc.sample_tree("f", x, partition)
        numpyro.sample("y", dist.MultivariateNormal(mean, scale_tril=jnp.asarray(root)), obs=y)

    pooled = jc.TreeConditional(model, samples_of(model, np.zeros(2))).pooled
    assert pooled.correlation == pytest.approx(0.7, abs=4 * np.sqrt(0.51 / 300))
    assert pooled.band().contains(f)
    assert pooled.band().width.mean() == pytest.approx(jc.fit(x, y).band().width.mean(), rel=0.2)


def test_a_semi_dense_term_has_the_evidence_of_the_papers_model():
    y = np.random.default_rng(0).normal(size=16)
    x = np.arange(16.0)
    model = jc.DyadicCART(jc.SemiDense(levels=2), jc.GPrior())
    law = jc.TreeRegression(x, jc.Partition(x), model=model)
    np.testing.assert_allclose(law.log_prob(y), model.posterior(y, 1.0).log_evidence, atol=1e-3)
