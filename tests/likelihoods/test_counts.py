import jax
import numpy as np
import pytest
from dense_trees import partitions
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, softmax, xlogy

import jaxcart as jc
from jaxcart.models.counts import LIKELIHOODS
from jaxcart.models.curve import CurveData, condition

KEY = jax.random.key(0)
N = 64  # every fit here has this capacity, and so shares a compilation


def poisson_leaf(leaf, y, w):
    """The log evidence over that of the saturated fit, and the posterior."""
    a, b = float(leaf.concentration), float(leaf.rate)
    shape, rate = a + w @ y, b + w.sum()
    evidence = gammaln(shape) - shape * np.log(rate) - gammaln(a) + a * np.log(b)
    return evidence - w @ (xlogy(y, y) - y), stats.gamma(shape, scale=1 / rate)


def bernoulli_leaf(leaf, y, w):
    a, b = float(leaf.successes), float(leaf.failures)
    ones, zeros = a + w @ y, b + w @ (1 - y)
    return betaln(ones, zeros) - betaln(a, b), stats.beta(ones, zeros)


@pytest.mark.parametrize(
    ("likelihood", "reference", "y"),
    [
        ("poisson", poisson_leaf, [0, 0, 7, 1, 12]),
        ("poisson", poisson_leaf, 1_000_000 + 1500 * np.array([0, 1, 6, 5, -3])),
        ("bernoulli", bernoulli_leaf, [0, 0, 1, 0, 1]),
    ],
)
def test_the_pool_matches_a_list_of_all_trees(likelihood, reference, y):
    y, w, model = np.array(y, float), np.array([1, 3, 0.5, 0, 2]), LIKELIHOODS[likelihood]
    post = condition(model, CurveData.on_grid(y, w), None)
    cells = {(a, b): reference(post.trees.leaf, y[a:b], w[a:b]) for b in range(6) for a in range(b)}
    moments = {cell: [law.moment(1), law.moment(2)] for cell, (_, law) in cells.items()}
    evidence, pooled = [], []
    for offset in post.trees.grids.offsets:
        trees = partitions(-offset, 128, 5, model.split_probability)
        logs = [prior + sum(cells[cell][0] for cell in leaves) for leaves, prior in trees]
        by_site = [[moments[a, b] for a, b in leaves for _ in range(a, b)] for leaves, _ in trees]
        evidence.append(logsumexp(logs))
        pooled.append(np.tensordot(softmax(logs), by_site, 1))
    mean, square = np.mean(pooled, axis=0).T
    sd = np.sqrt(square - mean**2)
    assert post.moments.log_evidence == pytest.approx(np.mean(evidence), abs=2e-3)
    np.testing.assert_array_less(np.abs(post.mean()[:5] - mean), 2e-3 * sd)
    np.testing.assert_allclose(post.sd()[:5], sd, rtol=2e-3)


@pytest.mark.parametrize(
    ("likelihood", "low", "high"), [("poisson", 1, 9), ("bernoulli", 0.1, 0.9)]
)
def test_draws_have_the_posterior_mean(likelihood, low, high):
    y = LIKELIHOODS[likelihood].simulate(KEY, np.where(np.arange(N) > 23, high, low))
    post = jc.fit_grid(y, likelihood=likelihood)
    draws = post.sample(KEY, 1000)
    np.testing.assert_array_less(np.abs(draws.mean(0) - post.mean()), 4.5 * post.sd() / 1000**0.5)


@pytest.mark.parametrize(
    ("likelihood", "value"),
    [("poisson", 0), ("poisson", 1e9), ("bernoulli", 0), ("bernoulli", 1)],
)
def test_constant_data_lie_in_a_band_that_stays_in_the_support(likelihood, value):
    post = jc.fit(np.arange(N), np.full(N, value), likelihood=likelihood)
    low, high = LIKELIHOODS[likelihood].support
    for band in (post.band(), post.band(x=[-100, 7.5, 500])):
        assert band.contains(value)
        assert np.isfinite(band.width).all()
        assert (band.lower >= low).all()
        assert (band.upper <= high).all()


def test_light_weights_leave_the_rate_where_it_is():
    post = jc.fit_grid(np.full(N, 10), weights=1e-6, likelihood="poisson")
    np.testing.assert_allclose(post.mean(), 10, rtol=0.1)


def test_a_weight_repeats_a_row_and_nan_leaves_it_out():
    x, y = np.arange(30), np.random.default_rng(0).poisson(np.linspace(1, 20, 30))
    weighted = jc.fit(x, y, weights=1 + (x < 10), likelihood="poisson")
    repeated = jc.fit(np.r_[x, x[:10], 5], np.r_[y, y[:10], np.nan], likelihood="poisson")
    np.testing.assert_allclose(repeated.band().upper[:30], weighted.band().upper, rtol=1e-4)


@pytest.mark.parametrize(
    ("likelihood", "bad"), [("poisson", -1), ("poisson", 0.5), ("bernoulli", 2)]
)
def test_values_outside_the_support_are_refused_by_row(likelihood, bad):
    with pytest.raises(ValueError, match="Row 2"):
        jc.fit([0, 1, 2], [np.nan, 1, bad], likelihood=likelihood)


@pytest.mark.slow
@pytest.mark.parametrize("truth", ["sine", "blocks"])
@pytest.mark.parametrize(
    ("likelihood", "low", "high"), [("poisson", 1, 9), ("bernoulli", 0.1, 0.9)]
)
def test_bands_cover(likelihood, low, high, truth):
    model, shape = LIKELIHOODS[likelihood], jc.signals.on_grid(truth, 1024)
    mean = low + (high - low) * (shape - shape.min()) / np.ptp(shape)
    covered = jax.lax.map(
        lambda key: model.posterior(model.simulate(key, mean)).band().contains(mean),
        jax.random.split(KEY, 200),
    )
    assert covered.mean() >= 0.93
