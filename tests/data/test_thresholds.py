"""A band reads f and thresholds as ``fit`` reads columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxcart.bands.band import Band, Promise

BAND = Band(-np.ones(3), np.zeros(3), np.ones(3), 0.95, "band", Promise.MEASURED)


@pytest.mark.parametrize(
    "blank",
    [
        lambda a, b, c: np.ma.array([a, b, c], mask=[False, True, False]),
        lambda a, _, c: [a, None, c],
        lambda a, _, c: pd.array([a, None, c]),
        lambda a, _, c: pl.Series([a, None, c]),
    ],
)
def test_a_missing_value_is_undecided_and_not_contained(blank):
    np.testing.assert_array_equal(BAND.compare(blank(-2, 2, 2)), [1, 0, -1])
    assert not BAND.contains(blank(0, 0, 0))


def test_jax_arrays_pass_whether_traced_or_not():
    band = Band(-jnp.ones(3), jnp.zeros(3), jnp.ones(3), 0.95, "band", Promise.MEASURED)
    for compare in (band.compare, jax.jit(lambda threshold: band.compare(threshold))):
        np.testing.assert_array_equal(compare(jnp.array([-2.0, 0.0, 2.0])), [1, 0, -1])
