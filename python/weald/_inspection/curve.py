"""A forest's error as a function of its number of trees."""

from typing import Any

import numpy as np

from weald import _core
from weald._base.classification import ClassEncoding, select_metric_columns, takes_probabilities
from weald._base.estimator import get_fitted_model
from weald._base.supervised import Metric, SupervisedState, evaluate_metric, read_evaluation_set
from weald._data.core_inputs import EvaluationSet
from weald._ensemble.estimators import AveragingForest
from weald._ensemble.voting import VotingState
from weald._utils.plotting import PlotAxes, escape_label, get_axes
from weald._utils.results import Result
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray


class OOBCurve(Result):
    """A metric of the forest's first 1, 2, … trees."""

    #: The number of trees for each point of the curve.
    n_trees: Array
    #: The metric over the training rows that are out of bag for at least one of those trees.
    error: FloatArray
    #: The metric over the validation rows, or None if there were none.
    validation_error: FloatArray | None
    #: The name of the metric.
    metric: str

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Plot the metric against the number of trees."""
        ax = get_axes(ax)
        ax.plot(self.n_trees, self.error, label="Out of bag")
        if self.validation_error is not None:
            ax.plot(self.n_trees, self.validation_error, label="Validation")
            ax.legend(frameon=False)
        ax.set(xlabel="Trees", ylabel=escape_label(self.metric))
        return ax

    def _get_heading(self) -> str:
        return f"Out-of-bag {self.metric}"


def oob_curve(
    forest: Any,
    X: Any,
    y: Any,
    metric: Metric | None = None,
    *,
    validation: tuple[Any, ...] | None = None,
    proba: bool | None = None,
) -> OOBCurve:
    """Compute the out-of-bag error after each tree of a fitted forest, without refitting.

    Parameters
    ----------
    forest : estimator
        A fitted random forest or extra-trees model.
    X, y
        The training rows.
    metric : callable, optional
        A function ``metric(y, predicted)``. The default is the RMSE or the error rate. If it has a
        ``sample_weight`` parameter, it receives the rows' weights.
    validation : (X, y) or (X, y, sample_weight), optional
        Held-out rows, for a second curve.
    proba : bool, optional
        Whether ``metric`` takes probabilities instead of labels. For two classes, it receives the
        probability of the second. The default is True if ``metric`` has a parameter such as
        ``y_score`` or ``y_proba``.
    """
    requirement = "a random forest or extra-trees"
    model, state = get_fitted_model(forest, SupervisedState, "oob_curve", requirement)
    if not isinstance(model, AveragingForest):
        raise TypeError(f"oob_curve needs {requirement} from weald, not {type(model).__name__}")
    if not state.forest.has_oob_rows():
        raise ValueError(
            "oob_curve needs out-of-bag rows: fit in memory, and set bootstrap or max_samples"
        )
    if metric is not None and (not callable(metric) or hasattr(metric, "_score_func")):
        raise TypeError(f"metric must be a function of (y, predicted), not {metric!r}")
    if metric is not None and proba is None:
        proba = takes_probabilities(metric)
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) in (2, 3)
    ):
        raise TypeError("validation must be (X, y) or (X, y, sample_weight)")
    datasets = [(read_evaluation_set(model, state, X, y, out_of_bag=True), y)]
    if validation is not None:
        rows = read_evaluation_set(model, state, *validation, out_of_bag=False)
        datasets.append((rows, validation[1]))
    curves = []
    for rows, labels in datasets:
        with model._create_runtime("Scoring") as runtime:
            curves.append(_compute_curve(state, rows, labels, metric, bool(proba), runtime))
    _, default_name = state.encoding.metrics
    name = default_name if metric is None else getattr(metric, "__name__", "metric")
    validation_error = None if validation is None else curves[1]
    return OOBCurve(np.arange(1, len(curves[0]) + 1), curves[0], validation_error, name)


def _compute_curve(
    state: SupervisedState,
    rows: EvaluationSet,
    y: Any,
    metric: Metric | None,
    proba: bool,
    runtime: Runtime,
) -> FloatArray:
    encoding, weights, errors = state.encoding, state.get_evaluation_weights(rows), []
    labels = state.read_targets(y, rows.query.features.n_rows)
    _, default_metric = encoding.metrics.values()

    def record_error(predictions_by_power: FloatArray) -> None:
        raw = predictions_by_power[0]
        if metric is None or not isinstance(encoding, ClassEncoding):
            errors.append(encoding.evaluate(metric or default_metric, rows.target.y, raw, weights))
            return
        # The user's metric receives class labels, not class indices.
        if proba:
            predicted = select_metric_columns(raw)
        else:
            predicted = encoding.decode_labels(encoding.decode_predictions(raw))
        errors.append(evaluate_metric(metric, labels, predicted, raw, weights))

    forest, powers, tree_weights = state.forest, [], [1.0] * state.forest.count_trees()
    if isinstance(state, VotingState):
        forest, tree_weights = state.build_voting_forest(), state.tree_weights.tolist()
        powers = [state.vote_power] if rows.query.out_of_bag and state.vote_power else []
    _core.predict_staged(forest, rows, powers, tree_weights, record_error, runtime)
    return np.array(errors, float)
