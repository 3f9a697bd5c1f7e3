"""Each kind of update against importance sampling from a prior written out in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC
from scipy import stats
from scipy.special import softmax
from tree_terms import SITE, X, assert_mean, num_leaves, prior_draws, runs

import jaxcart as jc
from jaxcart.ppl import density as likelihood
from jaxcart.ppl import packing, tied
from jaxcart.ppl.dependence import Form

pytestmark = pytest.mark.thorough

PARTITION = jc.Partition(X)
Y = np.array([1.5, -1.0, -0.4, 2.5, 0.3, -0.9, -2.0])
COVARIANCE = 0.8 * 0.6 ** np.abs(np.subtract.outer(X, X)) + 0.2 * np.eye(7)


def check(log_likelihood, exact_log_likelihood, **options):
    def model():
        numpyro.factor("y", log_likelihood(jc.sample_tree("f", X, PARTITION)).sum())

    check_model(model, exact_log_likelihood, **options)


def check_model(model, exact_log_likelihood, num_samples=4000, **options):
    kernel = jc.TreeGibbs(model, **options)
    mcmc = MCMC(kernel, num_warmup=200, num_samples=num_samples, progress_bar=False)
    mcmc.run(jax.random.key(0), extra_fields=("tree_accept_prob",))
    samples = mcmc.get_samples(group_by_chain=True)

    f, leaves = prior_draws(np.random.default_rng(0), runs(), 400_000)
    weights = softmax(exact_log_likelihood(f[:, SITE]))
    for draws, values in (
        (samples["f"], f[:, SITE]),
        (samples["f"] ** 2, f[:, SITE] ** 2),
        (num_leaves(samples["f_tree"]), leaves),
    ):
        mean = weights @ values
        assert_mean(draws, mean, np.sqrt(weights**2 @ (values - mean) ** 2))
    return mcmc.get_extra_fields()["tree_accept_prob"].mean()


def test_outliers_are_sampled_exactly_even_if_the_quadrature_is_wrong(monkeypatch):
    monkeypatch.setattr(likelihood, "_QUADRATURE", ([0.0], [1.2]))
    check(
        lambda f: dist.StudentT(2.0, f, 0.5).log_prob(Y),
        lambda f: stats.t.logpdf(Y, 2, f, 0.5).sum(axis=1),
    )


def test_heavy_tailed_observations_are_drawn_exactly_given_their_precisions():
    y = np.where(Y < -1.5, np.nan, Y)

    def model():
        f = jc.sample_tree("f", X, PARTITION)
        numpyro.sample("first", dist.Cauchy(f[:2], 0.5).to_event(1), obs=y[:2])
        with numpyro.plate("rows", 5), numpyro.handlers.mask(mask=~np.isnan(y[2:])):
            numpyro.sample("rest", dist.StudentT(2.0, 0.0, 0.5), obs=y[2:] - f[2:])

    freedom = np.array([1, 1, 2, 2, 2, 2, 2])
    accepted = check_model(model, lambda f: np.nansum(stats.t.logpdf(y, freedom, f, 0.5), axis=1))
    assert accepted > 0.999


def test_a_misplaced_jump_is_put_right_under_heavy_tails():
    x = np.arange(60)
    y, partition = 10.0 * (x >= 30) + np.random.default_rng(0).normal(size=60), jc.Partition(x)

    def model():
        f = jc.sample_tree("f", x, partition, scale=10.0, model=jc.PolynomialTree(max_degree=0))
        numpyro.sample("y", dist.StudentT(4.0, f, 1.0), obs=y)

    start = packing.pack(packing.Cells.from_starts(x == 28), (10.0 * (x >= 28),))
    mcmc = MCMC(jc.TreeGibbs(model), num_warmup=0, num_samples=40, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params={"f_tree": start})
    np.testing.assert_allclose(mcmc.get_samples()["f"][-10:, 28:31].mean(0), [0, 0, 10], atol=2)


def test_a_tall_narrow_dip_is_not_left_as_outliers():
    x = np.arange(64)
    f, partition = np.where((x == 40) | (x == 41), -3.0, 0.0), jc.Partition(x)
    y = f + 0.02 * np.random.default_rng(0).standard_t(4, 64)

    def model():
        f = jc.sample_tree("f", x, partition, scale=3.0, model=jc.PolynomialTree(max_degree=0))
        numpyro.sample("y", dist.StudentT(4.0, f, 0.02), obs=y)

    def dip(key):
        mcmc = MCMC(jc.TreeGibbs(model), num_warmup=50, num_samples=5, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()["f"][-1, 40]

    assert jax.lax.map(dip, jax.random.split(jax.random.key(0), 20)).max() < -2.5


def correlated(f):
    return dist.MultivariateNormal(f, COVARIANCE).log_prob(Y)


def exact_correlated(f):
    return stats.multivariate_normal.logpdf(Y - f, cov=COVARIANCE)


def test_correlated_noise_even_if_large_subtrees_cannot_move(monkeypatch):
    monkeypatch.setattr(tied, "_MOST_COEFFICIENTS", 4)
    check(correlated, exact_correlated, num_samples=2000)


def test_a_long_series_with_correlated_noise_mixes():
    x = np.arange(128)
    y = 4.0 * (x > 50) + jc.Autoregressive(0.8)(jax.random.key(0), (128,))
    partition = jc.Partition(x)

    def model():
        noise = y - jc.sample_tree("f", x, partition, scale=3.0)
        numpyro.sample("first", dist.Normal(), obs=noise[0])
        numpyro.sample("rest", dist.Normal(0.8 * noise[:-1], 0.6), obs=noise[1:])

    mcmc = MCMC(jc.TreeGibbs(model), num_warmup=100, num_samples=500, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert effective_sample_size(np.asarray(mcmc.get_samples(True)["f"], float)).min() > 50


def test_a_centred_term():
    check(
        lambda f: dist.Normal(f - f.mean()).log_prob(Y),
        lambda f: stats.norm.logpdf(Y, f - f.mean(axis=1, keepdims=True)).sum(axis=1),
    )


def test_correlated_noise_with_heavy_tails_gets_a_slower_update_that_is_right():
    with pytest.warns(UserWarning, match="mixes slowly"):
        check(
            lambda f: dist.MultivariateStudentT(4, f, np.linalg.cholesky(COVARIANCE)).log_prob(Y),
            lambda f: stats.multivariate_t.logpdf(Y - f, shape=COVARIANCE, df=4),
            num_samples=2000,
        )


@pytest.mark.parametrize("form", [Form.GAUSSIAN, Form.SEPARABLE, Form.TIED], ids=lambda f: f.name)
def test_a_misread_model_is_still_sampled_exactly(monkeypatch, form):
    def log_likelihood(f):
        """No stand-in has lighter tails, or the Monte Carlo error would not be finite."""
        steps = (f[..., :-1] - f[..., 1:]) ** 2
        return -((Y - f) ** 2).sum(-1) / 4 - (steps / 8 + steps**2 / 40).sum(-1)

    monkeypatch.setattr(likelihood, "form_of", lambda *_: form)
    check(log_likelihood, log_likelihood, num_samples=12_000)


@pytest.mark.parametrize(("tie", "is_confirmed"), [(0.0, True), (0.01, False)])
def test_blocks_that_feel_each_other_are_never_accepted_apart(tie, is_confirmed):
    density = likelihood.Density(lambda f: tie * f[0] * f[1] - (f**2).sum(), Form.SEPARABLE)
    ends, moved = jnp.array([[1.0, 1.0], [0.0, 0.0]]), jnp.array([True, False])
    confirmed = density.confirms(jax.random.key(0), ends, moved, jnp.zeros(2), False)
    assert confirmed == is_confirmed  # the true change is above the estimate in both


def test_a_gradient_that_is_wrong_only_steers():
    damped = jax.custom_jvp(lambda f: f)
    damped.defjvps(lambda tangent, *_: tangent / 10)
    check(
        lambda f: dist.Normal(damped(f)).log_prob(Y),
        lambda f: stats.norm.logpdf(Y, f).sum(axis=1),
        num_samples=12_000,
    )


def test_gradients_that_are_nan_in_a_branch_not_taken():
    y = np.where(Y < -1.5, np.nan, Y)
    check(
        lambda f: jnp.where(np.isnan(y), 0, -((y - jnp.sqrt(jnp.maximum(f, 0))) ** 2)),
        lambda f: -np.nansum((y - np.sqrt(np.maximum(f, 0))) ** 2, axis=1),
    )


def test_a_while_loop_in_forward_mode():
    def doubled(f):
        return jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, 2 * s[1]), (0, f))[1]

    with pytest.warns(UserWarning, match="mixes slowly"):
        check(
            lambda f: dist.Normal(doubled(f), 2.0).log_prob(Y),
            lambda f: stats.norm.logpdf(Y, 2 * f, 2).sum(axis=1),
            num_samples=2000,
            forward_mode_differentiation=True,
        )


@pytest.mark.slow
def test_quadratic_factors_that_are_flat_linear_or_convex_at_some_rows():
    slope = np.array([0.7, 0, 1, 0.5, 0.3, 0, 0])
    precision = np.array([0, 0, 1, 1, -0.1, 0, 1])
    check(
        lambda f: slope * f - precision * f**2 / 2,
        lambda f: f @ slope - f**2 @ precision / 2,
    )
