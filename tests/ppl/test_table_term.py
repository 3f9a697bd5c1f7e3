import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import MCMC, Predictive
from rule_trees import Enumeration, assert_chains_average
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from jaxcart.data.columns import read_covariates
from jaxcart.designs.binning import Binning
from jaxcart.designs.partition import Partition
from jaxcart.models.table.cart import TableCART
from jaxcart.ppl.density import Density
from jaxcart.ppl.dependence import Form
from jaxcart.ppl.gibbs import TreeGibbs
from jaxcart.ppl.sample_tree import sample_tree
from jaxcart.ppl.table_tree import TableTree
from jaxcart.ppl.term import Effort
from jaxcart.trees.priors import GaltonWatson

pytestmark = pytest.mark.thorough

X = pd.DataFrame({"a": [1, 1, 5, 5, 6, 6], "b": list("pqrpqr")})
PARTITION = Partition(X)
RANKS = PARTITION.locate(X)
BINS = Binning.of(PARTITION.columns).bins(read_covariates(X))
TERM, SCALE = TableTree(TableCART(GaltonWatson(alpha=0.8, beta=0.5), max_depth=2)), 1.3
Y = np.array([0.0, 1.0, 6.0, 0.0, 3.0, 4.0])
CURVATURE = np.array([3.0, 2.0, 0.0, 4.0, -0.2, 2.0])  # with a linear row and a convex one
ROW_DENSITIES = {
    "quadratic": (Form.GAUSSIAN, lambda f: (Y / 8 - 0.1) * f - CURVATURE * f**2 / 2),
    "poisson": (Form.SEPARABLE, lambda f: Y * f - np.e**f),
}


def exact_moments(row_density):
    """E f and E f^2, with each leaf's height integrated on a grid."""
    trees = Enumeration.of(BINS, (0, 3), 2, lambda level: 0.8 * (1 + level) ** -0.5)
    grid = np.linspace(-14, 14, 281)
    log_prior = np.log(softmax(norm.logpdf(grid, scale=SCALE)))
    log_joint = trees.together @ row_density(grid[:, None]).T + log_prior  # trees, rows, grid
    log_leaves = (logsumexp(log_joint, axis=-1) / trees.together.sum(axis=-1)).sum(axis=-1)
    heights = np.tensordot(softmax(trees.log_prior + log_leaves), softmax(log_joint, axis=-1), 1)
    return heights @ grid, heights @ grid**2


@pytest.mark.parametrize("name", ROW_DENSITIES)
def test_the_update_agrees_with_enumeration(name):
    form, row_density = ROW_DENSITIES[name]
    likelihood = Density(lambda f: row_density(f).sum(), form)

    def chain(key):
        def advance(tree, index):
            effort = Effort("redraw", 2, index < 10)
            step_key = jax.random.fold_in(key, index)
            tree, _ = TERM.update(step_key, tree, PARTITION, SCALE, RANKS, likelihood, effort)
            return tree, TERM.evaluate(tree, PARTITION, RANKS)

        return jax.lax.scan(advance, TERM.sample(key, PARTITION, SCALE), jnp.arange(400))[1][100:]

    f = np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), 256)))
    first, second = exact_moments(row_density)
    assert_chains_average(f.mean(axis=1), first)
    assert_chains_average((f**2).mean(axis=1), second)


def test_log_prob_is_the_density_of_the_prior_draws():
    other = TableTree(TableCART(GaltonWatson(alpha=0.7, beta=0.3), scale=0.9, max_depth=2))

    def draw(key):
        tree = TERM.sample(key, PARTITION, SCALE)
        log_ratio = other.log_prob(tree, PARTITION, SCALE) - TERM.log_prob(tree, PARTITION, SCALE)
        return TERM.evaluate(tree, PARTITION, RANKS), jnp.exp(log_ratio)

    f, weight = map(
        np.asarray, jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 50_000))
    )
    assert_chains_average(weight, 1)
    for alpha, beta, scale, w in [(0.8, 0.5, SCALE, 1), (0.7, 0.3, 0.9 * SCALE, weight[:, None])]:
        trees = Enumeration.of(BINS, (0, 3), 2, lambda k, a=alpha, b=beta: a * (1 + k) ** -b)
        covariance = scale**2 * np.exp(trees.log_prior) @ trees.together[:, 0]
        assert_chains_average(w * f * f[:, :1], covariance)


def test_a_row_that_is_not_finite_gets_nan_under_jit():
    partition = Partition(np.eye(3))
    tree = TERM.sample(jax.random.key(0), partition, SCALE)
    evaluate = jax.jit(lambda x: TERM.evaluate(tree, partition, partition.locate(x)))
    assert np.isnan(evaluate(np.array([[0, 1, 0], [0, np.nan, 0]]))).tolist() == [False, True]


@pytest.mark.parametrize(
    ("form", "moves", "message"),
    [(Form.COUPLED, "redraw", "independent given f"), (Form.GAUSSIAN, "grow_prune", "default")],
)
def test_what_cannot_be_sampled_is_refused(form, moves, message):
    with pytest.raises(ValueError, match=message):
        TERM.update(None, None, PARTITION, 1, RANKS, Density(sum, form), Effort(moves, 1, False))


@pytest.mark.parametrize("counts", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_table_term_beside_a_linear_one(counts):
    rng = np.random.default_rng(0)
    x, z = rng.random((400, 3)), rng.normal(size=400)
    truth = np.where(x[:, 0] > 0.5, 2.0, 1.0 * (x[:, 2] > 0.3))
    y = rng.poisson(np.exp(truth + z / 2)) if counts else rng.normal(truth + z / 2, 0.4)
    partition = Partition(x)

    def model(x, z, y=None):
        scale = numpyro.sample("scale", dist.HalfNormal(2))
        eta = sample_tree("f", x, partition, scale=scale) + numpyro.sample("b", dist.Normal()) * z
        if counts:
            numpyro.sample("y", dist.Poisson(jnp.exp(eta)), obs=y)
        else:
            numpyro.sample("y", dist.Normal(eta, numpyro.sample("sd", dist.HalfNormal())), obs=y)

    mcmc = MCMC(TreeGibbs(model), num_warmup=300, num_samples=300, progress_bar=False)
    mcmc.run(jax.random.key(0), x, z, y)
    samples = mcmc.get_samples()
    assert abs(samples["b"].mean() - 0.5) < 4 * samples["b"].std() < 0.15
    assert np.sqrt(np.mean((samples["f"].mean(axis=0) - truth) ** 2)) < 0.2
    new = Predictive(model, samples, return_sites=["f"])(jax.random.key(1), x[:5], z[:5])
    np.testing.assert_allclose(new["f"], samples["f"][:, :5], atol=1e-5)
