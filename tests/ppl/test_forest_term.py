import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import MCMC, Predictive
from scipy.special import softmax

import jaxcart as jc
from jaxcart.ppl.density import Density
from jaxcart.ppl.dependence import Form
from jaxcart.ppl.forest_term import ForestTerm
from jaxcart.ppl.term import Effort

pytestmark = pytest.mark.thorough

X = pd.DataFrame({"a": [1, 2, 5, 5.5, 6, 9], "b": list("pqrpqr")})
PARTITION = jc.Partition(X)
RANKS = PARTITION.locate(X)
TERM, SCALE = ForestTerm(jc.Forest(num_trees=3, max_depth=2)), 0.7
Y = np.array([0.0, 1.0, 4.0, 0.0, 3.0, 1.0])
DENSITIES = {
    "gaussian": (Form.GAUSSIAN, lambda f: -((Y / 2 - f) ** 2)),
    "poisson": (Form.SEPARABLE, lambda f: Y * f - jnp.exp(f)),
    "cauchy": (Form.SEPARABLE, lambda f: -jnp.log1p((Y - f) ** 2)),
}


def draw(key):
    return TERM.sample(key, PARTITION, SCALE)


def evaluate(tree):
    return TERM.evaluate(tree, PARTITION, RANKS)


@pytest.fixture(scope="module")
def prior_draws():
    keys = jax.random.split(jax.random.key(1), 200_000)
    return np.asarray(jax.lax.map(lambda key: evaluate(draw(key)), keys, batch_size=1000))


@pytest.mark.parametrize("name", DENSITIES)
def test_the_update_agrees_with_importance_sampling(name, prior_draws):
    form, by_row = DENSITIES[name]
    likelihood = Density(lambda f: by_row(f).sum(), form)

    def run(key):
        def advance(tree, index):
            effort, step_key = Effort("redraw", 1, index < 50), jax.random.fold_in(key, index)
            tree, _ = TERM.update(step_key, tree, PARTITION, SCALE, RANKS, likelihood, effort)
            return tree, evaluate(tree)

        return jax.lax.scan(advance, draw(key), jnp.arange(1500))[1][700:]

    f = np.asarray(jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 64)))
    weights = softmax(np.asarray(by_row(prior_draws), float).sum(axis=1))
    for power in (1, 2):
        expected, chains = weights @ prior_draws**power, (f**power).mean(axis=1)
        variance = weights**2 @ (prior_draws**power - expected) ** 2 + chains.var(axis=0) / 63
        np.testing.assert_array_less(np.abs(chains.mean(axis=0) - expected), 4.5 * variance**0.5)


def test_a_shift_raises_f_by_that_much():
    tree = draw(jax.random.key(0))
    np.testing.assert_allclose(evaluate(TERM.shift(tree, 2.5)), evaluate(tree) + 2.5, atol=1e-4)


def test_a_poisson_model_finds_an_interaction_and_predicts_at_new_rows():
    rng = np.random.default_rng(0)
    x, new = rng.random((2, 400, 4))
    partition = jc.Partition(x)

    def log_rate(x):
        return 0.5 + x[:, 0] + 1.2 * (x[:, 1] > 0.5) * (x[:, 2] > 0.4)

    def model(x, y=None):
        f = jc.sample_tree("f", x, partition, scale=0.7, model=jc.Forest(num_trees=16))
        numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=y)

    mcmc = MCMC(jc.TreeGibbs(model), num_warmup=400, num_samples=200, progress_bar=False)
    counts = rng.poisson(np.exp(log_rate(x)))
    mcmc.run(jax.random.key(0), x, counts, extra_fields=["tree_accept_prob"])
    assert mcmc.get_extra_fields()["tree_accept_prob"].mean() > 0.2
    f = Predictive(model, mcmc.get_samples())(jax.random.key(1), new)["f"].mean(axis=0)
    # No sum of main effects gets within 1.2 sqrt(0.25 * 0.24) = 0.29 of this f.
    assert np.sqrt(np.mean((f - log_rate(new)) ** 2)) < 0.2
