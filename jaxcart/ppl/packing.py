"""One dyadic tree over sorted sites, with a polynomial in each leaf, as an array of two rows.

Row 0 gives each site the height of its leaf, which spans up to 2^height sites. Row 1 holds each
leaf's coefficients, lowest power first, at its first sites. They fit, because a degree j ≥ 1 needs
j + 2 sites. A node is named by the site just right of its cut, so splits are a mask over sites.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcart.bases import polynomials
from jaxcart.bases.polynomials import Polynomial
from jaxcart.designs.sites import Sites
from jaxcart.ppl.term import Tree
from jaxcart.trees import heap

Heights = Int[Array, " sites"]


def heights_of(tree: Tree) -> Heights:
    return tree[0].astype(jnp.int32)


def first_sites(heights: Heights) -> Int[Array, " sites"]:
    """Where the cell of the given height around each site starts."""
    return jnp.arange(heights.shape[-1], dtype=jnp.int32) >> heights << heights


def starts_cell(heights: Heights) -> Bool[Array, " sites"]:
    return first_sites(heights) == jnp.arange(len(heights))


def cell_sizes(heights: Heights) -> Int[Array, " sites"]:
    """The number of sites in the cell around each site."""
    return jnp.minimum(1 << heights, len(heights) - first_sites(heights))


def node_heights(num_sites: int) -> Heights:
    """The height of the node that cuts just left of each site, and 0 for the first site."""
    site = jnp.arange(num_sites, dtype=jnp.int32)
    return heap.level_of(site & -site) + 1


def grow(splits: Bool[Array, " sites"]) -> Heights:
    """The tree in which each node that is reached splits where ``splits`` says."""
    num_sites = len(splits)
    height = jnp.arange(1, heap.depth_for(num_sites) + 1, dtype=jnp.int32)[:, None]
    cut = first_sites(jnp.broadcast_to(height, (len(height), num_sites))) + (1 << (height - 1))
    # A cell with no cut before the last site passes straight down.
    stops = ~splits.at[cut].get(mode="fill", fill_value=True)
    return jnp.where(stops, height, 0).max(axis=0, initial=0)


def pack(heights: Heights, polynomial: Polynomial) -> Tree:
    """The tree whose leaves have the polynomials given at their first sites."""
    first = first_sites(heights)
    power = jnp.arange(len(heights)) - first
    coefficients = jnp.stack(polynomial).at[power, first].get(mode="fill", fill_value=0)
    allowed = (power == 0) | (power + 2 <= cell_sizes(heights))
    return jnp.stack([heights.astype(coefficients.dtype), jnp.where(allowed, coefficients, 0)])


def unpack(tree: Tree, max_degree: int) -> Polynomial:
    """The polynomial of the leaf around each site."""
    heights = heights_of(tree)
    first, size = first_sites(heights), cell_sizes(heights)
    return tuple(jnp.where(j < size, tree[1, first + j], 0) for j in range(max_degree + 1))


def at_sites(tree: Tree, sites: Sites, max_degree: int) -> Float[Array, " sites"]:
    """f at each site."""
    sites, heights = jax.tree.map(jnp.asarray, sites), heights_of(tree)
    first = first_sites(heights)
    last = first + cell_sizes(heights) - 1
    width = sites.distance(first, last) + sites.widths[last] * (1 - sites.position[last]) / 2
    u = 2 * sites.distance(first, jnp.arange(len(heights))) / width - 1
    return polynomials.evaluate(unpack(tree, max_degree), u)
