"""Hyperparameters are leaves of their module, so that ``jit``, ``vmap`` and ``grad`` trace them."""

import numbers
from typing import Any

import jax.numpy as jnp


def as_leaf(value: Any) -> Any:
    """A floating-point leaf. A plain number stays one, and so takes the precision of the data."""
    if value is None:
        return None
    return float(value) if isinstance(value, numbers.Real) else jnp.asarray(value, float)
