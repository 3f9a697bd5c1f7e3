"""DyadicCART as a JAX citizen: gradients, precision, the sequence model and bad input."""

import pickle

import heap_trees as reference
import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import stats

import jaxcart as jc
from jaxcart.coefficients.laplace import LaplaceSlab
from jaxcart.trees.sum_product import log_add

Y = np.array([0.3, -0.1, 0.2, 2.1, 1.9, 2.4, 2.2, 1.6])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("trees", "coefficients", "weights"),
    [
        (jc.GaltonWatson(2), jc.GPrior(3), np.array([1, 0, 2, 1, 0, 0, 1, 3])),
        slow(
            jc.GaltonWatson(alpha=0.7, beta=1), jc.IndependentPrior(np.array([1, 0.5, 0.2])), None
        ),
        slow(jc.SemiDense(jc.Exponential()), jc.LaplacePrior(0.03), None),
        slow(jc.SemiDense(jc.ConditionallyUniform(), 1), jc.IndependentPrior(), None),
        slow(jc.SemiDense(jc.Flat(1), 1), jc.LaplacePrior(), None),
        slow(jc.SpikeAndSlab(), jc.IndependentPrior(), None),
    ],
)
def test_gradients_match_finite_differences(x64, trees, coefficients, weights):
    @jax.jit
    def outputs(model, y, noise_scale):
        posterior = model.posterior(y, noise_scale, weights=weights)
        return posterior.log_evidence, posterior.mean(), posterior.sd()

    check_grads(outputs, (jc.DyadicCART(trees, coefficients), Y, 0.5), order=1, modes=["rev"])


def test_second_derivative_of_the_evidence(x64):
    evidence = jax.jit(
        lambda scale: jc.DyadicCART(jc.GaltonWatson()).posterior(Y[:4], scale).log_evidence
    )
    expected = (evidence(0.5001) - 2 * evidence(0.5) + evidence(0.4999)) / 1e-8
    np.testing.assert_allclose(jax.jit(jax.hessian(evidence))(0.5), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        jc.DyadicCART(jc.GaltonWatson(), jc.IndependentPrior(300)),
        slow(jc.DyadicCART(jc.GaltonWatson(), jc.GPrior(1e5))),
        slow(jc.DyadicCART(jc.ConditionallyUniform(), jc.LaplacePrior(300))),
        slow(jc.DyadicCART(jc.Flat(), jc.IndependentPrior(300))),
    ],
)
def test_float32_holds_when_the_signal_is_300_times_the_noise(model):
    y = jc.signals.on_grid("blocks", 256, sd=300) + np.random.default_rng(0).normal(size=256)

    @jax.jit
    def outputs(y):
        posterior = model.posterior(y, 1.0)
        return posterior.log_evidence, posterior.mean(), posterior.sd()

    y = y.astype(np.float32)
    single = outputs(y)
    with jax.enable_x64():
        double = outputs(y.astype(float))
    # Rounding moves each of the 256 residuals by about 5e-5. One-leaf sums would be off by 1.
    for found, expected, tolerance in zip(single, double, (5e-3, 1e-3, 1e-3), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@jax.jit
def draws_and_moments(slab):
    return slab.sample(jax.random.key(0)), slab.moments()


@pytest.mark.parametrize("scale", [1e-3, 0.08, 0.15, 1.0])
def test_laplace_draws_follow_their_law_far_into_the_tail(scale):
    slab = LaplaceSlab(np.full(20_000, 1.5), 1.0, scale)
    grid = np.linspace(-1, 1, 200_001) * min(30 * scale, 9)
    density = np.exp(-((grid - 1.5) ** 2) / 2 - abs(grid) / scale)
    density /= density.sum()
    draws, (mean, variance) = draws_and_moments(slab)
    assert (
        stats.kstest(np.asarray(draws), lambda x: np.interp(x, grid, density.cumsum())).pvalue
        > 1e-4
    )
    sd = np.sqrt(density @ grid**2 - (density @ grid) ** 2)
    np.testing.assert_allclose([mean[0], variance[0] ** 0.5], [density @ grid, sd], atol=1e-4 * sd)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_add_is_logaddexp(x64, dtype):
    a = np.append(np.linspace(-60, 60, 2401), -np.inf).astype(dtype)
    for b in dtype(0), dtype(-np.inf):
        found = jax.jit(log_add)(a, b)
        np.testing.assert_allclose(found, np.logaddexp(a, b), rtol=4 * np.finfo(dtype).eps)


def test_sequence_model():
    design, trees = reference.haar_matrix(8, 3), reference.all_trees(3)
    observed = design.T @ Y / 8
    # Here the data are the coefficients themselves, and g is n, not their number.
    given = reference.gaussian(
        observed,
        np.full(8, 0.7**2 / 20),
        np.eye(8),
        lambda tree: 20 * np.linalg.inv(reference.pinball(tree).T @ reference.pinball(tree)),
    )
    exact = reference.enumerate_posterior(trees, reference.galton_watson(lambda j: 2.0**-j), given)
    posterior = jc.DyadicCART(jc.GaltonWatson(), jc.GPrior()).sequence_posterior(observed, 20, 0.7)
    np.testing.assert_allclose(posterior.log_evidence, exact["log_evidence"], atol=1e-4)
    np.testing.assert_allclose(posterior.mean(), design @ exact["mean"], atol=1e-4)


def test_interpolation():
    t = np.array([0, 0.05, 0.125, 0.3, 0.99, 1])
    expected = np.interp(t, np.arange(1, 9) / 8, Y)
    np.testing.assert_allclose(
        jc.interpolate(np.stack([Y, -Y]), t), [expected, -expected], atol=1e-6
    )


def test_vmap_over_data_and_hyperparameters_and_pickling():
    def mean(gamma, y):
        return jc.DyadicCART(jc.GaltonWatson(gamma)).posterior(y, 0.5).mean()

    batch = jax.jit(jax.vmap(mean))(np.array([2.0, 5.0]), np.stack([Y, Y[::-1]]))
    alone = jc.DyadicCART(jc.GaltonWatson(5)).posterior(Y[::-1], 0.5)
    np.testing.assert_allclose(batch[1], pickle.loads(pickle.dumps(alone)).mean(), atol=1e-6)
    assert "n = 8" in repr(alone)


def test_one_point_and_a_missing_one():
    one = jc.DyadicCART().posterior([2.0], 1.0)
    np.testing.assert_allclose([one.mean()[0], one.sd()[0] ** 2], [1, 0.5], rtol=1e-6)
    missing = jc.DyadicCART().posterior([np.nan], 1.0, weights=[0])
    np.testing.assert_allclose([missing.log_evidence, missing.sd()[0]], [0, 1], atol=1e-6)


@pytest.mark.slow
def test_a_cap_on_the_size_changes_nothing_or_raises():
    y = jc.signals.on_grid("step", 64) + np.random.default_rng(0).normal(size=64)
    whole, capped = (
        jc.DyadicCART(jc.ConditionallyUniform(max_leaves=cap)).posterior(y, 1.0) for cap in (64, 24)
    )
    np.testing.assert_allclose(capped.log_evidence, whole.log_evidence, atol=1e-4)
    np.testing.assert_allclose(capped.sd(), whole.sd(), atol=1e-5)
    with pytest.raises(Exception, match="max_leaves = 24"):
        jax.block_until_ready(
            jc.DyadicCART(jc.ConditionallyUniform(max_leaves=24)).posterior(y, 0.01)
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.GaltonWatson(1.0), "gamma"),
        (lambda: jc.GaltonWatson(2, alpha=0.5), "either gamma"),
        (lambda: jc.GPrior(-1), "g must"),
        (lambda: jc.Daubechies(1), "order"),
        (lambda: jc.CovariancePrior([[1, 2], [2, 1]]), "semi-definite"),
        (lambda: jc.DyadicCART(jc.GPrior()), "tree_prior"),
        (lambda: jc.DyadicCART(max_depth=-1), "max_depth"),
        (lambda: jc.DyadicCART().posterior([], 1), "y must be a vector"),
        (lambda: jc.DyadicCART().posterior([1, np.nan], 1), "weight 0. Row 1"),
        (lambda: jc.DyadicCART().posterior(Y, 0), "noise_scale"),
        (lambda: jc.DyadicCART().posterior(Y, 1, weights=-Y), "weights"),
        (lambda: jc.DyadicCART().sequence_posterior(Y[:5]), "power of two"),
        (lambda: jc.DyadicCART(basis=jc.Daubechies(4)).posterior(Y, 1), "16 points"),
        (lambda: jc.DyadicCART(jc.SpikeAndSlab(), jc.GPrior()).posterior(Y, 1), "SpikeAndSlab"),
        (lambda: jc.DyadicCART(jc.Flat(), jc.LaplacePrior()).posterior(Y[:7], 1), "equal weights"),
        (lambda: jc.DyadicCART(jc.Flat(), jc.IndependentPrior([1, 2])).posterior(Y, 1), "3 levels"),
        (lambda: jc.interpolate(Y, 1.5), "t must"),
    ],
)
def test_bad_input_names_the_argument(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
