"""Test signals on [0, 1], for demonstrations and coverage studies.

Blocks, Bumps, HeaviSine and Doppler are those of Donoho and Johnstone (1994).
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, "*points"]
Signal = Callable[..., Values]

_PLACES = np.array([0.1, 0.13, 0.15, 0.23, 0.25, 0.4, 0.44, 0.65, 0.76, 0.78, 0.81])


def blocks(t: Values) -> Values:
    jumps = np.array([4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
    return (t[..., None] > _PLACES) @ jumps


def bumps(t: Values) -> Values:
    heights = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
    widths = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000
    return (1 + np.abs(t[..., None] - _PLACES) / widths) ** -4 @ heights


def heavisine(t: Values) -> Values:
    return 4 * np.sin(4 * np.pi * t) - np.sign(t - 0.3) - np.sign(0.72 - t)


def doppler(t: Values) -> Values:
    return np.sqrt(t * (1 - t)) * np.sin(2.1 * np.pi / (t + 0.05))


def brownian(t: Values) -> Values:
    """One fixed Brownian path, resolved to 2^-18."""
    steps = np.random.default_rng(0).standard_normal(2**18) / 2**9
    return np.interp(t, np.linspace(0, 1, len(steps) + 1), np.concatenate([[0], steps.cumsum()]))


SUITE: dict[str, Signal] = {
    "blocks": blocks,
    "doppler": doppler,
    "heavisine": heavisine,
    "bumps": bumps,
    "sine": lambda t: np.sin(2 * np.pi * t),
    "line": lambda t: t,
    "ramp": lambda t: np.where(t <= 0.5, 4 * t - 1, 2 - 2 * t),
    "cusp": lambda t: np.sqrt(np.abs(t - 0.37)),
    "step": lambda t: np.where(t > 0.37, 1.0, 0.0),
    "brownian": brownian,
    "zero": np.zeros_like,
}
HEADLINE = ("blocks", "doppler", "heavisine", "bumps", "sine")


def named(name: str) -> Signal:
    """The built-in signal of that name, in any case."""
    if name.lower() not in SUITE:
        raise ValueError(f"There is no signal named {name!r}. Choose from {', '.join(SUITE)}.")
    return SUITE[name.lower()]


def standardize(values: Values, sd: float) -> Values:
    """Centre ``values`` and scale them to the given sd. A constant becomes zero."""
    return (values - values.mean()) * (sd / (values.std() or 1))


def on_grid(name: str, n: int, sd: float = 3.0) -> Float[np.ndarray, " n"]:
    """A built-in signal at t = 1/n, ..., 1, centred and scaled to the given sd."""
    return standardize(named(name)(np.arange(1, n + 1) / n), sd)
