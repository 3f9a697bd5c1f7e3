import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from rule_trees import Enumeration, assert_chains_average
from scipy.special import softmax
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

import jaxcart as jc
from jaxcart.kernels.noise_scale import NOISE_DOF, NOISE_SQUARES
from jaxcart.models.table.cart import TableCART
from jaxcart.trees.priors import SemiDense

pytestmark = pytest.mark.thorough

KEY = jax.random.key(0)
QUICK = TableCART(max_depth=4, num_chains=8, num_steps=600)


def fit(x, y, model=QUICK, **options):
    return jc.fit(x, y, model=model, **options)


def shop(rows=250, seed=0):
    """A table with a true tree of three leaves."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "price_$a$": rng.integers(10, 20, rows) * 10.0,
            "town": rng.choice(["Ayr", "Bath", "Cork", "Deal", "Ely"], rows),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(30, size=rows), "D"),
        }
    )
    f = np.where(x["town"].isin(["Bath", "Deal"]), 10, 3.0 * (x["price_$a$"] > 140))
    return x, f + 0.5 * rng.normal(size=rows), f


X, Y, F = shop()


@pytest.fixture(scope="module")
def post():
    return fit(X, Y)


@pytest.mark.parametrize("noise_scale", [0.7, None])
def test_the_fit_agrees_with_enumeration(noise_scale):
    x = pd.DataFrame({"a": [1, 1, 5, 5, 6, 6, 1, 6, 5], "b": list("pqrpqrrpq")})
    y = np.array([3.0, 3.4, 5.5, 4.1, 6.3, 6.0, 2.2, 4.4, np.nan])
    weights = np.array([1, 2, 1, 0.5, 1, 3, 1, 1, 1])
    model = TableCART(max_depth=2, num_chains=64, num_steps=2000)
    post = fit(x, y, model, weights=weights, noise_scale=noise_scale)

    bins = post.layout.locator.binning.bins(post.data.covariates)
    trees = Enumeration.of(bins, (0, 3), 2, lambda level: 0.95 * (1 + level) ** -0.25)
    # Quadrature in log sigma, where sigma belongs to a row of average weight.
    unit = post.solution.units.scale * np.sqrt(weights[:-1].mean())
    sigmas = np.geomspace(1e-3, 30, 80) if noise_scale is None else np.array([noise_scale / unit])
    relative = weights / weights[:-1].mean()
    given = [trees.given(post.solution.units.standardize(y), s**2 / relative, 1.0) for s in sigmas]
    log_joint, mean, variance = map(np.array, zip(*given, strict=True))
    log_prior = -NOISE_DOF * np.log(sigmas) - NOISE_SQUARES / sigmas**2 / 2
    probability = softmax(log_joint + log_prior[:, None])
    first, second = (np.tensordot(probability, m, 2) for m in (mean, mean**2 + variance))

    f, draws = np.asarray(post.posterior.at(bins).chains(KEY)), post.posterior.draws
    assert_chains_average(f.mean(axis=1), first)
    assert_chains_average((f**2).mean(axis=1), second)
    splits = probability.sum(axis=0) @ (trees.labels >= 0)
    assert_chains_average(np.mean(draws.tree[..., 2:], axis=1), splits[2:])
    if noise_scale is None:
        expected = probability.sum(axis=1) @ np.log(sigmas)
        assert_chains_average(np.log(draws.noise_scale).mean(axis=1), expected)
    else:
        assert post.noise_scale == pytest.approx(noise_scale)

    # The mean and the sd are those of the samples, which are independent given the kept trees.
    samples = post.sample(KEY, 4000)
    assert_chains_average(samples, post.mean())
    assert_chains_average((samples - post.mean()) ** 2, post.sd() ** 2)


def test_it_finds_a_true_tree_and_says_it_in_the_callers_words(post):
    assert np.sqrt(np.mean((post.mean() - F) ** 2)) < 0.15
    assert post.noise_scale == pytest.approx(0.5, rel=0.15)
    top = post.tree(max_depth=2)
    assert top.question == "town in {Bath, Deal}"
    yes, no = top.children
    assert (yes.num_rows, no.num_rows) == ((F == 10).sum(), (F < 10).sum())
    assert yes.value == pytest.approx(10, abs=0.2)
    assert no.question == "price_$a$ ≤ 140"
    assert "└─ no: price_$a$ ≤ 140?" in str(top)

    use = post.variable_use()
    assert list(use.index) == ["town", "price_$a$", "day"]
    assert use["share"]["town"] == pytest.approx(
        np.var(np.where(F == 10, 10, F[F < 10].mean())) / F.var(), abs=0.02
    )
    np.testing.assert_array_equal(use["probability"].iloc[:2], 1)


def test_pictures_show_names_as_typed(post):
    ax = post.tree().plot()
    assert [text.get_parse_math() for text in ax.texts if "$a$" in text.get_text()][:1] == [False]
    ax.figure.canvas.draw()
    ax = post.pointwise_intervals().plot(truth=F)
    assert (np.diff(ax.lines[1].get_ydata()) >= 0).all()


def test_dates_are_cut_at_dates():
    late = X["day"] > "2021-01-12"
    assert fit(X, Y - F + 5 * late).tree().question == "day ≤ 2021-01-12"


def test_the_summary_says_whether_the_chains_agree(post):
    agreeing = fit(X, Y, TableCART(max_depth=4, num_chains=8, num_steps=4000))
    assert "The chains agree." in repr(agreeing)
    assert agreeing.r_hat().max() < 1.05
    assert agreeing.effective_sample_size(X[:5]).min() > 100

    rough = np.sin(X["price_$a$"]) * np.cos(X["day"].dt.day) + X["day"].dt.day / 10
    stuck = fit(X, rough, noise_scale=0.01)
    assert "THE CHAINS DISAGREE" in repr(stuck)
    assert f"worst {stuck.r_hat().max():.2f}" in repr(stuck)
    twice = stuck.r_hat(pd.concat([X, X]))  # more than one block of points
    np.testing.assert_allclose(twice, np.tile(stuck.r_hat(), 2), rtol=1e-4)


def test_new_points_are_matched_by_name_alone_or_in_a_batch(post):
    shuffled = X[X.columns[::-1]].assign(extra=1)
    np.testing.assert_allclose(post.mean(shuffled), post.mean(), atol=1e-5)
    np.testing.assert_allclose(post.sd(shuffled[7:8]), post.sd()[7:8], atol=1e-5)
    np.testing.assert_allclose(post.sample(KEY, 3, X[:20]), post.sample(KEY, 3)[:, :20])
    with pytest.raises(ValueError, match="categories that the fit saw"):
        post.mean(X.assign(town="York"))


def test_there_is_no_default_band(post):
    with pytest.raises(ValueError, match="method="):
        post.band()
    band, draws = post.band(0.8, method="studentised"), post.sample(jax.random.key(1), 2000)
    assert band.contains(draws).mean() == pytest.approx(0.8, abs=4 * np.sqrt(2 * 0.16 / 2000))


def test_the_same_key_gives_the_same_fit_without_compiling_again(post, caplog):
    np.testing.assert_array_equal(fit(X, Y).mean(), post.mean())
    with jax.log_compiles():
        fit(X[:199], Y[:199], TableCART(scale=2.0, max_depth=4, num_chains=8, num_steps=300))
    assert "run_chains" not in caplog.text
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(post)).mean(), post.mean())


def test_the_fit_moves_with_y_and_ignores_the_unit_of_the_weights(post):
    moved = fit(X, 1e6 + 2**-10 * Y, weights=np.full(len(Y), 4e20))
    assert np.abs((moved.mean() - 1e6) * 2**10 - post.mean()).max() < post.sd().max()
    assert moved.noise_scale * 2**10 / 2e10 == pytest.approx(post.noise_scale, rel=0.02)


def test_a_missing_y_is_left_out_and_predicted():
    y = np.where(np.arange(len(Y)) < 200, Y, np.nan)
    np.testing.assert_allclose(fit(X, y).mean(), fit(X[:200], Y[:200]).mean(X), atol=1e-5)


def test_weight_two_is_the_row_given_twice():
    rows = np.r_[0:150, 0:50]
    twice = fit(X.iloc[rows], Y[rows], noise_scale=0.5)
    weighted = fit(X[:150], Y[:150], weights=np.bincount(rows), noise_scale=0.5)
    assert np.median(np.abs(twice.mean(X) - weighted.mean(X)) / twice.sd(X)) < 0.2
    assert np.median(twice.sd(X) / weighted.sd(X)) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("y", [np.full(len(Y), 7.0), F == 10, F])
@pytest.mark.parametrize("noise_scale", [None, 1e-30])
def test_y_without_noise_is_reproduced(y, noise_scale):
    post = fit(X, y, noise_scale=noise_scale)
    np.testing.assert_allclose(post.mean(), y, atol=0.01)
    assert post.sd().max() < 0.01
    assert "nan" not in repr(post) + repr(post.tree())


def test_it_runs_in_float64(x64):
    post = fit(X, Y)
    assert post.posterior.mean().dtype == np.float64
    assert np.sqrt(np.mean((post.mean() - F) ** 2)) < 0.15


@pytest.mark.slow
def test_a_study_finds_one_step_as_well_as_its_two_means_allow():
    design = np.random.default_rng(0).integers(5, size=(256, 4))
    options = {"design": design, "model": QUICK, "bands": "studentised", "progress": False}
    study = jc.coverage_study(
        KEY, lambda a, b, c, d: 100 + 5.0 * (b > 2), num_replicates=8, **options
    )
    assert study.rmse < 2 * np.sqrt(2 / 256)
    assert 2 * 2 / np.sqrt(256) < study.width < 2 * 5 * np.sqrt(2 / 256) * 2


def test_uneven_and_skewed_noise_is_not_taken_for_f():
    rng = np.random.default_rng(0)
    x = rng.random((250, 4))
    f = 2.0 * (x[:, 0] > 0.5)
    for noise in (rng.normal(size=250) * (0.2 + 1.5 * f), rng.lognormal(size=250) - np.exp(0.5)):
        assert np.sqrt(np.mean((fit(x, f + noise).mean() - f) ** 2)) < 0.6  # the grand mean has 1


def test_counts_with_an_exposure():
    rng = np.random.default_rng(0)
    x, hours = rng.random((250, 4)), rng.uniform(1, 5, 250)
    rate = np.where(x[:, 2] > 0.5, 6.0, 1.0)
    post = fit(x, rng.poisson(rate * hours), likelihood="poisson", exposure=hours)
    assert np.median(np.abs(post.mean() / rate - 1)) < 4 / np.sqrt(375)
    assert max(leaf.value for leaf in post.tree(1).children) == pytest.approx(6, rel=0.15)


def test_groups_widen_the_doubt_to_that_of_their_mean():
    rng, subject = np.random.default_rng(0), np.arange(250) % 10
    x, effects = rng.random((250, 4)), rng.normal(size=10)
    f = 3.0 * (x[:, 0] > 0.5)
    post = fit(x, f + effects[subject] + 0.3 * rng.normal(size=250), groups=subject)
    assert np.median(np.abs(post.mean() - f - effects.mean())) < 0.1
    assert np.median(post.sd()) == pytest.approx(effects.std(ddof=1) / np.sqrt(10), rel=0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(X[:2], Y[:2]), "give noise_scale"),
        (lambda: fit(X, Y, max_depth=15), "max_depth must be a whole number from 1 to 14"),
        (lambda: fit(np.zeros((5, 1025)), Y[:5]), "1,025 columns"),
        (lambda: fit(np.zeros((2**21 + 1, 1)), np.zeros(2**21 + 1)), "2,097,152 rows"),
        (lambda: fit(X, Y, TableCART(max_depth=14, num_chains=17)), "at most 16"),
        (
            lambda: fit(shop(257)[0].assign(town=[f"t{i}" for i in range(257)]), np.ones(257)),
            "257 categories",
        ),
        (lambda: TableCART(num_steps=2.5), "num_steps"),
        (lambda: TableCART(num_chains=1), "num_chains"),
        (lambda: TableCART(scale=0.0), "scale"),
        (lambda: TableCART(SemiDense()), "GaltonWatson"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.slow
def test_the_default_predicts_diabetes_almost_as_well_as_a_forest():
    x, y = load_diabetes(return_X_y=True)
    folds = KFold(5, shuffle=True, random_state=0).split(x)
    errors = [fit(x[train], y[train], None).mean(x[test]) - y[test] for train, test in folds]
    assert np.sqrt(np.mean(np.concatenate(errors) ** 2)) <= 60
