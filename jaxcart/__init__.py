"""Bayesian CART on JAX and NumPyro: exact tree posteriors and bands that cover.

The public names are listed in ``__init__.pyi``. Each loads on first use, so that a plain ``fit``
does not wait for NumPyro or matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
