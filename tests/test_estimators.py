import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxcart as jc

pytestmark = pytest.mark.thorough

QUICK = {"num_trees": 8, "num_chains": 2, "num_steps": 32}


@pytest.mark.slow
@parametrize_with_checks([jc.CARTRegressor(**QUICK), jc.CARTClassifier(**QUICK)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_three_named_classes_in_a_pipeline():
    iris = load_iris()
    pipeline = make_pipeline(StandardScaler(), jc.CARTClassifier(**QUICK))
    scores = cross_val_score(pipeline, iris.data, iris.target_names[iris.target], cv=2)
    assert scores.mean() > 0.9


def test_a_grid_search_with_blanks_and_labels_that_some_folds_lack():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.random(150), "b": rng.random(150), "kind": ["p", "q"] * 75})
    y = 4.0 * (x.a > 0.5) * (x.kind == "p") + 0.3 * rng.normal(size=150)
    x.loc[:2, "kind"], x.loc[::9, "b"] = ["r", "s", None], np.nan
    search = GridSearchCV(jc.CARTRegressor(**QUICK), {"num_steps": [32, 64]}, cv=2, refit=False)
    assert search.fit(x, y).best_score_ > 0.75  # main effects alone explain two thirds


def test_the_rest_of_the_library_needs_no_scikit_learn():
    program = "import sys; sys.modules['sklearn'] = None; from jaxcart import *; fit, Forest"
    subprocess.run([sys.executable, "-c", program], check=True)
