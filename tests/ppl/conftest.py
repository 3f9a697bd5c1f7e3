import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def compile_quickly():
    """These models are tiny, so optimising their code takes longer than it saves."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
