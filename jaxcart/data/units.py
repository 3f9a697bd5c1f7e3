"""The location and scale of y, which the default priors follow. They serve NumPy and JAX alike."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxcart.arrays import AnyArray

PerRow = Float[AnyArray, " rows"]

_HEAVIEST = 30.0


class Units(NamedTuple):
    """Maps y to the standard units that models work in, and results back."""

    loc: Any = 0.0
    scale: Any = 1.0

    @classmethod
    def of(cls, y: PerRow, weights: PerRow, least_scale: Any = 0.0) -> Units:
        """Units in which y has weighted mean 0, and sd 1 unless ``least_scale`` is larger."""
        xp, shares = y.__array_namespace__(), capped(weights)
        # Measured from one of its own values, a constant y has a mean of exactly itself.
        shares, anchor = shares / shares.sum(), y[weights.argmax()]
        loc = anchor + (shares * (y - anchor)).sum()
        deviations = xp.where(weights > 0, y - loc, 0)
        largest = xp.abs(deviations).max()  # dividing by it keeps the squares in range
        relative = deviations / xp.where(largest > 0, largest, 1)
        scale = xp.maximum(largest * xp.sqrt((shares * relative**2).sum()), least_scale)
        # A constant y has no scale of its own, so its size stands in.
        return cls(loc, xp.where(scale > 0, scale, xp.where(loc != 0, xp.abs(loc), 1)))

    def standardize(self, y: Any) -> Any:
        return (y - self.loc) / self.scale

    def restore(self, f: Any) -> Any:
        return self.loc + self.scale * f


def capped(sizes: PerRow, most: float = _HEAVIEST) -> Any:
    """The same, with none above ``most`` times the geometric mean of those that are not zero.

    Of weights, this keeps one very precise row from speaking for all.
    """
    xp, seen = sizes.__array_namespace__(), sizes > 0
    typical = xp.exp(xp.log(xp.where(seen, sizes, 1)).sum() / xp.maximum(seen.sum(), 1))
    return xp.minimum(sizes, most * typical)


def resolution() -> float:
    """In standard units, differences below this are lost in the arithmetic of a fit."""
    return 16 * float(np.finfo(jax.dtypes.canonicalize_dtype(float)).eps)
