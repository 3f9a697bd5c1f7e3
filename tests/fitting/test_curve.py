import pickle
import subprocess
import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxcart as jc
from jaxcart.__main__ import main


def noisy(name, n=1000, seed=0, sd=3.0):
    f = jc.signals.on_grid(name, n, sd)
    return np.arange(1, n + 1) / n, f, f + np.random.default_rng(seed).normal(size=n)


@pytest.mark.parametrize("n", [1, 2, 7, 64])
def test_output_has_the_shape_of_the_input(n):
    y = np.random.default_rng(n).normal(size=n)
    fit = jc.fit_grid(y, noise_scale=1.0)
    band = fit.band()
    assert fit.mean().shape == fit.sd().shape == band.lower.shape == (n,)
    assert (band.width > 0).all()
    assert band.contains(0.0)


def test_one_point_has_the_conjugate_posterior():
    fit = jc.fit([3.0], [5.0], noise_scale=2.0)  # the prior is N(5, 2²), so the precision doubles
    np.testing.assert_allclose([fit.mean(), fit.sd()], [[5.0], [2**0.5]], rtol=1e-5)


def test_sizes_either_side_of_a_power_of_two_give_nearly_the_same_band():
    x, _, y = noisy("heavisine", 1025)
    bands = [jc.fit(x[:n], y[:n]).band() for n in (1023, 1024, 1025)]
    for band in bands[1:]:
        change = np.abs(band.upper[:1000] - bands[0].upper[:1000])
        assert change.max() < 0.02 * bands[0].width.mean()


@pytest.mark.parametrize("value", [0, 7, -1e-9, True])
def test_constant_y(value):
    band = jc.fit_grid(np.full(30, value)).band()
    assert band.contains(float(value))
    assert band.width.max() < 1e-3 * (abs(value) or 1)


@pytest.mark.parametrize("name", jc.signals.SUITE)
def test_noise_free_y_is_held_by_the_band(name):
    x, f, _ = noisy(name)
    fit = jc.fit(x, f)
    assert fit.band().contains(f)
    if name != "brownian":  # whose fine detail cannot be told from noise
        assert np.median(np.abs(fit.mean() - f)) < 1e-3


def test_the_ends_do_not_leak_into_each_other():
    x, _, y = noisy("zero")
    fit = jc.fit(x, y + 100 * (x < 0.2))
    assert fit.band().contains(100 * (x < 0.2))
    np.testing.assert_allclose(fit.mean()[[0, -1]], [100, 0], atol=4 / np.sqrt(20))


def test_two_distinct_x_give_the_group_means_and_their_own_noise():
    x = np.arange(1000) % 2
    y = 5 * x + (1 + 4 * x) * np.random.default_rng(0).normal(size=1000)
    fit, groups = jc.fit(x, y), pd.Series(y).groupby(x)
    np.testing.assert_allclose(fit.mean(x=[0, 1]), groups.mean(), atol=0.05)
    np.testing.assert_allclose(fit.sd(x=[0, 1]), groups.sem(), rtol=0.1)


def test_clusters_far_tighter_than_float32_can_resolve():
    t, f, y = noisy("sine")
    fit = jc.fit(np.floor(3 * t) + 1e-10 * t, y)
    assert fit.band().contains(f)
    assert np.sqrt(np.mean((fit.mean() - f) ** 2)) < 0.4


def test_noise_that_changes_along_x_is_found():
    x, f, y = noisy("sine")
    sd = np.where(x < 0.5, 0.4, 2.0)
    estimate = jc.fit(x, f + sd * (y - f)).noise_scale
    away = np.abs(x - 0.5) > 0.05
    np.testing.assert_allclose(estimate[away], sd[away], rtol=4 / np.sqrt(2 * 450))


@pytest.mark.parametrize("size", [12, -1e5])
def test_an_outlier_moves_neither_the_estimate_nor_the_band_off_the_truth(size):
    x, f, y = noisy("sine")
    y[300] += size
    fit = jc.fit(x, y)
    assert fit.band().contains(f)
    assert np.abs(fit.mean() - f).max() < 0.6
    assert "1 outlier(s), weighted down" in repr(fit)


def test_a_narrow_plateau_survives_heavy_tailed_noise():
    y = np.random.default_rng(0).standard_t(3, 1000)
    y[500:504] += 15
    assert (jc.fit_grid(y).band().compare(0)[500:504] == 1).all()


@pytest.mark.parametrize("threshold", [1, 2])
def test_y_that_is_mostly_zero_gives_the_mean_and_not_the_mode(threshold):
    y = np.maximum(np.random.default_rng(0).normal(size=1000) - threshold, 0)
    mean = stats.norm.pdf(threshold) - threshold * stats.norm.sf(threshold)
    assert jc.fit_grid(y).band().contains(mean)


def test_one_very_precise_row_does_not_flatten_the_rest():
    x, f, y = noisy("sine")
    y[300], scale = f[300], np.where(np.arange(1000) == 300, 1e-4, 1)
    for options in ({"noise_scale": scale}, {"weights": scale**-2}):
        fit = jc.fit(x, y, **options)
        assert fit.band().contains(f)
        assert np.abs(fit.mean() - f).max() < 0.6


def test_new_x_alone_or_in_a_batch():
    x, _, y = noisy("doppler")
    fit, new = jc.fit(x, y), np.random.default_rng(1).uniform(-0.1, 1.1, 1000)
    whole = fit.band(x=new)
    assert fit.mean(x=new[0]).shape == ()
    assert fit.band(x=new[0]).upper == whole.upper[0]
    np.testing.assert_array_equal(fit.band(x=new[:20]).lower, whole.lower[:20])
    inside = new[(new > x[0]) & (new < 1)]
    np.testing.assert_allclose(fit.mean(x=inside), np.interp(inside, x, fit.mean()))


def test_beyond_the_data_a_line_goes_on_for_a_while():
    x, f, y = noisy("line")
    fit, slope = jc.fit(x, y), np.polyfit(x, f, 1)[0]
    beyond = np.array([-0.1, 1.1])
    np.testing.assert_allclose(fit.mean(x=beyond), slope * (beyond - x.mean()), atol=0.3)
    assert fit.band(x=[1.1, 1.5]).contains([slope * np.array([0.6, 1.0]), [f[-1]] * 2]).all()
    assert fit.mean(x=100.0) < f[-1] + slope


@pytest.mark.parametrize("name", ["heavisine", "sine", "zero"])
def test_the_band_widens_away_from_the_data_and_holds_f_there(name):
    x, f, y = noisy(name)
    seen = np.abs(x - 0.25) > 0.15
    fit = jc.fit(x[seen], y[seen])
    assert fit.band(x=x).contains(f)
    for away in ([0.1, 0.15, 0.25], [1.0, 1.1, 1.5, 3.0], [0.0, -0.2, -2.0]):
        assert (np.diff(fit.band(x=away).width) > 0).all()


def test_draws_have_the_stated_moments_and_repeat_with_the_key():
    x, _, y = noisy("heavisine", 60)
    fit, key = jc.fit(x, y), jax.random.key(0)
    draws = fit.sample(key, 4001)
    errors = (draws - fit.mean()) / fit.sd()
    for statistic in (errors, errors**2 - 1):
        assert (np.abs(statistic.mean(0)) < 4.5 * stats.sem(statistic)).all()
    assert len(np.unique(draws, axis=0)) == 4001
    np.testing.assert_array_equal(draws, fit.sample(key, 4001))
    intervals = fit.pointwise_intervals(num_samples=4001)
    assert (intervals.width < fit.band().width).all()
    assert "not a simultaneous band" in repr(intervals)


def test_max_depth_limits_the_detail():
    x, f, y = noisy("blocks")
    errors = [np.std(jc.fit(x, y, max_depth=depth).mean() - f) for depth in (2, 10)]
    assert errors[0] > 3 * errors[1]


def test_too_few_grids_have_no_default_band():
    with pytest.raises(ValueError, match="has no default"):
        jc.fit_grid(noisy("sine", 60)[2], model=jc.CurveCART(num_grids=1)).band()


def test_a_named_model_sees_the_sorted_values():
    x, _, y = noisy("blocks", 64)
    order, model = np.random.default_rng(0).permutation(64), jc.DyadicCART()
    fit = jc.fit(x[order], y[order], model=model, noise_scale=1.0)
    direct = model.posterior((y - y.mean()) / y.std(), 1 / y.std())
    np.testing.assert_allclose(fit.mean(), y.mean() + y.std() * direct.mean()[order], atol=1e-4)
    with pytest.raises(ValueError, match="has no default"):
        fit.band()


def test_many_fits_of_nearby_sizes_share_a_compilation_and_keep_no_arrays(caplog):
    jc.fit_grid(noisy("sine")[2]).band()
    before = len(jax.live_arrays())
    with jax.log_compiles():
        for n in range(800, 1000):
            jc.fit_grid(noisy("sine", n)[2]).band(0.9)
    assert not caplog.records
    assert len(jax.live_arrays()) <= before


def test_a_pickled_fit_gives_the_same_band_in_a_new_process():
    fit = jc.fit_grid(noisy("bumps", 60)[2])
    script = (
        "import pickle, sys; fit = pickle.load(sys.stdin.buffer); "
        "pickle.dump(fit.band().upper, sys.stdout.buffer)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(fit))
    np.testing.assert_array_equal(pickle.loads(output), fit.band().upper)


def test_a_float32_fit_answers_in_float64_too():
    fit = jc.fit_grid(noisy("bumps", 60)[2])
    expected, stored = fit.band().upper, pickle.dumps(fit)
    with jax.enable_x64():
        opened = pickle.loads(stored)
        np.testing.assert_allclose(opened.band().upper, expected, atol=1e-3)
        errors = (opened.sample(jax.random.key(0), 400).mean(0) - opened.mean()) / opened.sd()
    assert np.abs(errors).max() < 4.5 / 20


def test_rows_of_weight_zero_are_not_called_missing():
    x, _, y = noisy("sine", 60)
    y[:2] = np.nan
    assert "(2 missing, 3 of weight 0)" in repr(jc.fit(x, y, weights=np.arange(60) < 57))


def test_ordered_labels_are_drawn_in_their_order():
    labels = ["low", "mid", "high"]
    x = pd.Categorical(np.tile(labels[::-1], 20), labels, ordered=True)
    ax = jc.fit(x, x.codes + noisy("zero", 60)[2]).band().plot()
    plt.gcf().canvas.draw()
    assert [label.get_text() for label in ax.get_xticklabels()] == labels


def test_the_nile_is_high_and_then_low():
    nile = sm.datasets.nile.load_pandas().data
    fit = jc.fit(nile.year, nile.volume)
    assert fit.mean(x=[1880, 1890]).min() > 1000 > fit.mean(x=[1910, 1950]).max()


def test_a_plot_shows_column_names_as_typed():
    frame = pd.DataFrame(
        {"day_of $x": pd.date_range("2020", periods=60), "$a_b_c$": noisy("step", 60)[2]}
    )
    ax = jc.fit(frame["day_of $x"], frame["$a_b_c$"]).band().plot(threshold=0)
    plt.gcf().canvas.draw()  # mathtext would refuse the double subscript
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("day_of $x", "$a_b_c$")
    assert {"data", "above 0"} <= set(ax.get_legend_handles_labels()[1])


def test_the_demonstration_reports_and_draws(tmp_path, capsys):
    main(["sine", "--output", str(tmp_path / "figure.png")])
    assert "covered the whole curve: yes" in capsys.readouterr().out
    assert plt.imread(tmp_path / "figure.png").std() > 0
