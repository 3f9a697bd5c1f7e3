"""Hyperparameters are leaves of their module, so that ``jit``, ``vmap`` and ``grad`` trace them."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np


def as_leaf(value: Any) -> Any:
    """A floating-point leaf. Host values stay on the host, and so take the data's precision."""
    if value is None:
        return None
    if isinstance(value, numbers.Real):
        return float(value)
    return value.astype(float) if isinstance(value, np.ndarray) else jnp.asarray(value, float)
