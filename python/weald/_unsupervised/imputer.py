"""missForest as a transformer."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from weald import _core
from weald._base.estimator import Estimator, define_estimator, define_fitted_attribute
from weald._base.fitted_state import freeze_arrays
from weald._base.params import MaxFeatures
from weald._data.schema import ColumnMetadata, Schema
from weald._data.tables import InputTable, collect_arrow_stream, format_names
from weald._data.training import TrainingSet
from weald._unsupervised.chain import ImputationChain, impute_rows
from weald._unsupervised.column_model import ColumnModel
from weald._unsupervised.matching import draw_values
from weald._unsupervised.writing import write_imputed_table
from weald._utils import validation
from weald._utils.records import define_record, serializable
from weald._utils.results import Result
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user


@serializable
class ImputationErrors(Result):
    """The error with which each column's observed values are imputed, out of bag, when hidden."""

    #: The label of each column.
    names: list[Any]
    #: The number of missing values in each column.
    n_missing: Array
    #: "error rate" for categories and booleans, and otherwise "RMSE". Times are in seconds.
    metric: list[str]
    #: The out-of-bag error, or NaN for a column that has no forest.
    error: FloatArray
    #: The error of the column's mean, or of its most frequent category.
    baseline_error: FloatArray

    def _get_columns(self) -> dict[str, Any]:
        return {"column": self.names} | {k: v for k, v in vars(self).items() if k != "names"}


@define_record
class ImputerState:
    """No one forest predicts from all of the columns, so the schema is stored here in parts."""

    columns: ColumnMetadata
    #: The fields of each `_core.ColumnEncoding`, by column index.
    encodings: dict[int, Any]
    #: One for each column, in the order in which they are applied.
    models: list[ColumnModel]
    round_count: int
    errors: ImputationErrors

    def __post_init__(self) -> None:
        freeze_arrays(self)
        if sorted(model.index for model in self.models) != list(range(self.schema.n_features)):
            raise ValueError("ImputerState.models must have one model for each column")

    @cached_property
    def schema(self) -> Schema:
        encodings = {i: _core.ColumnEncoding(*fields) for i, fields in self.encodings.items()}
        return Schema.from_core(_core.Schema(len(self.models), None, encodings), self.columns)


@define_estimator
class ForestImputer(OneToOneFeatureMixin, TransformerMixin, Estimator[ImputerState]):
    """Impute missing numbers, categories and times by missForest (Stekhoven and Bühlmann, 2012).

    Missing values start at their column's median or most frequent category. In each round, a random
    forest predicts each incomplete column from the current values of the others.
    """

    n_estimators: int = 100
    max_iter: int = 10
    min_improvement: float = 0.01
    max_categories: int = 500
    skip_complete: bool = False
    max_depth: int | None = None
    min_samples_leaf: int | float = 1
    max_features: MaxFeatures = 1 / 3
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = -1
    progress: bool | Literal["auto"] = "auto"

    _state_class: ClassVar[type] = ImputerState
    _parameter_text: ClassVar[str] = """
n_estimators
    The number of trees in each column's forest.
max_iter
    The maximum number of rounds.
min_improvement
    The rounds stop once one lowers the forests' out-of-bag error by less than this. Each forest's
    error is divided by that of a constant, and the results are averaged.
max_categories
    The number of a column's most frequent categories that its forest can predict. A category that
    occurs once is never among them. As a feature, the column keeps all of its categories.
skip_complete
    Whether to fit no forest for a column that is complete in ``fit``. That saves time and memory,
    but `transform` then fills the column with its median or most frequent category.
"""

    oob_errors_ = define_fitted_attribute(
        "errors", ImputationErrors, "The out-of-bag error of each column."
    )
    n_iter_ = define_fitted_attribute("round_count", int, "The number of rounds that ran.")

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, clusters: Any = None
    ) -> Self:
        """Fit a forest for each column, and keep those of the last round.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
            The rows. None, NaN, NaT and null values are missing.
        y : optional
            Not used. Pipelines pass it.
        sample_weight : array-like of shape (n_samples,), optional
            The weights of the rows in every forest. A weight of 0 drops the row.
        clusters : array-like of shape (n_samples,), optional
            Rows with the same label are sampled, and held out, together.
        """
        skips_complete = validation.check_bool("skip_complete", self.skip_complete)
        table, schema, data = self._read_training_rows(X, sample_weight, clusters)
        rng = np.random.default_rng(validation.draw_seed(self.random_state))
        with self._create_runtime("Fitting") as runtime:
            chain = ImputationChain(table, schema, data, vars(self), rng, runtime)
            round_count = chain.iterate()
            for index in () if skips_complete else np.flatnonzero(chain.missing_counts == 0):
                chain.update_column(int(index))
            pairs = [chain.measure_errors(i, round_count) for i in range(schema.n_features)]
        _warn_of_empty_columns(chain)
        metrics = ["RMSE" if model.classes is None else "error rate" for model in chain.models]
        names = schema.get_feature_labels()
        errors = ImputationErrors(names, chain.missing_counts, metrics, *np.array(pairs).T.copy())
        encodings = {index: each.core.get_fields() for index, each in schema.encodings.items()}
        models = [chain.models[index] for index in chain.list_columns()]
        self._state = ImputerState(schema.to_core()[1], encodings, models, round_count, errors)
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` in which the fitted forests have imputed the missing values.

        The result is the same kind of table, with the same dtypes and index. It has the columns of
        ``fit``, in their order. Each row's values do not depend on the other rows.
        """
        state, X = self._get_state(), _read_dense_table(X)
        matrix = state.schema.encode(X, type(self).__name__).to_matrix()
        was_missing = np.isnan(matrix)
        with self._create_runtime("Imputing") as runtime:
            impute_rows(matrix, state.models, state.round_count, runtime)
        return write_imputed_table(InputTable(X), state.schema, state.models, was_missing, matrix)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit the forests, and return `transform` of the same rows."""
        X = collect_arrow_stream(X)
        return self.fit(X, y, **fit_params).transform(X)

    def draw_imputations(
        self,
        X: Any,
        n_imputations: int = 5,
        *,
        n_donors: int = 5,
        sample_weight: Any = None,
        clusters: Any = None,
    ) -> list[Any]:
        """Return several random completions of ``X``, for multiple imputation.

        Each comes from its own run of the rounds on ``X``, so this neither needs nor changes a fit.
        A category is drawn from its predicted probabilities. Any other value is drawn by predictive
        mean matching: it is copied from one of the ``n_donors`` observed rows whose out-of-bag
        predictions are nearest to the row's own prediction.
        """
        count = validation.check_integer("n_imputations", n_imputations)
        donor_count = validation.check_integer("n_donors", n_donors)
        table, schema, data = self._read_training_rows(X, sample_weight, clusters)
        results = []
        with self._create_runtime("Imputing") as runtime:
            for rng in np.random.default_rng(validation.draw_seed(self.random_state)).spawn(count):
                choose_values = partial(draw_values, rng, donor_count)
                chain = ImputationChain(
                    table, schema, data, vars(self), rng, runtime, choose_values
                )
                chain.iterate()
                results.append(
                    write_imputed_table(table, schema, chain.models, chain.is_missing, chain.matrix)
                )
        _warn_of_empty_columns(chain)
        return results

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of `transform`, which are those of ``fit``."""
        return super().get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _describe(self) -> list[str]:
        state = self._get_state()
        return [f"Rounds: {state.round_count}", *repr(state.errors).splitlines()]

    def _read_training_rows(
        self, X: Any, sample_weight: Any, clusters: Any
    ) -> tuple[InputTable, Schema, TrainingSet]:
        X = _read_dense_table(X)
        schema, data = TrainingSet.read(X, self.categorical_features, sample_weight, clusters)
        return InputTable(X), schema, data


def _read_dense_table(X: Any) -> Any:
    if sparse.issparse(X):
        raise TypeError("ForestImputer does not support a sparse X; pass X.toarray()")
    if isinstance(X, Mapping):
        raise TypeError(
            "ForestImputer does not support a dict; pass a data frame or a list of dicts"
        )
    return collect_arrow_stream(X)


def _warn_of_empty_columns(chain: ImputationChain) -> None:
    names = chain.schema.get_feature_labels()
    if empty := [names[model.index] for model in chain.models if np.isnan(model.initial_value)]:
        warn_user(f"these columns have no finite value, and are not imputed: {format_names(empty)}")
