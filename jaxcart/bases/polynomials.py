"""Polynomials in a cell's own coordinate u, which runs from -1 to 1.

A polynomial is a tuple of coefficient arrays, lowest power first. Separate arrays vectorise
better than a short trailing axis, and a constant costs no more than a plain array.
"""

import itertools
import math

from jaxtyping import Array, ArrayLike, Float

Polynomial = tuple[Float[Array, "*cells"], ...]


def add(a: Polynomial, b: Polynomial) -> Polynomial:
    shared = min(len(a), len(b))
    return (*(a[j] + b[j] for j in range(shared)), *a[shared:], *b[shared:])


def scale(a: Polynomial, factor: Float[ArrayLike, "*cells"]) -> Polynomial:
    return tuple(coefficient * factor for coefficient in a)


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    terms: dict[int, Array] = {}
    for (i, first), (j, second) in itertools.product(enumerate(a), enumerate(b)):
        terms[i + j] = terms[i + j] + first * second if i + j in terms else first * second
    return tuple(terms[power] for power in range(len(terms)))


def evaluate(a: Polynomial, u: Float[ArrayLike, "*cells"]) -> Float[Array, "*cells"]:
    value = a[-1]
    for coefficient in reversed(a[:-1]):
        value = value * u + coefficient
    return value


def restrict(
    a: Polynomial, center: Float[Array, "*cells"], half_width: Float[Array, "*cells"]
) -> Polynomial:
    """The same function, in the coordinate of the part ``center ± half_width`` of the cell."""
    derivatives = (
        tuple(math.comb(j, power) * a[j] for j in range(power, len(a))) for power in range(len(a))
    )
    return tuple(evaluate(d, center) * half_width**power for power, d in enumerate(derivatives))
