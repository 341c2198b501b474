"""`AutoForestRegressor` and `AutoForestClassifier`."""

import copy
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast

from sklearn.utils import Tags

from weald import _export
from weald._auto.fitting import fit_ensemble
from weald._auto.objectives import (
    create_classification_objective,
    create_regression_objective,
    create_tweedie_objective,
)
from weald._auto.state import AutoForestState, Choices
from weald._base.estimator import define_estimator, define_fitted_attribute, get_feature_importances
from weald._base.params import read_monotonic_constraints
from weald._base.regression import RegressionEncoding, list_output_labels
from weald._base.supervised import (
    OOB_ERROR,
    OOB_PREDICTIONS,
    OOB_SCORE,
    EncodedTarget,
    FitInputs,
    Supervised,
)
from weald._data.core_inputs import ClassificationTarget
from weald._data.row_order import check_index_order
from weald._data.sample_design import SampleDesign
from weald._data.targets import apply_exposure, read_exposure
from weald._uncertainty.estimators import ConformalClassifier, ConformalRegressor
from weald._uncertainty.state import calibrate_on_new_rows
from weald._utils import validation
from weald._utils.typing import Array, FloatArray

_CRITERIA = "squared_error", "absolute_error", "poisson", "tweedie"
_DEFAULT_VARIANCE_POWER = 1.5
_PREDICT_HINT = (
    ". Pass exposure=1 for rates. scikit-learn's named scorers cannot pass it, so cross-validate "
    "with the default score and metadata routing."
)


@dataclass(kw_only=True, eq=False, repr=False)
class BaseAutoForest(Supervised):
    monotonic_cst: Any = None
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = -1
    progress: bool | Literal["auto"] = "auto"

    _state_class = AutoForestState

    feature_importances_ = property(get_feature_importances)
    oob_score_, oob_error_ = OOB_SCORE, OOB_ERROR
    choices_ = define_fitted_attribute("choices", Choices, "The base learners, with their weights.")
    to_onnx = _export.to_onnx


@define_estimator
class AutoForestRegressor(ConformalRegressor, BaseAutoForest):
    """A stacked ensemble of forests, gradient-boosted trees and an additive model.

    Its out-of-bag attributes come from trees and stacking weights that were fitted without each
    row. With ``criterion="absolute_error"`` it estimates the median. "poisson" and "tweedie"
    estimate a positive mean through a log link, for counts and for amounts that are often 0.
    """

    criterion: Literal["squared_error", "absolute_error", "poisson", "tweedie"] = "squared_error"
    variance_power: float | None = None

    oob_prediction_ = OOB_PREDICTIONS

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        clusters: Any = None,
        exposure: Any = None,
        time: Any = None,
    ) -> Self:
        """Fit the model to training data.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The features. Strings, categories, booleans, dates and missing values need no encoding.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target. Only "squared_error" supports several outputs.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row's loss. A weight of 0 drops the row.
        clusters : array-like of shape (n_samples,), optional
            Rows with the same label are sampled, and held out, together.
        exposure : array-like of shape (n_samples,), optional
            For "poisson" and "tweedie", the time or size to which each row's expected ``y`` is
            proportional. Predictions then need it too, and ``oob_prediction_`` holds totals.
        time : array-like of shape (n_samples,), optional
            Each row's date, or a number that increases with time. The learners are then weighted,
            scored and calibrated by their predictions of the latest quarter of the rows from the
            others, and are finally trained on all rows.
        """
        columns = {"exposure": exposure, "time": time}
        return self._fit_with_columns(X, y, sample_weight, clusters, **columns)

    def predict(self, X: Any, *, exposure: Any = None) -> FloatArray:
        """Predict the target: shape (n_samples,), or (n_samples, n_outputs).

        A model that was fitted with ``exposure`` needs it here, and predicts the totals for it.
        Pass ``exposure=1`` for rates.
        """
        state = self._get_state()
        _check_exposure(state, X, exposure, "predict", _PREDICT_HINT)
        return state.encoding.format_predictions(
            apply_exposure(self._predict_raw(state, X), exposure)
        )

    def predict_interval(self, X: Any, level: float = 0.9, *, exposure: Any = None) -> FloatArray:
        """Return intervals that contain a new target with probability ``level``.

        The shape is (n_samples, 2), or (n_samples, n_outputs, 2). These are conformal intervals,
        calibrated on out-of-bag residuals or by ``calibrate_intervals``. A model that was fitted
        with ``exposure`` needs it here, and gives intervals for the totals.
        """
        _check_exposure(self._get_state(), X, exposure, "predict_interval")
        return self._predict_intervals(X, level, exposure)

    def calibrate_intervals(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        clusters: Any = None,
        exposure: Any = None,
    ) -> Self:
        """Calibrate intervals on rows that the model was not fitted on, instead of out of bag.

        The arguments are as in ``fit``. Predictions and the out-of-bag attributes do not change.
        """
        _check_exposure(self._get_state(), X, exposure, "calibrate_intervals")
        self._state = calibrate_on_new_rows(self, X, y, sample_weight, clusters, exposure)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """Return the R² of the predictions. A model that was fitted with ``exposure`` needs it."""
        model = copy.copy(self)
        _check_exposure(model._get_state(), X, exposure, "score")
        return model._score_predictions(X, y, sample_weight, exposure=exposure)

    def _encode_target(self, y: Array, sample_weight: FloatArray | None) -> EncodedTarget:
        criterion = validation.check_choice("criterion", self.criterion, _CRITERIA)
        if y.shape[1] > 1 and criterion != "squared_error":
            raise ValueError(f"y must be one column for criterion={criterion!r}, not {y.shape[1]}")
        encoding = RegressionEncoding(criterion, list_output_labels(y.shape[1]))
        return encoding, encoding.encode(y), sample_weight

    def _fit_state(
        self, inputs: FitInputs, exposure: Any = None, time: Any = None
    ) -> AutoForestState:
        y, power = inputs.target.y, self._read_variance_power()
        constraints = read_monotonic_constraints(self.monotonic_cst, inputs.schema)
        design = SampleDesign.from_training_set(inputs.data)
        if power is None:
            if exposure is not None:
                raise ValueError('exposure needs criterion="poisson" or "tweedie"')
            objective = create_regression_objective(y, self.criterion, design, any(constraints))
            return fit_ensemble(inputs, objective, constraints, time)
        if (y[design.is_used] < 0).any():
            raise ValueError(f"y must not be negative for criterion={self.criterion!r}")
        if exposure is not None:
            exposure = read_exposure(exposure, len(y))
            if (is_invalid := (exposure == 0) & (y[:, 0] > 0) & design.is_used).any():
                raise ValueError(f"exposure is 0 in row {is_invalid.argmax()}, where y is positive")
            design = design.reweight(exposure)
            if not design.is_used.any():
                raise ValueError("exposure is 0 in every row")
            weights = inputs.sample_weight
            if not exposure.all():
                weights = (exposure > 0) * (1.0 if weights is None else weights)
            data = inputs.data._replace(weights=design.weights)
            inputs = replace(inputs, data=data, sample_weight=weights)
        objective = create_tweedie_objective(y, exposure, power, design)
        return fit_ensemble(inputs, objective, constraints, time, exposure)

    def _read_variance_power(self) -> float | None:
        """Return None if the criterion has no log link."""
        if self.variance_power is None:
            return {"poisson": 1.0, "tweedie": _DEFAULT_VARIANCE_POWER}.get(self.criterion)
        if self.criterion != "tweedie":
            raise ValueError('variance_power needs criterion="tweedie"')
        if not 1 < (power := validation.check_number("variance_power", self.variance_power)) < 2:
            raise ValueError(f"variance_power must be between 1 and 2, not {power}")
        return power


def _check_exposure(
    state: AutoForestState, X: Any, exposure: Any, method_name: str, hint: str = ""
) -> None:
    if exposure is not None:
        if not state.has_exposure():
            raise ValueError("exposure is only for a model that was fitted with exposure")
        check_index_order(X, exposure=exposure)
    elif state.has_exposure():
        raise ValueError(f"{method_name} needs exposure, since the model was fitted with it{hint}")


@define_estimator
class AutoForestClassifier(ConformalClassifier, BaseAutoForest):
    """A calibrated stacked ensemble of forests, gradient-boosted trees and an additive model.

    It has one output. Its out-of-bag attributes come from trees and stacking weights that were
    fitted without each row.
    """

    class_weight: Any = None

    oob_decision_function_ = OOB_PREDICTIONS

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None, time: Any = None
    ) -> Self:
        """Fit the model to the class labels ``y``.

        The other arguments are as in `AutoForestRegressor.fit`.
        """
        return self._fit_with_columns(X, y, sample_weight, clusters, time=time)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = False
        return tags

    def _fit_state(self, inputs: FitInputs, time: Any = None) -> AutoForestState:
        target = cast(ClassificationTarget, inputs.target)
        if (count := len(target.class_counts)) > 1:
            raise ValueError(f"y must be one column, not {count}; fit a model for each")
        if target.balance_samples:
            raise ValueError('class_weight must be a dict, "balanced" or None for this estimator')
        constraints = read_monotonic_constraints(self.monotonic_cst, inputs.schema)
        return fit_ensemble(inputs, create_classification_objective(target), constraints, time)
