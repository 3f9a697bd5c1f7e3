"""What a fit compiles and how much memory it needs. Neither is a time."""

import chex
import jax
import numpy as np
import pytest

import jaxcart as jc
from jaxcart.bands import draws
from jaxcart.engine import solve


def curve(n, num_sites=None):
    rng = np.random.default_rng(n)
    x = rng.random(n) if num_sites is None else rng.integers(num_sites, size=n) / num_sites
    return x, np.sin(6 * x) + rng.normal(size=n)


def test_after_one_small_curve_no_other_compiles(caplog):
    jc.fit(*curve(100)).band()
    with jax.log_compiles():
        for arguments in ((7,), (200,), (1024,), (400, 12)):
            jc.fit(*curve(*arguments)).band()
    assert "Compiling" not in caplog.text


def test_padding_to_the_shared_shape_changes_nothing():
    _, y = curve(50)
    np.testing.assert_allclose(
        jc.fit_grid(y).band().upper, jc.CurveCART().posterior(y).band().upper, atol=1e-3
    )


def test_the_default_curve_keeps_to_its_budget_of_kernels(monkeypatch):
    learn, texts = solve._learn, []

    def recording(*arguments):
        texts.append(learn.lower(*arguments).compile().as_text())
        return learn(*arguments)

    monkeypatch.setattr(solve, "_learn", recording)
    jc.fit(*curve(100))
    assert texts[0].count(" fusion(") < 900  # each takes about 20 ms to compile


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_quantiles_from_batches_are_those_of_all_their_draws(monkeypatch, level):
    post, key = jc.fit(*curve(100)), jax.random.key(3)
    monkeypatch.setattr(draws, "_QUANTILE_VALUES", 100 * 50)
    band = post.pointwise_intervals(level, rng_key=key, num_samples=200)
    every = np.concatenate([post.sample(each, 50) for each in jax.random.split(key, 4)])
    expected = np.quantile(every, [(1 - level) / 2, (1 + level) / 2], axis=0)
    np.testing.assert_allclose([band.lower, band.upper], expected, atol=1e-5)


def test_a_mapped_model_is_traced_once_whatever_its_hyperparameters():
    @jax.jit
    @chex.assert_max_traces(1)
    def means(gamma, batch):
        model = jc.DyadicCART(jc.GaltonWatson(gamma))
        return jax.vmap(lambda y: model.posterior(y, 1.0).mean())(batch)

    batch = np.random.default_rng(0).normal(size=(3, 16))
    loose, tight = means(1.1, batch), means(8.0, batch)
    chex.assert_shape([loose, tight], (3, 16))
    assert np.var(tight) < np.var(loose)
