"""Feature importance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from weald._base.estimator import get_fitted_model
from weald._base.fitted_state import FittedState
from weald._base.importance import ImportanceRequest
from weald._base.supervised import SupervisedState, read_evaluation_set
from weald._data.row_order import check_index_order
from weald._data.schema import Schema
from weald._utils import validation
from weald._utils.plotting import PlotAxes, create_row_axes
from weald._utils.results import Result
from weald._utils.typing import FloatArray


class Importance(Result):
    """The importance of each feature or group. The printed table is sorted; the fields are not."""

    #: The label of each feature or group.
    names: list[Any]
    #: The importance of each feature or group.
    values: FloatArray
    #: The standard error of the mean over the trees, which decreases with more trees but not with
    #: more rows. For an AutoForest's permutation importance, it is that of the mean over the rows.
    #: For a survival forest's, it is that of the mean over the repeats, or NaN if there is one.
    std_error: FloatArray
    #: A description of what ``values`` measures.
    unit: str

    def plot(self, ax: PlotAxes | None = None, top: int | None = 100) -> PlotAxes:
        """Plot the ``top`` values, with error bars of two standard errors on each side."""
        top = validation.check_optional_integer("top", top)
        order = np.argsort(-self.values, kind="stable")[:top]
        ax = create_row_axes(ax, [self.names[i] for i in order])
        margins = 2 * np.nan_to_num(self.std_error[order])
        ax.barh(range(len(order)), self.values[order], xerr=margins, ecolor="0.2")
        ax.set_xlabel(self.unit)
        return ax

    def _get_heading(self) -> str:
        return self.unit

    def _get_columns(self) -> dict[str, Any]:
        order = np.argsort(-self.values, kind="stable")
        return {
            "feature": [self.names[i] for i in order],
            "importance": self.values[order],
            "std_error": self.std_error[order],
        }


def importance(
    model: Any,
    X: Any = None,
    y: Any = None,
    method: str | None = None,
    *,
    held_out: bool = False,
    sample_weight: Any = None,
    exposure: Any = None,
    groups: Any = None,
    n_repeats: int = 1,
    random_state: Any = None,
    quantiles: Any = None,
) -> Importance:
    """Measure each feature's importance, as a mean over the trees.

    Parameters
    ----------
    model : estimator
        A fitted tree or forest.
    X, y
        The training rows. Each tree is evaluated on its out-of-bag rows.
    method : {"corrected", "permutation", "impurity"}, optional
        The default is "corrected", or "permutation" for a `QuantileForest` or if ``n_repeats`` is
        not 1.

        "corrected" is the decrease in squared error, or in Gini impurity, that a tree's splits
        achieve on rows that it was not trained on. It is about 0 for an uninformative feature.

        "permutation" is the increase in a tree's squared error, or error rate, when the feature is
        permuted. It overrates correlated features, especially if a class is rare.

        "impurity" is ``feature_importances_``. It needs no rows and supports every model that has
        a target, but it is biased towards features that have many distinct values.

        For an AutoForest, "permutation" evaluates the whole ensemble, by its squared error or Brier
        score, and "corrected" evaluates the unboosted forest that has the highest weight. Both
        clip outlying targets, as the fit does.

        For a `SurvivalForest`, "corrected" is the decrease in deviance, to first order, and
        "permutation" is the decrease in the concordance of the whole forest. Its ``y`` must hold
        the events too, for example as a pair ``(time, event)``.

        A `QuantileForest` has no "corrected" importance. Its "permutation" importance is the
        increase in a tree's pinball loss, so it also detects features that change only the spread.
    held_out : bool
        Whether ``X`` and ``y`` are held-out rows. If so, each tree is evaluated on all of them.
    sample_weight : array-like, optional
        The weights of held-out rows.
    exposure : array-like, optional
        The exposure of held-out rows, for an AutoForest that was fitted with one.
    groups : dict or list of lists of features, optional
        Groups of features that are measured together. A dict's keys name the groups. "impurity"
        does not support groups.
    n_repeats : int
        For "permutation", the number of permutations for each tree.
    random_state : optional
        For "permutation", the seed of the permutations. The default is the model's seed.
    quantiles : number or list, optional
        For the "permutation" importance of a `QuantileForest`, the quantiles whose pinball losses
        are averaged. The default is 0.1, 0.2, and so on to 0.9.
    """
    model, state = get_fitted_model(model, FittedState, "importance", "a tree or forest")
    methods = state.list_importance_methods()
    if method is None:
        method = "corrected" if n_repeats == 1 and not state.has_quantiles() else "permutation"
    method = validation.check_choice("method", method, ("corrected", "permutation", "impurity"))
    if quantiles is not None and not (state.has_quantiles() and method == "permutation"):
        raise ValueError('quantiles is for a QuantileForest with method="permutation"')
    if exposure is not None:
        if not (held_out and state.has_exposure()):
            raise ValueError("exposure is for held_out=True and a model that was fitted with it")
        check_index_order(X, exposure=exposure)
    if method != "permutation" and n_repeats != 1:
        raise ValueError('n_repeats is for method="permutation"')
    if method == "impurity" and groups is not None:
        raise ValueError('groups is for method="corrected" or "permutation"')
    names, feature_groups = _read_groups(groups, state.schema)
    if method == "impurity":
        with model._create_runtime("Measuring") as runtime:
            result = state.compute_impurity_importance(runtime)
        return Importance(names, *result, f"Fraction of the {state.gain_name}")

    if method not in methods:
        raise TypeError(
            f"{method} importance evaluates each tree's predictions, but the trees of a "
            f'{type(model).__name__} do not predict individually; use method="{methods[0]}"'
        )
    assert isinstance(state, SupervisedState)
    if X is None:
        raise ValueError(f'{method} importance needs X and y; method="impurity" does not')
    if not (validation.check_bool("held_out", held_out) or state.forest.has_oob_rows()):
        raise ValueError(
            f"method={method!r} needs out-of-bag rows, but this model has none. Set "
            "bootstrap=True, or pass validation data with held_out=True."
        )
    hint = ". For other rows, pass held_out=True."
    rows = read_evaluation_set(
        model, state, X, y, sample_weight, out_of_bag=not held_out, hint=hint
    )
    repeats = validation.check_integer("n_repeats", n_repeats)
    seed = state.seed if random_state is None else validation.draw_seed(random_state)
    with model._create_runtime("Measuring") as runtime:
        request = ImportanceRequest(
            rows, feature_groups, repeats, seed, runtime, quantiles, exposure
        )
        if method == "corrected":
            return Importance(names, *state.compute_corrected_importance(request))
        return Importance(names, *state.compute_permutation_importance(request))


def _read_groups(groups: Any, schema: Schema) -> tuple[list[Any], list[int | None]]:
    """Return the name of each group, and the index of each feature's group, if it has one."""
    if groups is None:
        return schema.get_feature_labels(), list(range(schema.n_features))
    if isinstance(groups, str):
        raise TypeError("groups must be a dict or a list of lists of features")
    feature_names, names = schema.get_feature_names(), list[Any]()
    feature_groups: list[int | None] = [None] * schema.n_features
    items = groups.items() if isinstance(groups, Mapping) else ((None, each) for each in groups)
    for name, members in items:
        features = [*map(schema.find_feature, [members] if np.isscalar(members) else members)]
        if not features or any(feature_groups[i] is not None for i in features):
            raise ValueError("groups must not overlap, and each must have at least one feature")
        for feature in features:
            feature_groups[feature] = len(names)
        names.append(" + ".join(feature_names[i] for i in features) if name is None else name)
    if not names:
        raise ValueError("groups is empty")
    return names, feature_groups
