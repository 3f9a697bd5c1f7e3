"""Intervals for a new y. Their shape is that of the fit's own residuals, or the law of a count."""

import itertools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import special

from jaxcart.answers.counts import CountLaw, PerPoint
from jaxcart.answers.result import Points
from jaxcart.answers.rows import Rows
from jaxcart.bands.band import Band, Promise
from jaxcart.checks import require_positive
from jaxcart.data.observations import Observations, read_per_row
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.likelihoods.names import read_size
from jaxcart.posteriors.posterior import Posterior

_ENOUGH = 3.0  # residuals beyond a quantile, for them alone to set it


class NewRows(NamedTuple):
    """Weights are on the scale of ``Observations.weights``. Sizes are exposures or trials."""

    weights: PerPoint
    sizes: PerPoint

    @classmethod
    def read(
        cls, data: Observations, likelihood: Likelihood, points: Points, weights: Any, **sizes: Any
    ) -> NewRows:
        is_training, ones = points is data.covariates, np.ones(len(points[0].values))

        def given(values: Any, argument: str) -> PerPoint:
            values = read_per_row(values, argument, data.shape if is_training else ones.shape)
            require_positive(values, argument)
            return values.ravel()

        # Noise scales given by row became weights, and a new row gets their mean square.
        typical = 1.0
        if data.given_noise_scale is not None:
            squares = data.given_noise_scale.ravel()[data.observed] ** 2
            typical = squares.min() / squares.mean()
        own = typical * (ones if weights is None else given(weights, "weights"))
        if weights is None and is_training and not likelihood.least_dispersion:
            own = np.where(data.observed, data.weights, own)

        size = read_size(likelihood, **sizes)
        if any(each is not None for each in sizes.values()):
            return cls(own, given(size, str(likelihood.size_argument)))
        return cls(own, np.where(data.sizes >= 0, data.sizes, ones) if is_training else ones)


def intervals(
    rows: Rows,
    likelihood: Likelihood,
    f: Posterior,
    new: NewRows,
    dispersion: Any,
    level: float,
    along: Points | None,
) -> Band:
    """Groups have slopes ``along`` these covariates of the new rows, or else along f."""
    mean = np.clip(f.mean(), *likelihood.support)
    noise = dispersion * np.asarray(likelihood.variance(jnp.asarray(mean))) / new.weights
    doubt = np.square(f.sd())
    if rows.groups is not None:
        doubt = doubt + _between_groups(rows, likelihood, mean, along)
    if likelihood.has_counts:
        law = CountLaw.fit(rows, likelihood, _trust(rows, level))
        lower, upper = law.edges(mean, noise, doubt, new.sizes, level)
    else:
        variance = noise / np.maximum(new.sizes, 1e-30) + doubt
        edges = mean + _quantiles(rows, level)[:, None] * np.sqrt(variance)
        lower, upper = new.sizes * edges.clip(*likelihood.support)
    return Band(lower, new.sizes * mean, upper, level, "predictive intervals", Promise.PREDICTIVE)


def _between_groups(
    rows: Rows, likelihood: Likelihood, mean: PerPoint, along: Points | None
) -> PerPoint:
    """With a random level and slope, this variance is a parabola on the scale of the link."""
    means = np.clip(np.r_[rows.fit, mean], *np.asarray(likelihood.interior()))
    link = np.asarray(likelihood.link(means), float)
    slope, count = np.asarray(likelihood.mean_and_slope(link)[1], float), len(rows.fit)
    x = [link]
    if along is not None:
        x = [np.r_[old.values, new.values] for old, new in zip(rows.x, along, strict=True)]
    x = [np.ones_like(link), *((u - u[0]) / (np.ptp(u[:count]) or 1) for u in x)]
    terms = np.column_stack([u * v for u, v in itertools.combinations_with_replacement(x, 2)])
    known = (rows.total_variance - rows.variance) / slope[:count] ** 2
    parabola = terms[count:] @ np.linalg.lstsq(terms[:count], known)[0]
    return np.maximum(parabola, known.min()) * slope[count:] ** 2


def _quantiles(rows: Rows, level: float) -> Float[np.ndarray, "2"]:
    """Of a new y about the fit, in sds. Student's stand in where the rows are too few."""
    total = rows.total_variance
    # A fit leans toward its own rows, so they stray less than new ones do.
    variance = np.maximum(total - rows.fit_variance, total / 4)
    scores = (rows.y - rows.fit) / np.sqrt(variance)
    tails = np.array([1 - level, 1 + level]) / 2
    usual = special.stdtrit(np.clip(rows.freedom, 2, 1e6), tails)
    trust = _trust(rows, level)
    own = np.quantile(scores, tails, method="weibull")
    return trust * own + (1 - trust) * usual


def _trust(rows: Rows, level: float) -> float:
    """The weight of the rows' own quantiles."""
    return min(len(rows.y) * (1 - level) / 2 / _ENOUGH, 1) ** 2
