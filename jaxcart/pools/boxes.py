"""The exact posterior of f under trees of boxes, pooled over the grids of a lattice."""

import dataclasses
import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxcart.data.traced import log_constant
from jaxcart.designs.points import Points
from jaxcart.leaves.planar import BoxLeaf
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees.box_sweeps import Boxes, Edges, map_boxes, mix_boxes
from jaxcart.trees.graph import GraphPosterior, LevelPrior, sum_over_trees
from jaxcart.trees.lattice import Lattice
from jaxcart.trees.moments import Moments

# The say that a leaf with no data keeps when it borrows: enough to speak where no other leaf does.
_EMPTY_LEAF_WEIGHT = 1e-4


class BoxTrees(eqx.Module):
    """A prior on trees of boxes and on f in their leaves.

    In a leaf with no data, the posterior of f is its prior. With ``borrow``, f there instead
    follows the trees in which the same place lies in a leaf with data.
    """

    lattice: Lattice
    prior: LevelPrior
    leaf: BoxLeaf
    borrow: bool = eqx.field(static=True, default=False)

    def condition(
        self, points: Points, y: Float[Array, " points"], precision: Float[Array, " points"]
    ) -> BoxPosterior:
        values = y[None]
        if self.leaf.reads_coordinates:
            values = jnp.concatenate([points.coordinates, values])
        data = Moments.of_points(precision, values).pooled(points.bin, math.prod(points.bins))
        trees = self.sum_out(points.edges, data)

        def planes(data: Moments, boxes: Boxes) -> Moments:
            planes = self.leaf.condition(data, boxes).planes(boxes.centers)
            if not self.borrow:
                return planes
            return planes.reweighted(jnp.where(data.weight > 0, 1, _EMPTY_LEAF_WEIGHT))

        binned, probabilities = data.reshaped(points.bins), trees.leaf_probabilities()
        mixture = mix_boxes(planes, self.lattice, points.edges, binned, probabilities)
        log_totals = trees.log_root_totals.mean()
        return BoxPosterior(
            self, data, mixture.reshaped((-1,)), points, log_totals, log_constant(precision)
        )

    def sum_out(self, edges: Edges, data: Moments) -> GraphPosterior:
        def log_evidence(data: Moments, boxes: Boxes) -> Array:
            return self.leaf.condition(data, boxes).log_evidence

        log_leaf = map_boxes(log_evidence, self.lattice, edges, data.reshaped(self.lattice.bins))
        return sum_over_trees(self.lattice, self.prior, log_leaf)


class BoxPosterior(Posterior):
    """f at some points, with the trees summed out.

    It keeps a few numbers for each bin and none for each box, so draws repeat the pass up.
    """

    model: BoxTrees
    data: Moments
    planes: Moments
    points: Points
    log_kernel: Float[Array, ""]  # the log evidence, less the constant for each row
    log_constant: Float[Array, ""]

    @property
    def log_evidence(self) -> Float[Array, ""]:
        """log p(y), with every constant. For several grids, its mean over them."""
        return self.log_kernel + self.log_constant

    def at(self, points: Points) -> BoxPosterior:
        """The same posterior at other points of the same lattice."""
        return dataclasses.replace(self, points=points)

    @jax.jit
    def moments(self) -> tuple[Float[Array, " points"], Float[Array, " points"]]:
        """The mean and the variance that the trees give each point, as vectors."""
        return self.planes.take(self.points.bin).height_at(self.points.offsets())

    def mean(self) -> Float[Array, "*points"]:
        return self.moments()[0].reshape(self.points.shape)

    def sd(self) -> Float[Array, "*points"]:
        return jnp.sqrt(self.moments()[1]).reshape(self.points.shape)

    @functools.partial(jax.jit, static_argnums=2)
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples *points"]:
        model, points, num_bins = self.model, self.points, len(self.data.weight)
        trees = model.sum_out(points.edges, self.data)
        mean, variance = self.moments()

        def draw(key: PRNGKeyArray) -> Array:
            tree_key, leaf_key, empty_key = jax.random.split(key, 3)
            leaves = trees.sample_leaves(tree_key, num_bins)
            # Each leaf is worked out in the slot of its first bin.
            slot = model.lattice.first_bin(leaves)
            data = self.data.pooled(slot, num_bins)
            boxes = Boxes.of(model.lattice, points.edges, leaves)
            planes = model.leaf.condition(data, boxes).sample(leaf_key).planes(boxes.centers)
            slot = slot[points.bin]
            offsets = points.coordinates - jnp.stack(boxes.centers)[:, slot]
            f, _ = planes.take(slot).height_at(offsets)
            if model.borrow:
                noise = jax.random.normal(empty_key, (num_bins,), f.dtype)[slot]
                f = jnp.where(data.weight[slot] > 0, f, mean + jnp.sqrt(variance) * noise)
            return f.reshape(points.shape)

        return jax.lax.map(draw, jax.random.split(rng_key, num_samples))
