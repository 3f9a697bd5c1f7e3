"""Multiscale balls (75), (77), and their intersections with the adaptive band (76), (78)."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
lazy from matplotlib.axes import Axes

from jaxcart.arrays import AnyArray
from jaxcart.bands import draws
from jaxcart.bands.band import Band, Promise
from jaxcart.bands.derived import values_at_points
from jaxcart.bands.sources import Wavelets
from jaxcart.bands.sup_norm import adaptive_band
from jaxcart.checks import require
from jaxcart.trees import heap

Center = Literal["data", "median_tree"]


class MultiscaleSet(eqx.Module):
    """The f whose wavelet coefficients lie within ``radius`` * w_l of those of ``center``.

    An intersection also keeps f inside ``band``. The set constrains coefficients and has no edges.
    Its picture, ``envelope()``, is another set, and covers at another rate.
    """

    center: Float[Array, " n"]
    radius: Float[Array, ""]
    band: Band | None
    level: Any
    name: str = eqx.field(static=True)
    node_weights: Float[Array, " nodes"]
    posterior: Wavelets
    rng_key: PRNGKeyArray | None
    num_samples: int = eqx.field(static=True)

    @property
    def promise(self) -> Promise:
        return self.posterior.quantile_promise

    @property
    def width(self) -> Float[AnyArray, " n"]:
        """The full width of the envelope at each point."""
        return self.envelope().width

    def distance(self, f: Any) -> Float[Array, "*batch"]:
        """The multiscale norm of f less the centre."""
        difference = self.posterior.data.on_grid(
            values_at_points(f, len(self.center)) - self.center
        )
        coefficients = self.posterior.white_basis.analyze(difference)
        return (abs(coefficients) / self.node_weights).max(axis=-1)

    def contains(self, f: Any) -> Bool[Array, "*batch"]:
        """Whether f is a member: a number, values at the n points, or a function on (0, 1]."""
        inside = self.distance(f) <= self.radius
        return inside if self.band is None else inside & self.band.contains(f)

    def envelope(self) -> Band:
        """The outline of the posterior mean and of the draws that lie inside the set."""
        mean = self.posterior.mean()

        def extremes(batch: Float[Array, "samples n"]) -> Float[Array, "2 n"]:
            kept = jnp.where(self.contains(batch)[:, None], batch, mean)
            return jnp.stack([kept.min(axis=0), kept.max(axis=0)])

        found = draws.map_batches(self.posterior, extremes, self.rng_key, self.num_samples)
        lower, upper = (
            jnp.minimum(found.min(axis=(0, 1)), mean),
            jnp.maximum(found.max(axis=(0, 1)), mean),
        )
        return Band(lower, mean, upper, self.level, f"{self.name} envelope", Promise.POSTERIOR_MASS)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the envelope. ``options`` are those of ``Band.plot``."""
        return self.envelope().plot(ax, **options)

    def __repr__(self) -> str:
        return (
            f"<{self.name} of level {self.level}, a constraint on wavelet coefficients. "
            f"Promise: {self.promise.value}>"
        )


def multiscale_ball(
    posterior: Wavelets,
    level: float,
    *,
    center: Center = "data",
    level_weights: Any | Callable[[np.ndarray], Any] = None,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> MultiscaleSet:
    """Posterior mass ``level`` in multiscale norm, around the data (75) or the median tree (77).

    ``level_weights`` gives w_l, as a function of l or one value for each level. It is max(l, 1)
    unless given, which suits a prior with sqrt(log n) dense levels (Theorem 9).
    """
    if center not in ("data", "median_tree"):
        raise ValueError(f"center must be 'data' or 'median_tree'. Got {center!r}.")
    data = posterior.data
    ball = MultiscaleSet(
        center=data.at_points(data.y) if center == "data" else posterior.median_tree_estimate(),
        radius=jnp.zeros(()),
        band=None,
        level=level,
        name="multiscale ball",
        node_weights=_node_weights(level_weights, heap.depth_of(data.y)),
        posterior=posterior,
        rng_key=rng_key,
        num_samples=num_samples,
    )
    distances = draws.statistics(posterior, ball.distance, rng_key, num_samples)
    return dataclasses.replace(ball, radius=draws.radius(distances, level))


def intersection(
    posterior: Wavelets,
    level: float,
    *,
    center: Center = "data",
    level_weights: Any | Callable[[np.ndarray], Any] = None,
    inflation: Any = None,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> MultiscaleSet:
    """The functions in both the multiscale ball and the adaptive band: (76), or (78)."""
    ball = multiscale_ball(
        posterior,
        level,
        center=center,
        level_weights=level_weights,
        rng_key=rng_key,
        num_samples=num_samples,
    )
    band = adaptive_band(posterior, level, inflation=inflation)
    return dataclasses.replace(ball, band=band, name="intersection")


def _node_weights(given: Any, depth: int) -> Float[Array, " nodes"]:
    levels = np.arange(depth)
    given = np.maximum(levels, 1) if given is None else given
    weights = jnp.asarray(given(levels) if callable(given) else given, float)
    if weights.shape != (depth,):
        raise ValueError(f"level_weights must give {depth} values. Got shape {weights.shape}.")
    require(weights, lambda w: np.isfinite(w) & (w >= 1), "level_weights must be at least 1.")
    return jnp.append(1, jnp.repeat(weights, 2**levels))
