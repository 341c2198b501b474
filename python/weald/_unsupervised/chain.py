"""Chained imputation: predicting each column in turn from the current values of the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weald._base.params import read_forest_params
from weald._data.duplicates import group_duplicate_rows
from weald._data.schema import Schema
from weald._data.tables import InputTable
from weald._data.targets import normalize_weights
from weald._data.training import TrainingSet, train_forest
from weald._ensemble.estimators import RandomForestClassifier, RandomForestRegressor
from weald._unsupervised.column_model import ColumnModel
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

#: Chooses a column's missing values. Its arguments are the column's model, the forest's raw
#: out-of-bag predictions, the column's values and their weights, and a mask of the missing rows.
type ValueChooser = Callable[[ColumnModel, FloatArray, FloatArray, FloatArray, Array], FloatArray]


def choose_predictions(
    model: ColumnModel, raw: FloatArray, _values: FloatArray, _weights: FloatArray, rows: Array
) -> FloatArray:
    return model.decode_raw(raw[rows])


@dataclass
class ImputationChain:
    """The mutable state of one run. ``params`` are those of a `ForestImputer`."""

    table: InputTable
    schema: Schema
    data: TrainingSet
    params: Mapping[str, Any]
    rng: np.random.Generator
    runtime: Runtime
    choose_values: ValueChooser = choose_predictions
    models: list[ColumnModel] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.matrix = np.asfortranarray(self.data.features.to_matrix())
        self.is_missing = np.isnan(self.matrix)
        self.weights = normalize_weights(self.data.weights, len(self.matrix))
        # A column keeps its seed, so that a change in its error is not sampling noise.
        self.seeds = self.rng.integers(2**63, size=self.schema.n_features).tolist()
        max_categories = validation.check_integer("max_categories", self.params["max_categories"])
        for index, values in enumerate(self.matrix.T):
            column, encoding = self.table.get_column(index), self.schema.get_encoding(index)
            weights = self._get_weights(index)
            model = ColumnModel.create(index, column, encoding, values, weights, max_categories)
            values[self.is_missing[:, index]] = model.initial_value
            self.models.append(model)
        self.missing_counts = self.is_missing[self.weights > 0].sum(axis=0)

    def list_columns(self) -> list[int]:
        """Return the columns in the order of their updates: from the fewest missing values."""
        return np.argsort(self.missing_counts, kind="stable").tolist()

    def iterate(self) -> int:
        """Update the incomplete columns until their error stops falling, and count the rounds."""
        max_iter = validation.check_integer("max_iter", self.params["max_iter"])
        tolerance = validation.check_number("min_improvement", self.params["min_improvement"])
        columns = [index for index in self.list_columns() if self.missing_counts[index]]
        previous_error, round_count = np.inf, 0
        while round_count < max_iter:
            round_count += 1
            errors = [error for error in map(self.update_column, columns) if error is not None]
            if len(errors) < 2 or previous_error - np.mean(errors) < tolerance:
                break
            previous_error = float(np.mean(errors))
        return round_count

    def update_column(self, index: int) -> float | None:
        """Fit the column's forest, and replace the column's missing values.

        Returns the out-of-bag error relative to that of a constant, or None if there is no forest.
        """
        model, values, weights = self.models[index], self.matrix[:, index], self._get_weights(index)
        target, training_weights = model.create_target(values, weights)
        if self.schema.n_features == 1 or not training_weights.any():
            return None
        # Every forest has all rows, so columns keep their ranks. A row of weight 0 is out of bag
        # for every tree, so one query both scores the forest and predicts the missing values.
        self.data = self.data._replace(ranks=self.data.ranks.create_successor())
        data = self.data._replace(
            features=model.select_features(self.matrix),
            categories=[(i - (i > index), n) for i, n in self.data.categories if i != index],
            weights=training_weights,
        )
        data = group_duplicate_rows(data, [target.y], self.runtime)
        defaults = RandomForestRegressor() if model.classes is None else RandomForestClassifier()
        params = vars(defaults) | dict(self.params)
        forest_params = read_forest_params(params, self.schema, data, self.seeds[index])
        forest_params["tree"]["float32_thresholds"] = True
        try:
            forest = train_forest(data, target, forest_params, self.runtime)
        except ValueError as error:
            name = self.table.describe_column(index)
            raise ValueError(f"the forest for {name}: {error}") from None
        model = self.models[index] = replace(model, forest=forest)
        raw = model.predict_out_of_bag(self.matrix, self.runtime)
        if (rows := self.is_missing[:, index]).any():
            values[rows] = self.choose_values(model, raw, values, weights, rows)
        oob_error, baseline_error = model.compute_errors(values, model.decode_raw(raw), weights)
        return oob_error / baseline_error if baseline_error > 0 else 0.0

    def measure_errors(self, index: int, round_count: int) -> list[float]:
        """Hide a column, impute it out of bag, and return its error and that of a constant.

        The errors of `update_column` are too low, since the other columns' missing values were
        imputed from this column's true values.
        """
        if (model := self.models[index]).forest is None:
            return [np.nan, np.nan]
        matrix = np.where(self.is_missing, np.nan, self.matrix)
        matrix[:, index] = np.nan
        models = [self.models[each] for each in self.list_columns()]
        impute_rows(matrix, models, round_count, self.runtime, held_out=model)
        return model.compute_errors(
            self.matrix[:, index], matrix[:, index], self._get_weights(index)
        )

    def _get_weights(self, index: int) -> FloatArray:
        """Missing and infinite values cannot be targets, and get a weight of 0."""
        is_usable = np.isfinite(self.matrix[:, index]) & ~self.is_missing[:, index]
        return is_usable * self.weights


def impute_rows(
    matrix: FloatArray,
    models: Sequence[ColumnModel],
    round_count: int,
    runtime: Runtime,
    held_out: ColumnModel | None = None,
) -> None:
    """Replace the NaN values in ``matrix``, applying fitted ``models`` in their order.

    ``held_out`` is a model that predicts every row out of bag. The rows are then the training rows.
    """
    is_missing = np.isnan(matrix)
    is_incomplete = is_missing.any(axis=0)
    models = [model for model in models if is_incomplete[model.index]]
    for model in models:
        matrix[is_missing[:, model.index], model.index] = model.initial_value
    # After one round, only the rows with several missing values can change.
    has_several = is_missing.sum(axis=1) > 1
    for _ in range(round_count):
        for model in models:
            if model is held_out:
                matrix[:, model.index] = model.decode_raw(model.predict_out_of_bag(matrix, runtime))
            elif len(rows := np.flatnonzero(is_missing[:, model.index])):
                matrix[rows, model.index] = model.predict(matrix[rows], runtime)
        is_missing[~has_several] = False
