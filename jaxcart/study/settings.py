"""Turns the arguments of a study into experiments, one for each setting."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart import signals
from jaxcart.checks import require, require_level, require_positive
from jaxcart.data.columns import Column
from jaxcart.families import Family
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.models.choice import read_model
from jaxcart.models.curve import LineModel
from jaxcart.posteriors.posterior import Posterior
from jaxcart.study import laws
from jaxcart.study.experiment import KEY_KIND, Experiment, NamedBand
from jaxcart.study.peer import Peer

MOST_POINTS = 2**22
_BUILT_IN_SD = 3.0


class _Scaled(eqx.Module):
    signal: Callable[..., Any]
    loc: Float[np.ndarray, ""]
    factor: Float[np.ndarray, ""]

    def __call__(self, *x: Any) -> Any:
        return (self.signal(*x) - self.loc) * self.factor


def label_of(value: Any) -> Any:
    """A setting as it stands in the table and in a study's folder."""
    if isinstance(value, tuple):
        return " x ".join(map(str, value))
    if callable(value) or isinstance(value, eqx.Module):
        return getattr(value, "__name__", type(value).__name__)
    if np.ndim(value):
        return "given"
    return value if value is None else np.asarray(value).item()


def choices(value: Any, argument: str) -> list[tuple[Any, Any]]:
    """The labelled values that a list, a dict or a single value stands for."""
    if isinstance(value, Mapping):
        labelled = [(str(name), each) for name, each in value.items()]
    else:
        labelled = [(label_of(v), v) for v in (value if isinstance(value, list) else [value])]
    if not labelled or len({label for label, _ in labelled}) < len(labelled):
        raise ValueError(
            f"{argument} needs one or more values with distinct names. Name them with a dict."
        )
    return labelled


def grid_of(**arguments: Any) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Every combination of the arguments' choices: its labels, and its values."""
    axes = [choices(value, name) for name, value in arguments.items()]
    return [
        tuple(dict(zip(arguments, part, strict=True)) for part in zip(*combination, strict=True))  # type: ignore[misc]
        for combination in itertools.product(*axes)
    ]


def read_bands(
    bands: Any, level: Any
) -> tuple[list[dict[str, Any]], tuple[Callable[[Posterior], Any], ...]]:
    """Each band's labels, and the function that builds it. A function sets its own level."""
    labels, builders = [], []
    for name, band in choices(bands, "bands"):
        if callable(band):
            labels.append({"band": name, "level": None})
            builders.append(band)
            continue
        for _, each in choices(level, "level"):
            require_level(each)
            labels.append({"band": name or "default", "level": float(each)})
            builders.append(NamedBand(float(each), None if band == "default" else band))
    return labels, tuple(builders)


def build_experiment(
    rng_key: PRNGKeyArray,
    bands: tuple[Callable[[Posterior], Any], ...],
    likelihood: Likelihood,
    size: Any,
    known_noise: bool,
    standardize: bool,
    *,
    truth: Any,
    n: Any,
    signal_sd: float | None,
    noise_scale: Any,
    noise: Any,
    design: Any,
    model: Any,
) -> Experiment:
    is_random = isinstance(design, str) or callable(design)
    shape, x = _points(n, None if is_random else design)
    if len(x) == 1:
        order = np.argsort(x[0], kind="stable")
        x, size = [x[0][order]], np.asarray(size)[order] if np.ndim(size) else size
    columns, image_shape = [Column(each.ravel()) for each in x], shape if len(shape) > 1 else None
    model = read_model(model, columns, image_shape)
    if is_random and not (len(shape) == 1 and isinstance(model, LineModel)):
        raise ValueError("A random design takes one covariate. Give design= an array of points.")
    layout = model.layout(columns, np.ones(shape, bool).ravel(), image_shape)

    scales = np.asarray(noise_scale(*x) if callable(noise_scale) else noise_scale, float)
    require_positive(scales, "noise_scale")
    require_positive(size, likelihood.size_argument or "size")
    is_family = isinstance(truth, Family)
    if is_family:
        require(np.stack(x), lambda t: (t >= 0) & (t <= 1), "A family needs a design in [0, 1].")
        f = truth if signal_sd is None else dataclasses.replace(truth, sd=(signal_sd, signal_sd))
    else:
        function = _truth(truth, signal_sd, x)
        values = np.broadcast_to(np.asarray(function(*x), float), shape)
        _require_observable(values, likelihood, scales.min())
        f = function if is_random else values
    return Experiment(
        key_data=_key_data(rng_key),
        model=model,
        layout=None if is_random else dataclasses.replace(layout, locator=None),
        x=tuple(x) if is_family or any(isinstance(band, Peer) for band in bands) else (),
        design=laws.look_up(laws.DESIGNS, design, "design") if is_random else None,
        bands=bands,
        truth=f,
        likelihood=likelihood,
        size=np.asarray(size, float),
        noise_scale=noise_scale if is_random and callable(noise_scale) else scales,
        noise=laws.look_up(laws.NOISE, noise, "noise"),
        shape=shape,
        known_noise=known_noise and likelihood.is_linear,
        standardize=standardize,
    )


def _require_observable(truth: np.ndarray, likelihood: Likelihood, noise_scale: float) -> None:
    require(truth, np.isfinite, "truth must be finite at every point.")
    low, high = likelihood.support
    message = f"truth is the mean of y, so it must lie between {low:g} and {high:g}."
    require(truth, lambda v: (v >= low) & (v <= high), message)
    rounding = np.abs(truth).max() * np.finfo(jax.dtypes.canonicalize_dtype(float)).eps
    if likelihood.is_linear and rounding > 2 * noise_scale:
        raise ValueError("truth is so large that rounding would swamp the noise. Centre it.")


def _points(n: Any, design: Any) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The shape of y, and each covariate at its points."""
    if design is not None:
        points = np.asarray(design, float)
        require(points, np.isfinite, "design must be finite.")
        if n not in (None, len(points)):
            raise ValueError(f"design has {len(points)} points, and n is {n}. Leave n out.")
        columns = list(points.reshape(len(points), -1).T)
        return (len(points),), columns
    shape = (1024,) if n is None else n if isinstance(n, tuple) else (n,)
    if not all(isinstance(size, int | np.integer) and size >= 4 for size in shape):
        raise ValueError(f"n must be a whole number, at least 4, or a tuple of them. Got {n!r}.")
    if np.prod(shape, dtype=float) > MOST_POINTS:
        raise ValueError(f"n may give at most {MOST_POINTS:,} points. Got {n}.")
    axes = (np.arange(1, size + 1) / size for size in shape)
    return tuple(map(int, shape)), list(np.meshgrid(*axes, indexing="ij"))


def _truth(truth: Any, sd: float | None, x: list[np.ndarray]) -> Callable[..., Array]:
    if isinstance(truth, str):
        if len(x) > 1:
            raise ValueError(
                "The built-in signals are curves. For a surface, give a function. "
                "For several sizes, give n as a list: a tuple is the shape of an image."
            )
        require(x[0], lambda t: (t >= 0) & (t <= 1), "A built-in signal needs a design in [0, 1].")
        truth, sd = signals.named(truth), _BUILT_IN_SD if sd is None else sd
    if not callable(truth):
        raise TypeError(
            f"truth must be a function, a Family or a signal's name, or a list. Got {truth!r}."
        )
    if sd is None:
        return truth
    require_positive(sd, "signal_sd")
    reference = np.asarray(truth(*x))
    return _Scaled(truth, np.asarray(reference.mean()), np.asarray(sd / (reference.std() or 1)))


def _key_data(rng_key: PRNGKeyArray) -> np.ndarray:
    is_kept = jax.random.key_impl(rng_key) == KEY_KIND
    return np.asarray(
        jax.random.key_data(rng_key) if is_kept else jax.random.bits(rng_key, (2,), "uint32")
    )
