"""The posterior of a heap of rules given Gaussian data, with tree and heights summed out."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.bases.weighted_haar import cell_statistics
from jaxcart.data.working import ratio
from jaxcart.trees import heap
from jaxcart.trees.rules import IN_RANGE, Bins, RuleSpace, lookup
from jaxcart.trees.sum_product import sum_node

Nodes = Float[Array, "*batch 2*nodes"]


def group_sums(
    groups: Int[Array, " rows"], size: int, first: Array, second: Array
) -> tuple[Array, Array]:
    """The sums of two columns over the rows of each group."""
    values = jnp.stack([first, second], axis=-1)
    zeros = jnp.zeros((size, 2), values.dtype)
    sums = zeros.at[groups].add(values, **IN_RANGE)
    return sums[:, 0], sums[:, 1]


def height_posterior(precision: Nodes, mean: Nodes, variance: Array) -> tuple[Nodes, Nodes]:
    """The mean and the sd of each node's height if it is a leaf, under a N(0, variance) prior."""
    posterior_variance = variance / (1 + variance * precision)
    return posterior_variance * precision * mean, jnp.sqrt(posterior_variance)


class Subtrees(NamedTuple):
    """What the rows in each node say, for a heap one level deeper than the rules.

    Log probabilities leave out a term for each row that no rule affects.
    """

    precision: Nodes
    mean: Nodes
    misfit: Nodes  # the chi-square about the mean, less the number of rows
    log_as_leaf: Nodes  # log p(the node is a leaf, and its rows)
    log_evidence: Nodes  # log p(its rows), over all the trees below it


class RuleTarget(eqx.Module):
    """y = f(bins) + noise of a known precision for each row, where f is a tree of constants.

    A row of precision 0 is left out. Leaves may be empty, so that the prior knows nothing of the
    rows, and ``y`` and ``precision`` may change between the steps of a chain.
    """

    space: RuleSpace
    log_split: Float[Array, " nodes"]
    log_stop: Float[Array, " nodes"]
    variance: Float[Array, ""]  # of each height under the prior
    bins: Bins
    y: Float[Array, " rows"]
    precision: Float[Array, " rows"]

    def subtrees(self, cells: Int[Array, " rows"]) -> Subtrees:
        """Sum the tree out, given the heap index of each row's finest cell."""
        precision, mean, misfit = self.finest(cells)
        precision, mean, contrasts = cell_statistics(mean, precision)
        misfits = [misfit]
        for contrast in heap.to_levels(contrasts)[::-1]:
            misfits.append(contrast + jnp.add(*heap.siblings(misfits[-1])))
        misfit = heap.from_levels(misfits[::-1])

        signal = self.variance * precision
        penalty = jnp.log1p(signal) + precision * mean**2 / (1 + signal)
        log_as_leaf = heap.deepen(self.log_stop, heap.depth_of(mean)) - (misfit + penalty) / 2
        *stops, last = heap.to_levels(log_as_leaf)
        evidences = [last]
        for stop, split in zip(stops[::-1], heap.to_levels(self.log_split)[::-1], strict=True):
            evidences.append(sum_node(stop, split + jnp.add(*heap.siblings(evidences[-1])))[0])
        return Subtrees(precision, mean, misfit, log_as_leaf, heap.from_levels(evidences[::-1]))

    def from_children(self, subtrees: Subtrees) -> tuple[Array, Array]:
        """Each node's log evidence and the log odds that it splits, from its children's."""
        log_if_split = self.log_split + jnp.add(*heap.siblings(subtrees.log_evidence))
        return sum_node(subtrees.log_as_leaf[: len(self.log_split)], log_if_split)

    def log_likelihood(self, f: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """For each row, with the constant that ``Subtrees`` uses."""
        return ((self.precision > 0) - self.precision * (self.y - f) ** 2) / 2

    def sample_tree(
        self, rng_key: PRNGKeyArray, subtrees: Subtrees, certain: heap.Tree | bool = False
    ) -> heap.Tree:
        """An exact draw of the tree given the rules, and given that the ``certain`` nodes split."""
        _, log_odds = self.from_children(subtrees)
        return heap.trim(certain | jax.random.bernoulli(rng_key, jax.nn.sigmoid(log_odds)))

    def sample_heights(self, rng_key: PRNGKeyArray, subtrees: Subtrees) -> Nodes:
        """A draw of the height that each node has if it is a leaf."""
        loc, scale = height_posterior(subtrees.precision, subtrees.mean, self.variance)
        return loc + scale * jax.random.normal(rng_key, loc.shape, loc.dtype)

    def finest(self, cells: Int[Array, " rows"]) -> tuple[Array, Array, Array]:
        """The precision, mean and misfit of each cell.

        A long float32 sum of like terms drifts. So each pass measures y from a better centre than
        the last, and the final one sums only terms that average zero.
        """
        size, weight = len(self.log_split), self.precision
        cells = cells - size
        lowest = jnp.full(size, jnp.inf, self.y.dtype)
        lowest = lowest.at[cells].min(jnp.where(weight > 0, self.y, jnp.inf), **IN_RANGE)
        centre = jnp.where(lowest < jnp.inf, lowest, 0)

        residual = self.y - lookup(centre, cells)
        precision, total = group_sums(cells, size, weight, weight * residual)
        centre += ratio(total, precision)

        residual = self.y - lookup(centre, cells)
        excess = weight * residual**2 - (weight > 0)
        drift, misfit = group_sums(cells, size, weight * residual, excess)
        correction = ratio(drift, precision)
        return precision, centre + correction, misfit - drift * correction
