import numpy as np
import pandas as pd
import pytest

import jaxcart as jc

NOISE = np.random.default_rng(0).normal(size=60) / 10


def test_a_frame_has_the_callers_rows_and_regions_are_in_the_order_of_x():
    x = pd.Series(np.random.default_rng(0).permutation(60), name="upper")
    band = jc.fit(x, np.select([x < 20, x < 40], [5.0, 0.0], -5.0) + NOISE).band()
    frame = band.to_frame()
    assert list(frame) == ["x_upper", "lower", "center", "upper"]
    np.testing.assert_array_equal(frame, np.c_[x, band.lower, band.center, band.upper])
    assert band.regions().to_numpy().tolist() == [[0, 19, "above"], [40, 59, "below"]]
    assert band.regions(2.5).to_numpy().tolist() == [[0, 19, "above"], [20, 59, "below"]]
    assert list(band.regions(band.center)) == ["start", "end", "side"]


def test_labels_and_durations_come_back_as_they_went_in():
    doses = pd.Categorical.from_codes(np.arange(60) % 3, ["low", "mid", "high"], ordered=True)
    regions = jc.fit(doses, doses.codes + NOISE).band().regions(0.5)
    assert regions.to_numpy().tolist() == [["low", "low", "below"], ["mid", "high", "above"]]
    waits = pd.to_timedelta(np.arange(60), "min")
    assert jc.fit(waits, NOISE).band().to_frame().x.tolist() == waits.tolist()


def test_an_image_has_a_frame_and_no_stretches():
    band = jc.fit_grid(np.resize(NOISE, (32, 32))).band()
    assert band.to_frame().set_index(["x0", "x1"]).center[3, 5] == band.center[3, 5]
    with pytest.raises(ValueError, match="one covariate"):
        band.regions()
