"""The summed-out form, the Gibbs form and enumeration with quadrature give one posterior."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from scipy import stats
from scipy.special import logsumexp
from tree_terms import SITE, X, assert_mean, components, halves, runs

import jaxcart as jc

PARTITION = jc.Partition(X)
Y = np.array([1.5, -1.0, -0.4, 2.5, 0.3, -0.9, 1.7])
Z = np.array([1.0, 0.5, -1.0, 1.0, 0.0, -0.5, 0.5])
KEY = jax.random.key(0)


def model(summed_out):
    b = numpyro.sample("b", dist.Normal())
    sigma = numpyro.sample("sigma", dist.LogNormal(-0.5, 0.4))
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 0.4))
    split = numpyro.sample("split", dist.Beta(2.0, 2.0))
    term = {"scale": scale, "model": jc.PolynomialTree(jc.GaltonWatson(alpha=split, beta=0.0))}
    if summed_out:
        numpyro.sample("y", jc.TreeRegression(X, PARTITION, b * Z, sigma, **term), obs=Y)
    else:
        f = jc.sample_tree("f", X, PARTITION, **term)
        numpyro.sample("y", dist.Normal(b * Z + f, sigma), obs=Y)


@pytest.fixture(scope="module")
def exact():
    """Posterior means. b is Gaussian given the rest, and the other scalars lie on grids."""
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(20)
    sigma, scale = (a.ravel() for a in np.meshgrid(np.exp(0.4 * nodes - 0.5), np.exp(0.4 * nodes)))
    splits = (np.arange(40) + 0.5) / 40
    by_split = np.exp([[part[0] for part in components(halves(p))] for p in splits]).T
    by_split *= stats.beta.pdf(splits, 2, 2)
    weights, means = [], []
    for (_, basis, _), split_weights in zip(components(halves(0.5)), by_split, strict=True):
        prior = scale[:, None, None] ** 2 * (basis[SITE] @ basis[SITE].T)
        total = prior + np.outer(Z, Z) + sigma[:, None, None] ** 2 * np.eye(7)
        solved = np.linalg.solve(total, Y)
        likelihood = np.exp(-(solved @ Y + np.linalg.slogdet(total)[1]) / 2)
        weights.append(
            likelihood * np.outer(node_weights, node_weights).ravel() * sum(split_weights)
        )
        f = np.einsum("gij,gj->gi", prior, solved)
        variance = np.einsum("gii->gi", prior - prior @ np.linalg.solve(total, prior))
        b, split = solved @ Z, np.average(splits, weights=split_weights) + 0 * sigma
        b_with_f = b[:, None] * f - np.einsum("gij,gj->gi", prior, np.linalg.solve(total, Z))
        means.append(np.column_stack([b, sigma, scale, split, f, variance + f**2, b_with_f]))
    return np.average(np.concatenate(means), axis=0, weights=np.concatenate(weights))


def run(kernel, summed_out):
    mcmc = MCMC(kernel, num_warmup=200, num_samples=2000, progress_bar=False)
    mcmc.run(KEY, summed_out)
    return mcmc.get_samples()


def assert_matches(samples, f, exact):
    scalars = [samples[name] for name in ("b", "sigma", "scale", "split")]
    assert_mean(np.column_stack([*scalars, f, f**2, samples["b"][:, None] * f])[None], exact)


@pytest.fixture(scope="module")
def gibbs_samples():
    return run(jc.TreeGibbs(model), False)


def test_the_summed_out_form_with_conditional_draws(exact):
    samples = run(NUTS(model), True)
    conditional = jc.TreeConditional(model, samples, summed_out=True)
    f = conditional.sample(KEY)
    assert_matches(samples, f, exact)
    np.testing.assert_allclose(conditional.sample(KEY, X[[4, 0]] + 0.01), f[:, [4, 0]], atol=1e-5)


def test_the_gibbs_form(gibbs_samples, exact):
    assert_matches(gibbs_samples, gibbs_samples["f"], exact)


def test_the_gibbs_form_with_grow_and_prune(exact):
    samples = run(jc.TreeGibbs(model, moves="grow_prune", num_tree_steps=8), False)
    assert_matches(samples, samples["f"], exact)


@pytest.mark.slow
def test_both_forms_give_the_same_band(gibbs_samples):
    bands = [jc.TreeConditional(model, gibbs_samples, form).band(x=[-1, 0.5]) for form in (0, 1)]
    np.testing.assert_allclose(bands[0].lower, bands[1].lower, rtol=1e-3)
    np.testing.assert_allclose(bands[0].upper, bands[1].upper, rtol=1e-3)


def dense_log_evidence(y, noise_scale, scale=1.0):
    seen = ~np.isnan(y)
    noise = np.diag(np.broadcast_to(noise_scale, 7)[seen] ** 2)
    terms = [
        log_prior + stats.multivariate_normal.logpdf(y[seen], cov=rows @ rows.T + noise)
        for log_prior, basis, _ in components(runs())
        for rows in [scale * basis[SITE][seen]]
    ]
    return logsumexp(terms)


def test_the_density_and_its_gradient_with_unequal_noise_and_missing_rows():
    y, noise = np.where(np.isin(SITE, [0, 2]), np.nan, Y), 0.3 + np.arange(7) / 10
    value, slope = jax.jit(
        jax.value_and_grad(lambda s: jc.TreeRegression(X, PARTITION, 0.0, s * noise).log_prob(y))
    )(1.0)
    below, at, above = (dense_log_evidence(y, s * noise) for s in (0.999, 1.0, 1.001))
    assert value == pytest.approx(at, abs=1e-4)
    assert slope == pytest.approx((above - below) / 0.002, abs=1e-3)


@pytest.mark.slow
def test_svi_finds_the_mode():
    def noise_only():
        sigma = numpyro.sample("sigma", dist.Exponential())
        numpyro.sample("y", jc.TreeRegression(X, PARTITION, noise_scale=sigma), obs=Y)

    svi = SVI(noise_only, AutoDelta(noise_only), numpyro.optim.Adam(0.05), Trace_ELBO())
    found = svi.run(KEY, 400, progress_bar=False).params["sigma_auto_loc"]
    grid = np.linspace(0.2, 1, 161)
    assert found == pytest.approx(
        grid[np.argmax([dense_log_evidence(Y, s) - s for s in grid])], abs=0.005
    )


@pytest.mark.parametrize(
    ("prior", "expected"), [(jc.IndependentPrior(), -13.088187), (jc.GPrior(8.0), -13.504150)]
)
def test_the_papers_model_as_a_term(prior, expected):
    """The reference values come from listing all 26 trees."""
    x, y = np.arange(8), np.array([0.3, -0.1, 0.2, 2.1, 1.9, 2.4, 2.2, 1.6])
    paper = jc.DyadicCART(jc.GaltonWatson(gamma=2.0), prior)
    law = jc.TreeRegression(x, jc.Partition(x), noise_scale=0.5, model=paper)
    assert law.log_prob(y) == pytest.approx(expected, abs=1e-4)


def test_a_conditional_names_what_it_lacks():
    samples = {name: np.full(3, 0.5) for name in ("b", "sigma", "scale", "split")}
    with pytest.raises(ValueError, match="site must name"):
        jc.TreeConditional(model, samples, True, site="g")
    with pytest.raises(ValueError, match="lacks the site 'f_tree'"):
        jc.TreeConditional(model, samples, False)
    with pytest.raises(ValueError, match="one length"):
        jc.TreeConditional(model, samples | {"b": np.ones(2)}, True)


def test_a_poisson_term_has_the_band_of_its_working_data():
    x = np.arange(40)
    truth, partition = np.where(x > 14, 5.0, 4.0), jc.Partition(x)
    y = np.random.default_rng(0).poisson(np.exp(truth))

    def counts():
        f = jc.sample_tree("f", x, partition, scale=4.0)
        numpyro.sample("y", dist.Poisson(jax.numpy.exp(f)), obs=y)

    def logs():
        law = jc.TreeRegression(x, partition, noise_scale=np.exp(-truth / 2), scale=4.0)
        numpyro.sample("y", law, obs=truth + y / np.exp(truth) - 1)

    mcmc = MCMC(jc.TreeGibbs(counts), num_warmup=50, num_samples=16, progress_bar=False)
    mcmc.run(KEY)
    term = jc.TreeConditional(counts, mcmc.get_samples())
    band, expected = term.band(), jc.TreeConditional(logs, {"unused": np.zeros(1)}).band()
    assert band.contains(truth)
    np.testing.assert_allclose(band.center, expected.center, atol=0.02)  # a row's sd is 0.1
    assert band.width.mean() == pytest.approx(expected.width.mean(), rel=0.1)
    assert term.pooled.band(method="contrast", over=(15, 39), against=(0, 14)).contains(1.0)
    assert term.pooled.slope().band().compare(0.0).max() == 1
    with pytest.raises(ValueError, match="independent Gaussian noise"):
        term.sample(KEY)


def test_the_band_pools_over_grids_and_samples():
    x, z = np.arange(40), np.cos(np.arange(40))
    truth, partition = 2.0 * (x > 14), jc.Partition(x)
    y = truth + z + 0.2 * np.random.default_rng(0).standard_normal(40)

    def steps():
        loc = numpyro.sample("a", dist.Normal()) + z
        term = jc.PolynomialTree(max_degree=0)
        numpyro.sample("y", jc.TreeRegression(x, partition, loc, 0.2, scale=50, model=term), obs=y)

    known, unsure = (jc.TreeConditional(steps, {"a": np.array([-a, a])}) for a in (0.0, 1.0))
    # Under a vague prior, doubt about an intercept passes whole into f.
    np.testing.assert_allclose(unsure.pooled.sd() ** 2, known.pooled.sd() ** 2 + 1, atol=0.01)
    assert known.band().contains(truth)
    assert known.band().width.mean() < 2 * 0.2 * stats.norm.isf(0.025 / 40)  # that of y alone
    assert known.band(x=[80]).width > 2 * known.band(x=[39]).width
    centered = jc.TreeConditional(steps, {"a": np.array([-1.0, 1.0])}, centered=True)
    assert centered.band().contains(truth - truth.mean())
    np.testing.assert_allclose(centered.pooled.sd(), known.pooled.sd(), atol=0.01)
    np.testing.assert_allclose(centered.sample(KEY).mean(axis=1), 0, atol=1e-5)
    draws, sd = unsure.pooled.sample(KEY, 501), unsure.pooled.sd()
    np.testing.assert_array_less(np.abs(draws.mean(0) - unsure.pooled.mean()), 4.5 * sd / 501**0.5)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=4.5 / 1002**0.5)
