import numpy as np
import pandas as pd
import pytest
from replicates import NOISES, assert_covers, assert_narrower
from scipy import stats
from statsmodels.datasets import nile
from statsmodels.stats.proportion import proportion_confint

import jaxcart as jc

X = np.arange(200)


@pytest.mark.parametrize("model", [None, jc.NonDyadicCART()])
def test_on_a_grid_with_known_noise_it_is_the_textbook_interval(model):
    data = nile.load_pandas().data.sample(frac=1, random_state=0)
    fit = jc.fit(data.year, data.volume, noise_scale=125, correlation=0.0, model=model)
    found = fit.band(method="contrast", over=(1871, 1898), against=(1899, 1970))
    means = data.groupby(data.year > 1898).volume.mean()
    expected = stats.norm.interval(
        0.95, means[False] - means[True], 125 * np.hypot(28**-0.5, 72**-0.5)
    )
    np.testing.assert_allclose([found.lower, found.upper], expected, rtol=1e-4)
    assert found.to_frame().shape == (1, 3)
    assert found.plot().get_xlabel() == "volume"


def test_a_proportion_gets_wilsons_interval():
    y = np.random.default_rng(0).random(200) < 0.04
    found = jc.fit(X, y, likelihood="bernoulli", correlation=0.0).band(
        method="average", over=(0, 199)
    )
    expected = proportion_confint(y.sum(), 200, method="wilson")
    np.testing.assert_allclose([found.lower, found.upper], expected, rtol=0.03)


@pytest.mark.parametrize("noise", NOISES)
def test_a_contrast_across_a_jump_is_covered(noise):
    rng, f = np.random.default_rng(0), np.sin(X / 30) + 3 * (X > 90)
    found = [
        jc.fit(X, f + NOISES[noise](rng, 200)).band(
            method="contrast", over=(0, 99), against=(100, 199)
        )
        for _ in range(150)
    ]
    assert_covers([each.contains(f[:100].mean() - f[100:].mean()) for each in found], 0.93)
    assert_narrower([each.width for each in found], 2.0 if "AR" in noise else 0.7)


def test_uneven_rows_are_averaged_along_x_and_not_by_their_number():
    rng = np.random.default_rng(0)
    x = rng.random(200) ** 3
    fit = jc.fit(x, 10 * x + 0.1 * rng.normal(size=200))
    average = fit.band(method="average", over=(0.1, 0.7))
    integral = fit.band(method="functional", b=lambda x: x)
    assert average.center == pytest.approx(4, abs=4 * average.sd)
    assert integral.center == pytest.approx(10 / 3 * x.max() ** 3, abs=0.05)
    assert integral.evaluate(lambda x: 10 * x) == pytest.approx(
        integral.center, abs=4 * integral.sd
    )


def test_ranges_may_be_dates_in_the_zone_of_the_data():
    hours = pd.Series(pd.date_range("2022-01-01", periods=200, freq="h", tz="America/Lima"))
    y = np.random.default_rng(0).normal(size=200)
    fit = jc.fit(hours, y, noise_scale=1)
    for over in (("2022-01-02", "2022-01-02 23:00"), (hours[24], hours[47])):
        assert fit.band(method="average", over=over).center == pytest.approx(
            y[24:48].mean(), abs=1e-5
        )


def test_an_image_is_averaged_over_a_box_or_a_mask():
    y = np.random.default_rng(0).normal(size=(32, 32))
    fit, mask = jc.fit_grid(y, noise_scale=1, correlation=0.0), np.zeros((32, 32), bool)
    mask[4:10] = True
    for over in (mask, [(4, 9), None]):
        found = fit.band(method="average", over=over)
        np.testing.assert_allclose([found.center, found.sd], [y[4:10].mean(), 192**-0.5], atol=1e-5)


def test_bad_ranges_are_refused():
    fit = jc.fit(X, np.sin(X))
    with pytest.raises(ValueError, match="No observed row lies in over"):
        fit.band(method="average", over=(300, 400))
    with pytest.raises(ValueError, match=r"against must be \(first, last\)"):
        fit.band(method="contrast", over=(0, 9), against=(30, 20))
    with pytest.raises(TypeError, match="Its options are: over, against"):
        fit.band(method="contrast", over=(0, 9))
    with pytest.raises(ValueError, match="b must be a function, or have the shape of y"):
        fit.band(method="functional", b=[1, 2])
