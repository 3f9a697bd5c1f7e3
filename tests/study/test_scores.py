import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from plain_model import study
from scipy import special, stats

import jaxcart as jc
from jaxcart.study import laws


def assert_binomial(share, expected, count):
    assert abs(share - expected) < 4 * np.sqrt(expected * (1 - expected) / count)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n": (4, 4), "truth": lambda s, t: s * t},
        {"n": None, "design": np.linspace(1, 0, 16) ** 2},
        {"design": "uneven", "truth": jnp.sin},
    ],
)
def test_scores_match_their_closed_forms(options):
    result = study(num_replicates=4000, noise_scale=2.0, level=0.8, **options)
    assert_binomial(result.coverage, 0.8, 4000)
    np.testing.assert_allclose(result.width, 4 * stats.norm.ppf((1 + 0.8 ** (1 / 16)) / 2), 1e-5)
    mean_of_chi = np.sqrt(2) * special.gamma(8.5) / special.gamma(8)
    assert abs(result.rmse - 2 * mean_of_chi / 4) < 4 * result.replicates.rmse.sem()
    (row,) = result.table.itertuples()
    hits = round(4000 * row.coverage)
    np.testing.assert_allclose(row.coverage_low, stats.beta.ppf(0.025, hits, 4001 - hits))


def test_noise_that_varies_is_told_to_the_model_as_weights():
    result = study(num_replicates=4000, noise_scale=lambda x: 1 + 9 * x)
    assert_binomial(result.coverage, 0.95, 4000)


def test_another_noise_law_changes_coverage_as_it_should():
    z = stats.norm.ppf((1 + 0.95 ** (1 / 16)) / 2)
    expected = (1 - 2 * stats.t.sf(z, 3)) ** 16
    assert_binomial(study(num_replicates=4000, noise="t3").coverage, expected, 4000)


@pytest.mark.parametrize(
    ("name", "law"), [("laplace", stats.laplace(0, 0.5**0.5)), ("skewed", stats.expon(-1))]
)
def test_built_in_noise_has_its_stated_law(name, law):
    assert stats.kstest(laws.NOISE[name](jax.random.key(0), (20_000,)), law.cdf).pvalue > 1e-3


def test_a_grid_of_settings_scores_every_band_on_the_same_data(caplog):
    arguments = {"level": [0.5, 0.9], "bands": {"plain": "default", "99": lambda p: p.band(0.99)}}
    study("line", **arguments)
    with jax.log_compiles():
        result = study(["sine", "blocks"], signal_sd=[1, 7], **arguments)
    assert not caplog.records  # the shape is the same
    assert len(result.table) == len(result.coverage) == 2 * 2 * 3
    covered = result.replicates.covered.to_numpy().reshape(4, 3, -1)
    assert (np.diff(covered.astype(int), axis=1) >= 0).all()
    assert "blocks" in repr(result)
    coverage, *_ = result.plot()
    assert [label.get_text() for label in coverage.get_yticklabels()][-1] == "blocks, 7"


def test_a_failed_replicate_is_counted_and_shown():
    def fails_half_the_time(posterior):
        band = posterior.band(0.999999)
        return dataclasses.replace(band, lower=band.lower + 0 * jnp.log(posterior.mean()[0]))

    result = study("zero", bands=fails_half_the_time)
    assert len(result.replicates) == 203
    assert_binomial(result.failures / 203, 0.5, 203)
    assert result.coverage == pytest.approx(1 - result.failures / 203)
    assert np.isfinite(result.width)
    assert result.plot()[0].texts[0].get_text() == f"{result.failures} failed"


def test_chains_give_the_scores_of_the_exact_posterior():
    models = {"exact": jc.DyadicCART(), "chains": jc.DyadicMCMC(num_samples=200, thinning=10)}
    result = study("step", n=8, model=models, bands="studentised", num_replicates=20)
    exact, chains = result.replicates.rmse.to_numpy().reshape(2, -1)
    # The means differ by about sd / sqrt(1,600 draws), and the sd is under 1.
    np.testing.assert_allclose(chains, exact, atol=4 / 40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": "sinus"}, "no signal named 'sinus'"),
        ({"n": (128, 256)}, "give n as a list"),
        ({"n": 10**9}, "n may give at most"),
        ({"num_replicates": 0}, "num_replicates must be a whole number"),
        ({"truth": lambda t: 1e9 + t}, "rounding would swamp the noise"),
        ({"n": None, "design": np.arange(9.0)}, "needs a design in"),
        ({"noise": "pink"}, "noise must be one of"),
        ({"truth": lambda t: np.where(t > 0.5, np.nan, t)}, "truth must be finite"),
        ({"truth": [lambda t: t, lambda t: -t]}, "Name them with a dict"),
    ],
)
def test_bad_settings_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        study(**options)
