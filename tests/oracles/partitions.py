"""The posterior under a listed prior on partitions, by dense algebra in float64."""

import itertools
import math

import numpy as np
from scipy import special, stats


def enumerate_trees(cell, splits_of, split_probability, level=0):
    """Yield (prior probability, leaves, splits taken). ``splits_of`` lists a cell's children."""
    candidates = splits_of(cell, level)
    p = split_probability(level) if candidates else 0
    if p < 1:
        yield 1 - p, [cell], []
    for parts in candidates:
        below = [list(enumerate_trees(c, splits_of, split_probability, level + 1)) for c in parts]
        for subtrees in itertools.product(*below):
            priors, leaves, splits = zip(*subtrees, strict=True)
            prior = p / len(candidates) * math.prod(priors)
            yield prior, [*itertools.chain(*leaves)], [parts, *itertools.chain(*splits)]


class DenseMixture:
    """f is N(0, covariance) with the listed probabilities, and y is f plus independent noise."""

    def __init__(self, components, y, precision):
        seen = precision > 0
        logs, means, covariances = [], [], []
        for prior, covariance in components:
            total = covariance[np.ix_(seen, seen)] + np.diag(1 / precision[seen])
            gain = np.linalg.solve(total, covariance[seen]).T
            logs.append(np.log(prior) + stats.multivariate_normal(cov=total).logpdf(y[seen]))
            means.append(gain @ y[seen])
            covariances.append(covariance - gain @ covariance[seen])
        self.log_evidence = special.logsumexp(logs)
        self.probabilities = special.softmax(logs)
        self.means, self.covariances = np.array(means), np.array(covariances)
        self.mean = self.probabilities @ self.means
        centred = self.means - self.mean
        spread = self.covariances + centred[:, :, None] * centred[:, None]
        self.covariance = np.tensordot(self.probabilities, spread, 1)
        self.sd = np.sqrt(np.diag(self.covariance))


def assert_matches(posterior, dense, tolerance=2e-5):
    np.testing.assert_allclose(posterior.log_evidence, dense.log_evidence, atol=5 * tolerance)
    np.testing.assert_allclose(posterior.mean().ravel(), dense.mean, atol=tolerance)
    np.testing.assert_allclose(posterior.sd().ravel(), dense.sd, atol=tolerance)


def assert_draws_match(draws, mean, covariance):
    """Each mean and each product of centred draws is within 4.5 standard errors."""
    centred = np.asarray(draws, float).reshape(len(draws), -1) - mean
    for values, expected in ((centred, 0), (centred[:, :, None] * centred[:, None], covariance)):
        error = values.std(0) / np.sqrt(len(draws))
        assert (np.abs(values.mean(0) - expected) < 4.5 * error).all()
