"""Changes to the data that must leave the fit alone, or move it in step."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxcart as jc

pytestmark = pytest.mark.thorough

seeds = st.integers(0, 2**16)


def data(seed, ties=False):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 40, 60) / 40 if ties else rng.random(60)
    return x, 3 * np.sin(6 * x) + 4 * (x > 0.6) + rng.normal(size=60)


def edges(x, y, **options):
    band = jc.fit(x, y, **options).band()
    return np.stack([band.lower, band.center, band.upper])


def assert_same(a, b):
    np.testing.assert_allclose(a, b, atol=2e-3)  # of a noise sd of 1


@given(seeds, st.booleans())
def test_row_order(seed, ties):
    x, y = data(seed, ties)
    order = np.random.default_rng(seed).permutation(len(x))
    assert_same(edges(x[order], y[order]), edges(x, y)[:, order])


@given(seeds, st.sampled_from([(1e6, 1), (0, 1e-6), (-3e30, 1e25), (0, 1e-200)]))
def test_shift_and_scale_of_y(seed, change):
    (x, y), (shift, scale) = data(seed), change
    assert_same((edges(x, shift + scale * y) - shift) / scale, edges(x, y))


@given(seeds)
def test_shift_and_scale_of_x(seed):
    x, y = data(seed)
    assert_same(edges(1.7e9 + 86400 * x, y), edges(x, y))


@given(seeds, st.booleans())
def test_reflection_of_y(seed, ties):
    x, y = data(seed, ties)
    assert_same(-edges(x, -y)[::-1], edges(x, y))


@given(seeds)
def test_weight_two_is_the_row_given_twice(seed):
    x, y = data(seed)
    twice = np.r_[np.arange(60), 3, 17, 18, 40]
    weighted = edges(x, y, weights=np.bincount(twice), noise_scale=1.0)
    assert_same(edges(x[twice], y[twice], noise_scale=1.0)[:, :60], weighted)


@given(seeds)
def test_only_relative_weights_matter_when_the_noise_is_estimated(seed):
    x, y = data(seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, 60)
    assert_same(edges(x, y, weights=1e40 * weights), edges(x, y, weights=weights))


def test_copies_of_every_row_are_no_evidence_of_zero_noise():
    x, y = data(0)
    assert_same(edges(np.tile(x, 2), np.tile(y, 2))[:, :60], edges(x, y))


def test_float32_matches_float64_on_small_changes_in_a_large_value():
    fits = [(x, 0.707 + 2e-5 * y) for x, y in map(data, range(5))]
    single = [edges(*fit) for fit in fits]
    with jax.enable_x64():
        double = [edges(*fit) for fit in fits]
    assert_same(np.divide(single, 2e-5), np.divide(double, 2e-5))


def test_a_batch_gives_what_each_member_gives_alone():
    y = np.stack([data(seed)[1] for seed in range(3)])
    y[1, 20] = 40  # so that one member takes the further passes and the others do not
    batch = jax.jit(jax.vmap(lambda y: jc.CurveCART().posterior(y).band().upper))(y)
    assert_same(batch, [jc.fit_grid(each).band().upper for each in y])
