"""The typed values that Python passes to the core.

`input.rs`, `target.rs` and `training.rs` in `rust/py/src` read them by field name. The types of the
same names in the crate document each field.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypedDict

import numpy as np
from scipy import sparse

from weald._utils.typing import Array, FloatArray


class Features(NamedTuple):
    """An encoded table: adjacent float matrices, or one CSR matrix."""

    n_rows: int
    blocks: list[Array]
    #: The CSR ``indptr``, ``indices`` and ``data``, and the number of columns.
    sparse: tuple[Array, Array, Array, int] | None = None

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """Wrap a CSR matrix that is in canonical form."""
        parts = (matrix.indptr, np.uintp), (matrix.indices, np.uint32), (matrix.data, np.float64)
        starts, columns, values = (np.require(array, dtype, ["C", "A"]) for array, dtype in parts)
        return cls(matrix.shape[0], [], (starts, columns, values, matrix.shape[1]))

    def count_columns(self) -> int:
        return self.sparse[3] if self.sparse else sum(block.shape[1] for block in self.blocks)

    def to_matrix(self) -> Any:
        """Return all columns as one array, or as one sparse matrix."""
        if self.sparse is None:
            return np.hstack(self.blocks, dtype=float)
        starts, columns, values, column_count = self.sparse
        return sparse.csr_array((values, columns, starts), (self.n_rows, column_count))

    def to_dense(self) -> FloatArray:
        return self.to_matrix() if self.sparse is None else self.to_matrix().toarray()

    def get_column(self, index: int) -> FloatArray:
        for block in self.blocks:
            if index < block.shape[1]:
                return block[:, index].astype(float)
            index -= block.shape[1]
        return self.to_matrix()[:, [index]].toarray().ravel()

    def append_columns(self, columns: Features | FloatArray) -> Features:
        """The result is sparse if either part is."""
        if not isinstance(columns, Features):
            columns = Features(self.n_rows, [columns])
        if self.sparse is None and columns.sparse is None:
            return Features(self.n_rows, self.blocks + columns.blocks)
        parts = [sparse.csr_array(part.to_matrix()) for part in (self, columns)]
        return self.from_sparse(sparse.hstack(parts, format="csr"))

    def take(self, rows: slice | Array) -> Features:
        if self.sparse is not None:
            return self.from_sparse(self.to_matrix()[rows])
        blocks = [block[rows] for block in self.blocks]
        return Features(len(blocks[0]), blocks)


#: The index of a column of times, its origin, and the part of a time to derive from it.
CalendarFeature = tuple[int, int, str]


class Query(NamedTuple):
    """Rows to predict."""

    features: Features
    out_of_bag: bool = False
    #: Feature indices and a matrix of points. Each row is predicted once for each point, with the
    #: point's values substituted for those features.
    grid: tuple[list[int], FloatArray] | None = None
    #: Whether the rows of an out-of-bag query may have other values than in training.
    has_changes: bool = False


@dataclass(frozen=True)
class RegressionTarget:
    kind: ClassVar[str] = "regression"
    y: FloatArray
    criterion: str = "squared_error"


@dataclass(frozen=True)
class TweedieTarget:
    kind: ClassVar[str] = "tweedie"
    #: A matrix of one column.
    y: FloatArray
    power: float


@dataclass(frozen=True)
class ClassificationTarget:
    kind: ClassVar[str] = "classification"
    #: Class indices, with a column for each output.
    y: Array
    #: The number of classes of each output.
    class_counts: list[int]
    criterion: str = "gini"
    #: Whether the classes get equal total weights within each tree's sample.
    balance_samples: bool = False


@dataclass(frozen=True)
class QuantileTarget:
    kind: ClassVar[str] = "quantile"
    y: FloatArray
    criterion: str
    split_quantiles: list[float]


@dataclass(frozen=True)
class SurvivalTarget:
    kind: ClassVar[str] = "survival"
    #: A column of times, and one of causes, which are numbered from 1. A censored row has 0.
    y: FloatArray

    @property
    def times(self) -> FloatArray:
        return self.y[:, 0]

    @property
    def causes(self) -> Array:
        return self.y[:, 1].astype(np.uint32)


@dataclass(frozen=True)
class LocalLinearTarget:
    kind: ClassVar[str] = "local_linear"
    #: A matrix of one column.
    y: FloatArray
    linear_features: list[int]
    penalty: float


class MomentParams(TypedDict, total=False):
    score: str
    min_eigenvalue: float
    min_samples_arm: int


@dataclass(frozen=True)
class EffectTarget:
    kind: ClassVar[str] = "effect"
    y: FloatArray
    treatments: FloatArray
    instruments: FloatArray | None
    intercept: bool
    moment_params: MomentParams


@dataclass(frozen=True)
class MomentTarget:
    """The linear moment equations E[jacobian @ theta - alpha | X] = 0, by row."""

    kind: ClassVar[str] = "moment"
    alpha: FloatArray
    jacobian: FloatArray
    #: The number of leading parameters in theta that are of interest. The rest are nuisances.
    n_relevant: int
    moment_params: MomentParams


SupervisedTarget = (
    RegressionTarget | ClassificationTarget | QuantileTarget | SurvivalTarget | LocalLinearTarget
)
BoostingTarget = RegressionTarget | TweedieTarget | ClassificationTarget
Target = SupervisedTarget | TweedieTarget | EffectTarget | MomentTarget


class EvaluationSet(NamedTuple):
    """Rows with their true targets, on which trees are evaluated."""

    query: Query
    target: SupervisedTarget
    #: None for an out-of-bag query, whose rows have their training weights.
    weights: FloatArray | None = None


#: ``{"count": n}`` or ``{"fraction": f}``.
CountOrFraction = dict[str, float]


# The core supplies the default of each omitted parameter, and checks all ranges.
class TreeParams(TypedDict, total=False):
    splitter: str
    max_features: CountOrFraction | str
    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_balance: float
    min_impurity_decrease: float
    ccp_alpha: float
    monotonic_cst: list[int]
    float32_thresholds: bool


class Honesty(TypedDict):
    fraction: float
    prune: str


class ForestParams(TypedDict, total=False):
    n_estimators: int
    first_tree: int
    bootstrap: bool
    max_samples: CountOrFraction
    weighted_sampling: bool
    group_size: int
    honesty: Honesty | None
    seed: int
    tree: TreeParams


class BoostingParams(TypedDict, total=False):
    learner: str
    cross_validate: bool
    fold_count: int
    max_rounds: int
    learning_rate: float
    l2_regularization: float
    early_stopping_rounds: int
    subsample: float
    seed: int
    tree: TreeParams


class IsolationParams(TypedDict):
    n_estimators: int
    first_tree: int
    max_samples: int
    max_features: int
    bootstrap: bool
    seed: int


class PolicyParams(TypedDict):
    max_depth: int
    min_samples_leaf: int
    max_bins: int | None
