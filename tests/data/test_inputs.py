"""Data as users hold it gives the clean result, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

import jaxcart as jc

N = 50
X = np.arange(N, dtype=float)
Y = np.round(10 * np.sin(X / 8) + np.random.default_rng(0).normal(size=N))
DAYS = pd.date_range("2020-02-01", periods=N)


def edges(fit, **options):
    band = fit.band(**options)
    return np.stack([band.lower, band.center, band.upper])


def assert_same(a, b):
    np.testing.assert_allclose(a, b, atol=1e-3)


@pytest.mark.parametrize(
    "x",
    [
        X.tolist(),
        X.astype(np.uint8),
        X[:, None],
        1.7e9 + 60 * X,
        X * 1e-12,
        pd.Series(X).astype("Int64"),
        pd.DataFrame({"t": X}),
        DAYS,
        DAYS.date,
        DAYS.to_period(),
        DAYS.tz_localize("Asia/Tokyo").to_series(),
        DAYS - DAYS[0],
    ],
)
def test_any_form_of_x_gives_the_same_band(x):
    fit = jc.fit(x, Y)
    assert_same(edges(fit), edges(jc.fit(X, Y)))
    assert_same(edges(fit, x=x), edges(fit))


@pytest.mark.parametrize(
    "y", [Y.tolist(), Y.astype(np.int8), pd.Series(Y).astype("Int64"), pd.DataFrame({"y": Y})]
)
def test_any_form_of_y_gives_the_same_band(y):
    assert_same(edges(jc.fit(X, y)), edges(jc.fit(X, Y)))


@pytest.mark.parametrize(
    "blank",
    [
        lambda gone: np.where(gone, np.nan, Y),
        lambda gone: np.ma.array(Y, mask=gone),
        lambda gone: pd.Series(Y).astype("Int64").mask(gone),
        lambda gone: [None if g else y for g, y in zip(gone, Y, strict=True)],
    ],
)
def test_a_missing_y_is_left_out_and_predicted(blank):
    gone = np.isin(X, [0, 20, 21])
    assert_same(edges(jc.fit(X, blank(gone))), edges(jc.fit(X[~gone], Y[~gone]), x=X))


def with_row_7(values, entry):
    values = np.array(values, dtype=object if isinstance(entry, str) else float)
    values[7] = entry
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": with_row_7(X, np.nan)}, "x must have no missing.*Row 7"),
        ({"x": with_row_7(X, np.inf)}, "x must have no missing.*Row 7"),
        ({"x": DAYS.where(X != 7)}, "x must have no missing.*Row 7"),
        ({"x": with_row_7(X, "soon")}, "x holds text.*Row 7 is soon"),
        ({"y": with_row_7(Y, -np.inf)}, "y must be finite.*Row 7"),
        ({"y": with_row_7(Y, "n/a")}, "y holds text.*Row 7"),
        ({"y": with_row_7(Y, 9.97e36)}, "replace it with NaN.*Row 7"),
        ({"x": 2**62 + np.arange(N)}, "x varies too little"),
        ({"x": pd.date_range("2020", periods=N, freq="ns")}, "x varies too little"),
        ({"weights": with_row_7(X, -1)}, "weights must be.*Row 7"),
        ({"weights": X[1:]}, "weights must be one number or have the shape"),
        ({"noise_scale": 0}, "noise_scale must be positive"),
        ({"y": Y[1:]}, "x has 50 rows and y has 49"),
        ({"y": Y * np.nan}, "y has no observed value"),
        ({"x": [], "y": []}, "y has no observed value"),
        ({"x": [1, 2], "y": [1, 2]}, "takes at least 4.*noise_scale="),
        ({"x": pd.Series(X)[::-1], "y": pd.Series(Y)}, "index labels in different orders"),
        ({"likelihood": "gamma"}, "likelihood must be one of"),
        ({"max_depth": 2.5}, "max_depth must be a whole number"),
        ({"y": np.broadcast_to(0.0, 10**11)}, "the limit is"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        jc.fit(**{"x": X, "y": Y} | arguments)


def test_new_x_must_be_of_the_training_kind():
    with pytest.raises(TypeError, match="holds numbers, but the fit used dates"):
        jc.fit(DAYS, Y).mean(x=[3.0])


def test_new_dates_need_a_time_zone_if_the_fitted_ones_had_one():
    paris = DAYS.tz_localize("Europe/Paris")
    fit = jc.fit(paris, Y)
    assert_same(fit.mean(x=paris.tz_convert("Asia/Tokyo")), fit.mean())
    with pytest.raises(TypeError, match="time zone"):
        fit.mean(x=DAYS)


def test_a_noise_scale_for_each_row_is_reported_as_given():
    fit = jc.fit(X, Y, noise_scale=1 + X)
    np.testing.assert_array_equal(fit.noise_scale, 1 + X)
    assert "1 to 50 (given)" in repr(fit)


def test_a_level_in_percent_is_refused():
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        jc.fit(X, Y).band(95)


def test_more_draws_than_fit_in_memory_are_refused():
    with pytest.raises(ValueError, match="num_samples must lie between"):
        jc.fit(X, Y).pointwise_intervals(num_samples=10**9)


def test_an_ordered_categorical_is_a_curve_over_its_codes():
    labels = [f"step {i}" for i in range(N)]  # not in alphabetical order
    fit = jc.fit(pd.Categorical(labels, labels, ordered=True), Y)
    assert_same(edges(fit), edges(jc.fit(X, Y)))
    assert_same(fit.mean("step 12"), fit.mean()[12])
