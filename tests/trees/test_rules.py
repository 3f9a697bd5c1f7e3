import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rule_trees import members
from scipy.stats import chisquare

from jaxcart.data.columns import Column
from jaxcart.designs.binning import Binning
from jaxcart.trees import rearrangements
from jaxcart.trees.rules import NUM_CUTS, RuleSpace

sources = jax.jit(rearrangements.sources)


@pytest.mark.parametrize("counts", [(0, 0, 0), (0, 3, 256)])
def test_rows_go_where_a_plain_loop_sends_them(counts):
    space, rng = RuleSpace.of(counts), np.random.default_rng(0)
    bins = np.stack([rng.integers(count or 256, size=500) for count in counts], 1).astype(np.uint8)
    rules = space.sample(jax.random.key(0), 32)
    expected = 32 + members(np.asarray(rules), bins, counts)[32:].argmax(axis=0)
    np.testing.assert_array_equal(jax.jit(RuleSpace.cells)(space, rules, bins), expected)


def test_a_nudge_is_symmetric_and_moves_one_real_category():
    rules = jnp.zeros((200_000, 4), jnp.int32)
    moved = np.asarray(jax.jit(RuleSpace.nudge)(RuleSpace.of((40,)), jax.random.key(0), rules))
    counts = np.bincount(moved[:, 1], minlength=NUM_CUTS)[1:]
    pairs = (counts + counts[::-1]) / 2
    assert chisquare(counts, pairs, ddof=len(counts) // 2 - 1).pvalue > 1e-4
    flipped = np.unpackbits(moved[:, 2:].copy().view(np.uint8), axis=1, bitorder="little")
    assert (flipped.sum(axis=1) == 1).all()
    np.testing.assert_array_equal(np.unique(flipped.argmax(axis=1)), np.arange(40))


@pytest.mark.parametrize("level", range(5))
def test_each_rearrangement_stays_in_its_subtree_and_has_an_inverse(level):
    choices = np.random.default_rng(level).integers(9, size=(30, 32), dtype=np.int32)
    inverse = np.array([0, 1, 2, 4, 3, 6, 5, 8, 7], np.int32)
    top = np.asarray(rearrangements.ancestors(32, level))
    for choice in choices:
        forth, back = (np.asarray(sources(c, level)) for c in (choice, inverse[choice]))
        np.testing.assert_array_equal(forth[back], np.arange(32))
        np.testing.assert_array_equal(top[forth], top)


def test_a_rotation_of_cuts_on_one_variable_keeps_the_leaves():
    # 100(50(20, 70), 200) becomes 50(20, 100(70, 200)).
    cuts = np.array([0, 100, 50, 200, 20, 70, 1, 2])
    rotated = cuts[np.asarray(sources(np.full(8, rearrangements.ROTATIONS[0], np.int32), 0))]
    np.testing.assert_array_equal(rotated[[1, 2, 3, 6, 7]], [50, 20, 100, 70, 200])


@pytest.mark.parametrize(
    "values",
    [
        np.arange(2.0),
        np.arange(255.0),
        np.arange(256.0) ** 3,
        1.7e9 + np.arange(100.0),
        1 + np.arange(9) * np.finfo(float).eps,
        np.array([-1.7e308, 0, 1.7e308]),
    ],
)
def test_up_to_256_distinct_values_get_a_bin_each(values):
    bins = Binning.of([Column(values)]).bins([Column(values)])[:, 0].astype(int)
    assert (np.diff(bins) > 0).all()
    assert (bins[0], bins[-1]) == (0, NUM_CUTS)


def test_bins_are_quantiles_and_a_constant_column_never_splits():
    skewed = Column(np.exp(np.random.default_rng(0).normal(size=25_500)))
    binning = Binning.of([skewed, Column(np.ones(25_500))])
    bins = binning.bins([skewed, skewed])
    assert np.abs(np.bincount(bins[:, 0])[1:-1] - 100).max() <= 1
    assert not bins[:, 1].any()
