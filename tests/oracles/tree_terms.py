"""The prior of a tree term written out in NumPy, and checks of chains against exact answers."""

import collections
import itertools

import numpy as np
from dense_trees import edges_around, partitions
from numpyro.diagnostics import effective_sample_size

# Five points fill no heap, so some cells pass straight down. Two of them have tied rows.
POINTS = np.array([0.0, 0.3, 1.0, 1.4, 2.5])
SITE = np.array([3, 0, 1, 4, 2, 1, 4])
X = POINTS[SITE]


def halves(split):
    """The prior chance of each set of leaves, if each node splits with that probability."""
    return {tuple(leaves): np.exp(log) for leaves, log in partitions(0, 8, len(POINTS), split)}


def runs():
    """The same under the default prior: every way to look through a window at a row of leaves."""
    lengths, size, chances = [1, 2, 4, 8, 16], len(POINTS), collections.defaultdict(float)

    def go_on(leaves, stop, chance):
        if stop >= size:
            chances[(*leaves[:-1], (leaves[-1][0], size))] += chance
            return
        for length in lengths:
            go_on((*leaves, (stop, stop + length)), stop + length, chance / len(lengths))

    for length in lengths:
        for stop in range(1, length + 1):
            go_on(((0, stop),), stop, 1 / sum(lengths))
    return chances


def components(chances):
    """Every tree with every choice of degrees: its log prior, and B such that f = B N(0, I)."""
    points, edges = POINTS, edges_around(POINTS)
    for leaves, chance in chances.items():
        choices = [range(min(max(stop - first - 1, 1), 3)) for first, stop in leaves]
        for degrees in itertools.product(*choices):
            columns = []
            for (first, stop), degree, allowed in zip(leaves, degrees, choices, strict=True):
                u = 2 * (points - edges[first]) / (edges[stop] - edges[first]) - 1
                mean_square = np.mean([sum(0.25**j for j in range(d + 1)) for d in allowed])
                for j in range(degree + 1):
                    legendre = np.polynomial.Legendre.basis(j)(u) * np.sqrt(2 * j + 1)
                    columns.append((np.abs(u) < 1) * legendre * 0.5**j / np.sqrt(mean_square))
            weight = np.log(chance) - sum(np.log(len(allowed)) for allowed in choices)
            yield weight, np.stack(columns, axis=1), len(leaves)


def prior_draws(rng, chances, size):
    """Draws of f at the points, grouped by tree, with the number of leaves of each."""
    log_priors, bases, leaves = zip(*components(chances), strict=True)
    counts = rng.multinomial(size, np.exp(log_priors))
    f = [rng.standard_normal((k, b.shape[1])) @ b.T for k, b in zip(counts, bases, strict=True)]
    return np.concatenate(f), np.repeat(leaves, counts)


def num_leaves(trees):
    return (np.asarray(trees)[..., 0, :] > 0).sum(axis=-1)


def assert_mean(draws, expected, expected_error=0.0, least_size=200):
    """The mean of draws of shape (chains, draws, ...) is within 4.5 standard errors."""
    draws = np.asarray(draws, np.float64)
    size = np.minimum(np.abs(effective_sample_size(draws)), draws.shape[0] * draws.shape[1])
    assert size.min() > least_size
    error = np.hypot(draws.std(axis=(0, 1)) / np.sqrt(size), expected_error)
    np.testing.assert_array_less(np.abs(draws.mean(axis=(0, 1)) - expected), 4.5 * error)
