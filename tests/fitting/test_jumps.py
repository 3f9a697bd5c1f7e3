"""Jumps through ``fit``, with its defaults. Every series has 100 points, to compile once."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.datasets import nile

import jaxcart as jc

X = np.arange(100)
NOISE = np.random.default_rng(0).normal(size=100)


def fit(x, y, **options):
    return jc.fit(x, y, model=jc.NonDyadicCART(), **options)


def test_the_nile_drops_after_1898():
    data = nile.load_pandas().data.sample(frac=1, random_state=0)
    result = fit(data.year, data.volume)
    jumps = result.jumps()
    assert jumps.after[jumps.probabilities.argmax()] == 1898
    (row,) = jumps.table().itertuples()
    assert row.earliest <= row.after == 1898 <= row.latest
    means = data.groupby(data.year > 1898).volume.mean()
    assert row.change == pytest.approx(means[True] - means[False], rel=0.02)
    assert "1898" in repr(jumps)
    assert result.jumps(size=1000).probabilities.max() < 1e-3


def test_noise_alone_has_no_jumps():
    jumps = fit(X, NOISE).jumps()
    assert jumps.table().empty
    assert "No probable jumps" in repr(jumps)


def test_a_short_plateau_is_two_jumps_and_a_lone_outlier_is_none():
    y = NOISE + 8 * ((X > 60) & (X <= 64)) - 9 * (X == 20)
    result = fit(X, y)
    assert result.jumps().table().after.tolist() == [60, 64]
    assert np.flatnonzero(result.outliers).tolist() == [20]
    assert fit(X, y, noise_scale=1).jumps().table().after.tolist() == [19, 20, 60, 64]


def test_the_intervals_hold_the_true_place():
    rng, held = np.random.default_rng(1), []
    for place in rng.integers(20, 80, 60):
        y = 2.0 * (place < X) + rng.normal(size=100)
        changes = fit(X, y, noise_scale=1).jumps().changes
        held.append(any(c.earliest <= place <= c.latest for c in changes))
    assert np.mean(held) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 60)


def test_dates_stay_dates_and_names_stay_text():
    days = pd.Series(pd.date_range("2020-01-01", periods=100), name="$day_")
    jumps = fit(days, 1e6 + 6.0 * (X > 36) + NOISE).jumps()
    assert jumps.table().after.tolist() == [days[36]]
    ax = jumps.plot()
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == "$day_"


def test_a_bad_size_is_refused():
    with pytest.raises(ValueError, match="size must be"):
        fit(X, NOISE).jumps(size=-1)
