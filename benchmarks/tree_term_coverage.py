"""Coverage of the band of a NumPyro term over random truths, with the other sites unknown.

python benchmarks/tree_term_coverage.py [MODEL ...] [--replicates N]

The model is intercept + b z + f(x) at 400 rows, on the scale of the link, and the band is for f
less its mean. "three terms" adds two more trees and 20 random intercepts, under Gaussian noise.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC
from record import record

import jaxcart as jc
from jaxcart.ppl.pooled import PooledConditional
from jaxcart.ppl.working_term import read_term

N, RNG = 400, np.random.default_rng(0)
X = np.column_stack([(np.arange(N) + 0.5) / N, *RNG.random((2, N))])
Z = X[:, 0] + RNG.standard_normal(N) - 0.5  # correlated with x
GROUP = RNG.integers(20, size=N)
PARTITIONS = [jc.Partition(x) for x in X.T]
LOUD, FAINT = jc.families.curves(), jc.families.curves(sd=(0.3, 1.5))
# The law, given its link and a spread; the intercept; the truths; and the prior sd of f.
MODELS = {
    "Gaussian": (dist.Normal, 0.0, LOUD, 3.0),
    "Student-t": (functools.partial(dist.StudentT, 4.0), 0.0, LOUD, 3.0),
    "Poisson": (lambda eta, _: dist.Poisson(jnp.exp(eta)), 1.0, FAINT, 1.0),
    "negative binomial": (lambda e, s: dist.NegativeBinomial2(jnp.exp(e), 2 / s), 1.0, FAINT, 1.0),
    "Bernoulli": (lambda eta, _: dist.Bernoulli(logits=eta), 0.0, FAINT, 1.0),
    "three terms": (dist.Normal, 0.0, LOUD, 3.0),
}


def model(law, scale, num_terms, y):
    eta = numpyro.sample("a", dist.Normal(0, 3)) + numpyro.sample("b", dist.Normal()) * Z
    for k in range(num_terms):
        eta += jc.sample_tree(f"f{k}", X[:, k], PARTITIONS[k], scale=scale)
    if num_terms > 1:
        effects = dist.Normal(0, numpyro.sample("group sd", dist.HalfNormal())).expand([20])
        eta += numpyro.sample("effects", effects)[GROUP]
    numpyro.sample("y", law(eta, numpyro.sample("spread", dist.HalfNormal(3))), obs=y)


def measure(name, count, seed):
    law, intercept, families, scale = MODELS[name]
    num_terms = 3 if name == "three terms" else 1
    own = functools.partial(model, law, scale, num_terms)

    @jax.jit
    def replicate(rng_key, truths):
        group_key, noise_key, chain_key = jax.random.split(rng_key, 3)
        effects = (num_terms > 1) * jax.random.normal(group_key, (20,))[GROUP]
        y = law(intercept + 0.3 * Z + truths.sum(0) + effects, 1.0).sample(noise_key)
        options = {"num_warmup": 120, "num_samples": 128, "thinning": 4, "progress_bar": False}
        mcmc = MCMC(jc.TreeGibbs(own), **options)
        mcmc.run(chain_key, y)
        # This is ``band()`` without its dates and labels, so that it compiles once.
        samples = mcmc.get_samples()
        read = functools.partial(read_term, functools.partial(own, y), "f0", stored=samples)
        band = PooledConditional.of(*jax.vmap(read)(samples), True).default_band(0.95)
        return band.contains(truths[0] - truths[0].mean()), jnp.log(band.width.mean())

    rows, names = [], list(families)
    for index in range(count):
        *keys, key = jax.random.split(jax.random.key(seed * count + index), num_terms + 1)
        chosen = [names[(index + 3 * k) % len(names)] for k in range(num_terms)]
        truths = [families[chosen[k]].draw(keys[k], np.sort(X[:, k])) for k in range(num_terms)]
        truths = [f[x.argsort().argsort()] for f, x in zip(truths, X.T, strict=False)]
        rows.append((chosen[0], *map(float, replicate(key, jnp.stack(truths)))))
    table = pd.DataFrame(rows, columns=["truth", "covered", "width"])
    cell = f"{table.covered.mean():.3f} @ {np.exp(table.width.mean()):.2f}"
    print(name, cell, table.groupby("truth").covered.mean().round(2).to_dict(), flush=True)
    return cell


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    cells = {name: measure(name, arguments.replicates, arguments.seed) for name in arguments.models}
    if cells.keys() == MODELS.keys():
        record("term coverage", pd.DataFrame([cells]))
