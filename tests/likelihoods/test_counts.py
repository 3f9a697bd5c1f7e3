import jax
import numpy as np
import pytest
from replicates import assert_covers, assert_narrower, replicate
from scipy import special, stats

import jaxcart as jc
from jaxcart.data.working import Response
from jaxcart.likelihoods.counts import Poisson
from jaxcart.noise.correlation import autoregressive
from jaxcart.noise.noise import Noise

KEY = jax.random.key(0)
N = 64  # most fits here have this capacity, and so share a compilation
X = np.arange(N)
DOSE = np.repeat(np.arange(10.0), 100)


def test_a_flat_rate_has_nearly_the_gamma_posterior():
    hours = np.random.default_rng(0).uniform(1, 20, N)
    counts = np.round(0.5 * hours)
    fit = jc.fit(X, counts, likelihood="poisson", exposure=hours)
    exact = stats.gamma(counts.sum(), scale=1 / hours.sum())
    np.testing.assert_allclose(fit.mean(), exact.mean(), atol=exact.std() / 2)
    assert 1 <= np.median(fit.sd()) / exact.std() < 1.6  # the trees also allow for a slope
    in_seconds = jc.fit(X, counts, likelihood="poisson", exposure=3600 * hours)
    np.testing.assert_allclose(3600 * in_seconds.band().upper, fit.band().upper, rtol=2e-3)


def test_a_rate_that_grows_is_fitted_by_a_slope():
    rate = np.exp(2 + X / 16)
    fit = jc.fit(X, np.random.default_rng(0).poisson(rate), likelihood="poisson")
    assert np.abs(np.log(fit.mean() / rate)).mean() < 0.04  # steps would leave over 0.1
    assert "noise: Poisson" in repr(fit)


def test_trials_are_bernoulli_rows_added_up():
    y = np.random.default_rng(0).random(1000) < special.expit(DOSE / 2 - 2)
    rows = jc.fit(DOSE, y, likelihood="bernoulli").band(x=np.arange(10))
    totals = jc.fit(np.arange(10), y.reshape(10, -1).sum(1), likelihood="binomial", trials=100)
    assert np.abs(totals.band().upper - rows.upper).max() < 0.1 * rows.width.mean()
    points = totals.band().plot().lines[0].get_ydata()
    np.testing.assert_allclose(points, y.reshape(10, -1).mean(1))


@pytest.mark.parametrize(
    ("likelihood", "usual", "odd", "variance"),
    [("poisson", 4, 4.6, 4), ("bernoulli", 0.4, 0.55, 0.24)],
)
def test_one_odd_group_is_covered(likelihood, usual, odd, variance):
    truth = np.where(DOSE == 4, odd, usual)

    def draw(rng):
        y = rng.poisson(truth) if likelihood == "poisson" else rng.random(1000) < truth
        return truth, jc.fit(DOSE, y, likelihood=likelihood)

    found = replicate(200, draw)
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, 1.3 * 2 * stats.norm.isf(0.0025) * np.sqrt(variance / 100))


def test_overdispersion_is_found_and_is_not_taken_for_f():
    dispersions = []

    def draw(rng):
        fit = jc.fit(
            X, rng.negative_binomial(4, 0.2, N), likelihood="poisson"
        )  # mean 16, variance 80
        dispersions.append(fit.dispersion.mean())
        assert "overdispersed" in repr(fit)
        return 16.0, fit

    found = replicate(100, draw)
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, 28)
    assert np.mean(dispersions) == pytest.approx(5, rel=0.1)


def test_a_towering_peak_of_overdispersed_counts_leaves_the_low_rates_alone():
    rng, x = np.random.default_rng(0), np.arange(600)
    for _ in range(100):
        rate = np.exp(1 + 11 * np.exp(-(((x - rng.uniform(100, 500)) / 4) ** 2)))
        y = rng.poisson(rate * rng.gamma(2, size=600) / 2)
        mean = jc.fit(x, y, likelihood="poisson").mean()
        assert np.abs(np.log(mean / rate)[rate < 3]).mean() < 0.3  # a row alone has an sd of 0.9
        assert mean.max() < np.exp(0.5) * y.max()


def test_a_far_count_pulls_as_its_likelihood_does_but_not_past_itself():
    y, rate = np.array([60.0, 12.0, 1.0]), np.array([10.0, 10.0, 0.01])
    response = Response(y, np.ones(3), np.ones(3), None, 0.0, None)
    noise = Noise(np.ones(3), autoregressive(0.0, 1), np.inf, None, np.zeros(3), None)
    data = noise.working_data(Poisson(), response, jax.numpy.log(rate))
    np.testing.assert_allclose(data.precision * (data.y - np.log(rate)), y - rate, rtol=1e-4)
    assert data.y[0] < np.log(60) + 1  # the tangent gives log(60) + 3.2
    np.testing.assert_allclose(data.precision[1:], rate[1:], rtol=1e-4)


def test_a_lone_event_at_a_low_rate_makes_no_spike():
    x = np.linspace(0, 1, 1000)
    rate = special.expit(14 * x - 11)
    y = np.random.default_rng(0).random(1000) < rate
    y[150] = True
    assert jc.fit(x, y, likelihood="bernoulli").mean()[:300].max() < 0.03


@pytest.mark.parametrize(
    ("likelihood", "low", "high"), [("poisson", 1, 9), ("bernoulli", 0.1, 0.9)]
)
def test_draws_have_the_posterior_mean_and_sd(likelihood, low, high):
    rng, mean = np.random.default_rng(0), np.where(X > 23, high, low)
    y = rng.poisson(mean) if likelihood == "poisson" else rng.random(N) < mean
    post = jc.fit_grid(y, likelihood=likelihood)
    draws = post.sample(KEY, 4000)
    # The link is corrected to second order, and for a Gaussian.
    np.testing.assert_array_less(np.abs(draws.mean(0) - post.mean()), 0.25 * post.sd())
    np.testing.assert_allclose(np.median(draws.std(0) / post.sd()), 1, atol=0.1)


@pytest.mark.parametrize(
    ("likelihood", "value"), [("poisson", 0), ("poisson", 1e9), ("bernoulli", 0), ("bernoulli", 1)]
)
def test_constant_data_lie_in_a_band_that_stays_in_the_support(likelihood, value):
    post = jc.fit(X, np.full(N, value), likelihood=likelihood)
    for band in (post.band(), post.band(x=[-100, 7.5, 500])):
        assert band.contains(value)
        assert np.isfinite(band.width).all()
        assert (band.lower >= 0).all()
        assert (band.upper <= (1 if likelihood == "bernoulli" else np.inf)).all()
    # With no event in 64 rows, a rate of 3 / 64 is not ruled out.
    assert post.band().width.min() > 3 / N


def test_light_weights_leave_the_rate_where_it_is():
    post = jc.fit_grid(np.full(N, 10), weights=1e-6, likelihood="poisson")
    np.testing.assert_allclose(post.mean(), 10, rtol=0.1)


def test_a_weight_repeats_a_row_and_nan_leaves_it_out():
    x, y = np.arange(30), np.random.default_rng(0).poisson(np.linspace(1, 20, 30))
    weighted = jc.fit(x, y, weights=1 + (x < 10), likelihood="poisson")
    repeated = jc.fit(np.r_[x, x[:10], 5], np.r_[y, y[:10], np.nan], likelihood="poisson")
    np.testing.assert_allclose(repeated.band().upper[:30], weighted.band().upper, rtol=1e-4)


def test_a_surface_of_rates():
    u, v = np.indices((12, 12))
    rate = np.where(u > 5, 20.0, 5.0) * np.exp(v / 12)
    band = jc.fit_grid(np.random.default_rng(0).poisson(rate), likelihood="poisson").band()
    assert band.contains(rate)
    assert np.median(band.width / np.sqrt(rate)) < 4  # each pixel alone would need 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": "poisson", "y": [np.nan, 1, -1]}, "Row 2"),
        ({"likelihood": "poisson", "y": [np.nan, 1, 0.5]}, "exposure=.*Row 2"),
        ({"likelihood": "bernoulli", "y": [np.nan, 1, 2]}, "trials=.*Row 2"),
        ({"likelihood": "binomial", "trials": [5, 5, 1]}, "from 0 to trials.*Row 2"),
        ({"exposure": 2.0}, "needs likelihood='poisson'"),
        ({"likelihood": "poisson", "trials": 3}, "needs likelihood='binomial'"),
        ({"likelihood": "poisson", "noise_scale": 1.0}, "needs the Gaussian"),
        ({"likelihood": "poisson", "model": jc.DyadicCART()}, "Leave out model="),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        jc.fit(**{"x": [0, 1, 2], "y": [0, 1, 2]} | options)
