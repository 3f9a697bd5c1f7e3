"""Test signals on [0, 1], for demonstrations and coverage studies.

Blocks, Bumps, HeaviSine and Doppler are those of Donoho and Johnstone (1994). Each signal takes a
NumPy or a JAX array, and answers in kind.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array, Float

Values = Float[np.ndarray | Array, "*points"]
Signal = Callable[..., Values]

_PLACES = np.array([0.1, 0.13, 0.15, 0.23, 0.25, 0.4, 0.44, 0.65, 0.76, 0.78, 0.81])


def _xp(t: Values) -> Any:
    return t.__array_namespace__()


def blocks(t: Values) -> Values:
    jumps = np.array([4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
    return ((t[..., None] > _PLACES) * jumps).sum(-1)


def bumps(t: Values) -> Values:
    heights = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
    widths = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000
    return ((1 + abs(t[..., None] - _PLACES) / widths) ** -4 * heights).sum(-1)


def heavisine(t: Values) -> Values:
    xp = _xp(t)
    return 4 * xp.sin(4 * np.pi * t) - xp.sign(t - 0.3) - xp.sign(0.72 - t)


def doppler(t: Values) -> Values:
    return (t * (1 - t)) ** 0.5 * _xp(t).sin(2.1 * np.pi / (t + 0.05))


def brownian(t: Values) -> Values:
    """One fixed Brownian path, resolved to 2^-18."""
    steps = np.random.default_rng(0).standard_normal(2**18) / 2**9
    path = np.concatenate([[0], steps.cumsum()])
    return _xp(t).interp(t, np.linspace(0, 1, len(path)), path)


SUITE: dict[str, Signal] = {
    "blocks": blocks,
    "doppler": doppler,
    "heavisine": heavisine,
    "bumps": bumps,
    "sine": lambda t: _xp(t).sin(2 * np.pi * t),
    "line": lambda t: t,
    "ramp": lambda t: _xp(t).where(t <= 0.5, 4 * t - 1, 2 - 2 * t),
    "cusp": lambda t: abs(t - 0.37) ** 0.5,
    "step": lambda t: (t > 0.37) * 1.0,
    "brownian": brownian,
    "zero": lambda t: 0 * t,
}
HEADLINE = ("blocks", "doppler", "heavisine", "bumps", "sine")


def named(name: str) -> Signal:
    """The built-in signal of that name, in any case."""
    if name.lower() not in SUITE:
        raise ValueError(f"There is no signal named {name!r}. Choose from {', '.join(SUITE)}.")
    return SUITE[name.lower()]


def on_grid(name: str, n: int, sd: float = 3.0) -> Values:
    """A built-in signal at t = 1/n, ..., 1, centred and scaled to the given sd."""
    values = named(name)(np.arange(1, n + 1) / n)
    return (values - values.mean()) * (sd / (values.std() or 1))
