"""Cost-complexity pruning: the sequence of subtrees, and choosing one by cross-validation."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import kl_div

from weald import _core
from weald._base.classification import ClassEncoding
from weald._base.scoring import Scorer
from weald._base.supervised import FitInputs, SupervisedState
from weald._base.tree_structure import TreeStructure, find_parents
from weald._data.core_inputs import Query
from weald._data.sample_design import SampleDesign
from weald._utils.plotting import PlotAxes, escape_label, get_axes
from weald._utils.records import serializable
from weald._utils.results import Result, format_value
from weald._utils.typing import Array, FloatArray

#: A scorer is called for each subtree and fold, so a large tree has only this many scored.
_MAX_SCORED_SUBTREES = 100


@serializable
class PruningTable(Result):
    """The cross-validated cost-complexity pruning path of a tree.

    The table has a row for each subtree, from the root alone to the unpruned tree.
    """

    #: The smallest ``ccp_alpha`` that gives each subtree.
    ccp_alpha: FloatArray
    #: The number of leaves in each subtree.
    n_leaves: Array
    #: The weighted mean impurity of each subtree's leaves, on the training rows.
    impurity: FloatArray
    #: The mean of ``metric`` over the folds. Lower is better.
    cv_error: FloatArray
    #: The standard error of ``cv_error``.
    std_error: FloatArray
    #: The index of the subtree that ``prune`` selected.
    chosen: int
    #: The name of the error metric: the Brier score, the regression criterion, or the negated
    #: ``scoring``.
    metric: str = "error"

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Plot the cross-validated error against the number of leaves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        """
        ax, size = get_axes(ax), self.n_leaves[self.chosen]
        lower, upper = self.cv_error - self.std_error, self.cv_error + self.std_error
        ax.plot(self.n_leaves, self.cv_error, label="Error, ± 1 standard error")
        ax.fill_between(self.n_leaves, lower, upper, alpha=0.25, linewidth=0)
        threshold = upper[np.argmin(self.cv_error)]
        ax.axhline(threshold, color="0.5", linestyle=":", label="Minimum + 1 standard error")
        ax.plot(size, self.cv_error[self.chosen], "o", color="C1", label=f"Chosen: {size} leaves")
        ax.set(xscale="log", xlabel="Leaves", ylabel=f"Cross-validated {escape_label(self.metric)}")
        ax.legend(frameon=False)
        return ax

    def _get_heading(self) -> str:
        size, alpha = self.n_leaves[self.chosen], format_value(self.ccp_alpha[self.chosen])
        return f"Chosen: {size} leaves, ccp_alpha={alpha}, by cross-validated {self.metric}"


class PruningPath(NamedTuple):
    """The nested subtrees of a tree, in ascending order of ``ccp_alpha`` from 0."""

    alphas: FloatArray
    impurities: FloatArray
    leaf_counts: Array


def compute_pruning_path(tree: TreeStructure) -> PruningPath:
    gains, node_alphas = _compute_gains_and_alphas(tree)
    alphas, steps = np.unique(node_alphas, return_inverse=True)
    # Values that differ only by rounding error are one step of the path.
    is_last = np.append(np.diff(alphas) > 2e-8 * alphas[1:], True)
    weights, is_leaf = tree.weighted_n_node_samples, tree.feature < 0
    leaf_impurity = np.sum(tree.impurity * weights * is_leaf) / weights[0]
    impurities = leaf_impurity + np.cumsum(np.bincount(steps, gains))
    leaf_counts = tree.n_leaves - np.cumsum(np.bincount(steps, ~is_leaf)).astype(int)
    return PruningPath(alphas[is_last], impurities[is_last], leaf_counts[is_last])


def cross_validate_pruning(
    inputs: FitInputs,
    fit_tree: Callable[[FitInputs], SupervisedState],
    rule: str,
    fold_count: int,
    scorer: Scorer | None,
) -> PruningTable:
    """Score the subtrees of the full tree by cross-validation, and choose one by ``rule``."""
    design = SampleDesign.from_training_set(inputs.data)
    encoding = inputs.encoding
    y = inputs.target.y
    if design.count_clusters() < 2:
        raise ValueError("prune needs at least 2 rows, or clusters, to cross-validate on")
    path = compute_pruning_path(fit_tree(inputs).build_tree_structure(0))
    # Each fold's tree is pruned at the geometric midpoint of each subtree's range of alpha.
    alphas = np.append(np.sqrt(path.alphas[:-1]) * np.sqrt(path.alphas[1:]), np.inf)
    if scorer is not None and len(alphas) > _MAX_SCORED_SUBTREES:
        sizes = np.geomspace(1, path.leaf_counts[0], _MAX_SCORED_SUBTREES)
        kept = np.unique(np.searchsorted(-path.leaf_counts, -sizes))
        path, alphas = PruningPath(*(column[kept] for column in path)), alphas[kept]
    has_classes = isinstance(encoding, ClassEncoding)
    # Without stratification, the standard error would mostly reflect the folds' class frequencies.
    strata = y[:, 0] if has_classes else None
    folds = design.assign_folds(fold_count, np.random.default_rng(inputs.seed), strata)
    errors: list[Any] = []
    for fold in np.unique(folds):
        data = inputs.data._replace(weights=design.weights * (folds != fold))
        state = fit_tree(replace(inputs, data=data))
        tree, rows = state.build_tree_structure(0), np.flatnonzero((folds == fold) & design.is_used)
        paths = state.forest.decision_path(Query(data.features.take(rows)), inputs.runtime)
        y_true, weights = y[rows], design.weights[rows]
        if scorer is None:
            errors.append(_compute_losses(tree, paths, y_true, weights, alphas, encoding.criterion))
        else:
            predictions = _predict_subtrees(tree, paths, alphas)
            errors.append(
                [-scorer.score_predictions(y_true, p, weights, encoding) for p in predictions]
            )
    metric = "Brier score" if has_classes else encoding.criterion
    if scorer is not None:
        metric = scorer.name[4:] if scorer.name.startswith("neg_") else f"-{scorer.name}"
    return _choose_subtree(path, np.array(errors), rule, metric)


def _compute_gains_and_alphas(tree: TreeStructure) -> tuple[FloatArray, FloatArray]:
    """Return each node's impurity decrease, and the alpha that prunes it. Both are 0 for a leaf."""
    weights, splits = tree.weighted_n_node_samples, np.flatnonzero(tree.feature >= 0)
    losses, (gains, alphas) = tree.impurity * weights / weights[0], np.zeros((2, tree.node_count))
    gains[splits] = losses[splits] - losses[splits + 1] - losses[tree.children_right[splits]]
    parents = np.searchsorted(splits, find_parents(tree)[splits])
    # Any positive alpha prunes a split with no gain, but an alpha of 0 keeps it.
    split_alphas = _core.compute_pruning_alphas(parents.tolist(), gains[splits].tolist())
    alphas[splits] = np.maximum(split_alphas, 2e-12 * losses[0])
    return gains, alphas


def _compute_losses(
    tree: TreeStructure,
    paths: tuple[Array, Array],
    y: Array,
    weights: FloatArray,
    alphas: FloatArray,
    criterion: str,
) -> FloatArray:
    """Return the mean loss of some rows at each alpha. ``paths`` has their nodes in CSR form."""
    nodes, rows = paths[0], np.repeat(np.arange(len(y)), np.diff(paths[1]).astype(int))
    if criterion in ("gini", "entropy"):
        true_probabilities = tree.value[nodes[:, None], np.arange(tree.n_outputs), y[rows]]
        losses = np.sum(tree.value**2, axis=2)[nodes] - 2 * true_probabilities + 1
        losses /= 2 if tree.max_n_classes <= 2 else 1
    elif criterion == "poisson":
        losses = kl_div(y[rows], tree.value[nodes, :, 0])
    else:
        power = 2 if criterion == "squared_error" else 1
        losses = np.abs(y[rows] - tree.value[nodes, :, 0]) ** power
    by_node = np.bincount(nodes, losses.mean(axis=1) * weights[rows], tree.node_count)
    # Keeping a split replaces the node's loss with the sum of its children's.
    splits = np.flatnonzero(tree.feature >= 0)
    decreases = by_node[splits] - by_node[splits + 1] - by_node[tree.children_right[splits]]
    first_pruned = np.searchsorted(alphas, _compute_gains_and_alphas(tree)[1][splits])
    totals = np.cumsum(np.bincount(first_pruned, decreases, len(alphas) + 1)[::-1])[::-1][1:]
    return (by_node[0] - totals) / weights.sum()


def _predict_subtrees(
    tree: TreeStructure, paths: tuple[Array, Array], alphas: FloatArray
) -> Iterator[FloatArray]:
    """Yield the pruned tree's raw predictions at each alpha, for the rows with these ``paths``."""
    nodes, starts = paths[0], paths[1][:-1].astype(np.intp)
    node_alphas = _compute_gains_and_alphas(tree)[1][nodes]
    values = tree.value[:, np.arange(tree.max_n_classes) < tree.n_classes[:, None]]
    for alpha in alphas:
        # The splits that remain are a prefix of each path.
        yield values[nodes[starts + np.add.reduceat(node_alphas > alpha, starts, dtype=np.intp)]]


def _choose_subtree(path: PruningPath, errors: FloatArray, rule: str, metric: str) -> PruningTable:
    """``errors`` has a row for each fold, and a column for each step of ``path``."""
    alphas, impurities, leaf_counts = (column[::-1] for column in path)
    errors = errors[~np.isnan(errors).any(axis=1), ::-1]
    if len(errors) < 2:
        raise ValueError(f"{metric} is defined in fewer than 2 folds; lower prune_folds")
    means, std_errors = errors.mean(axis=0), errors.std(axis=0, ddof=1) / len(errors) ** 0.5
    best = means.argmin()
    limit = means[best] + (std_errors[best] if rule == "1se" else 0) + 1e-12 * np.abs(means).max()
    chosen = int(np.argmax(means <= limit))
    return PruningTable(alphas, leaf_counts, impurities, means, std_errors, chosen, metric)
