import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rule_trees import Enumeration, check_invariants, members
from scipy.special import softmax
from scipy.stats import chisquare

from jaxcart.kernels import rule_moves
from jaxcart.kernels.rule_moves import MoveShares, RuleState
from jaxcart.models.table.cart import TableCART
from jaxcart.trees.priors import GaltonWatson
from jaxcart.trees.rules import NUM_CUTS, RuleSpace

# Cuts on the first variable fall in two classes of unequal mass, and on the second in one.
BINS = np.array([[0, 0], [0, 255], [90, 0], [90, 255], [255, 0], [255, 255], [255, 0]], np.uint8)
Y = np.array([-1.2, -0.3, 0.1, 1.4, 0.9, -0.8, 0.5])
PRECISION = np.array([4.0, 2.0, 6.0, 4.0, 1.0, 8.0, 3.0])
MODEL = TableCART(GaltonWatson(alpha=0.9, beta=0.7), scale=0.8, max_depth=3)
TARGET = MODEL.target(RuleSpace.of((0, 0)), BINS, Y, PRECISION)
NUM_CHAINS = 20_000


@pytest.fixture(scope="module")
def exact():
    trees = Enumeration.of(BINS, (0, 0), 3, lambda level: 0.9 * (1 + level) ** -0.7)
    return trees, softmax(trees.given(Y, 1 / PRECISION, 0.8**2)[0])


@jax.jit
def run(states, shares, num_steps):
    def chain(key, state):
        def advance(index, carry):
            return rule_moves.step(jax.random.fold_in(key, index), carry[0], TARGET, shares)

        info = jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, 0, (state,))[1])
        return jax.lax.fori_loop(0, num_steps, advance, (state, info))

    return jax.vmap(chain)(jax.random.split(jax.random.key(0), NUM_CHAINS), states)


def states_of(labels, trees):
    rng = np.random.default_rng(0)
    rules = np.zeros((*labels.shape, 2), np.int32)
    for label, options in enumerate(trees.classes):
        rules[labels == label] = rng.choice(options, (labels == label).sum())
    return RuleState(rules, (labels >= 0) | (np.arange(8) == 0))


def assert_follows(states, trees, probability):
    """A chi-square test over all 7,204 labelled trees, with the rare ones pooled."""
    label_of = np.zeros((2, NUM_CUTS), int)
    for label, options in enumerate(trees.classes):
        label_of[tuple(options.T)] = label
    rules = np.asarray(states.rules)
    labels = np.where(states.tree, label_of[rules[..., 0], rules[..., 1]], -1)
    digits = 4 ** np.arange(7)
    counts = np.bincount((labels[:, 1:] + 1) @ digits, minlength=4**7)
    counts = counts[(trees.labels[:, 1:] + 1) @ digits]
    assert counts.sum() == NUM_CHAINS
    _, group = np.unique((np.cumsum(probability) * 200 - 1e-9).astype(int), return_inverse=True)
    expected = np.bincount(group, probability) * NUM_CHAINS
    assert chisquare(np.bincount(group, counts), expected).pvalue > 1e-4


@pytest.mark.parametrize("move", MoveShares._fields)
def test_each_move_leaves_the_posterior_as_it_is(exact, move):
    trees, probability = exact
    start = np.random.default_rng(1).choice(len(probability), NUM_CHAINS, p=probability)
    shares = MoveShares(*(float(name == move) for name in MoveShares._fields))
    states, info = run(states_of(trees.labels[start], trees), shares, 8)
    assert 0.05 < info.num_accepted.sum() / info.num_proposed.sum() < 1
    assert_follows(states, trees, probability)


def test_chains_from_a_stump_reach_the_posterior_and_keep_their_invariants(exact):
    trees, probability = exact
    states, info = run(states_of(np.full((NUM_CHAINS, 8), -1), trees), MoveShares(), 60)
    assert_follows(states, trees, probability)
    fields = map(np.asarray, (*states, info.subtrees.precision, info.subtrees.mean))
    for state in list(zip(*fields, strict=True))[:100]:
        check_invariants(*state, TARGET)


@pytest.mark.parametrize(("jump", "noise"), [(0.0, 1.0), (1.0, 1e-3), (1.0, 3e-4)])
def test_float32_finds_the_odds_of_a_split_among_half_a_million_rows(jump, noise):
    rng = np.random.default_rng(0)
    bins = rng.integers(256, size=(2**19, 2), dtype=np.uint8)
    y = np.float32(0.7 + jump * (bins[:, 0] > 99) + noise * rng.normal(size=len(bins)))
    rules = jnp.array([[0, 0], [0, 99], [1, 30], [1, 200]], np.int32)
    model = TableCART(GaltonWatson(alpha=0.5, beta=0.0), max_depth=2)
    target = model.target(RuleSpace.of((0, 0)), bins, y, np.full(len(y), noise**-2))

    @jax.jit
    def log_odds(target):
        return target.from_children(target.subtrees(target.space.cells(rules, target.bins)))[1]

    def as_leaf(rows):
        values, total = np.float64(y[rows]), rows.sum() / noise**2
        return -(total * values.var() + np.log1p(total) + values.mean() ** 2 / (1 + 1 / total)) / 2

    leaf = [0, *map(as_leaf, members(np.asarray(rules), bins, (0, 0))[1:])]
    expected = [leaf[2 * node] + leaf[2 * node + 1] - leaf[node] for node in (2, 3)]
    np.testing.assert_allclose(log_odds(target)[2:], expected, atol=0.1)
