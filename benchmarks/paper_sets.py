"""Coverage and width of the paper's sets, at level 0.95 with noise of known sd 1.

python benchmarks/paper_sets.py functionals | defaults | plain | cells | bands | jump [replicates]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from record import record
from scipy.stats import norm

import jaxcart as jc

N = 4096
SMOOTH = ("line", "sine", "ramp", "cusp", "zero")
SUP_OF_BROWNIAN_MOTION = 2.2414  # the 0.95 quantile of sup |B(t)| on [0, 1]


def replicate(score, f, replicates, batch):
    """The mean of ``score`` over fresh noise. Each batch of replicates has its own key."""
    keys = jax.random.split(jax.random.key(RNG.integers(2**31)), replicates // batch)
    scores = [score(f + RNG.standard_normal((batch, len(f))), f, key) for key in keys]
    return np.concatenate(scores).mean(axis=0)


def batched(score):
    return jax.jit(jax.vmap(lambda *arguments: jnp.array(score(*arguments)), (0, None, None)))


def score_functionals(replicates, model=None, signals=SMOOTH, few_draws=True, **options):
    """Coverage @ width over that of the efficient interval.

    Edges are order statistics, so fewer draws with fresh keys leave the mean coverage as it is.
    """
    requests = {
        "b = sin 2πt": {"method": "functional", "b": lambda t: np.sin(2 * np.pi * t)},
        "b = t²": {"method": "functional", "b": lambda t: t**2},
        "average": {"method": "average", "over": (0.2, 0.55)},
        "contrast": {"method": "contrast", "over": (0, 0.3), "against": (0.6, 1)},
        "primitive": {"method": "primitive"},
    }

    @batched
    def score(y, f, key):
        posterior, rows = (model or jc.DyadicCART()).posterior(y, 1.0), []
        drawing = {"rng_key": key, "num_samples": 199} if few_draws else {}
        for name, request in requests.items():
            band = posterior.band(**request, **drawing, **options)
            if name == "primitive":
                efficient = SUP_OF_BROWNIAN_MOTION
            else:
                efficient = norm.ppf(0.975) * jnp.sqrt((band.b**2).mean())
            rows.append([band.contains(f), band.width.mean() / (2 * efficient / N**0.5)])
        return rows

    table = []
    for name in signals:
        rows = replicate(score, jc.signals.on_grid(name, N), replicates, 2)
        table.append([name, *(f"{c:.3f} @ {w:.2f}" for c, w in rows)])
    return pd.DataFrame(table, columns=["signal", *requests])


def functionals(replicates=2000):
    record("functionals", score_functionals(replicates))


def defaults(replicates=2000):
    print(score_functionals(replicates, signals=["sine"], few_draws=False))


def plain(replicates=1000):
    model = jc.DyadicCART(jc.SemiDense())
    print(score_functionals(replicates, model, ["line", "sine"], undersmooth=False))


def cells(replicates=2000):
    @batched
    def score(y, f, key):
        return jc.DyadicCART().posterior(y, 1.0).band(method="cell_averages").contains(f)

    for name in jc.signals.SUITE:
        print(name, f"{replicate(score, jc.signals.on_grid(name, N), replicates, 50):.3f}")


def bands(replicates=1000):
    """Coverage @ mean width. Draws cost n, so the largest size gets fewer of everything."""
    table = []
    for depth, share, num_samples in (8, 1, 199), (12, 1, 199), (16, 0.2, 99):

        @batched
        def score(y, f, key, num_samples=num_samples):
            posterior = jc.DyadicCART(jc.SemiDense()).posterior(y, 1.0)

            def drawn(method, **options):
                return posterior.band(
                    method=method, rng_key=key, num_samples=num_samples, **options
                )

            sets = [posterior.band(method="adaptive"), drawn("multiscale"), drawn("intersection")]
            sets += [sets[-1].envelope(), drawn("multiscale", center="median_tree")]
            sets += [drawn("sup_norm")]
            has_edges = [isinstance(s, jc.Band) for s in sets]
            return [
                [s.contains(f), s.width.mean() if edges else np.nan]
                for s, edges in zip(sets, has_edges, strict=True)
            ]

        for name in "line", "sine", "brownian":
            rows = replicate(score, jc.signals.on_grid(name, 2**depth), int(replicates * share), 2)
            entries = (f"{c:.3f}" + ("" if np.isnan(w) else f" @ {w:.2f}") for c, w in rows)
            table.append([name, f"{2**depth:,}", *entries])
    names = ["signal", "n", "adaptive", "ball", "intersection", "its envelope", "ball (77)", "L∞"]
    record("paper's bands", pd.DataFrame(table, columns=names))


def jump(replicates=1000):
    @batched
    def score(y, f, key):
        return jc.DyadicCART(jc.SemiDense()).posterior(y, 1.0).band(method="adaptive").contains(f)

    print(
        "adaptive band on a step:",
        replicate(score, jc.signals.on_grid("step", N, 1), replicates, 50),
    )


RNG = np.random.default_rng(0)
studies = {study.__name__: study for study in (functionals, defaults, plain, cells, bands, jump)}
studies[sys.argv[1]](*map(int, sys.argv[2:]))
