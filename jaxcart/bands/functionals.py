"""Intervals for linear functionals of f, and the band for its primitive (Theorem 4).

The theorem's sqrt(log n) dense levels leave a bias of up to one standard error at n = 4096. So an
exact posterior is first conditioned on enough full levels for 2 sqrt(n) leaves, which costs these
sets no width. ``undersmooth=False`` takes the posterior as it is, as the paper does.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
lazy from matplotlib.axes import Axes

from jaxcart.bands import draws
from jaxcart.bands.derived import DerivedBand, values_at_points
from jaxcart.bands.sources import Wavelets
from jaxcart.checks import require
lazy from jaxcart.plot.intervals import draw_interval

Range = tuple[Any, Any]


class FunctionalInterval(DerivedBand):
    """Posterior quantiles of the integral of f times ``b``. ``samples`` holds its draws."""

    b: Float[Array, " n"] = eqx.field(kw_only=True)
    samples: Float[Array, " samples"] = eqx.field(kw_only=True)

    @property
    def num_points(self) -> int:
        return self.b.shape[-1]

    def _derive(self, values: Float[Array, "*batch n"]) -> Float[Array, "*batch"]:
        return (values * self.b).mean(axis=-1)

    def plot(self, ax: Axes | None = None, *, truth: Any = None, **options: Any) -> Axes:
        """Draw a histogram of the draws with the interval. ``truth`` adds a known f's value."""
        value = None if truth is None else float(self.evaluate(truth))
        edges = float(self.lower), float(self.upper)
        return draw_interval(np.asarray(self.samples), edges, self.title, value, ax, **options)

    def __repr__(self) -> str:
        if isinstance(self.lower, jax.core.Tracer) or self.lower.ndim:
            return super().__repr__()
        edges = f"[{self.lower:.4g}, {self.upper:.4g}]"
        return f"<{self.title}: {edges}. Promise: {self.promise.value}>"


class PrimitiveBand(DerivedBand):
    """A band for F(t), the integral of f from 0 to t, at t = 1/n, ..., 1."""

    @property
    def num_points(self) -> int:
        return self.lower.shape[-1]

    def _derive(self, values: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
        return primitive(values)

    def plot(self, ax: Axes | None = None, *, truth: Any = None, **options: Any) -> Axes:
        """Draw the band. ``truth`` is a known f, and adds its primitive."""
        truth = None if truth is None else self.evaluate(truth)
        return super().plot(ax, truth=truth, **{"labels": ("t", "F(t)"), **options})


def functional_interval(
    posterior: Wavelets,
    level: float,
    *,
    b: Any,
    undersmooth: bool | None = None,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> FunctionalInterval:
    """An interval for the integral of f times ``b``: a function, or its values at the n points."""
    values = values_at_points(b, _num_points(posterior))
    if values.ndim > 1:
        raise ValueError(
            f"b must be one function. Got shape {values.shape}: use jax.vmap for more."
        )
    require(values, np.isfinite, "b must be finite.")
    posterior = _undersmoothed(posterior, undersmooth)
    return _interval(posterior, level, values, "interval for ∫ f b", rng_key, num_samples)


def average_interval(
    posterior: Wavelets,
    level: float,
    *,
    over: Range = (0.0, 1.0),
    undersmooth: bool | None = None,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> FunctionalInterval:
    """An interval for the average of f over a range (start, stop] of the unit interval."""
    b = _averaging(over, _num_points(posterior), "over")
    posterior = _undersmoothed(posterior, undersmooth)
    return _interval(posterior, level, b, "interval for an average", rng_key, num_samples)


def contrast_interval(
    posterior: Wavelets,
    level: float,
    *,
    over: Range,
    against: Range,
    undersmooth: bool | None = None,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> FunctionalInterval:
    """An interval for the average of f ``over`` one range less its average ``against`` another."""
    n = _num_points(posterior)
    b = _averaging(over, n, "over") - _averaging(against, n, "against")
    posterior = _undersmoothed(posterior, undersmooth)
    return _interval(posterior, level, b, "interval for a contrast", rng_key, num_samples)


def primitive_band(
    posterior: Wavelets,
    level: float,
    *,
    undersmooth: bool | None = None,
    rng_key: PRNGKeyArray | None = None,
    num_samples: int = draws.NUM_SAMPLES,
) -> PrimitiveBand:
    """The band (35): posterior mass ``level`` in sup norm around the integrated data.

    A missing point contributes its posterior mean.
    """
    posterior = _undersmoothed(posterior, undersmooth)
    data = posterior.data
    y = data.at_points(data.y)
    if data.weights is not None:
        y = jnp.where(data.at_points(data.weights) > 0, y, posterior.mean())
    distances = draws.statistics(
        posterior, lambda batch: abs(primitive(batch - y)).max(axis=-1), rng_key, num_samples
    )
    center, radius = primitive(y), draws.radius(distances, level)
    name, promise = "band for the primitive", posterior.quantile_promise
    return PrimitiveBand(center - radius, center, center + radius, level, name, promise)


def primitive(values: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    return jnp.cumsum(values, axis=-1) / values.shape[-1]


def _interval(
    posterior: Wavelets,
    level: float,
    b: Float[Array, " n"],
    name: str,
    rng_key: PRNGKeyArray | None,
    num_samples: int,
) -> FunctionalInterval:
    samples = draws.statistics(posterior, lambda f: (f * b).mean(axis=-1), rng_key, num_samples)
    lower, upper = (sign * draws.radius(sign * samples, (1 + level) / 2) for sign in (-1, 1))
    center, promise = (posterior.mean() * b).mean(), posterior.quantile_promise
    return FunctionalInterval(lower, center, upper, level, name, promise, b=b, samples=samples)


def _undersmoothed(posterior: Wavelets, wanted: bool | None) -> Wavelets:
    denser = None if wanted is False else posterior.undersmoothed()
    if wanted and denser is None:
        raise ValueError("undersmooth needs an exact posterior. Run the chains under SemiDense.")
    return posterior if denser is None else denser


def _num_points(posterior: Wavelets) -> int:
    return len(posterior.data.at_points(posterior.data.y))


def _averaging(span: Range, n: int, name: str) -> Float[Array, " n"]:
    """The b of an average. Point i stands for ((i - 1)/n, i/n], and counts by its overlap."""
    message = f"{name} must be (start, stop), with 0 <= start < stop <= 1."
    ends = jnp.asarray(span, float)
    require(ends, lambda v: v.shape == (2,) and 0 <= v[0] < v[1] <= 1, message)
    start, stop = jnp.clip(ends[:, None] * n - jnp.arange(n), 0, 1)
    return (stop - start) / (stop - start).mean()
