"""The default band covers at its level, and is narrow. benchmarks/bands.py runs these at length."""

import jax
import numpy as np
import pytest
from replicates import assert_covers, assert_narrower, replicate
from scipy import stats

import jaxcart as jc
from jaxcart.bands.band import Promise
from jaxcart.bands.default import student

pytestmark = pytest.mark.thorough


def run(num_replicates, truth, **options):
    key = jax.random.key(11)
    study = jc.coverage_study(key, truth, num_replicates=num_replicates, progress=False, **options)
    assert not study.table.failures.any()
    return study.replicates


@pytest.mark.parametrize("freedom", [5, 30, 1000, np.inf])
def test_the_multiplier_is_the_student_t_quantile(freedom):
    expected = stats.t.isf(0.00025, freedom)
    np.testing.assert_allclose(student(stats.norm.isf(0.00025), freedom), expected, rtol=0.025)


def test_the_headline_signals_are_covered_by_a_narrow_band():
    found = run(200, list(jc.signals.HEADLINE))
    signals = found.groupby("truth", sort=False)
    for _, each in signals:
        assert_covers(each.covered, 0.93)
    assert stats.gmean(signals.width.mean()) < 2.3
    assert (
        signals.rmse.mean() - 3 * signals.rmse.sem() < [0.243, 0.285, 0.212, 0.351, 0.089]
    ).all()


def test_each_level_means_what_it_says_over_random_truths():
    design = np.random.default_rng(5).random(256)
    found = run(200, jc.families.curves(), design=design, level=[0.5, 0.8, 0.95, 0.99])
    for (level, each), most in zip(found.groupby("level"), [0.65, 0.88, 0.98, 1], strict=True):
        assert_covers(each.covered, level)
        assert_covers(~each.covered, 1 - most)
    usual = found[found.level == 0.95]
    for _, family in usual.groupby("truth"):
        assert_covers(family.covered, 0.88)
    assert_narrower(usual.width, 2.65)


def test_one_odd_group_is_held_by_a_band_near_that_of_the_group_means():
    x = np.repeat(np.arange(10.0), 100)
    truth = 0.3 * (x == 4)
    found = replicate(300, lambda rng: (truth, jc.fit(x, truth + rng.normal(size=1000))))
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, 1.25 * 2 * stats.norm.isf(0.025 / 10) / 10)


@pytest.mark.parametrize(
    ("likelihood", "mean", "widest"), [("poisson", (-1, 3), 3.5), ("bernoulli", (-2, 2), 0.56)]
)
def test_counts_are_covered_by_a_narrow_band(likelihood, mean, widest):
    found = run(40, jc.families.curves((0.3, 1.5), mean), n=600, likelihood=likelihood)
    assert_covers(found.covered, 0.93)
    assert_narrower(found.width, widest)


def test_surfaces_are_covered_by_a_narrow_band():
    found = run(50, jc.families.surfaces(), n=(32, 32))
    assert_covers(found.covered, 0.95)
    assert_narrower(found.width, 3.4)


def test_only_the_default_settings_claim_measured_coverage():
    y = np.random.default_rng(0).normal(size=60)
    assert jc.fit_grid(y).band().promise is Promise.MEASURED
    for options in ({"model": jc.CurveCART(split_probability=1e-6)}, {"max_depth": 2}):
        band = jc.fit_grid(y, **options).band()
        assert band.promise is Promise.UNMEASURED
        assert "not measured" in repr(band)
    assert jc.SurfaceCART(split_probability=0.1).promise_of_settings() is Promise.UNMEASURED


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"n": [608, 848]}, {"noise": ["t3", "contaminated"]}])
def test_the_headline_signals_at_other_sizes_and_under_other_noise(options):
    found = run(500, list(jc.signals.HEADLINE), **options)
    for _, each in found.groupby(["truth", "n", "noise"]):
        assert_covers(each.covered, 0.93 if "n" in options else 0.90)


@pytest.mark.slow
def test_uneven_x_with_noise_that_changes_fivefold():
    options = {"design": "uneven", "noise_scale": lambda x: 0.4 + 1.6 * x}
    assert_covers(run(100, jc.families.curves(), **options).covered, 0.93)
