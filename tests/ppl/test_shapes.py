"""The priors on a term's leaves, against lists of every tree on five points."""

import math

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from dense_trees import partitions
from numpyro.infer import MCMC, Predictive
from scipy import stats
from scipy.special import logsumexp, softmax
from tree_terms import SITE, X, assert_mean, components, num_leaves, prior_draws, runs

import jaxcart as jc
from jaxcart.ppl.packing import Cells

PARTITION, KEY = jc.Partition(X), jax.random.key(0)
Y = np.array([1.5, -1.0, -0.4, 2.5, 0.3, -0.9, 1.7])


def conditionally_uniform(rate, is_allowed=lambda leaves: True):
    weights = {}
    for leaves, _ in partitions(0, 8, 5, 0.5):
        k = len(leaves)
        if is_allowed(leaves):
            weights[tuple(leaves)] = rate**k / math.factorial(k) * k / math.comb(2 * k - 2, k - 1)
    return {leaves: weight / sum(weights.values()) for leaves, weight in weights.items()}


def prior_trees(x, term, size):
    def model():
        jc.sample_tree("f", x, jc.Partition(x), model=term)

    return np.asarray(Predictive(model, num_samples=size)(KEY)["f_tree"])


def test_by_default_a_jump_has_no_favourite_place():
    is_cut = prior_trees(np.arange(100), jc.PolynomialTree(max_degree=0), 20_000)[:, 0, 1:] > 0
    assert_mean(is_cut[None], 9 / 511)  # one over the mean of the lengths 1, 2, ..., 256


def test_draws_from_the_default_prior_have_their_stated_chances():
    term, chances = jc.PolynomialTree(max_degree=0), runs()
    starts = prior_trees(X, term, 20_000)[:, 0] > 0
    for leaves, chance in chances.items():
        own = np.isin(np.arange(5), [first for first, _ in leaves])
        assert stats.binomtest((starts == own).all(axis=1).sum(), 20_000, chance).pvalue > 1e-4
        log_prob = term.shapes(PARTITION).log_prob(Cells.from_starts(own))
        assert np.exp(log_prob) == pytest.approx(chance, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "is_allowed"),
    [
        ({}, lambda leaves: True),
        ({"levels": 2}, lambda leaves: max(stop - first for first, stop in leaves) <= 2),
        ({"max_depth": 2}, lambda leaves: all(first % 2 == 0 for first, _ in leaves)),
    ],
    ids=["plain", "semi-dense", "shallow"],
)
def test_the_conditionally_uniform_prior_and_its_evidence(options, is_allowed):
    prior = jc.SemiDense(jc.ConditionallyUniform(12.0), options.get("levels", 0))
    term = jc.PolynomialTree(prior, max_depth=options.get("max_depth"))
    chances = conditionally_uniform(12.0, is_allowed)
    terms = [
        log_prior + stats.multivariate_normal.logpdf(Y, cov=b[SITE] @ b[SITE].T + np.eye(7) / 4)
        for log_prior, b, _ in components(chances)
    ]
    law = jc.TreeRegression(X, PARTITION, noise_scale=0.5, model=term)
    assert law.log_prob(Y) == pytest.approx(logsumexp(terms), abs=1e-3)
    expected = sum(len(leaves) * chance for leaves, chance in chances.items())
    assert_mean(num_leaves(prior_trees(X, term, 4000))[None], expected)


def test_a_conditionally_uniform_term_with_an_unknown_rate():
    counts = np.array([4, 0, 1, 9, 2, 0, 6])

    def model():
        rate = jax.numpy.exp(2 + numpyro.sample("u", dist.Normal()))
        f = jc.sample_tree(
            "f", X, PARTITION, model=jc.PolynomialTree(jc.ConditionallyUniform(rate))
        )
        numpyro.sample("y", dist.Poisson(jax.numpy.exp(f)), obs=counts)

    mcmc = MCMC(jc.TreeGibbs(model), num_warmup=200, num_samples=6000, progress_bar=False)
    mcmc.run(KEY)
    samples, rng = mcmc.get_samples(group_by_chain=True), np.random.default_rng(0)
    nodes, shares = np.polynomial.hermite_e.hermegauss(9)
    sizes = rng.multinomial(600_000, shares / shares.sum())
    draws = [
        prior_draws(rng, conditionally_uniform(np.exp(2 + u)), size)
        for u, size in zip(nodes, sizes, strict=True)
    ]
    f, leaves = map(np.concatenate, zip(*draws, strict=True))
    weights = softmax(stats.poisson.logpmf(counts, np.exp(f[:, SITE])).sum(axis=1))
    for found, values in (
        (samples["f"], f[:, SITE]),
        (num_leaves(samples["f_tree"]), leaves),
        (samples["u"], np.repeat(nodes, sizes)),
    ):
        mean = weights @ values
        assert_mean(found, mean, np.sqrt(weights**2 @ (values - mean) ** 2))


def test_exact_draws_under_the_conditionally_uniform_prior():
    def model():
        term = jc.PolynomialTree(jc.ConditionallyUniform(12.0))
        numpyro.sample("y", jc.TreeRegression(X, PARTITION, model=term), obs=Y)

    logs, means = [], []
    for log_prior, basis, _ in components(conditionally_uniform(12.0)):
        prior = basis[SITE] @ basis[SITE].T
        logs.append(log_prior + stats.multivariate_normal.logpdf(Y, cov=prior + np.eye(7)))
        means.append(prior @ np.linalg.solve(prior + np.eye(7), Y))
    draws = jc.TreeConditional(model, {"unused": np.zeros(4000)}).sample(KEY)
    assert_mean(draws[None], softmax(logs) @ means)
