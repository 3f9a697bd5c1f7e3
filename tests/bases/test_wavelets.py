"""The Haar and the smooth transforms, and the pinball matrix."""

import heap_trees as reference
import jax
import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st

import jaxcart as jc
from jaxcart.bases.weighted_haar import WeightedHaar


@pytest.mark.parametrize(
    ("order", "n"),
    [
        (3, 64),
        *(pytest.param(order, 2048, marks=pytest.mark.slow) for order in range(2, 9)),
    ],
)
def test_smooth_transform_is_orthonormal_and_kills_polynomials(x64, order, n):
    basis = jc.Daubechies(order)
    psi = np.asarray(basis.analyze(np.eye(n))).T * n
    np.testing.assert_allclose(psi @ psi.T / n, np.eye(n), rtol=0, atol=1e-10)
    np.testing.assert_allclose(basis.synthesize(np.eye(n)), psi, rtol=0, atol=1e-10)

    wavelets = psi[2**basis.dense_levels :] / n
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, n), order)
    assert abs(wavelets @ polynomials[:, :-1]).max() < 1e-10
    assert abs(wavelets @ polynomials[:, -1]).max() > 1e-7
    assert not (psi[:, 0] * psi[:, -1]).any(), "a function touches both ends"

    taps = np.abs(pywt.Wavelet(f"sym{order}").dec_hi)
    middle = abs(psi[3 * n // 4]) / n**0.5
    np.testing.assert_allclose(np.sort(middle[middle > 0]), np.sort(taps), atol=1e-10)
    weights = np.random.default_rng(0).uniform(size=n)
    np.testing.assert_allclose(basis.power_sum(weights, 1), weights @ abs(psi), rtol=1e-10)


def test_weighted_haar_is_orthonormal_and_is_haar_for_equal_weights():
    np.testing.assert_allclose(jc.Haar().synthesize(np.eye(8)).T, reference.haar_matrix(8, 3))
    plain = WeightedHaar(np.ones(8)).synthesize(np.eye(8)).T
    np.testing.assert_allclose(plain, reference.haar_matrix(8, 3), atol=1e-6)
    weights = np.array([1, 0, 2, 0.5, 0, 0, 3, 1])
    basis = WeightedHaar(weights)
    psi = np.asarray(basis.synthesize(np.eye(8)))
    exists = np.diag([1, 1, 1, 0, 0, 1, 0, 1])
    np.testing.assert_allclose(psi * weights @ psi.T / 8, exists, atol=1e-6)
    np.testing.assert_allclose(basis.analyze(psi), exists, atol=1e-6)


@st.composite
def trees(draw):
    tree = np.array(
        [True, True, *draw(st.lists(st.sampled_from([1, 1, 0]), min_size=30, max_size=30))], bool
    )
    for node in range(2, 32):
        tree[node] &= tree[node // 2]
    return tree


@jax.jit
def matrices(tree):
    return jc.pinball_matrix(tree), jc.g_prior_covariance(tree, 3.0)


def pinball(tree):
    size = tree.sum()
    padded = np.asarray(matrices(tree)[0])
    assert not padded[size:].any()
    assert not padded[:, size:].any()
    return padded[:size, :size]


@given(trees())
def test_pinball_matrix_and_proposition_3(tree):
    matrix = pinball(tree)
    np.testing.assert_allclose(matrix, reference.pinball(tree), rtol=1e-6)
    sizes = [2.0 ** reference.level(leaf) for leaf in reference.leaves_of(tree)]
    np.testing.assert_allclose(matrix @ matrix.T, np.diag(sizes), atol=1e-4)
    np.testing.assert_allclose(np.linalg.eigvalsh(matrix.T @ matrix), sizes, rtol=1e-5)


@given(trees())
def test_proposition_2(tree):
    last = np.flatnonzero(tree)[-1]
    matrix, pruned = pinball(tree), pinball(tree & (np.arange(32) != last))
    expected = np.zeros_like(matrix)
    expected[:-1, :-1] = pruned.T @ pruned + np.outer(matrix[-1, :-1], matrix[-1, :-1])
    expected[-1, -1] = 2 ** (reference.level(last) + 1)
    np.testing.assert_allclose(matrix.T @ matrix, expected, atol=1e-3)


@given(trees())
def test_g_prior_covariance_and_corollary_3(tree):
    matrix, size = reference.pinball(tree), tree.sum()
    covariance = np.asarray(matrices(tree)[1])[:size, :size]
    np.testing.assert_allclose(covariance, 3 * np.linalg.inv(matrix.T @ matrix), atol=1e-5)
    leaves = reference.leaves_of(tree)
    for row, node in enumerate(np.flatnonzero(tree)):
        if 2 * node in leaves and 2 * node + 1 in leaves:
            np.testing.assert_allclose(np.delete(covariance[row], row), 0, atol=1e-6)


def test_marginal_likelihood_under_vmap(x64):
    y, design, masks = np.sin(np.arange(8.0)), reference.haar_matrix(8, 3), reference.all_trees(3)

    def found(tree):
        covariance = jc.g_prior_covariance(tree, 5.0)
        return jc.log_marginal_likelihood(tree, design.T @ y / 8, covariance, noise_scale=0.7)

    def covariance(tree):
        return 5 * np.linalg.inv(reference.pinball(tree).T @ reference.pinball(tree))

    given_tree = reference.gaussian(y, np.full(8, 0.49), design, covariance)
    at_zero = -(y @ y / 0.49 + 8 * np.log(2 * np.pi * 0.49)) / 2
    expected = [given_tree(tree)[0] - at_zero for tree in masks]
    np.testing.assert_allclose(jax.jit(jax.vmap(found))(masks), expected, atol=1e-10)


def test_pinball_refuses_what_is_no_tree_or_does_not_fit():
    with pytest.raises(ValueError, match="parent"):
        jc.pinball_matrix([True, False, True, False])
    with pytest.raises(Exception, match="max_leaves = 3"):
        jc.pinball_matrix(np.ones(4, bool), 3)
