"""Grow/prune and twig steps leave the posterior invariant."""

import functools

import heap_trees as reference
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcart as jc
from jaxcart.kernels import grow_prune, moves, twig

TREES = reference.all_trees(3)
GAINS = np.random.default_rng(0).normal(size=8)
PRIORS = {
    "gamma": (jc.GaltonWatson(1.5), reference.galton_watson(lambda j: 1.5**-j)),
    "alpha": (
        jc.GaltonWatson(alpha=0.8, beta=0.5),
        reference.galton_watson(lambda j: 0.8 / (1 + j) ** 0.5),
    ),
    "uniform": (jc.ConditionallyUniform(6), reference.conditionally_uniform(6)),
}


def problem(name):
    prior, weight = PRIORS[name]
    log_odds, log_size = prior.log_weights(3)
    probability = reference.softmax(reference.log_prior(weight, TREES) + TREES @ GAINS)
    return moves.FactorisedTarget(log_odds + GAINS, log_size), probability


def proposal_and_inputs(kernel, target):
    """The proposal, and uniforms with their weights: one in each stretch where it is constant."""
    if kernel == "grow_prune":
        propose, edges = grow_prune.propose, np.array([0, 0.5, 1])
    else:
        edges = np.asarray(twig.make_guide(target.log_odds))
        propose = functools.partial(twig.propose, guide=jnp.asarray(edges))
    first, second = np.meshgrid(
        (edges[1:] + edges[:-1]) / 2, np.arange(0.5, 12) / 12, indexing="ij"
    )
    return propose, np.stack([first.ravel(), second.ravel()], 1), np.repeat(np.diff(edges), 12) / 12


def transition_matrix(kernel, target, ratio_power=1):
    propose, uniforms, weights = proposal_and_inputs(kernel, target)

    def attempt(tree, uniform):
        state = moves.init(tree)
        move, log_ratio = propose(uniform, state)
        log_ratio = jnp.where(log_ratio > -jnp.inf, ratio_power * log_ratio, log_ratio)
        _, info = moves.metropolis(0.5, state, target, move, log_ratio)
        after = moves.apply(state, move, log_ratio > -jnp.inf)
        consistent = (after.counts == moves.init(after.tree).counts).all()
        return after.tree, jnp.minimum(jnp.exp(info.log_acceptance_ratio), 1), consistent

    everywhere = jax.jit(jax.vmap(jax.vmap(attempt, (None, 0)), (0, None)))
    after, accept, consistent = jax.device_get(everywhere(TREES, uniforms))
    assert consistent.all()
    matrix = np.zeros((len(TREES), len(TREES)))
    for row in range(len(TREES)):
        np.add.at(matrix[row], reference.index_of(after[row], TREES), weights * accept[row])
    return matrix


def imbalance(matrix, probability):
    flow = (probability[:, None] * matrix)[probability > 0]
    return abs(flow - (probability[:, None] * matrix).T[probability > 0]).max()


@pytest.mark.parametrize("kernel", ["grow_prune", "twig"])
@pytest.mark.parametrize(
    "prior", ["gamma", "uniform", pytest.param("alpha", marks=pytest.mark.slow)]
)
def test_detailed_balance_on_all_trees_of_depth_three(x64, kernel, prior):
    target, probability = problem(prior)
    matrix = transition_matrix(kernel, target)
    assert imbalance(matrix, probability) < 1e-14
    support = matrix[np.ix_(probability > 0, probability > 0)] + np.eye((probability > 0).sum())
    assert np.linalg.matrix_power(support, 14).min() > 0


def long_chains(step):
    def chain(key):
        def advance(state, key):
            return step(key, state)[0], None

        return jax.lax.scan(advance, moves.init(TREES[0]), jax.random.split(key, 300))[0].tree

    return jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), 4000))


@pytest.mark.parametrize("kernel", ["grow_prune", "twig"])
def test_long_chains_reach_the_exact_posterior(kernel):
    target, probability = problem("uniform")
    steps = {
        "grow_prune": functools.partial(grow_prune.step, target=target),
        "twig": functools.partial(twig.step, target=target, guide=twig.make_guide(target.log_odds)),
    }
    reference.assert_frequencies(long_chains(steps[kernel]), TREES, probability)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["grow_prune", "twig"])
def test_both_checks_fail_without_the_proposal_ratio(kernel):
    target, probability = problem("uniform")
    assert imbalance(transition_matrix(kernel, target, ratio_power=0), probability) > 1e-3
    propose, *_ = proposal_and_inputs(kernel, target)

    def wrong_step(key, state):
        uniforms = jax.random.uniform(key, (3,))
        move, log_ratio = propose(uniforms[1:], state)
        log_ratio = jnp.where(log_ratio > -jnp.inf, 0.0, -jnp.inf)
        return moves.metropolis(uniforms[0], state, target, move, log_ratio)

    with pytest.raises(AssertionError):
        reference.assert_frequencies(long_chains(wrong_step), TREES, probability)


def test_on_a_gpu_a_sweep_has_no_loop_inside_it():
    target = moves.FactorisedTarget(jnp.zeros(1024))

    def sweep(uniforms, state):
        state, _ = moves.metropolis(
            uniforms[0], state, target, *grow_prune.propose(uniforms, state)
        )
        proposal = twig.propose(uniforms, state, twig.make_guide(target.log_odds))
        return moves.metropolis(uniforms[0], state, target, *proposal)

    traced = jax.jit(sweep).trace(jnp.zeros(2), moves.init(jnp.arange(1024) < 1))
    assert "stablehlo.while" not in traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in traced.lower(lowering_platforms=("cpu",)).as_text()
