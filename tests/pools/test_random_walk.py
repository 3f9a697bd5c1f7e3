import jax
import numpy as np
from scipy import special, stats

from jaxcart.designs.sites import Sites
from jaxcart.pools.random_walk import RandomWalk

N, SCALE = 50, 1.5


def fit_and_dense():
    rng = np.random.default_rng(0)
    x, precision = np.sort(rng.random(N)), rng.uniform(2, 30, N)
    y = np.sin(5 * x) + rng.normal(size=N) / np.sqrt(precision)
    y_padded, padded = (np.pad(values, (0, 64 - N)) for values in (y, precision))
    walk = jax.jit(RandomWalk.fit)(Sites.at(x, 64), y_padded, padded, SCALE, np.zeros(64), 8.0, 0.0)

    logs, means, seconds = [], [], []
    for steps in np.asarray(walk.steps, float)[:N].T:
        assert steps[0] == SCALE**2
        prior = np.minimum.outer(steps.cumsum(), steps.cumsum())
        total = prior + np.diag(1 / precision)
        gain = prior @ np.linalg.inv(total)
        logs.append(stats.multivariate_normal(cov=total).logpdf(y))
        means.append(gain @ y)
        seconds.append(prior - gain @ prior + np.outer(means[-1], means[-1]))
    mean, second = (np.tensordot(special.softmax(logs), each, 1) for each in (means, seconds))
    evidence = special.logsumexp(logs, b=1 / len(logs)) - np.log(precision / (2 * np.pi)).sum() / 2
    return walk, evidence, mean, second - np.outer(mean, mean)


def test_the_filter_matches_dense_algebra():
    walk, evidence, mean, covariance = fit_and_dense()
    np.testing.assert_allclose(walk.log_evidence, evidence, atol=1e-3)
    np.testing.assert_allclose(walk.offset[:N], mean, atol=1e-4)
    np.testing.assert_allclose(walk.variance[:N], np.diag(covariance), rtol=1e-3)


def test_draws_have_its_covariance():
    walk, _, _, covariance = fit_and_dense()
    draws = np.asarray(jax.vmap(walk.sampler())(jax.random.split(jax.random.key(0), 20_000)))[:, :N]
    products = draws[:, ::5, None] * draws[:, None, 1::5]
    assert (np.abs(products.mean(0) - covariance[::5, 1::5]) < 4.5 * stats.sem(products)).all()
