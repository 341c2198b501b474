"""The strength of pairwise interactions, by Friedman and Popescu's H statistic."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from weald._base.estimator import get_fitted_model
from weald._base.fitted_state import FittedState
from weald._data.targets import normalize_weights, read_weights
from weald._inspection.dependence import find_leading_features, predict_grid
from weald._inspection.outputs import select_outputs
from weald._utils.plotting import PlotAxes, create_row_axes
from weald._utils.results import Result
from weald._utils.typing import FloatArray
from weald._utils.validation import check_integer


class Interactions(Result):
    """The interaction of each pair of features, from the strongest to the weakest.

    It is the pair's partial dependence minus that of each feature, all centered. The squares are
    averaged over any classes or outputs.
    """

    #: The labels of the two features in each pair.
    pairs: list[tuple[Any, Any]]
    #: The interaction's root mean square over the rows, in the units of the prediction.
    strength: FloatArray
    #: Friedman's H²: the interaction's variance as a fraction of that of the pair's partial
    #: dependence. It can be high for two features that have almost no effect.
    h_squared: FloatArray

    def plot(self, ax: PlotAxes | None = None, top: int = 15) -> PlotAxes:
        """Plot the strengths of the ``top`` pairs."""
        pairs = self.pairs[: check_integer("top", top)]
        ax = create_row_axes(ax, [f"{first} × {second}" for first, second in pairs], spacing=0.25)
        ax.barh(np.arange(len(pairs)), self.strength[: len(pairs)])
        ax.set_xlabel("Interaction strength, in units of the prediction")
        return ax

    def _get_columns(self) -> dict[str, Any]:
        first, second = map(list, zip(*self.pairs, strict=True))
        columns = {"strength": self.strength, "h_squared": self.h_squared}
        return {"first": first, "second": second} | columns


def compute_interactions(
    model: Any,
    X: Any,
    features: Any = None,
    *,
    top: int = 8,
    max_rows: int = 300,
    output: Any = None,
    sample_weight: Any = None,
) -> Interactions:
    """Measure how far the partial dependence on each pair of features is from being additive.

    Parameters
    ----------
    model : estimator
        Any fitted weald estimator. A classifier's interactions are those of its probabilities.
    X : array, table or sparse matrix
        The rows to average over, whose values are also the points of evaluation.
    features : list of labels or indices, optional
        The features whose pairs are measured. The default is the ``top`` features.
    top : int
        The number of features to take, in the order of ``feature_importances_``.
    max_rows : int
        The size of a fixed random sample of the rows. The time grows with its square.
    output : optional
        The label or index of the only class, arm or output to measure.
    sample_weight : array-like, optional
        The weight of each row in the averages.
    """
    model, state = get_fitted_model(model, FittedState, "compute_interactions", "a tree or forest")
    table = model._encode_features(state, X)
    max_rows = check_integer("max_rows", max_rows, minimum=2)
    if table.n_rows == 0:
        raise ValueError("X has no rows to average over")
    weights = normalize_weights(read_weights(sample_weight, table.n_rows), table.n_rows)
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights))[:max_rows])
    table, weights = table.take(rows), weights[rows] / weights[rows].sum()
    selected = select_outputs(state.get_output_labels(), output, is_classifier(model))
    if len(indices := find_leading_features(model, state, features, top)) < 2:
        raise ValueError(f"interactions need at least two features, not {len(indices)}")
    pairs = list(combinations(indices, 2))
    with model._create_runtime("Predicting") as runtime:

        def compute_dependence(*group: int) -> FloatArray:
            """Return the centered partial dependence at each row's values, by output."""
            values = np.column_stack([table.get_column(index) for index in group])
            points, inverse = np.unique(values, axis=0, return_inverse=True)
            batches = predict_grid(state, table, list(group), points, runtime)
            average = sum(np.einsum("n,npo->po", weights[rows], batch) for rows, batch in batches)
            dependence = np.asarray(average)[inverse][:, selected]
            # Subtracting one of the values first makes a constant exactly 0.
            dependence = dependence - dependence[0]
            return dependence - weights @ dependence

        def compute_rms(values: FloatArray) -> float:
            scaled = values * np.sqrt(weights / values.shape[1])[:, None]
            return float(np.hypot.reduce(scaled, axis=None))

        single = {index: compute_dependence(index) for index in indices}
        strengths, totals = np.zeros((2, len(pairs)))
        for index, (first, second) in enumerate(pairs):
            joint = compute_dependence(first, second)
            strengths[index] = compute_rms(joint - single[first] - single[second])
            totals[index] = compute_rms(joint)
    h_squared = np.divide(strengths, totals, np.zeros(len(pairs)), where=totals > 0) ** 2
    order, labels = np.argsort(-strengths, kind="stable"), state.schema.get_feature_labels()
    names = [(labels[pairs[index][0]], labels[pairs[index][1]]) for index in order]
    return Interactions(names, strengths[order], h_squared[order])
