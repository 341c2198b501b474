"""The estimators follow scikit-learn's interface and work inside its tools."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, inspection
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from step_data import K, X, Y, make_forest

import weald

FOREST_CLASSES = [
    weald.RandomForestRegressor,
    weald.RandomForestClassifier,
    weald.ExtraTreesRegressor,
    weald.ExtraTreesClassifier,
    weald.QuantileForest,
    weald.LocalLinearForest,
    weald.RandomTreesEmbedding,
]


def get_expected_failed_checks(estimator):
    reason = "with row sampling, repeating a row is not equivalent to weighting it"
    names = [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")]
    samples_rows = getattr(estimator, "bootstrap", "Auto" in type(estimator).__name__)
    # ForestImputer samples rows too, but passes: the check's X has no missing value to impute.
    samples_rows |= isinstance(estimator, weald.LocalLinearForest | weald.IsolationForest)
    return dict.fromkeys(names, reason) if samples_rows else {}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [weald.DecisionTreeRegressor(), weald.DecisionTreeClassifier()]
    + [weald.AutoForestRegressor(), weald.AutoForestClassifier()]
    + [weald.IsolationForest(n_estimators=10), weald.ForestImputer(n_estimators=5)]
    + [forest_class(10) for forest_class in FOREST_CLASSES],
    expected_failed_checks=get_expected_failed_checks,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_in_worker_processes(rng):
    X = rng.normal(size=(200, 3))
    search = GridSearchCV(weald.RandomForestRegressor(20), {"max_depth": [1, 8]}, cv=2, n_jobs=2)
    assert search.fit(X, X.sum(axis=1)).best_params_ == {"max_depth": 8}


def test_inspection_functions_accept_a_forest():
    model = make_forest().fit(X, Y)
    dependence = inspection.partial_dependence(model, X, [0], custom_values={0: [10, 50]})
    assert_allclose(dependence.average, [[0, 10]])
    # Shuffling the only informative feature lowers R² from 1 to about -1.
    importances = inspection.permutation_importance(model, X, Y).importances_mean
    assert_allclose(importances, [2, 0, 0, 0], atol=0.15)


def test_metadata_routing_passes_sample_weight_and_clusters():
    with config_context(enable_metadata_routing=True):
        model = make_forest().set_fit_request(sample_weight=True, clusters="groups")
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, model.set_score_request(sample_weight=True))
        params = {"sample_weight": 1.0 * (Y > 0), "groups": K}
        results = cross_validate(
            pipeline,
            X,
            Y,
            cv=GroupKFold(2),
            params=params,
            return_estimator=True,
            return_indices=True,
        )
    fitted, clusters = results["estimator"][0], K[results["indices"]["train"][0]]
    assert_array_equal(fitted.predict(X), 10)
    sampled_rows = fitted[-1].estimators_samples_[0]
    cluster_rows = np.flatnonzero(np.isin(clusters, clusters[sampled_rows]))
    assert_array_equal(np.unique(sampled_rows), cluster_rows)
