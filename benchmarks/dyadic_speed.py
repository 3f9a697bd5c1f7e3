"""Warm times of the paper's model, beside PyWavelets: python benchmarks/dyadic_speed.py."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pywt

import jaxcart as jc
from jaxcart.kernels import grow_prune, moves

MODEL, KEY = jc.DyadicCART(), jax.random.key(0)
CHAINS, STEPS, DRAWS = 128, 2000, 2000


def seconds(function, *arguments, repeats=21):
    """The median wall time of a warm call."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return np.median(times[1:])


def data(n):
    return jc.signals.on_grid("doppler", n) + np.random.default_rng(0).normal(size=n)


@jax.jit
def evidence_and_mean(model, y):
    posterior = model.posterior(y, 1.0)
    return posterior.log_evidence, posterior.mean()


@jax.jit
def evidence_and_gradient(model, y):
    def evidence(model, noise_scale):
        return model.posterior(y, noise_scale).log_evidence

    return jax.value_and_grad(evidence, (0, 1))(model, 1.0)


@jax.jit
def chains(y):
    posterior = MODEL.posterior(y, 1.0)
    prior_odds, _ = MODEL.tree_prior.log_weights(MODEL.depth(len(y)))
    target = moves.FactorisedTarget(prior_odds + posterior.given_tree.gains())

    def chain(keys):
        def advance(state, key):
            return grow_prune.step(key, state, target)[0], None

        return jax.lax.scan(advance, moves.init(posterior.median_tree()), keys)[0].num_leaves

    return jax.vmap(chain)(jax.random.split(KEY, (CHAINS, STEPS)))


y = data(2**20)
peer = seconds(lambda: pywt.waverec(pywt.wavedec(y, "haar"), "haar"))
print(f"PyWavelets Haar and inverse, n = 2^20: {1e3 * peer:.1f} ms")
for depth in 14, 17, 20:
    arguments = MODEL, jnp.asarray(data(2**depth))
    memory = evidence_and_mean.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    warm = seconds(evidence_and_mean, *arguments)
    print(f"evidence and mean, n = 2^{depth}: {1e3 * warm:.2f} ms, {memory / 2**20:.2f} MiB")
print(f"evidence and gradient, n = 2^20: {1e3 * seconds(evidence_and_gradient, *arguments):.1f} ms")

draws = seconds(MODEL.posterior(data(1024), 1.0).sample, KEY, DRAWS)
print(f"independent draws of f, n = 1,024: {DRAWS / draws:,.0f} a second")
for n in 1024, 16_384:
    rate = CHAINS * STEPS / seconds(chains, jnp.asarray(data(n)), repeats=5)
    print(f"grow/prune steps over {CHAINS} chains, n = {n:,}: {rate:,.0f} a second")
