"""The results of a coverage study."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.stats import binomtest
lazy from matplotlib.axes import Axes

from jaxcart.study.experiment import Scores
lazy from jaxcart.plot.studies import draw_study

Labels = dict[str, Any]
Chunk = tuple[Int[np.ndarray, " replicates"], Scores]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Study:
    """Coverage, width and error, for each setting and band.

    ``coverage``, ``width``, ``sup_error``, ``rmse`` and ``failures`` are numbers when there is one
    setting and one band. Otherwise they are pandas Series, indexed by what varies.
    """

    settings: Sequence[Labels]
    bands: Sequence[Labels]
    chunks: Sequence[Sequence[Chunk]]  # for each setting

    @functools.cached_property
    def replicates(self) -> pd.DataFrame:
        """One row for each setting, band and replicate."""
        frames = [frame.assign(**labels)[[*labels, *frame]] for labels, frame in self._frames()]
        return pd.concat(frames, ignore_index=True)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """One row for each setting and band, with a 95% Clopper-Pearson interval for coverage.

        A failed replicate, one with a result that is not finite, counts as not covered. The mean
        width and errors are over the others. ``unconverged`` counts chains that disagreed.
        """
        rows = []
        for labels, frame in self._frames():
            interval = binomtest(int(frame.covered.sum()), len(frame)).proportion_ci()
            means = frame.loc[~frame.failed, ["width", "sup_error", "rmse"]].mean()
            rows.append(
                labels
                | {"replicates": len(frame), "coverage": frame.covered.mean()}
                | {"coverage_low": interval.low, "coverage_high": interval.high}
                | means.to_dict()
                | {"failures": frame.failed.sum(), "unconverged": (~frame.converged).sum()}
            )
        return pd.DataFrame(rows)

    @property
    def coverage(self) -> Any:
        """The share of replicates in which the band held all of f."""
        return self._column("coverage")

    @property
    def width(self) -> Any:
        """The band's full width, averaged over points and replicates."""
        return self._column("width")

    @property
    def sup_error(self) -> Any:
        """The largest error of the posterior mean, averaged over replicates."""
        return self._column("sup_error")

    @property
    def rmse(self) -> Any:
        """The L2 error of the posterior mean, averaged over replicates."""
        return self._column("rmse")

    @property
    def failures(self) -> Any:
        """The number of replicates with a result that was not finite."""
        return self._column("failures")

    def plot(self) -> Sequence[Axes]:
        """Draw coverage with its interval, width and errors, and return the axes."""
        table = self.table
        names = [
            [", ".join(str(v) for v in row if pd.notna(v)) for row in table[keys].to_numpy(object)]
            for keys in (self._varying(self.settings), self._varying(self.bands))
        ]
        return draw_study(table.assign(setting=names[0], series=names[1]))

    def __repr__(self) -> str:
        labels = [*self.settings[0], *self.bands[0]]
        shown = [*self._varying(self.settings), *self._varying(self.bands)]
        common = self.table.iloc[0][[key for key in labels if key not in shown]].dropna()
        results = self.table.drop(columns=labels)
        body = pd.concat([self.table[shown], results], axis=1)
        if not body.unconverged.any():
            body = body.drop(columns="unconverged")
        heading = ", ".join(f"{key}={value}" for key, value in common.items())
        text = body.to_string(index=False, float_format="{:.3f}".format)
        return f"Coverage study: {heading}\n{text}"

    def _frames(self) -> Iterator[tuple[Labels, pd.DataFrame]]:
        for setting, chunks in zip(self.settings, self.chunks, strict=True):
            if not chunks:
                continue
            # Two runs that shared a folder may both have stored a replicate.
            index, order = np.unique(np.concatenate([c[0] for c in chunks]), return_index=True)
            scores = Scores(
                *(np.concatenate(part)[order] for part in zip(*(c[1] for c in chunks), strict=True))
            )
            for column, band in enumerate(self.bands):
                width = np.asarray(scores.width[:, column], float)
                failed = ~(np.isfinite(width) & np.isfinite(scores.sup_error))
                columns = {
                    "replicate": index,
                    "covered": scores.covered[:, column] & ~failed,
                    "width": width,
                    "sup_error": scores.sup_error.astype(float),
                    "rmse": scores.rmse.astype(float),
                    "failed": failed,
                    "converged": scores.converged,
                }
                yield setting | band, pd.DataFrame(columns)

    @staticmethod
    def _varying(labels: Sequence[Labels]) -> list[str]:
        return [key for key in labels[0] if len({each[key] for each in labels}) > 1]

    def _column(self, name: str) -> Any:
        keys = [*self._varying(self.settings), *self._varying(self.bands)]
        return self.table.set_index(keys)[name] if keys else self.table[name].item()
