"""Effective draws a second at the worst point of f: TreeGibbs against pymc-bart, at n = 1024.

    python benchmarks/tree_term_speed.py jaxcart
    python benchmarks/tree_term_speed.py pymc-bart    # in an environment that has it

Both fit y = f + N(0, sigma²), with sigma unknown, in 4 chains on one core. The clock is CPU time
over warmup and sampling together, with compilation left out.
"""

import sys
import time

import arviz
import numpy as np
import pandas as pd
from record import record

N, NUM_CHAINS, NUM_STEPS = 1024, 4, 500
X = np.arange(1, N + 1) / N
HEAVISINE = 4 * np.sin(4 * np.pi * X) - np.sign(X - 0.3) - np.sign(0.72 - X)
TRUTH = 3 * (HEAVISINE - HEAVISINE.mean()) / HEAVISINE.std()
Y = TRUTH + np.random.default_rng(0).standard_normal(N)


def run_jaxcart():
    import jax
    import numpyro
    import numpyro.distributions as dist

    import jaxcart as jc

    partition = jc.Partition(X)

    def model():
        sigma = numpyro.sample("sigma", dist.HalfNormal(3.0))
        numpyro.sample("y", dist.Normal(jc.sample_tree("f", X, partition, scale=3.0), sigma), obs=Y)

    def chain(rng_key):
        mcmc = numpyro.infer.MCMC(
            jc.TreeGibbs(model), num_warmup=NUM_STEPS, num_samples=NUM_STEPS, progress_bar=False
        )
        mcmc.run(rng_key)
        return mcmc.get_samples()["f"]

    keys = jax.random.split(jax.random.key(0), NUM_CHAINS)
    compiled = jax.jit(chain).lower(keys[0]).compile()
    start = time.process_time()
    return np.stack([compiled(key) for key in keys]), time.process_time() - start


def run_pymc_bart():
    import pymc
    import pymc_bart

    stamps = {}

    def stamp(trace, draw):
        stamps.setdefault(draw.chain, []).append(time.process_time())

    with pymc.Model():
        f = pymc_bart.BART("f", X[:, None], Y, m=50)
        pymc.Normal("y", f, pymc.HalfNormal("sigma", 3.0), observed=Y)
        result = pymc.sample(
            NUM_STEPS,
            tune=NUM_STEPS,
            chains=NUM_CHAINS,
            cores=1,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
            callback=stamp,
        )
    # The first ten steps of each chain are not charged, since Numba compiles during them.
    return result.posterior["f"].to_numpy(), sum(own[-1] - own[10] for own in stamps.values())


if __name__ == "__main__":
    draws, seconds = {"jaxcart": run_jaxcart, "pymc-bart": run_pymc_bart}[sys.argv[1]]()
    sizes = np.array([arviz.ess(draws[..., point]) for point in range(N)])
    r_hat = max(arviz.rhat(draws[..., point]) for point in range(N))
    error = np.sqrt(np.mean((draws.mean(axis=(0, 1)) - TRUTH) ** 2))
    row = [sys.argv[1], f"{sizes.min() / seconds:.3g}", f"{r_hat:.3f}", f"{error:.2f}"]
    names = ["", "effective draws a second at the worst point of f", "worst R-hat", "RMSE"]
    record("term speed", pd.DataFrame([row], columns=names), keys=1)
