"""Coverage of the count and binary bands of ``fit``.

python benchmarks/counts.py [replicates] [n]
"""

import sys

import jax
import numpy as np

from jaxcart import signals
from jaxcart.models.counts import LIKELIHOODS

TRUTHS = ("sine", "heavisine", "step", "blocks", "bumps")
RANGES = {
    "poisson": [(0.05, 1), (1, 3), (1, 10), (0, 30), (100, 1000)],
    "bernoulli": [(0.1, 0.9), (0.3, 0.7), (0.01, 0.2), (0, 1)],
}


def main(num_replicates=200, n=1024):
    keys = jax.random.split(jax.random.key(0), num_replicates)
    print("| likelihood | range of the mean |", " | ".join(TRUTHS), "|")
    for likelihood, model in LIKELIHOODS.items():

        @jax.jit
        def study(mean, model=model):
            def replicate(key):
                band = model.posterior(model.simulate(key, mean)).band(0.95)
                return band.contains(mean), band.width.mean()

            return jax.lax.map(replicate, keys)

        for low, high in RANGES[likelihood]:
            cells = []
            for name in TRUTHS:
                shape = signals.on_grid(name, n)
                covered, width = study(low + (high - low) * (shape - shape.min()) / np.ptp(shape))
                cells.append(f"{covered.mean():.3f} @ {width.mean():.3g}")
            print(f"| {likelihood} | {low} to {high} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
