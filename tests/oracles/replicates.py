"""Replicated checks of the default band, with tolerances from their Monte Carlo error."""

import numpy as np
import pandas as pd
from scipy import signal, stats


def replicate(count, draw):
    """``draw(rng)`` gives a truth and a fit. A row for each replicate."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        truth, fit = draw(rng)
        band = fit.band()
        rows.append([band.contains(truth), band.width.mean(), np.mean(band.center - truth)])
    return pd.DataFrame(rows, columns=["covered", "width", "bias"], dtype=float)


def assert_covers(covered, promised):
    """Fails once in a thousand runs if the coverage is only just as promised."""
    assert np.sum(covered) >= stats.binom.ppf(1e-3, len(covered), promised), np.mean(covered)


def assert_narrower(widths, most):
    """The geometric mean is at most that, within three standard errors."""
    logs = np.log(np.asarray(widths, float))
    assert logs.mean() - 3 * stats.sem(logs) < np.log(most), np.exp(logs.mean())


def assert_unbiased(bias):
    assert abs(bias.mean()) < 4 * stats.sem(bias), bias.mean()


def autoregressive(rng, correlation, n):
    shocks = rng.normal(size=n + 200) * np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], shocks)[200:]


NOISES = {  # each has mean 0 and variance 1
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_t(3, n) / np.sqrt(3),
    "skewed": lambda rng, n: (rng.gamma(0.3, size=n) - 0.3) / np.sqrt(0.3),
    "AR(1)": lambda rng, n: autoregressive(rng, 0.7, n),
}
