"""Regression targets, and the methods of every regressor."""

import copy
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from weald._base.supervised import EncodedTarget, Metric, Supervised, TargetEncoding
from weald._data.core_inputs import RegressionTarget
from weald._data.targets import read_numbers
from weald._utils import validation
from weald._utils.records import define_record
from weald._utils.typing import Array, FloatArray


def compute_r2(y: FloatArray, predicted: FloatArray, sample_weight: Any = None) -> float:
    # Without scaling, squares of very large or small values would overflow or underflow.
    scale = np.abs(y).max() or 1
    return r2_score(y / scale, predicted / scale, sample_weight=sample_weight)


def _compute_rmse(y: FloatArray, predicted: FloatArray, sample_weight: Any = None) -> float:
    scale = np.abs(y).max() or 1
    squares = np.average(((y - predicted) / scale) ** 2, axis=0, weights=sample_weight)
    return float(scale * np.sqrt(squares.mean()))


@define_record
class RegressionEncoding(TargetEncoding):
    criterion: str
    output_labels: list[str]
    metrics: ClassVar[dict[str, Metric]] = {"R²": compute_r2, "RMSE": _compute_rmse}

    def encode(self, y: Array) -> RegressionTarget:
        return RegressionTarget(read_numbers(y, "y", len(y)), self.criterion)


class Regressor(RegressorMixin, Supervised):
    def predict(self, X: Any) -> FloatArray:
        """Predict the target: shape (n_samples,), or (n_samples, n_outputs)."""
        state = self._get_state()
        return state.encoding.format_predictions(self._predict_raw(state, X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions, averaged over the outputs."""
        return copy.copy(self)._score_predictions(X, y, sample_weight)

    def _score_predictions(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> float:
        y_true, predicted, weights = self._predict_for_score(X, y, sample_weight, **options)
        return float(compute_r2(read_numbers(y_true, "y", len(y_true)), predicted, weights))

    def _encode_target(self, y: Array, sample_weight: FloatArray | None) -> EncodedTarget:
        labels = list_output_labels(y.shape[1])
        criterion = read_regression_criterion(vars(self).get("criterion", "squared_error"))
        encoding = RegressionEncoding(criterion, labels)
        return encoding, encoding.encode(y), sample_weight


RegressionCriterion = Literal["squared_error", "absolute_error", "poisson", "friedman_mse"]


def list_output_labels(count: int) -> list[str]:
    return ["prediction"] if count == 1 else [f"y{index}" for index in range(count)]


def read_regression_criterion(criterion: Any, *other_choices: str) -> str:
    choices = ("squared_error", "absolute_error", "poisson", "friedman_mse", *other_choices)
    criterion = validation.check_choice("criterion", criterion, choices)
    # Friedman's improvement score equals the decrease in squared error.
    return "squared_error" if criterion == "friedman_mse" else criterion
