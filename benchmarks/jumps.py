"""The time and memory of non-dyadic trees as n grows: python benchmarks/jumps.py."""

import resource
import time

import numpy as np

import jaxcart as jc


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def posterior(y):
    result = jc.NonDyadicCART().posterior(y, 1.0)
    result.mean().block_until_ready()
    return result


for n in (1024, 8192, 16384):
    t = np.arange(1, n + 1) / n
    y = 3.0 * ((t > 0.23) & (t < 0.61)) + np.random.default_rng(0).normal(size=n)
    result, first = timed(posterior, y)
    later = min(timed(posterior, y)[1] for _ in range(3))
    result.jumps()
    jumps, seconds = timed(result.jumps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"n = {n:6}: CPU s for the first fit {first:.2f}, a later one {later:.3f}, its "
        f"{len(jumps.changes)} jumps {seconds:.2f}; peak memory so far {peak:.2f} GiB"
    )
