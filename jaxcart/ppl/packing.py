"""One tree over sorted sites, with a polynomial in each leaf, as an array of two rows.

Row 0 has each leaf's number of sites at its first site, and elsewhere minus the distance from that
site. Row 1 holds each leaf's coefficients, lowest power first, at its first sites. They fit,
because a degree j ≥ 1 needs j + 2 sites.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcart.bases import polynomials
from jaxcart.bases.polynomials import Polynomial
from jaxcart.designs.sites import Sites
from jaxcart.ppl.term import Tree
from jaxcart.trees import heap

PerSite = Int[Array, " sites"]


class Cells(NamedTuple):
    """A run of sites around each site."""

    first: PerSite
    sizes: PerSite

    @classmethod
    def of(cls, tree: Tree) -> Cells:
        """Its leaves."""
        row = tree[0].astype(jnp.int32)
        first = sites_of(row) + jnp.minimum(row, 0)
        return cls(first, row[first])

    @classmethod
    def from_starts(cls, starts: Bool[Array, " sites"]) -> Cells:
        site = sites_of(starts)
        first = jax.lax.cummax(jnp.where(starts, site, 0))
        return cls(first, jnp.zeros_like(site).at[first].add(1)[first])

    @property
    def heights(self) -> PerSite:
        """The least h such that 2^h sites would hold the cell."""
        return heap.level_of(self.sizes - 1) + 1

    @property
    def position(self) -> PerSite:
        """The number of sites before this one in its cell."""
        return sites_of(self.first) - self.first

    @property
    def starts(self) -> Bool[Array, " sites"]:
        return self.position == 0


def sites_of(values: Array) -> PerSite:
    return jnp.arange(len(values), dtype=jnp.int32)


def with_slots(leaves: Cells, slots: Float[Array, " sites"]) -> Tree:
    row = jnp.where(leaves.starts, leaves.sizes, -leaves.position)
    return jnp.stack([row.astype(slots.dtype), slots])


def pack(leaves: Cells, polynomial: Polynomial) -> Tree:
    """The tree whose leaves have the polynomials given at their first sites."""
    power = leaves.position
    coefficients = jnp.stack(polynomial).at[power, leaves.first].get(mode="fill", fill_value=0)
    allowed = (power == 0) | (power + 2 <= leaves.sizes)
    return with_slots(leaves, jnp.where(allowed, coefficients, 0))


def unpack(tree: Tree, max_degree: int) -> Polynomial:
    """The polynomial of the leaf around each site."""
    first, sizes = Cells.of(tree)
    return tuple(jnp.where(j < sizes, tree[1, first + j], 0) for j in range(max_degree + 1))


def at_sites(tree: Tree, sites: Sites, max_degree: int) -> Float[Array, " sites"]:
    """f at each site."""
    sites, (first, sizes) = jax.tree.map(jnp.asarray, sites), Cells.of(tree)
    last = first + sizes - 1
    width = sites.distance(first, last) + sites.widths[last] * (1 - sites.position[last]) / 2
    u = 2 * sites.distance(first, sites_of(first)) / width - 1
    return polynomials.evaluate(unpack(tree, max_degree), u)
