"""Gaussian leaves that average over a constant, a line and a parabola."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.bases import polynomials
from jaxcart.bases.polynomials import Polynomial
from jaxcart.models.leaves.leaf import Leaf, LeafPosterior

PerCell = Float[Array, "*cells"]


class Triangle(NamedTuple):
    """The QR factor of a cell's weighted columns (1, u, u², y).

    Its first row is kept as a weight and three means. Sums of powers would be cheaper to merge,
    but in float32 they lose the residual as soon as the signal is strong.
    """

    weight: PerCell
    mean_u: PerCell
    mean_uu: PerCell
    mean_y: PerCell
    line_u: PerCell
    line_uu: PerCell
    line_y: PerCell
    bend_uu: PerCell
    bend_y: PerCell
    residual: PerCell  # the sum of squares that a parabola leaves

    def within(self, center: PerCell, half_width: PerCell) -> "Triangle":
        """The same data in the coordinate of a parent, of which they fill the given part."""
        cross = 2 * center * half_width
        return self._replace(
            mean_u=center + half_width * self.mean_u,
            mean_uu=center**2 + cross * self.mean_u + half_width**2 * self.mean_uu,
            line_u=half_width * self.line_u,
            line_uu=cross * self.line_u + half_width**2 * self.line_uu,
            bend_uu=half_width**2 * self.bend_uu,
        )

    def join(self, other: "Triangle") -> "Triangle":
        """The factor of both sets of rows, by Gram-Schmidt on the two triangles."""
        weight = self.weight + other.weight
        share = other.weight / jnp.where(weight > 0, weight, 1)
        leftover = self.weight * share
        root = leftover * _inverse_root(leftover)
        steps = [b - a for a, b in zip(self[1:4], other[1:4], strict=True)]
        # Starting from the heavier side keeps a mean exact when the other side has no weight.
        means = [
            jnp.where(share < 0.5, a + share * step, b - (1 - share) * step)
            for a, b, step in zip(self[1:4], other[1:4], steps, strict=True)
        ]
        rows = [self[4:7], other[4:7], [root * step for step in steps]]
        line, rows = _eliminate(rows)
        bend, rows = _eliminate([*rows, self[7:9], other[7:9]])
        residual = self.residual + other.residual + sum(row[0] ** 2 for row in rows)
        return Triangle(weight, *means, *line, *bend, residual)


def _inverse_root(square: PerCell) -> PerCell:
    """Zero at zero, with a finite gradient."""
    positive = square > 1e-24
    return jnp.where(positive, jax.lax.rsqrt(jnp.where(positive, square, 1)), 0)


def _eliminate(rows: list) -> tuple[list[PerCell], list]:
    """Rotate the first column into one row. Return it, and what is left of the other columns."""
    inverse_norm = _inverse_root(sum(row[0] ** 2 for row in rows))
    pivot = [inverse_norm * sum(row[0] * row[j] for row in rows) for j in range(len(rows[0]))]
    rest = [[row[j] - inverse_norm * row[0] * pivot[j] for j in range(1, len(row))] for row in rows]
    return pivot, rest


class PolynomialPosterior(LeafPosterior):
    """Given the degree, f is ``level`` plus independent multiples of ``line`` and ``bend``."""

    degree_probabilities: tuple[PerCell, PerCell, PerCell]
    level: PerCell
    level_variance: PerCell
    line: Polynomial
    line_score: PerCell  # the multiple is N(score, 1)
    bend: Polynomial
    bend_score: PerCell

    def moments(self) -> tuple[Polynomial, Polynomial]:
        flat, straight, bent = self.degree_probabilities
        sloped = straight + bent
        mean = self._combine(self.level, sloped * self.line_score, bent * self.bend_score)
        line_variance = sloped * (1 + flat * self.line_score**2)
        bend_variance = bent * (1 + (flat + straight) * self.bend_score**2)
        covariance = flat * bent * self.line_score * self.bend_score
        with_line = polynomials.add(
            polynomials.scale(self.line, line_variance),
            polynomials.scale(self.bend, 2 * covariance),
        )
        variance = polynomials.add(
            polynomials.multiply(self.line, with_line),
            polynomials.multiply(self.bend, polynomials.scale(self.bend, bend_variance)),
        )
        return mean, polynomials.add(variance, (self.level_variance,))

    def sample(self, rng_key: PRNGKeyArray) -> Polynomial:
        flat, straight, _ = self.degree_probabilities
        noise = jax.random.normal(rng_key, (4, *flat.shape), flat.dtype)
        pick = jax.scipy.special.ndtr(noise[3])
        return self._combine(
            self.level + jnp.sqrt(self.level_variance) * noise[0],
            jnp.where(pick > flat, self.line_score + noise[1], 0),
            jnp.where(pick > flat + straight, self.bend_score + noise[2], 0),
        )

    def _combine(self, level: PerCell, line: PerCell, bend: PerCell) -> Polynomial:
        shape = polynomials.add(
            polynomials.scale(self.line, line), polynomials.scale(self.bend, bend)
        )
        return polynomials.add(shape, (level,))


class PolynomialLeaf(Leaf):
    """f is a polynomial of degree 0, 1 or 2, seen with Gaussian noise of precision ``weights``.

    The coefficient of the j-th orthonormal Legendre polynomial across the cell is
    N(0, ``scales[j]``²), and degree j has prior weight ``degree_weights[j]``. A degree j ≥ 1 needs
    j + 2 sites. The evidence leaves out log √(weight / 2π) for each site.
    """

    scales: Float[ArrayLike, " 3"] | tuple[float, float, float] = (1.0, 0.5, 0.25)
    degree_weights: Float[ArrayLike, " 3"] | tuple[float, float, float] = (1.0, 1.0, 1.0)

    def summarize(
        self,
        y: Float[Array, " sites"],
        weights: Float[Array, " sites"],
        position: Float[Array, " sites"],
    ) -> Triangle:
        return Triangle(weights, position, position**2, y, *[jnp.zeros_like(y)] * 6)

    def merge(self, left: Triangle, right: Triangle, left_share: PerCell) -> Triangle:
        right_share = 1 - left_share
        return left.within(-right_share, left_share).join(right.within(left_share, right_share))

    def condition(self, statistics: Triangle, num_sites: PerCell) -> PolynomialPosterior:
        prior = self._as_rows()
        fit = statistics.join(prior)
        inverse_line, inverse_bend = 1 / fit.line_u, 1 / fit.bend_uu

        flat, straight, bent = jnp.asarray(self.degree_weights)
        straight, bent = straight * (num_sites >= 3), bent * (num_sites >= 4)
        line_factor = prior.line_u * inverse_line
        factors = [flat, straight * line_factor, bent * line_factor * prior.bend_uu * inverse_bend]
        # What each degree leaves unexplained, beyond the highest that is allowed.
        bend_misfit, line_misfit = fit.bend_y**2 / 2, fit.line_y**2 / 2
        left_out = jnp.where(bent > 0, 0, bend_misfit + jnp.where(straight > 0, 0, line_misfit))
        bend_misfit = jnp.where(bent > 0, bend_misfit, 0)
        line_misfit = jnp.where(straight + bent > 0, line_misfit, 0)
        terms = (
            factors[0] * jnp.exp(-line_misfit - bend_misfit),
            factors[1] * jnp.exp(-bend_misfit),
            factors[2],
        )
        total = terms[0] + terms[1] + terms[2]
        occam = total * jnp.sqrt(prior.weight / fit.weight) / (flat + straight + bent)

        tilt = fit.line_uu * inverse_line
        bend = (tilt * fit.mean_u - fit.mean_uu, -tilt, jnp.ones_like(tilt))
        return PolynomialPosterior(
            log_evidence=jnp.log(occam) - fit.residual / 2 - left_out,
            degree_probabilities=(terms[0] / total, terms[1] / total, terms[2] / total),
            level=fit.mean_y,
            level_variance=1 / fit.weight,
            line=(-fit.mean_u * inverse_line, inverse_line),
            line_score=fit.line_y,
            bend=polynomials.scale(bend, inverse_bend),
            bend_score=fit.bend_y,
        )

    def _as_rows(self) -> Triangle:
        """The prior, as three observations of zero."""
        level, line, bend = jnp.asarray(self.scales)
        zero = jnp.zeros_like(level)
        rows = Triangle(*[zero] * 10)
        return rows._replace(
            weight=level**-2,
            mean_uu=zero + 1 / 3,
            line_u=1 / (3**0.5 * line),
            bend_uu=2 / (45**0.5 * bend),
        )
