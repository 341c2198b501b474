"""SHAP values."""

from typing import Any

import numpy as np

from weald._base.classification import ClassEncoding
from weald._base.estimator import get_fitted_model
from weald._base.supervised import SupervisedState
from weald._data.core_inputs import Features
from weald._data.schema import Schema
from weald._inspection import shap_plots
from weald._inspection.outputs import find_output
from weald._utils.plotting import PlotAxes, escape_label
from weald._utils.results import Result
from weald._utils.typing import Array, FloatArray
from weald._utils.validation import check_integer

_MAX_PLOTTED_ROWS = 1000


class ShapValues(Result):
    """The contribution of each feature to each prediction.

    For a classifier, or for several outputs, the arrays have a last axis for ``outputs``.
    """

    #: The SHAP values, by row and feature. A row's values and base value sum to its prediction.
    values: FloatArray
    #: For each row, the mean prediction over the trees' training samples.
    base_values: FloatArray
    #: The label of each feature.
    names: list[Any]
    #: The label of each class or output.
    outputs: list[Any]
    _schema: Schema
    _features: Features

    def plot(self, ax: PlotAxes | None = None, top: int = 15, output: Any = None) -> PlotAxes:
        """Plot the SHAP values of up to 1,000 rows for the ``top`` features.

        Each point is colored by the rank of its feature value, or is grey if that is missing. Of
        an unordered feature, the four categories with the largest total effect are colored, and
        labeled with their mean. ``output`` selects a class or output, and is the last by default.
        """
        (values, _, suffix), rows = self._select_output(output), self._sample_rows()
        features, top = self._features.take(rows), check_integer("top", top)
        ax = shap_plots.plot_beeswarm(ax, self._schema, features, values[rows], top)
        ax.set_xlabel(f"SHAP value{suffix}")
        return ax

    def plot_waterfall(
        self, row: int = 0, ax: PlotAxes | None = None, top: int = 10, output: Any = None
    ) -> PlotAxes:
        """Plot how the features move one prediction from the base value. ``row`` is a position."""
        if check_integer("row", row, minimum=-len(self.values)) >= len(self.values):
            raise ValueError(f"row must be a position among {len(self.values):,} rows, not {row}")
        (values, bases, suffix), top = self._select_output(output), check_integer("top", top)
        features = self._features.take(np.array([row]))
        ax = shap_plots.plot_waterfall(ax, self._schema, features, values[row], bases[row], top)
        ax.set_xlabel(f"Model output{suffix}")
        return ax

    def plot_dependence(
        self, feature: Any, ax: PlotAxes | None = None, color: Any = None, output: Any = None
    ) -> PlotAxes:
        """Plot one feature's SHAP values against its own values, for up to 1,000 rows.

        Unordered categories are sorted by their mean, and only the 60 most frequent are shown.
        ``color`` is a second, ordered feature whose rank colors the points, to show an interaction.
        """
        (values, _, suffix), rows = self._select_output(output), self._sample_rows()
        schema, features = self._schema, self._features.take(rows)
        color_index = None if color is None else schema.find_feature(color)
        if color_index is not None and schema.get_encoding(color_index).is_unordered:
            raise ValueError(f"color must be an ordered feature; plot {color!r} as feature instead")
        index, quantity = schema.find_feature(feature), f"SHAP value{suffix}"
        return shap_plots.plot_dependence(
            ax, schema, features, values[rows], index, color_index, quantity
        )

    def to_explanation(self, output: Any = None) -> Any:
        """Return a ``shap.Explanation``, for the plots of the shap package, which it requires.

        Its ``data`` has encoded values, and its ``display_data`` has categories and dates. Most of
        those plots take one class or output, which ``output`` selects.
        """
        import shap

        values, bases = self.values, self.base_values
        if output is not None:
            values, bases, _ = self._select_output(output)
        data = self._features.to_dense()
        display_data = data.astype(object)
        for index in self._schema.encodings:
            display_data[:, index] = shap_plots.list_labels(self._schema, index, data[:, index])
        return shap.Explanation(
            values,
            bases,
            data,
            display_data,
            feature_names=self._schema.get_feature_names(),
            output_names=list(map(str, self.outputs)) if values.ndim == 3 else None,
        )

    def _select_output(self, output: Any) -> tuple[FloatArray, FloatArray, str]:
        """Return one output's values and base values, and a suffix that names it."""
        index = -1 if output is None else find_output(output, self.outputs)
        suffix = f" for {escape_label(self.outputs[index])}" if len(self.outputs) > 1 else ""
        if self.values.ndim == 2:
            return self.values, self.base_values, suffix
        return self.values[:, :, index], self.base_values[:, index], suffix

    def _sample_rows(self) -> Array:
        return np.sort(np.random.default_rng(0).permutation(len(self.values))[:_MAX_PLOTTED_ROWS])

    def to_frame(self) -> Any:
        """Return ``values`` as a data frame, with a column for each feature and output."""
        import pandas

        pairs = pandas.MultiIndex.from_product([self.names, self.outputs])
        columns = self.names if self.values.ndim == 2 else pairs
        return pandas.DataFrame(self.values.reshape(-1, len(columns)), columns=columns)

    def _get_heading(self) -> str:
        return f"SHAP values of {len(self.values):,} rows"

    def _get_columns(self) -> dict[str, Any]:
        totals = np.abs(np.atleast_3d(self.values)).sum(axis=0).mean(axis=1)
        means = totals / max(len(self.values), 1)
        order = np.argsort(-means, kind="stable")
        return {"feature": [self.names[i] for i in order], "mean |value|": means[order]}


def shap_values(model: Any, X: Any) -> ShapValues:
    """Compute exact path-dependent TreeSHAP values for a regressor or a classifier.

    A feature that is not in a coalition follows both sides of its splits, in proportion to their
    training weight. A classifier's values explain its probabilities, and a `SurvivalForest`'s its
    risk score. An `AutoForestClassifier`'s explain each class's log odds or, for more than two
    classes, logits whose softmax is the probabilities. With a Poisson or Tweedie criterion, an
    `AutoForestRegressor`'s explain the logarithm of the rate.
    """
    requirement = "a regressor or classifier"
    model, state = get_fitted_model(model, SupervisedState, "shap_values", requirement)
    features, schema = model._encode_features(state, X), state.schema
    with model._create_runtime("Explaining") as runtime:
        values, base = state.compute_shap_values(features, runtime)
    base_values = np.tile(base, (features.n_rows, 1))
    if len(base) == 1 and not isinstance(state.encoding, ClassEncoding):
        values, base_values = values[:, :, 0], base_values[:, 0]
    names, outputs = schema.get_feature_labels(), state.get_output_labels()
    # The features are copied, since they may be a view of the caller's array.
    copied = features.take(np.arange(features.n_rows))
    return ShapValues(values, base_values, names, outputs, schema, copied)
