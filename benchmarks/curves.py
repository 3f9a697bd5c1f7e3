"""Measure the default band on curves: `python benchmarks/curves.py [PART ...]`."""

import argparse

import jax
import jax.numpy as jnp
import pandas as pd

import jaxcart as jc

HEADLINE = list(jc.signals.HEADLINE)


def peak(t, place, width):
    return jnp.exp(-(((t - place) / width) ** 2))


# The band's constants were chosen on these and on the suite.
FURTHER = {
    "wave": lambda t: 2 * jnp.cos(4 * jnp.pi * t) + jnp.cos(24 * jnp.pi * t),
    "blip": lambda t: 0.6 * t + 0.3 * peak(t, 0.3, 0.1) - 0.6 * (t > 0.8),
    "peaks": lambda t: peak(t, 0.2, 0.04) + 2 * peak(t, 0.45, 0.01) + 4 * peak(t, 0.8, 0.006),
    "zigzag": lambda t: jnp.abs(7 * t**1.5 % 2 - 1),
    "sawtooth": lambda t: 5.3 * t % 1,
    "chirp": lambda t: jnp.sin(40 * jnp.pi * t**2),
    "decay": lambda t: jnp.exp(-25 * t),
    "logistic": lambda t: jax.nn.sigmoid(60 * (t - 0.58)),
    "staircase": lambda t: jnp.floor(9 * t**2),
    "root": jnp.sqrt,
    "weierstrass": lambda t: sum(0.6**j * jnp.cos(2.3**j * 4 * t) for j in range(9)),
}
# No choice in the default fit or band was made by looking at these.
HELD_OUT = {
    "ringing": lambda t: jnp.exp(-4 * t) * jnp.sin(45 * t),
    "square": lambda t: jnp.sign(jnp.sin(23 * t + 0.4)),
    "hinges": lambda t: jnp.interp(t, jnp.linspace(0, 1, 7), jnp.array([0, 3, 1, 1, 4, 2, 5.0])),
    "dips": lambda t: t - peak(t, 0.27, 0.02) - 0.5 * peak(t, 0.66, 0.05),
    "spectrum": lambda t: sum(k / (1 + ((t - k**1.4 / 11) / 0.008) ** 2) for k in range(1, 6)),
    "seasons": lambda t: 5 * t + jnp.sin(16 * jnp.pi * t) + 0.4 * jnp.cos(32 * jnp.pi * t),
    "pulses": lambda t: jnp.exp(-6 * (4.4 * t % 1)),
    "plateau": lambda t: t**2 + 0.7 * (jnp.abs(t - 0.31) < 0.04),
    "bell": lambda t: peak(t, 0.55, 0.12),
    "arches": lambda t: jnp.abs(jnp.sin(11 * t)),
}


def rising(t):
    return 0.4 + 1.6 * t


def stepping(t):
    return jnp.where(t > 0.43, 2.0, 0.4)


PARTS = {
    "headline": {"truth": HEADLINE, "level": [0.8, 0.95, 0.99]},
    "sizes": {"truth": HEADLINE, "n": [128, 608, 848]},
    "noise": {"truth": HEADLINE, "noise": ["t3", "laplace", "contaminated", "skewed", "ar1"]},
    "design": {
        "truth": ["sine", "heavisine"],
        "design": "uneven",
        "noise_scale": [rising, stepping],
    },
    "suite": {"truth": list(jc.signals.SUITE), "n": [128, 1024, 4096], "signal_sd": [1, 3, 7]},
    "further": {"truth": FURTHER, "n": [200, 1000], "signal_sd": [1, 3, 7]},
    "held-out": {"truth": HELD_OUT, "n": [200, 1000], "signal_sd": [1, 3, 7]},
    "small": {"truth": ["line", "sine", "step", "zero"], "n": [7, 20, 50]},
    "clean": {"truth": list(jc.signals.SUITE), "signal_sd": [100, 1e4, 1e6]},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    pd.set_option("display.width", 200)
    for part in options.parts:
        key = jax.random.key(options.seed)
        study = jc.coverage_study(key, num_replicates=options.replicates, **PARTS[part])
        short = study.table.query("level == 0.95").coverage < 0.93
        print(f"\n{part}: {study}\n95% bands below 0.93: {short.sum()} of {len(short)}", flush=True)
