"""Student-t and Cauchy observations, as Gaussian ones that each have a latent precision.

Given those precisions a tree can be drawn exactly. Without them a proposal that takes in an outlier
is refused, as the way back looks impossible, and a jump stays where it first fell.
"""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, Bool, PRNGKeyArray
from numpyro.primitives import Messenger

_WRAPPERS = dist.ExpandedDistribution, dist.MaskedDistribution, dist.Independent


def _heavy_sites(sites: Mapping[str, Any]) -> dict[str, Any]:
    """A likelihood that is raised to a power is no longer such a mixture."""
    return {
        name: site
        for name, site in sites.items()
        if site.get("is_observed")
        and site["scale"] is None
        and type(_innermost(site["fn"])) in (dist.StudentT, dist.Cauchy)
    }


def sample_precisions(
    rng_key: PRNGKeyArray, sites: Mapping[str, Any], settling: Bool[Array, ""]
) -> dict[str, Array]:
    """From their conditional, given all the values in a trace of the model.

    While ``settling``, no row is an outlier. A tree soon lets go of a row that it should not have
    followed, but may never find a tall, narrow feature whose rows have lost their weight.
    """
    precisions = {}
    for number, (name, site) in enumerate(_heavy_sites(sites).items()):
        law, key = _innermost(site["fn"]), jax.random.fold_in(rng_key, number)
        shape = jnp.broadcast_shapes(site["fn"].shape(), jnp.shape(site["value"]))
        freedom, scores = _freedom(law), jnp.nan_to_num((site["value"] - law.loc) / law.scale)
        gamma = jax.random.gamma(key, (freedom + 1) / 2, shape)
        precisions[name] = jnp.maximum(
            2 * gamma / (freedom + scores**2), jnp.where(settling, 1, 1e-20)
        )
    return precisions


class GivenPrecisions(Messenger):
    """Puts the joint density of an observation and its precision in place of its own."""

    def __init__(self, precisions: Mapping[str, Array]) -> None:
        self.precisions = precisions
        super().__init__()

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["name"] in self.precisions:
            msg["fn"] = _given(msg["fn"], self.precisions[msg["name"]])


class _Joint(dist.Normal):
    pytree_data_fields = ("log_prior",)

    def __init__(self, law: Any, precision: Array) -> None:
        half = _freedom(law) / 2
        self.log_prior = dist.Gamma(half, half).log_prob(precision)
        super().__init__(law.loc, law.scale * jax.lax.rsqrt(precision))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return super().log_prob(value) + self.log_prior


def _given(law: Any, precision: Array) -> Any:
    if not isinstance(law, _WRAPPERS):
        return _Joint(law, precision)
    wrapper = copy.copy(law)
    wrapper.base_dist = _given(law.base_dist, precision)
    return wrapper


def _innermost(law: Any) -> Any:
    return _innermost(law.base_dist) if isinstance(law, _WRAPPERS) else law


def _freedom(law: Any) -> Any:
    return 1.0 if isinstance(law, dist.Cauchy) else law.df
