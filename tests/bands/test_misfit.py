import jax
import numpy as np
import pytest

import jaxcart as jc
from jaxcart.bands import misfit


@pytest.mark.parametrize(("num_sites", "capacity"), [(128, 128), (77, 128), (100, 100), (5, 64)])
def test_the_reach_is_that_of_the_worst_window_around_each_site(num_sites, capacity):
    scores = np.random.default_rng(0).normal(size=capacity) + 1.5 * np.sin(np.arange(capacity) / 5)
    expected = np.zeros((2, num_sites))
    for half in (h for h in 2 ** np.arange(8) if 8 * h <= num_sites):
        for middle in range(num_sites):
            window = slice(max(middle - half, 0), min(middle + half, num_sites))
            z = scores[window].sum() / np.sqrt(len(scores[window]))
            reach = (np.array([[-z], [z]]) - 1.75) / np.sqrt(2 * half)
            expected[:, window] = np.maximum(expected[:, window], reach)
    found = jax.jit(misfit.measure)(scores, 0.0, num_sites)
    np.testing.assert_allclose(np.stack(found[1:])[:, :num_sites], expected, atol=1e-5)


@pytest.mark.parametrize("sd", [0.0, 0.3])
def test_the_missed_variance_is_recovered(sd):
    n = 2**16
    missed = sd * np.sqrt(2) * np.sin(np.arange(n) / 500)
    found = misfit.measure(missed + np.random.default_rng(0).normal(size=n), 0.0, n)
    # The shortest windows give the noisiest estimate, with a standard error of 1 / sqrt(n).
    assert abs(found.variance - sd**2) < 4 / np.sqrt(n)


def test_a_staircase_that_the_trees_take_for_a_parabola_is_still_covered():
    options = {"n": 1000, "signal_sd": 3, "num_replicates": 50, "progress": False}
    study = jc.coverage_study(jax.random.key(0), lambda t: np.floor(9 * t**2), **options)
    assert study.rmse > 0.25  # the steps were missed
    assert study.table.coverage_high.item() > 0.95
