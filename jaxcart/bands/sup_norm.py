"""Bands whose edges are the whole of their definition."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxcart.bands import draws
from jaxcart.bands.band import Band, Promise
from jaxcart.bands.sources import Draws, Wavelets
from jaxcart.checks import require_positive


def sup_norm_band(
    posterior: Draws,
    level: float,
    *,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> Band:
    """The band of constant width that holds posterior mass ``level`` (7.2).

    Its centre is the median-tree estimate where there is one, and otherwise the mean.
    """
    center = posterior.estimate()
    return _credible(posterior, level, center, 1.0, "L∞ credible band", rng_key, num_samples)


def studentised_band(
    posterior: Draws,
    level: float,
    *,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> Band:
    """The mean, plus or minus the multiple of the sd that holds posterior mass ``level``."""
    mean, sd = posterior.mean(), posterior.sd()
    return _credible(posterior, level, mean, sd, "studentised credible band", rng_key, num_samples)


def adaptive_band(posterior: Wavelets, level: float, *, inflation: Any = None) -> Band:
    """The band (32), (71) around the median-tree estimate. It has no level, and ignores it.

    ``inflation`` is the paper's v_n, and is (log n)^0.501 unless given.
    """
    log_n = math.log(max(posterior.data.n, 2))
    inflation = log_n**0.501 if inflation is None else inflation
    require_positive(inflation, "inflation")
    reach = posterior.white_basis.power_sum(posterior.median_tree().astype(float), 1)
    radius = inflation * math.sqrt(log_n) * posterior.coefficient_noise * jnp.max(reach)
    center = posterior.median_tree_estimate()
    return Band(center - radius, center, center + radius, None, "adaptive band", Promise.ASYMPTOTIC)


def _credible(
    posterior: Draws,
    level: float,
    center: Any,
    scale: Any,
    name: str,
    rng_key: PRNGKeyArray | None,
    num_samples: int,
) -> Band:
    divisor = scale + (scale == 0)  # a point that is known exactly constrains nothing

    def distance(batch: Any) -> Any:
        return (abs(batch - center) / divisor).reshape(len(batch), -1).max(axis=1)

    half = scale * draws.radius(draws.statistics(posterior, distance, rng_key, num_samples), level)
    return Band(center - half, center, center + half, level, name, Promise.POSTERIOR_MASS)
