"""The default forest on simulated tables.

python benchmarks/forests.py coverage [REPLICATES]   of intervals for f and of effects' bands
python benchmarks/forests.py speed      warm time and effective draws, beside bartz and stochtree
python benchmarks/forests.py large      time, error and peak memory at 100,000 rows of 20 columns
"""

import argparse
import itertools
import resource
import time

import numpy as np
import pandas as pd
from real_tables import friedman, steps
from record import record

import jaxcart as jc
from jaxcart.diagnostics import effective_sample_size, split_r_hat

QUIET = jc.Forest(progress=False)


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def true_effect(truth, x, column, values):
    def average(value):
        return truth(np.where(np.arange(x.shape[1]) == column, value, x)).mean()

    return np.array([*map(average, values)]) - np.mean([*map(average, x[:, column])])


def coverage(replicates):
    rows = []
    for table, seed in itertools.product((friedman, steps), range(100, 100 + replicates)):
        (x, y, _), (new, _, f) = table(500, seed=seed), table(500, seed=seed + 1000)
        post = jc.fit(x, y, model=QUIET)
        ours, bands = post.pointwise_intervals(x=new), [post.effect(j).band() for j in range(6)]
        lower, upper = np.quantile(stochtree(x, y, new, seed), [0.025, 0.975], axis=0)
        effects = [
            true_effect(table.truth, x, j, b.to_frame().iloc[:, 0]) for j, b in enumerate(bands)
        ]
        rows.append(
            {
                "truth": table.truth.__name__,
                "f covered": np.mean((ours.lower <= f) & (f <= ours.upper)),
                "width": ours.width.mean(),
                "stochtree covers": np.mean((lower <= f) & (f <= upper)),
                "its width": np.mean(upper - lower),
                "effects covered": np.mean([*map(jc.Band.contains, bands, effects, strict=True)]),
                "their width": np.mean([band.width.mean() for band in bands]),
                "median R-hat": np.median(post.r_hat(new[:256])),
            }
        )
    means = pd.DataFrame(rows).groupby("truth").mean()
    record("forest coverage", means.map("{:.3f}".format).reset_index())


def stochtree(x, y, new, seed):
    from stochtree import BARTModel

    model = BARTModel()
    model.sample(x, y, general_params={"random_seed": seed})
    return model.predict(new, terms="y_hat").T


def speed(_):
    """stochtree's default is one chain, so it is run four times. All times include prediction."""
    from bartz import Bart

    new = friedman(256, seed=99)[0]

    def of_jaxcart(x, y):
        post = jc.fit(x, y, model=QUIET)
        return post.r_hat(new), post.effective_sample_size(new)

    def diagnose(chains):
        return split_r_hat(chains), effective_sample_size(chains)

    def of_bartz(x, y):
        model = Bart(np.float32(x.T), np.float32(y), printevery=None, pbar=False)
        draws = model.predict(np.float32(new.T), kind="mean_samples")
        return diagnose(np.reshape(draws, (4, -1, len(new))))

    def of_stochtree(x, y):
        return diagnose(np.stack([stochtree(x, y, new, seed) for seed in range(4)]))

    def measure(method, seed):
        (r_hat, size), seconds = timed(lambda: np.median(method(*friedman(1000, seed=seed)[:2]), 1))
        return seconds, r_hat, size, size / seconds

    rows = []
    for method in (of_jaxcart, of_stochtree, of_bartz):
        cold, *warm = (measure(method, seed) for seed in range(4))
        rows.append([method.__name__[3:], *map("{:.3g}".format, [cold[0], *np.mean(warm, 0)])])
    names = ["method", "cold, s", "warm, s", "median R-hat", "effective draws", "a second"]
    record("forest speed", pd.DataFrame(rows, columns=names))


def large(_):
    (x, y, _), (new, _, f) = friedman(100_000, 20), friedman(5000, 20, seed=1)
    post, seconds = timed(lambda: jc.fit(x, y, model=QUIET))
    error = np.sqrt(np.mean((post.mean(new) - f) ** 2))
    print(post, f"{seconds:.0f} s with compilation, RMSE {error:.3f}", sep="\n")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (coverage, speed, large)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("replicates", nargs="?", type=int, default=12)
    arguments = parser.parse_args()
    tasks[arguments.task](arguments.replicates)
