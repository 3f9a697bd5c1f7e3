import concurrent.futures
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxcart as jc

KEY = jax.random.key(0)
PLAIN = {"model": jc.DyadicCART(), "known_noise": True, "progress": False}


def test_a_peer_on_the_host_and_in_jax_covers_as_its_closed_form_says():
    half = stats.norm.ppf((1 + 0.7 ** (1 / 16)) / 2)  # holds all 16 points 70% of the time

    def on_host(x, y):
        assert type(y) is np.ndarray
        np.testing.assert_allclose(x, np.arange(1, 17) / 16)
        return y - half, y + half

    bands = {"host": jc.Peer(on_host), "jax": jc.Peer(lambda x, y: (y - half, y + half), True)}
    table = jc.coverage_study(KEY, "sine", n=16, bands=bands, num_replicates=500, **PLAIN).table
    assert table.coverage.iloc[0] == table.coverage.iloc[1]
    assert table.coverage.iloc[0] == pytest.approx(0.7, abs=4 * np.sqrt(0.21 / 500))
    np.testing.assert_allclose(table.width, 2 * half, rtol=1e-5)


def test_numpy_in_a_plain_function_is_pointed_to_peer():
    with pytest.raises(TypeError, match="Peer"):
        jc.coverage_study(KEY, "sine", n=16, bands=lambda post: np.sort(post.mean()), **PLAIN)


def test_a_worker_is_sent_the_settings_and_not_the_arrays():
    class Measuring(concurrent.futures.Executor):
        def submit(self, work, *arguments):
            raise InterruptedError(len(pickle.dumps((work, arguments))))

    with pytest.raises(InterruptedError) as stopped:
        jc.coverage_study(KEY, jnp.sin, n=2**18, bands="sup_norm", executor=Measuring(), **PLAIN)
    assert stopped.value.args[0] < 20_000
