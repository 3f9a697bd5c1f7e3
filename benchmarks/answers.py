"""How often slopes, differences, averages, changes and predictive intervals are right.

python benchmarks/answers.py [nulls|power|coverage|prediction|odds ...] [--replicates N] [--seed S]

``odds`` sets the prior odds of a change: the largest multiple of them that keeps false claims rare.
"""

import argparse

import numpy as np
import pandas as pd
from record import record
from scipy import signal, special

import jaxcart as jc


def autoregressive(rho):
    def draw(rng, n):
        return signal.lfilter([1], [1, -rho], rng.normal(size=n + 200))[200:] * np.sqrt(1 - rho**2)

    return draw


NOISES = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "t(3)": lambda rng, n: rng.standard_t(3, n) / np.sqrt(3),
    "exponential": lambda rng, n: rng.exponential(size=n) - 1,
    "gamma(0.3)": lambda rng, n: (rng.gamma(0.3, size=n) - 0.3) / np.sqrt(0.3),
    "lognormal": lambda rng, n: (rng.lognormal(size=n) - np.exp(0.5)) / 2.16,
    "AR(1) 0.3": autoregressive(0.3),
    "AR(1) 0.5": autoregressive(0.5),
    "AR(1) 0.8": autoregressive(0.8),
}
COUNTS = {
    "Poisson 2": ("poisson", lambda rng, n: rng.poisson(2, n)),
    "Poisson 0.2": ("poisson", lambda rng, n: rng.poisson(0.2, n)),
    "overdispersed": ("poisson", lambda rng, n: rng.negative_binomial(1, 1 / 6, n)),
    "Bernoulli 0.4": ("bernoulli", lambda rng, n: rng.random(n) < 0.4),
    "Bernoulli 0.05": ("bernoulli", lambda rng, n: rng.random(n) < 0.05),
}
TRENDS = {
    "line": lambda t: 14 * t,
    "steep line": lambda t: 300 * t,
    "sine": lambda t: 3 * np.sin(2 * np.pi * t),
    "logistic": lambda t: 6 * special.expit(12 * (t - 0.5)),
    "exponential growth": lambda t: np.exp(3 * t),
}
SIZES = (139, 365)


def flat_fits(rng, n):
    x = np.arange(n)
    for name, noise in NOISES.items():
        yield name, lambda noise=noise: jc.fit(x, noise(rng, n))
    for name, (likelihood, law) in COUNTS.items():
        yield name, lambda law=law, k=likelihood: jc.fit(x, law(rng, n), likelihood=k)


def trend_fits(rng, n):
    x = np.arange(n)
    for name, trend in TRENDS.items():
        yield name, lambda trend=trend: jc.fit(x, trend(x / n) + rng.normal(size=n))
    yield "line, AR(1) 0.5", lambda: jc.fit(x, x / 10 + NOISES["AR(1) 0.5"](rng, n))


def nulls(rng, count):
    """The share of replicates with a claim, where there is nothing to find."""
    rows = []
    for n in SIZES:
        for name, draw in flat_fits(rng, n):
            fits = [draw() for _ in range(count)]
            for fit, other in zip(fits, fits[1:] + fits[:1], strict=True):
                claims = not fit.slope().band().contains(0), not (fit - other).band().contains(0)
                missed = not fit.band(method="contrast", over=(0, 40), against=(41, n)).contains(0)
                rows.append((name, n, *claims, missed, bool(fit.changes().changes)))
        for name, draw in trend_fits(rng, n):
            rows += [(name, n, *[np.nan] * 3, bool(draw().changes().changes)) for _ in range(count)]
    table = pd.DataFrame(rows, columns=["", "n", "slope", "difference", "contrast", "changes"])
    return table.set_index(["", "n"]).astype(float).groupby(["", "n"], sort=False).mean().unstack()


def power(rng, count):
    rows, x = [], np.arange(300)

    def score(name, found, kind, place, size):
        listed = [c for c in found.changes if c.kind == kind]
        is_once = len(found.changes) == len(listed) == 1
        holds = [np.nan] * 2
        if len(listed) == 1:
            (c,) = listed
            holds = c.earliest <= place <= c.latest, c.lower <= size <= c.upper
        near = 30 if kind == "slope" else 5 if kind == "level" else 15
        rows.append((name, is_once and abs(listed[0].after - place) <= near, *holds))

    for _ in range(count):
        place = rng.integers(75, 225)
        after = x > place
        for name in ("Gaussian", "t(3)", "exponential", "AR(1) 0.5"):
            y = x / 50 + 2 * after + NOISES[name](rng, 300)
            score(f"jump of 2 on a slope, {name}", jc.fit(x, y).changes(), "level", place, 2)
        y = (x - place - 0.5) * after / 20 + rng.normal(size=300)
        score("bend of 1 in 20", jc.fit(x, y).changes(), "slope", place, 0.05)
        y = rng.normal(size=300) * (1 + 1.5 * after)
        score("sd from 1 to 2.5", jc.fit(x, y).changes(), "scale", place, 1.5)
        fit = jc.fit(x, rng.poisson(3 - 2 * after), likelihood="poisson")
        score("Poisson, from 3 to 1", fit.changes(), "level", place, -2)
        y = 3 * np.sin(x / 60) + 1.0 * after + rng.normal(size=300)
        (c,) = jc.fit(x, y).jumps(at=place + 0.5).changes
        rows.append(("jump of 1 at a known cutoff", c.lower > 0, np.nan, c.lower <= 1 <= c.upper))
        for sd in (0.02, 0.04, 0.08):
            t, u = rng.random((2, 200))
            bump = 2 * np.exp(-(((t - 0.5) / sd) ** 2) / 2)
            first = jc.fit(t, 3 * np.sin(6 * t) + bump + rng.normal(size=200))
            second = jc.fit(u, 3 * np.sin(6 * u) + rng.normal(size=200))
            is_found = (first - second).band(x=np.linspace(0.45, 0.55, 21)).compare(0).max() > 0
            rows.append((f"bump of 2 in a difference, sd {sd}", is_found, np.nan, np.nan))
    table = pd.DataFrame(rows, columns=["", "found", "place held", "size held"])
    return table.set_index("").astype(float).groupby("", sort=False).mean()


def coverage(rng, count):
    """Over random curves. Widths are geometric means."""
    import jax

    rows, families = [], jc.families.curves()
    for n in (200, 1000):
        for index in range(count):
            x = np.sort(rng.random(n))
            keys = jax.random.split(jax.random.key(rng.integers(2**31)), 2)
            chosen = [
                list(families.values())[i]
                for i in (index % len(families), rng.integers(len(families)))
            ]
            f, g = (
                np.asarray(each.draw(key, x), float) for each, key in zip(chosen, keys, strict=True)
            )
            first, second = jc.fit(x, f + rng.normal(size=n)), jc.fit(x, g + rng.normal(size=n))
            slope = first.slope()
            true_slope = jc.fit(x, f, noise_scale=1.0).slope(slope.window).mean()
            apart = first.band().width + second.band().width
            for name, band, truth, peer in (
                ("slope", slope.band(), true_slope, np.nan),
                ("difference", (first - second).band(), f - g, apart.mean()),
                ("average", first.band(method="average", over=(0.2, 0.5)), f, np.nan),
            ):
                rows.append((name, n, band.contains(truth), *np.log([band.width.mean(), peer])))
    table = pd.DataFrame(rows, columns=["", "n", "covered", "width", "two bands"])
    means = table.groupby(["", "n"]).mean()
    return means.assign(**np.exp(means.iloc[:, 1:]))


def prediction(rng, count):
    """The share of new y within the intervals at 0.9."""
    rows = []
    for n in (100, 500):
        t = np.linspace(0, 1, n)
        f = np.sin(2 * np.pi * t) + (t > 0.6)
        laws = {k: ({}, lambda e=e, f=f: 2 * f + e(rng, len(f))) for k, e in NOISES.items()}
        poisson, binomial = {"likelihood": "poisson"}, {"likelihood": "binomial", "trials": 20}
        laws |= {
            "uneven": ({}, lambda f=f, t=t: 2 * f + (0.3 + 1.2 * t) * rng.normal(size=len(f))),
            "Poisson 1": (poisson, lambda f=f: rng.poisson(np.exp(f / 2))),
            "Poisson 10": (poisson, lambda f=f: rng.poisson(10 * np.exp(f / 2))),
            "overdispersed": (
                poisson,
                lambda f=f: rng.negative_binomial(2, 1 / (1 + 5 * np.exp(f / 2))),
            ),
            "binomial": (binomial, lambda f=f: rng.binomial(20, special.expit(f))),
        }
        for name, (options, draw) in laws.items():
            for _ in range(count):
                band, new = jc.fit(t, draw(), **options).predictive_intervals(0.9), draw()
                rows.append((name, n, np.mean((band.lower <= new) & (new <= band.upper))))
    return (
        pd.DataFrame(rows, columns=["", "n", "held"])
        .groupby(["", "n"], sort=False)
        .mean()
        .unstack()
    )


def odds(rng, count):
    """False claims of a change, with the present odds multiplied by each of some factors."""
    from jaxcart.changes import model

    rows, present = [], model.ODDS.copy()
    for n in SIZES:
        for name, draw in (*flat_fits(rng, n), *trend_fits(rng, n)):
            fits = [draw() for _ in range(count)]
            for factor in (1, 2, 4):
                model.ODDS[:] = factor * present
                rows += [(name, factor, bool(fit.changes().changes)) for fit in fits]
    model.ODDS[:] = present
    rates = pd.DataFrame(rows, columns=["", "factor", "claims"]).pivot_table("claims", "", "factor")
    print(
        "The largest factor with at most 7% everywhere:", rates.columns[rates.max() <= 0.07].max()
    )
    return rates


SUMMARIES = {
    "nulls": lambda table: table.stack().agg(["mean", "max"]).set_axis(["on average", "at worst"]),
    "power": lambda table: table,
    "coverage": lambda table: table.covered.unstack().add_prefix("n = "),
    "prediction": lambda table: table.held.agg(["min", "max"]).add_prefix("n = "),
}


if __name__ == "__main__":
    studies = {each.__name__: each for each in (nulls, power, coverage, prediction, odds)}
    parser = argparse.ArgumentParser()
    parser.add_argument("studies", nargs="*", default=list(studies)[:-1])
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for study in arguments.studies:
        result = studies[study](np.random.default_rng(arguments.seed), arguments.replicates)
        print(study, result.round(3).to_string(), sep="\n", flush=True)
        if study in SUMMARIES:
            table = SUMMARIES[study](result).map(lambda value: f"{value:.3f}".replace("nan", ""))
            record(study, table.reset_index(names=""))
