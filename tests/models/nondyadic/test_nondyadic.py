"""Non-dyadic CART against the enumeration of all its breaks and trees."""

import jax
import numpy as np
import pytest
from partitions import DenseMixture, assert_draws_match, assert_matches, enumerate_trees
from scipy import stats

from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.models.nondyadic.cart import NonDyadicCART
from jaxcart.trees.balance import WeakBalance, balanced_cells
from jaxcart.trees.priors import GaltonWatson

N, NOISE, DEPTH = 16, 0.5, 3
MODEL = NonDyadicCART(GaltonWatson(1.5), IndependentPrior(), WeakBalance(2, 3), max_depth=DEPTH)
Y = (np.arange(N) > 4) * 1.5 + NOISE * np.random.default_rng(0).normal(size=N)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, N) * (np.arange(N) != 9)


def papers_breaks(cell, level):
    """Definition (40), word for word, with D = 2 and E = 3."""
    a, c = cell
    multiples = {b: max(b - a, c - b) / N * 2 ** (level + 2) for b in range(a + 1, c)}
    allowed = [b for b, m in multiples.items() if m.is_integer() and m <= 3 + level]
    return [[(a, b), (b, c)] for b in allowed if level < DEPTH]


def wavelet(parts):
    left, right = ((a <= np.arange(N)) & (np.arange(N) < c) for a, c in parts)
    return (left / left.mean() - right / right.mean()) / np.sqrt(1 / left.mean() + 1 / right.mean())


@pytest.fixture(scope="module")
def dense():
    components = []
    for prior, _, splits in enumerate_trees((0, N), papers_breaks, lambda level: 1.5**-level):
        functions = np.array([np.ones(N), *map(wavelet, splits)])
        components.append((prior, functions.T @ functions))
    return DenseMixture(components, Y, WEIGHTS / NOISE**2)


@pytest.fixture(scope="module")
def posterior():
    return MODEL.posterior(Y, NOISE, weights=WEIGHTS)


def test_evidence_mean_and_sd_match_enumeration(posterior, dense):
    assert_matches(posterior, dense)


def test_draws_match_enumeration(posterior, dense):
    assert_draws_match(posterior.sample(jax.random.key(0), 20_000), dense.mean, dense.covariance)


@pytest.mark.parametrize("size", [0.1, 1.0])
def test_jump_probabilities_match_enumeration(posterior, dense, size):
    steps = np.diff(np.eye(N), axis=0)
    variance = np.einsum("ij,tjk,ik->ti", steps, dense.covariances, steps)
    step = stats.norm(dense.means @ steps.T, np.sqrt(np.maximum(variance, 1e-20)))
    jumps = posterior.jumps(size)
    np.testing.assert_allclose(jumps.rise, dense.probabilities @ step.sf(size), atol=1e-5)
    np.testing.assert_allclose(jumps.fall, dense.probabilities @ step.cdf(-size), atol=1e-5)


def test_it_runs_under_vmap_and_grad(posterior):
    def evidence(y):
        return MODEL.posterior(y, NOISE, weights=WEIGHTS).log_evidence

    scores = jax.vmap(jax.grad(evidence))(np.stack([Y, -Y]))
    expected = WEIGHTS * (posterior.mean() - Y) / NOISE**2  # Tweedie's formula
    np.testing.assert_allclose(scores, [expected, -expected], atol=2e-4)


@pytest.mark.parametrize("balance", [WeakBalance(1, 1), WeakBalance(2, 3), WeakBalance(4, 15)])
@pytest.mark.parametrize("n", [1, 2, 3, 7, 100, 151, 257])
def test_every_cell_of_two_points_can_split(n, balance):
    cells = balanced_cells(n, balance, None)
    np.testing.assert_array_equal(np.diff(cells.first_split) > 0, cells.stop - cells.start > 1)


def test_the_graph_grows_almost_linearly():
    small, large = (len(balanced_cells(n, WeakBalance(), None).left) for n in (512, 4096))
    assert large < 15 * small


def test_float32_keeps_the_noise_under_a_jump_of_ten_thousand_noise_sds():
    y = (np.arange(N) >= 8) + 1e-4 * np.random.default_rng(0).normal(size=N)
    posterior = MODEL.posterior(y, 1e-4)
    np.testing.assert_allclose(posterior.sd(), 1e-4 / np.sqrt(8), rtol=0.02)
    np.testing.assert_allclose(posterior.mean(), y.reshape(2, 8).mean(1).repeat(8), atol=2e-6)


def test_too_many_points_are_refused_at_once():
    with pytest.raises(ValueError, match="average neighbouring"):
        NonDyadicCART().posterior(np.zeros(10**6), 1.0)
