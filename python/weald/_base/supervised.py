"""What regression and classification share: the steps of ``fit``, and the fitted state.

A `TargetEncoding` holds everything in which the two differ. *Raw predictions* are what the core
returns: a column for each output or, for classifiers, for each class of each output.
"""

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from weald import _core
from weald._base.estimator import Estimator, define_fitted_attribute
from weald._base.fitted_state import FittedState, OutputGroups, freeze_arrays
from weald._base.importance import ImportanceRequest, ImportanceValues
from weald._base.tree_structure import NodeStatistics, TreeStructure
from weald._data.core_inputs import EvaluationSet, Features, Query, SupervisedTarget
from weald._data.duplicates import group_duplicate_rows
from weald._data.row_order import check_index_order
from weald._data.schema import Schema
from weald._data.targets import read_matrix, read_target, read_weights
from weald._data.training import SharedTable, TrainingSet
from weald._utils import validation
from weald._utils.records import define_record
from weald._utils.results import format_value
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

Metric = Callable[..., float]
#: An encoding, the encoded target, and the training weights, which include any class weights.
type EncodedTarget = tuple[TargetEncoding, SupervisedTarget, FloatArray | None]


class TargetEncoding(ABC):
    """Converts between the user's ``y``, the core's target and raw predictions.

    The defaults are for raw predictions that have a column for each of ``output_labels``.
    """

    criterion: str
    output_labels: Sequence[str]
    #: The default score and then the default error, by name.
    metrics: ClassVar[dict[str, Metric]]

    @abstractmethod
    def encode(self, y: Array) -> SupervisedTarget:
        """Encode a matrix of targets as the training targets were encoded."""

    def count_outputs(self) -> int:
        return len(self.output_labels)

    def get_output_labels(self) -> list[Any]:
        return list(self.output_labels)

    def get_output_groups(self) -> OutputGroups:
        return [("y", list(self.output_labels))]

    def format_predictions(self, raw: FloatArray) -> Any:
        """Give raw predictions the shape that scikit-learn returns."""
        return raw[..., 0] if raw.shape[-1] == 1 else raw

    def format_oob_predictions(self, raw: FloatArray) -> Any:
        return self.format_predictions(raw)

    def decode_predictions(self, raw: FloatArray) -> Array:
        """Convert raw predictions to encoded targets."""
        return raw

    def make_perfect_predictions(self, y: Array) -> FloatArray:
        """Convert encoded targets to raw predictions."""
        return y

    def get_class_counts(self) -> list[int] | None:
        return None

    def evaluate(
        self, metric: Metric, y: Array, raw: FloatArray, weights: FloatArray | None
    ) -> float:
        """Apply ``metric`` to the rows that have a prediction and a nonzero weight."""
        return evaluate_metric(metric, y, self.decode_predictions(raw), raw, weights)

    def summarize_oob(self, y: Array, raw: FloatArray, weights: FloatArray | None) -> list[str]:
        """Return additional lines for the printed summary."""
        return []


@define_record
class OOBResults:
    score: float
    error: float
    #: The lines that describe these results in the printed summary.
    summary: list[str]
    #: Raw predictions for the training rows. A fit on Dask subsamples has none.
    predictions: FloatArray | None

    @classmethod
    def compute(
        cls,
        encoding: TargetEncoding,
        y: Array,
        raw: FloatArray,
        weights: FloatArray | None,
        oob_score: Any = None,
    ) -> Self:
        """If ``oob_score`` is callable, it replaces the default score."""
        score_metric, error_metric = encoding.metrics.values()
        score = encoding.evaluate(
            oob_score if callable(oob_score) else score_metric, y, raw, weights
        )
        error = encoding.evaluate(error_metric, y, raw, weights)
        line = describe_oob_scores(encoding, score, error, callable(oob_score))
        return cls(score, error, [line, *encoding.summarize_oob(y, raw, weights)], raw)


def describe_oob_scores(encoding: TargetEncoding, score: Any, error: float, is_custom: bool) -> str:
    score_name, error_name = encoding.metrics
    score_name = "score" if is_custom else score_name
    return f"OOB {score_name} {format_value(score)}, {error_name} {format_value(error)}"


class SupervisedState(FittedState):
    encoding: TargetEncoding
    #: Identifies the encoded training targets, which are not stored.
    target_hash: str
    sample_weight: FloatArray | None
    #: The largest training weight, class weights included. The core divides all weights by it.
    weight_scale: float
    oob: OOBResults | None = None

    @property
    def unweighted_forest(self) -> _core.Forest:
        """The trees as they were trained, before any hard or weighted voting."""
        return self.forest

    @cached_property
    def oob_predictions(self) -> Any:
        """The out-of-bag predictions in scikit-learn's shape, or None."""
        if self.oob is None or self.oob.predictions is None:
            return None
        predictions = self.encoding.format_oob_predictions(self.oob.predictions)
        freeze_arrays(predictions)
        return predictions

    def get_output_labels(self) -> list[Any]:
        return self.encoding.get_output_labels()

    def get_output_groups(self) -> OutputGroups:
        return self.encoding.get_output_groups()

    def describe_model(self) -> list[str]:
        return super().describe_model() + (self.oob.summary if self.oob else [])

    def has_quantiles(self) -> bool:
        return self.forest.has_quantiles()

    def list_importance_methods(self) -> tuple[str, ...]:
        if self.forest.averages_leaves():
            return "corrected", "permutation", "impurity"
        return ("permutation", "impurity") if self.has_quantiles() else ("impurity",)

    def compute_corrected_importance(self, request: ImportanceRequest) -> ImportanceValues:
        arguments = request.rows, request.feature_groups, request.runtime
        result = _core.compute_corrected_importance(self.unweighted_forest, *arguments)
        loss = "Gini impurity" if self.encoding.get_class_counts() else "squared error"
        return *result, f"Corrected decrease in {loss}"

    def compute_permutation_importance(self, request: ImportanceRequest) -> ImportanceValues:
        rows, groups, repeat_count, seed, runtime, quantiles, _ = request
        forest, arguments = self.unweighted_forest, (rows, groups, repeat_count, seed, runtime)
        if self.has_quantiles():
            quantiles = np.arange(1, 10) / 10 if quantiles is None else quantiles
            levels = validation.check_quantiles("quantiles", quantiles)
            result = _core.compute_pinball_importance(forest, levels, *arguments)
            return *result, "Increase in pinball loss when permuted"
        result = _core.compute_permutation_importance(forest, *arguments)
        loss = "error rate" if self.encoding.get_class_counts() else "squared error"
        return *result, f"Increase in {loss} when permuted"

    def compute_shap_values(
        self, features: Features, runtime: Runtime
    ) -> tuple[FloatArray, FloatArray]:
        """Return the SHAP values, by row, feature and output, and each output's base value."""
        return _core.compute_shap_values(self.forest, features, runtime)

    def get_node_statistics(self) -> NodeStatistics | None:
        return None

    def build_tree_structure(self, index: int) -> TreeStructure:
        class_counts, criterion = self.encoding.get_class_counts(), self.encoding.criterion
        statistics = self.get_node_statistics()
        return TreeStructure(
            self.forest, index, self.schema, class_counts, criterion, self.weight_scale, statistics
        )

    def check_training_rows(self, features: Features) -> None:
        """Raise `ValueError` unless these are the training rows, in their order."""
        self.forest.check_training_rows(features)

    def read_targets(self, y: Any, row_count: int) -> Array:
        matrix, expected = read_matrix(y, "y", row_count), self.encoding.count_outputs()
        if matrix.shape[1] != expected:
            raise ValueError(f"y has {matrix.shape[1]} columns, but had {expected} at fit")
        return matrix

    def get_evaluation_weights(self, rows: EvaluationSet) -> FloatArray | None:
        return self.sample_weight if rows.query.out_of_bag else rows.weights


@dataclass(frozen=True)
class FitInputs:
    """The validated inputs of one supervised fit."""

    schema: Schema
    #: Its weights are ``sample_weight`` times the class weights.
    data: TrainingSet
    target: SupervisedTarget
    encoding: TargetEncoding
    sample_weight: FloatArray | None
    seed: int
    runtime: Runtime

    def get_unweighted_data(self) -> TrainingSet:
        """Return the training set without class weights."""
        return self.data._replace(weights=self.sample_weight)

    def create_state[T: SupervisedState](self, state_class: type[T], **fields: Any) -> T:
        return state_class(
            schema=self.schema,
            row_count=self.get_unweighted_data().count_weighted_rows(),
            duplicate_count=self.data.duplicate_count,
            seed=self.seed,
            encoding=self.encoding,
            target_hash=hash_targets(self.target.y),
            sample_weight=self.sample_weight,
            weight_scale=self.data.get_weight_scale(),
            **fields,
        )


class Supervised(Estimator[Any], ABC):
    """`Regressor` or `Classifier` encodes the target, and a family of estimators fits it."""

    @property
    def n_outputs_(self) -> int:
        """The number of columns in the training ``y``."""
        return self._get_state().encoding.count_outputs()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit the model to training data.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The features. Strings, categories, booleans, dates and missing values need no encoding.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for split scores, leaf values and the out-of-bag score. Unless trees are
            honest, a row of low weight is also sampled by fewer trees. A weight of 0 drops the row.
        clusters : array-like of shape (n_samples,), optional
            Rows with the same label are sampled, and held out, together.
        """
        return self._fit_with_columns(X, y, sample_weight, clusters)

    def _fit_with_columns(
        self, X: Any, y: Any, sample_weight: Any, clusters: Any, **columns: Any
    ) -> Self:
        """``columns`` are further inputs by row, which `_fit_state` receives as keywords."""
        table = self._prepare_table(SharedTable.wrap(X))
        schema, data = TrainingSet.read(
            table, self.categorical_features, sample_weight, clusters, y=y, **columns
        )
        y = read_target(y, data.features.n_rows)
        encoding, target, weights = self._encode_target(y, data.weights)
        with self._create_runtime("Fitting") as runtime:
            weighted = group_duplicate_rows(data._replace(weights=weights), [target.y], runtime)
            seed = validation.draw_seed(self.random_state)
            inputs = FitInputs(schema, weighted, target, encoding, data.weights, seed, runtime)
            state = self._fit_state(inputs, **columns)
        self._state = state
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _prepare_table(self, table: SharedTable) -> SharedTable:
        return table

    @abstractmethod
    def _encode_target(self, y: Array, sample_weight: FloatArray | None) -> EncodedTarget: ...

    @abstractmethod
    def _fit_state(self, inputs: FitInputs) -> SupervisedState: ...

    def _predict_raw(self, state: SupervisedState, X: Any) -> FloatArray:
        return self._run_query(state, state.predictor.predict, X)

    def _predict_for_score(
        self, X: Any, y: Any, sample_weight: Any, **options: Any
    ) -> tuple[Array, Array, FloatArray | None]:
        """Return the true and predicted targets, by row and output, and the weights."""
        check_index_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X, **options)
        y_true = self._get_state().read_targets(y, len(predicted))
        return y_true, predicted.reshape(y_true.shape), read_weights(sample_weight, len(y_true))


def read_evaluation_set(
    model: Estimator[Any],
    state: SupervisedState,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    out_of_bag: bool,
    hint: str = "",
) -> EvaluationSet:
    """Out of bag, the rows must be the training rows; if not, the error ends with ``hint``."""
    features = model._encode_features(state, X)
    check_index_order(X, y=y, sample_weight=sample_weight)
    try:
        if out_of_bag:
            state.check_training_rows(features)
    except ValueError as error:
        raise ValueError(f"{error}{hint}") from None
    if y is None:
        raise ValueError("y is needed to evaluate the predictions")
    target = state.encoding.encode(state.read_targets(y, features.n_rows))
    if out_of_bag and hash_targets(target.y) != state.target_hash:
        raise ValueError(f"y must be the training target in its order, but its values differ{hint}")
    weights = read_weights(sample_weight, features.n_rows)
    return EvaluationSet(Query(features, out_of_bag), target, weights)


def hash_targets(y: Array) -> str:
    # Adding 0 turns -0.0 into 0.0.
    return hashlib.blake2b(np.ascontiguousarray(y + 0).data, digest_size=8).hexdigest()


def find_scored_rows(raw: FloatArray, weights: FloatArray | None) -> Array:
    """Return whether each row has a prediction and a nonzero weight."""
    return ~np.isnan(raw[:, 0]) & (True if weights is None else weights > 0)


def evaluate_metric(
    metric: Metric, y: Array, predicted: Array, raw: FloatArray, weights: FloatArray | None
) -> float:
    """Skips rows that are NaN in ``raw``. Passes ``sample_weight`` if ``metric`` accepts it."""
    options, is_scored = {}, find_scored_rows(raw, weights)
    if weights is not None and "sample_weight" in inspect.signature(metric).parameters:
        options["sample_weight"] = weights[is_scored] / weights.max()
    rows = slice(None) if is_scored.all() else is_scored
    y, predicted = (a[rows, 0] if a.shape[1] == 1 else a[rows] for a in (y, predicted))
    return metric(y, predicted, **options) if len(y) > 1 else np.nan


OOB_REQUIREMENT = "a fit whose trees leave rows out, with oob_score not False"
OOB_SCORE = define_fitted_attribute(
    "oob.score",
    float,
    "The out-of-bag R² or accuracy, or the value of a callable ``oob_score``.",
    OOB_REQUIREMENT,
)
OOB_ERROR = define_fitted_attribute(
    "oob.error", float, "The out-of-bag RMSE or error rate.", OOB_REQUIREMENT
)
OOB_PREDICTIONS = define_fitted_attribute(
    "oob_predictions",
    FloatArray,
    "Each training row's prediction from the trees that left it out.",
    OOB_REQUIREMENT,
)
