"""Checks on arguments that may be traced. A tracer has no value yet, so it passes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def require(value: Any, holds: Callable[[np.ndarray], Any], message: str) -> None:
    """Raise ``ValueError(message)``, naming the first offender, unless ``holds`` everywhere."""
    if isinstance(value, jax.core.Tracer):
        return
    value = np.asarray(value)
    fine = np.asarray(holds(value))
    if fine.all():
        return
    if fine.ndim == 0:
        raise ValueError(f"{message} Got {value}.")
    place = tuple(int(index) for index in np.argwhere(~fine)[0])
    where = f"Row {place[0]}" if len(place) == 1 else f"Entry {place}"
    raise ValueError(f"{message} {where} is {value[place]}.")


def require_positive(value: Any, name: str) -> None:
    require(value, lambda v: np.isfinite(v) & (v > 0), f"{name} must be positive and finite.")


def require_level(level: Any) -> None:
    require(level, lambda v: (v > 0) & (v < 1), "level must lie between 0 and 1, such as 0.95.")


def require_count(value: Any, name: str, least: int, most: int) -> None:
    """None passes, as it asks for the default."""
    if value is not None and not (isinstance(value, int | np.integer) and least <= value <= most):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}. Got {value!r}.")
