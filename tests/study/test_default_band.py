"""The default band covers. The slow tests repeat the documented figures."""

import jax
import pytest
from scipy import stats

import jaxcart as jc

HEADLINE = list(jc.signals.HEADLINE)


def run(num_replicates, truth=HEADLINE, **options):
    key = jax.random.key(11)
    return jc.coverage_study(key, truth, num_replicates=num_replicates, progress=False, **options)


def assert_covers(study, promised):
    """Fails once in a thousand runs for each row whose coverage is only just as promised."""
    table = study.table
    least = stats.binom.ppf(1e-3, table.replicates, promised) / table.replicates
    assert (table.coverage >= least).all(), study
    assert not table.failures.any()


def test_the_headline_signals_are_covered_by_a_narrow_band():
    study = run(100)
    assert_covers(study, 0.95)
    assert stats.gmean(study.width) < 2.75  # 2.7, and three standard errors
    errors = study.replicates.groupby("truth", sort=False).rmse
    assert (errors.mean() - 3 * errors.sem() < [0.25, 0.29, 0.22, 0.41, 0.09]).all()


@pytest.mark.slow
def test_every_level_is_a_lower_bound():
    study = run(1000, level=[0.8, 0.95, 0.99])
    assert_covers(study, study.table.level)


@pytest.mark.slow
def test_sizes_that_are_not_powers_of_two():
    assert_covers(run(500, n=[608, 848]), 0.93)


@pytest.mark.slow
def test_noise_that_is_not_gaussian():
    assert_covers(run(500, noise=["t3", "contaminated"]), 0.90)


@pytest.mark.slow
def test_uneven_x_with_noise_that_changes_fivefold():
    options = {"design": "uneven", "noise_scale": lambda x: 0.4 + 1.6 * x}
    assert_covers(run(500, ["sine", "heavisine"], **options), 0.93)
