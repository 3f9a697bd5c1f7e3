import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxcart.ppl.dependence import Form, form_of

Y = np.array([0.0, 1.0, 1.0, 0.0])
INDEX = np.array([0, 0, 3, 2])
take = jax.jit(lambda f, index: f[index])
damped = jax.custom_jvp(lambda f: f)
damped.defjvps(lambda tangent, *_: tangent / 10)


def spread(f, shape):
    return (f[None, :, None] + np.zeros(shape)).ravel()


def stored(f):
    reference = jax.new_ref(jnp.zeros(4))
    reference[...] = f.cumsum()
    return reference[...]


CASES = {
    Form.GAUSSIAN: {
        "normal": lambda f: dist.Normal(f, 2.0).log_prob(Y),
        "varying coefficient": lambda f: dist.Normal(1 + f * Y, 1 + Y).log_prob(Y),
        "indexed": lambda f: dist.Normal(f[INDEX]).log_prob(Y),
        "masked": lambda f: dist.Normal(f).mask(Y > 0).log_prob(Y),
        "replicated": lambda f: dist.Normal(f).to_event(1).log_prob(np.ones((3, 4))),
        "two sites": lambda f: dist.Normal(f[:2]).log_prob(1.0) + dist.Normal(f[2:]).log_prob(0.0),
        "log-normal": lambda f: dist.LogNormal(f).log_prob(1 + Y),
        "one index twice": lambda f: (f[INDEX] - Y) * (f[INDEX.copy()] - Y),
        "checkpointed": jax.checkpoint(lambda f: dist.Normal(f).log_prob(Y)),
    },
    Form.SEPARABLE: {
        "poisson": lambda f: dist.Poisson(jnp.exp(f[INDEX])).log_prob(Y),
        "negative binomial": lambda f: dist.NegativeBinomial2(jnp.exp(f), 3.0).log_prob(Y),
        "bernoulli": lambda f: dist.Bernoulli(logits=f).log_prob(Y),
        "probit": lambda f: dist.Bernoulli(jax.scipy.special.ndtr(f)).log_prob(Y),
        "binomial": lambda f: dist.Binomial(3, logits=f).log_prob(Y),
        "student": lambda f: dist.StudentT(4.0, f).log_prob(Y),
        "laplace": lambda f: dist.Laplace(f).log_prob(Y),
        "gamma": lambda f: dist.Gamma(2.0, jnp.exp(-f)).log_prob(1 + Y),
        "log noise": lambda f: dist.Normal(0, jnp.exp(f)).log_prob(Y),
        "softplus": lambda f: dist.Normal(jax.nn.softplus(f)).log_prob(Y),
        "clipped": lambda f: dist.Normal(jnp.clip(f, -50, 50)).log_prob(Y),
        "squared": lambda f: dist.Normal(f * f).log_prob(Y),
        "beta": lambda f: dist.BetaProportion(jax.nn.sigmoid(f), 3.0).log_prob(0.2 + Y / 2),
        "ordered": lambda f: dist.OrderedLogistic(f, jnp.array([-1.0, 1.0])).log_prob(INDEX // 2),
        "mixture": lambda f: jax.nn.logsumexp(-((f[:, None] - jnp.arange(4)) ** 2), axis=1),
        "a gradient of its own": lambda f: dist.Normal(damped(f)).log_prob(Y),
    },
    Form.TIED: {
        "centred": lambda f: dist.Normal(f - f.mean()).log_prob(Y),
        "differenced": lambda f: dist.Normal(f[1:] - 0.0 * f[:-1]).log_prob(Y[1:]),
        "correlated": lambda f: dist.MultivariateNormal(f, np.eye(4) + 0.5).log_prob(Y),
        "cumulative": lambda f: dist.Normal(f.cumsum()).log_prob(Y),
        "reversed": lambda f: f * f[::-1],
        "outer": lambda f: f[:, None] * f,
        "one function, two indices": lambda f: take(f, INDEX) * take(f, INDEX[::-1]),
        "scanned": lambda f: jax.lax.scan(lambda a, b: (b, (a - b) ** 2), 0.0, f)[1],
        "observed": lambda f: dist.Normal(f[:-1] / 2, validate_args=True).log_prob(f[1:] - Y[1:]),
        "solved": lambda f: f * jnp.linalg.solve(np.eye(4) + 0.5, f),
        "ravelled": lambda f: spread(f, (2, 4, 1)) * spread(f, (1, 4, 2)),
        "summed down": lambda f: (f[:, None] * np.ones((4, 4))).sum(0) ** 2,
    },
    Form.COUPLED: {
        "indexed by f": lambda f: f[(f > 0).astype(int)] ** 2,
        "softmax": lambda f: jax.nn.log_softmax(f),
        "heavy steps": lambda f: dist.StudentT(4.0).log_prob(jnp.diff(f)),
        "squared again and again": lambda f: jax.lax.scan(lambda a, b: (a * b, a), 1.0, f)[1],
        "through a reference": lambda f: f**2 + stored(f) ** 2,
    },
}


@pytest.mark.parametrize(
    ("terms", "form"),
    [pytest.param(t, form, id=name) for form in CASES for name, t in CASES[form].items()],
)
def test_the_form_of_a_likelihood_is_read_from_its_code(terms, form):
    assert form_of(lambda f: terms(f).sum(), np.zeros(4, np.float32)) is form
