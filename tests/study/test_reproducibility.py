"""How a study is run must not change what it finds."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from plain_model import Plain, study

import jaxcart as jc

pytestmark = pytest.mark.thorough


def assert_same(a, b):
    assert_frame_equal(a.replicates, b.replicates, check_exact=True)


def in_new_process(code, **environment):
    environment = (
        os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "oracles")} | environment
    )
    return subprocess.Popen(
        [sys.executable, "-c", f"from plain_model import *; {code}"], env=environment
    )


@pytest.mark.parametrize("chunk_size", [1, 64])
def test_chunk_size(chunk_size):
    assert_same(study(chunk_size=chunk_size), study())


def test_four_devices(tmp_path):
    code = f"assert jax.device_count() == 4; study(chunk_size=50, folder={str(tmp_path)!r})"
    assert in_new_process(code, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu").wait() == 0
    assert_same(jc.load_study(tmp_path), study())


def test_a_dask_cluster():
    options = {"truth": lambda t: t**2, "noise": lambda key, shape: jax.random.logistic(key, shape)}
    with (
        LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        remote = study(chunk_size=40, executor=client.get_executor(), **options)
    assert_same(remote, study(**options))


def test_workers_keep_the_callers_precision(x64):
    def noise(key, shape):
        drawn = jax.random.normal(key, shape)
        assert drawn.dtype == np.float64
        return drawn

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(study(noise=noise, executor=pool), study(noise=noise))


def test_any_kind_of_key_serves():
    options = {"n": 16, "model": Plain(), "known_noise": True, "progress": False}
    for key in (jax.random.key(0, impl="rbg"), jax.random.PRNGKey(0)):
        first, again = (jc.coverage_study(key, "sine", chunk_size=k, **options) for k in (7, 500))
        assert_same(first, again)
        assert abs(first.coverage - 0.95) < 4 * np.sqrt(0.95 * 0.05 / 1000)


def test_a_failed_chunk_keeps_those_that_finished(tmp_path):
    class FirstIsLost(Executor):
        def submit(self, work, indices):
            future = Future()
            if indices[0] == 0:
                future.set_exception(OSError("a worker was lost"))
            else:
                future.set_result(work(indices))
            return future

    with pytest.raises(OSError, match="a worker was lost"):
        study(chunk_size=10, folder=tmp_path, executor=FirstIsLost())
    assert len(jc.load_study(tmp_path).replicates) == 193


@pytest.mark.parametrize("kept", [0, 100, -10])
def test_a_damaged_chunk_is_named_and_run_again(tmp_path, kept):
    whole = study(chunk_size=50, folder=tmp_path)
    damaged = tmp_path / "chunk-0-50-50.npz"
    damaged.write_bytes(damaged.read_bytes()[:kept])
    with pytest.warns(UserWarning, match=damaged.name):
        assert len(jc.load_study(tmp_path).replicates) == 153
    with pytest.warns(UserWarning, match=damaged.name):
        assert_same(study(chunk_size=50, folder=tmp_path), whole)


def test_a_kill_and_a_resume(tmp_path):
    options = {"num_replicates": 6000, "chunk_size": 5, "folder": str(tmp_path)}
    process = in_new_process(f"study(**{options!r})")
    while process.poll() is None and len(list(tmp_path.glob("chunk-*"))) < 3:
        time.sleep(0.002)
    process.kill()
    process.wait()
    stored = {path: path.stat().st_mtime_ns for path in tmp_path.glob("chunk-*")}
    assert 0 < len(jc.load_study(tmp_path).replicates) < 6000

    resumed = study(**options | {"chunk_size": 1000})
    assert_same(resumed, study(num_replicates=6000))
    assert_same(resumed, jc.load_study(tmp_path))
    assert all(path.stat().st_mtime_ns == written for path, written in stored.items())


def test_a_folder_serves_more_or_fewer_replicates(tmp_path):
    for count in (100, 203, 30):
        assert_same(study(folder=tmp_path, num_replicates=count), study(num_replicates=count))
    assert len(jc.load_study(tmp_path).replicates) == 203


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"noise_scale": 2.0}, {"level": 0.9}, {"truth": lambda t: 2 * t}]
)
def test_a_folder_refuses_another_study(tmp_path, change):
    options = {
        "truth": lambda t: t,
        "folder": tmp_path,
        "model": jc.DyadicCART(),
        "bands": "adaptive",
    }
    study(**options)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(ValueError, match="holds another study"):
        study(**options | change)
    assert sorted(tmp_path.iterdir()) == before


def test_a_folder_refuses_a_noise_law_that_was_edited_in_a_rare_branch(tmp_path):
    def law(wild):
        def noise(key, shape):
            is_wild = jax.random.bernoulli(jax.random.fold_in(key, 1), 0.03 / shape[0], shape)
            return jax.random.normal(key, shape) + wild * is_wild

        return noise

    first_few = [study(noise=law(wild), num_replicates=4) for wild in (5, 6)]
    assert_same(*first_few)
    study(noise=law(5), folder=tmp_path)
    with pytest.raises(ValueError, match="come out differently"):
        study(noise=law(6), folder=tmp_path)


def test_format_1_opens_whole_and_a_later_format_is_refused(tmp_path):
    """Written out by hand, so that a change of format cannot pass unnoticed."""
    manifest = {
        "format_version": 1,
        "settings": [{"truth": "sine", "n": 16}],
        "bands": [{"band": "default", "level": 0.95}],
    }
    (tmp_path / "study.json").write_text(json.dumps(manifest))
    np.savez(
        tmp_path / "chunk-0-0-2.npz",
        indices=[0, 1],
        covered=[[True], [False]],
        width=[[1.0], [3.0]],
        sup_error=[2.0, 4.0],
        rmse=[0.5, 1.5],
        converged=[True, True],
    )
    stored = jc.load_study(tmp_path)
    assert (stored.coverage, stored.width, stored.sup_error, stored.rmse) == (0.5, 2, 3, 1)

    (tmp_path / "study.json").write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(ValueError, match="format 2"):
        jc.load_study(tmp_path)
