"""What a kind of data must supply to be fitted, banded and studied."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.checks import require
from jaxcart.data.units import resolution
from jaxcart.data.working import Response

Rows = Float[Array, "*rows"]


class Likelihood(eqx.Module):
    """How y varies about its mean f. Pass an instance of a subclass as ``likelihood=``.

    The trees model ``link(f)``. A row has the variance ``variance(f)`` over its weight, times a
    dispersion that is estimated along x. The fit needs no more of the distribution than that.

    Attributes:
        support: the least and the greatest mean.
        least_dispersion: 0 if the scale of the noise is free, and 1 if ``variance`` gives the least
            noise that there can be, as for counts.
        reach: how far along the link the mean is roughly linear: about 1 for a log or a logit.
    """

    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    least_dispersion: ClassVar[float] = 0.0
    reach: ClassVar[float] = 1.0
    # The argument of ``fit`` that gives the size of each row, if any. y is then divided by it.
    size_argument: ClassVar[str | None] = None
    link_name: ClassVar[str] = "on the scale of the link"  # for a plot's axis
    has_measured_band: ClassVar[bool] = False
    has_counts: ClassVar[bool] = False  # whether it supplies ``count_cdf``

    @abc.abstractmethod
    def link(self, mean: Rows) -> Rows:
        """The scale on which the trees work. It must be increasing."""

    @abc.abstractmethod
    def inverse_link(self, value: Rows) -> Rows:
        """The mean, given the value of the trees."""

    @abc.abstractmethod
    def variance(self, mean: Rows) -> Rows:
        """The variance of a row of size 1 and dispersion 1."""

    @abc.abstractmethod
    def simulate(self, rng_key: PRNGKeyArray, mean: Rows, size: Rows) -> Rows:
        """For studies: the total of ``size`` observations that each have this mean."""

    def check(self, y: np.ndarray, size: np.ndarray) -> None:
        """Refuse values that the likelihood cannot give. NaN marks a missing row."""
        (low, high), name = self.support, type(self).__name__
        message = f"For the {name} likelihood, y must lie between {low:g} and {high:g}."
        require(y, lambda v: ~((v < low) | (v > high)), message)

    def count_cdf(self, count: Any, mean: Any, size: Any, dispersion: Any) -> Any:
        """For counts: the chance that a row has at most ``count``. It takes NumPy arrays."""
        raise NotImplementedError

    @property
    def is_linear(self) -> bool:
        """Whether y can be shifted and scaled at will, as under Gaussian noise."""
        return self.reach == np.inf

    def shows_dispersion(self, response: Response) -> Rows:
        """Whether each row can be noisier than ``variance`` says."""
        return jnp.ones_like(response.size)

    def observations(self, response: Response) -> Rows:
        """How many single observations each row stands for."""
        return jnp.asarray(response.copies)

    def interior(self) -> Float[Array, "2"]:
        """The means nearest to the ends of the support that still have a link."""
        ends, inward = np.array(self.support), np.array([1, -1])
        return jnp.asarray(ends * (1 + inward * np.sign(ends) * resolution()) + inward * 1e-30)

    def mean_and_slope(self, value: Rows) -> tuple[Rows, Rows]:
        return jax.jvp(self.inverse_link, (value,), (jnp.ones_like(value),))
