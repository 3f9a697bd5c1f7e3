"""Many chains give a posterior like any other, and say when they disagree."""

import heap_trees as reference
import jax
import numpy as np
import pytest
from numpyro import diagnostics

import jaxcart as jc
from jaxcart.diagnostics import effective_sample_size, split_r_hat

pytestmark = pytest.mark.thorough

KEY = jax.random.key(0)
Y = np.array([0.3, -0.1, 0.2, 2.1, 1.9, 2.4, 2.2, 1.6])


def assert_close(sampled, inclusion, mean, sd):
    """Within 4.5 Monte Carlo errors. A fourth moment of 9 covers these mixtures' tails."""
    assert sampled.converged
    size = np.asarray(sampled.effective_sample_size).min()
    error = np.sqrt((inclusion * (1 - inclusion) + 1 / size) / size)
    assert (abs(np.asarray(sampled.inclusion_probabilities) - inclusion) <= 4.5 * error).all()
    assert (abs(np.asarray(sampled.mean()) - mean) < 4.5 * sd / np.sqrt(size)).all()
    np.testing.assert_allclose(sampled.sd(), sd, rtol=4.5 * np.sqrt(2 / size))


def test_general_covariance_matches_enumeration():
    root = np.random.default_rng(1).normal(size=(8, 5))
    covariance = root @ root.T / 4  # singular, which is allowed
    trees, design = reference.all_trees(3), reference.haar_matrix(8, 3)
    given = reference.gaussian(Y, np.full(8, 0.25), design, lambda t: covariance[np.ix_(t, t)])
    exact = reference.enumerate_posterior(trees, reference.conditionally_uniform(3), given)
    model = jc.DyadicCART(jc.ConditionallyUniform(3), jc.CovariancePrior(covariance))
    sampled = jc.DyadicMCMC(model, thinning=20).posterior(Y, 0.5, rng_key=KEY)

    found = jax.jit(jax.vmap(sampled.given_tree.log_likelihood))(trees)
    np.testing.assert_allclose(found, [given(tree)[0] for tree in trees], atol=1e-4)
    assert_close(sampled, exact["inclusion"], exact["mean"], exact["sd"])
    draws = np.asarray(sampled.sample(KEY, 4000))
    np.testing.assert_allclose(draws.std(axis=0), sampled.sd(), rtol=4.5 * np.sqrt(2 / 4000))
    with pytest.raises(ValueError, match="DyadicMCMC"):
        model.posterior(Y, 0.5)


def deep_signal():
    coefficients = np.random.default_rng(0).normal(size=256) / 2**10
    coefficients[200] += 0.02
    return coefficients, 2**20


def test_twigs_find_a_deep_signal_and_grow_prune_says_that_it_cannot():
    model = jc.DyadicCART(jc.GaltonWatson())
    exact = model.sequence_posterior(*deep_signal())
    sampled = jc.DyadicMCMC(model, thinning=20).sequence_posterior(*deep_signal(), rng_key=KEY)
    assert_close(
        sampled, *map(np.asarray, (exact.inclusion_probabilities, exact.mean(), exact.sd()))
    )
    assert sampled.inclusion_probabilities[200] == 1
    np.testing.assert_array_equal(sampled.most_probable_tree(), exact.most_probable_tree())

    plain = jc.DyadicMCMC(model, thinning=20, twigs=False)
    with pytest.warns(RuntimeWarning, match="chains disagree"):
        stuck = plain.sequence_posterior(*deep_signal(), rng_key=KEY)
    assert not stuck.converged
    assert "disagree" in repr(stuck)


@pytest.mark.slow
def test_the_g_prior_as_a_general_covariance_under_vmap():
    def covariance(tree, size):
        return jc.g_prior_covariance(tree, 8.0, size)

    data = np.stack([Y, Y[::-1] / 2])
    chains = jc.DyadicMCMC(jc.DyadicCART(jc.GaltonWatson(), jc.CovariancePrior(covariance)))
    batch = jax.vmap(lambda y: chains.posterior(y, 0.5, rng_key=KEY))(data)
    for row, y in enumerate(data):
        exact = jc.DyadicCART(jc.GaltonWatson(), jc.GPrior(8)).posterior(y, 0.5)
        sampled = jax.tree.map(lambda leaf, row=row: leaf[row], batch)
        assert_close(
            sampled, *map(np.asarray, (exact.inclusion_probabilities, exact.mean(), exact.sd()))
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "n"),
    [
        (jc.DyadicCART(), 1024),
        (jc.DyadicCART(jc.ConditionallyUniform(), jc.GPrior()), 300),
        (jc.DyadicCART(jc.Exponential(), jc.LaplacePrior(), basis=jc.Daubechies(2)), 256),
    ],
)
def test_default_chains_match_the_exact_posterior(model, n):
    y = jc.signals.on_grid("doppler", n) + np.random.default_rng(0).normal(size=n)
    exact, sampled = model.posterior(y, 1.0), jc.DyadicMCMC(model).posterior(y, 1.0, rng_key=KEY)
    assert sampled.converged
    error = np.asarray(exact.sd() / np.sqrt(sampled.effective_sample_size[:-1]))
    assert (abs(np.asarray(sampled.mean() - exact.mean())) < 5 * error).all()


@pytest.mark.slow
def test_coming_near_the_cap_on_leaves_raises():
    model = jc.DyadicCART(jc.GaltonWatson(), jc.CovariancePrior(np.eye(8), max_leaves=5))
    with pytest.raises(Exception, match="max_leaves = 5"):
        jax.block_until_ready(jc.DyadicMCMC(model, thinning=5).posterior(Y, 0.5, rng_key=KEY))


def test_priors_that_the_moves_cannot_explore_are_refused():
    with pytest.raises(ValueError, match="cannot explore Flat"):
        jc.DyadicMCMC(jc.DyadicCART(jc.Flat())).posterior(Y, 0.5, rng_key=KEY)


def test_diagnostics_agree_with_numpyro_and_survive_constants():
    noise = np.random.default_rng(0).normal(size=(4, 4000, 3))
    draws, correlation = noise.copy(), np.array([0.0, 0.5, 0.8])
    for t in range(1, 4000):
        draws[:, t] += correlation * draws[:, t - 1]
    np.testing.assert_allclose(split_r_hat(draws), diagnostics.split_gelman_rubin(draws), atol=1e-5)
    halves = np.concatenate(np.split(draws, 2, axis=1))
    expected = diagnostics.effective_sample_size(halves)
    np.testing.assert_allclose(effective_sample_size(draws), expected, rtol=1e-3)

    draws[:] = 0.1
    draws[0, :, 1] = 0.2
    assert split_r_hat(draws)[0] == 1
    assert split_r_hat(draws)[1] > 100
    assert effective_sample_size(draws)[0] == 16_000
