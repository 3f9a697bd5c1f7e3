"""Measure the default band: `python benchmarks/bands.py [PART ...] [--replicates N]`.

The key differs from that of calibrate.py, so no replicate here played a part in the constants.
"""

import argparse

import jax
import numpy as np
import pandas as pd
import populations

import jaxcart as jc

HEADLINE, CURVES = list(jc.signals.HEADLINE), populations.CURVES
# Each part has some settings, and a factor on the number of replicates of each truth.
PARTS = {
    "headline": ({"n = 1024": {"truth": HEADLINE}, "n = 128": {"truth": HEADLINE, "n": 128}}, 5),
    "held-out": (
        {
            "256 uneven": {"truth": populations.HELD_OUT, "design": populations.scattered(256)},
            "1024 even": {"truth": populations.HELD_OUT},
        },
        1,
    ),
    "gaussian": (
        {
            name: each | {"level": [0.5, 0.8, 0.95, 0.99]}
            for name, each in populations.GAUSSIAN.items()
        },
        1,
    ),
    "noise": (
        populations.CORRELATED
        | populations.OTHER_NOISE
        | {name: {"truth": CURVES, "noise": name} for name in ("t3", "skewed", "contaminated")},
        0.25,
    ),
    "counts": (populations.COUNTS, 0.25),
    "surfaces": (populations.SURFACES, 0.25),
}


def cell(rows):
    """Coverage @ the geometric mean of the width."""
    return f"{rows.covered.mean():.3f} @ {np.exp(np.log(rows.width).mean()):.3g}"


def measure(part, count):
    settings, factor = PARTS[part]
    options = {"num_replicates": round(factor * count), "progress": False}
    studies = {}
    for name, each in settings.items():
        studies[name] = jc.coverage_study(jax.random.key(1), **each, **options).replicates
        jax.clear_caches()
    found = pd.concat(studies, names=["setting"]).reset_index()
    usual = found[found.level == 0.95]
    print(f"\n{part}: {cell(usual)}, {found.failed.sum()} failed")
    print(usual.groupby("setting", sort=False).apply(cell).to_string())
    print(usual.groupby(["truth", "setting"], sort=False).apply(cell).unstack().to_string())
    print(
        usual.groupby(["truth", "setting"], sort=False).rmse.mean().unstack().round(3).to_string()
    )
    print(found.groupby("level").apply(cell).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        measure(part, arguments.replicates)
