"""The default surface, through ``fit`` and ``fit_grid``. Few shapes, since each one compiles."""

import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import pywt
from partitions import assert_draws_match
from scipy import ndimage

import jaxcart as jc

pytestmark = pytest.mark.thorough

U, V = (np.indices((33, 50)) + 0.5) / np.array([33, 50])[:, None, None]
NOISE = np.random.default_rng(0).normal(size=U.shape)
SITES = np.random.default_rng(1).random((500, 2))
SITE_NOISE = np.random.default_rng(2).normal(size=500)


def smooth(u, v):
    return 6 * np.sin(2 * np.pi * u) * np.cos(2 * np.pi * v)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def image():
    return jc.fit_grid(smooth(U, V) + NOISE)


@pytest.fixture(scope="module")
def scattered():
    x = pd.DataFrame(SITES, columns=["$east_1", "north"])
    return jc.fit(x, pd.Series(smooth(*SITES.T) + SITE_NOISE, name="$z^"))


def test_an_image_is_denoised_and_covered(image):
    assert image.mean().shape == U.shape
    assert rms(image.mean() - smooth(U, V)) < 0.33
    assert image.band().contains(smooth(U, V))
    assert image.band().width.mean() < 4.5
    np.testing.assert_allclose(image.noise_scale, 1, rtol=0.12)
    np.testing.assert_allclose(image.mean([[3, 4], [32, 49]]), image.mean()[[3, 32], [4, 49]])
    assert "SurfaceCART" in repr(image)


def test_the_band_moves_with_y_and_survives_pickling(image):
    moved = pickle.loads(pickle.dumps(jc.fit_grid(1e3 + 1e-6 * (smooth(U, V) + NOISE))))
    np.testing.assert_allclose((moved.band().upper - 1e3) * 1e6, image.band().upper, atol=1e-3)


def test_missing_pixels_are_filled_in_and_a_hole_widens_the_band(image):
    y = np.where(np.random.default_rng(3).random(U.shape) < 0.3, np.nan, smooth(U, V) + NOISE)
    y[10:25, 15:35] = np.nan
    band = jc.fit_grid(y).band()
    assert band.contains(smooth(U, V))
    assert band.width[17, 25] > 2 * image.band().width[17, 25]


@pytest.mark.parametrize("f", [0 * U + 5, U + V > 1, U + 2 * V], ids=["constant", "edge", "plane"])
def test_noiseless_images_come_back(f):
    band = jc.fit_grid(f).band()
    assert band.contains(f)
    np.testing.assert_allclose(band.center, f, atol=1e-3)


def test_one_bright_corner_does_not_leak_into_the_others():
    f = 50.0 * ((U < 0.1) & (V < 0.1))
    assert np.abs(jc.fit_grid(f + NOISE).mean()[[0, -1, -1], [-1, 0, -1]]).max() < 0.5


def test_noise_that_varies_is_not_taken_for_signal():
    scale = np.where(V > 0.6, 2.0, 0.5)
    fit = jc.fit_grid(smooth(U, V) + scale * NOISE)
    assert fit.band().contains(smooth(U, V))
    np.testing.assert_allclose(np.median(fit.noise_scale[:, [5, 45]], 0), [0.5, 2], rtol=0.35)


@pytest.mark.parametrize("size", [15, -1e4])
def test_outliers_leave_the_estimate_alone_and_the_band_holds_both_readings(size):
    spikes = np.zeros(U.shape)
    spikes[[0, 9, 9, 20], [0, 30, 31, 7]] = size
    band = jc.fit_grid(smooth(U, V) + NOISE + spikes).band()
    assert band.contains([smooth(U, V), smooth(U, V) + spikes]).all()
    assert rms(band.center - smooth(U, V)) < 0.33

    f = smooth(*SITES.T)
    band = jc.fit(SITES, f + SITE_NOISE + size * (np.arange(500) < 4)).band()
    assert band.contains(f)
    assert rms(band.center - f) < 0.6


def test_a_thin_line_is_neither_noise_nor_outliers():
    f = 12.0 * np.eye(*U.shape)
    band = jc.fit_grid(f + NOISE).band()
    assert band.contains(f)
    assert (band.compare(0).diagonal()[2:-2] == 1).all()


def test_one_very_precise_pixel_does_not_flatten_the_rest():
    weights = np.ones(U.shape)
    weights[5, 5] = 1e8
    band = jc.fit_grid(smooth(U, V) + NOISE / np.sqrt(weights), weights=weights).band()
    assert band.contains(smooth(U, V))
    assert rms(band.center - smooth(U, V)) < 0.33


def test_sites_that_differ_only_by_rounding_are_as_good_as_tied():
    tied = np.repeat(SITES[:10], 50, axis=0)
    rounded = np.where(np.arange(500)[:, None] % 2, tied, tied.astype(np.float32))
    band = jc.fit(rounded, smooth(*tied.T) + SITE_NOISE).band()
    assert band.contains(smooth)
    assert band.width.max() < 3


def test_faint_texture_is_recovered_and_not_invented(image):
    texture = ndimage.gaussian_filter(np.random.default_rng(4).normal(size=U.shape), 1.0)
    texture *= 0.4 / texture.std()
    assert rms(jc.fit_grid(texture + NOISE).mean() - texture) < 0.9 * rms(texture)
    assert image.posterior.trees.rivals[0].log_evidence < 0


def test_scattered_points_predict_between_and_doubt_beyond(scattered):
    new = np.random.default_rng(5).random((500, 2))
    band = scattered.band(x=new)
    assert band.contains(smooth)
    assert rms(band.center - smooth(*new.T)) < 0.6
    np.testing.assert_allclose(scattered.mean(new[:1]), band.center[:1], atol=1e-5)
    np.testing.assert_allclose(scattered.mean(SITES), scattered.mean())
    assert (np.diff(scattered.band(x=[[0.5, 1], [0.5, 1.5], [0.5, 3]]).width) > 0).all()


def test_the_order_of_rows_and_the_units_of_x_do_not_matter(scattered):
    fit = jc.fit(SITES[::-1] * [1e5, 1e-3] + [1.7e9, 0], (smooth(*SITES.T) + SITE_NOISE)[::-1])
    np.testing.assert_allclose(fit.band().upper[::-1], scattered.band().upper, atol=2e-3)


def test_copied_rows_do_not_look_like_noiseless_data():
    x, y = SITES[:200], smooth(*SITES[:200].T) + SITE_NOISE[:200]
    assert jc.fit(np.tile(x, (2, 1)), np.tile(y, 2)).band().contains(smooth)


def test_draws_have_the_stated_mean_and_sd(scattered):
    x = [[0.3, 0.3], [0.9, 0.1], [1.2, 0.5], SITES[0]]
    draws, mean, sd = (
        scattered.sample(jax.random.key(0), 600, x),
        scattered.mean(x),
        scattered.sd(x),
    )
    for column in range(len(x)):
        assert_draws_match(draws[:, column], mean[column], sd[column] ** 2)


def test_weight_two_is_a_row_given_twice():
    x, y = SITES[:40], smooth(*SITES[:40].T) + SITE_NOISE[:40]
    rows = np.r_[np.arange(40), np.arange(10)]
    twice = jc.fit(x[rows], y[rows], noise_scale=1).band()
    weighted = jc.fit(x, y, noise_scale=1, weights=np.bincount(rows)).band()
    np.testing.assert_allclose(twice.upper[:40], weighted.upper, atol=1e-3)


def test_plots_show_the_sides_and_keep_names_as_typed(image, scattered):
    band = image.band()
    axes = band.plot(threshold=1)
    np.testing.assert_array_equal(axes[2].images[0].get_array(), band.compare(1))
    assert set(np.unique(band.compare(1))) == {-1, 0, 1}

    ax = scattered.band().plot(plt.subplots()[1], threshold=1)
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_title()) == ("$east_1", "$z^ against 1")
    mesh = np.stack(np.meshgrid([0.2, 0.4, 0.6], [0.1, 0.9]), -1).reshape(-1, 2)
    assert scattered.band(x=mesh).plot(show="width").collections[0].get_array().shape == (2, 3)


def test_a_papers_model_gets_the_estimated_noise_and_no_default_band(image):
    y = smooth(U, V) + NOISE
    fit = jc.fit_grid(y, model=jc.TensorCART())
    direct = jc.TensorCART().posterior((y - y.mean()) / y.std(), image.noise_scale[0, 0] / y.std())
    np.testing.assert_allclose(fit.mean(), y.mean() + y.std() * direct.mean(), atol=1e-3)
    with pytest.raises(ValueError, match="method="):
        fit.band()


def test_too_little_data_is_refused():
    with pytest.raises(ValueError, match="give noise_scale"):
        jc.fit_grid(np.eye(2))


@pytest.mark.slow
def test_the_traced_model_at_scattered_points_is_the_fit(scattered):
    y = smooth(*SITES.T) + SITE_NOISE
    model = jc.SurfaceCART().at_points(SITES)
    uppers = jax.jit(jax.vmap(lambda y: model.posterior(y).band().upper))(np.stack([y, 2 * y + 1]))
    expected = scattered.band().upper
    np.testing.assert_allclose(uppers, [expected, 2 * expected + 1], atol=5e-3)


@pytest.mark.slow
def test_a_photograph_beats_cycle_spun_wavelets_by_a_decibel():
    restoration = pytest.importorskip("skimage.restoration")
    f = pywt.data.ascent() / 255
    y = f + 0.1 * np.random.default_rng(0).normal(size=f.shape)
    peer = restoration.cycle_spin(y, restoration.denoise_wavelet, max_shifts=3, workers=1)
    assert 20 * np.log10(rms(peer - f) / rms(jc.fit_grid(y).mean() - f)) > 1
