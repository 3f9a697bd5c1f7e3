"""The confidence sets that are asked for by name."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxcart.bands import functionals, multiscale, sup_norm
from jaxcart.bands.band import Promise
from jaxcart.bands.cell_averages import cell_averages
from jaxcart.bands.sources import Draws


class Method(NamedTuple):
    build: Callable[..., Any]
    summary: str
    promise: str


_MASS = Promise.POSTERIOR_MASS.value
_LIMIT = Promise.ASYMPTOTIC.value
_IF_DENSE = f"{_LIMIT}, under a SemiDense tree prior"
_SELF_SIMILAR = f"{_LIMIT}, for self-similar f"

GENERAL = {
    "sup_norm": Method(sup_norm.sup_norm_band, "a band of constant width", _MASS),
    "studentised": Method(sup_norm.studentised_band, "mean ± a multiple of sd", _MASS),
}
WAVELET = GENERAL | {
    "adaptive": Method(sup_norm.adaptive_band, "the band (32), with no level", _SELF_SIMILAR),
    "multiscale": Method(multiscale.multiscale_ball, "a ball of wavelet coefficients", _IF_DENSE),
    "intersection": Method(
        multiscale.intersection,
        "that ball within the adaptive band",
        f"{_IF_DENSE}, f self-similar",
    ),
    "functional": Method(functionals.functional_interval, "an interval for ∫ f b", _LIMIT),
    "average": Method(functionals.average_interval, "an interval for an average of f", _LIMIT),
    "contrast": Method(functionals.contrast_interval, "one for a difference of averages", _LIMIT),
    "primitive": Method(functionals.primitive_band, "a band for the integral of f", _LIMIT),
    "cell_averages": Method(
        cell_averages, "intervals for all cell averages", Promise.EVERY_N.value
    ),
}


def named_band(
    posterior: Draws, offered: dict[str, Method], level: float, method: str | None, **options: Any
) -> Any:
    """The set called ``method``. Each has ``contains``, ``center``, ``width`` and ``plot``."""
    if not offered:
        if method is None:
            raise ValueError(f"{_refusal(method, options)} See pointwise_intervals().")
        raise ValueError(f"This result has no method {method!r}. Leave out method=.")
    if method not in offered:
        choices = (f"  {name!r}: {m.summary}. Promise: {m.promise}." for name, m in offered.items())
        raise ValueError("\n".join([f"{_refusal(method, options)} Choose method= from", *choices]))
    return call(offered[method].build, method, posterior, level, **options)


def call(
    build: Callable[..., Any], method: str, posterior: Any, level: float, **options: Any
) -> Any:
    """A wrong option gets an error that lists the right ones."""
    signature = inspect.signature(build)
    try:
        signature.bind(posterior, level, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[2:]) or "none"
        raise TypeError(f"method={method!r}: {error}. Its options are: {known}.") from None
    return build(posterior, level, **options)


def _refusal(method: str | None, options: dict[str, Any]) -> str:
    if method is None and options:
        return f"Only a named method takes {', '.join(options)}."
    if method is None:
        return "No band was measured to cover for this posterior, so it has no default."
    if method in WAVELET:
        return (
            f"method={method!r} needs the posterior of a DyadicCART. "
            "After fit(..., model=DyadicCART()), that is the result's .posterior."
        )
    return f"There is no method {method!r}."
