"""The arguments that go with each row: how they pair up, and which rows they leave out."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jaxcart.data.observations import read_grid, read_table

X = np.arange(4.0)
Y = np.array([2.0, 0.0, np.nan, 1.0])
DAYS = pd.date_range("2020-02-01", periods=5)
DEFAULT = pd.RangeIndex(4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([3, 1, 1, 0], [3, 1, 1, 0]),
        (DEFAULT, DAYS[:4]),
        (DEFAULT, DAYS[[2, 0, 3, 1]]),
        (DEFAULT, [0, 2, 3, 7]),
        (DEFAULT, [9, 5, 7, 6]),
        (DEFAULT, pd.MultiIndex.from_product([[1, 0], [0, 1]])),
        (list("abcd"), list("abcz")),
        (pd.CategoricalIndex(list("badc")), DAYS[:4].tz_localize("UTC")),
    ],
)
def test_indexes_that_do_not_contradict_the_positions_are_accepted(first, second):
    for a, b in ((first, second), (second, first)):
        assert_array_equal(read_table(pd.Series(X, a), pd.Series(Y, b)).y, Y)


@pytest.mark.parametrize(
    ("first", "second", "row"),
    [
        (DEFAULT, [0, 1, 3, 2], 2),
        (DEFAULT, [9, 2, 1, 0], 0),
        (list("abcd"), list("acbz"), 1),
        ([0, 2, 3, 4], [0, 1, 2, 4], 1),
        (DAYS[:4], DAYS[1:], 0),
        (list("aabb"), list("abab"), 1),
        (
            pd.MultiIndex.from_product([[0, 1], [0, 1]]),
            pd.MultiIndex.from_product([[0, 1], [1, 0]]),
            0,
        ),
    ],
)
def test_a_label_at_two_positions_is_refused(first, second, row):
    for a, b in ((first, second), (second, first)):
        with pytest.raises(ValueError, match=rf"x and y have the same index.*to_numpy.*Row {row}"):
            read_table(pd.DataFrame({"t": X}, a), pd.Series(Y, b))


@pytest.mark.parametrize("argument", ["weights", "noise_scale", "exposure", "trials", "groups"])
def test_every_pair_of_arguments_is_checked(argument):
    x, y = pd.Series(X, DAYS[:4]), pd.Series(Y)
    with pytest.raises(ValueError, match=f"y and {argument} have the same index labels"):
        read_table(x, y, **{argument: pd.Series(1 + X)[::-1]})


def test_the_columns_of_a_dict_are_checked():
    with pytest.raises(ValueError, match=r"x\['b'\] and y have the same index labels"):
        read_table({"a": X, "b": pd.Series(X)[::-1]}, pd.Series(Y))


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_may_be_an_image_or_one_column(table):
    image = table({"p": [1, None], "q": [0.5, 2.0]})
    assert_array_equal(read_grid(image).y, [1, 0.5, np.nan, 2])
    with pytest.raises(ValueError, match="y and weights have the same columns in different orders"):
        read_grid(image, weights=table({"q": [1, 2], "p": [3, 4]}))
    data = read_table(X, table({"height": Y}), weights=table({"w": 1 + X}))
    assert data.y_name == "height"
    assert_array_equal([data.y, data.weights], [Y, [1, 2, 0, 4]])


def test_rows_of_weight_zero_are_not_counted_as_missing():
    data = read_table(X, Y, weights=[0, 0, 0, 1])
    assert (data.num_missing, data.num_weightless) == (1, 2)


@pytest.mark.parametrize("argument", ["exposure", "trials"])
def test_a_row_of_size_zero_is_left_out_and_the_others_are_untouched(argument):
    data = read_table(X, Y, weights=3, **{argument: [5, 0, None, 2]})
    assert_array_equal(getattr(data, argument), np.array([5, 0, np.nan, 2]), strict=True)
    assert_array_equal([data.y, data.weights], [[2, np.nan, np.nan, 1], [3, 0, 0, 3]])
    assert (data.num_missing, data.num_weightless) == (1, 1)
    image = read_grid(Y.reshape(2, 2), **{argument: 7})
    assert_array_equal(getattr(image, argument), np.full(4, 7.0), strict=True)


def test_what_is_not_given_is_none():
    data = read_table(X, Y)
    assert data.exposure is data.trials is data.groups is None


@pytest.mark.parametrize(
    "groups",
    [
        ["c", "b", "a", "c"],
        ["c", "b", np.nan, "c"],
        np.array(["c", "b", "a", "c"]),
        np.ma.array([10, 9, 0, 10], mask=[0, 0, 1, 0]),
        ["c", 2, None, "c"],
        DAYS[[3, 1, 0, 3]].tz_localize("Europe/Paris"),
        pd.Categorical(["c", "b", None, "c"], ["z", "c", "b"]),
        pd.DataFrame({"g": ["c", "b", None, "c"]}),
        pl.Series([2**62 + 1, 2**62, None, 2**62 + 1]),
        pa.array([True, False, None, True]),
    ],
)
def test_groups_are_numbered_in_sorted_order_over_the_observed_rows(groups):
    assert_array_equal(read_table(X, Y, groups=groups).groups, np.array([1, 0, 0, 1]), strict=True)


def test_the_groups_of_a_grid_have_its_shape():
    data = read_grid(Y.reshape(2, 2), groups=[["b", "c"], ["a", "a"]])
    assert_array_equal(data.groups, [1, 2, 0, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exposure": [1, 1, 1, -1]}, "exposure must be finite and not negative.*Row 3"),
        ({"exposure": [1, None, 1, 1]}, "exposure must be finite.*Row 1"),
        ({"trials": np.inf}, "trials must be finite"),
        ({"trials": [3, 3, 3, 2.5]}, "trials must be whole.*Row 3 is 2.5"),
        ({"exposure": [1, 0, 0, 0]}, "y must be 0 where exposure is 0.*Row 3"),
        ({"exposure": 1, "trials": [0, 1, 1, 1]}, "y must be 0 where trials is 0.*Row 0"),
        ({"trials": [1, 2]}, "trials must be one number or have the shape of y"),
        ({"groups": ["a", "b", "a", np.nan]}, "groups must have a label.*Row 3"),
        ({"groups": pl.Series([1, None, 2, 2])}, "groups must have a label.*Row 1"),
        ({"groups": list("aaba")}, "at least 2 labels"),
        ({"groups": list("abaa"), "exposure": [1, 0, 1, 1]}, "at least 2 labels"),
        ({"groups": "site"}, "groups must have the shape of y"),
    ],
)
def test_bad_arguments_are_refused_by_name_and_row(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_table(X, Y, **arguments)


def test_plain_arrays_do_not_import_pandas():
    program = """
import sys, numpy as np
from jaxcart.data.columns import read_new_covariates
from jaxcart.data.observations import read_table
x = np.arange(4)
data = read_table({"x": x}, np.ma.array(x, mask=x == 0), weights=[1] * 4, trials=5, groups=x % 2)
read_new_covariates(0.5, data.covariates)
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
