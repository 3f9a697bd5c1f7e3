"""What ``fit`` returns: a posterior that answers in the caller's order, shape and units."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxcart.answers.result import Points, Result, Shape
from jaxcart.answers.scenes import scene_for
from jaxcart.bands import catalogue
from jaxcart.bands.band import Band, Scene
from jaxcart.changes.curve import Curve
from jaxcart.changes.table import Change, Changes
from jaxcart.checks import require_level
from jaxcart.data.columns import read_places
from jaxcart.data.observations import Observations
from jaxcart.designs.design import Layout
from jaxcart.engine.bound import at_rows
from jaxcart.engine.solve import Solution
from jaxcart.fitting.noise_summary import describe_noise
from jaxcart.likelihoods.likelihood import Likelihood
from jaxcart.posteriors.view import View
lazy from jaxcart.answers import prediction
lazy from jaxcart.answers.averages import Averages
lazy from jaxcart.answers.difference import Difference
lazy from jaxcart.answers.rows import Rows
lazy from jaxcart.answers.slope import Slope
lazy from jaxcart.changes.detect import find_changes, size_jumps
lazy from jaxcart.fitting import readout


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Fit(Result):
    """A fitted f. Each method answers at the training rows, or at the new points ``x``.

    New points of an image are given as (row, column), counted from 0. ``first - second`` is the
    difference between two fits to independent data.
    """

    data: Observations
    model: Any
    likelihood: Likelihood
    layout: Layout
    solution: Solution
    given_correlation: float | None = None

    @property
    def posterior(self) -> Any:
        """The model's own result, in standard units and in the model's order."""
        return self._solution.own

    @property
    def noise_scale(self) -> Any:
        """The sd of the noise at each row, were its weight 1. It leaves out any groups' effects."""
        if self.likelihood.least_dispersion:
            raise AttributeError("This likelihood has no noise scale. See dispersion.")
        if self.data.given_noise_scale is not None:
            return self.data.given_noise_scale
        return self._scale(self.data.covariates).reshape(self.data.shape)

    @property
    def dispersion(self) -> Float[np.ndarray, "*rows"]:
        """The variance at each row over the likelihood's. For counts, above 1 is overdispersed."""
        if self.data.noise_scale is not None:
            return np.square(self.noise_scale)
        return self._scale(self.data.covariates).reshape(self.data.shape) ** 2

    @property
    def correlation(self) -> Any:
        """That of the noise at neighbouring values of x. For an image, one for each axis."""
        report = self.solution.noise
        return 0.0 if report is None else np.asarray(report.correlation, float).squeeze()[()]

    @property
    def outliers(self) -> Bool[np.ndarray, "*rows"]:
        """Whether each row stood far from the fit and from its neighbours, and was pulled in."""
        found = np.zeros(self.data.y.size, bool)
        if (report := self.solution.noise) is not None:
            rows = np.arange(len(found)) if self.layout.order is None else self.layout.order
            found[rows] = np.asarray(report.outliers)[: len(rows)]
        return found.reshape(self.data.shape)

    def band(
        self, level: float = 0.95, *, method: str | None = None, x: Any = None, **options: Any
    ) -> Band:
        """A band that holds the whole of f at once, with probability ``level``.

        ``method`` names one of the other confidence sets instead, and ``options`` go to it. These
        give an interval for one number: "average" with ``over=``, "contrast" with ``over=`` and
        ``against=``, and "functional" with ``b=``.
        """
        if method not in ("average", "contrast", "functional"):
            return super().band(level, method=method, x=x, **options)
        require_level(level)
        averages = Averages(self._rows, self._home, self.likelihood, self.data.rate_name)
        options |= {} if x is None else {"x": x}
        return catalogue.call(getattr(Averages, method), method, averages, level, **options)

    def slope(self, window: Any = None) -> Slope:
        """How fast a curve rises, over a ``window`` of x whose default suits the data.

        If x holds times, the window is a duration or a number of days.
        """
        self._require_curve("slope()")
        return Slope.of([self._rows], self._home, self.data.rate_name, window)

    def __sub__(self, other: Fit) -> Difference:
        if not isinstance(other, Fit):
            return NotImplemented
        return Difference(self, other, (self._rows, other._rows), self.data.rate_name)

    def changes(self, level: float = 0.95) -> Changes:
        """Where a curve jumps or bends, and where its noise changes scale.

        ``level`` is that of the intervals for each change's place and size.
        """
        require_level(level)
        curve = self._curve("changes()")
        return self._listed(curve, *find_changes(curve, level), "probable change{}")

    def jumps(self, size: float | None = None, *, at: Any = None, level: float = 0.95) -> Changes:
        """The changes of level alone, and only those of more than ``size`` if it is given.

        ``at`` names one or more known cutoffs instead, and gets a row for each, however small.
        """
        if at is None:
            return self.changes(level).jumps(size)
        if size is not None:
            raise ValueError("Give size= or at=, not both.")
        require_level(level)
        curve, x = self._curve("jumps()"), self.data.covariates[0]
        cutoffs = read_places(at, x, "at") / x.unit
        return self._listed(curve, *size_jumps(curve, cutoffs, level), "jump{} at a given cutoff")

    def predictive_intervals(
        self,
        level: float = 0.95,
        *,
        x: Any = None,
        weights: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> Band:
        """Intervals that each hold a new y with probability ``level``, from a new group if any.

        At the training rows, each has its own weight, exposure or trials. At new points they are 1
        unless they are given. For counts, the edges are counts.
        """
        require_level(level)
        points, shape = self._read(x)
        data, view = self.data, self._at(points)
        new = prediction.NewRows.read(
            data, self.likelihood, points, weights, exposure=exposure, trials=trials
        )
        dispersion = np.square(
            self._scale(points) if data.noise_scale is None else data.noise_scale
        )
        along = points if self.layout.design.is_ordered else None
        band = prediction.intervals(
            self._rows, self.likelihood, view, new, dispersion, level, along
        )
        scene = self._scene_type(points)(points, shape, data.y_name, (data.covariates, data.y))
        return dataclasses.replace(self._shaped(band, points, shape), scene=scene)

    @functools.cached_property
    def _rows(self) -> Rows:
        if self.solution.noise is None:
            return readout.given_rows(self.data, self.mean().ravel(), self.sd().ravel())
        return readout.read_rows(self.data, self.layout, self.solution, self.given_correlation)

    def _require_curve(self, question: str) -> None:
        x = self._rows.x
        if len(x) != 1:
            raise ValueError(f"{question} needs a fit to one covariate, and this has {len(x)}.")
        if np.ptp(x[0].values) == 0:
            raise ValueError(f"{question} needs data at two or more values of x.")

    def _curve(self, question: str) -> Curve:
        self._require_curve(question)
        is_given = self.data.noise_scale is not None
        return readout.read_curve(
            self._rows, self.solution, self.likelihood, is_given, self.given_correlation
        )

    def _listed(self, curve: Curve, found: list[Change], mean: Any, noun: str) -> Changes:
        sites = self.data.covariates[0].with_values(self._rows.sites[0])
        mean = self._at((sites,)).mean() if mean is None else mean.clip(*self.likelihood.support)
        return Changes(tuple(found), sites, curve.y, mean, self.data.rate_name, noun)

    @property
    def _home(self) -> tuple[Points, Shape]:
        return self.data.covariates, self.data.shape

    @property
    def _solution(self) -> Solution:
        """In JAX's present precision, which may have changed since the fit was made or pickled."""
        dtype = jax.dtypes.canonicalize_dtype(float)
        if dtype == self.solution.dtype:
            return self.solution

        def cast(leaf: Any) -> Any:
            is_float = isinstance(leaf, jax.Array) and leaf.dtype.kind == "f"
            return jax.device_put(np.asarray(leaf, dtype)) if is_float else leaf

        return jax.tree.map(cast, self.solution)._replace(dtype=dtype)

    def _at(self, points: Points) -> View:
        solution = self._solution
        if points is self.data.covariates and self.layout.point_of_row is not None:
            return at_rows(solution, self.layout, (-1,), on_host=True)
        support = self.likelihood.support
        return self.layout.locator.at(solution.posterior, points, solution.units, support)

    def _scale(self, points: Points) -> Float[np.ndarray, " points"]:
        report, read = self.solution.noise, self.layout.locator.read
        assert report is not None
        field = np.asarray(report.scale, float)
        if self.model.has_one_noise_scale:
            squares = read(field, self.data.covariates) ** 2
            field = np.full_like(field, np.sqrt(squares.mean(where=self.data.observed)))
        return self.solution.noise_unit * read(field, points)

    def _scene_type(self, points: Points) -> Any:
        return scene_for(points)

    def _scene(self, points: Points, shape: Shape) -> Scene:
        data = self.data
        return self._scene_type(points)(
            points, shape, data.rate_name, (data.covariates, data.rates)
        )

    def _details(self) -> list[str]:
        """The last lines of ``repr``."""
        return [] if self.posterior.converged is True else [repr(self.posterior)]

    def __repr__(self) -> str:
        data = self.data
        left_out = {"missing": data.num_missing, "of weight 0": data.num_weightless}
        notes = ", ".join(f"{count:,} {why}" for why, count in left_out.items() if count)
        lines = [
            f"{type(self.model).__name__}, fitted to {data.y_name or 'y'}: {data.y.size:,} rows"
            + f" ({notes})" * bool(notes),
            self.layout.locator.describe(data.covariates),
            *self._noise_lines(),
            *self._details(),
        ]
        return "\n  ".join(lines)

    def _noise_lines(self) -> list[str]:
        variances = np.broadcast_to(self.dispersion, self.data.shape).ravel()[self.data.observed]
        lines = describe_noise(
            self.data, self.likelihood, self.solution, variances, self.outliers.sum()
        )
        if self.likelihood.is_linear and np.array_equal(
            np.unique(self.data.y[self.data.observed]), [0, 1]
        ):
            lines.append('y is 0 or 1: for a probability, pass likelihood="bernoulli".')
        return lines
