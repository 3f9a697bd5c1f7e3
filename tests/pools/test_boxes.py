"""The exact models in several dimensions, against the enumeration of all their trees."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from partitions import DenseMixture, assert_draws_match, assert_matches, enumerate_trees

from jaxcart.coefficients.heights import GPrior
from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.designs.points import Points
from jaxcart.leaves.planar import PlanarLeaf
from jaxcart.models.tensor import AxisCART, TensorCART
from jaxcart.pools.boxes import BoxTrees
from jaxcart.trees.graph import LevelPrior
from jaxcart.trees.lattice import Lattice, dyadic_intervals
from jaxcart.trees.priors import GaltonWatson, SemiDense
from jaxcart.trees.shifted_grids import ShiftedGrids

NOISE = 0.5
EVEN = GaltonWatson(alpha=0.4, beta=0)


def data(shape):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, shape)
    weights.flat[1] = 0
    return rng.normal(size=shape) + np.indices(shape)[0], weights


def halves(interval, offset=0):
    """Cut where a heap that starts ``offset`` places earlier has its highest boundary."""
    start, stop = interval
    cut = max(range(start + 1, stop), key=lambda place: (place + offset) & -(place + offset))
    return [(start, cut), (cut, stop)]


def box_splits(box, level, *, sizes, offsets=None):
    free = [axis for axis, (start, stop) in enumerate(box) if stop - start > 1]
    subsets = [s for size in sizes(len(free)) if size for s in itertools.combinations(free, size)]
    offsets = offsets or [0] * len(box)
    return [
        list(
            itertools.product(
                *[halves(i, offsets[a]) if a in s else [i] for a, i in enumerate(box)]
            )
        )
        for s in subsets
    ]


def indicator(box, shape):
    inside = np.zeros(shape)
    inside[tuple(slice(*interval) for interval in box)] = 1
    return inside.ravel()


def all_trees(shape, probability, **rule):
    root = tuple((0, size) for size in shape)
    return enumerate_trees(root, functools.partial(box_splits, **rule), probability)


def test_tensor_tree_is_the_sum_of_all_three_wavelets_of_each_node():
    shape = (4, 4)
    y, weights = data(shape)
    signs = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])

    def covariance(splits):
        wavelets = [np.ones(16)]
        for parts in splits:
            rows = signs @ [indicator(part, shape) for part in parts]
            wavelets += list(rows / np.sqrt((rows**2).mean(1, keepdims=True)))
        return 0.7**2 * np.transpose(wavelets) @ wavelets

    trees = all_trees(shape, lambda level: 3.0**-level, sizes=lambda free: [free])
    components = [(prior, covariance(splits)) for prior, _, splits in trees]
    assert len(components) == 16
    model = TensorCART(GaltonWatson(3.0), IndependentPrior(0.7))
    dense = DenseMixture(components, y.ravel(), weights.ravel() / NOISE**2)
    assert_matches(model.posterior(y, NOISE, weights=weights), dense)


@pytest.mark.parametrize(
    ("model", "shape", "probability", "sizes"),
    [
        (
            AxisCART(GaltonWatson(2.0), GPrior(2.0)),
            (4, 2),
            lambda level: 2.0**-level,
            lambda free: [1],
        ),
        (TensorCART(EVEN, GPrior(2.0)), (3, 1, 5), lambda _: 0.4, lambda free: [free]),
        (
            TensorCART(EVEN, GPrior(2.0), random_directions=True),
            (2, 3),
            lambda _: 0.4,
            lambda free: range(free + 1),
        ),
    ],
    ids=["axes", "tensor in three dimensions", "random directions"],
)
def test_constant_leaves_match_enumeration(model, shape, probability, sizes):
    y, weights = data(shape)
    components = [
        (prior, 2 * sum(np.outer(*[indicator(leaf, shape)] * 2) for leaf in leaves))
        for prior, leaves, _ in all_trees(shape, probability, sizes=sizes)
    ]
    dense = DenseMixture(components, y.ravel(), weights.ravel() / NOISE**2)
    posterior = model.posterior(y, NOISE, weights=weights)
    assert_matches(posterior, dense)
    assert_draws_match(posterior.sample(jax.random.key(0), 4000), dense.mean, dense.covariance)


def test_pooled_planes_at_scattered_points_match_enumeration(x64):
    bins, rises, rng = (3, 2), (0.0, 1.5), np.random.default_rng(1)
    edges = (np.array([0, 0.2, 0.7, 1]), np.array([0, 0.4, 1]))
    place = np.repeat(np.indices(bins).reshape(2, -1), 2, axis=1)
    x = np.stack([rng.uniform(e[p], e[p + 1]) for e, p in zip(edges, place, strict=True)])
    flat = np.ravel_multi_index(place, bins)
    y, precision = 2 * x[0] - x[1] + rng.normal(size=12) / 2, rng.uniform(2, 8, 12)
    precision[3] = 0

    def leaf_covariance(box, rise):
        inside = indicator(box, bins)[flat]
        centred = x - np.average(x, axis=1, weights=inside * precision)[:, None]
        widths = np.array([e[stop] - e[start] for e, (start, stop) in zip(edges, box, strict=True)])
        features = inside * np.vstack([np.ones(12), rise * centred / widths[:, None]])
        return features.T @ features

    def one_grid(offsets):
        components = [
            (prior / 2 ** len(leaves), sum(map(leaf_covariance, leaves, scales, strict=True)))
            for prior, leaves, _ in all_trees(
                bins, lambda _: 0.4, sizes=lambda _: [1], offsets=offsets
            )
            for scales in itertools.product(rises, repeat=len(leaves))
        ]
        return DenseMixture(components, y, precision)

    offsets = [ShiftedGrids(capacity, 2).offsets.tolist() for capacity in (4, 2)]
    grids = [one_grid(pair) for pair in itertools.product(*offsets)]
    mean = np.mean([grid.mean for grid in grids], axis=0)
    covariance = np.mean([g.covariance + np.outer(*[g.mean - mean] * 2) for g in grids], axis=0)

    trees = BoxTrees(Lattice(bins, 2, "one"), LevelPrior.of(EVEN, 3, 12), PlanarLeaf(1.0, rises))
    points = Points(edges, x, flat, np.zeros(12), (12,))
    posterior = jax.jit(BoxTrees.condition)(trees, points, y, precision)
    np.testing.assert_allclose(posterior.mean(), mean, atol=1e-10)
    np.testing.assert_allclose(posterior.sd() ** 2, np.diag(covariance), atol=1e-10)
    np.testing.assert_allclose(posterior.log_evidence, np.mean([g.log_evidence for g in grids]))
    assert_draws_match(posterior.sample(jax.random.key(0), 8000), mean, covariance)


@pytest.mark.parametrize("size", [1, 2, 7, 33, 100])
def test_each_root_of_an_axis_is_its_shifted_heap(size):
    axis = dyadic_intervals(size, 8, 4)
    offsets = ShiftedGrids(max(2 ** (size - 1).bit_length(), 8), 8).offsets

    def check(index, interval, offset):
        assert (axis.start[index], axis.stop[index]) == interval
        if interval[1] - interval[0] > 1:
            for child, part in zip(axis.children[:, index], halves(interval, offset), strict=True):
                assert child // 4 < index // 4
                check(child, part, offset)

    for root, offset in zip(axis.roots, offsets.tolist(), strict=True):
        check(root, (0, size), offset)


def test_max_depth_keeps_blocks_of_pixels_together():
    y, _ = data((8, 4))
    coarse = AxisCART(EVEN, GPrior(2.0), max_depth=1).posterior(y, NOISE).mean()
    averages = y.reshape(2, 4, 2, 2).mean((1, 3))
    expected = AxisCART(EVEN, GPrior(2.0)).posterior(averages, NOISE / np.sqrt(8)).mean()
    np.testing.assert_allclose(coarse, np.kron(expected, np.ones((4, 2))), atol=1e-5)


def test_the_evidence_is_differentiable_in_the_hyperparameters():
    y, weights = data((4, 2))

    def evidence(gamma):
        model = AxisCART(GaltonWatson(gamma), GPrior(2.0))
        return model.posterior(y, NOISE, weights=weights).log_evidence

    difference = (evidence(2.05) - evidence(1.95)) / 0.1
    np.testing.assert_allclose(jax.grad(evidence)(jnp.array(2.0)), difference, atol=2e-3)


def test_refusals_name_the_remedy():
    with pytest.raises(TypeError, match="GaltonWatson"):
        AxisCART(SemiDense())
    with pytest.raises(TypeError, match="single scale"):
        TensorCART(coefficient_prior=IndependentPrior(np.ones(3)))
    with pytest.raises(ValueError, match="weight 0"):
        AxisCART().posterior(np.array([[1.0, np.nan]]), 1.0)
    with pytest.raises(ValueError, match="max_depth"):
        AxisCART().posterior(np.broadcast_to(0.0, (2**14, 2**14)), 1.0)
