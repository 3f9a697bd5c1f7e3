import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from jaxcart.ppl.dependence import Form, form_of

Y = np.array([0.0, 1.0, 1.0, 0.0])
INDEX = np.array([0, 0, 3, 2])
take = jax.jit(lambda f, index: f[index])

CASES = {
    Form.GAUSSIAN: {
        "normal": lambda f: dist.Normal(f, 2.0).log_prob(Y),
        "varying coefficient": lambda f: dist.Normal(1 + f * Y, 1 + Y).log_prob(Y),
        "indexed": lambda f: dist.Normal(f[INDEX]).log_prob(Y),
        "masked": lambda f: dist.Normal(f).mask(Y > 0).log_prob(Y),
        "replicated": lambda f: dist.Normal(f).to_event(1).log_prob(np.ones((3, 4))),
        "two sites": lambda f: dist.Normal(f[:2]).log_prob(1.0) + dist.Normal(f[2:]).log_prob(0.0),
        "log-normal": lambda f: dist.LogNormal(f).log_prob(1 + Y),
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
    },
    Form.COUPLED: {
        "centred": lambda f: dist.Normal(f - f.mean()).log_prob(Y),
        "differenced": lambda f: dist.Normal(f[1:] - 0.0 * f[:-1]).log_prob(Y[1:]),
        "correlated": lambda f: dist.MultivariateNormal(f, np.eye(4) + 0.5).log_prob(Y),
        "cumulative": lambda f: dist.Normal(f.cumsum()).log_prob(Y),
        "reversed": lambda f: f * f[::-1],
        "outer": lambda f: f[:, None] * f,
        "one function, two indices": lambda f: take(f, INDEX) * take(f, INDEX[::-1]),
        "indexed by f": lambda f: f[(f > 0).astype(int)] ** 2,
        "softmax": lambda f: jax.nn.log_softmax(f),
        "scanned": lambda f: jax.lax.scan(lambda a, b: (b, (a - b) ** 2), 0.0, f)[1],
    },
}


@pytest.mark.parametrize(
    ("terms", "form"),
    [pytest.param(t, form, id=name) for form in CASES for name, t in CASES[form].items()],
)
def test_the_form_of_a_likelihood_is_read_from_its_code(terms, form):
    assert form_of(lambda f: terms(f).sum(), np.zeros(4, np.float32)) is form
