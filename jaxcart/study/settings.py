"""Turns the arguments of a study into experiments, one for each setting."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart import signals
from jaxcart.checks import require, require_level, require_positive
from jaxcart.fitting.fit import default_model
from jaxcart.kernels.table_mcmc import TableMCMC
from jaxcart.models import dispatch
from jaxcart.models.counts import LIKELIHOODS
from jaxcart.models.lattice import LatticeModel
from jaxcart.models.table.cart import TableCART
from jaxcart.posteriors.posterior import Posterior
from jaxcart.study import laws
from jaxcart.study.experiment import Experiment, NamedBand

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
    likelihood: str,
    known_noise: bool,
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
    if is_random and len(shape) > 1:
        raise ValueError("A random design takes one covariate. Give design= an array of points.")
    observe = None
    if likelihood != "gaussian":
        if likelihood not in LIKELIHOODS or model is not None or len(x) > 1:
            raise ValueError(
                f"likelihood must be 'gaussian' or, with one covariate and no model=, one of "
                f"{', '.join(map(repr, LIKELIHOODS))}. Got {likelihood!r}."
            )
        model = LIKELIHOODS[likelihood]
        observe, known_noise = model.simulate, False

    f = _truth(truth, signal_sd, x)
    values = np.broadcast_to(np.asarray(f(*x), float), shape)
    require(values, np.isfinite, "truth must be finite at every point.")
    if observe is not None:
        low, high = model.support
        message = f"truth is the mean of y, so it must lie between {low:g} and {high:g}."
        require(values, lambda v: (v >= low) & (v <= high), message)
    scales = np.asarray(noise_scale(*x) if callable(noise_scale) else noise_scale, float)
    require_positive(scales, "noise_scale")
    rounding = np.abs(values).max() * np.finfo(jax.dtypes.canonicalize_dtype(float)).eps
    if observe is None and rounding > 2 * scales.min():
        raise ValueError("truth is so large that rounding would swamp the noise. Centre it.")

    if model is None:
        model = default_model(len(x), on_grid=design is None)
    if len(shape) == 1 and not is_random:
        model = _at_points(model, x)
    return Experiment(
        key_data=np.asarray(jax.random.key_data(rng_key)),
        model=model,
        bands=bands,
        truth=f if is_random else values,
        noise_scale=noise_scale if is_random and callable(noise_scale) else scales,
        noise=laws.look_up(laws.NOISE, noise, "noise"),
        observe=observe,
        design=laws.look_up(laws.DESIGNS, design, "design") if is_random else None,
        shape=shape,
        known_noise=known_noise,
    )


def _at_points(model: Any, x: list[np.ndarray]) -> dispatch.Model:
    """The model bound to fixed points, so that its posterior takes y alone."""
    if isinstance(model, TableCART):
        return TableMCMC.of(model, np.stack(x, axis=1))
    if isinstance(model, LatticeModel):
        return model.at_points(np.stack(x, axis=1))
    if len(x) > 1:
        raise ValueError(f"{type(model).__name__} takes one covariate, and design has {len(x)}.")
    return dispatch.AtPoints.of(model, x[0])


def _points(n: Any, design: Any) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The shape of y, and each covariate at its points."""
    if design is not None:
        points = np.asarray(design, float)
        require(points, np.isfinite, "design must be finite.")
        if n not in (None, len(points)):
            raise ValueError(f"design has {len(points)} points, and n is {n}. Leave n out.")
        columns = list(points.reshape(len(points), -1).T)
        return (len(points),), [np.sort(columns[0])] if len(columns) == 1 else columns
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
        raise TypeError(f"truth must be a function or a signal's name, or a list. Got {truth!r}.")
    if sd is None:
        return truth
    require_positive(sd, "signal_sd")
    reference = np.asarray(truth(*x))
    return _Scaled(truth, np.asarray(reference.mean()), np.asarray(sd / (reference.std() or 1)))
