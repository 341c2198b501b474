"""Random forests and extra-trees."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from weald._base.classification import ClassificationCriterion
from weald._base.estimator import define_estimator, define_fitted_attribute
from weald._base.params import MaxFeatures
from weald._base.regression import RegressionCriterion
from weald._base.supervised import OOB_PREDICTIONS, FitInputs, SupervisedState, read_evaluation_set
from weald._data.core_inputs import EvaluationSet, Query
from weald._ensemble.bagging import BaggedForest
from weald._ensemble.tree_views import TreeSequence
from weald._ensemble.voting import VotingState, read_vote_powers, weight_trees
from weald._export import encode, to_onnx, to_shap, to_sklearn, to_treelite
from weald._uncertainty.estimators import ConformalClassifier, ConformalRegressor
from weald._uncertainty.state import CalibratedState, calibrate_out_of_bag
from weald._utils.typing import FloatArray
from weald._utils.warnings import warn_user


class AveragingForest(BaggedForest, TreeSequence):
    """A forest whose prediction is the mean of its trees' predictions."""

    to_sklearn, to_onnx, to_treelite, encode = to_sklearn, to_onnx, to_treelite, encode
    to_shap = to_shap

    def predict_trees(self, X: Any) -> Any:
        """Return each tree's prediction, or its class probabilities.

        The shape is that of the forest's own prediction, with trees as the second axis.
        """
        state = self._get_state()
        raw = self._run_query(state, state.unweighted_forest.predict_trees, X)
        return state.encoding.format_predictions(raw)

    def predict_std(self, X: Any) -> Any:
        """Return the standard error of each prediction or class probability.

        It needs a fit with ``group_size=2`` or more. It measures variation over training samples,
        and excludes the forest's bias and the noise in a new outcome. For the latter, use
        ``predict_interval`` or `QuantileForest`.
        """
        state = self._get_state()
        std_errors = self._run_query(state, state.forest.predict_with_std_errors, X)[1]
        return state.encoding.format_predictions(std_errors)


@dataclass(kw_only=True, eq=False, repr=False)
class ForestRegressor(ConformalRegressor, AveragingForest):
    criterion: RegressionCriterion = "squared_error"

    _state_class = CalibratedState

    oob_prediction_ = OOB_PREDICTIONS

    def _fit_state(self, inputs: FitInputs) -> SupervisedState:
        inputs, forest = self._train_trees(inputs, float32_thresholds=True)
        oob = self._score_oob(inputs, forest)
        state = inputs.create_state(CalibratedState, predictor=forest, oob=oob)
        return calibrate_out_of_bag(state, inputs, forest.count_trees())


@dataclass(kw_only=True, eq=False, repr=False)
class ForestClassifier(ConformalClassifier, AveragingForest):
    criterion: ClassificationCriterion = "gini"
    class_weight: Any = None
    max_features: MaxFeatures = "sqrt"
    voting: Literal["soft", "hard"] = "soft"
    vote_power: float | Literal["oob"] = 0

    _state_class = VotingState

    oob_decision_function_ = OOB_PREDICTIONS
    vote_power_ = define_fitted_attribute(
        "vote_power", float, "The power behind ``tree_weights_``."
    )
    tree_weights_ = define_fitted_attribute(
        "tree_weights", FloatArray, "The weight of each tree's vote."
    )

    def reweight(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Weight each tree by its accuracy on validation rows, to the power ``vote_power``.

        The out-of-bag attributes are not updated. The calibration of ``predict_set`` is discarded.
        """
        if (powers := read_vote_powers(self.vote_power)) == [0]:
            warn_user("with vote_power=0 all trees have the same weight: set vote_power first")
        state = replace(self._get_state().with_equal_weights(self.voting), calibration=None)
        rows = read_evaluation_set(self, state, X, y, sample_weight, out_of_bag=False)
        with self._create_runtime("Weighting") as runtime:
            self._state = weight_trees(state, powers, rows, runtime)[0]
        return self

    def _fit_state(self, inputs: FitInputs) -> SupervisedState:
        powers = read_vote_powers(self.vote_power)
        inputs, forest = self._train_trees(inputs, float32_thresholds=True)
        state = inputs.create_state(VotingState, predictor=forest, trained_forest=forest)
        state = state.with_equal_weights(self.voting)
        if not forest.has_oob_rows():
            return replace(state, needs_reweighting=powers != [0])
        rows = EvaluationSet(Query(inputs.data.features, True), inputs.target)
        state, raw = weight_trees(state, powers, rows, inputs.runtime)
        state = replace(state, oob=self._score_oob(inputs, state.forest, raw))
        return calibrate_out_of_bag(state, inputs)


@define_estimator
class RandomForestRegressor(ForestRegressor):
    """Breiman's random forest for regression, with exact splits."""

    max_features: MaxFeatures = 1 / 3
    min_samples_split: int | float = 5


@define_estimator
class RandomForestClassifier(ForestClassifier):
    """Breiman's random forest for classification, with exact splits."""


@define_estimator
class ExtraTreesRegressor(ForestRegressor):
    """Extremely randomized trees for regression: random thresholds, and no bootstrap."""

    splitter: Literal["best", "random"] = "random"
    max_features: MaxFeatures = 1.0
    bootstrap: bool = False


@define_estimator
class ExtraTreesClassifier(ForestClassifier):
    """Extremely randomized trees for classification: random thresholds, and no bootstrap."""

    splitter: Literal["best", "random"] = "random"
    bootstrap: bool = False
