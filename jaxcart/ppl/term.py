"""What a kind of tree must supply to be a term of a NumPyro model."""

import abc
from typing import Literal, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxcart.arrays import Scalar
from jaxcart.designs.partition import Partition, Ranks
from jaxcart.ppl.density import Density

# A tree with its coefficients, packed into one array because a NumPyro site holds no more.
Tree = Float[Array, "fields slots"]
Moves = Literal["redraw", "grow_prune"]


class Effort(NamedTuple):
    """How ``TreeGibbs`` asks for a tree to be updated."""

    moves: Moves
    num_steps: int | None  # of any Metropolis-Hastings move; None leaves it to the term
    settling: Bool[Array, ""]  # early in warmup, when a step need not keep the posterior


class TreeTerm(eqx.Module):
    """A prior on f, with a way to update it under any likelihood. Pass one as ``model=``.

    The prior is generative: it sees the partition and ``scale``, the prior sd of f, but never y.
    """

    @abc.abstractmethod
    def sample(self, rng_key: PRNGKeyArray, partition: Partition, scale: Scalar) -> Tree:
        """One draw from the prior."""

    @abc.abstractmethod
    def log_prob(self, tree: Tree, partition: Partition, scale: Scalar) -> Scalar:
        """The log prior, differentiable in ``scale``, the hyperparameters and any ``shift``."""

    @abc.abstractmethod
    def evaluate(self, tree: Tree, partition: Partition, ranks: Ranks) -> Float[Array, " rows"]:
        """f at the rows that ``partition.locate`` placed. A rank past the end gives NaN."""

    @abc.abstractmethod
    def shift(self, tree: Tree, amount: Scalar) -> Tree:
        """The tree of f + ``amount``. NUTS moves along it, to trade f against an intercept."""

    @abc.abstractmethod
    def update(
        self,
        rng_key: PRNGKeyArray,
        tree: Tree,
        partition: Partition,
        scale: Scalar,
        ranks: Ranks,
        likelihood: Density,
        effort: Effort,
    ) -> tuple[Tree, Scalar]:
        """A step that keeps prior times likelihood, and the share of its proposals accepted.

        ``likelihood`` takes f at the rows. A term raises ``ValueError`` for a ``likelihood.form``
        or ``effort.moves`` that it cannot sample.
        """
