"""``sample_tree``: a tree as a latent site of a NumPyro model."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.handlers import substitute
from numpyro.primitives import _PYRO_STACK

from jaxcart.arrays import Scalar
from jaxcart.designs.partition import Partition, Ranks
from jaxcart.ppl.density import with_finite_gradient
from jaxcart.ppl.joint import JointDistribution
from jaxcart.ppl.term import Tree, TreeTerm
from jaxcart.ppl.term_arguments import read_model, read_scale

TREE_SUFFIX = "_tree"


class FreeValues(NamedTuple):
    """Stands at a tree site to give f any values, which is how a kernel finds their likelihood."""

    f: Float[Array, " rows"]


class _Trees(constraints.ParameterFreeConstraint):
    # A continuous support would let plain NUTS run, and return nonsense.
    is_discrete = True
    event_dim = 2

    def __call__(self, tree: Any) -> Array:
        return jnp.isfinite(tree).all(axis=(-2, -1))


class TreeForTreeGibbs(JointDistribution):
    """The prior of a tree site. Its name is what NumPyro prints when another sampler refuses it."""

    support = _Trees()
    pytree_data_fields = ("term", "partition", "scale", "ranks")
    remedy = "Call sample_tree outside it, and keep it around the likelihood alone."

    def __init__(self, term: TreeTerm, partition: Partition, scale: Scalar, ranks: Ranks) -> None:
        self.term, self.partition, self.scale, self.ranks = term, partition, scale, ranks
        super().__init__(_sample.eval_shape(term, jax.random.key(0), partition, scale).shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        draw = jax.vmap(lambda key: _sample(self.term, key, self.partition, self.scale))
        return draw(jax.random.split(key, math.prod(sample_shape))).reshape(
            self.shape(sample_shape)
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return jnp.vectorize(
            lambda tree: _log_prob(self.term, tree, self.partition, self.scale),
            signature="(i,j)->()",
        )(value)


def sample_tree(
    name: str, x: Any, partition: Partition, *, scale: ArrayLike = 1.0, model: Any = None
) -> Float[Array, " rows"]:
    """Add a tree term to a NumPyro model, and return its value f at each row of x.

    Run the model with ``MCMC(TreeGibbs(model), ...)``. The samples hold f under ``name``, and the
    tree itself under ``name + "_tree"``, from which ``Predictive`` works out f at any new x.

    Args:
        name: the name of the deterministic site that records f.
        x: the covariates, in the form that the partition was built from.
        partition: the candidate cuts, the same for fitting and for predicting.
        scale: the prior sd of f, whose prior mean is 0. It may be a sampled value.
        model: the prior on f. The default is ``PolynomialTree()`` for one covariate and
            ``TableCART()`` for several. It may also be a ``Forest`` or a ``DyadicCART``.
    """
    term = read_model(model, partition)
    prior = TreeForTreeGibbs(term, partition, read_scale(scale), partition.locate(x))
    tree: Any = numpyro.sample(name + TREE_SUFFIX, prior)
    if isinstance(tree, FreeValues):
        f = tree.f
    elif jnp.shape(tree) == prior.event_shape:
        f = _evaluate(term, tree, partition, prior.ranks)
    else:
        raise ValueError(
            f"The tree of {name!r} has shape {jnp.shape(tree)}, not {prior.event_shape}. "
            "Predict with the partition that was fitted, not with one built from the new x."
        )
    recorded: Any = numpyro.deterministic(name, f)
    return f if _are_from_one_sample(recorded, tree) else recorded


def _are_from_one_sample(f: Any, tree: Any) -> bool:
    """``log_likelihood`` substitutes the stored f beside its tree, and that f is stale at new x.

    An f that is substituted on its own is meant. Only the handlers show which it is.
    """
    given = (handler.data or {} for handler in _PYRO_STACK if isinstance(handler, substitute))
    return any({id(f), id(tree)} <= set(map(id, data.values())) for data in given)


# NumPyro runs a model eagerly several times, and would otherwise compile each operation alone.
@jax.jit
def _sample(term: TreeTerm, rng_key: PRNGKeyArray, partition: Partition, scale: Scalar) -> Tree:
    return term.sample(rng_key, partition, scale)


@jax.jit
def _log_prob(term: TreeTerm, tree: Tree, partition: Partition, scale: Scalar) -> Scalar:
    return term.log_prob(tree, partition, scale)


@jax.jit
def _evaluate(term: TreeTerm, tree: Tree, partition: Partition, ranks: Ranks) -> Array:
    return with_finite_gradient(term.evaluate(tree, partition, ranks))
