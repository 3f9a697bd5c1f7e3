"""Slopes. Most curves have 200 rows, to compile once."""

import jax
import numpy as np
import pandas as pd
import pytest
from replicates import NOISES, assert_covers, assert_narrower

import jaxcart as jc

X = np.sort(np.random.default_rng(0).random(200))
Y = np.sin(6 * X) + 0.3 * np.random.default_rng(1).normal(size=200)


def test_it_is_the_slope_of_a_weighted_line_with_its_standard_error():
    slope = jc.fit(X, Y, noise_scale=0.3, correlation=0.0).slope(window=0.3)
    for knot in slope.knots[[0, 15, -1]]:
        weights = np.maximum(1 - ((X - knot) / 0.15) ** 2, 0)
        shares = np.linalg.pinv(np.sqrt(weights)[:, None] * np.c_[X**0, X])[1] * np.sqrt(weights)
        assert slope.mean(knot) == pytest.approx(shares @ Y, rel=1e-4)
        assert slope.sd(knot) == pytest.approx(0.3 * np.linalg.norm(shares), rel=1e-4)


def test_the_band_holds_its_level_of_the_draws():
    slope = jc.fit(X, Y, noise_scale=0.3, correlation=0.0).slope(window=0.2)
    draws = slope.sample(jax.random.key(0), 20_000, slope.knots)
    np.testing.assert_allclose(draws.std(0), slope.sd(slope.knots), rtol=5 / np.sqrt(40_000))
    # The tube formula is an upper bound on the misses, which counts a few of them twice.
    assert 0.945 < slope.band(x=slope.knots).contains(draws).mean() < 0.965


@pytest.mark.parametrize("noise", NOISES)
def test_a_line_is_covered_under_any_noise(noise):
    rng, x = np.random.default_rng(0), np.arange(200)
    bands = [jc.fit(x, x / 50 + NOISES[noise](rng, 200)).slope().band() for _ in range(150)]
    assert_covers([band.contains(1 / 50) for band in bands], 0.93)
    assert_narrower([np.median(band.width) for band in bands], 0.16 if "AR" in noise else 0.045)


def test_a_peak_rises_and_then_falls():
    regions = jc.fit(X, 3 * np.sin(np.pi * X) + Y - np.sin(6 * X)).slope().band().regions()
    assert regions.side.tolist() == ["above", "below"]
    assert regions.start[0] < 0.2 < 0.35 < regions.end[0] < 0.5 < regions.start[1] < 0.65


def test_subjects_that_differ_in_slope_are_few_observations_of_it():
    rng, held = np.random.default_rng(0), []
    x, subject = np.tile(np.linspace(-1, 1, 20), 10), np.repeat(range(10), 20)
    for _ in range(100):
        y = x * (1 + rng.normal(size=10)[subject]) + 0.3 * rng.normal(size=200)
        held.append(jc.fit(x, y, groups=subject).slope().band().contains(1.0))
    assert_covers(held, 0.93)


def test_a_rate_rises_in_events_for_a_unit_of_exposure():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(20, 80, 200)
    fit = jc.fit(X, rng.poisson(exposure * (1 + 3 * X)), likelihood="poisson", exposure=exposure)
    band = fit.slope().band(0.999)
    assert band.contains(3.0)
    assert (band.compare(0) == 1).all()


def test_dates_give_a_slope_for_a_day():
    days = pd.Series(pd.date_range("2021-03-01", periods=200, freq="12h", tz="Asia/Tokyo"))
    dated, plain = jc.fit(days, Y), jc.fit(np.arange(200) / 2, Y)
    for window in (pd.Timedelta(days=20), 20):
        np.testing.assert_allclose(dated.slope(window).mean(), plain.slope(20).mean(), atol=1e-4)
    assert dated.slope().band().to_frame().x.tolist() == days.tolist()
    assert "per day" in dated.slope().band().plot().get_ylabel()


def test_what_has_no_slope_is_refused():
    fit = jc.fit(X, Y)
    with pytest.raises(ValueError, match="window must be one positive length"):
        fit.slope(window=0)
    with pytest.raises(TypeError, match="window must be a length along x"):
        fit.slope(window=pd.Timedelta(days=1))
    with pytest.raises(ValueError, match="within half a window"):
        fit.slope().mean(2.0)
    with pytest.raises(ValueError, match="two or more values of x"):
        jc.fit(np.ones(200), Y).slope()
