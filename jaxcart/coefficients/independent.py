"""Independent coefficients in any orthonormal basis (9)."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.bases.basis import Basis
from jaxcart.bases.haar import Haar
from jaxcart.checks import require_positive
from jaxcart.coefficients.heights import LeafHeights
from jaxcart.coefficients.prior import CoefficientPrior, Factorised
from jaxcart.data.grid import GridData
from jaxcart.data.traced import log_constant
from jaxcart.trees import heap
from jaxcart.trees.distribution import TreeDistribution
from jaxcart.trees.hyperparameter import as_leaf

Nodes = Float[Array, " nodes"]


class Slab(eqx.Module):
    """The posterior of coefficients that are included, each observed once with Gaussian noise."""

    observed: Nodes
    precision: Float[Array, ""]
    scale: Float[Array, "..."]  # one number, or one for each node

    @abc.abstractmethod
    def log_marginal(self) -> Nodes:
        """The log density of each observation, over that of the noise at zero."""

    @abc.abstractmethod
    def moments(self) -> tuple[Nodes, Nodes]:
        """The mean and the variance of each coefficient."""

    @abc.abstractmethod
    def sample(self, rng_key: PRNGKeyArray) -> Nodes:
        """One draw of every coefficient."""


class GaussianSlab(Slab):
    def log_marginal(self) -> Nodes:
        ratio = self.precision * self.scale**2
        return -(jnp.log1p(ratio) + self.precision / (1 + ratio) * self.observed**2) / 2

    def moments(self) -> tuple[Nodes, Nodes]:
        ratio = self.precision * self.scale**2
        kept = ratio / (1 + ratio)
        return kept * self.observed, jnp.broadcast_to(kept / self.precision, self.observed.shape)

    def sample(self, rng_key: PRNGKeyArray) -> Nodes:
        loc, variance = self.moments()
        return loc + jnp.sqrt(variance) * jax.random.normal(rng_key, loc.shape, loc.dtype)


class IndependentCoefficients(Factorised):
    """f given a tree, as a sum of independent coefficients times basis functions."""

    slab: Slab
    basis: Basis
    grid_depth: int = eqx.field(static=True)

    @classmethod
    def from_data(
        cls, slab_type: type[Slab], scale: Any, data: GridData, basis: Basis, depth: int
    ) -> IndependentCoefficients:
        if data.weights is not None:
            raise ValueError(
                "This prior is exact only with equal weights and a power of two points. Otherwise "
                "use the Haar basis with GPrior, or with IndependentPrior and a single scale."
            )
        if jnp.ndim(scale) > 1 or (jnp.ndim(scale) == 1 and len(scale) < max(depth, 1)):
            raise ValueError(
                f"scale must be a number, or hold one for each of the {depth} levels. "
                f"Got shape {jnp.shape(scale)}."
            )
        scale = jnp.asarray(scale, data.y.dtype)
        if scale.ndim:
            scale = heap.spread(scale[:depth], scale[0])
        observed, precision = basis.analyze(data.y), len(data.y) / data.noise_scale**2
        slab = slab_type(observed[: 2**depth], precision, scale)
        too_deep = precision * (observed[2**depth :] ** 2).sum() / 2
        full = (
            len(data.y) * log_constant(data.noise_scale**-2) + slab.log_marginal().sum() - too_deep
        )
        return cls(full, slab, basis, heap.depth_of(data.y))

    def gains(self) -> Nodes:
        return self.slab.log_marginal() + self.slab.precision * self.slab.observed**2 / 2

    def mean(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        loc, _ = self.slab.moments()
        return self.basis.synthesize(self._deepen(trees.inclusion_probabilities() * loc))

    def variance(self, trees: TreeDistribution) -> Float[Array, " grid"]:
        loc, variance = self.slab.moments()
        inclusion = trees.inclusion_probabilities()
        if not trees.hereditary:
            variance += (1 - inclusion) * loc**2
        within = self.basis.power_sum(self._deepen(inclusion * variance), 2)
        if not trees.hereditary:
            return within
        return within + self.basis.selection_variance(self._deepen(loc), trees)

    def sample(self, rng_key: PRNGKeyArray, tree: Bool[Array, " nodes"]) -> Float[Array, " grid"]:
        return self.basis.synthesize(self._deepen(jnp.where(tree, self.slab.sample(rng_key), 0)))

    def _deepen(self, coefficients: Nodes) -> Float[Array, " grid"]:
        return heap.deepen(coefficients, self.grid_depth)


class IndependentPrior(CoefficientPrior):
    """Independent N(0, scale^2) coefficients (9).

    ``scale`` is one number, or one for each level; the scaling coefficient shares that of level 0.
    With a single scale and the Haar basis, any weights and any n are allowed.
    """

    scale: Any = eqx.field(default=1.0, converter=as_leaf)

    def __check_init__(self) -> None:
        require_positive(self.scale, "scale")

    def condition(self, data: GridData, basis: Basis, depth: int) -> Factorised:
        if data.weights is not None and isinstance(basis, Haar) and jnp.ndim(self.scale) == 0:
            # Unequal weights couple the coefficients, but the leaf heights stay independent (16).
            return LeafHeights.from_data(data, self.scale**2 * 2.0 ** jnp.arange(depth + 1))
        return IndependentCoefficients.from_data(GaussianSlab, self.scale, data, basis, depth)
