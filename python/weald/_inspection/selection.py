"""Feature selection by comparison with shadow features, as in Boruta (Kursa and Rudnicki, 2010).

Boruta selects a feature that beats the best shadow feature in significantly more than half of the
fits. A noise feature's chance association with y is the same in every fit, so that often selects
noise. Here the fraction of fits that a feature loses is its p-value instead. If X is noise, then X
and its n shuffles are exchangeable, so X beats all of them with a probability of about 1 / (n + 1)
at most, however many features it has.
"""

import os
from typing import Any

import numpy as np

from weald import _core
from weald._base.fitted_state import freeze_arrays
from weald._base.params import read_forest_params
from weald._base.persistence import save_estimator
from weald._data.core_inputs import EvaluationSet, Query
from weald._data.duplicates import group_duplicate_rows
from weald._data.targets import read_target
from weald._data.training import TrainingSet, train_forest
from weald._ensemble.estimators import AveragingForest
from weald._utils import validation
from weald._utils.plotting import PlotAxes, create_row_axes
from weald._utils.records import serializable
from weald._utils.results import Result
from weald._utils.typing import Array, FloatArray


@serializable
class FeatureSelection(Result):
    """Each feature's test against shuffled copies. The printed table is sorted; fields are not."""

    #: The label of each feature.
    names: list[Any]
    #: Each feature's p-value, adjusted for testing all features.
    p_values: FloatArray
    #: Each feature's mean importance over the fits.
    importances: FloatArray
    #: For each fit, the largest importance of a shuffled copy.
    shadow_importances: FloatArray
    #: The largest p-value that is selected.
    alpha: float

    def __post_init__(self) -> None:
        freeze_arrays(self)

    @property
    def support(self) -> Array:
        """Whether each feature is selected."""
        return self.p_values <= self.alpha

    @property
    def selected(self) -> list[Any]:
        """The labels of the selected features, in the order of the columns."""
        return [self.names[index] for index in np.flatnonzero(self.support)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to a file that `weald.load` reads."""
        save_estimator(self, path)

    def plot(self, ax: PlotAxes | None = None, top: int | None = 100) -> PlotAxes:
        """Plot the ``top`` importances, over the range of the best shuffled copy's."""
        top = validation.check_optional_integer("top", top)
        order = np.argsort(-self.importances, kind="stable")[:top]
        ax = create_row_axes(ax, [self.names[index] for index in order])
        shadows = self.shadow_importances.tolist()
        ax.axvspan(min(shadows), max(shadows), color="0.9")
        colors = np.where(self.support[order], "C0", "0.6").tolist()
        ax.barh(range(len(order)), self.importances[order], color=colors)
        ax.set_xlabel("Importance (grey: not selected; band: best shuffled copy)")
        return ax

    def _get_heading(self) -> str:
        return f"{self.support.sum()} of {len(self.names)} features selected at alpha={self.alpha}"

    def _get_columns(self) -> dict[str, Any]:
        order = np.argsort(-self.importances, kind="stable")
        return {
            "feature": [self.names[index] for index in order],
            "importance": self.importances[order],
            "p_value": self.p_values[order],
            "selected": self.support[order],
        }


def select_features(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    clusters: Any = None,
    alpha: float = 0.05,
    n_shuffles: int = 29,
    random_state: Any = None,
) -> FeatureSelection:
    """Select every feature that is more important than shuffled copies of the features are.

    Each fit adds a shuffled copy of every column, and measures the corrected `importance` out of
    bag. A feature's p-value is the fraction of fits in which the best copy is at least as important
    as the feature, with 1 added to both counts.

    Parameters
    ----------
    estimator : estimator
        A random forest or extra-trees estimator whose trees leave rows out. It supplies the
        parameters of each fit, on twice as many columns as ``X`` has, and is not changed.
    X, y, sample_weight
        As in ``fit``.
    clusters : array-like of shape (n_samples,), optional
        Rows with the same label are sampled, held out and shuffled together.
    alpha : float
        The family-wise error rate: the limit on the probability of selecting any noise feature.
    n_shuffles : int
        The number of fits. The smallest p-value is ``1 / (n_shuffles + 1)``.
    random_state : optional
        The seed of the shuffles and of the forests. The default is that of ``estimator``.
    """
    if not isinstance(estimator, AveragingForest):
        expected, actual = "a random forest or extra-trees from weald", type(estimator).__name__
        raise TypeError(f"select_features needs {expected}, not {actual}")
    shuffle_count = validation.check_integer("n_shuffles", n_shuffles)
    if not 1 / (shuffle_count + 1) <= validation.check_number("alpha", alpha) < 1:
        raise ValueError(
            f"alpha must be below 1, and at least 1 / (n_shuffles + 1) = "
            f"{1 / (shuffle_count + 1):.3g}, the smallest p-value, but it is {alpha}"
        )
    schema, data = TrainingSet.read(X, estimator.categorical_features, sample_weight, clusters, y=y)
    _, target, weights = estimator._encode_target(
        read_target(y, data.features.n_rows), data.weights
    )
    seed = validation.draw_seed(estimator.random_state if random_state is None else random_state)
    rng, feature_count = np.random.default_rng(seed), schema.n_features
    importances = np.empty((shuffle_count, 2 * feature_count))
    with estimator._create_runtime("Selecting") as runtime:
        data = group_duplicate_rows(data._replace(weights=weights), [target.y], runtime)
        params = read_forest_params(vars(estimator), schema, data, seed)
        params["tree"]["monotonic_cst"] *= 2
        shadow_categories = [(feature_count + index, count) for index, count in data.categories]
        features, categories = data.features, data.categories + shadow_categories
        for row in importances:
            data = data._replace(
                features=features.append_columns(features.take(_draw_donors(data, rng))),
                categories=categories,
                ranks=data.ranks.create_successor(),
            )
            forest = train_forest(
                data, target, params | {"seed": int(rng.integers(2**63))}, runtime
            )
            if not forest.has_oob_rows():
                raise ValueError("select_features needs out-of-bag rows: set bootstrap=True")
            rows = EvaluationSet(Query(data.features, out_of_bag=True), target)
            groups: list[int | None] = [*range(len(row))]
            row[:] = _core.compute_corrected_importance(forest, rows, groups, runtime)[0]
    originals, shadows = importances[:, :feature_count], importances[:, feature_count:].max(axis=1)
    if not np.isfinite(importances).all():
        raise ValueError("the importances, in squared units of y, overflow float64; rescale y")
    p_values = (1 + np.sum(originals <= shadows[:, None], axis=0)) / (shuffle_count + 1)
    means = originals.mean(axis=0)
    return FeatureSelection(schema.get_feature_labels(), p_values, means, shadows, float(alpha))


def _draw_donors(data: TrainingSet, rng: np.random.Generator) -> Array:
    """Return the row whose features each row's shadows copy.

    All columns move together, which keeps their correlations. Each cluster copies from one other
    cluster, whose rows repeat if it is smaller, which keeps the correlations within clusters.
    """
    donors = np.arange(data.features.n_rows)
    rows = donors.copy() if data.weights is None else np.flatnonzero(data.weights)
    if data.clusters is None:
        donors[rows] = rng.permutation(rows)
        return donors
    clusters = data.clusters[rows]
    sizes = np.unique_counts(clusters).counts
    starts, sources = sizes.cumsum() - sizes, np.repeat(rng.permutation(len(sizes)), sizes)
    offsets = np.arange(len(rows)) - np.repeat(starts, sizes)
    shuffled = rows[np.lexsort((rng.random(len(rows)), clusters))]
    recipients = rows[np.argsort(clusters, kind="stable")]
    donors[recipients] = shuffled[starts[sources] + offsets % sizes[sources]]
    return donors
