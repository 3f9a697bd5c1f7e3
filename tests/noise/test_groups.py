import numpy as np
import pytest
import statsmodels.api as sm
from replicates import assert_covers, assert_narrower, replicate

import jaxcart as jc

SUBJECT, VISIT = np.repeat(np.arange(20), 12), np.tile(np.linspace(0, 1, 12), 20)
DESIGNS = {
    "visits": VISIT,
    "clusters": SUBJECT / 19,
    "cohorts": (SUBJECT // 2 * 4 + 11 * VISIT).round() / 47,
}


def data(rng, x, slope_sd=0.0):
    truth, (levels, slopes) = np.sin(4 * x), rng.normal(size=(2, 20))[:, SUBJECT]
    return truth, truth + levels + slope_sd * slopes * (x - 0.5) + 0.3 * rng.normal(size=240)


@pytest.mark.parametrize(
    ("design", "slope_sd", "widest"),
    [("visits", 0, 1.8), ("visits", 3, 2.4), ("clusters", 0, 7.0), ("cohorts", 0, 2.4)],
)
def test_the_mean_over_subjects_is_covered(design, slope_sd, widest):
    def draw(rng):
        truth, y = data(rng, DESIGNS[design], slope_sd)
        return truth, jc.fit(DESIGNS[design], y, groups=SUBJECT)

    found = replicate(150, draw)
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, widest)


def test_a_line_has_the_standard_errors_of_a_mixed_model():
    truth, y = data(np.random.default_rng(1), VISIT, 2.0)
    y, line = y - truth + 3 * VISIT, sm.add_constant(VISIT)
    peer = sm.MixedLM(y, line, SUBJECT, line).fit()
    fit = jc.fit(VISIT, y, groups=SUBJECT)
    errors = np.sqrt(np.diag(line @ peer.cov_params()[:2, :2] @ line.T))
    np.testing.assert_allclose(fit.sd(), errors, rtol=0.1)
    np.testing.assert_allclose(fit.mean(), line @ peer.fe_params, atol=0.3 * errors.min())
    np.testing.assert_allclose(fit.noise_scale, peer.scale**0.5, rtol=0.1)
    assert "20 groups" in repr(fit)


def test_the_order_of_rows_and_the_labels_do_not_matter():
    _, y = data(np.random.default_rng(2), VISIT)
    order, labels = np.random.default_rng(3).permutation(240), np.array([f"s{s}" for s in SUBJECT])
    shuffled = jc.fit(VISIT[order], y[order], groups=labels[order])
    expected = jc.fit(VISIT, y, groups=SUBJECT).band().upper[order]
    np.testing.assert_allclose(shuffled.band().upper, expected, atol=2e-3)


def test_groups_that_leave_early_do_not_shift_the_slope_of_the_rest():
    """Growth fans out from one point, and two subjects that fail to grow drop out."""
    rng, (subject, day) = np.random.default_rng(0), np.divmod(np.arange(600), 12)
    rates = np.r_[0.0, 0.0, 10 + 3 * rng.normal(size=48)]
    kept = (subject > 1) | (day < 3)
    y = rates[subject] * day + rng.normal(size=600) / 2
    post = jc.fit(day[kept], y[kept], groups=subject[kept])
    # The rates are all but known, so this is within a standard error of their mean.
    assert post.mean(11) == pytest.approx(11 * rates.mean(), abs=11 * rates.std() / np.sqrt(50))
