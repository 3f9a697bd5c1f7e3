"""f is the mean of y, whatever the tails of the noise."""

import jax
import numpy as np
import pytest
from replicates import assert_covers, assert_narrower, assert_unbiased, replicate

import jaxcart as jc
from jaxcart.designs.line import line_layout
from jaxcart.noise.tails import hand_out

N = 1000
IMAGE = (33, 50)


def lognormal(sigma):
    return 1.0, np.expm1(sigma**2) ** 0.5, lambda rng, n: rng.lognormal(-(sigma**2) / 2, sigma, n)


def ones_at(rate):
    return rate, (rate * (1 - rate)) ** 0.5, lambda rng, n: rng.random(n) < rate


@pytest.mark.parametrize(
    ("shape", "law"),
    [
        *((N, law) for law in (lognormal(1), lognormal(1.5), ones_at(0.01), ones_at(0.1))),
        (N, (0.3, 0.3**0.5, lambda rng, n: rng.gamma(0.3, size=n))),
        (N, (0.2, 1.72, lambda rng, n: rng.normal(size=n) + 10 * (rng.random(n) < 0.02))),
        (IMAGE, lognormal(1)),
        (IMAGE, ones_at(0.01)),
    ],
)
def test_a_flat_mean_is_found_and_covered(shape, law):
    mean, sd, draw = law
    found = replicate(100 if shape == N else 30, lambda rng: (mean, jc.fit_grid(draw(rng, shape))))
    assert_unbiased(found.bias)
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, (0.6 if shape == N else 3) * sd)


def test_heavy_tails_cost_little_width():
    truth = jc.signals.on_grid("sine", N)
    found = replicate(100, lambda rng: (truth, jc.fit_grid(truth + rng.standard_t(3, N))))
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, 2.0)


def test_the_edge_of_a_disc_is_covered_under_heavy_tails():
    truth = 6.6 * (np.hypot(*(np.indices(IMAGE) - 18)) < 10)
    found = replicate(40, lambda rng: (truth, jc.fit_grid(truth + rng.standard_t(3, IMAGE))))
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, 5.0)


def test_a_lone_far_row_may_be_an_outlier_or_a_spike():
    truth, spike = jc.signals.on_grid("sine", N), 12.0 * (np.arange(N) == 300)
    fit = jc.fit_grid(truth + spike + np.random.default_rng(0).normal(size=N))
    assert np.flatnonzero(fit.outliers).tolist() == [300]
    assert fit.band().contains([truth, truth + spike]).all()


def test_a_peak_that_tapers_is_fitted():
    truth = np.zeros(N)
    truth[500:503] = 7, 40, 8
    fit = jc.fit_grid(truth + np.random.default_rng(0).normal(size=N))
    assert not fit.outliers.any()
    assert abs(fit.mean()[501] - 40) < 4


def test_handing_out_keeps_the_total_and_leaves_no_peak():
    rng, design = np.random.default_rng(0), line_layout(np.arange(1024.0)).design
    weights, amounts = rng.uniform(0.5, 2, 1024), np.zeros(1024)
    amounts[[0, 400]] = 20, 15
    shares = np.asarray(hand_out(design, *jax.device_put((amounts, weights, weights**-0.5))))
    np.testing.assert_allclose(weights @ shares, weights @ amounts, rtol=1e-4)
    for size in (1, 8, 64):
        total, weight = (
            np.convolve(v, np.ones(size), "valid") for v in (weights * shares, weights)
        )
        assert (total / np.sqrt(weight)).max() < 4.5  # where noise alone reaches 3


def test_spikes_a_row_wide_are_held_where_f_is_sharp():
    truth = jc.signals.on_grid("bumps", 128)
    found = replicate(100, lambda rng: (truth, jc.fit_grid(truth + rng.normal(size=128))))
    assert_covers(found.covered, 0.85)  # the rest are skewed noise, as far as the data show
    assert_narrower(found.width, 9.0)
