"""Groups of rows that share noise: each has a random level, and a random slope along x.

A group that spans a good part of x shows its own effect, which is then taken out of y. The effect
of one that sits at a single place cannot be told from f, so it stays in as noise, and the group's
rows count for less. Either way, the mean effect of a few groups is not zero. That error is worked
out exactly for polynomials in x, and added to the doubt about f.
"""

import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcart.data.working import Groups, ratio
from jaxcart.designs.design import Design, PerRow

Matrix = Float[Array, "terms terms"]

_EM_STEPS = 30
_FULL_SPAN = 1 / 3  # of the sd of x: a group with this spread has all of its effect taken out
# In float32, a product on a GPU would otherwise keep three digits.
_einsum = functools.partial(jnp.einsum, precision="highest")


class GroupEffects(NamedTuple):
    """On the scale of the trees."""

    effects: PerRow
    trend: PerRow  # the polynomial that was left in the residuals
    left_in: PerRow  # the share of its effect that stays in a row
    inflation: PerRow  # of a row's variance, for that share
    leverage: PerRow  # the variance of the effect, over that of the row's own noise
    shared: Float[Array, "terms *sites"]  # the error in f is these, times independent N(0, 1)
    loadings: Float[Array, "rows effects"]  # a group's effects are these, times its own N(0, 1)
    num_groups: Float[Array, ""]


def estimate(
    design: Design, groups: Groups, residuals: PerRow, precision: PerRow, absorbed: PerRow
) -> GroupEffects:
    """REML for the effects' covariance, by EM, with the polynomials as fixed effects.

    ``absorbed`` is the variance of the fit that left the residuals.
    """
    by_group = functools.partial(
        jax.ops.segment_sum, segment_ids=groups.code, num_segments=groups.capacity
    )
    at_rows, seen = jax.vmap(design.at_rows, out_axes=1), precision > 0
    x = _scaled(design, seen)
    rows, total = at_rows(x), by_group(precision)
    centred = rows - ratio(by_group(precision[:, None] * rows), total[:, None])[groups.code]
    within = ratio(by_group(precision * (centred**2).sum(1)), total)
    overall = jnp.var(rows, axis=0, where=seen[:, None]).sum()
    left_in = 1 - jnp.minimum(jnp.sqrt(ratio(within, overall)) / _FULL_SPAN, 1)
    # Where groups sit at one place, slopes of their own would only take up that of f. One factor
    # serves them all, or a group that left early would need a wild slope, and shift the others'.
    span = 1 - jnp.nanmedian(jnp.where(total > 0, left_in, jnp.nan))
    z = jnp.column_stack([jnp.ones(len(rows)), rows * span**2])
    polynomials = _orthonormal(_polynomials(x), design.totals(precision).ravel())
    basis, weighted = at_rows(polynomials), precision[:, None] * z

    zz, zb = (by_group(weighted[:, :, None] * other[:, None]) for other in (z, basis))
    zr, br = (
        by_group(weighted * residuals[:, None]),
        _einsum("ik,i->k", basis, precision * residuals),
    )
    count = jnp.count_nonzero(total).astype(total.dtype)

    hidden = (left_in * ratio(by_group(precision * absorbed), total)).sum() / count

    def given(covariance: Matrix) -> tuple[Array, Array, Array, Array, Matrix]:
        """The effects, their covariance with the trend unknown and known, and the trend."""
        identity = jnp.eye(len(covariance))
        own = jnp.linalg.solve(
            identity + _einsum("ab,gbc->gac", covariance, zz),
            jnp.broadcast_to(covariance, zz.shape),
        )
        pull = _einsum("gab,gbk->gak", own, zb)
        information = jnp.eye(len(br)) * (1 + 1e-6) - _einsum("gaj,gak->jk", zb, pull)
        inverse = jnp.linalg.inv(information)
        fixed = _einsum("jk,k->j", inverse, br - _einsum("gak,ga->k", pull, zr))
        effects = _einsum("gab,gb->ga", own, zr) - _einsum("gak,k->ga", pull, fixed)
        return (
            effects,
            own + _einsum("gaj,jk,gbk->gab", pull, inverse, pull),
            own,
            fixed,
            information,
        )

    def improve(step: int, covariance: Matrix) -> Matrix:
        effects, doubt, *_ = given(covariance)
        second = jnp.mean(
            effects[:, :, None] * effects[:, None] + doubt, 0, where=total[:, None, None] > 0
        )
        return second.at[0, 0].add(hidden * _revealed(second[0, 0], total, count))

    start = jnp.eye(z.shape[1]) * jnp.average(residuals**2, weights=precision)
    covariance = jax.lax.fori_loop(0, _EM_STEPS, improve, start)
    effects, _, doubt, fixed, information = given(covariance)

    sizes, directions = jnp.linalg.eigh(covariance)
    loadings = _einsum("ia,ab,b->ib", z, directions, jnp.sqrt(jnp.maximum(sizes, 0)))
    inflation = 1 + (left_in**2 * total)[groups.code] * (loadings**2).sum(1)
    leverage = precision * _einsum("ia,iab,ib->i", z, doubt[groups.code], z)
    # The trees see the lowered precision. What generalised least squares has beyond it is shared.
    seen_by_trees = _einsum("ij,i,ik->jk", basis, precision / inflation, basis)
    unused = jnp.eye(len(br)) * (
        1 + 1e-6 - jnp.diag(_einsum("ij,i,ik->jk", basis, precision, basis))
    )
    gap = jnp.linalg.inv(information) - jnp.linalg.inv(seen_by_trees + unused)
    sizes, directions = jnp.linalg.eigh(gap)
    shared = _einsum("k,jk,js->ks", jnp.sqrt(jnp.maximum(sizes, 0)), directions, polynomials)
    # Rounding loses the information when effects dwarf the noise. Their mean has this much doubt.
    ones_and_x = jnp.concatenate([jnp.ones_like(x[:1]), x])
    least = _einsum("as,ab,bs->s", ones_and_x, covariance, ones_and_x) / count
    least *= 1 - jnp.mean(left_in, where=total > 0)
    shared = jnp.vstack([shared, jnp.sqrt(jnp.maximum(least - (shared**2).sum(0), 0))])
    return GroupEffects(
        (z * effects[groups.code]).sum(1),
        (basis * fixed).sum(1),
        left_in[groups.code],
        inflation,
        jnp.minimum(leverage, 1),
        shared.reshape(-1, *design.shape),
        loadings,
        count,
    )


def _revealed(variance: Array, total: Array, count: Array) -> Array:
    """The share of an effect's variance that its own rows reveal, for a typical group.

    Only that share can have gone into the fit, and adding more at each step would never settle.
    """
    signal = variance * total.sum() / count
    return (signal / (1 + signal)) ** 2


def _scaled(design: Design, seen: Array) -> Float[Array, "covariates sites"]:
    """The sites' coordinates, from -1 to 1 over the observed rows."""
    x = design.coordinates()
    rows = jax.vmap(design.at_rows)(x)
    low = rows.min(1, where=seen, initial=jnp.inf, keepdims=True)
    high = rows.max(1, where=seen, initial=-jnp.inf, keepdims=True)
    return jnp.clip(ratio(2 * x - low - high, high - low), -1, 1)


def _polynomials(x: Float[Array, "covariates sites"]) -> Float[Array, "terms sites"]:
    """Chebyshev's, up to a total degree that gives about ten of them or fewer."""
    degree, angles = max(6 // len(x), 2), jnp.arccos(x)
    orders = [k for k in itertools.product(range(degree + 1), repeat=len(x)) if sum(k) <= degree]
    return jnp.cos(jnp.array(sorted(orders, key=sum), float)[:, :, None] * angles).prod(1)


def _orthonormal(terms: Float[Array, "terms sites"], weights: Float[Array, " sites"]) -> Array:
    """Gram-Schmidt, lowest degree first. A term that too few sites cannot tell apart becomes 0."""

    def add(k: int, done: Array) -> Array:
        rest = terms[k]
        for _ in range(2):  # the second round mends the rounding of the first
            rest -= _einsum("j,js->s", _einsum("js,s->j", done, weights * rest), done)
        square = (weights * rest**2).sum()
        return done.at[k].set(jnp.where(square > 1e-4 * weights.sum(), rest * square**-0.5, 0))

    return jax.lax.fori_loop(0, len(terms), add, jnp.zeros_like(terms))
