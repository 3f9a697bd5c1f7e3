import hypothesis
import jax
import matplotlib.pyplot as plt
import pytest

plt.switch_backend("Agg")
hypothesis.settings.register_profile(
    "quick", max_examples=15, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def share_compilations(tmp_path_factory):
    """Most of the tests' time is compilation, so modules and workers share it on disk."""
    folder = tmp_path_factory.getbasetemp().parent / "compilations"
    jax.config.update(
        "jax_compilation_cache_dir", jax.config.jax_compilation_cache_dir or str(folder)
    )
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.5)


@pytest.fixture(scope="module", autouse=True)
def free_compilations():
    """Each kernel maps memory of its own, and Linux allows a process only so many maps."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
