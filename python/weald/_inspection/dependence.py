"""Partial dependence and individual conditional expectation (ICE)."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from sklearn.base import is_classifier

from weald import _core
from weald._base.estimator import Estimator, get_fitted_model
from weald._base.fitted_state import FittedState
from weald._data.core_inputs import Features, Query
from weald._data.schema import Schema
from weald._data.tables import collect_arrow_stream
from weald._data.targets import normalize_weights, read_weights
from weald._ensemble.estimators import AveragingForest
from weald._inspection.dependence_plots import (
    create_panels,
    plot_categories,
    plot_curves,
    plot_heatmap,
    sample_curves,
    share_value_limits,
)
from weald._inspection.grid import GridAxis, build_grid_axis
from weald._inspection.outputs import select_outputs
from weald._tree.estimators import BaseDecisionTree
from weald._utils import validation
from weald._utils.plotting import PlotAxes
from weald._utils.results import Result
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

#: The maximum number of predictions in one batch of rows.
_MAX_BATCH_VALUES = 1 << 22


class PartialDependence(Result):
    """Predictions with one or two features set to each point of a grid.

    The arrays have an axis for each feature, and a last axis if there are several ``outputs``.
    They are in the order of ``grid``. Plots, and the table of one feature, sort a default grid of
    unordered categories by effect.
    """

    #: The mean prediction over the rows.
    average: FloatArray
    #: Each row's predictions, with rows as the first axis. It is None unless ``ice=True``.
    individual: FloatArray | None
    #: The label of each class, output or quantile.
    outputs: list[Any]
    _axes: list[GridAxis]
    _quantity: str

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        return [axis.name for axis in self._axes]

    @property
    def grid(self) -> Any:
        """The values that the feature was set to. For two features, it is a pair of arrays."""
        return self._axes[0].grid if len(self._axes) == 1 else tuple(a.grid for a in self._axes)

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Plot the average, a sample of any ICE curves, and a rug of the feature's values."""
        if len(self._axes) == 2:
            if len(self.outputs) > 1:
                raise ValueError("a plot of two features shows one output: choose it with output=")
            return plot_heatmap(ax, self._axes, self.average, self._quantity)
        (axis,), average = self._axes, self.average.reshape(len(self.average), len(self.outputs))
        curves = np.empty(0) if self.individual is None else self.individual
        curves = sample_curves(curves.reshape(-1, *average.shape))
        plot = plot_categories if axis.is_categorical else plot_curves
        return plot(ax, axis, average, curves, self.outputs, self._quantity)

    def _get_heading(self) -> str:
        return self._quantity

    def _get_columns(self) -> dict[str, Any]:
        grids = np.meshgrid(*(axis.grid for axis in self._axes), indexing="ij")
        columns = {name: grid.ravel() for name, grid in zip(self.features, grids, strict=True)}
        names = ["average"] if len(self.outputs) == 1 else [f"average: {o}" for o in self.outputs]
        names = [name + "_" * (name in columns) for name in names]
        average = self.average.reshape(-1, len(names))
        columns |= zip(names, average.T, strict=True)
        order = self._axes[0].sort_points(average) if len(self._axes) == 1 else slice(None)
        return {name: column[order] for name, column in columns.items()}


def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    ice: bool = False,
    center: bool = False,
    grid: Any = None,
    grid_resolution: int | None = None,
    output: Any = None,
    quantiles: Any = None,
    sample_weight: Any = None,
    method: Literal["brute", "recursion"] = "brute",
) -> PartialDependence:
    """Predict the rows of ``X`` with a feature set to each value of a grid, and average them.

    Parameters
    ----------
    model : estimator
        Any fitted weald estimator. A classifier gives probabilities, and a causal forest effects.
    X : array, table or sparse matrix
        The rows to average over.
    features : label or index, or a list of two
        The features to vary.
    ice : bool
        Whether to return each row's curve too, as ``individual``.
    center : bool
        Whether to subtract from each curve its value for the first grid point.
    grid : array-like, or a pair of them for two features, optional
        The values to set. The default is all categories, or the distinct values in ``X`` if there
        are at most ``grid_resolution``. Otherwise it has evenly spaced quantiles of those values,
        from the minimum to the maximum.
    grid_resolution : int, optional
        The maximum size of a default grid. It is 100 by default, or 30 for each of two features.
    output : optional
        The label or index of the only class, arm or output to return. For two classes, the default
        is the second.
    quantiles : number or list, optional
        For a `QuantileForest`, the quantiles to predict. The default is the median.
    sample_weight : array-like, optional
        The weight of each row in the average.
    method : {"brute", "recursion"}
        "brute" averages the predictions for the rows of ``X``. "recursion" uses ``X`` only for the
        grid: each split on another feature averages its children by their training weights. It
        needs a decision tree, a random forest or extra-trees, and supports neither ``ice`` nor
        ``sample_weight``. The two differ if features are correlated.
    """
    model, state = get_fitted_model(model, FittedState, "partial_dependence", "a tree or forest")
    table = model._encode_features(state, X)
    indices = _read_features(features, state.schema)
    is_recursive = validation.check_choice("method", method, ("brute", "recursion")) == "recursion"
    if is_recursive:
        _check_recursion(model, ice, sample_weight)
    if table.n_rows == 0:
        raise ValueError("X has no rows to average over")
    if grid_resolution is None:
        grid_resolution = 100 if len(indices) == 1 else 30
    resolution = validation.check_integer("grid_resolution", grid_resolution, minimum=2)
    grids = [grid] * len(indices) if len(indices) == 1 or grid is None else list(grid)
    if len(grids) != len(indices):
        raise ValueError("grid must be a pair of arrays, one for each feature")
    axes = [
        build_grid_axis(state.schema, table, index, user_grid, resolution)
        for index, user_grid in zip(indices, grids, strict=True)
    ]
    points = np.stack(np.meshgrid(*(axis.encoded for axis in axes), indexing="ij"), axis=-1)
    shape, points = points.shape[:-1], points.reshape(-1, len(axes))

    labels = state.get_output_labels()
    quantity = "Effect" if isinstance(state.predictor, _core.EffectModel) else "Prediction"
    if quantiles is not None:
        if not state.has_quantiles():
            raise TypeError(f"quantiles= needs a QuantileForest, not {type(model).__name__}")
        quantiles, quantity = validation.check_quantiles("quantiles", quantiles), "Quantile"
        labels = quantiles if len(labels) == 1 else [f"{y}, {q}" for y in labels for q in quantiles]
    if is_classifier(model):
        quantity = "Probability"
    selected = select_outputs(labels, output, is_classifier(model))
    outputs = labels[selected]
    weights = normalize_weights(read_weights(sample_weight, table.n_rows), table.n_rows)

    average = np.zeros((len(points), len(outputs)))
    individual = np.empty((table.n_rows, *average.shape)) if ice else None
    with model._create_runtime("Predicting") as runtime:
        batches = predict_grid(state, table, indices, points, runtime, quantiles)
        if is_recursive:
            # The result is already an average, so it acts as one row that has all the weight.
            result = _core.compute_recursive_dependence(state.forest, indices, points, runtime)
            batches, weights = iter([(slice(None), result[None])]), np.ones(1)
        for rows, batch in batches:
            values = batch[:, :, selected]
            values = values - values[:, :1] if center else values
            average += np.einsum("n,npo->po", weights[rows] / weights.sum(), values)
            if individual is not None:
                individual[rows] = values
    if len(outputs) > 1:
        shape += (len(outputs),)
    elif outputs[0] not in ("prediction", "estimate"):
        quantity += f": {outputs[0]}"
    if center:
        quantity += ", from the first point"
    curves = None if individual is None else individual.reshape(-1, *shape)
    return PartialDependence(average.reshape(shape), curves, outputs, axes, quantity)


def plot_partial_dependence(
    model: Any, X: Any, features: Any = None, *, top: int = 6, **options: Any
) -> Array:
    """Plot the partial dependence on several features in a new figure, and return its axes.

    Parameters
    ----------
    model : estimator
        Any fitted weald estimator.
    X : array, table or sparse matrix
        The rows to average over.
    features : list of labels or indices, optional
        The features to plot, one in each panel. The default is the ``top`` features.
    top : int
        The number of features to take, in the order of ``feature_importances_``.
    **options
        Further arguments of `partial_dependence`, such as ``ice`` and ``output``.
    """
    model, state = get_fitted_model(
        model, FittedState, "plot_partial_dependence", "a tree or forest"
    )
    # A label takes precedence over an index, so an index could select the wrong column.
    X, labels = collect_arrow_stream(X), state.schema.names or range(state.schema.n_features)
    indices = find_leading_features(model, state, features, top)
    results = [partial_dependence(model, X, [labels[index]], **options) for index in indices]
    grid_axes = [result._axes[0] for result in results]
    panels = create_panels(grid_axes)
    for result, panel in zip(results, panels, strict=True):
        result.plot(panel)
    share_value_limits(panels, grid_axes)
    return panels


def predict_grid(
    state: FittedState,
    table: Features,
    indices: list[int],
    points: FloatArray,
    runtime: Runtime,
    quantiles: list[float] | None = None,
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield batches of rows, with their predictions by row, grid point and output."""
    output_count = len(state.get_output_labels()) * (len(quantiles) if quantiles else 1)
    batch_size = max(_MAX_BATCH_VALUES // len(points) // output_count, 1)
    for start in range(0, table.n_rows, batch_size):
        rows = slice(start, start + batch_size)
        query = Query(table.take(rows), grid=(indices, points))
        if quantiles is None:
            values = state.predictor.predict(query, runtime)
        else:
            values = state.forest.predict_quantiles(query, runtime, quantiles)
        yield rows, values.reshape(-1, len(points), output_count)


def find_leading_features(
    model: Estimator[Any], state: FittedState, features: Any, top: int
) -> list[int]:
    """Return the indices of ``features`` or, if it is None, of the ``top`` most important."""
    top = validation.check_integer("top", top)
    if features is None:
        with model._create_runtime("Measuring") as runtime:
            importances = state.compute_impurity_importance(runtime)[0]
        return np.argsort(-importances, kind="stable")[:top].tolist()
    if not (indices := list(dict.fromkeys(_find_features(features, state.schema)))):
        raise ValueError("features is empty")
    return indices


def _check_recursion(model: Any, ice: bool, sample_weight: Any) -> None:
    if not isinstance(model, BaseDecisionTree | AveragingForest):
        raise TypeError(
            'method="recursion" needs a decision tree, a random forest or extra-trees, not '
            f"{type(model).__name__}"
        )
    if ice or sample_weight is not None:
        raise ValueError('method="recursion" predicts no rows, so it takes no ice or sample_weight')


def _find_features(features: Any, schema: Schema) -> list[int]:
    # A tuple can be one column's label, as in a pandas MultiIndex.
    if np.isscalar(features) or (isinstance(features, tuple) and features in (schema.names or ())):
        features = [features]
    return [schema.find_feature(feature) for feature in features]


def _read_features(features: Any, schema: Schema) -> list[int]:
    indices = _find_features(features, schema)
    if len(indices) not in (1, 2) or len(set(indices)) < len(indices):
        raise ValueError("features must be one feature, or two different ones")
    return indices
