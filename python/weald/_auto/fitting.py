"""Fitting an AutoForest: from validated inputs, through the selector, to its fitted state."""

from dataclasses import replace
from typing import Any

import numpy as np

from weald import _core
from weald._auto.calendar import append_calendar_columns, choose_calendar_features
from weald._auto.candidates import CandidatePlan
from weald._auto.forward import find_late_rows
from weald._auto.objectives import Objective
from weald._auto.selector import Candidate, EnsembleSelector
from weald._auto.state import AutoForestState, Choices
from weald._base.supervised import FitInputs, OOBResults
from weald._data.core_inputs import CalendarFeature
from weald._data.sample_design import SampleDesign
from weald._data.targets import apply_exposure
from weald._data.training import TrainingSet
from weald._stacking.boosting import MIN_BOOSTING_CLUSTERS
from weald._uncertainty.state import calibrate_out_of_bag
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user


def fit_ensemble(
    inputs: FitInputs,
    objective: Objective,
    monotonic_cst: list[int],
    time: Any,
    exposure: FloatArray | None = None,
) -> AutoForestState:
    """The weights of ``inputs.data`` must include any ``exposure``."""
    design = SampleDesign.from_training_set(inputs.data)
    is_late = None if time is None else find_late_rows(time, design)
    calendar = choose_calendar_features(
        inputs.schema, inputs.data.features, design.is_used, monotonic_cst
    )
    data = _prepare_columns(inputs.data, calendar)
    plan = _create_plan(
        data, objective, monotonic_cst and monotonic_cst + [0] * len(calendar), is_late
    )
    selector = EnsembleSelector(data, objective, plan, inputs.seed, inputs.runtime)
    stacking = selector.select_out_of_bag() if is_late is None else selector.select_forward(is_late)
    candidates, weights, scores = list(selector.candidates), stacking.weights, stacking.held_out
    best_forest = _find_best_forest(candidates, weights, plan)
    member_weights = _compute_member_weights(candidates, weights, objective.forest_factor)
    if objective.outlier_excess is not None:
        outliers, weight = selector.train_outlier_forest(objective.outlier_excess)
        candidates.append(replace(outliers, scores=weight * outliers.scores))
        weights, member_weights = np.append(weights, 1.0), [*member_weights, weight]
        scores = scores + candidates[-1].scores
    members = [(each, w) for each, w in zip(candidates, member_weights, strict=True) if w]
    if not members and plan.has_boosting_folds:
        warn_user(
            "no learner did better than a constant out of bag, so the model predicts a constant. "
            "The features may carry no information about y."
        )
    elif not members and objective.link == "log":
        warn_user(
            "the model predicts a constant, since a log link needs at least "
            f"{MIN_BOOSTING_CLUSTERS} training rows in at least 2 clusters"
        )
    ensemble = _core.StackedEnsemble(
        [(each.name, each.learner, weight) for each, weight in members],
        objective.offset + objective.scale * stacking.intercept,
        objective.scale,
        objective.link,
        objective.bounds,
        calendar,
    )
    is_scored = ~np.isnan(scores) & (design.count_clusters() > 1)

    def convert_scores(scores: FloatArray) -> FloatArray:
        raw = ensemble.apply_link(objective.offset + objective.scale * np.nan_to_num(scores))
        return np.where(is_scored, apply_exposure(raw, exposure), np.nan)

    encoding, y, sample_weight = inputs.encoding, inputs.target.y, inputs.sample_weight
    _, metric = encoding.metrics.values()
    errors = [
        encoding.evaluate(metric, y, convert_scores(c.scores), sample_weight) for c in candidates
    ]
    state = inputs.create_state(
        AutoForestState,
        predictor=ensemble,
        best_forest=best_forest,
        choices=_describe_choices(candidates, weights, errors),
        pilots={
            index: each.pilot
            for index, (each, _) in enumerate(members)
            if each.pilot and time is None
        },
        exposure=exposure,
        is_forward_validated=time is not None,
        oob=OOBResults.compute(encoding, y, convert_scores(scores), sample_weight),
    )
    return calibrate_out_of_bag(state, inputs)


def _prepare_columns(data: TrainingSet, calendar: list[CalendarFeature]) -> TrainingSet:
    # Two categories have only one split, so trees need not spend time on ordering them.
    data = data._replace(categories=[each for each in data.categories if each[1] > 2])
    if not calendar:
        return data
    return data.replace_features(append_calendar_columns(data.features, calendar))


def _create_plan(
    data: TrainingSet, objective: Objective, monotonic_cst: list[int], is_late: Array | None
) -> CandidatePlan:
    design = SampleDesign.from_training_set(data)
    design = design if is_late is None else design.reweight(~is_late)
    unit_count = cluster_count = design.count_clusters()
    if objective.requires_boosting and cluster_count > 1:
        # A booster that is validated on few clusters is better than none.
        unit_count = int(design.is_used.sum())
    return CandidatePlan(
        row_count=data.count_weighted_rows(),
        cluster_count=cluster_count,
        feature_count=data.features.count_columns(),
        output_count=len(objective.offset),
        is_classification=objective.link == "softmax",
        is_sparse=data.features.sparse is not None,
        monotonic_cst=monotonic_cst,
        dispersion=objective.dispersion,
        has_boosting_folds=unit_count >= MIN_BOOSTING_CLUSTERS,
    )


def _find_best_forest(candidates: list[Candidate], weights: FloatArray, plan: CandidatePlan) -> Any:
    """Return the forest of the highest weight, among those that saw the columns unchanged."""
    is_eligible = [each.name in plan.list_forests() for each in candidates]
    return candidates[np.where(is_eligible, weights, -1).argmax()].learner


def _compute_member_weights(
    candidates: list[Candidate], weights: FloatArray, forest_factor: float
) -> list[float]:
    """Convert the weights of the candidates' scores to those of their learners' predictions."""
    member_weights = weights * [1 if each.is_boosted else forest_factor for each in candidates]
    for each, weight in zip(candidates, weights, strict=True):
        if each.initial is not None:
            member_weights[each.initial] += weight
    return member_weights.tolist()


def _describe_choices(
    candidates: list[Candidate], weights: FloatArray, errors: list[float]
) -> Choices:
    trees: list[Any] = [{} if each.is_additive else each.params["tree"] for each in candidates]
    names = "splitter", "max_features", "min_samples_leaf", "max_leaf_nodes"
    settings = [{name: tree[name] for name in names if name in tree} for tree in trees]
    return Choices(
        [each.name for each in candidates],
        weights,
        [each.learner.count_trees() for each in candidates],
        errors,
        [each and each | {"max_features": each["max_features"]["count"]} for each in settings],
    )
