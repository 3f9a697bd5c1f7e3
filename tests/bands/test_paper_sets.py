"""The named sets: each against its definition, worked out in NumPy, and their coverage."""

import equinox as eqx
import heap_trees as reference
import jax
import numpy as np
import pytest
from scipy.stats import norm

import jaxcart as jc
from jaxcart.bands import draws
from jaxcart.bands.band import Promise
from jaxcart.bands.catalogue import WAVELET

N, SIGMA, FRESH = 16, 0.5, 20_000
PSI = reference.haar_matrix(N, 4)
T = np.arange(1, N + 1) / N
Y = 2 * (T > 0.3) + SIGMA * np.random.default_rng(0).normal(size=N)
X = PSI.T @ Y / N
OPTIONS = {"functional": {"b": np.sin}, "contrast": {"over": (0, 0.25), "against": (0.5, 1)}}


@pytest.fixture(scope="module")
def posterior():
    return jc.DyadicCART(jc.SemiDense(levels=1)).posterior(Y, SIGMA)


@pytest.fixture(scope="module")
def fresh(posterior):
    return np.asarray(posterior.sample(jax.random.key(99), FRESH))


def assert_mass(inside, level):
    error = np.sqrt(level * (1 - level) * (1 / len(inside) + 1 / draws.NUM_SAMPLES))
    assert abs(np.mean(inside) - level) < 4 * error


def test_median_tree_estimate_and_adaptive_band(posterior):
    tree = np.asarray(posterior.median_tree())
    assert 2 < tree.sum() < N
    band = posterior.band(method="adaptive", inflation=1.5)
    radius = 1.5 * SIGMA * np.sqrt(np.log(N) / N) * (abs(PSI) @ tree).max()
    np.testing.assert_allclose(band.center, PSI @ (tree * X), atol=1e-5)
    np.testing.assert_allclose(band.width, 2 * radius, rtol=1e-5)
    assert band.level is None


@pytest.mark.parametrize("method", ["sup_norm", "studentised"])
def test_credible_bands_hold_their_mass(posterior, fresh, method):
    band = posterior.band(0.8, method=method)
    assert_mass(band.contains(fresh), 0.8)
    ratio = band.width / (1 if method == "sup_norm" else posterior.sd())
    np.testing.assert_allclose(ratio, ratio[0], rtol=1e-5)
    assert "posterior mass only" in repr(band)


@pytest.mark.parametrize("center", ["data", "median_tree"])
def test_multiscale_ball_and_intersection(posterior, fresh, center):
    options = {"center": center, "level_weights": lambda level: 1 + level}
    ball = posterior.band(0.8, method="multiscale", **options)
    middle = X if center == "data" else X * np.asarray(posterior.median_tree())
    weights = [1 + max(reference.level(node), 0) for node in range(N)]
    distance = (abs(fresh @ PSI / N - middle) / weights).max(axis=1)
    np.testing.assert_allclose(ball.distance(fresh), distance, atol=1e-5)
    assert_mass(ball.contains(fresh), 0.8)

    both = posterior.band(0.8, method="intersection", inflation=0.4, **options)
    band = posterior.band(method="adaptive", inflation=0.4)
    np.testing.assert_array_equal(both.contains(fresh), ball.contains(fresh) & band.contains(fresh))
    assert 0 < both.contains(fresh).mean() < ball.contains(fresh).mean()
    assert band.contains(np.stack([both.envelope().lower, both.envelope().upper])).all()


@pytest.mark.parametrize(
    ("method", "options", "b"),
    [
        ("functional", OPTIONS["functional"], np.sin(T)),
        ("average", {"over": (0.5, 0.65625)}, np.array([0] * 8 + [1, 1, 0.5] + [0] * 5) * N / 2.5),
        ("contrast", OPTIONS["contrast"], 4 * (T <= 0.25) - 2 * (T > 0.5)),
    ],
)
def test_functionals_are_equal_tailed(posterior, fresh, method, options, b):
    interval = posterior.band(0.8, method=method, undersmooth=False, **options)
    values = fresh @ b / N
    np.testing.assert_allclose(interval.evaluate(fresh), values, atol=1e-5)
    assert_mass(values > interval.lower, 0.9)
    assert_mass(values < interval.upper, 0.9)


def test_primitive_band(posterior, fresh):
    band = posterior.band(0.8, method="primitive", undersmooth=False)
    np.testing.assert_allclose(band.center, Y.cumsum() / N, atol=1e-6)
    assert_mass(abs((fresh - Y).cumsum(axis=1) / N).max(axis=1) <= band.width[0] / 2, 0.8)
    assert_mass(band.contains(fresh), 0.8)


def test_the_promise_follows_the_prior():
    plain = jc.DyadicCART(jc.GaltonWatson()).posterior(Y, SIGMA)
    assert plain.quantile_promise is Promise.POSTERIOR_MASS
    assert plain.band(method="average", undersmooth=False).promise is Promise.POSTERIOR_MASS
    assert plain.band(method="average").promise is Promise.ASYMPTOTIC
    expected = jc.DyadicCART(jc.SemiDense(levels=3)).posterior(Y, SIGMA)
    np.testing.assert_allclose(plain.undersmoothed().mean(), expected.mean(), atol=1e-6)


def test_cell_averages_and_the_estimate_with_weights_and_any_n():
    y, weights = Y[2:8], np.array([1, 2, 0, 1, 3, 0.5])
    t = np.arange(1, 7) / 6

    @jax.jit
    def results():
        posterior = jc.DyadicCART().posterior(y, SIGMA, weights=weights)
        cells = posterior.band(0.9, method="cell_averages")
        return cells, cells.on_leaves()[1], posterior.median_tree_estimate()

    cells, on_leaves, estimate = jax.device_get(results())
    for level, point in np.ndindex(4, 6):
        inside = weights * (np.ceil(t * 2**level) == np.ceil(t[point] * 2**level))
        if inside.any():
            half = norm.isf(0.1 / 4 / 2**level / 2) * SIGMA / np.sqrt(inside.sum())
            expected = inside @ y / inside.sum() + np.array([-half, half])
        else:
            expected = [-np.inf, np.inf]
        found = cells.lower[level, point], cells.upper[level, point]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(estimate[weights > 0], on_leaves[weights > 0], atol=1e-5)


@pytest.mark.parametrize("method", WAVELET)
def test_every_set_tests_membership_plots_and_states_its_promise(posterior, method):
    found = posterior.band(method=method, **OPTIONS.get(method, {}))
    assert found.contains(Y if method == "cell_averages" else posterior.mean())
    assert not found.contains(lambda t: 100 * t)
    assert found.promise.value in repr(found)
    assert found.plot(truth=np.sin).get_legend() is not None


def test_tree_plots(posterior):
    splits = posterior.plot_tree(np.array([1, 1, 0, 1], bool)).lines[0].get_xydata()
    np.testing.assert_array_equal(splits, [[0.5, 0], [0.75, 1]])
    image = posterior.plot_inclusion().images[0].get_array()
    np.testing.assert_allclose(image[2, ::128], posterior.inclusion_probabilities[4:8])


class HostImage(jc.Posterior):
    """Independent normals far from zero, where float32 would lose them, and one known point."""

    scale: np.ndarray = eqx.field(default_factory=lambda: np.array([[0, 1, 2], [3, 4, 5]]) / 1000)

    def mean(self):
        return np.full((2, 3), 1e9)

    def sd(self):
        return self.scale

    def sample(self, rng_key, num_samples):
        rng = np.random.default_rng(np.asarray(jax.random.key_data(rng_key)))
        return 1e9 + self.scale * rng.normal(size=(num_samples, 2, 3))


def test_host_posteriors_of_any_shape_in_uneven_batches(monkeypatch):
    monkeypatch.setattr(draws, "VALUES_AT_ONCE", 5000)
    values = draws.statistics(HostImage(), lambda batch: batch[:, 1, 2] - 1e9, None, 2000)
    assert len(values) == 2000
    assert not np.allclose(values[:600], values[667:1267])
    band = HostImage().band(0.8, method="studentised")
    assert_mass(band.contains(HostImage().sample(jax.random.key(1), FRESH)), 0.8)
    assert band.width[0, 0] == 0


def test_refusals_list_the_choices(posterior):
    with pytest.raises(
        ValueError, match=r"(?s)no default.*'adaptive'.*limit.*'cell_averages'.*every n"
    ):
        posterior.band()
    with pytest.raises(ValueError, match=r"(?s)needs the posterior of a DyadicCART.*'studentised'"):
        HostImage().band(method="adaptive")
    with pytest.raises(ValueError, match="no method 'wide'"):
        posterior.band(method="wide")
    with pytest.raises(TypeError, match="options are: over, against"):
        posterior.band(method="contrast")
    with pytest.raises(ValueError, match="over must"):
        posterior.band(method="average", over=(0.5, 0.2))
    with pytest.raises(ValueError, match="raise num_samples"):
        posterior.band(0.9999, method="sup_norm")


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["functional", "contrast", "primitive", "multiscale", "cell_averages"]
)
def test_coverage_under_jit_and_vmap(monkeypatch, method):
    monkeypatch.setattr(draws, "VALUES_AT_ONCE", 30_000)
    f, replicates = jc.signals.on_grid("sine", 256, sd=1), 1000

    def covers(key):
        noise_key, draw_key = jax.random.split(key)
        y = f + jax.random.normal(noise_key, f.shape)
        drawing = {} if method == "cell_averages" else {"rng_key": draw_key, "num_samples": 199}
        posterior = jc.DyadicCART(jc.SemiDense()).posterior(y, 1.0)
        return posterior.band(method=method, **drawing, **OPTIONS.get(method, {})).contains(f)

    keys = jax.random.split(jax.random.key(0), replicates)
    coverage = jax.jit(lambda keys: jax.lax.map(covers, keys, batch_size=10))(keys).mean()
    assert coverage > 0.95 - 3.5 * np.sqrt(0.95 * 0.05 / replicates)
