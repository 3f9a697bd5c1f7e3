"""``fit`` for many covariates: bins the columns, sizes the chains and runs them."""

import dataclasses

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.data.observations import Observations
from jaxcart.data.units import capped
from jaxcart.designs.binning import Binning
from jaxcart.fitting.table_result import TableFit
from jaxcart.models.table.cart import TableCART
from jaxcart.models.table.chains import Schedule, run_chains
from jaxcart.trees import heap

MOST_ROWS = 2**21
MOST_ENTRIES = 2**27  # rows times columns
LEAST_ROWS_FOR_NOISE = 3


def fit_table(
    data: Observations, *, model: TableCART | None, max_depth: int | None, rng_key: PRNGKeyArray
) -> TableFit:
    """Fit one tree in all the covariates. ``max_depth``, if given, overrides the model's."""
    model = TableCART() if model is None else model
    if max_depth is not None:
        model = dataclasses.replace(model, max_depth=max_depth)
    seen = data.observed
    num_rows = int(seen.sum())
    size = _padded_size(num_rows)
    _require_room(data)
    schedule = Schedule.of(model, size, model.depth(num_rows))

    binning = Binning.of([dataclasses.replace(c, values=c.values[seen]) for c in data.covariates])
    bins, units = binning.bins(data.covariates), data.standard_units()
    precision, noise_unit = _precision(data, units.scale)
    padding = (0, size - num_rows)
    target = model.target(
        binning.space,
        jax.device_put(np.pad(bins[seen], (padding, (0, 0)))),
        np.pad(units.standardize(data.y[seen]), padding),
        np.pad(precision, padding),
        num_rows,
    )

    posterior = run_chains(rng_key, target, data.noise_scale is None, schedule)
    posterior = jax.block_until_ready(posterior.at(bins))
    return TableFit(posterior, data, units, binning, schedule.num_steps, noise_unit)


def _padded_size(num_rows: int) -> int:
    """A power of two, to share compilations. In a large table the padding would cost more."""
    size = 2 ** heap.depth_for(max(num_rows, 64))
    grain = size if size <= 2**12 else size // 16
    return -(-num_rows // grain) * grain


def _precision(data: Observations, scale: float) -> tuple[np.ndarray, float]:
    """Each observed row's precision in standard units, and the noise_scale that sigma = 1 means."""
    weights = data.weights[data.observed]
    relative = weights / weights.max()
    if data.noise_scale is None:
        # The prior on sigma is for a typical row, whatever the units of the weights.
        typical = capped(relative).mean()
        return relative / typical, scale * np.sqrt(weights.max() * typical)
    # Noise finer than the rounding of y cannot be told from none, and would overflow.
    resolution = np.finfo(jax.dtypes.canonicalize_dtype(float)).eps
    sd = data.noise_scale / scale / np.sqrt(weights)
    return np.maximum(sd, resolution) ** -2, data.noise_scale


def _require_room(data: Observations) -> None:
    num_rows, num_observed = data.y.size, int(data.observed.sum())
    if num_rows > MOST_ROWS or num_rows * len(data.covariates) > MOST_ENTRIES:
        raise ValueError(
            f"x has {num_rows:,} rows of {len(data.covariates):,} columns, and a table may have "
            f"{MOST_ROWS:,} rows and {MOST_ENTRIES:,} entries. Fit a random sample of the rows."
        )
    if num_observed < LEAST_ROWS_FOR_NOISE and data.noise_scale is None:
        raise ValueError(
            f"y has {num_observed} observed value(s), too few to estimate the noise. "
            f"Give noise_scale, or at least {LEAST_ROWS_FOR_NOISE} values."
        )
