"""What a model must supply to be fitted and studied."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray

from jaxcart.bands.band import Promise
from jaxcart.data.columns import Column
from jaxcart.data.working import WorkingData
from jaxcart.designs.design import Layout


class Model(eqx.Module):
    """A prior on f, with a way to its posterior given Gaussian data.

    Attributes:
        standardizes: whether it expects y centred and scaled.
        has_one_noise_scale: whether it takes y as it is, with one scale for all the noise.
        is_own_pilot: whether it is cheap and flexible enough to learn the noise with.
        is_slow: whether it takes so long to compile that the noise is best learnt from the host.
        takes_blanks: whether x may have missing values, and new points unknown labels.
        fewest_rows: from which the noise can be estimated.
    """

    standardizes: ClassVar[bool] = True
    has_one_noise_scale: ClassVar[bool] = False
    is_own_pilot: ClassVar[bool] = False
    is_slow: ClassVar[bool] = False
    takes_blanks: ClassVar[bool] = False
    fewest_rows: ClassVar[int] = 4

    @abc.abstractmethod
    def layout(
        self,
        columns: Sequence[Column],
        observed: Bool[np.ndarray, " rows"],
        image_shape: tuple[int, ...] | None,
    ) -> Layout:
        """Arrange the rows on the host. ``image_shape`` is given if they are an array's entries."""

    @abc.abstractmethod
    def condition(
        self, design: Any, data: WorkingData, rng_key: PRNGKeyArray, previous: Any
    ) -> Any:
        """The posterior of f. It is pure under ``jit`` and ``vmap``.

        ``previous`` is the result of the pilot's last pass, if there was one. Before its first, it
        is None or filled with zeros.
        """

    @property
    def pilot(self) -> Model:
        """The model with which the noise is learnt. It takes the same designs."""
        return self

    def promise_of_settings(self) -> Promise:
        """A default band was measured with every setting at its default, and with no others."""

        def is_default(field: dataclasses.Field[Any]) -> bool:
            value = getattr(self, field.name)
            is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
            return not is_traced and np.array_equal(value, np.asarray(field.default))

        settings = (field for field in dataclasses.fields(self) if field.init)
        return Promise.MEASURED if all(map(is_default, settings)) else Promise.UNMEASURED

    def limited(self, max_depth: int | None) -> Model:
        if max_depth is None:
            return self
        if not (isinstance(max_depth, int | np.integer) and max_depth >= 0):
            raise ValueError(f"max_depth must be a whole number, or None. Got {max_depth!r}.")
        if "max_depth" not in {field.name for field in dataclasses.fields(self)}:
            raise ValueError(
                f"{type(self).__name__} has no max_depth. Set it on the model it wraps."
            )
        return dataclasses.replace(self, max_depth=int(max_depth))  # type: ignore[call-arg]
