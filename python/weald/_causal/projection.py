"""Regressions of the effect on covariates: the best linear projection, and group averages."""

from typing import NamedTuple

import numpy as np

from weald._causal.nuisance import NuisanceEstimates
from weald._causal.overlap import check_identification
from weald._causal.regression import add_intercept, estimate_regression, select_estimates
from weald._data.columns import SECONDS_PER_DAY
from weald._data.core_inputs import Features
from weald._data.sample_design import SampleDesign
from weald._data.schema import Schema
from weald._generalized.estimates import JointEstimate
from weald._utils.typing import Array, FloatArray

_MAX_TERMS = 1000


class CovariateMatrix(NamedTuple):
    names: list[str]
    columns: FloatArray
    #: Row masks, each with the terms that are unidentified if it has too few rows in some arm. The
    #: intercept is term 0.
    groups: list[tuple[Array, list[int]]]


def encode_covariates(
    schema: Schema, features: Features, design: SampleDesign, drop_first: bool = True
) -> CovariateMatrix:
    """Keep numeric columns, and add indicators of categories and of missing values."""
    if schema.n_features + sum(count for _, count in schema.list_unordered_columns()) > _MAX_TERMS:
        raise ValueError(f"the covariates have over {_MAX_TERMS} columns and categories")
    terms: list[tuple[str, Array]] = []
    groups: list[tuple[Array, list[int]]] = []
    for index, name in enumerate(schema.get_feature_names()):
        values, encoding = features.get_column(index), schema.get_encoding(index)
        is_missing, first = np.isnan(values), len(terms) + 1
        if np.isinf(values).any() or is_missing[design.is_used].all():
            raise ValueError(f"the covariate {name!r} is infinite, or missing in every row")
        distinct = np.unique(values[design.is_used & ~is_missing])
        if (categories := encoding.categories) is None:
            if len(distinct) == 2:
                groups += [(values == distinct[0], [0, first]), (values == distinct[1], [first])]
            if encoding.kind != "numbers":
                name, values = f"{name} (days)", values / SECONDS_PER_DAY
            mean = design.reweight(~is_missing).mean(np.nan_to_num(values))
            terms.append((name, np.where(is_missing, mean, values)))
        else:
            for code in distinct[drop_first:]:
                terms.append((f"{name}[{categories[int(code)]}]", values == code))
                groups.append((values == code, [len(terms)]))
            groups.append((values == distinct[0], [0, *range(first, len(terms) + 1)]))
        if is_missing[design.is_used].any():
            terms.append((f"{name}[missing]", is_missing))
            groups.append((is_missing, [len(terms)]))
    columns = np.array([values for _, values in terms], float).reshape(-1, len(design))
    return CovariateMatrix([name for name, _ in terms], columns.T, groups)


def project_effects(
    nuisance: NuisanceEstimates, design: SampleDesign, covariates: CovariateMatrix, target: str
) -> JointEstimate:
    """Return the coefficients by term, treatment and outcome. The first term is the intercept."""
    means = design.mean(covariates.columns)
    columns = np.column_stack([np.ones(len(design)), covariates.columns - means])
    # Demeaning keeps the regression well conditioned, and the transform restores the intercept.
    transform = np.eye(columns.shape[1])
    transform[0, 1:] = -means
    regress = _regress_scores if target == "all" else _regress_residuals
    try:
        result = regress(nuisance, design, columns, transform)
    except np.linalg.LinAlgError:
        names = ", ".join(covariates.names)
        raise ValueError(f"the covariates are constant or collinear: {names}") from None
    is_unidentified = check_identification(nuisance, design, design if target == "all" else None)
    is_unidentified = np.tile(is_unidentified, (len(transform), 1))
    for mask, terms in covariates.groups:
        is_unidentified[terms] |= nuisance.find_small_arms(design.reweight(mask))
    return result.mask_unidentified(is_unidentified[:, :, None])


def average_by_rank(
    nuisance: NuisanceEstimates,
    design: SampleDesign,
    effect: tuple[int, int],
    ranks: FloatArray,
    group_count: int,
) -> JointEstimate:
    """Average one effect in each of ``group_count`` equal intervals of ``ranks`` in [0, 1]."""
    if group_count > min(design.is_used.sum() / 10, _MAX_TERMS):
        raise ValueError(f"there are too few rows for n_groups={group_count}")
    in_group = (ranks * group_count).astype(int)[:, None] == np.arange(group_count)
    result = _regress_scores(nuisance, design, in_group.astype(float), np.eye(group_count))
    is_small = np.array([nuisance.find_small_arms(design.reweight(mask)) for mask in in_group.T])
    is_unidentified = is_small | check_identification(nuisance, design, design)
    return select_estimates(
        result.mask_unidentified(is_unidentified[:, :, None]), np.s_[:, *effect]
    )


def _regress_scores(
    nuisance: NuisanceEstimates, design: SampleDesign, columns: FloatArray, transform: FloatArray
) -> JointEstimate:
    """Regress the doubly robust scores on ``columns``."""
    scores, representers = nuisance.compute_scores(), nuisance.compute_representers()
    noise_scales = np.abs(representers / np.abs(representers).max(axis=0)).max(axis=1)
    targets, variance_factor = scores.reshape(len(design), -1), nuisance.variance_factor
    result = estimate_regression(
        design, columns, targets, None, transform, variance_factor, noise_scales
    )
    return _reshape_by_effect(result, nuisance)


def _regress_residuals(
    nuisance: NuisanceEstimates, design: SampleDesign, columns: FloatArray, transform: FloatArray
) -> JointEstimate:
    """Regress Ỹ on T̃ × ``columns``, which weights by overlap and divides by no propensity."""
    regressors, instruments = (
        add_intercept((columns[:, :, None] * each.residuals[:, None]).reshape(len(design), -1))
        for each in (nuisance.treatment, nuisance.exogenous)
    )
    transform = np.pad(np.kron(transform, np.eye(nuisance.effects.shape[1])), [(0, 0), (0, 1)])
    y, variance_factor = nuisance.outcome_residuals, nuisance.variance_factor
    result = estimate_regression(design, regressors, y, instruments, transform, variance_factor)
    return _reshape_by_effect(result, nuisance)


def _reshape_by_effect(result: JointEstimate, nuisance: NuisanceEstimates) -> JointEstimate:
    """Give ``result`` the axes (term, treatment, outcome)."""
    shape = (-1, *nuisance.effects.shape[1:])
    names = ("values", "std_errors", "degrees_of_freedom")
    return result._replace(**{name: getattr(result, name).reshape(shape) for name in names})
