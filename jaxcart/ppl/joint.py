"""Guards for distributions whose rows are dependent, and so have one log density between them."""

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import jax.numpy as jnp
from numpyro.distributions import Distribution
from numpyro.primitives import apply_stack


class _Probe(dict[str, Any]):
    """A message with no name, so that handlers act on it but traces leave it out."""

    def __missing__(self, key: str) -> None:
        return None


class JointDistribution(Distribution):
    """Refuses the handlers that would silently repeat its log density once for each row."""

    remedy: ClassVar[str]

    def __init__(self, event_shape: tuple[int, ...], validate_args: bool | None = None) -> None:
        # The scale handler never touches a distribution, so ask the handlers what they would do.
        probe = _Probe(type="plate", args=(1, None), kwargs={"rng_key": None}, cond_indep_stack=[])
        probe["value"] = jnp.arange(1)
        if (scale := apply_stack(probe)["scale"]) is not None and jnp.ndim(scale):
            self._refuse("a scale for each row")
        super().__init__((), event_shape, validate_args=validate_args)

    def expand(self, batch_shape: Sequence[int]) -> Distribution:
        return self._refuse("a plate") if len(batch_shape) else self

    def mask(self, mask: Any) -> Any:
        return self._refuse("a mask or obs_mask") if jnp.ndim(mask) else super().mask(mask)

    def _refuse(self, what: str) -> NoReturn:
        raise ValueError(
            f"A tree ties all its rows together, so it cannot take {what}. {self.remedy}"
        )
