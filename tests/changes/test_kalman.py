"""The filter against the dense Gaussian that it stands for."""

import numpy as np
import pytest

from jaxcart.changes import model
from jaxcart.changes.model import BEND, BOTH, JUMP, VARIANCES, Gains, Series

RNG = np.random.default_rng(0)
X = np.r_[0, np.sort(RNG.random(18)), 1]
SERIES = Series.of(X, RNG.normal(size=20), RNG.uniform(0.2, 1, 20), np.arange(20), correlation=None)


def covariances(edits, hypothesis):
    """Of f, and of the noise."""
    drift, slope, rho, innovation, white, _ = SERIES._table[:, hypothesis]
    low, high = np.minimum.outer(X, X), np.maximum.outer(X, X)
    trend = model._VAGUE + slope * np.outer(X, X) + drift * low**2 * (3 * high - low) / 6
    for place, kind in edits.items():
        step = np.arange(20) >= place
        for variance, shape in zip(VARIANCES[kind], (step, step * (X - X[place - 1])), strict=True):
            trend += variance * np.outer(shape, shape)
    shocks = innovation * SERIES.steps.variance
    shocks[0] /= 1 - rho**2
    decay = np.tril(rho ** np.abs(np.subtract.outer(range(20), range(20))))
    return trend, decay * shocks @ decay.T + white * np.diag(SERIES.steps.variance)


def dense(edits, hypothesis):
    total, y = sum(covariances(edits, hypothesis)), SERIES.steps.y
    return np.linalg.slogdet(total)[1], y @ np.linalg.solve(total, y)


@pytest.mark.parametrize("hypothesis", [0, 11, 30, 79])
def test_the_evidence_the_gains_and_the_mean_are_the_dense_ones(hypothesis):
    edits, chosen = {5: JUMP, 12: BEND}, np.array([hypothesis])
    found = SERIES.run([edits], chosen)
    np.testing.assert_allclose(np.ravel(found[:2]), dense(edits, hypothesis), rtol=1e-7)
    for place, variances, other in (
        (8, VARIANCES[BOTH], edits | {8: BOTH}),
        (12, -VARIANCES[BEND], {5: JUMP}),
    ):
        gains = Gains.of(found.score[:, place], found.information[:, place], variances)
        after = found.log_determinant + gains.log_determinant, found.squares - gains.squares
        np.testing.assert_allclose(np.ravel(after), dense(other, hypothesis), rtol=1e-6)
    trend, noise = covariances(edits, hypothesis)
    expected = SERIES.units[1] * trend @ np.linalg.solve(trend + noise, SERIES.steps.y)
    np.testing.assert_allclose(SERIES.smooth(edits, chosen, X), expected, atol=1e-6)
