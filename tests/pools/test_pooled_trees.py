import dense_trees
import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxcart.designs.sites import Sites
from jaxcart.leaves.polynomial import PolynomialLeaf
from jaxcart.pools.pooled_trees import PooledTrees
from jaxcart.trees import shifted_grids as grids


def random_problem(seed, n, num_grids):
    rng = np.random.default_rng(seed)
    x, weights = np.sort(rng.random(n)), rng.uniform(2, 30, n)
    y = np.sin(5 * x) + (x > 0.6) + rng.normal(size=n) / np.sqrt(weights)
    split, scales, degree_weights = rng.uniform(0.2, 0.8), *rng.uniform(0.3, 2, (2, 4))

    leaf, sites = PolynomialLeaf(scales, degree_weights), Sites.at(x, 16)
    padded = (np.pad(values, (0, 16 - n)) for values in (y, weights))
    trees = PooledTrees(leaf, *padded, sites, np.log(split / (1 - split)), num_grids)
    evidence, mean, cov = dense_trees.pooled(
        x, y, weights, trees.grids.offsets, split, scales, degree_weights
    )
    return trees, evidence - np.log(weights / (2 * np.pi)).sum() / 2, mean, cov


def assert_matches_enumeration(n, num_grids, tolerance):
    summarize = jax.jit(lambda trees: trees.moments())
    for seed in range(3):
        trees, evidence, mean, cov = random_problem(seed, n - seed, num_grids)
        moments = summarize(trees)
        evidence = logsumexp(evidence, b=1 / num_grids)
        np.testing.assert_allclose(moments.log_evidence, evidence, atol=tolerance, rtol=0)
        np.testing.assert_allclose(moments.mean[: len(mean)], mean, atol=tolerance, rtol=0)
        sd = np.sqrt(moments.variance[: len(mean)])
        np.testing.assert_allclose(sd, np.sqrt(np.diag(cov)), atol=tolerance, rtol=0)


@pytest.mark.parametrize(("n", "num_grids"), [(16, 1), (14, 16)])
def test_moments_match_enumeration_in_float64(x64, n, num_grids):
    assert_matches_enumeration(n, num_grids, 1e-9)


def test_moments_match_enumeration_in_float32():
    assert_matches_enumeration(16, 4, 1e-4)


def test_draws_have_the_enumerated_mean_and_covariance():
    trees, _, mean, cov = random_problem(0, 13, 4)
    draws = jax.jit(PooledTrees.sample, static_argnums=2)(trees, jax.random.key(0), 50_000)
    deviations = np.asarray(draws, float)[:, :13] - mean
    products = deviations[:, :, None] * deviations[:, None, :] - cov
    for errors in (deviations, products):
        # 104 distinct comparisons: 4.5 standard errors gives a false alarm once in 1,400 seeds.
        assert (np.abs(errors.mean(0)) < 4.5 * errors.std(0) / np.sqrt(len(draws))).all()


def test_gradient_of_the_evidence_matches_finite_differences(x64):
    trees, *_ = random_problem(0, 11, 1)
    y = np.sin(np.arange(16.0))

    @jax.jit
    @jax.value_and_grad
    def evidence(t):
        leaf = PolynomialLeaf((t, 0.5), (1.0, t))
        return PooledTrees(
            leaf, t * y, t * (trees.sites.widths > 0), trees.sites, t, 1
        ).log_evidence()[0]

    slope = (evidence(1.3 + 1e-6)[0] - evidence(1.3 - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(evidence(1.3)[1], slope, rtol=1e-6)


@pytest.mark.parametrize("bits", range(4, 13))
def test_offsets_are_spread_modulo_every_power_of_two(bits):
    places = np.sort(grids.ShiftedGrids(2**12, 16).offsets % 2**bits)
    gaps = np.diff(places, append=places[0] + 2**bits)
    assert gaps.max() <= 2 * 2**bits / 16
