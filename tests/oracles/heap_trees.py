"""The paper's model by listing every tree and using dense algebra: slow and independent."""

import functools
import itertools
import math

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import binom


def level(node):
    return int(node).bit_length() - 1


@functools.cache
def all_trees(depth):
    """Every tree of at most that depth, as rows of masks."""

    def below(node):
        if level(node) == depth:
            return [[]]
        return [[]] + [[node, *a, *b] for a in below(2 * node) for b in below(2 * node + 1)]

    return np.array([np.isin(np.arange(2**depth), [0, *nodes]) for nodes in below(1)])


def all_subsets(depth):
    return np.array([(1, *bits) for bits in itertools.product([0, 1], repeat=2**depth - 1)], bool)


def index_of(trees, among):
    """The row of ``among`` that each tree equals."""
    codes = 2 ** np.arange(among.shape[1])
    rows = {code: row for row, code in enumerate(among @ codes)}
    return np.array([rows[code] for code in np.asarray(trees, bool) @ codes])


def leaves_of(tree):
    inside = [*tree, *[False] * len(tree)]
    return [i for i in range(1, 2 * len(tree)) if inside[i // 2] and not inside[i]]


def haar_matrix(n, depth):
    """psi(i/n) for the first 2^depth functions, one to a column."""
    t = np.arange(1, n + 1) / n
    columns = [np.ones(n)]
    for node in range(1, 2**depth):
        u = t * 2 ** level(node) - (node - 2 ** level(node))
        sign = 1.0 * ((u > 0) & (u <= 0.5)) - ((u > 0.5) & (u <= 1))
        columns.append(2 ** (level(node) / 2) * sign)
    return np.stack(columns, axis=1)


def pinball(tree):
    """Each leaf's row is the Haar functions of the internal nodes at the leaf's right end."""
    size = len(tree)
    ends = [(leaf + 1 - 2 ** level(leaf)) * size // 2 ** level(leaf) for leaf in leaves_of(tree)]
    return haar_matrix(size, level(size))[np.array(ends) - 1][:, tree]


def galton_watson(probability):
    def weight(tree):
        splits = [probability(level(i)) for i in np.flatnonzero(tree)[1:]]
        stops = [1 - probability(level(i)) for i in leaves_of(tree) if i < len(tree)]
        return math.prod(splits + stops)

    return weight


def conditionally_uniform(rate):
    def weight(tree):
        k = int(tree.sum())
        return rate**k / math.factorial(k) / (math.comb(2 * k - 2, k - 1) / k)

    return weight


def log_prior(weight, trees):
    weights = np.array([weight(tree) for tree in trees], float)
    with np.errstate(divide="ignore"):
        return np.log(weights / weights.sum())


def gaussian(y, noise_variance, design, covariance):
    """A function of the tree: its log likelihood, and the mean and variance of f given it."""
    seen = np.isfinite(noise_variance)

    def given(tree):
        prior = design[:, tree] @ covariance(tree) @ design[:, tree].T
        total = prior[np.ix_(seen, seen)] + np.diag(noise_variance[seen])
        gain = np.linalg.solve(total, prior[seen]).T
        square = y[seen] @ np.linalg.solve(total, y[seen])
        log_likelihood = -(np.linalg.slogdet(2 * np.pi * total)[1] + square) / 2
        return log_likelihood, gain @ y[seen], np.diag(prior - gain @ prior[seen])

    return given


def enumerate_posterior(trees, weight, given):
    log_likelihood, mean, variance = map(np.array, zip(*map(given, trees), strict=True))
    log_joint = log_prior(weight, trees) + log_likelihood
    probability = softmax(log_joint)
    overall = probability @ mean
    return {
        "log_evidence": logsumexp(log_joint),
        "probability": probability,
        "inclusion": probability @ trees,
        "mean": overall,
        "sd": np.sqrt(probability @ (variance + (mean - overall) ** 2)),
    }


def assert_frequencies(draws, trees, probability):
    """No count lies further out in its binomial law than chance allows, with odds of 1e-5."""
    counts = np.bincount(index_of(draws, trees), minlength=len(trees))
    law = binom(len(draws), probability)
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 1e-5 / (2 * len(trees))
