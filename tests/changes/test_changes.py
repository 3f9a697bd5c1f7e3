"""Changes through ``fit``, with its defaults."""

import numpy as np
import pandas as pd
import pytest
from replicates import NOISES, assert_covers, assert_narrower
from scipy import special

import jaxcart as jc

X = np.arange(200)
NOISE = np.random.default_rng(0).normal(size=200)
NO_CHANGE = {
    name: lambda rng, e=noise: jc.fit(X, e(rng, 200)) for name, noise in NOISES.items()
} | {
    "line": lambda rng: jc.fit(X, X / 10 + rng.normal(size=200)),
    "steep line": lambda rng: jc.fit(X, 3 * X + rng.normal(size=200)),
    "logistic": lambda rng: jc.fit(X, 6 * special.expit(X / 16 - 6) + rng.normal(size=200)),
    "rare events": lambda rng: jc.fit(X, rng.random(200) < 0.05, likelihood="bernoulli"),
    "rare events as numbers": lambda rng: jc.fit(X, rng.random(200) < 0.05),
    "overdispersed": lambda rng: jc.fit(
        X, rng.negative_binomial(1, 0.2, 200), likelihood="poisson"
    ),
    "ties": lambda rng: jc.fit(X // 20, X // 20 + rng.normal(size=200)),
    "clusters": lambda rng: jc.fit(
        X, rng.normal(size=20)[X // 10] + rng.normal(size=200) / 2, groups=X // 10
    ),
    "spikes": lambda rng: jc.fit(X, rng.normal(size=200) + 15 * (rng.random(200) < 0.03)),
}


@pytest.mark.parametrize("name", NO_CHANGE)
def test_nothing_is_listed_where_nothing_changes(name):
    rng = np.random.default_rng(0)
    assert_covers([not NO_CHANGE[name](rng).changes().changes for _ in range(60)], 0.93)


@pytest.mark.parametrize(
    ("kind", "size", "widest", "draw"),
    [
        ("level", 2, 1.4, lambda rng, t: jc.fit(X, X / 50 + 2 * (t > 0) + rng.normal(size=200))),
        ("level", 2, 1.4, lambda rng, t: jc.fit(X, 2 * (t > 0) + rng.exponential(size=200))),
        (
            "level",
            -4,
            2.2,
            lambda rng, t: jc.fit(X, rng.poisson(5 - 4 * (t > 0)), likelihood="poisson"),
        ),
        (
            "slope",
            0.1,
            0.04,
            lambda rng, t: jc.fit(X, np.maximum(t, 0) / 10 + rng.normal(size=200)),
        ),
        ("scale", 3, 1.6, lambda rng, t: jc.fit(X, (1 + 3 * (t > 0)) * rng.normal(size=200))),
    ],
)
def test_one_change_is_listed_once_with_intervals_that_cover(kind, size, widest, draw):
    rng, rows = np.random.default_rng(0), []
    for place in rng.integers(60, 140, 60):
        table = draw(rng, X - place - 0.5).changes().table()
        if table.kind.tolist() == [kind]:
            rows.append(table.assign(place=place))
    assert_covers(np.arange(60) < len(rows), 0.85)
    table = pd.concat(rows)
    assert_covers(table.place.between(table.earliest, table.latest), 0.9)
    assert_covers((table.lower < size) & (size < table.upper), 0.9)
    assert_narrower(table.upper - table.lower, widest)


def test_a_known_cutoff_is_sized_on_a_curve_however_small_the_jump():
    rng, x = np.random.default_rng(0), X / 100 - 0.995
    f = 4 * x - 3 * x**2 + 0.3 * (x > 0)
    table = pd.concat(
        jc.fit(x, f + rng.normal(size=200) / 2).jumps(at=0).table() for _ in range(80)
    )
    assert (table.after == x[99]).all()
    assert len(table) == 80
    assert_covers((table.lower < 0.3) & (table.upper > 0.3), 0.93)
    assert_narrower(table.upper - table.lower, 1.0)


def test_a_jump_is_measured_at_the_cutoff_and_not_at_the_rows_beside_it():
    x = np.r_[X[:100], X[100:] + 30]
    y = np.where(x < 110, 0, 5 + x - 110) + NOISE / 100
    assert jc.fit(x, y).jumps(at=110).table().change[0] == pytest.approx(5, abs=0.05)


def test_steps_with_no_noise_are_exact():
    truth = np.asarray(jc.signals.on_grid("blocks", 200), float)
    table = jc.fit(X, truth).changes().table()
    steps = np.diff(truth)
    assert table.after.tolist() == np.flatnonzero(steps).tolist()
    np.testing.assert_allclose(table.change, steps[steps != 0], atol=0.01)
    assert not jc.fit(X, np.ones(200)).changes().changes


def test_spells_of_zeros_and_overdispersed_counts_get_no_further_rows():
    rng, is_on, right = np.random.default_rng(0), X // 40 % 2 == 1, []
    for _ in range(40):
        y = is_on * rng.negative_binomial(3, 0.25, 200)
        after = jc.fit(X, y, likelihood="poisson").changes().table().after.to_numpy()
        right.append(len(after) == 4 and (abs(after - [39, 79, 119, 159]) <= 3).all())
    assert_covers(right, 0.85)


def test_a_series_that_moves_by_leaps_has_no_changes():
    rng = np.random.default_rng(0)
    counts = [len(jc.fit(X, rng.standard_cauchy(200).cumsum()).jumps().changes) for _ in range(10)]
    assert max(counts) <= 10


def test_a_long_series_keeps_the_exact_place_of_a_clear_jump():
    x = np.arange(8000)
    y = (
        np.sin(x / 1500)
        + 8 * (x > 3333)
        - 0.6 * (x > 6001)
        + np.random.default_rng(0).normal(size=8000)
    )
    clear, faint = jc.fit(x, y).changes(0.999).changes
    assert clear[:4] == (3333, 3333, 3333, "level")
    assert faint.earliest <= 6001 <= faint.latest
    assert faint.lower < -0.6 < faint.upper


def test_order_gaps_units_and_dates_change_nothing():
    y = np.maximum(X - 130, 0) / 4 + 6 * (X > 50) + NOISE
    y[[3, 90]] = np.nan
    plain = jc.fit(X, y).changes().table()
    assert plain.kind.tolist() == ["level", "slope"]
    days = pd.date_range("2020-06-01", periods=200, tz="Asia/Kolkata")
    order = np.random.default_rng(0).permutation(200)
    fit = jc.fit(days[order], 1e6 + y[order] / 1000)
    dated = fit.changes().table()
    assert dated.after.tolist() == days[plain.after.astype(int)].tolist()
    np.testing.assert_allclose(1000 * dated.change, plain.change, rtol=1e-3)
    assert fit.jumps().table().after.tolist() == fit.jumps(at="2020-07-22").table().after.tolist()
    assert fit.jumps(size=1).table().empty
    assert len(fit.changes().plot().patches) == 2


def test_what_has_no_changes_is_refused():
    with pytest.raises(ValueError, match="two or more values of x on each"):
        jc.fit(X, NOISE).jumps(at=500)
    with pytest.raises(ValueError, match="needs a fit to one covariate"):
        jc.fit_grid(np.resize(NOISE, (32, 32))).changes()
