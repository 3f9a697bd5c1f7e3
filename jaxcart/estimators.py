"""scikit-learn's interface to ``fit``. Nothing else in jaxcart needs scikit-learn."""

from typing import Any, Self

import jax
import narwhals as nw
import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from jaxcart.fitting.fit import fit
from jaxcart.fitting.fitted import Fit
from jaxcart.models.table.forest import Forest


class _ForestEstimator(BaseEstimator):
    def __init__(
        self,
        *,
        num_trees: int | None = None,
        max_depth: int | None = None,
        num_chains: int | None = None,
        num_steps: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.num_trees = num_trees
        self.max_depth = max_depth
        self.num_chains = num_chains
        self.num_steps = num_steps
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, x: Any, *, reset: bool) -> Any:
        """A data frame keeps its columns' kinds, so that labels and dates need no encoding."""
        if nw.dependencies.is_into_dataframe(x):
            return validate_data(self, x, reset=reset, skip_check_array=True)
        fewest = Forest.fewest_rows if reset else 1
        return validate_data(
            self, x, reset=reset, ensure_all_finite="allow-nan", ensure_min_samples=fewest
        )

    def _read_training(self, x: Any, y: Any) -> tuple[Any, np.ndarray]:
        y = validate_data(self, y=y)
        x = self._read(x, reset=True)
        check_consistent_length(x, y)
        return x, y

    def _read_new(self, x: Any) -> Any:
        check_is_fitted(self)
        return self._read(x, reset=False)

    def _fit(self, x: Any, y: np.ndarray, likelihood: str) -> Fit:
        model = Forest(self.num_trees, self.max_depth, self.num_chains, self.num_steps, False)
        key = jax.random.key(check_random_state(self.random_state).randint(2**31))
        return fit(x, y, likelihood=likelihood, model=model, rng_key=key)


class CARTRegressor(RegressorMixin, _ForestEstimator):
    """A ``Forest`` as a scikit-learn regressor. X may hold blanks, and a data frame labels.

    The arguments are those of ``Forest``, and ``random_state``.

    Attributes:
        posterior_: The result of ``fit``, with its effects and intervals.
    """

    def fit(self, X: Any, y: Any) -> Self:
        self.posterior_ = self._fit(*self._read_training(X, y), "gaussian")
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean of f, and with ``return_std`` its posterior sd as well."""
        x = self._read_new(X)
        mean = self.posterior_.mean(x)
        return (mean, self.posterior_.sd(x)) if return_std else mean


class CARTClassifier(ClassifierMixin, _ForestEstimator):
    """A ``Forest`` on the log odds as a classifier, with the arguments of ``CARTRegressor``.

    With more than two classes, each gets a forest against the rest, and their probabilities are
    scaled to add up to 1.

    Attributes:
        posteriors_: The result of ``fit`` for each class, or for the second of two.
    """

    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._read_training(X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}. Give at least two.")
        fitted = range(len(self.classes_) == 2, len(self.classes_))
        self.posteriors_ = [self._fit(x, codes == code, "bernoulli") for code in fitted]
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """The probability of each of ``classes_``."""
        x = self._read_new(X)
        chances = np.column_stack([posterior.mean(x) for posterior in self.posteriors_])
        if len(self.classes_) == 2:
            return np.hstack([1 - chances, chances])
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
