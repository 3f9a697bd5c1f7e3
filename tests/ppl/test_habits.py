"""What users of NumPyro expect of any kernel, and the misuses that must not pass in silence."""

import os
import pickle
import subprocess
import sys

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, log_likelihood
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from scipy import stats

import jaxcart as jc

pytestmark = pytest.mark.thorough

X = np.random.default_rng(0).permutation(20) / 20
Y = 2 * (X > 0.38) + 0.2 * np.random.default_rng(1).standard_normal(20)
PARTITION = jc.Partition(X)
STEPS = jc.PolynomialTree(max_degree=0)
KEY = jax.random.key(0)


def model(x, y=None, partition=PARTITION):
    # An array bound makes the support dynamic, which NumPyro's own Gibbs refuses.
    sigma = numpyro.sample("sigma", dist.Uniform(jnp.array(0.05), 2.0))
    f = jc.sample_tree("f", x, partition, scale=2.0, model=STEPS)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(f, sigma), obs=y)


def chains(**options):
    options = {"num_warmup": 100, "num_samples": 100, "progress_bar": False} | options
    return MCMC(jc.TreeGibbs(model), **options)


def assert_finds_the_step(f):
    np.testing.assert_allclose(f.mean(axis=-2) - 2 * (X > 0.38), 0, atol=0.4)


@pytest.fixture(scope="module")
def fitted():
    mcmc = chains(num_chains=2, chain_method="vectorized", thinning=2)
    mcmc.progress_bar = True  # NumPyro turns it off under CI
    mcmc.run(KEY, X, Y, extra_fields=("num_steps", "adapt_state.step_size", "tree_accept_prob"))
    return mcmc


def test_vectorized_chains_with_thinning(fitted):
    f = fitted.get_samples(group_by_chain=True)["f"]
    assert f.shape == (2, 50, 20)
    assert not np.allclose(f[0], f[1])
    assert_finds_the_step(f)
    assert (fitted.get_extra_fields()["tree_accept_prob"] == 1).all()


def test_the_summary_leaves_the_tree_out(fitted, capsys):
    fitted.print_summary()
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip()]
    assert [line[0] for line in lines] == ["mean", "f_level", "sigma", "Number"]


def test_arviz_reads_a_run(fitted):
    data = arviz.from_numpyro(fitted, log_likelihood=True)
    assert data.posterior["f"].shape == data.log_likelihood["y"].shape == (2, 50, 20)
    assert data.sample_stats["diverging"].shape == (2, 50)


@pytest.mark.parametrize("rows", [[3], [5, 1, 1, 7], np.arange(20)[::-1]])
def test_predictions_are_the_fitted_values(fitted, rows):
    samples, new = fitted.get_samples(), X[rows] + 0.02
    expected = np.asarray(samples["f"])[:, rows]
    np.testing.assert_allclose(Predictive(model, samples)(KEY, new)["f"], expected, atol=1e-6)


def test_the_log_likelihood_of_new_rows_does_not_reuse_the_stored_f(fitted):
    samples = fitted.get_samples()
    expected = stats.norm.logpdf(Y, samples["f"], samples["sigma"][:, None])[:, ::-1]
    found = log_likelihood(model, samples, X[::-1], Y[::-1])["y"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_f_can_be_substituted_to_simulate_data():
    sites = handlers.trace(handlers.seed(handlers.substitute(model, {"f": Y}), 0)).get_trace(X)
    np.testing.assert_allclose(sites["y"]["fn"].mean, Y)


def test_f_can_be_substituted_beside_samples(fitted):
    without = handlers.substitute(model, {"f": jnp.zeros(20)})
    samples = fitted.get_samples()
    scores = Predictive(without, samples)(KEY, X)["y"] / samples["sigma"][:, None]
    assert stats.kstest(np.ravel(scores), "norm").pvalue > 1e-3


def test_the_potential_energy_is_that_of_the_draw():
    def fixed_noise():
        f = jc.sample_tree("f", X, PARTITION, scale=2.0, model=STEPS)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=Y)

    kernel = jc.TreeGibbs(fixed_noise, find_heuristic_step_size=True)
    options = {"num_chains": 2, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(kernel, num_warmup=40, num_samples=10, **options)
    mcmc.run(KEY, extra_fields=("potential_energy",))
    trees = mcmc.get_samples()["f_tree"]
    expected = jax.vmap(lambda tree: -log_density(fixed_noise, (), {}, {"f_tree": tree})[0])(trees)
    np.testing.assert_allclose(mcmc.get_extra_fields()["potential_energy"], expected, atol=1e-3)


def test_scale_is_the_prior_sd_of_f():
    f = np.asarray(Predictive(model, num_samples=4000)(KEY, X[:5])["f"])
    np.testing.assert_allclose(f.std(axis=0), 2, rtol=4.5 / np.sqrt(2 * 4000))


def test_sequential_chains_continue_after_warmup_and_pickling():
    mcmc = chains(num_chains=2, chain_method="sequential", jit_model_args=True)
    mcmc.warmup(KEY, X, Y, PARTITION, init_params={"sigma": jnp.zeros(2)})
    mcmc = pickle.loads(pickle.dumps(mcmc))
    runs = []
    for seed, y in ((1, Y), (1, Y), (2, Y), (1, -Y)):
        mcmc.run(jax.random.key(seed), X, y, PARTITION)
        runs.append(mcmc.get_samples()["f"])
    np.testing.assert_array_equal(runs[0], runs[1])
    assert (runs[0] != runs[2]).all()
    assert_finds_the_step(runs[0])
    assert_finds_the_step(-runs[3])


def test_a_whole_run_under_vmap_over_data_sets():
    def run(y):
        mcmc = chains()
        mcmc.run(KEY, X, y)
        return mcmc.get_samples()["f"]

    f = jax.jit(jax.vmap(run))(np.stack([Y, -Y]))
    assert_finds_the_step(f * np.array([1, -1])[:, None, None])


@pytest.mark.slow
def test_parallel_chains():
    script = (
        "import test_habits as t; mcmc = t.chains(num_chains=2, progress_bar=True);"
        "assert mcmc.chain_method == 'parallel'; mcmc.run(t.KEY, t.X, t.Y);"
        "t.assert_finds_the_step(mcmc.get_samples(group_by_chain=True)['f'])"
    )
    oracles = os.path.join(os.path.dirname(__file__), "../oracles")
    devices = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": oracles}
    subprocess.run(
        [sys.executable, "-c", script], cwd=os.path.dirname(__file__), env=devices, check=True
    )


def test_other_samplers_refuse_a_tree_site():
    with pytest.raises(RuntimeError, match="TreeGibbs"):
        MCMC(NUTS(model), num_warmup=1, num_samples=1).run(KEY, X, Y)
    with pytest.raises(RuntimeError, match="TreeGibbs"):
        SVI(model, AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO()).init(KEY, X, Y)


@pytest.mark.parametrize(
    "term",
    [
        lambda: jc.sample_tree("f", X, PARTITION),
        lambda: numpyro.sample("y", jc.TreeRegression(X, PARTITION), obs=Y),
    ],
)
@pytest.mark.parametrize(
    ("handler", "message"),
    [
        (lambda: numpyro.plate("rows", 20), "a plate"),
        (lambda: handlers.mask(mask=X > 0.5), "a mask"),
        (lambda: handlers.scale(scale=1 + X), "a scale"),
    ],
)
def test_handlers_that_act_on_rows_are_refused(term, handler, message):
    with pytest.raises(ValueError, match=message), handler():
        term()


def test_obs_mask_is_refused():
    def masked():
        numpyro.sample("y", jc.TreeRegression(X, PARTITION), obs=Y, obs_mask=X > 0.5)

    with pytest.raises(ValueError, match="NaN"):
        log_density(masked, (), {}, {})


def test_predicting_with_another_partition_is_refused(fitted):
    with pytest.raises(ValueError, match="partition that was fitted"):
        Predictive(model, fitted.get_samples())(KEY, X[:7], partition=jc.Partition(X[:7]))


def subsampled():
    f = jc.sample_tree("f", X, PARTITION, scale=2.0, model=STEPS)
    with numpyro.plate("rows", 20, subsample_size=5) as rows:
        numpyro.sample("y", dist.Normal(f[rows]), obs=Y[rows])


def with_a_coin():
    model(X, Y)
    numpyro.sample("coin", dist.Bernoulli(0.5))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: numpyro.sample("a", dist.Normal()), "no latent tree"),
        (subsampled, "subsample_size"),
        (with_a_coin, "discrete sites"),
        (handlers.scale(lambda: model(X, Y), 2.0), "under a mask, a scale"),
        (handlers.mask(lambda: model(X, Y), False), "under a mask, a scale"),
    ],
)
def test_models_that_the_kernel_cannot_sample_are_refused(misuse, message):
    with pytest.raises(ValueError, match=message):
        jc.TreeGibbs(misuse).init(KEY, 10)
