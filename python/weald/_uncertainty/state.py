"""The fitted state of a model that has intervals or sets, and its calibration."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weald._base.classification import ClassEncoding
from weald._base.estimator import Estimator
from weald._base.supervised import (
    FitInputs,
    SupervisedState,
    find_scored_rows,
    hash_targets,
    read_evaluation_set,
)
from weald._data.core_inputs import Features, Query
from weald._data.row_order import check_index_order
from weald._data.targets import apply_exposure, read_cluster_ids
from weald._uncertainty.conformal import HeldOutRows, describe_required_rows
from weald._uncertainty.residual_scale import ResidualScale
from weald._utils.records import define_record
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray
from weald._utils.warnings import warn_user

#: A regression calibrates on a sample of its rows, whose size is in this range if it has as many.
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2000, 20_000
#: A forest with fewer trees gets a proportionally cheaper `ResidualScale`.
_FULL_COST_TREE_COUNT = 500
_MIN_ROW_BUDGET = 400
#: An extreme target that this many rows have, such as a count of 0, is taken as a hard bound.
_MIN_BOUND_ROWS = 10


@define_record
class Calibration:
    rows: HeldOutRows
    #: For a regression, the model of the residuals' size, and its held-out values for ``rows``.
    scale_model: ResidualScale | None = None
    scales: FloatArray | None = None

    def compute_limits(self, level: float) -> tuple[FloatArray, list[Any]]:
        """Return each output's quantile of the conformity scores, and the bounds of its target."""
        rows = self.rows
        scores = np.abs(rows.targets - rows.predictions) / self.scales
        quantiles = np.array([rows.compute_quantile(column, level) for column in scores.T])
        extremes = (rows.targets.min(axis=0), -np.inf), (rows.targets.max(axis=0), np.inf)
        return quantiles, [
            np.where(np.sum(rows.targets == extreme, axis=0) >= _MIN_BOUND_ROWS, extreme, default)
            for extreme, default in extremes
        ]


class CalibratedState(SupervisedState):
    calibration: Calibration | None = None

    def get_calibration(self, method_name: str) -> Calibration:
        if self.calibration is None:
            raise ValueError(
                f"{method_name} needs held-out predictions and their targets, but this model has "
                "none: it was fitted without out-of-bag predictions or on Dask subsamples, was "
                "reweighted, or was saved by weald 0.1.0. Call calibrate_intervals(X, y) with rows "
                "that it was not fitted on, or fit it again with out-of-bag rows (bootstrap=True "
                "or max_samples) and with oob_score not False."
            )
        return self.calibration

    def predict_intervals(
        self, query: Query, runtime: Runtime, level: float, exposure: Any = None
    ) -> FloatArray:
        """Return the two ends of each interval, by row and output.

        The conformity score is the absolute residual over its predicted scale.
        """
        calibration = self.get_calibration("predict_interval")
        assert calibration.scale_model is not None
        compute_limits = partial(calibration.compute_limits, level)
        quantiles, bounds = self.get_cached("interval limits", compute_limits, level)
        predictions = apply_exposure(self.predictor.predict(query, runtime), exposure)
        radii = quantiles * calibration.scale_model.predict(query.features, predictions, runtime)
        if np.isinf(quantiles).any():
            warn_user(f"the intervals are infinite, since {describe_required_rows(level)}")
            bounds = [-np.inf, np.inf]
        return np.stack([np.clip(predictions + sign * radii, *bounds) for sign in (-1, 1)], axis=-1)


def calibrate_out_of_bag[T: CalibratedState](
    state: T, inputs: FitInputs, tree_count: int = _FULL_COST_TREE_COUNT
) -> T:
    """Return ``state`` with a calibration on the rows that are not NaN in ``oob.predictions``.

    A forest passes its ``tree_count``, which limits the cost to a small fraction of its own.
    """
    if state.oob is None or state.oob.predictions is None:
        return state
    data, targets = inputs.data, inputs.target.y
    if isinstance(state.encoding, ClassEncoding):
        targets = targets.astype(np.min_scalar_type(max(state.encoding.get_class_counts())))
    cluster_ids = None if data.duplicate_count else data.clusters
    rows = HeldOutRows(state.oob.predictions, targets, inputs.sample_weight, cluster_ids)
    cost = min(tree_count / _FULL_COST_TREE_COUNT, 1)
    return _calibrate(state, data.features, rows, cost, inputs.runtime)


def calibrate_on_new_rows(
    model: Estimator[Any], X: Any, y: Any, sample_weight: Any, clusters: Any, exposure: Any = None
) -> CalibratedState:
    state = model._get_state()
    query, target, weights = read_evaluation_set(
        model, state, X, y, sample_weight, out_of_bag=False
    )
    features = query.features
    if not features.n_rows:
        raise ValueError("X has no rows to calibrate on")
    if hash_targets(target.y) == state.target_hash:
        _reject_training_rows(state, features)
    check_index_order(X, clusters=clusters, exposure=exposure)
    if clusters is not None:
        clusters = read_cluster_ids(clusters, "clusters", features.n_rows)
    with model._create_runtime("Calibrating") as runtime:
        predictions = apply_exposure(state.predictor.predict(query, runtime), exposure)
        rows = HeldOutRows(predictions, target.y, weights, clusters)
        return _calibrate(state, features, rows, 1.0, runtime)


def _reject_training_rows(state: SupervisedState, features: Features) -> None:
    try:
        state.check_training_rows(features)
    except ValueError:
        return
    raise ValueError(
        "X is the training table, whose errors are too small to calibrate on; pass rows that the "
        "model was not fitted on"
    )


def _calibrate[T: CalibratedState](
    state: T, features: Features, rows: HeldOutRows, cost: float, runtime: Runtime
) -> T:
    """``cost``, from 0 to 1, is the fraction of the rows that a new `ResidualScale` may use."""
    if not len(indices := np.flatnonzero(find_scored_rows(rows.predictions, rows.weights))):
        return state
    if isinstance(state.encoding, ClassEncoding):
        return replace(state, calibration=Calibration(rows))
    row_budget = max(round(cost * len(indices)), _MIN_ROW_BUDGET)
    size = min(max(row_budget, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    if size < len(indices):
        indices = np.sort(np.random.default_rng(state.seed).choice(indices, size, replace=False))
    if len(indices) < len(rows):
        features, rows = features.take(indices), rows.take(indices)
    # An earlier scale model is independent of these rows, which makes the calibration exact.
    if scale_model := state.calibration and state.calibration.scale_model:
        scales = scale_model.predict(features, rows.predictions, runtime)
    else:
        categories, seed = state.schema.list_unordered_columns(), (state.seed + 2**63) % 2**64
        scale_model, scales = ResidualScale.fit(
            features, categories, rows, row_budget, seed, runtime
        )
    return replace(state, calibration=Calibration(rows, scale_model, scales))
