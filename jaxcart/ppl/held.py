"""A model with its trees held fixed, which is what NUTS and each tree's update work on."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpyro
from numpyro.distributions import ImproperUniform, constraints
from numpyro.primitives import Messenger

from jaxcart.arrays import Scalar
from jaxcart.ppl.heavy_tails import GivenPrecisions
from jaxcart.ppl.sample_tree import TREE_SUFFIX, FreeValues, TreeForTreeGibbs
from jaxcart.ppl.term import Tree

HELD_TREES = "_held_trees"  # the keyword through which the model is given its trees
PRECISIONS = "_precisions"  # and any latent precisions of its observations


class Held(NamedTuple):
    """A tree whose structure is fixed, but which may be raised or lowered as a whole."""

    tree: Tree
    level: Scalar  # the value of the tree's level site that leaves it as it is


def level_site(tree_site: str) -> str:
    return tree_site.removesuffix(TREE_SUFFIX) + "_level"


def tree_prior_at(site: Mapping[str, Any]) -> TreeForTreeGibbs | None:
    """The prior of a latent tree site, and None for any other site."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    prior = site["fn"]
    if isinstance(getattr(prior, "base_dist", None), TreeForTreeGibbs) or (
        isinstance(prior, TreeForTreeGibbs)
        and (site["scale"] is not None or site["value"].shape != prior.event_shape)
    ):
        raise ValueError(
            f"The tree site {site['name']!r} is under a mask, a scale or a scan, so TreeGibbs "
            "cannot update it. Call sample_tree outside."
        )
    return prior if isinstance(prior, TreeForTreeGibbs) else None


def hold_trees(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run ``model`` on the trees in ``kwargs[HELD_TREES]``, with a latent level for each.

    Given f, an intercept could move only by its standard error, and f given the intercept no
    further. With the level of f among its sites, NUTS moves the two against each other.
    """
    trees = kwargs.pop(HELD_TREES)
    flat = ImproperUniform(constraints.real, (), ())
    levels = {name: numpyro.sample(level_site(name), flat) for name in trees}
    with _Hold(trees, levels), GivenPrecisions(kwargs.pop(PRECISIONS, {})):
        return model(*args, **kwargs)


class _Hold(Messenger):
    def __init__(self, trees: Mapping[str, Any], levels: Mapping[str, Any]) -> None:
        self.trees, self.levels = trees, levels
        super().__init__()

    def process_message(self, msg: Any) -> None:
        if msg["type"] != "sample" or msg["name"] not in self.trees:
            return
        held = self.trees[msg["name"]]
        if isinstance(held, FreeValues):
            msg.update(value=held, stop=True)  # the tree's prior stays out of the likelihood
        elif isinstance(held, Held):
            shift = self.levels[msg["name"]] - held.level
            msg.update(value=msg["fn"].term.shift(held.tree, shift), is_observed=True)
        else:
            msg.update(value=held, is_observed=True)
