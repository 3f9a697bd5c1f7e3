"""What ``fit`` returns for non-dyadic trees, whose jumps have exact probabilities."""

import dataclasses
from typing import Any

from jaxcart.changes.table import Changes, require_size
from jaxcart.fitting.fitted import Fit
from jaxcart.models.nondyadic.jumps import Jumps


class JumpFit(Fit):
    """A fitted step function."""

    def jumps(self, size: float | None = None, *, at: Any = None, level: float = 0.95) -> Changes:
        """As for any curve, with the probability of a jump of more than ``size`` after each x.

        The default size is the sd of the fitted f, kept between 0.5 and 2 times that of the noise.
        """
        if at is not None or not self.likelihood.is_linear:
            return super().jumps(size, at=at, level=level)
        if size is not None:
            require_size(size)
        scale = self.solution.units.scale
        standard, *chances = self.posterior.steps(None if size is None else size / scale)
        changes = self.changes(level)
        changes = dataclasses.replace(changes, mean=self._at((changes.sites,)).mean())
        return Jumps.of(changes, scale * standard, *chances)
