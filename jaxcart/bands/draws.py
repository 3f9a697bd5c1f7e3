"""Statistics of posterior draws, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxcart.bands.band import AnyArray
from jaxcart.checks import require
from jaxcart.posterior import Posterior

NUM_SAMPLES = 1000
VALUES_AT_ONCE = 2**24


def batches(
    posterior: Posterior, rng_key: PRNGKeyArray | None, num_samples: int
) -> Iterator[AnyArray]:
    """Draws of f, a batch at a time. The same key gives the same batches."""
    if not isinstance(num_samples, int | np.integer) or num_samples < 1:
        raise ValueError(f"num_samples must be a whole number, at least 1. Got {num_samples}.")
    rng_key = jax.random.key(0) if rng_key is None else rng_key
    count = min(num_samples, -(-num_samples * posterior.mean().size // VALUES_AT_ONCE))
    size = -(-num_samples // count)
    for start in range(0, num_samples, size):
        # The last batch is drawn whole and then cut, so that it needs no compilation of its own.
        yield posterior.sample(jax.random.fold_in(rng_key, start), size)[: num_samples - start]


def statistics(
    posterior: Posterior,
    statistic: Callable[[Any], Any],
    rng_key: PRNGKeyArray | None,
    num_samples: int,
) -> Any:
    """``statistic`` of each draw. NumPy draws stay in NumPy, and so keep their precision."""
    parts = [statistic(draws) for draws in batches(posterior, rng_key, num_samples)]
    return parts[0].__array_namespace__().concatenate(parts)


def radius(distances: Any, level: float) -> Any:
    """The least of the distances that a further draw stays within with probability ``level``."""
    require(
        level,
        lambda value: (1 - value) * (len(distances) + 1) >= 1,
        f"{len(distances)} draws cannot resolve a quantile this far out: raise num_samples.",
    )
    xp = distances.__array_namespace__()
    rank = xp.ceil(xp.asarray(level * (len(distances) + 1))).astype(int)
    return xp.sort(distances)[xp.minimum(rank, len(distances)) - 1]
