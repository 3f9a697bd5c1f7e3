"""A study scores what ``fit`` gives."""

import jax
import numpy as np
import pytest

import jaxcart as jc

pytestmark = pytest.mark.thorough

N = 64
X = np.arange(1, N + 1) / N
NOISE = np.random.default_rng(0).normal(size=N)


def step(t, *others):
    return 100 + 30.0 * (t > 0.4)


def fixed_noise(key, shape):
    return NOISE


def study(**options):
    options = {"n": N, "bands": "studentised", "noise": fixed_noise} | options
    return jc.coverage_study(jax.random.key(0), step, num_replicates=1, progress=False, **options)


@pytest.mark.parametrize(
    ("model", "known_noise"),
    [(jc.CurveCART(), False), (jc.NonDyadicCART(), True), (jc.DyadicCART(), False)],
)
def test_a_study_scores_the_fit(model, known_noise):
    fit = jc.fit(X, step(X) + NOISE, model=model, noise_scale=1.0 if known_noise else None)
    found = study(model=model, known_noise=known_noise)
    assert found.rmse == pytest.approx(np.sqrt(np.mean((fit.mean() - step(X)) ** 2)), rel=1e-3)
    assert found.width == pytest.approx(fit.band(method="studentised").width.mean(), rel=1e-2)
    assert found.rmse < 0.6


def test_without_standardising_a_study_scores_the_papers_model_as_written():
    exact = jc.DyadicCART().posterior(step(X) + NOISE, 1.0)
    widths = {"adaptive": "adaptive", "own": lambda post: post.band(method="cell_averages")}
    found = study(model=jc.DyadicCART(), known_noise=True, standardize=False, bands=widths)
    np.testing.assert_allclose(found.rmse, np.sqrt(np.mean((exact.mean() - step(X)) ** 2)), 1e-4)
    expected = [exact.band(method=name).width.mean() for name in ("adaptive", "cell_averages")]
    np.testing.assert_allclose(found.width, expected, 1e-4)


def test_the_papers_sets_are_scored_in_the_units_of_y():
    exact = jc.DyadicCART().posterior(step(X) + NOISE, 1.0).band(method="cell_averages")
    found = study(model=jc.DyadicCART(), known_noise=True, bands="cell_averages")
    assert found.width == pytest.approx(float(exact.width.mean()), rel=1e-4)
    assert found.coverage == bool(exact.contains(step(X)))
