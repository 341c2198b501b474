"""Quantile regression forests."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from weald._base.estimator import define_estimator
from weald._base.params import MaxFeatures
from weald._base.regression import (
    RegressionCriterion,
    RegressionEncoding,
    Regressor,
    list_output_labels,
    read_regression_criterion,
)
from weald._base.supervised import OOB_PREDICTIONS, EncodedTarget, FitInputs, SupervisedState
from weald._data.core_inputs import QuantileTarget, Query
from weald._data.row_order import check_index_order
from weald._data.targets import read_numbers
from weald._ensemble.bagging import BaggedForest
from weald._utils import validation
from weald._utils.typing import Array, FloatArray


@define_estimator
class QuantileForest(Regressor, BaggedForest):
    """A forest that stores every outcome in its leaves, and so predicts whole distributions.

    By default it splits as a regression forest does (Meinshausen). ``criterion="quantile"``
    splits as a generalized random forest does, and so also detects changes in variance. The
    out-of-bag attributes describe the predicted medians.
    """

    criterion: RegressionCriterion | Literal["quantile"] = "squared_error"
    split_quantiles: Sequence[float] = (0.1, 0.5, 0.9)
    max_features: MaxFeatures = 1 / 3
    min_samples_split: int | float = 5
    min_samples_leaf: int | float = 5

    oob_prediction_ = OOB_PREDICTIONS

    def predict(self, X: Any, quantiles: Any = 0.5, *, oob: bool = False) -> FloatArray:
        """Predict quantiles of the training outcomes under each row's forest weights.

        One quantile gives shape (n_samples,), and a list gives (n_samples, n_quantiles). Several
        outputs add a second axis. ``quantiles="mean"`` predicts the mean instead. With
        ``oob=True``, ``X`` must be the training rows, and each is predicted out of bag.
        """
        state, oob = self._get_state(), validation.check_bool("oob", oob)
        if isinstance(quantiles, str):
            validation.check_choice("quantiles", quantiles, ("mean",), "a number, a list")
            values = self._run_query(state, state.forest.predict_means, X, oob=oob)
        else:
            levels = validation.check_quantiles("quantiles", quantiles)
            values = self._run_query(state, state.forest.predict_quantiles, X, levels, oob=oob)
        values = _split_outputs(state, values)
        return values if np.ndim(quantiles) else values[..., 0]

    def predict_interval(self, X: Any, level: float = 0.9, *, oob: bool = False) -> FloatArray:
        """Return intervals that contain a new outcome with probability ``level``: (n_samples, 2).

        The ends are two quantiles, calibrated so that the out-of-bag coverage of the training rows
        is ``level``. This needs a fit with out-of-bag rows, and with ``oob_score`` not False.
        Several outputs add a second axis, and each is calibrated separately.
        """
        level, oob = validation.check_confidence_level(level), validation.check_bool("oob", oob)
        state = self._get_state()
        bounds = self._run_query(state, state.forest.predict_interval, X, level, oob=oob)
        return _split_outputs(state, bounds)

    def compute_quantile_ranks(
        self, X: Any, y: Any, kind: Literal["mean", "weak", "strict"] = "mean", *, oob: bool = False
    ) -> FloatArray:
        """Return the fraction of each row's predicted distribution that is below its ``y``.

        Outcomes that equal ``y`` count fully if ``kind`` is "weak", not at all if it is "strict",
        and half if it is "mean". The result has the shape of `predict`, and ``oob`` is as there.
        """
        state, oob = self._get_state(), validation.check_bool("oob", oob)
        kind = validation.check_choice("kind", kind, ("mean", "weak", "strict"))
        features = self._encode_features(state, X)
        check_index_order(X, y=y)
        y = state.encoding.encode(state.read_targets(y, features.n_rows)).y
        with self._create_runtime("Predicting") as runtime:
            ranks = state.forest.compute_quantile_ranks(Query(features, oob), runtime, y, kind)
        return state.encoding.format_predictions(ranks)

    def _encode_target(self, y: Array, sample_weight: FloatArray | None) -> EncodedTarget:
        outcomes = read_numbers(y, "y", len(y))
        criterion = read_regression_criterion(self.criterion, "quantile")
        split_quantiles = validation.check_quantiles("split_quantiles", self.split_quantiles)
        if criterion == "quantile":
            target = QuantileTarget(outcomes, "squared_error", split_quantiles)
        else:
            target = QuantileTarget(outcomes, criterion, [])
        labels = ["median"] if y.shape[1] == 1 else list_output_labels(y.shape[1])
        return RegressionEncoding(target.criterion, labels), target, sample_weight

    def _fit_state(self, inputs: FitInputs) -> SupervisedState:
        (inputs, forest), oob = self._train_trees(inputs), None
        if self.oob_score and forest.has_oob_rows():
            forest, medians = forest.calibrate_intervals(inputs.data.features, inputs.runtime)
            oob = self._score_oob(inputs, forest, medians)
        return inputs.create_state(SupervisedState, predictor=forest, oob=oob)


def _split_outputs(state: SupervisedState, values: FloatArray) -> FloatArray:
    """The core returns a block of columns for each output. If there are several, add an axis."""
    count = state.encoding.count_outputs()
    return values if count == 1 else values.reshape(len(values), count, values.shape[1] // count)
