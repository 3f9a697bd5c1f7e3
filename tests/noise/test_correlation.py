import numpy as np
import pytest
from replicates import assert_covers, assert_narrower, autoregressive, replicate
from scipy import linalg, ndimage, stats

import jaxcart as jc
from jaxcart.noise import correlation

X = np.arange(139.0)
LINE = X / 10


@pytest.mark.parametrize("rho", [0.0, 0.3, 0.9])
def test_the_inflation_of_an_autoregression(rho):
    found = correlation.inflation(correlation.autoregressive(rho, 2))
    np.testing.assert_allclose(found, ((1 + rho) / (1 - rho)) ** 2, rtol=1e-3)


def test_the_inflation_of_blurred_noise():
    lags = np.exp(-np.array([[1.0], [4.0]]) / 4)  # a Gaussian blur of one pixel
    np.testing.assert_allclose(correlation.inflation(lags), 2 * np.sqrt(np.pi), rtol=1e-3)


def test_the_likelihood_is_that_of_the_gaussian_process():
    first, second, scores = 0.6, 0.2, 0.5 * np.random.default_rng(0).normal(size=12)
    steps = linalg.solve(linalg.toeplitz([1, first]), [first, second])  # Yule-Walker
    lags = [1, first]
    for _ in range(10):
        lags.append(steps @ lags[:-3:-1])
    expected = stats.multivariate_normal(cov=linalg.toeplitz(lags)).logpdf(scores)
    found = correlation.log_likelihood(scores, np.ones(12, bool), np.array([[first], [second]]))
    np.testing.assert_allclose(found, expected + 6 * np.log(2 * np.pi), rtol=1e-5)


@pytest.mark.parametrize(
    ("noise", "widest"),
    [
        (lambda rng: rng.normal(size=139), 1.0),
        (lambda rng: autoregressive(rng, 0.5, 139), 2.0),
        (lambda rng: autoregressive(rng, 0.8, 139), 4.5),
        (lambda rng: autoregressive(rng, 0.9, 139), 7.0),
        (lambda rng: np.convolve(rng.normal(size=145), np.full(7, 7**-0.5), "valid"), 6.0),
    ],
)
def test_a_line_is_covered(noise, widest):
    found = replicate(200, lambda rng: (LINE, jc.fit(X, LINE + noise(rng))))
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, widest)


def test_the_correlation_is_reported_or_taken_as_given():
    y = np.sin(np.arange(256) / 40) + autoregressive(np.random.default_rng(0), 0.6, 256)
    fit = jc.fit_grid(y)
    assert fit.correlation == pytest.approx(0.6, abs=4 * np.sqrt((1 - 0.6**2) / 256))
    assert f"correlation between neighbours: {fit.correlation:.2f}" in repr(fit)
    assert jc.fit_grid(y, correlation=0.6).correlation == pytest.approx(0.6)
    assert "correlation" not in repr(jc.fit_grid(y, correlation=0.0))
    with pytest.raises(ValueError, match="correlation must be one number"):
        jc.fit_grid(y, correlation=1.0)


@pytest.mark.parametrize("height", [0, 6])
def test_an_image_with_blurred_noise_is_covered(height):
    truth = height * (np.hypot(*(np.indices((33, 50)) - 18)) < 10)

    def draw(rng):
        noise = ndimage.gaussian_filter(rng.normal(size=truth.shape), 1, mode="wrap")
        return truth, jc.fit_grid(truth + 2 * np.sqrt(np.pi) * noise)

    found = replicate(30, draw)
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, 14 if height else 2)


@pytest.mark.parametrize(("rho", "widest"), [(0.0, 7.0), (0.5, 11.0), (0.8, 11.0)])
def test_a_fit_that_follows_every_row_allows_for_runs_of_noise(rho, widest):
    truth = jc.signals.on_grid("blocks", 128)
    found = replicate(60, lambda rng: (truth, jc.fit_grid(truth + autoregressive(rng, rho, 128))))
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, widest)


def test_a_texture_in_most_of_an_image_is_not_taken_for_correlated_noise():
    white, other = np.random.default_rng(0).normal(size=(2, 256, 256))
    smooth = ndimage.gaussian_filter(other, 0.7)
    smooth, has_texture = smooth / smooth.std(), np.arange(256) >= 64

    def guess(y):
        return correlation.from_differences(np.float32(y), np.ones_like(y, "f"))[0]

    assert guess(white + 2 * smooth * has_texture) < correlation.LEAST
    assert guess(white + 2 * smooth) > 0.3
