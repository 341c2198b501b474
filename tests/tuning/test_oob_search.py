"""OOBSearch scores every candidate as a separate fit would, and selects the best."""

import imbalanced_data
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plot_assertions import assert_has_line, get_y_tick_labels, render_plot
from sklearn import metrics
from step_data import (
    NOISY_LABELS,
    NOISY_Y,
    OUTCOME,
    K,
    W,
    X,
    make_causal_forest,
    make_classifier,
    make_forest,
)

import weald


def test_search_matches_separate_fits():
    def fit_forest(params):
        return make_forest(**params).fit(X, NOISY_Y, clusters=K % 50)

    grid = {
        "max_features": [1, 4],
        "min_samples_split": [40, 2, 9],
        "categorical_features": [None, [0]],
    }
    search = weald.OOBSearch(make_forest(), grid).fit(X, NOISY_Y, clusters=K % 50)
    scores = [fit_forest(params).oob_score_ for params in search.results_.params]
    assert len(scores) == 12
    assert_array_equal(search.results_.score, scores)
    assert search.best_score_ == search.best_estimator_.oob_score_ == max(scores)
    assert search.best_params_ == search.results_.params[np.argmax(scores)]
    reference = fit_forest(search.best_params_)
    assert_array_equal(search.best_estimator_.feature_importances_, reference.feature_importances_)
    assert "OOB R²" in str(search.best_estimator_)


@pytest.mark.parametrize(
    "metric", [metrics.log_loss, metrics.roc_auc_score, lambda y, p: np.mean(y != p)]
)
def test_search_infers_the_direction_of_a_classification_metric(metric):
    model = make_classifier(oob_score=metric, max_features=None)
    search = weald.OOBSearch(model, {"min_samples_leaf": [20, 400]}).fit(X, NOISY_LABELS)
    assert search.best_params_ == {"min_samples_leaf": 20}


@pytest.mark.parametrize(
    "metric", [metrics.root_mean_squared_error, lambda y, p: np.abs(y - p).mean()]
)
def test_search_minimizes_a_regression_loss(metric):
    model = make_forest(oob_score=metric, min_samples_leaf=20)
    search = weald.OOBSearch(model, {"max_depth": [1, None]}).fit(X, X[:, 1] + X[:, 2])
    assert search.best_params_ == {"max_depth": None}


def test_causal_search_scores_by_r_loss():
    search = weald.OOBSearch(make_causal_forest(model_y=None), {"min_samples_arm": [200, 5]})
    search.fit(X, OUTCOME, treatment=W, propensity=0.5)
    assert search.best_params_ == {"min_samples_arm": 5}
    residuals = OUTCOME - OUTCOME.mean() - (W - 0.5) * search.best_estimator_.predict()
    assert search.best_score_ == pytest.approx(-np.mean(residuals**2))


def test_causal_search_over_nuisance_models_raises():
    search = weald.OOBSearch(make_causal_forest(), {"model_y": [None, "auto"]})
    with pytest.raises(ValueError, match="model_y"):
        search.fit(X, OUTCOME, treatment=W)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_brier_score_separates_candidates_that_tie_on_accuracy(class_weight):
    X, y = imbalanced_data.X, imbalanced_data.Y
    model = make_classifier(n_estimators=100, class_weight=class_weight)
    search = weald.OOBSearch(model, {"min_samples_leaf": [3, 100]}).fit(X, y)
    assert search.best_params_ == {"min_samples_leaf": 100}
    weights = None if class_weight is None else np.where(y, 1 / y.mean(), 1 / (1 - y.mean()))
    probabilities = search.best_estimator_.oob_decision_function_[:, 1]
    expected = metrics.brier_score_loss(y, probabilities, sample_weight=weights)
    assert search.best_score_ == pytest.approx(-expected)


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize(
    ("scoring", "compute_score"),
    [
        ("roc_auc", lambda y, p: metrics.roc_auc_score(y, p[:, 1])),
        ("neg_log_loss", lambda y, p: -metrics.log_loss(y, p)),
        ("balanced_accuracy", lambda y, p: metrics.balanced_accuracy_score(y, p[:, 1] > 0.5)),
    ],
)
def test_classifier_search_accepts_and_plots_a_scorer_name(scoring, compute_score):
    X, y, leaf_sizes = imbalanced_data.X, imbalanced_data.Y, [3, 100]
    model = make_classifier(n_estimators=100)
    search = weald.OOBSearch(model, {"min_samples_leaf": leaf_sizes}, scoring=scoring)
    search.fit(X, np.where(y, "yes", "no"))
    expected = [
        compute_score(y, model.set_params(min_samples_leaf=size).fit(X, y).oob_decision_function_)
        for size in leaf_sizes
    ]
    assert_allclose(search.results_.score, expected)
    ax = render_plot(search.results_)
    assert scoring in ax.get_xlabel()
    for position, score in enumerate(expected):
        assert_has_line(ax, [score], [position])


def test_regressor_search_accepts_a_scorer_name():
    X = imbalanced_data.X
    model, y = weald.RandomForestRegressor(30, random_state=0), X[:, 0] ** 3
    search = weald.OOBSearch(model, {"max_depth": [1, 4]}, scoring="neg_mean_absolute_error")
    residuals = search.fit(X, y).best_estimator_.oob_prediction_ - y
    assert search.best_score_ == pytest.approx(-np.abs(residuals).mean())
    weights, errors = np.arange(len(y)), np.abs(search.predict(X) - y)
    assert search.score(X, y, weights) == pytest.approx(-np.average(errors, weights=weights))


@pytest.mark.usefixtures("close_figures")
def test_results_table_and_plot_show_each_candidate():
    search = weald.OOBSearch(make_forest(), {"max_depth": [1, None]}).fit(X, X[:, 1] + X[:, 2])
    results = search.results_
    assert results.to_frame()["max_depth"].tolist() == [None, 1]
    assert_array_equal(results.to_frame()["score"], results.score[::-1])
    assert f"{search.best_score_:.4g}" in repr(results)
    ax = render_plot(results)
    assert get_y_tick_labels(ax) == ["max_depth = 1", "max_depth = None"]
    for position, error in enumerate(results.error):
        assert_has_line(ax, [error], [position])
    (best_marker,) = [line for line in ax.lines if line.get_marker() == "*"]
    assert_allclose(best_marker.get_xydata(), [[results.error[1], 1]])
