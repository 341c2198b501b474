"""Heterogeneity tests reject in-sample effect estimates as input, and cross-validate instead."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from step_data import ERROR, OUTCOME, K, W, X, make_causal_forest

#: The error for in-sample estimates names the two valid alternatives.
IN_SAMPLE_PATTERN = r"cross_validate_rate.*estimate_group_effects"


@pytest.fixture(scope="module", params=[False, True], ids=["unrefined", "refined"])
def constant_effect_forest(request):
    return make_causal_forest(refine=request.param).fit(X, W + ERROR, treatment=W)


@pytest.fixture(scope="module")
def step_forest():
    return make_causal_forest().fit(X, OUTCOME, treatment=W)


@pytest.mark.parametrize(
    "transform",
    [np.copy, np.negative, np.exp, rankdata, lambda e: 3 * e + 1, lambda e: e > np.median(e)],
)
@pytest.mark.parametrize("X_query", [None, X], ids=["out of bag", "in bag"])
def test_monotonic_transforms_of_in_sample_effects_raise(
    constant_effect_forest, transform, X_query
):
    forest = constant_effect_forest
    values = transform(forest.predict(X_query))
    calls = [forest.rate, forest.best_linear_projection]
    if values.dtype == bool:
        calls.append(lambda subset: forest.average_effect(subset=subset))
    for call in calls:
        with pytest.raises(ValueError, match=IN_SAMPLE_PATTERN):
            call(values)


def test_in_sample_confidence_limits_raise(constant_effect_forest):
    lower = constant_effect_forest.effect().lower
    with pytest.raises(ValueError, match=IN_SAMPLE_PATTERN):
        constant_effect_forest.rate(lower)


def test_feature_that_determines_the_effect_is_accepted(step_forest):
    assert step_forest.rate(K).lower > 0.5
    assert step_forest.average_effect(subset=K >= 30).estimate == pytest.approx(3, abs=0.1)
    assert_allclose(step_forest.best_linear_projection(K >= 30).estimate, [1, 2], atol=0.1)


def test_cross_validation_detects_a_step_in_the_effect(step_forest):
    # The AUTOC of a step of 2 at the median is log 2.
    assert step_forest.cross_validate_rate(X).estimate == pytest.approx(np.log(2), abs=0.15)
    groups = step_forest.estimate_group_effects(X)
    assert_allclose(groups.estimate[[0, -1]], [1, 3], atol=0.3)
    assert groups.test_joint_null(np.diff(np.eye(4), axis=0)).p_value < 1e-6


def test_cross_validation_does_not_reject_a_constant_effect(constant_effect_forest):
    assert constant_effect_forest.cross_validate_rate(X).p_value > 0.01
    groups = constant_effect_forest.estimate_group_effects(X)
    assert groups.compute_contrast([-1, 0, 0, 1]).p_value > 0.01


def test_cross_validation_requires_the_training_rows(step_forest):
    with pytest.raises(ValueError, match="training"):
        step_forest.cross_validate_rate(X[::-1])


def test_rate_of_constant_priorities_is_exactly_zero(step_forest):
    assert step_forest.rate(np.full(600, 0.3)).estimate == 0


def test_priorities_may_be_missing_outside_the_subset(step_forest):
    subset = X[:, 1] > 0
    rate = step_forest.rate(np.where(subset, K, np.nan), subset=subset)
    assert rate.estimate == step_forest.rate(K, subset=subset).estimate
