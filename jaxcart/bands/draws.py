"""Statistics of posterior draws, in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.bands.sources import Draws
from jaxcart.checks import require

NUM_SAMPLES = 2000
VALUES_AT_ONCE = 2**23
_QUANTILE_VALUES = 2**22
ROUNDING = 1e-3  # so that a level such as 0.95 of 200 gives the rank 190 in any precision


def map_batches(
    posterior: Draws,
    function: Callable[[Any], Any],
    rng_key: PRNGKeyArray | None,
    num_samples: int,
) -> Any:
    """Stack ``function`` of equal batches that hold at least ``num_samples`` draws of f in all.

    The same key gives the same batches. NumPy draws stay in NumPy, and so keep their precision.
    """
    if not isinstance(num_samples, int | np.integer) or num_samples < 1:
        raise ValueError(f"num_samples must be a whole number, at least 1. Got {num_samples}.")
    mean = posterior.mean()
    count = min(num_samples, -(-num_samples * mean.size // VALUES_AT_ONCE))
    keys = jax.random.split(jax.random.key(0) if rng_key is None else rng_key, count)

    def of_batch(key: PRNGKeyArray) -> Any:
        return function(posterior.sample(key, -(-num_samples // count)))

    # A traced Python loop would be compiled once for each batch; an eager lax.map, on each call.
    if count > 1 and isinstance(mean, jax.core.Tracer):
        return jax.lax.map(of_batch, keys)
    parts = [of_batch(keys[index]) for index in range(count)]
    return parts[0].__array_namespace__().stack(parts)


def statistics(
    posterior: Draws,
    statistic: Callable[[Any], Any],
    rng_key: PRNGKeyArray | None,
    num_samples: int,
) -> Any:
    """One number for each of ``num_samples`` draws. ``statistic`` takes a batch of them."""
    return map_batches(posterior, statistic, rng_key, num_samples).ravel()[:num_samples]


def quantiles(
    posterior: Draws, tail: Any, rng_key: PRNGKeyArray | None, num_samples: int
) -> tuple[Any, Any]:
    """At each point, those that leave out ``tail`` below and above. Only the tails are kept."""
    mean, rng_key = posterior.mean(), jax.random.key(0) if rng_key is None else rng_key
    count = min(num_samples, -(-num_samples * mean.size // _QUANTILE_VALUES))
    if count <= 1 or isinstance(mean, jax.core.Tracer):
        values = posterior.sample(rng_key, num_samples)
        xp = values.__array_namespace__()  # NumPy draws keep their precision
        return tuple(xp.quantile(values, xp.asarray([tail, 1 - tail]), axis=0))

    size = -(-num_samples // count)
    rank, share = divmod(float(tail) * (count * size - 1), 1)
    kept, ends = int(rank) + 2, np.empty((*mean.shape, 0), np.float32)
    for key in jax.random.split(rng_key, count):
        # From the mean, so that float32 holds them whatever their level.
        batch = np.moveaxis(np.asarray(posterior.sample(key, size) - mean, np.float32), 0, -1)
        ends = np.concat([ends, batch], axis=-1)
        ends.sort()
        if ends.shape[-1] > 2 * kept:
            ends = np.concat([ends[..., :kept], ends[..., -kept:]], axis=-1)
    lower, upper = (
        (1 - share) * e[..., kept - 2] + share * e[..., kept - 1] for e in (ends, ends[..., ::-1])
    )
    return mean + lower, mean + upper


def radius(distances: Any, level: float) -> Any:
    """The least of the distances that a further draw stays within with probability ``level``."""
    require(
        level,
        lambda value: (1 - value) * (len(distances) + 1) >= 1 - ROUNDING,
        f"{len(distances)} draws cannot resolve a quantile this far out: raise num_samples.",
    )
    xp = distances.__array_namespace__()
    rank = xp.ceil(xp.asarray(level * (len(distances) + 1) - ROUNDING)).astype(int)
    return xp.sort(distances)[xp.minimum(rank, len(distances)) - 1]
