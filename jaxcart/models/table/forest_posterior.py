"""The posterior of a forest, and what it says about each column."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcart.arrays import matmul
from jaxcart.diagnostics import R_HAT_LIMIT
from jaxcart.forests.branches import Positions
from jaxcart.forests.prior import ForestPrior, Parameters
from jaxcart.models.table.sampled import PerPoint, Sampled

Variables = Bool[Array, " variables"]  # those that stand for one column

_NUM_SCORED = 64  # draws from which a column's importance is worked out


class ForestPosterior(Sampled):
    """Where the fit knows nothing of a value, each draw takes that of another training row."""

    prior: ForestPrior
    typical: Float[Array, "rows variables"]  # a random sample of the training rows, with repeats
    num_typical: Int[Array, ""]  # of those, before the repeats
    noise_variance: Float[ArrayLike, ""] = 1.0  # of a typical row, at a noise scale of 1

    def given(self, index: Int[Array, ""]) -> tuple[PerPoint, float]:
        positions = jnp.where(
            jnp.isnan(self.bins), self.typical[index % self.num_typical], self.bins
        )
        return self.draw(index).forest.at(self.prior, positions.T), 0.0

    @staticmethod
    def agree(r_hat: Array) -> Array:
        """At most rows. Among hundreds, a few pass the limit by chance."""
        return jnp.median(r_hat) < R_HAT_LIMIT

    @jax.jit
    def effect(self, own: Variables) -> Float[Array, "draws points"]:
        """The mean of f over the training rows, were one column set to its value at each point.

        The mean of that over the training rows is taken off.
        """
        typical, effects = self.typical.T, self.prior.effects
        shares = (jnp.arange(len(self.typical)) < self.num_typical) / self.num_typical

        def of_draw(index: Array) -> PerPoint:
            forest: Parameters = self.draw(index).forest
            trees, is_own = forest.branches, own[forest.branches.variable]
            others = trees._replace(used=trees.used & ~is_own).at(self.prior.space, typical)
            part = forest._replace(
                branches=trees._replace(used=trees.used & is_own),
                heights=forest.heights * matmul(others, shares),
                coefficients=forest.coefficients * own[effects.variable],
            )
            return part.at(self.prior, self.bins.T) - matmul(part.at(self.prior, typical), shares)

        return jax.lax.map(of_draw, jnp.arange(self.draws.noise_scale.size))

    @jax.jit
    def influence(self, own: Variables) -> tuple[Float[Array, ""], Float[Array, " draws"]]:
        """The variance that the mean of f owes to one column, and that which some draws of f do.

        It is half the mean square of the change when the column's values are shuffled.
        """
        rows = self.typical.T[:, :512]
        shuffled: Positions = jnp.where(own[:, None], jnp.roll(rows, 1, axis=1), rows)

        def change(index: Array) -> Array:
            forest = self.draw(index).forest
            return forest.at(self.prior, shuffled) - forest.at(self.prior, rows)

        size = self.draws.noise_scale.size
        changes = jax.lax.map(change, jnp.arange(0, size, -(-size // _NUM_SCORED)))
        return jnp.mean(changes.mean(axis=0) ** 2) / 2, jnp.mean(changes**2, axis=1) / 2
