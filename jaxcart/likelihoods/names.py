"""Reads ``likelihood=`` and the arguments that go with it."""

from typing import Any

from jaxcart.likelihoods.counts import Bernoulli, Binomial, Poisson
from jaxcart.likelihoods.gaussian import Gaussian
from jaxcart.likelihoods.likelihood import Likelihood

_NAMED = {kind.__name__.lower(): kind() for kind in (Gaussian, Poisson, Binomial, Bernoulli)}


def read_likelihood(given: Any) -> Likelihood:
    if isinstance(given, Likelihood):
        return given
    if given not in list(_NAMED):
        choices = ", ".join(map(repr, _NAMED))
        raise ValueError(f"likelihood must be one of {choices}, or a Likelihood. Got {given!r}.")
    return _NAMED[given]


def read_size(likelihood: Likelihood, **sizes: Any) -> Any:
    """Whichever of ``exposure`` and ``trials`` the likelihood takes, or else 1."""
    for name, size in sizes.items():
        if size is None:
            continue
        if name != likelihood.size_argument:
            wanted = next(key for key, each in _NAMED.items() if each.size_argument == name)
            raise ValueError(f"{name}= needs likelihood={wanted!r}.")
    size = sizes.get(likelihood.size_argument or "")
    return 1.0 if size is None else size
