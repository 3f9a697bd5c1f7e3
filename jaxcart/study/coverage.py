"""``coverage_study``: how often a band holds the truth."""

import concurrent.futures
import functools
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.likelihoods.names import read_likelihood, read_size
from jaxcart.study import folder as storage
from jaxcart.study import runner, settings
from jaxcart.study.result import Study

MOST_REPLICATES = 10**8


def coverage_study(
    rng_key: PRNGKeyArray,
    truth: Any,
    *,
    n: Any = None,
    num_replicates: int = 1000,
    signal_sd: Any = None,
    noise_scale: Any = 1.0,
    noise: Any = "gaussian",
    design: Any = None,
    model: Any = None,
    bands: Any = "default",
    level: Any = 0.95,
    known_noise: bool = False,
    likelihood: Any = "gaussian",
    exposure: Any = None,
    trials: Any = None,
    standardize: bool = True,
    chunk_size: int | None = None,
    folder: str | os.PathLike[str] | None = None,
    executor: concurrent.futures.Executor | None = None,
    progress: bool = True,
) -> Study:
    """Simulate data from a known f, fit it, and score the bands, many times over.

    Each argument from ``truth`` to ``level`` also takes a list, or a dict that names its values.
    The study runs every combination, and scores all bands and levels on the same fits.
    A replicate's random numbers depend only on the key and its index.

    Args:
        rng_key: The key for the whole study.
        truth: A function on [0, 1], with one argument for each covariate, or the name of a
            signal in ``jaxcart.signals.SUITE``. Or a ``Family``, from which each replicate draws a
            truth of its own: ``jaxcart.families.curves()`` gives ten.
        n: The number of points, at 1/n, ..., 1; 1024 by default. A tuple is the shape of an image.
        num_replicates: For each setting.
        signal_sd: Centres the truth and scales it to this sd. By default a built-in signal
            gets 3, and a function stays as it is.
        noise_scale: A number, or a function of x.
        noise: "gaussian", "t3", "laplace", "skewed", "contaminated", "ar1", or a JAX function
            of a key and a shape.
        design: Points to use instead of the grid: an array of shape (n,) or (n, d). Or, to draw
            them anew for each replicate, "uniform", "uneven" or a JAX function of a key and a
            shape; ``truth`` must then be written in JAX.
        model: Any model, exact or sampled. By default, the one that ``fit`` would choose.
        bands: "default", a ``method`` of ``Posterior.band``, a ``Peer``, or a JAX function from a
            posterior to anything with ``contains`` and ``width``.
        level: The level of the bands that are given by name.
        known_noise: Whether the fit is told the noise scale.
        likelihood: As in ``fit``. Any but the Gaussian draws y itself, with the truth as its mean.
        exposure: For Poisson counts, one number or one for each point.
        trials: Likewise, for binomial counts.
        standardize: Whether y is centred and scaled as ``fit`` does it. False gives the paper's
            models y as it is.
        chunk_size: Replicates handed out, and stored, at a time. Results do not depend on it.
        folder: Where to store finished chunks. Calling again resumes, or adds replicates.
        executor: Runs the chunks, for example on Dask or Slurm. By default they run here.
        progress: Whether to show a progress bar.
    """
    _require_count(num_replicates, "num_replicates")
    if chunk_size is not None:
        _require_count(chunk_size, "chunk_size")
    band_labels, builders = settings.read_bands(bands, level)
    grid = settings.grid_of(
        truth=truth,
        n=n,
        signal_sd=signal_sd,
        noise_scale=noise_scale,
        noise=noise,
        design=design,
        model=model,
    )
    likelihood = read_likelihood(likelihood)
    size = read_size(likelihood, exposure=exposure, trials=trials)
    common = rng_key, builders, likelihood, size, known_noise, standardize
    recipes = [functools.partial(settings.build_experiment, *common, **each) for _, each in grid]
    experiments = [recipe() for recipe in recipes]
    labels = [
        each | {"n": settings.label_of(e.shape if len(e.shape) > 1 else e.shape[0])}
        for (each, _), e in zip(grid, experiments, strict=True)
    ]
    path = None if folder is None else Path(folder)
    if path is not None:
        key = np.asarray(jax.random.key_data(rng_key)).tolist()
        name = type(likelihood).__name__.lower()
        description = {"rng_key": key, "likelihood": name, "known_noise": known_noise}
        storage.claim(path, description | {"settings": labels, "bands": band_labels})
    chunks = runner.run(experiments, recipes, num_replicates, chunk_size, path, executor, progress)
    return Study(labels, band_labels, chunks)


def _require_count(value: Any, name: str) -> None:
    if not (isinstance(value, int | np.integer) and 1 <= value <= MOST_REPLICATES):
        raise ValueError(
            f"{name} must be a whole number from 1 to {MOST_REPLICATES:,}. Got {value!r}."
        )
