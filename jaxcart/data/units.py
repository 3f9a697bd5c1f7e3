"""The location and scale of y, which the default priors follow. They serve NumPy and JAX alike."""

from typing import Any

from jaxtyping import Float

from jaxcart.arrays import AnyArray

PerRow = Float[AnyArray, " rows"]

_HEAVIEST = 30.0


def capped(sizes: PerRow, most: float = _HEAVIEST) -> Any:
    """The same, with none above ``most`` times the geometric mean of those that are not zero.

    Of weights, this keeps one very precise row from speaking for all.
    """
    xp, seen = sizes.__array_namespace__(), sizes > 0
    typical = xp.exp(xp.log(xp.where(seen, sizes, 1)).sum() / xp.maximum(seen.sum(), 1))
    return xp.minimum(sizes, most * typical)


def location_and_scale(y: PerRow, weights: PerRow) -> tuple[Any, Any]:
    """The weighted mean and sd of y. A constant y gives exactly itself and 0."""
    xp, shares = y.__array_namespace__(), capped(weights)
    shares, anchor = shares / shares.sum(), y[weights.argmax()]
    loc = anchor + (shares * (y - anchor)).sum()
    deviations = xp.where(weights > 0, y - loc, 0)
    largest = xp.abs(deviations).max()  # dividing by it keeps the squares in range
    relative = deviations / xp.where(largest > 0, largest, 1)
    return loc, largest * xp.sqrt((shares * relative**2).sum())
