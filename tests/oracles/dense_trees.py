"""Pooled polynomial trees by listing every tree and using dense algebra: slow and independent."""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal


def edges_around(x):
    middles = (x[1:] + x[:-1]) / 2
    return np.concatenate([[2 * x[0] - middles[0]], middles, [2 * x[-1] - middles[-1]]])


def partitions(start, size, n, split):
    """Every tree on the cell of ``size`` places from ``start``: (leaves, log prior)."""
    first, stop = max(start, 0), min(start + size, n)
    if size == 1:
        return [([(first, stop)], 0.0)]
    middle = start + size // 2
    if middle >= n:
        return partitions(start, size // 2, n, split)
    if middle <= 0:
        return partitions(middle, size // 2, n, split)
    trees = [([(first, stop)], np.log(1 - split))]
    for left, left_prior in partitions(start, size // 2, n, split):
        for right, right_prior in partitions(middle, size // 2, n, split):
            trees.append((left + right, np.log(split) + left_prior + right_prior))
    return trees


def leaf(x, y, weights, low, high, scales, degree_weights):
    """Log evidence, mean and second-moment matrix of f in one leaf."""
    u = 2 * (x - low) / (high - low) - 1
    basis = np.polynomial.legendre.legvander(u, 3) * np.sqrt([1, 3, 5, 7]) * scales
    degrees = [j for j in range(4) if j == 0 or len(x) >= j + 2]
    prior = np.array([degree_weights[j] for j in degrees])
    logs, means, seconds = [], [], []
    for j in degrees:
        cov = basis[:, : j + 1] @ basis[:, : j + 1].T
        total = cov + np.diag(1 / weights)
        logs.append(multivariate_normal.logpdf(y, cov=total))
        means.append(cov @ np.linalg.solve(total, y))
        seconds.append(cov - cov @ np.linalg.solve(total, cov) + np.outer(means[-1], means[-1]))
    logs = np.array(logs) + np.log(prior / prior.sum())
    return logsumexp(logs), softmax(logs) @ means, np.tensordot(softmax(logs), seconds, 1)


def pooled(x, y, weights, offsets, split, scales, degree_weights):
    """Each grid's log evidence, and the pool's mean and covariance."""
    n, edges = len(x), edges_around(x)
    leaves = {
        (a, b): leaf(x[a:b], y[a:b], weights[a:b], edges[a], edges[b], scales, degree_weights)
        for a in range(n)
        for b in range(a + 1, n + 1)
    }
    evidence, mean, second = [], np.zeros(n), np.zeros((n, n))
    for offset in offsets:
        trees = partitions(-offset, 64, n, split)
        logs = [prior + sum(leaves[cell][0] for cell in cells) for cells, prior in trees]
        evidence.append(logsumexp(logs))
        for (cells, _), share in zip(trees, softmax(logs) / len(offsets), strict=True):
            f = np.concatenate([leaves[cell][1] for cell in cells])
            square = np.outer(f, f)
            for a, b in cells:
                square[a:b, a:b] = leaves[a, b][2]
            mean, second = mean + share * f, second + share * square
    return np.array(evidence), mean, second - np.outer(mean, mean)
