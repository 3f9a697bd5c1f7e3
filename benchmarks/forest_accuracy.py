"""Three-fold test error on public tables, with every method at its defaults.

python benchmarks/forest_accuracy.py RESULTS.csv [--methods ...] [--tables ...]

The file keeps each finished row, so the methods can be run at different times.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import real_tables
from record import record
from sklearn import ensemble
from sklearn.model_selection import KFold

import jaxcart as jc

GROUPS = {
    "tuning": real_tables.TUNING,
    "held out": real_tables.HELD_OUT,
    "binary, tuning": real_tables.BINARY_TUNING,
    "binary, held out": real_tables.BINARY_HELD_OUT,
}


def jaxcart(x, y, train, test, is_binary):
    post = jc.fit(x.iloc[train], y[train], likelihood="bernoulli" if is_binary else "gaussian")
    found = {"r_hat": np.median(post.r_hat(x.iloc[test[:256]]))}
    if not is_binary:
        band = post.predictive_intervals(0.9, x=x.iloc[test])
        found["held"] = np.mean((band.lower <= y[test]) & (y[test] <= band.upper))
    return post.mean(x.iloc[test]), found


def _numeric(x):
    """For peers that take neither labels nor blanks: indicators of both, and medians."""
    numbers = x.select_dtypes("number")
    blanks = numbers.isna().loc[:, numbers.isna().any()]
    return np.column_stack([pd.get_dummies(x.fillna(numbers.median())), blanks]).astype(float)


def stochtree(x, y, train, test, is_binary):
    from stochtree import BARTModel, OutcomeModel

    x, model = _numeric(x), BARTModel()
    probit = {"outcome_model": OutcomeModel("binary", "probit"), "sample_sigma2_global": False}
    options, scale = (probit, "probability") if is_binary else ({}, "linear")
    model.sample(x[train], y[train], general_params={"random_seed": 0, **options})
    return model.predict(x[test], terms="y_hat", scale=scale).mean(axis=1), {}


def bartz(x, y, train, test, is_binary):
    from bartz import Bart

    x, kind = np.float32(_numeric(x).T), "binary" if is_binary else "continuous"
    model = Bart(x[:, train], np.float32(y[train]), outcome_type=kind, printevery=None, pbar=False)
    return np.asarray(model.predict(x[:, test])), {}


def boosting(x, y, train, test, is_binary):
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    if is_binary:
        model = ensemble.HistGradientBoostingClassifier(random_state=0)
        return model.fit(x.iloc[train], y[train]).predict_proba(x.iloc[test])[:, 1], {}
    model = ensemble.HistGradientBoostingRegressor(random_state=0)
    return model.fit(x.iloc[train], y[train]).predict(x.iloc[test]), {}


METHODS = {method.__name__: method for method in (jaxcart, stochtree, bartz, boosting)}


def measure(method, name, load, is_binary):
    """RMSE, or log loss. Friedman's error is measured from the true f."""
    x, y = load()
    y, estimate, extras, start = np.asarray(y), np.empty(len(y)), [], time.perf_counter()
    for train, test in KFold(3, shuffle=True, random_state=0).split(y):
        estimate[test], found = METHODS[method](x, y, train, test, is_binary)
        extras.append(found)
    truth = real_tables.friedman(len(y))[2] if name == "Friedman" else y
    if is_binary:
        error = -np.log(np.where(y > 0, estimate, 1 - estimate)).mean()
    else:
        error = np.sqrt(np.mean((estimate - truth) ** 2))
    seconds = (time.perf_counter() - start) / 3
    return {"error": error, "seconds": seconds, **pd.DataFrame(extras).mean()}


def report(results):
    errors = results.pivot_table("error", ["group", "table"], "method", sort=False)
    errors = errors.reindex(columns=METHODS).loc[[g for g in GROUPS if g in errors.index]]
    ours = results[results.method == "jaxcart"].set_index(["group", "table"])
    table = errors.map("{:.4g}".format).assign(
        **{
            "90% intervals hold": ours.held.map("{:.3f}".format),
            "median R-hat": ours.r_hat.map("{:.2f}".format),
        }
    )
    record("forest errors", table.replace("nan", "").reset_index())
    ratios = errors.drop(columns="jaxcart").rdiv(errors["jaxcart"], axis=0)
    means = np.exp(np.log(ratios).groupby("group", sort=False).mean(skipna=False))
    record("forest ratios", means.map("{:.3f}".format).replace("nan", "").reset_index())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=METHODS)
    parser.add_argument("--tables", nargs="*")
    arguments = parser.parse_args()
    rows = pd.read_csv(arguments.results).to_dict("records") if arguments.results.exists() else []
    for method in arguments.methods:
        for group, tables in GROUPS.items():
            for name in filter(tables.get, arguments.tables or tables):
                found = measure(method, name, tables[name], group.startswith("binary"))
                rows = [row for row in rows if (row["method"], row["table"]) != (method, name)]
                rows.append({"group": group, "table": name, "method": method, **found})
                pd.DataFrame(rows).to_csv(arguments.results, index=False)
    report(pd.DataFrame(rows))
