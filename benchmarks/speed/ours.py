"""Each public feature, on a small and a large input. The cases are as in ``peers``."""

import io

import data
import jax
import jax.numpy as jnp
import numpy as np

import jaxcart as jc


def counted(units, call):
    def run():
        jax.block_until_ready(call())
        return units

    return run


def key():
    return jax.random.key(0)


def fit_and_band(n):
    x, y = data.curve(n)
    return lambda: jc.fit(x, y).band()


def fit_messy(n):
    """Unsorted, with ties, blanks and outliers."""
    (x, y), rng = data.curve(n), np.random.default_rng(1)
    rows = rng.integers(0, n, n)
    y = np.where(rng.random(n) < 0.02, np.nan, y[rows] + rng.standard_t(3, n))
    return lambda: jc.fit(x[rows], y).band()


def fit_counts(n):
    x, y = data.curve(n)
    counts = np.random.default_rng(1).poisson(np.exp(y / 5))
    return lambda: jc.fit(x, counts, likelihood="poisson").band()


def fit_binary(n):
    x, y = data.curve(n)
    return lambda: jc.fit(x, y > 2, likelihood="bernoulli").band()


def predict(n):
    fit, new = jc.fit(*data.curve(n)), np.random.default_rng(1).random(n)
    return lambda: fit.band(x=new)


def fit_and_changes(n):
    x, y = data.curve(n)
    return lambda: jc.fit(x, y).changes()


def fit_and_slope(n):
    x, y = data.curve(n)
    return lambda: jc.fit(x, y).slope().band()


def fits_and_difference(n):
    x, y = data.curve(2 * n)
    return lambda: (jc.fit(x[::2], y[::2]) - jc.fit(x[1::2], y[1::2])).band()


def fit_and_prediction(n):
    x, y = data.curve(n)
    return lambda: jc.fit(x, y).predictive_intervals()


def fit_draws(n):
    fit, count = jc.fit(*data.curve(n)), 2**21 // n
    return counted(count, lambda: fit.sample(key(), count))


def plot(n):
    import matplotlib.pyplot as plt

    band = jc.fit(*data.curve(n)).band()

    def draw():
        band.plot().figure.savefig(io.BytesIO())
        plt.close()

    return draw


def study(num_replicates):
    options = {"n": 1024, "num_replicates": num_replicates, "progress": False}
    return lambda: jc.coverage_study(key(), "heavisine", **options)


def _exact(model, n):
    y = jnp.asarray(data.curve(n)[1])

    @jax.jit
    def evidence_and_mean(model, y):
        posterior = model.posterior(y, 1.0)
        return posterior.log_evidence, posterior.mean()

    return lambda: evidence_and_mean(model, y)


def dyadic(n):
    return _exact(jc.DyadicCART(), n)


def dyadic_g_prior(n):
    return _exact(jc.DyadicCART(coefficient_prior=jc.GPrior()), n)


def dyadic_conditionally_uniform(n):
    return _exact(jc.DyadicCART(jc.ConditionallyUniform(rate=2.0)), n)


def dyadic_laplace(n):
    return _exact(jc.DyadicCART(coefficient_prior=jc.LaplacePrior()), n)


def dyadic_flat(n):
    return _exact(jc.DyadicCART(jc.Flat()), n)


def dyadic_spike_and_slab(n):
    return _exact(jc.DyadicCART(jc.SpikeAndSlab()), n)


def dyadic_daubechies(n):
    return _exact(jc.DyadicCART(basis=jc.Daubechies()), n)


def dyadic_gradient(n):
    y, model = jnp.asarray(data.curve(n)[1]), jc.DyadicCART()
    evidence = jax.jit(jax.value_and_grad(lambda m, s, y: m.posterior(y, s).log_evidence, (0, 1)))
    return lambda: evidence(model, 1.0, y)


def dyadic_draws(n):
    posterior, count = jc.DyadicCART().posterior(data.curve(n)[1], 1.0), 2**21 // n
    return counted(count, lambda: posterior.sample(key(), count))


def named_sets(n):
    posterior = jc.DyadicCART().posterior(data.curve(n)[1], 1.0)
    methods = "sup_norm", "studentised", "adaptive", "intersection", "primitive", "cell_averages"
    return lambda: [posterior.band(method=method).width for method in methods]


def grow_prune_steps(n):
    from jaxcart.kernels import grow_prune, moves

    model, shape = jc.DyadicCART(), (128, 2000)

    @jax.jit
    def chains(y):
        posterior = model.posterior(y, 1.0)
        prior_odds, _ = model.tree_prior.log_weights(model.depth(n))
        target = moves.FactorisedTarget(prior_odds + posterior.given_tree.gains())

        def advance(state, key):
            return grow_prune.step(key, state, target)[0], None

        def chain(keys):
            return jax.lax.scan(advance, moves.init(posterior.median_tree()), keys)[0].num_leaves

        return jax.vmap(chain)(jax.random.split(key(), shape))

    y = jnp.asarray(data.curve(n)[1])
    return counted(shape[0] * shape[1], lambda: chains(y))


def dyadic_chains(n):
    y = data.curve(n)[1]
    return lambda: jc.DyadicMCMC().posterior(y, 1.0, rng_key=key()).mean()


def jumps(n):
    x, y = data.curve(n)
    return lambda: jc.fit(x, y, model=jc.NonDyadicCART()).jumps()


def image(side):
    y = data.image(side)
    return lambda: jc.fit_grid(y).band()


def tensor(side):
    y, model = jnp.asarray(data.image(side)), jc.TensorCART()
    return lambda: model.posterior(y, 1.0).mean()


def axis(side):
    y, model = jnp.asarray(data.image(side)), jc.AxisCART()
    return lambda: model.posterior(y, 1.0).mean()


def scattered(n):
    x, y = data.table(n, 2)
    return lambda: jc.fit(x, y).band()


def table(n):
    x, y = data.table(n)
    return lambda: jc.fit(x, y).mean()


def table_proposals(n, depth=None):
    """Metropolis-Hastings proposals in 8 chains. A step of bartz with one tree makes one."""
    from jaxcart.data.columns import read_covariates
    from jaxcart.designs.binning import Binning
    from jaxcart.kernels import rule_moves, rule_start

    x, y = data.table(n)
    binning = Binning.of(columns := read_covariates(x))
    rows = binning.bins(columns), (y - y.mean()) / y.std(), np.full(n, y.var() / 2)
    target = jc.TableCART(max_depth=depth).target(binning.space, *rows)

    @jax.jit
    def advance(states, target):
        def step(state, key):
            state, info = rule_moves.step(key, state, target)
            return state, info.num_proposed

        keys = jax.random.split(key(), (8, 10))
        return jax.vmap(lambda state, keys: jax.lax.scan(step, state, keys))(states, keys)

    states = jax.vmap(rule_start.init, (0, None))(jax.random.split(key(), 8), target)
    states, _ = advance(states, target)
    return lambda: int(advance(states, target)[1].sum())


def shallow_table_proposals(n):
    return table_proposals(n, depth=5)  # as deep as the trees of bartz by default


def _numpyro(n, kernel, observe):
    import numpyro

    x, y = data.curve(n)
    partition = jc.Partition(x)

    def model():
        sigma = numpyro.sample("sigma", numpyro.distributions.HalfNormal(3.0))
        numpyro.sample("y", observe(x, partition, sigma), obs=y)

    @jax.jit
    def run(rng_key):
        mcmc = numpyro.infer.MCMC(
            kernel(model), num_warmup=250, num_samples=250, progress_bar=False
        )
        mcmc.run(rng_key)
        return mcmc.get_samples()["sigma"]

    return counted(500, lambda: run(key()))


def tree_gibbs(n):
    from numpyro.distributions import Normal

    def observe(x, partition, sigma):
        return Normal(jc.sample_tree("f", x, partition, scale=3.0), sigma)

    return _numpyro(n, jc.TreeGibbs, observe)


def tree_regression(n):
    from numpyro.infer import NUTS

    def observe(x, partition, sigma):
        return jc.TreeRegression(x, partition, noise_scale=sigma, scale=3.0)

    return _numpyro(n, NUTS, observe)


def conditional_band(n):
    import numpyro

    x, y = data.curve(n)
    partition, samples = jc.Partition(x), {"sigma": np.linspace(0.95, 1.05, 128)}

    def model():
        sigma = numpyro.sample("sigma", numpyro.distributions.HalfNormal(3.0))
        numpyro.sample("y", jc.TreeRegression(x, partition, noise_scale=sigma, scale=3.0), obs=y)

    return lambda: jc.TreeConditional(model, samples).band()


def empirical_bayes(n):
    @jax.jit
    def best(y):
        def log_evidence(params):
            return jc.DyadicCART().posterior(y, params["noise"]).log_evidence

        return jc.maximize_evidence(log_evidence, {"noise": 2.0})

    y = jnp.asarray(data.curve(n)[1])
    return lambda: best(y)


CASES = {
    fit_and_band: [1024, 2**14, 2**17, 2**20],
    fit_messy: [1000, 100_000],
    fit_counts: [1000, 100_000],
    fit_binary: [1000, 100_000],
    predict: [1000, 100_000],
    fit_and_changes: [2000, 100_000],
    fit_and_slope: [1000, 100_000],
    fits_and_difference: [1000, 100_000],
    fit_and_prediction: [1000, 100_000],
    fit_draws: [1024, 16_384],
    plot: [1000, 100_000],
    study: [10_000, 100_000],
    dyadic: [1024, 2**17, 2**20],
    dyadic_gradient: [1024, 2**20],
    dyadic_g_prior: [1024, 2**20],
    dyadic_conditionally_uniform: [1024, 16_384],
    dyadic_laplace: [1024, 2**20],
    dyadic_flat: [1024, 2**20],
    dyadic_spike_and_slab: [1024, 2**20],
    dyadic_daubechies: [1024, 2**20],
    dyadic_draws: [1024, 16_384],
    named_sets: [1024, 16_384],
    grow_prune_steps: [1024, 16_384],
    dyadic_chains: [256, 4096],
    jumps: [1024, 8192, 16_384],
    image: [64, 160, 506],
    tensor: [160, 506],
    axis: [160, 506],
    scattered: [200, 10_000],
    table: [500, 10_000],
    table_proposals: [100_000],
    shallow_table_proposals: [100_000],
    tree_gibbs: [128, 1024],
    tree_regression: [128, 1024],
    conditional_band: [128, 1024],
    empirical_bayes: [1024, 2**17],
}
