"""Simulation-based calibration: the truth's rank among the draws is uniform, for any likelihood."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, Predictive
from scipy import linalg, stats
from tree_terms import num_leaves

import jaxcart as jc

pytestmark = pytest.mark.thorough

NUM_DRAWS = 19
LAWS = {
    "poisson": lambda eta, spread: dist.Poisson(jnp.exp(eta)),
    "negative binomial": lambda eta, spread: dist.NegativeBinomial2(jnp.exp(eta), 2 / spread),
    "bernoulli": lambda eta, spread: dist.Bernoulli(logits=eta),
    "student": lambda eta, spread: dist.StudentT(4.0, eta, spread),
    "gaussian": lambda eta, spread: dist.Normal(eta, spread),
    "log noise": lambda eta, spread: dist.Normal(eta, spread),
    "autoregressive": lambda eta, spread: dist.MultivariateNormal(
        eta, scale_tril=spread * np.linalg.cholesky(linalg.toeplitz(0.8 ** np.arange(len(eta))))
    ),
}
# The laws of a group share one compilation: each data set masks all of them but one.
GROUPS = [
    ("poisson", "negative binomial", "bernoulli", "student"),
    ("gaussian",),
    ("log noise",),
    ("autoregressive",),
]


def model(x, partition, max_degree, laws, active, data):
    intercept = numpyro.sample("intercept", dist.Normal(0.5, 0.5))
    spread = numpyro.sample("spread", dist.LogNormal(-0.5, 0.3))
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 0.2))
    term = jc.PolynomialTree(max_degree=max_degree)
    eta = intercept + jc.sample_tree("f", x, partition, scale=scale, model=term)
    if "log noise" in laws:
        steps = jc.PolynomialTree(max_degree=0)
        spread *= jnp.exp(jc.sample_tree("g", x, partition, scale=0.5, model=steps))
    fits = []
    for number, name in enumerate(laws):
        law = LAWS[name](eta, spread).mask(jnp.asarray(active == number))
        fits.append(law.log_prob(numpyro.sample(name, law, obs=data.get(name))).sum())
    numpyro.deterministic("log_likelihood", sum(fits))


def quantities(sites):
    """Each has the shape of the sites' batch."""
    found = {name: sites[name] for name in ("intercept", "spread", "scale", "log_likelihood")}
    for term in sites.keys() & {"f", "g"}:
        found |= {f"{term}[{row}]": sites[term][..., row] for row in (0, 9, -1)}
        found[f"leaves of {term}"] = num_leaves(sites[f"{term}_tree"])
    return found


def p_values(laws, max_degree, num_rows, num_data_sets, num_warmup, thinning):
    rng = np.random.default_rng(0)
    x = np.sort(rng.integers(2 * num_rows, size=num_rows))
    fixed = functools.partial(model, x, jc.Partition(x), max_degree, laws)

    def replicate(rng_key, active):
        prior_key, chain_key = jax.random.split(rng_key)
        truth = Predictive(fixed, num_samples=1)(prior_key, active, {})
        mcmc = MCMC(
            jc.TreeGibbs(fixed),
            num_warmup=num_warmup,
            num_samples=NUM_DRAWS * thinning,
            thinning=thinning,
            progress_bar=False,
        )
        mcmc.run(chain_key, active, {name: truth[name][0] for name in laws})
        return truth, mcmc.get_samples()

    active = np.repeat(np.arange(len(laws)), num_data_sets)
    keys = jax.random.split(jax.random.key(0), len(active))
    runs = jax.jit(lambda *each: jax.lax.map(lambda one: replicate(*one), each))(keys, active)
    truth, draws = map(quantities, jax.device_get(runs))

    found = {}
    for name in sorted(truth):
        ties = (draws[name] == truth[name]).sum(axis=1)
        ranks = (draws[name] < truth[name]).sum(axis=1) + rng.integers(ties + 1)
        uniforms = (ranks + rng.random(len(ranks))) / (NUM_DRAWS + 1)
        for number, law in enumerate(laws):
            own = uniforms[active == number]
            found[law, name, "place"] = stats.kstest(own, "uniform").pvalue
            # Folded ranks show a posterior that is too wide or too narrow.
            found[law, name, "spread"] = stats.kstest(np.abs(2 * own - 1), "uniform").pvalue
    return found


def assert_uniform(found):
    for law in sorted({key[0] for key in found}):
        own = {key[1:]: p for key, p in found.items() if key[0] == law}
        worst = min(own, key=own.get)
        print(f"{law}: the least of {len(own)} p-values is {own[worst]:.4f}, at {worst}")
    assert min(found.values()) > 0.01 / len(found)


@pytest.mark.parametrize("laws", GROUPS, ids=", ".join)
def test_ranks_are_uniform(laws):
    assert_uniform(p_values(laws, 0, num_rows=12, num_data_sets=40, num_warmup=50, thinning=3))


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS)
def test_ranks_are_uniform_over_many_data_sets(law):
    assert_uniform(p_values((law,), 2, num_rows=40, num_data_sets=200, num_warmup=80, thinning=6))
