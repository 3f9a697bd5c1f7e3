import numpy as np
import pytest
from replicates import NOISES
from scipy import special, stats

import jaxcart as jc
from jaxcart.likelihoods.counts import Binomial, Poisson

pytestmark = pytest.mark.thorough

X = np.linspace(0, 1, 250)
F = np.sin(6 * X) + (X > 0.6)
SUBJECT = np.arange(250) % 50
LAWS = {name: ({}, lambda rng, e=noise: 2 * F + e(rng, 250)) for name, noise in NOISES.items()} | {
    "uneven": ({}, lambda rng: 2 * F + (0.3 + X) * rng.normal(size=250)),
    "groups": (
        {"groups": SUBJECT},
        lambda rng: F + rng.normal(size=50)[SUBJECT] + rng.normal(size=250) / 2,
    ),
    "Poisson": ({"likelihood": "poisson", "exposure": 4}, lambda rng: rng.poisson(4 * np.exp(F))),
    "overdispersed": (
        {"likelihood": "poisson"},
        lambda rng: rng.negative_binomial(2, 1 / (1 + 5 * np.exp(F / 2))),
    ),
    "binomial": (
        {"likelihood": "binomial", "trials": 20},
        lambda rng: rng.binomial(20, special.expit(F)),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_nine_in_ten_new_values_lie_inside(name):
    (options, draw), rng, shares = LAWS[name], np.random.default_rng(0), []
    for _ in range(40):
        band, new = jc.fit(X, draw(rng), **options).predictive_intervals(0.9), draw(rng)
        shares.append(np.mean((band.lower <= new) & (new <= band.upper)))
    assert abs(np.mean(shares) - 0.9) < 0.02 + 3 * stats.sem(shares)


def test_skewed_noise_gets_a_lopsided_interval():
    y = np.random.default_rng(0).exponential(size=250)
    band = jc.fit(X, y).predictive_intervals(0.9, x=0.5)
    assert band.upper - band.center > 1.5 * (band.center - band.lower)


def test_a_new_row_has_the_weight_or_the_exposure_that_it_is_given():
    rng = np.random.default_rng(0)
    fit = jc.fit(X, rng.normal(size=250))
    light, heavy = fit.predictive_intervals(x=[0.5, 0.5], weights=[1, 4]).width
    assert light / heavy == pytest.approx(2, rel=0.05)
    fit = jc.fit(X, rng.poisson(2000, 250), likelihood="poisson", exposure=1000)
    band = fit.predictive_intervals(0.9, x=0.5, exposure=10)
    np.testing.assert_allclose([band.lower, band.upper], stats.poisson(20).interval(0.9), atol=1)
    with pytest.raises(ValueError, match="trials= needs likelihood='binomial'"):
        fit.predictive_intervals(trials=3)


def test_the_laws_of_counts_are_scipys():
    counts = np.arange(13)
    np.testing.assert_allclose(
        Poisson().count_cdf(counts, 1.5, 2, 1), stats.poisson(3).cdf(counts), 1e-4
    )
    np.testing.assert_allclose(
        Poisson().count_cdf(counts, 3, 1, 2.5), stats.nbinom(2, 0.4).cdf(counts)
    )
    np.testing.assert_allclose(
        Binomial().count_cdf(counts, 0.3, 12, 1), stats.binom(12, 0.3).cdf(counts)
    )


def test_intervals_fan_out_as_the_groups_do():
    rng, (subject, day) = np.random.default_rng(0), np.divmod(np.arange(1000), 10)
    y = day * (5 + rng.normal(size=100)[subject]) + rng.normal(size=1000)
    width = jc.fit(day, y, groups=subject).predictive_intervals(0.9, x=[0, 4, 9]).width
    exact = 2 * stats.norm.ppf(0.95) * np.hypot(1, [0, 4, 9])
    np.testing.assert_allclose(width, exact, rtol=4 / np.sqrt(2 * 100))


def test_counts_with_heavier_tails_than_a_negative_binomial():
    rng, x = np.random.default_rng(0), np.repeat(np.arange(20), 100)
    exposure = np.exp(rng.uniform(0, 6, 2000))
    y, new = rng.poisson(exposure * np.exp(rng.normal(size=(2, 2000))))
    band = jc.fit(x, y, likelihood="poisson", exposure=exposure).predictive_intervals(0.8)
    held = np.mean((band.lower <= new) & (new <= band.upper))
    assert held == pytest.approx(0.8, abs=4 * np.sqrt(2 * 0.8 * 0.2 / 2000))
