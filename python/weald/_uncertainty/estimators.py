"""The methods of estimators whose fitted state is a `CalibratedState`."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from weald._base.classification import Classifier
from weald._base.regression import Regressor
from weald._base.supervised import Supervised
from weald._uncertainty.class_report import ClassReport, build_class_report
from weald._uncertainty.outputs import ClassOutput, split_outputs
from weald._uncertainty.state import calibrate_on_new_rows
from weald._uncertainty.thresholds import ThresholdCurve, build_threshold_curve
from weald._utils import validation
from weald._utils.typing import FloatArray


class CalibratedEstimator(Supervised):
    def calibrate_intervals(
        self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None
    ) -> Self:
        """Calibrate on rows that the model was not fitted on, instead of on out-of-bag rows.

        This affects a regressor's intervals, and a classifier's sets, thresholds and class report.
        Predictions and the out-of-bag attributes do not change.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            Rows that resemble those to be predicted.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row in the coverage.
        clusters : array-like of shape (n_samples,), optional
            Rows with the same label count as one independent observation.
        """
        self._state = calibrate_on_new_rows(self, X, y, sample_weight, clusters)
        return self


class ConformalRegressor(Regressor, CalibratedEstimator):
    def predict_interval(self, X: Any, level: float = 0.9) -> FloatArray:
        """Return intervals that contain a new target with probability ``level``.

        The shape is (n_samples, 2), or (n_samples, n_outputs, 2). These are conformal intervals,
        calibrated on out-of-bag residuals or by ``calibrate_intervals``. Each row's width is
        proportional to the size of the residuals of similar rows.
        """
        return self._predict_intervals(X, level)

    def _predict_intervals(self, X: Any, level: float, exposure: Any = None) -> FloatArray:
        state, level = self._get_state(), validation.check_confidence_level(level)
        intervals = self._run_query(state, state.predict_intervals, X, level, exposure)
        return intervals[:, 0] if intervals.shape[1] == 1 else intervals


class ConformalClassifier(Classifier, CalibratedEstimator):
    def predict_set(self, X: Any, level: float = 0.9, *, by_class: bool = False) -> Any:
        """Return sets of classes that contain a new row's class with probability ``level``.

        The result is a boolean array with the shape of ``predict_proba``. A set has the classes
        whose probability reaches a conformal threshold, and may be empty. With ``by_class=True``,
        each class has its own threshold, so that the coverage holds for the rows of every class.
        """
        state, level = self._get_state(), validation.check_confidence_level(level)
        by_class = validation.check_bool("by_class", by_class)

        def compute_thresholds() -> FloatArray:
            outputs = split_outputs(state, "predict_set")
            return np.concatenate(
                [each.compute_set_thresholds(level, by_class) for each in outputs]
            )

        thresholds = state.get_cached(f"set thresholds, {by_class=}", compute_thresholds, level)
        return state.encoding.format_predictions(self._predict_raw(state, X) >= thresholds)

    def choose_threshold(
        self,
        metric: str | Callable[..., float] | None = None,
        *,
        costs: Mapping[str, float] | None = None,
        positive_class: Any = None,
        output: int | None = None,
    ) -> ThresholdCurve:
        """Find the probability from which to predict a class, on the out-of-bag rows.

        After ``calibrate_intervals``, it uses those rows instead. ``predict`` does not change.

        Parameters
        ----------
        metric : str or callable, optional
            "f1", which is the default, "balanced_accuracy", "accuracy", "matthews_corrcoef", or a
            function ``metric(y_true, y_pred)`` of two boolean arrays. A function is minimized if
            perfect predictions give it a lower value than wrong ones.
        costs : dict, optional
            The costs of a "false_positive" and a "false_negative". They replace ``metric`` by the
            mean cost per row.
        positive_class : optional
            The class to separate from all others. For two classes, the default is the second.
        output : int, optional
            The index of the output, if there are several.
        """
        selected = self._select_output("choose_threshold", output)
        return build_threshold_curve(selected, positive_class, metric, costs)

    def compute_class_report(
        self,
        threshold: float | None = None,
        *,
        positive_class: Any = None,
        output: int | None = None,
    ) -> ClassReport:
        """Compute each class's precision, recall, F1 score and AUC, on the out-of-bag rows.

        After ``calibrate_intervals``, it uses those rows instead.

        Parameters
        ----------
        threshold : float, optional
            Predict ``positive_class`` if its probability is at least this, and otherwise the most
            probable other class. The default is to predict the most probable class.
        positive_class : optional
            The class that ``threshold`` applies to. For two classes, the default is the second.
        output : int, optional
            The index of the output, if there are several.
        """
        selected = self._select_output("compute_class_report", output)
        return build_class_report(selected, threshold, positive_class)

    def _select_output(self, method_name: str, output: int | None) -> ClassOutput:
        outputs = split_outputs(self._get_state(), method_name)
        if output is None and len(outputs) == 1:
            return outputs[0]
        return outputs[validation.check_choice("output", output, range(len(outputs)))]
