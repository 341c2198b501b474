"""Stacking a forest's out-of-bag predictions with a linear spline model and boosted trees."""

from typing import Any, NamedTuple

import numpy as np

from weald import _core
from weald._data.core_inputs import Query, RegressionTarget
from weald._data.sample_design import SampleDesign
from weald._data.training import TrainingSet
from weald._stacking.boosting import make_boosting_params
from weald._stacking.linear import SplineBasis, fit_linear_spline
from weald._stacking.weights import StackingWeights, fit_regression_weights
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray

_LINEAR_FOLD_COUNT = 10
#: The forest's prior weight. The prior weight of the other learners is 0.
_FOREST_PRIOR_WEIGHT = 0.7


class BoosterConfig(NamedTuple):
    splitter: str
    max_leaf_nodes: int
    learning_rate: float


class Stack(NamedTuple):
    #: The name and model of each learner after the forest.
    learners: list[tuple[str, _core.LinearSplineModel | _core.BoostedTrees]]
    #: The held-out predictions, by learner and row. The forest is first, here and in ``stacking``.
    predictions: FloatArray
    stacking: StackingWeights


def fit_stack(
    data: TrainingSet,
    basis: SplineBasis,
    y: FloatArray,
    forest_predictions: FloatArray,
    boosters: list[BoosterConfig],
    seed: int,
    runtime: Runtime,
) -> Stack:
    """Fit the other learners to a standardized, one-dimensional ``y``, and then their weights."""
    design, target = SampleDesign.from_training_set(data), RegressionTarget(y[:, None])
    folds = design.assign_folds(_LINEAR_FOLD_COUNT, np.random.default_rng(seed))
    linear_model, linear_predictions = fit_linear_spline(basis, y, design, folds)
    learners: list[tuple[str, Any]] = [("line", linear_model)]
    columns = [np.nan_to_num(forest_predictions), linear_predictions]
    feature_count = data.features.count_columns()
    jobs = []
    for index, booster in enumerate(boosters):
        params = make_boosting_params(*booster, feature_count, max_features_multiplier=2)
        params["seed"] = (seed + index) % 2**64
        jobs.append((params, None))
    for trees in _core.BoostedTrees.fit_each(data, target, jobs, runtime):
        learners.append(("boosted trees", trees))
        columns.append(trees.predict(Query(data.features, True), runtime)[:, 0])
    predictions, prior = np.array(columns), _FOREST_PRIOR_WEIGHT * np.eye(len(columns))[0]
    stacking = fit_regression_weights(predictions[..., None], target.y, design, seed, prior)
    return Stack(learners, predictions, stacking)
