"""How a tree term mixes under AR(1) noise of 0.8 at n = 500, with all of the noise unknown.

python benchmarks/tree_term_mixing.py
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer import MCMC
from record import record

import jaxcart as jc

N, NUM_CHAINS = 500, 4
X = np.arange(N)
PARTITION = jc.Partition(X)


def model(y):
    rho = numpyro.sample("rho", dist.Uniform(-1, 1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(3.0))
    noise = y - jc.sample_tree("f", X, PARTITION, scale=3.0)
    numpyro.sample("first", dist.Normal(0, sigma), obs=noise[0])
    numpyro.sample(
        "rest", dist.Normal(rho * noise[:-1], sigma * jnp.sqrt(1 - rho**2)), obs=noise[1:]
    )


@jax.jit
def chain(rng_key, y):
    mcmc = MCMC(jc.TreeGibbs(model), num_warmup=500, num_samples=1000, progress_bar=False)
    mcmc.run(rng_key, y)
    return mcmc.get_samples()["f"]


if __name__ == "__main__":
    rows = []
    for index, name in enumerate(["sine", "step", "heavisine", "blocks"]):
        noise_key, *keys = jax.random.split(jax.random.key(index), 1 + NUM_CHAINS)
        y = jc.signals.on_grid(name, N) + jc.Autoregressive(0.8)(noise_key, (N,))
        start = time.perf_counter()
        f = np.array([chain(key, y) for key in keys], float)
        sizes = effective_sample_size(f) / NUM_CHAINS
        seconds = (time.perf_counter() - start) / NUM_CHAINS
        counts = (f"{value:.0f}" for value in (sizes.min(), np.median(sizes), seconds))
        rows.append([name, f"{split_gelman_rubin(f).max():.3f}", *counts])
        print(*rows[-1], flush=True)
    names = ["signal", "worst R-hat", "effective draws: worst", "median", "seconds a chain"]
    record("term under correlated noise", pd.DataFrame(rows, columns=names))
