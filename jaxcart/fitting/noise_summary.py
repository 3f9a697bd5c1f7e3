"""What a fit found of the noise, in words."""

import numpy as np
from jaxtyping import Float

from jaxcart.data.observations import Observations
from jaxcart.engine.solve import Solution
from jaxcart.likelihoods.likelihood import Likelihood


def describe_noise(
    data: Observations,
    likelihood: Likelihood,
    solution: Solution,
    dispersion: Float[np.ndarray, " observed"],
    num_outliers: int,
) -> list[str]:
    name, report = type(likelihood).__name__, solution.noise
    if likelihood.is_linear:
        source = "estimated" if data.noise_scale is None else "given"
        shape = "heavy-tailed or skewed" if report and report.heaviness > 0.5 else name
        lines = [f"noise: {shape}, sd {_span(np.sqrt(dispersion))} ({source})"]
    elif not likelihood.least_dispersion:
        lines = [f"noise: {name}, dispersion {_span(dispersion)}"]
    elif dispersion.mean() > 1.05:
        lines = [f"noise: overdispersed, with {_span(dispersion)} times the {name} variance"]
    else:
        lines = [f"noise: {name}"]
    if report is None:
        return lines

    if np.any(report.correlation):
        values = " and ".join(f"{value:.2f}" for value in np.asarray(report.correlation))
        lines.append(f"correlation between neighbours: {values}")
    if data.groups is not None:
        scale = "" if likelihood.is_linear else " on the scale of the link"
        sd = solution.units.scale * float(report.group_sd)
        lines.append(f"{data.groups.max() + 1:,} groups, whose effects have sd {sd:.3g}{scale}")
    is_counted = report.outliers_count > 0.5
    # Any rare event is far from its mean, and that is no news.
    if num_outliers and not (likelihood.least_dispersion and is_counted):
        role = "counted in the mean around them" if is_counted else "weighted down"
        lines.append(f"{num_outliers:,} outlier(s), {role}")
    return lines


def _span(values: Float[np.ndarray, " observed"]) -> str:
    low, high = values.min(), values.max()
    return f"{low:.3g} to {high:.3g}" if high > 1.2 * low else f"{np.median(values):.3g}"
