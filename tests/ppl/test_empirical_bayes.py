import jax
import numpy as np
import optax
import pytest
from numpyro.distributions import constraints
from scipy.optimize import minimize

import jaxcart as jc

Y = jc.signals.on_grid("blocks", 32) + np.random.default_rng(0).standard_normal((2, 32))
INITIAL = {"gamma": 2.0, "g": 1.0, "noise": 2.0}


@jax.jit
def log_evidence(params, y):
    model = jc.DyadicCART(jc.GaltonWatson(params["gamma"]), jc.GPrior(params["g"]))
    return model.posterior(y, params["noise"]).log_evidence


def test_fits_under_vmap_reach_the_optimum_of_a_simplex_search():
    def fit(y):
        above_one = {"gamma": constraints.greater_than(1.0)}
        return jc.maximize_evidence(lambda p: log_evidence(p, y), INITIAL, constraints=above_one)

    def loss(u, y):
        return -float(log_evidence(dict(zip(INITIAL, np.exp(u) + np.eye(3)[0], strict=True)), y))

    fits = jax.jit(jax.vmap(fit))(Y)
    assert fits.converged.all()
    for row, y in enumerate(Y):
        best = minimize(loss, np.array([-1.0, 1.0, 0.5]), (y,), method="Nelder-Mead")
        assert fits.log_evidence[row] == pytest.approx(-best.fun, abs=0.01)
        assert fits.params["noise"][row] == pytest.approx(np.exp(best.x[2]), rel=0.02)


def test_another_optimizer_reports_when_it_stops_short():
    def fit(max_steps):
        return jc.maximize_evidence(
            lambda p: -((p["a"] - 3) ** 2), {"a": 1}, optimizer=optax.sgd(0.02), max_steps=max_steps
        )

    assert not fit(3).converged
    assert fit(500).params["a"] == pytest.approx(3, abs=1e-3)


def test_bad_starts_are_refused():
    with pytest.raises(ValueError, match="initial\\['a'\\]"):
        jc.maximize_evidence(lambda p: p["a"], {"a": -1.0})
    with pytest.raises(ValueError, match="initial lacks"):
        jc.maximize_evidence(lambda p: p["a"], {"a": 1.0}, constraints={"b": constraints.real})
