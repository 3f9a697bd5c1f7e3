"""Every container gives the same column, and new points are matched to the fitted ones."""

import datetime
from decimal import Decimal

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jaxcart.data.columns import (
    is_one_point,
    read_column,
    read_covariates,
    read_new_covariates,
    read_numbers,
)

GAP = [False, True, False]
DAYS = pd.date_range("2020-02-01", periods=3)
PARIS = DAYS.tz_localize("Europe/Paris")
TABLES = [
    dict,
    pd.DataFrame,
    pl.DataFrame,
    pa.table,
    pa.record_batch,
    lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    lambda columns: pd.DataFrame(columns).to_records(index=False),
]


def new_points(x, fitted):
    columns = read_new_covariates(x, read_covariates(fitted))
    return np.stack([column.values for column in columns], axis=-1)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.array, pl.Series, pa.array])
@pytest.mark.parametrize("number", [int, float, bool, Decimal, str])
def test_numbers_with_a_gap(container, number):
    column = read_numbers(container([number(1), None, number(0)]), "y")
    assert_array_equal(column.values, np.array([1, np.nan, 0]), strict=True)
    assert column.name is None


@pytest.mark.parametrize(
    "values",
    [
        np.ma.array([1, 7, 0], mask=GAP),
        np.ma.array([1, 7, 0], mask=GAP, dtype=object),
        np.ma.array(["1", "n/a", "0"], mask=GAP),
        jnp.array([1, np.nan, 0], jnp.bfloat16),
        [1, pd.NA, 0],
        pd.Categorical([1, None, 0]),
        pd.Series([1, np.nan, 0], dtype="Sparse"),
        pl.Series([1, np.nan, 0], strict=False),
        pa.chunked_array([pa.array([1, None, 0]).dictionary_encode()]),
    ],
)
def test_other_ways_to_mark_a_gap(values):
    assert_array_equal(read_numbers(values, "y").values, [1, np.nan, 0])


def test_a_list_of_masked_rows_keeps_its_masks():
    rows = [np.ma.array([1, 7, 0], mask=GAP), [2, 3, 4]]
    assert_array_equal(read_numbers(rows, "y").values, [[1, np.nan, 0], [2, 3, 4]])


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    ("time", "kind"),
    [
        (datetime.date(1970, 1, 2), "dates"),
        (datetime.datetime(1970, 1, 2), "dates"),
        (datetime.timedelta(days=1), "durations"),
    ],
)
def test_times_are_in_seconds(container, time, kind):
    column = read_column(container([time, None]), "x")
    assert_array_equal(column.values, [86400, np.nan])
    assert (column.kind, column.time_zone) == (kind, None)


@pytest.mark.parametrize("container", [list, pd.array, pl.Series, pa.array])
def test_large_integers_are_not_merged_by_a_gap(container):
    with pytest.raises(ValueError, match="y varies too little"):
        read_numbers(container([2**62, None, 2**62 + 1]), "y")


@pytest.mark.parametrize("table", TABLES)
def test_every_table_gives_the_same_columns(table):
    x = table({"n": [3, 1, 2], "town": ["b", "a", "b"], "day": list(DAYS.to_pydatetime())})
    n, town, day = columns = read_covariates(x)
    assert [(c.name, c.kind) for c in columns] == [
        ("n", "numbers"),
        ("town", "categories"),
        ("day", "dates"),
    ]
    assert_array_equal([n.values, town.values], [[3, 1, 2], [1, 0, 1]])
    assert town.categories == ("a", "b")
    assert_array_equal(day.shown, DAYS)
    assert_array_equal(new_points([[3, "b", DAYS[0]]], x), new_points(x, x)[:1])


ZONED = [list, pd.Index, pd.Series, pl.Series, pa.array, lambda t: pl.DataFrame({"t": t})]


@pytest.mark.parametrize("container", ZONED)
def test_dates_keep_their_time_zone(container):
    instants = np.array([[time.timestamp()] for time in PARIS])
    assert_array_equal(new_points(PARIS.tz_convert("Asia/Tokyo"), container(PARIS)), instants)
    assert_array_equal(new_points(container(PARIS), PARIS), instants)
    for new, fitted in ((DAYS, container(PARIS)), (container(PARIS), DAYS)):
        with pytest.raises(TypeError, match="must both have a time zone"):
            new_points(new, fitted)


AB = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 3.0]})
ROW = {"b": [0.1], "other": ["text"], "a": [0.9]}


@pytest.mark.parametrize(
    "x",
    [
        *(table(ROW) for table in TABLES),
        {"b": 0.1, "a": 0.9},
        {"b": 0.1, "a": [0.9]},
        {"b": pa.scalar(0.1), "a": pa.scalar(0.9)},
        pd.Series({"b": 0.1, "a": 0.9}),
        pd.DataFrame(ROW).iloc[0],
        [pd.DataFrame(ROW).iloc[0]],
        next(pd.DataFrame(ROW).itertuples()),
        list(pd.DataFrame(ROW).itertuples()),
        pl.DataFrame(ROW).to_dicts(),
        [0.9, 0.1],
        pd.Series([0.9, 0.1]),
        pl.Series([0.9, 0.1]),
    ],
)
def test_a_new_point_is_matched_by_name_if_it_has_labels(x):
    assert_array_equal(new_points(x, AB), [[0.9, 0.1]])


def test_numbered_columns_are_names_too():
    assert_array_equal(new_points(pd.Series([0.1, 0.9]), AB.set_axis([1, 0], axis=1)), [[0.9, 0.1]])


def test_with_one_covariate_a_series_is_a_column_unless_a_label_is_its_name():
    assert_array_equal(new_points(pd.Series({"b": 0.1, "a": 0.9}), AB["a"]), [[0.9]])
    assert_array_equal(
        new_points(pd.Series({"b": 0.1, "a": 0.9}, name="a"), AB["a"]), [[0.1], [0.9]]
    )
    assert_array_equal(new_points(pd.Series({"p": 0.1, "q": 0.9}), AB["a"]), [[0.1], [0.9]])
    assert_array_equal(new_points(pd.Series([0.1, 0.9]), pd.DataFrame([1, 2])), [[0.1], [0.9]])


@pytest.mark.parametrize("table", TABLES)
def test_a_fit_without_names_reads_a_table_by_position(table):
    assert_array_equal(new_points(table({"b": [0.1], "a": [9]}), AB.to_numpy()), [[0.1, 9]])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (pd.Series({"b": 0.1, "c": 0.9}), r"lacks the columns \['a'\]"),
        (pd.Series({"p": 0.1, "q": 0.9}), r"lacks the columns \['a', 'b'\]"),
        ({"a": 0.9}, r"lacks the columns \['b'\]"),
        (pd.Series([1, 2, 3], index=list("aba")), "two columns of the same name"),
        ({"a": [1, 2], "b": [1]}, "one value for each row"),
        ({"a": AB["a"], "b": AB["b"][::-1]}, "index labels in different orders"),
        (np.ma.array(np.ones((2, 2)), mask=[[0, 0], [0, 1]]), r"x\['b'\].*no missing.*Row 1"),
        ({"a": np.ma.array([1, 2, 3], mask=GAP), "b": 0}, r"x\['a'\].*no missing.*Row 1"),
        ([1, 2, 3], r"2 column\(s\). Got shape \(3,\)"),
    ],
)
def test_bad_new_points_are_refused(x, message):
    with pytest.raises(ValueError, match=message):
        new_points(x, AB)


SIZES = ("small", "medium", "large", "huge")
WORN = ["large", "small", "huge", "small"]
DICTIONARY = pa.DictionaryArray.from_arrays([2, 0, 3, 0], SIZES, ordered=True)
ORDERED = [
    pd.Categorical(WORN, SIZES, ordered=True),
    pd.Series(pd.Categorical(WORN, SIZES, ordered=True)),
    pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array([DICTIONARY[:1], DICTIONARY[1:]]))),
    pl.Series(WORN, dtype=pl.Enum(SIZES)),
    DICTIONARY,
    pa.chunked_array([DICTIONARY[:1], DICTIONARY[1:]]),
]


@pytest.mark.parametrize("x", ORDERED)
def test_a_lone_ordered_categorical_is_its_codes(x):
    for form in (x, {"size": x}):
        (column,) = read_covariates(form)
        assert (column.kind, column.categories, column.labels) == ("ordered", (), SIZES)
        assert_array_equal(column.values, [2, 0, 3, 0])
    assert_array_equal(new_points("medium", x), [[1]])
    assert_array_equal(new_points(pd.Categorical(["huge", "small"]), x), [[3], [0]])
    for unknown in (["small", "tiny"], np.ma.array(SIZES[:3], mask=GAP)):
        with pytest.raises(ValueError, match=r"categories that the fit saw.*Row 1"):
            new_points(unknown, x)


@pytest.mark.parametrize("x", ORDERED)
def test_among_other_columns_an_ordered_categorical_is_categorical(x):
    column, _ = read_covariates({"size": x, "n": np.arange(4)})
    assert (column.kind, column.categories) == ("categories", ("huge", "large", "small"))


def test_ordered_labels_need_not_be_text():
    bins = pd.cut([5, 1, 9], [0, 2, 6, 10])
    assert_array_equal(new_points(bins[0], bins), [[1]])
    assert_array_equal(new_points([1, 30], pd.Categorical([1, 30], [30, 1], True)), [[1], [0]])
    assert_array_equal(
        new_points(pl.Series(PARIS[1:]), pd.Categorical(PARIS, None, True)), [[1], [2]]
    )


def test_ordered_labels_are_drawn_at_their_codes():
    (column,) = read_covariates(ORDERED[0])
    shown, ax = column.shown, plt.gca()
    ax.xaxis.update_units(shown.categories)
    (line,) = ax.plot(shown[np.argsort(shown)], np.zeros(4))
    assert_array_equal(line.get_xydata()[:, 0], [0, 0, 2, 3])
    assert tuple(label.get_text() for label in ax.get_xticklabels()) == SIZES


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (WORN, "x holds text.*ordered categorical.*Row 0 is large"),
        (pl.Series(WORN, dtype=pl.Categorical), "x holds text.*ordered categorical"),
        (pd.Categorical(["a", None], ordered=True), "no missing.*Row 1"),
        (pa.table({"a": [1, 2], "b": pa.array(["p", None]).dictionary_encode()}), "missing.*Row 1"),
        ({"a": [1, 2, 3], "b": [1, "?", 3]}, r"x\['b'\] holds text.*Row 1 is \?"),
        ([PARIS[0], DAYS[1]], "with and without a time zone.*Row 1"),
        (AB.set_axis(["a", "a"], axis=1), "two columns of the same name"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "one value for each row"),
        ({"a": np.ones((2, 2))}, "one value for each row"),
        ({}, "no columns"),
        ([[1, 2], [3]], "ragged"),
        ([1j, None], "complex"),
        ({1, 2}, "x is a set"),
        (pl.LazyFrame({"a": [1]}), "Collect it"),
    ],
)
def test_bad_covariates_are_refused(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_covariates(x)


def test_only_a_scalar_is_one_point():
    scalars = [1, 0.5, Decimal(1), np.float32(1), np.array(1), jnp.array(1), "small", DAYS[0]]
    scalars += [datetime.date.min, np.datetime64("2020"), pd.Period("2020"), pd.Interval(0, 1)]
    assert all(map(is_one_point, scalars))
    others = [None, [1], np.ones(1), {"a": 1}, AB.iloc[0], pl.Series([1]), pa.array([1])]
    assert not any(map(is_one_point, others + [table(ROW) for table in TABLES]))
