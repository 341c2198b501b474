"""Stacking: fitting non-negative weights to several learners' held-out predictions.

Sums use ``einsum``, whose result does not depend on the BLAS library or its thread count.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from weald import _core
from weald._data.core_inputs import BoostingTarget, ClassificationTarget
from weald._data.sample_design import SampleDesign
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

_FOLD_COUNT = 5
#: The strength of the prior on the weights, as an equivalent number of rows.
_PRIOR_ROWS = 5.0
#: This L2 penalty keeps the weights finite if the classes are separable.
_L2_PENALTY = 0.05
#: Divided by the effective sample size, this penalizes a sum of weights other than 1.
_SUM_PENALTY = 20.0
#: Times the number of rows, this penalty makes the sum 1 for practical purposes.
_STRICT_SUM_PENALTY = 1e4
#: Newton's method uses a subsample of about this many (row, output) pairs.
_MAX_ROW_OUTPUT_PAIRS = 100_000
_MAX_NEWTON_STEPS = 30
_MAX_STEP_HALVINGS = 64
#: Newton's method stops when a step lowers the total loss by less than this.
_LOSS_TOLERANCE = 0.05


class StackingWeights(NamedTuple):
    """The stacked score is ``intercept + Σ weights[i] * scores[i]``."""

    weights: FloatArray
    intercept: FloatArray
    #: Each row's stacked scores, from weights that were fitted without the row's fold.
    held_out: FloatArray


class _Expansion(NamedTuple):
    """The penalized loss at some weights, and each fold's quadratic approximation of its loss."""

    loss: float
    hessians: FloatArray
    linear_terms: FloatArray


def fit_regression_weights(
    predictions: FloatArray, y: FloatArray, design: SampleDesign, seed: int, prior: FloatArray
) -> StackingWeights:
    """Fit non-negative least squares, with the weights shrunk towards ``prior``.

    ``predictions`` has the axes (learner, row, output), and ``y`` has (row, output).
    """
    row_weights, folds = _prepare_rows(design, seed)
    means, y_mean = design.mean(predictions.swapaxes(0, 1)), design.mean(y)
    predictions, y = predictions - means[:, None], y - y_mean
    noise_variance = design.mean((y - predictions.mean(axis=0)) ** 2).sum() + 1e-12
    variables = np.concatenate([predictions, y[None]])
    fold_grams = compute_fold_gram_matrices(variables, row_weights / noise_variance, folds)
    penalty, total_gram = _PRIOR_ROWS * np.eye(len(predictions)), np.sum(fold_grams, axis=0)

    def solve(gram: FloatArray) -> FloatArray:
        return _minimize_quadratic(gram[:-1, :-1] + penalty, gram[-1, :-1] + _PRIOR_ROWS * prior)

    weights = solve(total_gram)
    fold_weights = np.array([solve(total_gram - gram) for gram in fold_grams])
    held_out = y_mean + np.einsum("na,ank->nk", fold_weights[folds], predictions)
    return StackingWeights(weights, y_mean - np.einsum("a,ak->k", weights, means), held_out)


def compute_fold_gram_matrices(
    variables: FloatArray, row_weights: FloatArray, folds: Array
) -> FloatArray:
    """Return each fold's weighted Gram matrix. ``variables`` is (variable, row, output)."""
    scaled = variables * np.sqrt(row_weights[:, None])
    blocks = (scaled[:, folds == fold] for fold in range(folds.max() + 1))
    return np.array([np.einsum("ank,bnk->ab", block, block) for block in blocks])


def fit_classification_weights(
    scores: FloatArray, labels: Array, design: SampleDesign, seed: int, runtime: Runtime
) -> StackingWeights:
    """Minimize the log loss of the softmax of the stacked scores.

    ``scores`` has the axes (learner, row, class). The intercept is a fitted multiple of the log
    class frequencies.
    """
    count, _, class_count = scores.shape
    # A class that occurs in only one cluster cannot be predicted out of bag.
    cluster_ids, used_labels = design.cluster_ids[design.is_used], labels[design.is_used]
    # Each class keeps one of its clusters, which is compared with those of its other rows.
    example_clusters = np.zeros(class_count, cluster_ids.dtype)
    example_clusters[used_labels] = cluster_ids
    is_other_cluster = cluster_ids != example_clusters[used_labels]
    is_learnable = np.bincount(used_labels, is_other_cluster, class_count) > 0
    if is_learnable.sum() < 2:
        weights = np.full(count, 1 / count)
        return StackingWeights(weights, np.zeros(class_count), scores.mean(axis=0))
    design = design.reweight(is_learnable[labels])
    log_frequencies = np.log(np.bincount(labels, _scale_weights(design), class_count) + 0.5)
    log_frequencies = np.maximum(log_frequencies, log_frequencies[is_learnable].min())
    log_frequencies -= log_frequencies.mean()
    target = ClassificationTarget(labels.astype(np.uint32)[:, None], [class_count])
    return fit_weights(scores, target, design, seed, log_frequencies, runtime)


def fit_weights(
    scores: FloatArray,
    target: BoostingTarget,
    design: SampleDesign,
    seed: int,
    intercept: FloatArray | None,
    runtime: Runtime,
) -> StackingWeights:
    """Minimize the penalized loss of ``target``. ``scores`` is (learner, row, output).

    A multiple of ``intercept`` is fitted too. It enters as two more learners with opposite signs,
    since all weights are non-negative. If it is None, the weights sum to 1 instead.
    """
    count, _, width = scores.shape
    sum_penalty = _SUM_PENALTY if intercept is not None else _STRICT_SUM_PENALTY * len(design) ** 2
    intercept = np.zeros(width) if intercept is None else intercept
    row_weights, folds = _prepare_rows(design, seed)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(row_weights))
    rows = rows[: max(_MAX_ROW_OUTPUT_PAIRS // width, 2000)]

    def select_rows(rows: Array) -> tuple[FloatArray, BoostingTarget, FloatArray]:
        selected = np.empty((len(rows), width, count + 2))
        selected[..., :count] = np.moveaxis(scores.take(rows, axis=1), 0, -1)
        selected[..., count:] = np.outer(intercept, [1, -1])
        return selected, replace(target, y=target.y[rows]), row_weights[rows]

    fold_inputs = [select_rows(np.sort(rows[folds[rows] == fold])) for fold in range(_FOLD_COUNT)]
    initial = np.append(np.full(count, 1 / count), [0, 0])
    penalty = _L2_PENALTY * np.eye(count + 2)
    penalty[:count, :count] += _PRIOR_ROWS * (np.eye(count) - 1 / count)
    penalty[:count, :count] += sum_penalty / row_weights.sum()

    # Dividing by the dispersion of the learners' mean converts the loss to nats.
    dispersions = [each[1] for each in _core.expand_stacking_losses(fold_inputs, initial, runtime)]
    dispersion = sum(dispersions) / row_weights[rows].sum() + 1e-12

    def expand(weights: FloatArray) -> _Expansion:
        results = _core.expand_stacking_losses(fold_inputs, weights, runtime)
        terms = (np.array(each) / dispersion for each in zip(*results, strict=True))
        losses, _, gradients, hessians = terms
        change = weights - initial
        loss = losses.sum() + np.einsum("a,ab,b", change, penalty, change) / 2
        return _Expansion(loss, hessians, np.einsum("fab,b->fa", hessians, weights) - gradients)

    weights, expansion = initial, expand(initial)
    for _ in range(_MAX_NEWTON_STEPS):
        loss, hessians, linear_terms = expansion
        hessian = hessians.sum(axis=0) + penalty
        linear_term = linear_terms.sum(axis=0) + np.einsum("ab,b->a", penalty, initial)
        step = _minimize_quadratic(hessian, linear_term) - weights
        for trial in (weights + step / 2**halvings for halvings in range(_MAX_STEP_HALVINGS)):
            if (trial_expansion := expand(trial)).loss <= loss + 1e-9:
                weights, expansion = trial, trial_expansion
                break
        if loss - expansion.loss < _LOSS_TOLERANCE:
            break

    # Near the minimum, one Newton step approximates the fit without a fold.
    reduced_problems = zip(hessian - hessians, linear_term - linear_terms, strict=True)
    fold_weights = np.array([_minimize_quadratic(*each) for each in reduced_problems])
    held_out = np.einsum("na,ank->nk", fold_weights[folds, :count], scores)
    held_out += (fold_weights[:, -2] - fold_weights[:, -1])[folds, None] * intercept
    return StackingWeights(weights[:count], (weights[-2] - weights[-1]) * intercept, held_out)


def _prepare_rows(design: SampleDesign, seed: int) -> tuple[FloatArray, Array]:
    """Return each row's weight and fold."""
    return _scale_weights(design), design.assign_folds(_FOLD_COUNT, np.random.default_rng(seed))


def _scale_weights(design: SampleDesign) -> FloatArray:
    """Return row weights that sum to Kish's effective number of clusters."""
    totals = np.bincount(design.cluster_ids, design.weights)
    return design.weights * (totals.sum() / np.sum(totals**2))


def _minimize_quadratic(hessian: FloatArray, linear_term: FloatArray) -> FloatArray:
    """Return the w ≥ 0 that minimizes w′Hw / 2 − b′w, where b is ``linear_term``."""
    factor = np.linalg.cholesky(hessian + 1e-13 * np.diag(np.diag(hessian)))
    # Rounding removes the last bits, which differ between LAPACK implementations.
    return nnls(factor.T, np.linalg.solve(factor, linear_term))[0].round(8)
