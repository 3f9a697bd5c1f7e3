"""Gaussian leaves that average over polynomials of several degrees.

Results that many others depend on are written as quotients. XLA stores a quotient, whereas it
recomputes a product, and all that led to it, in every kernel that needs it.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.bases import polynomials
from jaxcart.bases.polynomials import Polynomial
from jaxcart.leaves.leaf import Leaf, LeafPosterior
from jaxcart.trees.heap import keep

PerCell = Float[Array, "*cells"]
Row = tuple[PerCell, ...]


class Triangle(NamedTuple):
    """The QR factor of a cell's weighted columns (1, u, u², ..., y).

    Sums of powers would be cheaper to merge, but in float32 they lose the residual as soon as the
    signal is strong.
    """

    rows: tuple[Row, ...]  # row j starts on the diagonal, and ends with its entry for y
    residual: PerCell  # the sum of squares that the highest degree leaves

    def within(self, center: PerCell, half_width: PerCell) -> Triangle:
        """The same data in the coordinate of a parent, of which they fill the given part."""

        def column(row: Row, first: int, power: int) -> PerCell:
            return _total(
                math.comb(power, j) * center ** (power - j) * half_width**j * row[j - first]
                for j in range(first, power + 1)
            )

        size = len(self.rows)
        rows = tuple(
            (*(column(row, first, power) for power in range(first, size)), row[-1])
            for first, row in enumerate(self.rows)
        )
        return Triangle(rows, self.residual)

    def join(self, other: Triangle) -> Triangle:
        """The factor of both sets of rows, by one Householder reflection for each column."""
        rows: list[Row] = []
        rest: list[Row] = []
        for own, theirs in zip(self.rows, other.rows, strict=True):
            pivot, rest = _reflect(own, [theirs, *rest])
            rows.append(pivot)
        misfit = _total(row[0] ** 2 for row in rest)
        return Triangle(tuple(rows), self.residual + other.residual + misfit)

    def orthonormal_basis(self) -> tuple[Polynomial, ...]:
        """The polynomials of each degree that are orthonormal under these rows."""
        basis: list[Polynomial] = []
        for power, row in enumerate(self.rows):
            remainder: Polynomial = (*[jnp.zeros_like(row[0])] * power, jnp.ones_like(row[0]))
            for j, lower in enumerate(basis):
                part = polynomials.scale(lower, -self.rows[j][power - j])
                remainder = polynomials.add(remainder, part)
            basis.append(tuple(coefficient / row[0] for coefficient in remainder))
        return tuple(basis)


def _total(terms: Iterable[PerCell]) -> PerCell:
    return functools.reduce(operator.add, terms)


def _reflect(top: Row, below: list[Row]) -> tuple[Row, list[Row]]:
    """Gather the first column into the top row. Return that, and what is left of the others."""
    # Nudging the diagonal gives an empty column a reflection and a gradient like any other.
    rows = [(top[0] + 1e-12, *top[1:]), *below]
    norm = jnp.sqrt(_total(row[0] ** 2 for row in rows))
    pivot = [_total(row[0] * row[j] for row in rows) / norm for j in range(1, len(top))]
    inverse_sum = 1 / (rows[0][0] + norm)
    rest = [
        tuple(row[j] - row[0] * inverse_sum * (top[j] + p) for j, p in enumerate(pivot, 1))
        for row in below
    ]
    return (norm, *pivot), rest


class PolynomialPosterior(LeafPosterior):
    """Given its degree d, f is the sum over j ≤ d of N(``scores[j]``, 1) times ``basis[j]``."""

    degree_probabilities: tuple[PerCell, ...]
    basis: tuple[Polynomial, ...]
    scores: tuple[PerCell, ...]

    def moments(self) -> tuple[Polynomial, Polynomial]:
        chances, size = self.degree_probabilities, len(self.scores)
        present = [_total(chances[j:]) for j in range(size)]
        mean = self._combine([p * score for p, score in zip(present, self.scores, strict=True)])
        variance = polynomials.multiply(self.basis[0], self.basis[0])
        for j in range(1, size):
            # Terms j < k are both in only if k is, so their covariance is P(j out) P(k in).
            doubt = _total(chances[:j]) * self.scores[j]
            partner = polynomials.scale(self.basis[j], present[j] * (1 + doubt * self.scores[j]))
            for k in range(j + 1, size):
                weight = 2 * doubt * present[k] * self.scores[k]
                partner = polynomials.add(partner, polynomials.scale(self.basis[k], weight))
            variance = polynomials.add(variance, polynomials.multiply(self.basis[j], partner))
        return mean, variance

    def sample(self, rng_key: PRNGKeyArray) -> Polynomial:
        first = self.scores[0]
        pick, *noise = jax.random.normal(rng_key, (1 + len(self.scores), *first.shape), first.dtype)
        uniform = jax.scipy.special.ndtr(pick)
        thresholds: list[ArrayLike] = [-1, *itertools.accumulate(self.degree_probabilities[:-1])]
        terms = zip(thresholds, self.scores, noise, strict=True)
        return self._combine([jnp.where(uniform > t, score + e, 0) for t, score, e in terms])

    def usage(self) -> tuple[PerCell, ...]:
        """The probability of each degree, in cells that were large enough to choose freely."""
        free = self.degree_probabilities[-1] > 0
        return tuple(chance * free for chance in self.degree_probabilities)

    def _combine(self, multiples: list[PerCell]) -> Polynomial:
        return functools.reduce(
            polynomials.add, map(polynomials.scale, self.basis, multiples, strict=True)
        )


class PolynomialLeaf(Leaf):
    """f is a polynomial, seen with Gaussian noise of precision ``weights``.

    The coefficient of the j-th orthonormal Legendre polynomial across the cell is
    N(0, ``scales[j]``²), and degree j has prior weight ``degree_weights[j]``, which is positive.
    Their length sets the highest degree. A degree j ≥ 1 needs j + 2 sites. The evidence leaves out
    log √(weight / 2π) for each site.
    """

    scales: Float[ArrayLike, " degrees"] | tuple[float, ...] = (1.0, 0.5, 0.25)
    degree_weights: Float[ArrayLike, " degrees"] | tuple[float, ...] = (1.0, 1.0, 1.0)

    @property
    def num_kinds(self) -> int:
        return len(jnp.asarray(self.scales))

    def summarize(
        self,
        y: Float[Array, " sites"],
        weights: Float[Array, " sites"],
        position: Float[Array, " sites"],
    ) -> Triangle:
        size, zero = self.num_kinds, jnp.zeros_like(y)
        root = jnp.where(weights > 0, jnp.sqrt(jnp.where(weights > 0, weights, 1)), 0)
        first = (*(root * position**power for power in range(size)), root * y)
        return Triangle((first, *((zero,) * (size + 1 - j) for j in range(1, size))), zero)

    def merge(self, left: Triangle, right: Triangle, left_share: PerCell) -> Triangle:
        right_share = 1 - left_share
        return left.within(-right_share, left_share).join(right.within(left_share, right_share))

    def condition(self, statistics: Triangle, num_sites: PerCell) -> PolynomialPosterior:
        prior = self._as_rows()
        fit = statistics.join(prior)
        basis, scores = fit.orthonormal_basis(), tuple(row[-1] for row in fit.rows)
        allowed = [(j == 0) | (num_sites >= j + 2) for j in range(len(scores))]
        weights = [w * a for w, a in zip(jnp.asarray(self.degree_weights), allowed, strict=True)]

        # Each degree is scored against the highest allowed, whose term then cannot underflow.
        lost = [jnp.where(a, score**2 / 2, 0) for a, score in zip(allowed, scores, strict=True)]
        barred = _total(jnp.where(a, 0, s**2) for a, s in zip(allowed, scores, strict=True))
        ratios = [before[0] * phi[-1] for before, phi in zip(prior.rows, basis, strict=True)]
        occam = list(itertools.accumulate(ratios[1:], operator.mul, initial=1))
        terms = [
            weights[j] * occam[j] * jnp.exp(-_total(lost[j + 1 :])) for j in range(len(scores) - 1)
        ]
        terms.append(weights[-1] * occam[-1])
        total = _total(terms)

        log_evidence = jnp.log(total / _total(weights)) + jnp.log(ratios[0])
        log_evidence = keep(log_evidence - (fit.residual + barred) / 2)
        chances = tuple(term / total for term in terms)
        return PolynomialPosterior(log_evidence, chances, basis, scores)

    def _as_rows(self) -> Triangle:
        """The prior as observations: each Legendre coefficient was seen to be zero."""
        scales = jnp.asarray(self.scales)
        size, zero = len(scales), jnp.zeros((), scales.dtype)
        powers = [np.polynomial.legendre.poly2leg(np.eye(size)[power]) for power in range(size)]
        precisions = 1 / scales
        rows = tuple(
            (*(float(c[j]) / (2 * j + 1) ** 0.5 * precisions[j] for c in powers[j:]), zero)
            for j in range(size)
        )
        return Triangle(rows, zero)
