from collections.abc import Callable, Sequence
from typing import Any, Final, Literal, Self, final

from weald._data.columns import ColumnKind
from weald._data.core_inputs import (
    BoostingParams,
    CalendarFeature,
    CountOrFraction,
    EvaluationSet,
    Features,
    ForestParams,
    IsolationParams,
    PolicyParams,
    Query,
    SurvivalTarget,
    Target,
)
from weald._data.training import TrainingSet
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

__all__ = [
    "MAX_CAUSES",
    "VERSION",
    "BoostedTrees",
    "CellEncoder",
    "ColumnEncoding",
    "EffectModel",
    "EffectRefinement",
    "Forest",
    "LinearSplineModel",
    "OverlapModel",
    "PolicyTree",
    "RankCache",
    "Schema",
    "StackedEnsemble",
    "balance_class_weights",
    "build_node_table",
    "check_memory",
    "check_weights",
    "compute_anomaly_scores",
    "compute_brier_scores",
    "compute_class_impurities",
    "compute_concordance",
    "compute_corrected_importance",
    "compute_disagreement",
    "compute_heterogeneity_importance",
    "compute_impurity_importance",
    "compute_martingale_residuals",
    "compute_node_statistics",
    "compute_permutation_importance",
    "compute_permutation_shifts",
    "compute_pinball_importance",
    "compute_pruning_alphas",
    "compute_pseudo_outcomes",
    "compute_recursive_dependence",
    "compute_shap_values",
    "count_max_features",
    "derive_calendar_columns",
    "derive_tree_seed",
    "deserialize",
    "draw_isolation_features",
    "evaluate_spline_basis",
    "expand_stacking_losses",
    "find_duplicate_rows",
    "find_outlier_bounds",
    "find_unidentified_effects",
    "fit_isolation_forest",
    "list_isolation_samples",
    "predict_curves",
    "predict_staged",
    "read_monotonic_directions",
    "save",
    "serialize",
    "solve_qini_path",
    "standardize_columns",
]

MAX_CAUSES: Final[int]
VERSION: Final[str]

type _Csr = tuple[FloatArray, Array, Array]
type _Pair = tuple[FloatArray, FloatArray]
type _Trees = Forest | BoostedTrees
type _Learner = Forest | BoostedTrees | LinearSplineModel
type _Predictor = Forest | StackedEnsemble | EffectModel | PolicyTree
# A schema, the output groups and a predictor.
type _Model = tuple[Schema, list[tuple[str, list[str]]], _Predictor]
# The estimator document, and the arrays, forests and models that it refers to by index.
type _File = tuple[str, list[bytes], list[Any], list[_Model]]

@final
class RankCache:
    def __getnewargs__(self) -> tuple[()]: ...
    def create_successor(self) -> RankCache:
        """An empty cache for another table. It reuses the last successor's unchanged columns."""

@final
class PolicyTree:
    @staticmethod
    def fit(
        data: TrainingSet, rewards: FloatArray, params: PolicyParams, runtime: Runtime
    ) -> PolicyTree: ...
    def is_optimal(self) -> bool: ...
    def predict(self, query: Query, runtime: Runtime) -> FloatArray: ...
    def find_leaves(self, query: Query, runtime: Runtime) -> Array: ...
    def list_nodes(
        self,
    ) -> tuple[list[tuple[int, float, list[float], bool, int] | None], FloatArray, FloatArray]: ...

@final
class ColumnEncoding:
    def __new__(
        cls, kind: ColumnKind, origin: int, categories: Sequence[Any] | None, is_ordered: bool
    ) -> Self: ...
    def __getnewargs__(self) -> tuple[Any, ...]: ...
    def get_fields(self) -> tuple[ColumnKind, int, tuple[Any, ...] | None, bool]: ...
    def encode_numbers(self, values: Array) -> FloatArray: ...
    def encode_times(self, seconds: Array, fractions: FloatArray) -> FloatArray: ...
    def encode_labels(self, labels: list[str]) -> FloatArray: ...
    def find_ambiguous_label(self, labels: Sequence[str]) -> tuple[str, list[str]] | None: ...

@final
class CellEncoder:
    def __new__(
        cls, columns: Sequence[tuple[ColumnEncoding, bool] | bool], number_types: Sequence[type]
    ) -> Self: ...
    def encode_rows(
        self, rows: Sequence[Sequence[Any]], positions: Sequence[int]
    ) -> tuple[FloatArray, list[int]]: ...

@final
class Schema:
    def __new__(
        cls, feature_count: int, names: list[str] | None, encodings: dict[int, ColumnEncoding]
    ) -> Self: ...
    @property
    def feature_count(self) -> int: ...
    @property
    def encodings(self) -> dict[int, ColumnEncoding]: ...

@final
class Forest:
    def __new__(cls, bytes: bytes) -> Self: ...
    def __getnewargs__(self) -> tuple[bytes]: ...
    @staticmethod
    def fit(
        data: TrainingSet, target: Target, params: ForestParams, runtime: Runtime
    ) -> Forest: ...
    @staticmethod
    def concatenate(parts: list[Forest]) -> Forest: ...
    @staticmethod
    def pool(parts: list[Forest]) -> Forest: ...
    def select_tree(self, tree: int) -> Forest: ...
    def with_hard_votes(self, class_counts: list[int]) -> Forest: ...
    def with_tree_weights(self, weights: FloatArray) -> Forest: ...
    def calibrate_intervals(
        self, features: Features, runtime: Runtime
    ) -> tuple[Forest, FloatArray]: ...
    def tune_penalty(
        self, features: Features, runtime: Runtime
    ) -> tuple[Forest, float, FloatArray]: ...
    def predict(self, query: Query, runtime: Runtime) -> FloatArray: ...
    def predict_with_std_errors(self, query: Query, runtime: Runtime) -> _Pair: ...
    def predict_quantiles(
        self, query: Query, runtime: Runtime, quantiles: list[float]
    ) -> FloatArray: ...
    def predict_means(self, query: Query, runtime: Runtime) -> FloatArray: ...
    def compute_quantile_ranks(
        self, query: Query, runtime: Runtime, y: FloatArray, ties: str
    ) -> FloatArray: ...
    def predict_interval(self, query: Query, runtime: Runtime, level: float) -> FloatArray: ...
    def predict_trees(self, query: Query, runtime: Runtime) -> FloatArray: ...
    def apply(self, query: Query, runtime: Runtime) -> Array: ...
    def decision_path(self, query: Query, runtime: Runtime) -> tuple[Array, Array]: ...
    def compute_forest_weights(
        self, query: Query, runtime: Runtime, training: Features
    ) -> _Csr: ...
    def compute_proximities(self, query: Query, runtime: Runtime, others: Features) -> _Csr: ...
    def compute_sample_counts(self, tree: int) -> Array: ...
    def compute_float32_collision_fractions(self) -> FloatArray: ...
    def check_training_rows(self, features: Features) -> None: ...
    def averages_leaves(self) -> bool: ...
    def has_quantiles(self) -> bool: ...
    def has_oob_rows(self) -> bool: ...
    def has_std_errors(self) -> bool: ...
    def get_category_positions(self, tree: int, column: int) -> list[float] | None: ...
    def get_features_with_missing(self) -> list[int]: ...
    def get_depth(self, tree: int) -> int: ...
    def get_depths(self) -> list[int]: ...
    def list_leaf_nodes(self) -> Array: ...
    def get_leaf_counts(self) -> list[int]: ...
    def count_trees(self) -> int: ...
    def count_outputs(self) -> int: ...
    def count_leaf_values(self) -> int: ...
    def count_bytes(self) -> int: ...

@final
class BoostedTrees:
    @staticmethod
    def fit_each(
        data: TrainingSet,
        target: Target,
        jobs: Sequence[tuple[BoostingParams, BoostedTrees | None]],
        runtime: Runtime,
    ) -> list[BoostedTrees]:
        """Each job has parameters and, optionally, a model whose residuals it fits."""
    def to_forest(self) -> Forest: ...
    def predict(self, query: Query, runtime: Runtime) -> FloatArray: ...
    def count_trees(self) -> int: ...

@final
class LinearSplineModel:
    def __new__(
        cls,
        columns: list[int],
        knots: FloatArray,
        coefficients: FloatArray,
        interactions: list[tuple[int, int, float]],
    ) -> Self:
        """``coefficients`` has two slopes for each column, and then the intercept."""

@final
class StackedEnsemble:
    def __new__(
        cls,
        members: Sequence[tuple[str, _Learner, float]],
        intercept: FloatArray,
        scale: FloatArray,
        link: str,
        bounds: FloatArray | None = None,
        calendar_features: Sequence[CalendarFeature] = ...,
    ) -> Self:
        """Each member is a name, a learner and a weight. ``bounds`` has a row for each end."""
    @property
    def members(self) -> list[tuple[str, Any, float]]: ...
    @property
    def calendar_features(self) -> list[CalendarFeature]: ...
    @property
    def link(self) -> Literal["identity", "log", "softmax", "geometric_mean"]: ...
    @property
    def intercept(self) -> FloatArray: ...
    @property
    def scale(self) -> FloatArray: ...
    def predict(self, query: Query, runtime: Runtime) -> FloatArray: ...
    def combine_predictions(self, predictions: list[FloatArray], row_count: int) -> FloatArray:
        """Like `predict`, from a matrix of each member's predictions."""
    def apply_link(self, scores: FloatArray) -> FloatArray: ...

@final
class EffectRefinement:
    """The mixture for one treatment's effect on one outcome."""
    def __new__(
        cls,
        forest_weight: float,
        bias: float,
        stack: StackedEnsemble | None = None,
        pooled_effect: float | None = None,
    ) -> Self: ...
    @property
    def forest_weight(self) -> float: ...
    @property
    def stack(self) -> StackedEnsemble | None: ...
    def apply(
        self, effects: FloatArray, std_errors: FloatArray, query: Query, runtime: Runtime
    ) -> _Pair:
        """Refine the forest's effects and standard errors, both one-dimensional."""

@final
class OverlapModel:
    def __new__(
        cls,
        forest: Forest,
        has_arms: bool,
        covariance: FloatArray,
        is_unidentified: list[bool],
        min_variance_ratio: float | None = None,
    ) -> Self: ...

@final
class EffectModel:
    def __new__(
        cls,
        forest: Forest,
        refinements: list[EffectRefinement],
        overlap_models: list[OverlapModel],
        max_effects: list[float] | None,
    ) -> Self:
        """``refinements`` and ``max_effects`` are by outcome and then treatment."""
    @property
    def forest(self) -> Forest: ...
    @property
    def refinements(self) -> list[EffectRefinement]: ...
    @property
    def overlap_models(self) -> list[OverlapModel]: ...
    def has_std_errors(self) -> bool: ...
    def predict(self, query: Query, runtime: Runtime) -> FloatArray: ...
    def predict_with_std_errors(self, query: Query, runtime: Runtime) -> _Pair:
        """The standard error is infinite for an effect that has no overlap."""

def find_unidentified_effects(
    overlap_models: list[OverlapModel], features: Features, runtime: Runtime
) -> Array:
    """By row and treatment, given the treatment's overlap model and then any instrument's."""

def compute_disagreement(members: FloatArray, mixed: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted mean squared distance from ``mixed`` of the rows of ``members``."""

def expand_stacking_losses(
    folds: Sequence[tuple[FloatArray, Target, FloatArray]], weights: FloatArray, runtime: Runtime
) -> list[tuple[float, float, FloatArray, FloatArray]]:
    """Return each fold's total loss and dispersion, and the gradient and Hessian of its loss.

    A fold has scores by row, output and learner, a target, and row weights.
    """

def derive_calendar_columns(
    calendar_features: Sequence[CalendarFeature], features: Features
) -> FloatArray: ...
def evaluate_spline_basis(features: Features, columns: list[int], knots: FloatArray) -> FloatArray:
    """Two rows for each column, and a column for each row of ``features``."""

def predict_curves(
    forest: Forest, query: Query, runtime: Runtime, curve: str, times: FloatArray, std_errors: bool
) -> FloatArray:
    """Return the curves or, with ``std_errors``, their standard errors."""

def compute_concordance(
    target: SurvivalTarget,
    risks: FloatArray,
    weights: FloatArray | None,
    ipcw_horizon: float | None,
) -> float: ...
def compute_brier_scores(
    forest: Forest,
    query: Query,
    target: SurvivalTarget,
    weights: FloatArray | None,
    horizon: float,
    runtime: Runtime,
) -> tuple[float, float]:
    """Return the integrated Brier scores of the forest and of the Kaplan-Meier curve."""

def compute_martingale_residuals(
    target: SurvivalTarget, weights: FloatArray | None
) -> FloatArray: ...
def compute_pseudo_outcomes(
    forest: Forest,
    features: Features,
    target: SurvivalTarget,
    outcome: str,
    horizon: float,
    runtime: Runtime,
) -> _Pair:
    """Also returns each row's probability of outliving the follow-up of similar rows."""

def fit_isolation_forest(
    data: TrainingSet, params: IsolationParams, runtime: Runtime
) -> Forest: ...
def compute_anomaly_scores(forest: Forest, query: Query, runtime: Runtime) -> FloatArray: ...
def list_isolation_samples(forest: Forest) -> list[Array]: ...
def draw_isolation_features(seed: int, tree: int, feature_count: int, count: int) -> Array: ...
def serialize(file: _File, runtime: Runtime) -> bytes: ...
def save(file: _File, path: str, runtime: Runtime) -> None: ...
def deserialize(bytes: bytes, runtime: Runtime) -> tuple[int, _File]:
    """Also returns the format version."""

def balance_class_weights(labels: Array, class_count: int, weights: FloatArray) -> FloatArray: ...
def count_max_features(max_features: CountOrFraction | str, feature_count: int) -> int: ...
def read_monotonic_directions(
    directions: list[float], feature_count: int, unordered_columns: list[tuple[int, str]]
) -> list[int]: ...
def standardize_columns(values: FloatArray, weights: FloatArray) -> _Pair: ...
def derive_tree_seed(forest_seed: int, tree_index: int) -> int: ...
def check_memory(purpose: str, sizes: list[int]) -> None: ...
def check_weights(weights: FloatArray) -> None: ...
def find_duplicate_rows(
    features: Features, targets: FloatArray, weights: FloatArray | None, runtime: Runtime
) -> Array | None: ...
def find_outlier_bounds(values: FloatArray) -> tuple[float, float] | None: ...
def compute_impurity_importance(trees: _Trees) -> _Pair: ...
def compute_heterogeneity_importance(forest: Forest, runtime: Runtime) -> _Pair: ...
def compute_corrected_importance(
    forest: Forest,
    evaluation_set: EvaluationSet,
    feature_groups: list[int | None],
    runtime: Runtime,
) -> _Pair: ...
def compute_permutation_importance(
    forest: Forest,
    evaluation_set: EvaluationSet,
    feature_groups: list[int | None],
    repeats: int,
    seed: int,
    runtime: Runtime,
) -> _Pair: ...
def compute_pinball_importance(
    forest: Forest,
    quantiles: list[float],
    evaluation_set: EvaluationSet,
    feature_groups: list[int | None],
    repeats: int,
    seed: int,
    runtime: Runtime,
) -> _Pair: ...
def compute_recursive_dependence(
    forest: Forest, features: list[int], points: FloatArray, runtime: Runtime
) -> FloatArray: ...
def compute_permutation_shifts(
    trees: _Trees,
    query: Query,
    feature_groups: list[int | None],
    donors: Array,
    runtime: Runtime,
) -> FloatArray: ...
def compute_shap_values(
    trees: _Trees, features: Features, runtime: Runtime, groups: list[int] | None = None
) -> _Pair: ...
def predict_staged(
    forest: Forest,
    evaluation_set: EvaluationSet,
    vote_powers: list[float],
    tree_weights: list[float],
    callback: Callable[[FloatArray], None] | None,
    runtime: Runtime,
) -> _Pair: ...
def build_node_table(
    forest: Forest, tree: int
) -> tuple[Array, Array, FloatArray, Array, FloatArray, FloatArray, FloatArray]: ...
def compute_node_statistics(
    forest: Forest, features: Features, target: Target, runtime: Runtime
) -> tuple[Array, FloatArray, FloatArray]: ...
def compute_class_impurities(probabilities: FloatArray, criterion: str) -> FloatArray: ...
def solve_qini_path(
    matrices: Sequence[FloatArray], weights: FloatArray, runtime: Runtime
) -> tuple[list[Array], list[FloatArray]]: ...
def compute_pruning_alphas(parents: list[int], gains: list[float]) -> FloatArray: ...
