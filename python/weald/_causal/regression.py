"""Linear regressions, and covariances and degrees of freedom under one- or two-way clustering."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import JointEstimate
from weald._utils.typing import FloatArray

#: Without clusters, an estimate with more degrees of freedom gets normal critical values.
_MAX_ROW_DEGREES_OF_FREEDOM = 100

#: Maps one clustering of the rows to the estimates and each cluster's influence on them. The outer
#: products of the influences sum to the covariance.
type InfluenceFunction = Callable[[SampleDesign], tuple[FloatArray, FloatArray]]


def compute_uncertainty(
    design: SampleDesign,
    compute_influences: InfluenceFunction,
    loadings: FloatArray,
    variance_factor: float,
) -> JointEstimate:
    """Return the estimates of ``compute_influences`` with their cluster-robust covariance.

    ``loadings[i, j]`` is the coefficient of row i in the estimates whose first index is j. It
    determines the degrees of freedom.
    """
    clusterings = [design]
    if (second_ids := design.second_cluster_ids) is not None:
        pairs = design.cluster_ids.astype(np.int64) * (int(second_ids.max()) + 1) + second_ids
        pair_ids = np.unique(pairs, return_inverse=True)[1]
        clusterings += [replace(design, cluster_ids=ids) for ids in (second_ids, pair_ids)]
    results = [compute_influences(each) for each in clusterings]
    values, influences = results[0][0], [terms.reshape(len(terms), -1) for _, terms in results]
    # Scaling prevents the squares from overflowing or underflowing.
    scales = np.abs(influences[0]).max(axis=0)
    scales[~(scales > 0)] = 1
    covariance, *others = ((terms / scales).T @ (terms / scales) for terms in influences)
    if others:
        # This is Cameron, Gelbach and Miller's V₁ + V₂ − V₁₂, with the negative eigenvalues of
        # V₂ − V₁₂ set to 0, and with no variance below either one-way variance.
        min_variances = np.maximum(covariance.diagonal(), others[0].diagonal())
        eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(others[0] - others[1]))
        covariance = covariance + (vectors * eigenvalues.clip(0)) @ vectors.T
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), min_variances))
    covariance *= variance_factor
    degrees = np.min([_count_degrees_of_freedom(each, loadings) for each in clusterings[:2]], 0)
    with np.errstate(over="ignore"):
        return JointEstimate(
            values,
            (np.sqrt(covariance.diagonal()) * scales).reshape(values.shape),
            covariance * scales * scales[:, None],
            np.broadcast_to(degrees.reshape(-1, *[1] * (values.ndim - 1)), values.shape),
        )


def compute_mean_uncertainty(
    design: SampleDesign,
    means: FloatArray,
    deviations: FloatArray,
    variance_factor: float,
    loadings: FloatArray | None = None,
) -> JointEstimate:
    """Like `compute_uncertainty`, for weighted ``means`` and the rows' ``deviations`` from them.

    By default, all rows have equal ``loadings``.
    """
    return compute_uncertainty(
        design,
        lambda clustering: (means, clustering.compute_mean_influences(deviations)),
        np.ones((len(design), 1)) if loadings is None else loadings,
        variance_factor,
    )


def _count_degrees_of_freedom(design: SampleDesign, loadings: FloatArray) -> FloatArray:
    """Return Kish's effective number of clusters, minus 1.

    Satterthwaite's value is lower and overcovers, as the jackknife already allows for leverage.
    """
    sizes = np.abs(np.nan_to_num(loadings))
    totals = design.sum_by_cluster(sizes / np.maximum(sizes[design.is_used].max(axis=0), 1e-300))
    counts = np.sum(totals, axis=0) ** 2 / np.maximum(np.sum(totals**2, axis=0), 1e-300)
    degrees = np.maximum(counts - 1, 1)
    is_normal = (len(totals) == design.is_used.sum()) & (degrees > _MAX_ROW_DEGREES_OF_FREEDOM)
    return np.where(is_normal, np.inf, degrees)


def select_estimates(result: JointEstimate, index: Any) -> JointEstimate:
    """Return the estimates that the numpy ``index`` selects, which must be one-dimensional."""
    flat = np.arange(result.values.size).reshape(result.values.shape)[index]
    return JointEstimate(
        result.values[index],
        result.std_errors[index],
        result.covariance[np.ix_(flat, flat)],
        result.degrees_of_freedom[index],
    )


def estimate_regression(
    design: SampleDesign,
    regressors: FloatArray,
    targets: FloatArray,
    instruments: FloatArray | None,
    transform: FloatArray,
    variance_factor: float,
    noise_scales: FloatArray | None = None,
) -> JointEstimate:
    """Estimate ``transform @ β``, where β is the result of `SampleDesign.fit_regression`.

    ``noise_scales`` has the relative standard deviation of each row's ``targets``.
    """

    def compute_influences(clustering: SampleDesign) -> tuple[FloatArray, FloatArray]:
        coefficients, influences = clustering.fit_regression(regressors, targets, instruments)
        return transform @ coefficients, transform @ influences

    columns = regressors if instruments is None else instruments
    scales = [np.abs(each).max(axis=0).clip(1e-300) for each in (regressors, columns)]
    columns = columns / scales[1]
    gram = (columns * design.weights[:, None]).T @ (regressors / scales[0])
    loadings = columns @ ((transform / scales[0]) @ np.linalg.pinv(gram)).T
    loadings = loadings if noise_scales is None else loadings * noise_scales[:, None]
    return compute_uncertainty(design, compute_influences, loadings, variance_factor)


def fit_pooled_effects(
    design: SampleDesign, y: FloatArray, treatments: FloatArray, instruments: FloatArray
) -> FloatArray:
    """Return the slopes of one regression on all rows, by treatment and outcome, or else NaN."""
    regressors, instruments = add_intercept(treatments), add_intercept(instruments)
    try:
        return design.fit_regression(regressors, y, instruments)[0][:-1]
    except np.linalg.LinAlgError:
        return np.full((treatments.shape[1], y.shape[1]), np.nan)


def estimate_pooled_effects(
    design: SampleDesign,
    y: FloatArray,
    treatments: FloatArray,
    instruments: FloatArray,
    variance_factor: float,
) -> JointEstimate:
    """Like `fit_pooled_effects`, with the covariance."""
    count = treatments.shape[1]
    treatments, instruments = add_intercept(treatments), add_intercept(instruments)
    try:
        transform = np.eye(count, count + 1)
        return estimate_regression(design, treatments, y, instruments, transform, variance_factor)
    except np.linalg.LinAlgError:
        nans = np.full((count, y.shape[1]), np.nan)
        return JointEstimate(nans, nans, np.eye(nans.size), np.full_like(nans, np.inf))


def add_intercept(columns: FloatArray) -> FloatArray:
    """Append a column of ones."""
    return np.hstack([columns, np.ones((len(columns), 1))])
