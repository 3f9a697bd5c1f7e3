import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers

import jaxcart as jc


def test_rows_go_to_the_nearest_point_whether_traced_or_not():
    rng = np.random.default_rng(0)
    x, new = rng.integers(50, size=(30, 2)), rng.uniform(-5, 55, (40, 2))
    partition = jc.Partition(x)
    nearest = [np.abs(new[:, [j]] - np.unique(x[:, j])).argmin(axis=1) for j in range(2)]
    for locate in (partition.locate, jax.jit(partition.locate)):
        np.testing.assert_array_equal(locate(new), np.transpose(nearest))


def test_dates_and_unix_times_keep_their_order():
    dates = pd.Series(pd.date_range("2024-01-01", periods=9, freq="s"))
    seconds = 1.7e9 + np.arange(9)
    for x in (dates, seconds):
        np.testing.assert_array_equal(jc.Partition(x).locate(x[::-1])[:, 0], np.arange(9)[::-1])
    with pytest.raises(ValueError, match="cannot tell the partition's points apart"):
        jc.Partition(seconds).locate(jnp.asarray(seconds))


def test_max_points_keeps_both_ends():
    partition = jc.Partition(np.arange(101.0) ** 2, max_points=5)
    np.testing.assert_array_equal(partition.columns[0].values, np.arange(0, 101, 25) ** 2)


def test_equal_partitions_share_compilations():
    partition = jc.Partition([3, 1, 2])
    assert {partition} == {jc.Partition([1, 2, 3, 3])} == {pickle.loads(pickle.dumps(partition))}
    assert partition != jc.Partition([1, 2, 4])


@pytest.mark.parametrize("size", [1, 2])
def test_the_smallest_partitions_have_a_gaussian_evidence(size):
    x = np.arange(size)
    single_leaf = jc.PolynomialTree(max_degree=0, max_depth=0)
    found = jc.TreeRegression(x, jc.Partition(x), model=single_leaf).log_prob(np.zeros(size))
    assert found == pytest.approx(-(size * np.log(2 * np.pi) + np.log(1 + size)) / 2, abs=1e-5)


def test_a_traced_nan_is_not_placed_in_a_cell():
    term = handlers.seed(lambda x: jc.sample_tree("f", x, jc.Partition([0, 1, 2])), 0)
    np.testing.assert_array_equal(np.isnan(jax.jit(term)(np.array([0, np.nan]))), [False, True])


LINE = jc.Partition([0, 1, 2])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: jc.Partition([0, np.nan]), "Row 1"),
        (lambda: jc.Partition([]), "no rows"),
        (lambda: jc.Partition([0, 1], max_points=1), "max_points"),
        (lambda: jax.jit(jc.Partition)(np.ones(3)), "outside the model"),
        (lambda: jc.sample_tree("f", [0], [0, 1]), "Partition"),
        (lambda: jc.sample_tree("f", [[0, 1]], LINE), "1 column"),
        (lambda: jc.sample_tree("f", [0], LINE, scale=-1.0), "scale"),
        (lambda: jc.sample_tree("f", [0], LINE, scale=np.ones(2)), "scale must be one number"),
        (lambda: jc.sample_tree("f", [0], LINE, model="cart"), "tree term"),
        (lambda: jc.PolynomialTree(max_degree=7), "max_degree"),
        (lambda: jc.PolynomialTree(jc.SpikeAndSlab()), "tree_prior must be"),
        (lambda: jc.TreeRegression([0, 1], LINE, loc=np.ones((2, 1))), "loc"),
        (lambda: jc.TreeRegression([0, 1], LINE, noise_scale=0.0), "noise_scale"),
        (lambda: jc.TreeRegression([0, 1], LINE).log_prob(np.ones((2, 1))), "y must have shape"),
        (lambda: jc.TreeGibbs(print, moves="swap"), "moves"),
    ],
)
def test_bad_arguments_are_named(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()
