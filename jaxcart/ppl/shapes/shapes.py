"""What a prior on the leaves of a term must supply."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.data.working import WorkingData
from jaxcart.designs.sites import Sites
from jaxcart.leaves.leaf import Leaf, LeafPosterior
from jaxcart.ppl import packing
from jaxcart.ppl.density import Values
from jaxcart.ppl.packing import Cells
from jaxcart.ppl.term import Tree

Level = Int[ArrayLike, ""]
Draw = Callable[[PRNGKeyArray], Tree]
Move = Callable[[PRNGKeyArray, "Shapes"], tuple[Tree, Scalar]]


class LeafData(NamedTuple):
    """Gaussian data at the sites and their padding, with the prior within a leaf."""

    leaf: Leaf
    y: Values
    precision: Values
    sites: Sites


class Blocks(NamedTuple):
    """Runs of whole leaves, which a move redraws independently of one another."""

    cells: Cells
    is_leaf: Bool[Array, " sites"]  # it stays one leaf, and only its coefficients move

    @classmethod
    def whole(cls, num_sites: int) -> Blocks:
        zero = jnp.zeros(num_sites, jnp.int32)
        return cls(Cells(zero, zero + num_sites), zero > 0)


class Exact(eqx.Module):
    """The posterior of the leaves and their coefficients, given Gaussian data."""

    @abc.abstractmethod
    def within(self, blocks: Blocks) -> tuple[Values, Draw]:
        """The log evidence of the block around each site, and a way to redraw them all."""

    @abc.abstractmethod
    def posterior_of(self, leaves: Cells) -> LeafPosterior:
        """Of the leaf around each site."""

    def fill(self, rng_key: PRNGKeyArray, leaves: Cells) -> Tree:
        """Conjugate coefficients for the given leaves."""
        return packing.pack(leaves, self.posterior_of(leaves).sample(rng_key))


class Shapes(eqx.Module):
    """A prior on the division of sorted sites into leaves."""

    num_sites: int = eqx.field(static=True)

    @abc.abstractmethod
    def sample(self, rng_key: PRNGKeyArray) -> Cells:
        """One draw from the prior."""

    @abc.abstractmethod
    def log_prob(self, leaves: Cells) -> Scalar:
        """Normalised, and differentiable in any hyperparameters."""

    @abc.abstractmethod
    def condition(self, data: LeafData) -> Exact:
        """One pass over all the cells that can be leaves."""

    @abc.abstractmethod
    def blocks(self, rng_key: PRNGKeyArray, leaves: Cells, level: Level) -> Blocks:
        """Blocks that grow as 2^level, and would be the same after any redraw within them."""

    def summed_out(self, data: LeafData) -> tuple[Scalar, Draw]:
        """The log evidence, and a way to draw from the exact posterior."""
        log_evidence, draw = self.condition(data).within(Blocks.whole(self.num_sites))
        return log_evidence[0], draw

    def update(
        self, rng_key: PRNGKeyArray, tree: Tree, move: Move, settling: Bool[Array, ""]
    ) -> tuple[Tree, Scalar]:
        """``move`` is reversible under any prior that has ``blocks``."""
        return move(rng_key, self)


class Conjugate(NamedTuple):
    """A prior on leaves and on their coefficients, as the updates of a tree use it."""

    shapes: Shapes
    condition: Callable[[WorkingData], Exact]
    at_sites: Callable[[Tree], Values]
    standardized: Callable[[Cells, Values], Tree]  # from N(0, 1) coefficients in its slots
    max_degree: int


def take[Fields](fields: Fields, *index: Array) -> Fields:
    return jax.tree.map(lambda field: field[index], fields)
