"""Coverage of the band for f in y = b z + f(x) + noise, at n = 1024 with b and the noise unknown.

python benchmarks/tree_term_coverage.py [replicates]
"""

import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC

import jaxcart as jc
from jaxcart.ppl.conditional import PooledConditional

N, NUM_KEPT = 1024, 16
X = np.arange(1, N + 1) / N
Z = 2 * X + np.random.default_rng(0).standard_normal(N)  # correlated with x
PARTITION = jc.Partition(X)


def model(y):
    b = numpyro.sample("b", dist.Normal(0.0, 3.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(3.0))
    f = jc.sample_tree("f", X, PARTITION, scale=3.0)
    numpyro.sample("y", dist.Normal(b * Z + f, sigma), obs=y)


@jax.jit
def replicate(rng_key, truth):
    """What ``TreeConditional(model, samples, y).band()`` does, compiled once for all data sets."""
    noise_key, chain_key = jax.random.split(rng_key)
    y = 1.5 * Z + truth + jax.random.normal(noise_key, (N,))
    mcmc = MCMC(
        jc.TreeGibbs(model), num_warmup=60, num_samples=3 * NUM_KEPT, thinning=3, progress_bar=False
    )
    mcmc.run(chain_key, y)

    def term(b, sigma):
        return jc.TreeRegression(X, PARTITION, b * Z, sigma, scale=3.0).noisy_tree, y

    samples = mcmc.get_samples()
    band = PooledConditional.of(*jax.vmap(term)(samples["b"], samples["sigma"])).band(0.95)
    return band.contains(truth), band.width.mean()


if __name__ == "__main__":
    keys = jax.random.split(jax.random.key(0), int(sys.argv[1]) if sys.argv[1:] else 100)
    for name in ("sine", "heavisine", "step", "blocks"):
        truth = jc.signals.on_grid(name, N)
        covered, width = np.mean([replicate(key, truth) for key in keys], axis=0)
        print(f"{name}: coverage {covered:.3f} at width {width:.2f}", flush=True)
