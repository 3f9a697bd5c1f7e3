"""Measure the default band: `python benchmarks/bands.py [PART ...] [--replicates N]`.

The key differs from that of calibrate.py, so no replicate here played a part in the constants.
The part "gaussian" needs Rscript with mgcv.
"""

import argparse

import jax
import numpy as np
import pandas as pd
import populations
from mgcv import mgcv
from record import record

import jaxcart as jc


def study(settings, count, **options):
    """The replicates of each setting."""
    found, options = {}, options | {"num_replicates": count, "progress": False}
    for name, each in settings.items():
        found[name] = jc.coverage_study(jax.random.key(1), **each, **options).replicates
        print(name, cell(found[name]), found[name].failed.sum(), "failed", flush=True)
        jax.clear_caches()
    return pd.concat(found, names=["setting"]).reset_index()


def cell(rows):
    """Coverage @ the geometric mean of the width."""
    return f"{rows.covered.mean():.3f} @ {np.exp(np.log(rows.width).mean()):.3g}"


def crossed(found, rows, columns, summary=cell):
    table = found.groupby([rows, columns], sort=False).apply(summary).unstack(sort=False)
    return table.reset_index(names="")


def gaussian(count):
    found = study(populations.GAUSSIAN, count, bands={"jaxcart": "default", "mgcv": jc.Peer(mgcv)})
    smooth = found[found.truth.isin(["textbook", "smooth", "matern52"])]
    more = found.assign(setting="all"), smooth.assign(setting="smooth families")
    record("random curves", crossed(pd.concat([found, *more]), "band", "setting"))


def levels(count):
    found = study(populations.GAUSSIAN, count, level=[0.5, 0.8, 0.95, 0.99])
    record("levels", crossed(found.assign(row="coverage @ width"), "row", "level"))


def headline(count):
    signals = list(jc.signals.HEADLINE)
    found = study({f"n = {n:,}": {"truth": signals, "n": n} for n in (1024, 128)}, 10 * count)
    errors = found.assign(setting="RMSE, " + found.setting)
    errors = crossed(errors, "setting", "truth", lambda rows: f"{rows.rmse.mean():.3f}")
    record("fixed signals", pd.concat([crossed(found, "setting", "truth"), errors]))


def held_out(count):
    designs = {"256 uneven": {"design": populations.scattered(256)}, "1,024 even": {}}
    found = study(designs, 2 * count, truth=populations.HELD_OUT)
    record("other families", crossed(found, "setting", "truth"))


def other_data(settings, count):
    rows = []
    for name, own in study(settings, count // 2).groupby("setting", sort=False):
        by_truth = own.groupby("truth").covered.mean()
        worst = f"{by_truth.min():.2f} ({by_truth.idxmin()})"
        rows.append([name, len(own), cell(own), worst])
    names = ["data", "replicates", "coverage @ width", "the least covered family"]
    record("other data", pd.DataFrame(rows, columns=names), keys=1)


def noise(count):
    laws = {"Student-t(3)": "t3", "exponential": "skewed", "1% of outliers": "contaminated"}
    tails = {name: {"truth": populations.CURVES, "noise": law} for name, law in laws.items()}
    other_data(populations.CORRELATED | populations.OTHER_NOISE | tails, count)


def counts(count):
    other_data(populations.COUNTS, count)


def surfaces(count):
    other_data(populations.SURFACES, count)


if __name__ == "__main__":
    parts = gaussian, levels, headline, held_out, noise, counts, surfaces
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="by default, all")
    parser.add_argument("--replicates", type=int, default=100)
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments.replicates)
