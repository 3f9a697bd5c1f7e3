"""One tree in many covariates, beside stochtree with one tree. Times are CPU seconds.

python benchmarks/tables.py mixing      R-hat and effective draws, on data from a true tree
python benchmarks/tables.py accuracy [FILE.csv]     five-fold RMSE; y is the file's last column
"""

import argparse
import math
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from record import record
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

import jaxcart as jc
from jaxcart.diagnostics import effective_sample_size, split_r_hat


def timed(call):
    start = time.process_time()
    result = call()
    jax.block_until_ready(getattr(result, "posterior", None))  # a fit returns while its chains run
    return result, time.process_time() - start


def stochtree_chains(x, y, x_new, seconds, num_chains=16, **prior):
    """Draws at ``x_new`` from chains as long as the time allows."""
    from stochtree import BARTModel

    def run(thinning):
        model = BARTModel()
        model.sample(
            x,
            y,
            num_gfr=0,
            num_burnin=100 * thinning,
            num_mcmc=100,
            general_params={
                "num_chains": num_chains,
                "keep_every": thinning,
                "num_threads": 1,
                "random_seed": 0,
            },
            mean_forest_params={"num_trees": 1, **prior},
        )
        return model.predict(x_new, terms="y_hat").T.reshape(num_chains, 100, -1)

    thinning = 80 // num_chains
    _, trial = timed(lambda: run(thinning))
    return timed(lambda: run(math.ceil(thinning * seconds / trial)))


def mixing(_):
    rng = np.random.default_rng(0)
    x = rng.random((500, 6))
    x[:, 5] = x[:, 0] + 0.2 * rng.normal(size=500)
    left = np.where(x[:, 1] < 0.3, 0, 2 + 2 * (x[:, 2] > 0.6))
    right = np.where(x[:, 1] < 0.7, 1 + 3 * (x[:, 3] > 0.4), -1)
    y = np.where(x[:, 0] < 0.5, left, right) + 0.7 * rng.normal(size=500)
    jc.fit(x, y, model=jc.TableCART(num_steps=200))
    post, seconds = timed(lambda: jc.fit(x, y, model=jc.TableCART()))
    results = {"jaxcart": (post.posterior.chains(jax.random.key(0)), seconds)}
    results["stochtree"] = stochtree_chains(x, y, x, seconds)
    rows = []
    for name, (chains, seconds) in results.items():
        r_hat, size = split_r_hat(chains), effective_sample_size(chains)
        r_hat = f"{np.median(r_hat):.2f}, {r_hat.max():.2f}"
        rows.append([name, f"{seconds:.1f}", r_hat, f"{np.median(size):,.0f}, {size.min():,.0f}"])
    names = ["", "seconds", "R-hat of f: median, worst", "effective draws: median, worst"]
    record("one tree mixing", pd.DataFrame(rows, columns=names))


def accuracy(file):
    table = (pd.read_csv(file) if file else load_diabetes(as_frame=True).frame).to_numpy(float)
    x, y = table[:, :-1], table[:, -1]
    folds = list(KFold(5, shuffle=True, random_state=0).split(x))
    jc.fit(x[folds[0][0]], y[folds[0][0]], model=jc.TableCART(num_steps=200))
    peers = {
        "stochtree, one chain": {"num_chains": 1},
        "stochtree, 16 chains": {},
        "stochtree, 16 chains, our tree prior": {"beta": 0.25, "min_samples_leaf": 1},
    }
    rows = []
    for train, test in folds:
        post, seconds = timed(lambda train=train: jc.fit(x[train], y[train], model=jc.TableCART()))
        rows.append(("jaxcart", np.mean((post.mean(x[test]) - y[test]) ** 2), seconds))
        for name, options in peers.items():
            chains, taken = stochtree_chains(x[train], y[train], x[test], seconds, **options)
            rows.append((name, np.mean((chains.mean(axis=(0, 1)) - y[test]) ** 2), taken))
    table = pd.DataFrame(rows, columns=["method", "error", "seconds"])
    means = table.groupby("method", sort=False).mean()
    row = {"table": Path(file or "diabetes").stem, "seconds a fit": f"{means.seconds.iloc[0]:.1f}"}
    row |= np.sqrt(means.error).map("{:.3g}".format).to_dict()
    record("one tree errors", pd.DataFrame([row]), keys=1)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (mixing, accuracy)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("file", nargs="?")
    arguments = parser.parse_args()
    tasks[arguments.task](arguments.file)
