import numpy as np
import pytest
from scipy import stats

from jaxcart.bases.haar import Haar
from jaxcart.bases.unbalanced import UnbalancedHaar
from jaxcart.trees.balance import WeakBalance


def wavelets(system):
    return np.stack([system.synthesize(row) for row in np.eye(len(system.cut))])


def test_the_system_is_orthonormal_and_analysis_is_its_transpose():
    system = UnbalancedHaar([0, 9, 2, 10, 1, 6, 0, 12], n=13)
    functions = wavelets(system)
    present = np.array([1, 1, 1, 1, 1, 1, 0, 1])
    np.testing.assert_allclose(functions @ functions.T / 13, np.diag(present), atol=1e-6)
    y = np.random.default_rng(0).normal(size=13)
    np.testing.assert_allclose(system.analyze(y), functions @ y / 13, atol=1e-6)


def test_uniform_quantiles_give_the_haar_system():
    system = UnbalancedHaar.from_quantiles(lambda t: t, 16)
    y = np.random.default_rng(0).normal(size=16).astype(np.float32)
    np.testing.assert_allclose(system.analyze(y), Haar().analyze(y), atol=1e-6)
    np.testing.assert_allclose(system.synthesize(system.analyze(y)), y, atol=1e-5)
    assert system.is_weakly_balanced()


def test_quantile_splits_follow_the_density():
    system = UnbalancedHaar.from_quantiles(lambda t: t**2, 1024, 2, WeakBalance(6, 64))
    np.testing.assert_allclose(system.cut[1:] / 1024, np.sqrt([0.5, 0.25, 0.75]), atol=1 / 128)
    assert UnbalancedHaar.from_quantiles(lambda t: (t + t**2) / 2, 1000, 6).is_weakly_balanced()
    assert not UnbalancedHaar.from_quantiles(stats.beta(1, 30).cdf, 1024, 6).is_weakly_balanced()


def test_weak_balance_admits_the_breaks_of_the_papers_example():
    def admitted(make, places):
        return [b for b in places if UnbalancedHaar(make(b), 64).is_weakly_balanced()]

    assert admitted(lambda b: [0, b], range(1, 64)) == [16, 32, 48]
    assert admitted(lambda b: [0, 48, b, 0], range(1, 48)) == [16, 24, 32]
    assert admitted(lambda b: [0, 48, 0, b], range(49, 64)) == [56]


def test_a_break_outside_its_cell_is_refused():
    with pytest.raises(ValueError, match="Row 2 is 5"):
        UnbalancedHaar([0, 4, 5, 6], 8)
    with pytest.raises(ValueError, match="whole numbers"):
        UnbalancedHaar([0, 0.5], 8)
    with pytest.raises(ValueError, match="slack"):
        WeakBalance(fineness=4, slack=3)
