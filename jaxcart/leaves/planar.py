"""Gaussian leaves for boxes: a constant, or an average over a constant and some planes."""

import abc
import functools
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.coefficients.heights import GPrior
from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.trees.box_sweeps import Boxes
from jaxcart.trees.moments import Moments
from jaxcart.trees.priors import SplitPrior

PerCell = Float[Array, "*cells"]


class Slopes(NamedTuple):
    """A mixture of Gaussians for the slopes, with one component for each prior scale."""

    probabilities: Float[Array, "components *cells"]
    mean: Float[Array, "components d *cells"]
    root: Float[Array, "components d d *cells"]  # the covariance is root' root


class PlanePosterior(NamedTuple):
    """The posterior in each cell, were it a leaf. At ``pivot``, height and slopes are independent.

    The evidence leaves out log √(precision / 2π) for each point.
    """

    log_evidence: PerCell
    height: PerCell
    height_variance: PerCell
    pivot: tuple[PerCell, ...] = ()
    slopes: Slopes | None = None

    def planes(self, centers: tuple[Array, ...]) -> Moments:
        """The mean and covariance of the height at ``centers`` and of the slopes."""
        one = jnp.ones_like(self.height)
        if self.slopes is None:
            return Moments(one, self.height[None], self.height_variance[None, None])
        probabilities, means, roots = self.slopes
        mean = sum(p[None] * m for p, m in zip(probabilities, means, strict=True))
        covariance = sum(
            p[None, None] * row[:, None] * row[None]
            for p, m, root in zip(probabilities, means, roots, strict=True)
            for row in (m - mean, *root)
        )
        scatter = jnp.pad(covariance, [(1, 0), (1, 0)] + [(0, 0)] * one.ndim)
        planes = Moments(
            one,
            jnp.concatenate([self.height[None], mean]),
            scatter.at[0, 0].set(self.height_variance),
        )
        for axis, (center, pivot) in enumerate(zip(centers, self.pivot, strict=True)):
            planes = planes.moved(axis, center - pivot)
        return planes

    def sample(self, rng_key: PRNGKeyArray) -> PlanePosterior:
        """One draw in each cell, as a posterior with no spread."""
        ndim = len(self.pivot)
        noise = jax.random.normal(rng_key, (ndim + 2, *self.height.shape), self.height.dtype)
        height = self.height + jnp.sqrt(self.height_variance) * noise[0]
        draw = self._replace(height=height, height_variance=jnp.zeros_like(height))
        if self.slopes is None:
            return draw
        uniform, below = jax.scipy.special.ndtr(noise[1]), jnp.zeros_like(height)
        slopes = jnp.zeros_like(self.slopes.mean[0])
        for probability, mean, root in zip(*self.slopes, strict=True):
            candidate = mean + sum(z[None] * row for z, row in zip(noise[2:], root, strict=True))
            slopes = jnp.where((uniform >= below)[None], candidate, slopes)
            below += probability
        certain = jnp.ones_like(height)[None]
        return draw._replace(slopes=Slopes(certain, slopes[None], 0 * self.slopes.root[:1]))


class BoxLeaf(eqx.Module):
    """A Gaussian prior on f within a box."""

    # Whether the data's moments are those of (x, y), rather than of y alone.
    reads_coordinates: ClassVar[bool]

    @abc.abstractmethod
    def condition(self, data: Moments, boxes: Boxes) -> PlanePosterior:
        """The posterior in boxes that hold these data, weighted by their precision."""


class HeightLeaf(BoxLeaf):
    """The constant leaves that one of the paper's coefficient priors implies, on the unit cube.

    Independent coefficients of a tree's orthonormal wavelets give independent heights, with a
    variance that is inverse to the leaf's volume. This form is exact under any weights.
    """

    reads_coordinates: ClassVar[bool] = False
    prior: IndependentPrior | GPrior
    n: int = eqx.field(static=True)

    def condition(self, data: Moments, boxes: Boxes) -> PlanePosterior:
        if isinstance(self.prior, GPrior):
            return _flat(data, self.n if self.prior.g is None else self.prior.g)
        return _flat(data, self.prior.scale**2 / math.prod(boxes.widths))


class PlanarLeaf(BoxLeaf):
    """f is a plane, with an N(0, ``height_scale``²) height at the centroid of the box's data.

    Along each axis it rises across the box by N(0, s²), where s is one of ``rise_scales``, each as
    likely. A scale of 0 makes it constant.
    """

    reads_coordinates: ClassVar[bool] = True
    height_scale: Any
    rise_scales: tuple[Any, ...]

    def condition(self, data: Moments, boxes: Boxes) -> PlanePosterior:
        flat = _flat(data._replace(scatter=jnp.zeros_like(data.scatter)), self.height_scale**2)
        fits = [_ridge(data.scatter, [s / w for w in boxes.widths]) for s in self.rise_scales]
        misfits, occams, means, roots = zip(*fits, strict=True)
        least = functools.reduce(jnp.minimum, misfits)
        terms = [o * jnp.exp((least - m) / 2) for o, m in zip(occams, misfits, strict=True)]
        total = sum(terms)
        pivot = tuple(
            jnp.where(data.weight > 0, mean, center)
            for mean, center in zip(data.mean[:-1], boxes.centers, strict=True)
        )
        probabilities = jnp.stack([term / total for term in terms])
        return flat._replace(
            log_evidence=flat.log_evidence + jnp.log(total / len(terms)) - least / 2,
            pivot=pivot,
            slopes=Slopes(probabilities, jnp.stack(means), jnp.stack(roots)),
        )


def require_product_priors(tree_prior: Any, coefficient_prior: Any) -> None:
    """Refuse priors that are no product over the nodes and the leaves of a tree."""
    if not isinstance(tree_prior, SplitPrior):
        raise TypeError(
            f"tree_prior must be GaltonWatson() or Exponential() here. Got {tree_prior!r}."
        )
    one_scale = isinstance(coefficient_prior, IndependentPrior) and not jnp.ndim(
        coefficient_prior.scale
    )
    if not (one_scale or isinstance(coefficient_prior, GPrior)):
        raise TypeError(
            "coefficient_prior must be GPrior() or IndependentPrior() with a single scale for this "
            f"model. Got {coefficient_prior!r}."
        )


def _flat(data: Moments, variance: Any) -> PlanePosterior:
    """f is one N(0, ``variance``) number. The last of the data's variables is y."""
    ratio = variance * data.weight
    mean = data.mean[-1]
    misfit = data.scatter[-1, -1] + data.weight * mean**2 / (1 + ratio)
    log_evidence = -(jnp.log(1 + ratio) + misfit) / 2
    return PlanePosterior(log_evidence, mean * ratio / (1 + ratio), variance / (1 + ratio))


def _ridge(scatter: Array, scales: list[Array]) -> tuple[Array, Array, Array, Array]:
    """Regress y on the axes one at a time, with N(0, ``scales``²) slopes.

    Returns the penalised sum of squares, the Occam factor, the slopes and a root of their
    covariance. The algebra is spelled out, since LAPACK is slow on millions of tiny matrices.
    """
    ndim = len(scales)
    rounding = 4 * jnp.finfo(scatter.dtype).eps
    scales = [jnp.broadcast_to(scale, scatter.shape[2:]) for scale in scales]
    units: list[Any] = [*scales, 1.0]
    gram = [[u * v * scatter[i, j] for j, v in enumerate(units)] for i, u in enumerate(units)]
    zero = jnp.zeros_like(scales[0])
    rows = [[scales[i] if i == j else zero for j in range(ndim)] for i in range(ndim)]
    occam, scores = zero + 1, []
    for k in range(ndim):
        # A pivot is at least 1, and at least the rounding error of the entry that it came from.
        inverse = jax.lax.rsqrt(
            1 + jnp.maximum(gram[k][k], rounding * scales[k] ** 2 * scatter[k, k])
        )
        column = [inverse * entry for entry in gram[k]]
        rows[k] = [inverse * entry for entry in rows[k]]
        for i in range(k + 1, ndim + 1):
            gram[i] = [entry - column[i] * c for entry, c in zip(gram[i], column, strict=True)]
        for i in range(k + 1, ndim):
            rows[i] = [entry - column[i] * r for entry, r in zip(rows[i], rows[k], strict=True)]
        occam *= inverse
        scores.append(column[-1])
    # Charging the most that rounding could hide makes a box split when its fit cannot be trusted.
    misfit = jnp.maximum(gram[-1][-1], 0) + rounding * (scatter[-1, -1] - gram[-1][-1])
    root = jnp.stack([jnp.stack(row) for row in rows])
    slopes = sum((score[None] * row for score, row in zip(scores, root, strict=True)), zero[None])
    return misfit, occam, slopes, root
