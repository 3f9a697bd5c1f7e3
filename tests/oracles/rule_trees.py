"""Trees in many covariates by listing every one, and a checker of a chain's invariants."""

import dataclasses
import itertools

import numpy as np
from scipy.special import softmax

from jaxcart.trees import heap
from jaxcart.trees.rules import NUM_CUTS


def goes_right(rule, bins, num_categories):
    variable, cut, *words = (int(field) for field in rule)
    values = bins[:, variable].astype(int)
    if num_categories[variable]:
        return np.array([words[v // 32] >> v % 32 & 1 for v in values], bool)
    return values > cut


def members(rules, bins, num_categories):
    """Which rows each node holds, for a heap one level deeper than the rules."""
    inside = np.zeros((2 * len(rules), len(bins)), bool)
    inside[1] = True
    for node in range(1, len(rules)):
        right = goes_right(rules[node], bins, num_categories)
        inside[2 * node], inside[2 * node + 1] = inside[node] & ~right, inside[node] & right
    return inside


def check_invariants(rules, tree, precision, mean, target):
    """A state is a tree with legal rules, and its statistics are those of the rows in its nodes."""
    counts = np.asarray(target.space.num_categories)
    assert heap.is_tree(tree)
    assert ((rules[:, 0] >= 0) & (rules[:, 0] < len(counts))).all()
    assert ((rules[:, 1] >= 0) & (rules[:, 1] < NUM_CUTS)).all()
    weights = members(rules, np.asarray(target.bins), counts) * np.float64(target.precision)
    np.testing.assert_allclose(precision[1:], weights.sum(axis=1)[1:], rtol=1e-5)
    totals = weights @ np.float64(target.y)
    np.testing.assert_allclose((precision * mean)[1:], totals[1:], atol=1e-5 * weights[1].sum())


@dataclasses.dataclass
class Enumeration:
    """Every tree with every labelling of its splits. Rules that split alike form one class."""

    classes: list  # for each, an array of its equally likely rules
    labels: np.ndarray  # (trees, nodes): the class at each internal node, and else -1
    log_prior: np.ndarray
    together: np.ndarray  # (trees, rows, rows): whether two rows share a leaf

    @classmethod
    def of(cls, bins, num_categories, depth, split_probability):
        words = [0] * any(num_categories)
        found = {}
        for variable, count in enumerate(num_categories):
            options = [[0, subset] for subset in range(2**count)] if count else None
            options = options or [[cut, *words] for cut in range(NUM_CUTS)]
            for option in options:
                side = tuple(goes_right([variable, *option], bins, num_categories))
                mass = 1 / len(options) / len(num_categories)
                found.setdefault((variable, side), []).append(([variable, *option], mass))
        sides = [np.array(side) for _, side in found]
        masses = [sum(mass for _, mass in group) for group in found.values()]

        def below(node, rows):
            level = node.bit_length() - 1
            p = split_probability(level) if level < depth else 0
            yield {}, 1 - p, np.outer(rows, rows)
            for label, right in enumerate(sides if p else ()):
                halves = below(2 * node, rows & ~right), below(2 * node + 1, rows & right)
                for a, b in itertools.product(*halves):
                    yield {node: label} | a[0] | b[0], p * masses[label] * a[1] * b[1], a[2] | b[2]

        splits, prior, together = zip(*below(1, np.ones(len(bins), bool)), strict=True)
        np.testing.assert_allclose(sum(prior), 1)
        labels = np.array([[split.get(node, -1) for node in range(2**depth)] for split in splits])
        classes = [np.array([rule for rule, _ in group]) for group in found.values()]
        return cls(classes, labels, np.log(prior), np.array(together))

    def given(self, y, noise_variance, variance):
        """For each tree, log p(tree, y) and the mean and variance of f. NaN in y is missing."""
        seen, prior = np.isfinite(y), variance * self.together
        total = prior[:, seen][:, :, seen] + np.diag(noise_variance[seen])
        inverse = np.linalg.inv(total)
        gain = prior[:, :, seen] @ inverse
        log_likelihood = -(np.linalg.slogdet(total)[1] + inverse @ y[seen] @ y[seen]) / 2
        remaining = variance - (gain * prior[:, :, seen]).sum(axis=-1)
        return self.log_prior + log_likelihood, gain @ y[seen], remaining

    def moments(self, y, noise_variance, variance):
        """The posterior means of f and of its square."""
        log_joint, mean, remaining = self.given(y, noise_variance, variance)
        return softmax(log_joint) @ mean, softmax(log_joint) @ (mean**2 + remaining)


def assert_chains_average(values, expected):
    """Independent chains, on the first axis, give the standard error. False alarms: 1e-4."""
    from scipy.stats import t

    values = np.asarray(values, float)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    limit = t.isf(1e-4 / 2 / np.size(expected), len(values) - 1)
    np.testing.assert_array_less(np.abs(values.mean(axis=0) - expected), limit * error)
