"""The location and scale of y, which the default priors follow. They serve NumPy and JAX alike."""

from typing import Any

from jaxtyping import Float

from jaxcart.arrays import AnyArray

PerRow = Float[AnyArray, " rows"]

_HEAVIEST = 30.0  # times the geometric mean of the weights


def capped(weights: PerRow) -> Any:
    """Weights for judging what is typical. One very precise row must not speak for all."""
    xp, seen = weights.__array_namespace__(), weights > 0
    typical = xp.exp(xp.log(xp.where(seen, weights, 1)).sum() / seen.sum())
    return xp.minimum(weights, _HEAVIEST * typical)


def location_and_scale(y: PerRow, weights: PerRow) -> tuple[Any, Any]:
    """The weighted mean and sd of y. A constant y gives exactly itself and 0."""
    xp, shares = y.__array_namespace__(), capped(weights)
    shares, anchor = shares / shares.sum(), y[weights.argmax()]
    loc = anchor + (shares * (y - anchor)).sum()
    deviations = xp.where(weights > 0, y - loc, 0)
    largest = xp.abs(deviations).max()  # dividing by it keeps the squares in range
    relative = deviations / xp.where(largest > 0, largest, 1)
    return loc, largest * xp.sqrt((shares * relative**2).sum())
