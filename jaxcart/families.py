"""Random truths for coverage studies. The default band's promise is stated over these.

Each replicate of a study draws a truth of its own, so coverage is an average over the family.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.checks import require

Values = Float[Array, " points"]
Shape = Callable[..., Values]
Range = tuple[float, float]

_REFERENCE_POINTS = 1024  # spread over the unit cube, on which a draw is centred and scaled
_KNOTS = 4096


class Family(eqx.Module):
    """A distribution of functions on the unit interval, square or cube. Pass it as ``truth``.

    For counts and binary data it describes the log of the rate, or the log odds.

    Args:
        shape: A JAX function of a key and one vector for each covariate. For the same key it must
            give the same function, at whatever points it is asked.
        sd: The least and the greatest sd of f over the cube. It is uniform in the log.
        mean: The least and the greatest mean of f. It is uniform.
    """

    shape: Shape
    sd: Any = eqx.field(default=(0.7, 7.0), converter=np.float64)
    mean: Any = eqx.field(default=(0.0, 0.0), converter=np.float64)

    def __check_init__(self) -> None:
        require(
            self.sd, lambda v: v.shape == (2,) and 0 < v[0] <= v[1], "sd must be (least, most)."
        )
        require(
            self.mean, lambda v: v.shape == (2,) and v[0] <= v[1], "mean must be (least, most)."
        )

    def draw(self, rng_key: PRNGKeyArray, *x: Float[Array, "*points"]) -> Float[Array, "*points"]:
        """One truth, at the given points."""
        shape_key, sd_key, mean_key = random.split(rng_key, 3)
        side = round(_REFERENCE_POINTS ** (1 / len(x)))
        cube = (np.indices((side,) * len(x)).reshape(len(x), -1) + 0.5) / side
        points = (
            jnp.concatenate([fixed, jnp.ravel(given)]) for fixed, given in zip(cube, x, strict=True)
        )
        reference, values = jnp.split(self.shape(shape_key, *points), [cube.shape[1]])
        factor = _log_uniform(sd_key, *self.sd) / jnp.maximum(reference.std(), 1e-6)
        values = _uniform(mean_key, *self.mean) + factor * (values - reference.mean())
        return values.reshape(x[0].shape)


class _OneOf(eqx.Module):
    shapes: tuple[Shape, ...] = eqx.field(static=True)
    index: Int[np.ndarray, ""]

    def __call__(self, key: PRNGKeyArray, *x: Values) -> Values:
        return jax.lax.switch(self.index, self.shapes, key, *x)


def together(
    shapes: Mapping[str, Shape], sd: Range = (0.7, 7.0), mean: Range = (0.0, 0.0)
) -> dict[str, Family]:
    """A family for each of the named shapes. A study compiles once for all of them."""
    return {
        name: Family(_OneOf(tuple(shapes.values()), np.asarray(index)), sd, mean)
        for index, name in enumerate(shapes)
    }


def curves(sd: Range = (0.7, 7.0), mean: Range = (0.0, 0.0)) -> dict[str, Family]:
    """Ten families, from smooth through kinked, peaked and stepped to Brownian."""
    return together(_CURVES, sd, mean)


def surfaces(sd: Range = (0.7, 7.0), mean: Range = (0.0, 0.0)) -> dict[str, Family]:
    """Six families in two or three dimensions."""
    return together(_SURFACES, sd, mean)


def _uniform(key: PRNGKeyArray, low: float, high: float, shape: tuple[int, ...] = ()) -> Array:
    return random.uniform(key, shape, minval=low, maxval=high)


def _log_uniform(key: PRNGKeyArray, low: float, high: float, shape: tuple[int, ...] = ()) -> Array:
    return low * (high / low) ** random.uniform(key, shape)


def _some(key: PRNGKeyArray, most: int) -> Array:
    """A mask that keeps the first few of ``most`` features, and at least one."""
    return jnp.arange(most) <= random.randint(key, (), 0, most)


def _matern(order: float, lengths: Range, key: PRNGKeyArray, t: Values) -> Values:
    """A Gaussian process, from its spectrum on a circle that is four times as long as the data."""
    length_key, noise_key = random.split(key)
    frequency = _log_uniform(length_key, *lengths) * jnp.arange(2 * _KNOTS + 1) * (np.pi / 2)
    log_power = -(order + 0.5) * jnp.log1p(frequency**2 / (2 * order))
    spectrum = jnp.exp(log_power / 2) * random.normal(noise_key, frequency.shape, complex)
    path = jnp.fft.irfft(spectrum)[: _KNOTS + 1]
    return jnp.interp(t, jnp.linspace(0, 1, _KNOTS + 1), (path - path.mean()) / path.std())


_smooth = functools.partial(_matern, 1000.0, (0.05, 0.4))


def _textbook(key: PRNGKeyArray, t: Values) -> Values:
    """A line, a sigmoid, a decay, a bell, a wave or a saturation."""
    pick_key, key = random.split(key)
    a, b = random.uniform(key, (2,))
    choices = [
        t,
        jnp.tanh((3 + 9 * a) * (t - 0.3 - 0.4 * b)),
        jnp.exp(-(1 + 5 * a) * t),
        jnp.exp(-jnp.square((t - 0.2 - 0.6 * b) / (0.1 + 0.2 * a))),
        jnp.sin((3 + 9 * a) * t + 2 * np.pi * b),
        t / (t + 0.1 + 0.4 * a),
    ]
    return jnp.stack(choices)[random.randint(pick_key, (), 0, len(choices))]


def _kinks(key: PRNGKeyArray, t: Values) -> Values:
    keys = random.split(key, 3)
    inner = jnp.where(_some(keys[0], 5), _uniform(keys[1], 0.05, 0.95, (5,)), 1 + 1e-3)
    knots = jnp.concatenate([jnp.zeros(1), jnp.sort(inner), jnp.full(1, 1 + 1e-3)])
    return jnp.interp(t, knots, random.normal(keys[2], knots.shape))


def _chirp(key: PRNGKeyArray, t: Values) -> Values:
    a, b, c = random.uniform(key, (3,))
    start = 0.08 + 0.22 * a
    return (t + 0.02) ** (0.6 * b) * jnp.sin(2 * np.pi * ((1 + start) / (t + start) + c))


def _peaks(key: PRNGKeyArray, t: Values) -> Values:
    keys = random.split(key, 5)
    heights = _some(keys[0], 6) * _uniform(keys[1], 0.3, 1, (6,))
    places, widths = _uniform(keys[2], 0.05, 0.95, (6,)), _log_uniform(keys[3], 0.005, 0.04, (6,))
    return (heights / (1 + ((t[:, None] - places) / widths) ** 2)).sum(1) + _smooth(keys[4], t) / 20


def _jumps(key: PRNGKeyArray, t: Values, sizes: Array) -> Values:
    count_key, place_key = random.split(key)
    places = _uniform(place_key, 0.05, 0.95, sizes.shape)
    return (_some(count_key, len(sizes)) * sizes * (t[:, None] > places)).sum(1)


def _steps(key: PRNGKeyArray, t: Values) -> Values:
    size_key, key = random.split(key)
    return _jumps(key, t, random.normal(size_key, (8,)))


def _smooth_with_jumps(key: PRNGKeyArray, t: Values) -> Values:
    keys = random.split(key, 4)
    sizes = random.rademacher(keys[0], (3,)) * _uniform(keys[1], 0.3, 2, (3,))
    return _smooth(keys[2], t) + _jumps(keys[3], t, sizes)


_CURVES: dict[str, Shape] = {
    "textbook": _textbook,
    "smooth": _smooth,
    "matern52": functools.partial(_matern, 2.5, (0.1, 0.6)),
    "matern32": functools.partial(_matern, 1.5, (0.15, 0.8)),
    "kinks": _kinks,
    "chirp": _chirp,
    "peaks": _peaks,
    "jumps": _smooth_with_jumps,
    "steps": _steps,
    "brownian": functools.partial(_matern, 0.5, (1.0, 1.0)),
}


def _field(order: int, lengths: Range, key: PRNGKeyArray, *x: Values) -> Values:
    """A Matérn field of smoothness ``order`` / 2, as a sum of random waves."""
    keys, count = random.split(key, 4), 128
    stretch = jnp.mean(random.normal(keys[0], (order, count)) ** 2, axis=0) ** -0.5
    waves = random.normal(keys[1], (len(x), count)) * stretch / _log_uniform(keys[2], *lengths)
    phases = sum(along[:, None] * wave for along, wave in zip(x, waves, strict=True))
    return jnp.cos(phases + _uniform(keys[3], 0, 2 * np.pi, (count,))).sum(1) * (2 / count) ** 0.5


_smooth_field = functools.partial(_field, 50, (0.15, 0.6))


def _distances(
    key: PRNGKeyArray, count: int, x: tuple[Values, ...]
) -> Float[Array, "points count"]:
    centers = _uniform(key, 0.15, 0.85, (len(x), count))
    return jnp.linalg.norm(jnp.stack(x)[..., None] - centers[:, None], axis=0)


def _hills(key: PRNGKeyArray, *x: Values) -> Values:
    keys = random.split(key, 4)
    spans = _distances(keys[0], 4, x) / _log_uniform(keys[1], 0.07, 0.3, (4,))
    return (_some(keys[2], 4) * _uniform(keys[3], 0.4, 1, (4,)) * jnp.exp(-(spans**2))).sum(1)


def _ridge(key: PRNGKeyArray, *x: Values) -> Values:
    """A kinked curve along a random direction."""
    direction_key, key = random.split(key)
    direction = random.normal(direction_key, (len(x), 1))
    return _kinks(key, 0.5 + (direction * (jnp.stack(x) - 0.5)).sum(0) / jnp.abs(direction).sum())


def _discs(key: PRNGKeyArray, *x: Values) -> Values:
    keys = random.split(key, 5)
    inside = _distances(keys[0], 3, x) < _uniform(keys[1], 0.15, 0.35, (3,))
    heights = _some(keys[2], 3) * random.rademacher(keys[3], (3,)) * _uniform(keys[4], 0.5, 1, (3,))
    return (heights * inside).sum(1)


def _cliff(key: PRNGKeyArray, *x: Values) -> Values:
    """A smooth field, raised on one side of a winding edge."""
    keys = random.split(key, 3)
    return _smooth_field(keys[0], *x) + _uniform(keys[1], 1, 3) * (_smooth_field(keys[2], *x) > 0)


_SURFACES: dict[str, Shape] = {
    "smooth": _smooth_field,
    "matern32": functools.partial(_field, 3, (0.3, 1.0)),
    "hills": _hills,
    "ridge": _ridge,
    "discs": _discs,
    "cliff": _cliff,
}
