"""Reads what the engine found of each row back into the caller's units."""

import jax
import numpy as np

from jaxcart.answers.rows import PerRow, Rows
from jaxcart.changes.curve import Curve
from jaxcart.data.observations import Observations
from jaxcart.designs.design import Layout
from jaxcart.engine.solve import Solution
from jaxcart.likelihoods.likelihood import Likelihood

# An estimated inflation is too low by this times (inflation - 1) / rows, and about as uncertain.
_RUNS = 4.0
_TIED = 1.25  # rows for each site, above which they are no series


def read_rows(
    data: Observations, layout: Layout, solution: Solution, correlation: float | None
) -> Rows:
    """For a solution with a report of the noise. ``correlation`` is the caller's argument."""
    report, units = (
        jax.tree.map(lambda leaf: np.asarray(leaf, float), solution.noise),
        solution.units,
    )
    index = np.arange(data.y.size) if layout.order is None else np.asarray(layout.order)
    kept = np.flatnonzero(data.observed[index])
    index, found = index[kept], report.rows
    rows = Rows(
        tuple(column.with_values(column.values[index]) for column in data.covariates),
        index,
        data.rates[index],
        units.restore(found.y[kept]),
        (data.weights * data.sizes)[index],
        units.restore(found.fit[kept]),
        units.scale**2 * found.fit_variance[kept],
        units.scale**2 * found.variance[kept],
        bool(report.outliers_count > 0.5),
        sizes=np.broadcast_to(data.sizes, data.y.shape)[index],
    )
    inflation, freedom = float(report.inflation), float(report.freedom)
    if data.groups is not None:
        return rows._replace(
            inflation=inflation,
            freedom=freedom,
            groups=data.groups[index],
            loadings=units.scale * found.loadings[kept],
        )
    if correlation is None and len(rows.x) == 1 and len(index) < _TIED * len(rows.sites[0]):
        inflation = max(inflation, _inflation_left(rows))
    runs = (correlation is None) * _RUNS * (inflation - 1) / len(index)
    return rows._replace(
        inflation=inflation * (1 + runs), freedom=1 / (1 / freedom + runs / 2 + 1e-9)
    )


def given_rows(data: Observations, mean: PerRow, sd: PerRow) -> Rows:
    """For a model that was given the noise, and so learnt nothing of it."""
    index = np.flatnonzero(data.observed)
    index = index[np.argsort(data.covariates[0].values[index], kind="stable")]
    x = tuple(column.with_values(column.values[index]) for column in data.covariates)
    y, weights = data.y[index], data.weights[index]
    variance = np.square(data.noise_scale) / weights  # type: ignore[arg-type]
    return Rows(x, index, y, y, weights, mean[index], sd[index] ** 2, variance)


def _inflation_left(rows: Rows) -> float:
    """A mild correlation costs the fit too little to be taken up, but it widens an average."""
    scores = np.clip((rows.cleaned - rows.fit) / np.sqrt(rows.variance), -3, 3)
    absorbed = rows.leverage.mean()
    products = np.mean(scores[1:] * scores[:-1]) + absorbed if len(scores) > 1 else 0
    rho = products / max(np.mean(scores**2) + absorbed, 0.25)
    rho = np.clip(rho + 0.5 / np.sqrt(len(scores)), 0, 0.9)  # too low is the worse mistake
    return float((1 + rho) / (1 - rho))


def read_curve(
    rows: Rows,
    solution: Solution,
    likelihood: Likelihood,
    is_given: bool,
    correlation: float | None,
) -> Curve:
    (x, site), report = rows.sites, solution.noise
    count, weights = np.bincount(site), np.bincount(site, rows.weights)

    def means(values: PerRow) -> np.ndarray:
        return np.bincount(site, rows.weights * values) / weights

    y, cleaned, variance = rows.y, rows.cleaned, rows.variance
    if rows.groups is not None and report is not None:
        effects, factor = (np.asarray(each, float)[: len(y)] for each in report.rows[4:6])
        y, cleaned = (each - solution.units.scale * effects for each in (y, cleaned))
        variance = variance * factor
    residual = (cleaned - rows.fit) ** 2 / np.maximum(1 - rows.leverage, 0.25)
    scatter = (cleaned - means(cleaned)[site]) ** 2
    if correlation is None and (rows.groups is not None or len(y) > _TIED * len(x)):
        correlation = 0.0
    return Curve(
        x / rows.x[0].unit,
        np.where(count > 2, means(cleaned), means(y)),
        means(cleaned),
        means(rows.weights * variance) / weights,
        weights,
        count,
        means(scatter) * weights,
        means(residual) * weights / count,
        correlation,
        is_given,
        rows.groups is not None,
        report is not None and bool(report.heaviness > 0.5 and report.outliers.any()),
        None if likelihood.is_linear else likelihood,
    )
