"""Writes api.md from the docstrings: `python docs/make_api.py`. A test keeps the two in step."""

import dataclasses
import functools
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxcart

SECTIONS = {
    "Fitting": "fit fit_grid Fit answers.result:Result Band",
    "Models": "CurveCART SurfaceCART TableCART NonDyadicCART DyadicCART DyadicMCMC TensorCART "
    "AxisCART",
    "Tree priors": "GaltonWatson ConditionallyUniform Exponential Flat SemiDense SpikeAndSlab",
    "Coefficient priors": "IndependentPrior LaplacePrior GPrior CovariancePrior",
    "Bases and matrices": "Haar Daubechies UnbalancedHaar WeakBalance pinball_matrix "
    "g_prior_covariance log_marginal_likelihood interpolate",
    "NumPyro": "Partition sample_tree TreeGibbs TreeRegression TreeConditional PolynomialTree "
    "maximize_evidence",
    "Studies": "coverage_study load_study Study signals Autoregressive Family families "
    "families:curves families:surfaces families:together",
    "Extending": "Likelihood Posterior PooledCART Leaf LeafPosterior",
    "What some calls return": "answers.averages:Interval answers.slope:Slope "
    "answers.difference:Difference "
    "changes.table:Changes fitting.table_fit:TableFit fitting.jump_fit:JumpFit "
    "models.nondyadic.jumps:Jumps models.dyadic.posterior:TreePosterior "
    "models.dyadic.posterior:DyadicPosterior models.dyadic.chain_posterior:ChainPosterior",
}
# Public so that other layers can call them, but of no use to a user.
PLUMBING = {"depth", "given_tree", "init", "log_probabilities", "pool", "relative_scales", "sites"}
PLUMBING |= {"condition", "layout", "schedule", "solve", "target"}
PLUMBING |= {"interior", "is_linear", "observations", "pilot", "shows_dispersion"}


def markdown(docstring: str) -> str:
    def as_list(section: re.Match[str]) -> str:
        entries = re.sub(r"\n {8}", " ", section[2])
        if section[1] == "Returns":
            return f"Returns: {entries.strip()}\n"
        return re.sub(r"^ {4}([*\w]+): ", r"- `\1`: ", entries, flags=re.M)

    text = inspect.cleandoc(docstring).replace("``", "`") + "\n"
    return re.sub(r"^(Args|Attributes|Returns):\n((?: {4}.*\n)+)", as_list, text, flags=re.M)


def call(name: str, function: Any) -> str:
    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        return parameter.replace(annotation=parameter.empty)

    parameters = inspect.signature(function).parameters
    signature = inspect.Signature([plain(p) for key, p in parameters.items() if key != "self"])
    return name + str(signature).replace("<factory>", "...")


def members(cls: type) -> Iterator[str]:
    fields = {f.name for f in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for name, member in vars(cls).items():
        is_property = isinstance(member, property | functools.cached_property)
        if name.startswith("_") or name in fields or not (is_property or callable(member)):
            continue
        if member.__doc__ and (name not in PLUMBING or cls is jaxcart.Leaf):
            text = markdown(member.__doc__).strip().replace("\n", "\n  ").replace("\n  \n", "\n\n")
            yield f"- `{name if is_property else call(name, member)}`: {text}\n"


def entry(name: str) -> str:
    thing = pkgutil.resolve_name(f"jaxcart.{name}") if ":" in name else getattr(jaxcart, name)
    is_class = inspect.isclass(thing)
    name = name.rpartition(":")[2] if is_class else name.replace(":", ".")
    is_called = not inspect.ismodule(thing) and name.partition(".")[0] in jaxcart.__all__
    is_called &= not inspect.isabstract(thing) and name not in ("Band", "Fit", "Study")
    parts = [f"### {name}\n"]
    if is_called:
        parts.append(f"`{call(name, thing.__init__ if is_class else thing)}`\n")
    parts.append(markdown(thing.__doc__))
    if is_class and (listed := "".join(members(thing))):
        parts.append(f"Members:\n\n{listed}")
    return "\n".join(parts)


def reference() -> str:
    parts = ["# API reference\n\nGenerated from the docstrings by `python docs/make_api.py`.\n"]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *map(entry, names.split())]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
