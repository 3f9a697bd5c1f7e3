"""Batches as a GPU runs them, checked on any device."""

import jax
import numpy as np
import pytest

import jaxcart as jc
from jaxcart.study import batches, runner

pytestmark = pytest.mark.thorough


def experiment_of(monkeypatch, **options):
    """Stops a study at the point where it would run."""
    found = []

    def stop(experiments, *_):
        found.extend(experiments)
        raise InterruptedError

    monkeypatch.setattr(runner, "run", stop)
    with pytest.raises(InterruptedError):
        jc.coverage_study(jax.random.key(0), **{"truth": "sine", "n": 64} | options)
    return found[0]


def test_a_batch_is_as_large_as_its_memory_allows_and_scores_as_single_replicates_do(monkeypatch):
    experiment = experiment_of(
        monkeypatch, model=jc.DyadicCART(), bands="sup_norm", known_noise=True
    )
    whole = batches.bytes_needed(experiment, 16, 16)
    assert batches.batch_size(experiment, 16, whole) == 16
    size = batches.batch_size(experiment, 16, whole / 3)
    assert size == 4
    assert batches.bytes_needed(experiment, 16, size) <= whole / 3

    batched, single = (
        batches._run(*batches._arguments(experiment, np.arange(16), 16, each)) for each in (size, 1)
    )
    for ours, theirs in zip(batched, single, strict=True):
        np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"likelihood": "poisson", "truth": lambda t: 1 + t},
        {"truth": lambda s, t: s + t, "n": (8, 8)},
        {"model": jc.NonDyadicCART(), "bands": "sup_norm", "known_noise": True},
        {"model": jc.DyadicMCMC(), "bands": "sup_norm"},
    ],
    ids=["curve", "counts", "surface", "nondyadic", "chains"],
)
def test_a_batch_lowers_for_cuda(monkeypatch, options):
    replicates = jax.jit(jax.vmap(experiment_of(monkeypatch, **options).replicate))
    text = replicates.trace(np.arange(2)).lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in text
