"""What ``fit`` returns for non-dyadic trees: the jumps, in the caller's units."""

import dataclasses

import numpy as np

from jaxcart.fitting.fitted import Fit
from jaxcart.models.nondyadic.jumps import Jumps, require_size


class JumpFit(Fit):
    """A fitted step function."""

    def jumps(self, size: float | None = None) -> Jumps:
        """The probability that f jumps by more than ``size`` after each x, and the main jumps.

        The default size is the sd of the fitted f, kept between 0.5 and 2 times that of the noise.
        """
        if not self.likelihood.is_linear:
            raise ValueError("jumps() sizes a change in y, and so needs the Gaussian likelihood.")
        units, (x,), sites = self.solution.units, self.data.covariates, self.layout.locator.x
        if size is not None:
            require_size(size)
        jumps = self.posterior.jumps(None if size is None else size / units.scale)
        # The model saw outliers pulled in, and a plot should show them where they were.
        site = sites.searchsorted(x.values[self.data.observed])
        y, weights = self.data.y[self.data.observed], self.data.weights[self.data.observed]
        return dataclasses.replace(
            jumps,
            size=units.scale * jumps.size,
            changes=tuple(c._replace(change=units.scale * c.change) for c in jumps.changes),
            x=dataclasses.replace(x, values=sites).shown,
            y=np.bincount(site, weights * y) / np.bincount(site, weights),
            mean=units.restore(jumps.mean),
            names=(x.name, self.data.y_name),
        )
