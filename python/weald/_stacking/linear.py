"""Fitting a sparse linear spline model, for smooth trends that trees approximate with steps."""

from typing import NamedTuple, Self

import numpy as np

from weald import _core
from weald._data.sample_design import SampleDesign
from weald._data.training import TrainingSet
from weald._stacking.weights import compute_fold_gram_matrices
from weald._utils.typing import Array, FloatArray

#: A table with more numeric columns gets an empty basis.
_MAX_COLUMNS = 100
#: Values are clipped to this quantile and its complement, so that the model never extrapolates.
_TAIL_FRACTION = 0.005
#: A term is kept if its squared t statistic exceeds this.
_MIN_SQUARED_T = 3.0
_MAX_INTERACTIONS = 10


class SplineBasis(NamedTuple):
    """Two terms for each numeric column: x − median and |x − median|, scaled by its range."""

    columns: list[int]
    #: For each column, its lower bound, median and upper bound.
    knots: FloatArray
    #: The basis evaluated on the training rows, with the axes (term, row).
    matrix: FloatArray

    @classmethod
    def fit(cls, data: TrainingSet) -> Self:
        features, is_used = data.features, SampleDesign.from_training_set(data).is_used
        numeric = sorted(set(range(features.count_columns())) - set(dict(data.categories)))
        columns, knots = [], []
        for column in numeric if len(numeric) <= _MAX_COLUMNS else []:
            values = features.get_column(column)[is_used]
            values = np.sort(values[np.isfinite(values)])
            tail, middle = int(_TAIL_FRACTION * len(values)), len(values) // 2
            # The core halves values to avoid overflow, so the halved bounds must differ.
            if len(values) and values[tail] / 2 < values[~tail] / 2:
                median = values[middle] / 2 + values[~middle] / 2
                columns.append(column)
                knots.append((values[tail], median, values[~tail]))
        knot_matrix = np.reshape(knots, (-1, 3))
        matrix = _core.evaluate_spline_basis(features, columns, knot_matrix)
        return cls(columns, knot_matrix, matrix)


def fit_linear_spline(
    basis: SplineBasis, y: FloatArray, design: SampleDesign, folds: Array
) -> tuple[_core.LinearSplineModel, FloatArray]:
    """Return the model for all rows, and each row's prediction from a fit without its fold."""
    weights = design.weights * (design.is_used.sum() / design.weights.sum())

    def cross_fit(interactions: list[FloatArray]) -> tuple[FloatArray, FloatArray]:
        variables = np.vstack([basis.matrix, *interactions, np.ones(len(y)), y])
        fold_grams = compute_fold_gram_matrices(variables[..., None], weights, folds)
        total_gram = np.sum(fold_grams, axis=0)
        fold_coefficients = np.array([_fit_adaptive_ridge(total_gram - g) for g in fold_grams])
        held_out = np.einsum("na,an->n", fold_coefficients[folds], variables[:-1])
        return _fit_adaptive_ridge(total_gram), held_out

    coefficients, held_out = cross_fit([])
    linear_terms, term_count = basis.matrix[::2], len(basis.matrix)
    if pairs := _screen_interactions(linear_terms, y - held_out, weights):
        coefficients, held_out = cross_fit([linear_terms[i] * linear_terms[j] for i, j in pairs])
    slopes = coefficients[term_count:-1].tolist()
    interactions = [(*pair, slope) for pair, slope in zip(pairs, slopes, strict=True)]
    coefficients = np.append(coefficients[:term_count], coefficients[-1])
    return _core.LinearSplineModel(basis.columns, basis.knots, coefficients, interactions), held_out


def _screen_interactions(
    terms: FloatArray, residuals: FloatArray, weights: FloatArray
) -> list[tuple[int, int]]:
    """Return the pairs of ``terms`` whose product passes a score test against the residuals."""
    if len(terms) < 2:
        return []
    demeaned = terms - np.average(terms, axis=1, weights=weights)[:, None]
    scores = demeaned * (weights * residuals)
    sums = np.einsum("an,bn->ab", scores, demeaned)
    variances = np.einsum("an,bn->ab", scores**2, demeaned**2)
    first, second = np.triu_indices(len(terms), 1)
    statistics = (sums**2 / (variances + 1e-300))[first, second]
    best = np.argsort(-statistics, kind="stable")[:_MAX_INTERACTIONS]
    # The maximum of m independent χ² statistics is about 2 log m.
    threshold = 2 * np.log(len(statistics)) + _MIN_SQUARED_T
    return [(int(first[i]), int(second[i])) for i in best if statistics[i] > threshold]


def _fit_adaptive_ridge(moments: FloatArray) -> FloatArray:
    """Fit a ridge regression in which a pilot fit estimates each slope's prior variance.

    ``moments`` is the Gram matrix of the terms, a constant and y. Returns the slopes, followed by
    the intercept.
    """
    count, means = moments[-2, -2], moments[-2] / moments[-2, -2]
    demeaned = moments - count * np.outer(means, means)
    gram, cross_products, total_squares = demeaned[:-2, :-2], demeaned[:-2, -1], demeaned[-1, -1]
    # The penalty handles collinear terms, such as the two terms of a binary column.
    inverse = np.linalg.inv(gram + np.diag(np.diag(gram) * len(gram) / count + 1e-9 * count))
    pilot = inverse @ cross_products
    noise_variance = max(total_squares - pilot @ cross_products, 1e-9) / max(count - len(gram), 1)
    sandwich = np.einsum("ab,bc,ca->a", inverse, gram, inverse, optimize=True)
    prior_variances = pilot**2 - _MIN_SQUARED_T * (noise_variance * sandwich)
    is_kept, slopes = prior_variances > 1e-12, np.zeros(len(gram))
    penalty = np.diag(noise_variance / prior_variances[is_kept] + 1e-9 * count)
    slopes[is_kept] = np.linalg.solve(gram[is_kept][:, is_kept] + penalty, cross_products[is_kept])
    # Rounding removes the last bits, which differ between LAPACK implementations.
    slopes = slopes.round(8)
    return np.append(slopes, means[-1] - np.sum(slopes * means[:-2]))
