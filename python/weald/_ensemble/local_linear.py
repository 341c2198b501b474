"""Local linear forests."""

from dataclasses import field, replace
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.utils import Tags

from weald import _core
from weald._base.estimator import define_estimator, define_fitted_attribute
from weald._base.params import MaxFeatures
from weald._base.regression import Regressor
from weald._base.supervised import OOB_PREDICTIONS, FitInputs, SupervisedState
from weald._data.core_inputs import ForestParams, LocalLinearTarget
from weald._data.targets import get_single_column
from weald._data.training import train_forest
from weald._ensemble.bagging import BaggedForest
from weald._utils import validation
from weald._utils.results import format_value
from weald._utils.typing import FloatArray

#: The time of a prediction grows with the square of the number of linear features.
_MAX_DEFAULT_FEATURES = 32
#: With fewer rows, a local regression nearly interpolates them, and its residuals hide its error.
_MIN_ROWS_PER_COEFFICIENT = 8
_SCREENING_FOREST: ForestParams = {
    "n_estimators": 100,
    "max_samples": {"fraction": 0.5},
    "tree": {"max_features": {"fraction": 1 / 3}, "min_samples_leaf": 5},
}


class LocalLinearState(SupervisedState):
    linear_indices: list[int]
    penalty: float

    @property
    def linear_features(self) -> list[Any]:
        labels = self.schema.names or range(self.schema.n_features)
        return [labels[index] for index in self.linear_indices]

    def describe_model(self) -> list[str]:
        count, penalty = len(self.linear_indices), format_value(self.penalty)
        return [*super().describe_model(), f"Linear features: {count}, with the penalty {penalty}"]


@define_estimator
class LocalLinearForest(Regressor, BaggedForest):
    """A regression forest that predicts by a local ridge regression, instead of a local mean.

    Each row's forest weights define a weighted regression around it. That removes most of a
    forest's bias on smooth trends and at the edges of the data. The model stores the outcomes and
    the linear features of its training rows.
    """

    n_estimators: int = field(default=2000, kw_only=False)
    linear_features: Any = None
    penalty: float | Literal["oob"] = "oob"
    max_features: MaxFeatures = "poisson"
    min_samples_split: int | float = 6
    min_balance: float = 0.05
    bootstrap: bool = False
    max_samples: int | float | None = 0.5
    group_size: int = 2
    honest: bool = True

    _state_class: ClassVar[type] = LocalLinearState

    oob_prediction_ = OOB_PREDICTIONS
    penalty_ = define_fitted_attribute("penalty", float, "The ridge penalty that predictions use.")
    linear_features_ = define_fitted_attribute(
        "linear_features", list, "The labels, or else the indices, of the linear features."
    )

    def predict_std(self, X: Any) -> FloatArray:
        """Return the standard error of each prediction.

        It measures variation over training samples, and excludes the remaining bias and the noise
        in a new outcome. It needs a fit with ``group_size=2`` or more, and is infinite if there
        were under 8 training rows for each linear coefficient.
        """
        state = self._get_state()
        std_errors = self._run_query(state, state.forest.predict_with_std_errors, X)[1][:, 0]
        if state.row_count < _MIN_ROWS_PER_COEFFICIENT * (len(state.linear_indices) + 1):
            std_errors[:] = np.inf
        return std_errors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def _fit_state(self, inputs: FitInputs) -> SupervisedState:
        if inputs.data.count_weighted_rows() == 1:
            raise ValueError("LocalLinearForest needs more than 1 sample")
        y, is_tuned = get_single_column(inputs.target.y, "y"), isinstance(self.penalty, str)
        if is_tuned:
            validation.check_choice("penalty", self.penalty, ("oob",), "a number")
        penalty = 0.0 if is_tuned else validation.check_number("penalty", self.penalty)
        indices, predictions = self._select_linear_features(inputs), None
        target = LocalLinearTarget(y[:, None], indices, penalty)
        inputs, forest = self._train_trees(replace(inputs, target=target))
        if is_tuned:
            if not forest.has_oob_rows():
                raise ValueError('penalty="oob" needs out-of-bag rows: lower max_samples')
            forest, penalty, values = forest.tune_penalty(inputs.data.features, inputs.runtime)
            predictions = values[:, None]
        oob = self._score_oob(inputs, forest, predictions)
        return inputs.create_state(
            LocalLinearState, predictor=forest, oob=oob, linear_indices=indices, penalty=penalty
        )

    def _select_linear_features(self, inputs: FitInputs) -> list[int]:
        schema, unordered = inputs.schema, dict(inputs.data.categories)
        if self.linear_features is not None:
            indices = sorted(schema.find_features(self.linear_features, "linear_features"))
            if names := [schema.get_feature_names()[i] for i in indices if i in unordered]:
                raise ValueError(f"linear_features cannot have {names}: categories have no order")
            return indices
        if isinstance(previous := self._get_warm_start_state(), LocalLinearState):
            return previous.linear_indices
        numeric = np.setdiff1d(np.arange(schema.n_features), list(unordered))
        if len(numeric) > _MAX_DEFAULT_FEATURES:
            params = _SCREENING_FOREST | {"seed": inputs.seed}
            forest = train_forest(inputs.data, inputs.target, params, inputs.runtime)
            importances = _core.compute_impurity_importance(forest)[0][numeric]
            numeric = numeric[np.argsort(-importances, kind="stable")[:_MAX_DEFAULT_FEATURES]]
        return sorted(numeric.tolist())
