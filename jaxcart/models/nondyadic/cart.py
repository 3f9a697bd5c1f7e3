"""Non-dyadic Bayesian CART (section 4), with the breaks and the tree summed out together."""

import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxcart.changes.curve import Curve
from jaxcart.changes.table import Changes, require_size
from jaxcart.coefficients.heights import GPrior
from jaxcart.coefficients.independent import IndependentPrior
from jaxcart.data.columns import Column
from jaxcart.data.traced import log_constant, read_grid_values, require_depth
from jaxcart.designs.design import Layout
from jaxcart.leaves.planar import HeightLeaf, require_product_priors
from jaxcart.models.nondyadic.jumps import Jumps, PerPlace
from jaxcart.models.ranked import RankedModel
from jaxcart.posteriors.posterior import Posterior
from jaxcart.trees.balance import BalancedCells, WeakBalance, balanced_cells
from jaxcart.trees.box_sweeps import Boxes
from jaxcart.trees.graph import GraphPosterior, LevelPrior, sum_over_trees
from jaxcart.trees.moments import Moments
from jaxcart.trees.priors import GaltonWatson, SplitPrior
lazy from jaxcart.changes.detect import find_changes
lazy from jaxcart.models.nondyadic.jump_sizes import Steps

MOST_POINTS = 2**15


class NonDyadicPosterior(Posterior):
    """The posterior of a step function whose breaks are unknown.

    Attributes:
        log_evidence: log p(y), with every constant.
    """

    trees: GraphPosterior
    height: Float[Array, " cells"]  # the mean and variance of f in each cell, were it a leaf
    height_variance: Float[Array, " cells"]
    loc: Float[Array, " n"]
    variance: Float[Array, " n"]
    y: Float[Array, " n"]
    precision: Float[Array, " n"]
    log_evidence: Float[Array, ""]

    def mean(self) -> Float[Array, " n"]:
        return self.loc

    def sd(self) -> Float[Array, " n"]:
        return jnp.sqrt(self.variance)

    @functools.partial(jax.jit, static_argnums=2)
    def sample(self, rng_key: PRNGKeyArray, num_samples: int) -> Float[Array, "samples n"]:
        def draw(key: PRNGKeyArray) -> Array:
            tree_key, height_key = jax.random.split(key)
            leaves = self.trees.sample_leaves(tree_key, len(self.loc))
            noise = jax.random.normal(height_key, self.loc.shape, self.loc.dtype)
            noise = noise[self.trees.graph.first_bin(leaves)]
            return self.height[leaves] + jnp.sqrt(self.height_variance[leaves]) * noise

        return jax.lax.map(draw, jax.random.split(rng_key, num_samples))

    def jumps(self, size: float | None = None) -> Jumps:
        """The probability that f jumps by more than ``size`` after each point, and the main jumps.

        The default size is the sd of the fitted f, kept between 0.5 and 2 times that of the noise.
        This runs on the host, outside ``jit``.
        """
        y, precision, mean = (np.asarray(a, float) for a in (self.y, self.precision, self.loc))
        x, seen = np.arange(len(y), dtype=float), np.flatnonzero(precision).tolist()
        found, _ = find_changes(Curve.plain(x[seen], y[seen], 1 / precision[seen]), 0.95)
        moved = tuple(
            c._replace(after=seen[c.after], earliest=seen[c.earliest], latest=seen[c.latest])
            for c in found
        )
        shown = np.where(precision > 0, y, np.nan)
        changes = Changes(moved, Column(np.arange(len(y)), "x"), shown, mean, "y", "")
        return Jumps.of(changes, *self.steps(size))

    def steps(self, size: float | None) -> tuple[float, PerPlace, PerPlace]:
        """The size, and the probabilities of a larger rise and of a larger fall at each place."""
        if size is None:
            precision = np.asarray(self.precision, float)
            noise = np.median(precision[precision > 0]) ** -0.5
            size = float(np.clip(np.std(self.loc), noise / 2, 2 * noise))
        require_size(size)
        rise, fall = Steps.of(self.trees, self.height, self.height_variance).beyond(size)
        return size, rise, fall


class NonDyadicCART(RankedModel):
    """One tree on unknown, weakly balanced breaks, for y_i = f(i/n) + noise and any n.

    Each break is uniform among its admissible places, the tree is independent of the breaks, and
    the coefficients are those of the unbalanced Haar wavelets. The posterior is exact, and takes
    near-linear time. The data are neither centred nor scaled.

    Args:
        tree_prior: ``GaltonWatson`` or ``Exponential``. By default each node splits with
            probability 0.3.
        coefficient_prior: ``IndependentPrior`` with a single scale, or ``GPrior``. By default
            heights are N(0, 1), which suits standardised data.
        balance: the constants of weak balance. The default is finer than the paper's example,
            ``WeakBalance(2, 3)``, so that a tree reaches any place in fewer breaks.
        max_depth: no tree is deeper. By default cells can split down to single points.
    """

    tree_prior: SplitPrior = eqx.field(default_factory=lambda: GaltonWatson(alpha=0.3, beta=0))
    coefficient_prior: IndependentPrior | GPrior = eqx.field(default_factory=lambda: GPrior(1.0))
    balance: WeakBalance = eqx.field(default=WeakBalance(fineness=4, slack=15), static=True)
    max_depth: int | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        require_product_priors(self.tree_prior, self.coefficient_prior)
        require_depth(self.max_depth)
        if not isinstance(self.balance, WeakBalance):
            raise TypeError(f"balance must be a WeakBalance. Got {self.balance!r}.")

    def posterior(
        self,
        y: Float[ArrayLike, " n"],
        noise_scale: Float[ArrayLike, ""],
        *,
        weights: Float[ArrayLike, " n"] | None = None,
    ) -> NonDyadicPosterior:
        """The posterior of f, given y = f + noise of sd ``noise_scale / sqrt(weights)``.

        A point of weight 0 is missing. It is pure under ``jit``, ``vmap`` and ``grad``.
        """
        _require_length(np.shape(y))
        y, weights = read_grid_values(y, noise_scale, weights)
        return self._solve(
            balanced_cells(len(y), self.balance, self.max_depth), y, weights / noise_scale**2
        )

    def layout(
        self, columns: Sequence[Column], observed: np.ndarray, image_shape: tuple[int, ...] | None
    ) -> Layout:
        layout = super().layout(columns, observed, image_shape)
        _require_length(layout.locator.x.shape)
        return layout

    @jax.jit
    def _solve(self, cells: BalancedCells, y: Array, precision: Array) -> NonDyadicPosterior:
        n = len(y)
        data = _merge_into_cells(Moments.of_points(precision, y[None]), cells)
        widths = (cells.stop - cells.start).astype(y.dtype) / n
        leaves = HeightLeaf(self.coefficient_prior, n).condition(data, Boxes((), (widths,)))
        trees = sum_over_trees(
            cells, LevelPrior.of(self.tree_prior, cells.depth, n), leaves.log_evidence
        )
        mixture = _mix_at_points(leaves.planes(()).reweighted(trees.leaf_probabilities()), cells, n)
        return NonDyadicPosterior(
            trees,
            leaves.height,
            leaves.height_variance,
            *mixture.height_at(jnp.zeros((0, n))),
            y=y,
            precision=precision,
            log_evidence=log_constant(precision) + trees.log_root_totals[0],
        )


def _require_length(shape: tuple[int, ...]) -> None:
    if len(shape) != 1 or not 1 <= shape[0] <= MOST_POINTS:
        raise ValueError(
            f"y must be a vector with values at 1 to {MOST_POINTS:,} places. Got shape {shape}. "
            "For more, average neighbouring values and pass their counts as weights."
        )


# A cell is a run of windows of 1, 2, 4, ... points, one for each bit that is set in its length.
# Differences of running sums would be quicker, but lose a short cell's residual in float32.


def _window_of(cells: BalancedCells, length: Array) -> tuple[Array, Array]:
    """Where each cell's window of that length starts, and whether it has one."""
    size = jnp.asarray(cells.stop - cells.start)
    return (size & (length - 1)) + cells.start, (size & length) > 0


def _lengths(n: int) -> Array:
    return 1 << jnp.arange(n.bit_length(), dtype=jnp.int32)


def _merge_into_cells(points: Moments, cells: BalancedCells) -> Moments:
    n = len(points.weight)

    def add(state: tuple[Moments, Moments], length: Array) -> tuple[tuple[Moments, Moments], None]:
        windows, totals = state
        start, used = _window_of(cells, length)
        totals = totals.merge(windows.take(start).reweighted(used.astype(float)))
        return (windows.merge(windows.take(jnp.arange(n, dtype=jnp.int32) + length)), totals), None

    nothing = Moments.of_points(jnp.zeros(cells.shape), jnp.zeros((1, *cells.shape)))
    return jax.lax.scan(add, (points, nothing), _lengths(n))[0][1]


def _mix_at_points(heights: Moments, cells: BalancedCells, n: int) -> Moments:
    def halve(windows: Moments, length: Array) -> tuple[Moments, None]:
        second_halves = jax.tree.map(lambda field: jnp.roll(field, length, -1), windows)
        start, used = _window_of(cells, length)
        own = heights.reweighted(used.astype(float)).pooled(jnp.minimum(start, n - 1), n)
        return windows.merge(second_halves).merge(own), None

    nothing = Moments.of_points(jnp.zeros(n), jnp.zeros((1, n)))
    return jax.lax.scan(halve, nothing, _lengths(n), reverse=True)[0]
