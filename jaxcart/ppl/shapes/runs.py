"""The default prior on leaves, under which a cut is equally likely at every place.

A leaf may start anywhere, and spans a power of two of sites, each power as likely as the next. The
data are a window on an endless row of such leaves, so the first and the last are cut short. There
are n log n cells to weigh, and one sweep along the sites sums over all the rows that they make.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxcart.arrays import Scalar, choose
from jaxcart.leaves.leaf import LeafPosterior
from jaxcart.ppl.density import Values
from jaxcart.ppl.packing import Cells, sites_of
from jaxcart.ppl.shapes.shapes import Blocks, Draw, Exact, LeafData, Level, Shapes, take
from jaxcart.trees import heap
from jaxcart.trees.sized import IMPOSSIBLE

ByLast = Float[Array, "heights sites"]  # for the cell of each height that ends at each site


class Runs(Shapes):
    def sample(self, rng_key: PRNGKeyArray) -> Cells:
        first_key, phase_key, rest_key = jax.random.split(rng_key, 3)
        lengths = jnp.asarray(self._lengths, jnp.int32)
        # The window is likelier to open in a long leaf.
        first = lengths[jax.random.categorical(first_key, jnp.log(lengths))]
        rest = jax.random.choice(rest_key, lengths, (self.num_sites,))
        ends = jnp.cumsum(
            rest.at[0].set(jax.random.randint(phase_key, (), 1, first + 1, jnp.int32))
        )
        ends = jnp.where(jax.lax.cummax(ends) < self.num_sites, ends, 0)  # as the sums may overflow
        return Cells.from_starts(jnp.zeros(self.num_sites, bool).at[ends].set(True))

    def log_prob(self, leaves: Cells) -> Scalar:
        return self.log_weight(leaves).sum(where=leaves.starts)

    def log_weight(self, cells: Cells) -> Array:
        """Each cell's factor in the prior, were it a leaf."""
        lengths, (first, sizes) = self._lengths, cells
        opens, closes = first == 0, first + sizes == self.num_sites
        ways = jnp.where(opens | closes, len(lengths) - cells.heights, sizes == 1 << cells.heights)
        ways = jnp.where(opens & closes, np.maximum(lengths - self.num_sites + 1, 0).sum(), ways)
        chance = ways / jnp.where(opens, lengths.sum(), len(lengths))
        return jnp.maximum(jnp.log(chance), IMPOSSIBLE)

    def condition(self, data: LeafData) -> ExactRuns:
        leaf, size, depth = data.leaf, self.num_sites, heap.depth_for(self.num_sites)
        statistics = leaf.summarize(data.y, data.precision, data.sites.position)
        sites = jax.tree.map(
            lambda field: jnp.pad(field[:size], (0, 2**depth)),
            (statistics, jnp.ones(size), data.sites.widths),
        )

        @functools.partial(jax.checkpoint, prevent_cse=False)  # or a gradient stores every step
        def double(right: tuple, step: Int[Array, ""]) -> tuple[tuple, LeafPosterior]:
            fields, kind = jax.tree.flatten(right)
            padded = jnp.pad(jnp.stack(fields), ((0, 0), (len(fields[0]), 0)))
            left = jax.lax.dynamic_slice_in_dim(padded, len(fields[0]) - step, len(fields[0]), 1)
            left = jax.tree.unflatten(kind, list(heap.keep(left)))
            count, width = left[1] + right[1], left[2] + right[2]
            statistics = leaf.merge(left[0], right[0], left[2] / jnp.where(width > 0, width, 1))
            return (statistics, count, width), leaf.condition(statistics, count)

        # The first step reaches past all the sites, and so joins each to an empty cell.
        steps = np.append(size + 2**depth, 2 ** np.arange(depth)).astype(np.int32)
        return ExactRuns(self, jax.lax.scan(double, sites, steps)[1])

    def blocks(self, rng_key: PRNGKeyArray, leaves: Cells, level: Level) -> Blocks:
        """Evenly spaced pins hold the leaves that they land in. Those between two pins are free."""
        spacing = jnp.left_shift(4, level)
        to_next_pin = (jax.random.randint(rng_key, (), 0, spacing) - leaves.first) % spacing
        is_pinned = to_next_pin < leaves.sizes
        starts = leaves.starts & (is_pinned | jnp.roll(is_pinned, 1))
        return Blocks(Cells.from_starts(starts), is_pinned)

    @property
    def _lengths(self) -> Int[np.ndarray, " lengths"]:
        """Up to twice the range, so that one leaf over all of it is likely."""
        return 2 ** np.arange(heap.depth_for(self.num_sites) + 2)


class ExactRuns(Exact):
    prior: Runs
    windows: LeafPosterior  # by height, and by last place, which may lie past the last site

    def posterior_of(self, leaves: Cells) -> LeafPosterior:
        heights = leaves.heights
        stop = jnp.where(leaves.first == 0, leaves.sizes, leaves.first + (1 << heights))
        return take(self.windows, heights, stop - 1)

    def within(self, blocks: Blocks) -> tuple[Values, Draw]:
        size, site = self.prior.num_sites, sites_of(blocks.is_leaf)
        spans = 1 << jnp.arange(len(self.windows.log_evidence), dtype=jnp.int32)[:, None]
        first = jnp.maximum(site + 1 - spans, 0)
        cells, last_leaves = Cells(first, site + 1 - first), Cells(site, size - site)
        ending = self.windows.log_evidence[:, :size] + self._log_prior(cells, blocks)
        ending = jnp.where(cells.sizes > spans // 2, ending, IMPOSSIBLE)  # or it is counted twice
        # Each block's sums start afresh from the zero in slot 0, so that float32 keeps them.
        before = jnp.where(first == blocks.cells.first, 0, first)
        ending, before = ending.T, before.T
        totals = _sweep(ending, before)
        closing = self.posterior_of(last_leaves).log_evidence + jnp.where(
            (site == blocks.cells.first[-1]) | ~blocks.is_leaf & (site > blocks.cells.first[-1]),
            self.prior.log_weight(last_leaves) + jnp.where(blocks.cells.starts, 0, totals[:-1]),
            IMPOSSIBLE,
        )

        def draw(rng_key: PRNGKeyArray) -> Array:
            last_key, earlier_key, leaf_key = jax.random.split(rng_key, 3)
            uniforms = jax.random.uniform(earlier_key, (size,))

            def step_back(state: tuple[Array, Array]) -> tuple[Array, Array]:
                stop, starts = state
                log_chances = ending[stop - 1] + totals[before[stop - 1]]
                height = choose(uniforms[stop - 1], log_chances)
                return jnp.maximum(stop - (1 << height), 0), starts.at[stop].set(True)

            start = jax.random.categorical(last_key, closing).astype(jnp.int32), site == 0
            _, starts = jax.lax.while_loop(lambda state: state[0] > 0, step_back, start)
            return self.fill(leaf_key, Cells.from_starts(starts))

        stops = blocks.cells.first + blocks.cells.sizes
        return jnp.where(stops == size, jax.nn.logsumexp(closing), totals[stops]), draw

    def _log_prior(self, cells: Cells, blocks: Blocks) -> ByLast:
        fits = jnp.where(
            blocks.is_leaf,
            (cells.first == blocks.cells.first) & (cells.sizes == blocks.cells.sizes),
            cells.first >= blocks.cells.first,
        )
        return jnp.where(fits, self.prior.log_weight(cells), IMPOSSIBLE)


def _sweep(
    ending: Float[Array, "sites heights"], before: Int[Array, "sites heights"]
) -> Float[Array, " sites+1"]:
    """Slot s sums over the rows of leaves that end just left of site s."""

    def step(totals: Array, one: tuple[Array, Array, Array]) -> tuple[Array, None]:
        slot, own, earlier = one
        terms = own + totals.at[earlier].get(mode="promise_in_bounds")
        largest = jax.lax.stop_gradient(terms.max())
        total = largest + jnp.log(jnp.exp(terms - largest).sum())
        return jax.lax.dynamic_update_index_in_dim(totals, total, slot, 0), None

    steps = sites_of(ending) + 1, ending, before
    return jax.lax.scan(step, jnp.zeros(len(ending) + 1, ending.dtype), steps)[0]
