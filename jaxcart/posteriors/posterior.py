"""What every posterior offers, whether it is exact, pooled or sampled."""

import abc
from typing import Any, ClassVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxcart.bands import catalogue, draws
from jaxcart.bands.band import Band, Promise
from jaxcart.checks import require_level


class Posterior(eqx.Module):
    """A distribution of f at a fixed set of points. It is a pytree, so it passes through ``jit``.

    A subclass supplies ``mean``, ``sd`` and ``sample``, and gets bands, plots and studies.
    """

    named_sets: ClassVar[dict[str, catalogue.Method]] = catalogue.GENERAL

    @abc.abstractmethod
    def mean(self) -> Float[Array, "*points"]:
        """The mean of f at each point."""

    @abc.abstractmethod
    def sd(self) -> Float[Array, "*points"]:
        """The standard deviation of f at each point."""

    @abc.abstractmethod
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples *points"]:
        """Joint draws of f."""

    def estimate(self) -> Float[Array, "*points"]:
        """The centre of the band of constant width."""
        return self.mean()

    @property
    def converged(self) -> Bool[ArrayLike, ""]:
        """Whether the chains agree, if there are any."""
        return True

    def default_band(self, level: float) -> Band | None:
        """The band that was measured to cover for this posterior, if there is one."""
        return None

    def band(self, level: float = 0.95, *, method: str | None = None, **options: Any) -> Any:
        """A set meant to hold the whole of f at once.

        With no ``method`` this is the band that was measured to cover. A posterior that has none
        raises, and lists the methods with what each promises. ``options`` go to the method.
        """
        require_level(level)
        if method is None and not options and (band := self.default_band(level)) is not None:
            return band
        return catalogue.named_band(self, self.named_sets, level, method, **options)

    def pointwise_intervals(
        self, level: float = 0.95, *, rng_key: PRNGKeyArray | None = None, num_samples: int = 1000
    ) -> Band:
        """Posterior quantiles at each point alone. Expect f to leave them somewhere."""
        require_level(level)
        lower, upper = draws.quantiles(self, (1 - level) / 2, rng_key, num_samples)
        return Band(lower, self.mean(), upper, level, "pointwise intervals", Promise.POINTWISE)
