import jax
import jax.numpy as jnp
import numpy as np
import pytest
from plain_model import study
from scipy import stats

import jaxcart as jc

KEYS = jax.random.split(jax.random.key(0), 200)


@jax.jit
def draws(family, *x):
    return jax.lax.map(lambda key: family.draw(key, *x), KEYS)


@pytest.mark.parametrize(
    ("families", "shape"), [(jc.families.curves, (1024,)), (jc.families.surfaces, (32, 32))]
)
def test_draws_have_the_stated_mean_and_sd(families, shape):
    x = (np.indices(shape) + 0.5) / shape[0]
    for family in families(sd=(1, 100), mean=(-5, 3)).values():
        found = np.asarray(draws(family, *x), float).reshape(len(KEYS), -1)
        varied = found[found.std(1) > 0]
        assert len(varied) == len(found)
        assert stats.kstest(np.log10(found.std(1)), stats.uniform(0, 2).cdf).pvalue > 1e-3
        assert stats.kstest(found.mean(1), stats.uniform(-5, 8).cdf).pvalue > 1e-3


def test_a_truth_does_not_depend_on_where_it_is_asked():
    x = np.linspace(0, 1, 1024)
    for family in jc.families.curves().values():
        np.testing.assert_allclose(draws(family, x)[:, ::-1], draws(family, x[::-1]), atol=1e-3)


def test_each_replicate_has_a_truth_of_its_own():
    family = jc.Family(lambda key, t: jnp.sin(9 * t + 7 * jax.random.uniform(key)), mean=(-1, 1))

    def below_zero(post):
        return jc.Band(post.mean() - 99, post.mean(), 0 * post.mean(), None, "", None)

    found = study(family, signal_sd=1e-3, bands=below_zero, num_replicates=1000)
    assert found.coverage == pytest.approx(0.5, abs=4 * np.sqrt(0.25 / 1000))


def test_a_bad_range_is_refused():
    with pytest.raises(ValueError, match="sd must be"):
        jc.families.curves(sd=(2, 1))
