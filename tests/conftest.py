import hypothesis
import jax
import matplotlib.pyplot as plt
import pytest

plt.switch_backend("Agg")
hypothesis.settings.register_profile(
    "quick", max_examples=15, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
