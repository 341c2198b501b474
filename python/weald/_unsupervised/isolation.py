"""Isolation forests. `tasks/isolation` in the crate builds the trees."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Never, Self

import numpy as np
from sklearn.base import OutlierMixin

from weald import _core
from weald._base.estimator import create_verbose_runtime, define_estimator, define_fitted_attribute
from weald._base.regression import RegressionEncoding
from weald._base.supervised import SupervisedState
from weald._data.core_inputs import IsolationParams, Query
from weald._data.tables import collect_arrow_stream
from weald._data.training import SharedTable, TrainingSet
from weald._ensemble.tree_views import TreeSequence, TreeViews
from weald._tree.estimators import ExtraTreeRegressor
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

_AUTO_SAMPLE_SIZE = 256
#: The score of a row whose path lengths equal their expectation.
_AUTO_OFFSET = -0.5


class IsolationState(SupervisedState):
    """The trees are regression trees of the relative path length, and are inspected as such."""

    offset: float
    sample_size: int
    #: The number of features that each tree may split on.
    feature_counts: Array
    #: Whether a warm start added trees. The forest then has no record of its samples.
    is_extended: bool

    def list_importance_methods(self) -> Never:
        raise TypeError("an IsolationForest has no target; explain it with weald.shap_values")

    def describe(self, runtime: Runtime) -> list[str]:
        threshold = f"Scores below {self.offset:.4g} are outliers"
        return [self.describe_size(), *self.describe_model(), threshold]


@define_estimator
class IsolationForest(OutlierMixin, TreeSequence):
    """Detect anomalies by how few random splits isolate a row (Liu, Ting and Zhou, 2008).

    `shap_values` gives each column's contribution to a row's relative path length, which is
    ``-log2(-score_samples(X))``. A negative contribution makes the row more anomalous.
    """

    n_estimators: int = 100
    max_samples: int | float | Literal["auto"] = "auto"
    contamination: float | Literal["auto"] = "auto"
    max_features: int | float = 1.0
    bootstrap: bool = False
    warm_start: bool = False
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = -1
    progress: bool | Literal["auto"] = "auto"
    verbose: int = 0

    _state_class: ClassVar[type] = IsolationState
    _create_runtime = create_verbose_runtime
    _parameter_text: ClassVar[str] = """
n_estimators
    The number of trees in the forest.
max_samples
    The number of rows, or clusters, that each tree draws. A float is a fraction of their total
    number. "auto" is 256, or all of them if there are fewer.
contamination
    The fraction of the training rows that `predict` calls outliers, in (0, 0.5]. "auto" calls a row
    an outlier if its score is below -0.5.
max_features
    The number of features that each tree may split on. A float is a fraction of ``n_features``.
warm_start
    Whether ``fit`` keeps the trees of the previous fit, and adds trees up to ``n_estimators``. The
    rows may differ, but the columns are read as in the first fit.
"""

    offset_ = define_fitted_attribute("offset", float, "The score below which a row is an outlier.")
    max_samples_ = define_fitted_attribute(
        "sample_size", int, "The number of rows, or clusters, that each tree drew."
    )

    @property
    def estimator(self) -> ExtraTreeRegressor:
        """An unfitted tree of the class of those in ``estimators_``."""
        max_depth = None if self._state is None else max(1, *self._state.forest.get_depths())
        return ExtraTreeRegressor(max_depth=max_depth, max_features=1)

    @property
    def estimators_(self) -> TreeViews:
        """The trees, each as a fitted regression tree that predicts the relative path length."""
        return super().estimators_

    @property
    def estimators_features_(self) -> list[Array]:
        """For each tree, the indices of the features that it may split on."""
        state = self._get_state()
        total, counts = state.schema.n_features, enumerate(state.feature_counts.tolist())
        draws = (_core.draw_isolation_features(state.seed, tree, total, n) for tree, n in counts)
        return [features.astype(np.intp) for features in draws]

    @property
    def estimators_samples_(self) -> list[Array]:
        """For each tree, the indices of the rows that it drew, repeated once for each draw."""
        if (state := self._get_state()).is_extended:
            raise AttributeError("estimators_samples_ is not kept after a warm start")
        return [rows.astype(np.intp) for rows in _core.list_isolation_samples(state.forest)]

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, clusters: Any = None
    ) -> Self:
        """Fit the forest.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The rows. Strings, categories, booleans, dates and missing values need no encoding.
        y : optional
            Not used. Pipelines pass it.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's relative probability of being drawn, and its weight in ``contamination``. If
            the weights are uneven, rows are drawn with replacement. A weight of 0 drops the row.
        clusters : array-like of shape (n_samples,), optional
            Rows with the same label are sampled together.
        """
        contamination = _read_contamination(self.contamination)
        previous = self._state if validation.check_bool("warm_start", self.warm_start) else None
        table = SharedTable(X, previous.schema if previous else None)
        schema, data = TrainingSet.read(table, self.categorical_features, sample_weight, clusters)
        params = self._read_params(data, previous)
        forests = [previous.forest] if previous else []
        new_tree_count = params["n_estimators"] - params["first_tree"]
        with self._create_runtime("Fitting") as runtime:
            if new_tree_count:
                forests.append(_core.fit_isolation_forest(data, params, runtime))
            forest = forests[0] if len(forests) == 1 else _core.Forest.pool(forests)
            offset = _compute_offset(forest, data, contamination, runtime)
        if previous and not new_tree_count:
            warn_user("warm_start adds no trees unless n_estimators is increased")
            self._state = replace(previous, offset=offset)
            return self
        counts = np.full(new_tree_count, params["max_features"])
        self._state = IsolationState(
            schema=schema,
            predictor=forest,
            row_count=data.count_weighted_rows(),
            seed=params["seed"],
            encoding=RegressionEncoding("squared_error", ["relative path length"]),
            target_hash="",
            sample_weight=None,
            weight_scale=1.0,
            offset=offset,
            sample_size=params["max_samples"],
            feature_counts=np.append(previous.feature_counts, counts) if previous else counts,
            is_extended=previous is not None,
        )
        return self

    def score_samples(self, X: Any) -> FloatArray:
        """Return each row's score, from -1 to 0. Lower is more anomalous."""
        state = self._get_state()
        return -self._run_query(state, partial(_core.compute_anomaly_scores, state.forest), X)

    def decision_function(self, X: Any) -> FloatArray:
        """Return ``score_samples(X) - offset_``, which is negative for an outlier."""
        model = copy.copy(self)
        return model.score_samples(X) - model.offset_

    def predict(self, X: Any) -> Array:
        """Return -1 for each outlier, and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> Array:
        """Fit the forest, and return `predict` of the same rows."""
        X = collect_arrow_stream(X)
        return self.fit(X, y, **fit_params).predict(X)

    def _read_params(self, data: TrainingSet, previous: IsolationState | None) -> IsolationParams:
        tree_count = validation.check_integer("n_estimators", self.n_estimators)
        first_tree = previous.forest.count_trees() if previous else 0
        if tree_count < first_tree:
            raise ValueError(f"warm_start cannot lower n_estimators from {first_tree}")
        total = data.features.count_columns()
        return {
            "n_estimators": tree_count,
            "first_tree": first_tree,
            "max_samples": _read_sample_size(self.max_samples, data),
            "max_features": validation.check_count("max_features", self.max_features, total, int),
            "bootstrap": validation.check_bool("bootstrap", self.bootstrap),
            "seed": previous.seed if previous else validation.draw_seed(self.random_state),
        }


def _read_contamination(value: Any) -> float | None:
    if isinstance(value, str):
        validation.check_choice("contamination", value, ("auto",), "a number")
        return None
    if not 0 < validation.check_number("contamination", value) <= 0.5:
        raise ValueError(f'contamination must be "auto" or in (0, 0.5], not {value}')
    return float(value)


def _read_sample_size(value: Any, data: TrainingSet) -> int:
    total, unit_name = data.count_weighted_rows(), "rows"
    if data.clusters is not None:
        total = int(np.count_nonzero(np.bincount(data.clusters, data.weights)))
        unit_name = "clusters"
    if isinstance(value, str):
        validation.check_choice("max_samples", value, ("auto",), "a number")
        return min(_AUTO_SAMPLE_SIZE, total)
    if (count := validation.check_count("max_samples", value, total, int)) > total:
        warn_user(f"max_samples={count} exceeds the {total} {unit_name}, so it is set to {total}")
    return min(count, total)


def _compute_offset(
    forest: _core.Forest, data: TrainingSet, contamination: float | None, runtime: Runtime
) -> float:
    if contamination is None:
        return _AUTO_OFFSET
    scores = -_core.compute_anomaly_scores(forest, Query(data.features), runtime)
    if data.weights is not None:
        scores, weights = scores[data.weights > 0], data.weights[data.weights > 0]
        if np.ptp(weights):
            return float(np.quantile(scores, contamination, weights=weights, method="inverted_cdf"))
    return float(np.quantile(scores, contamination))
