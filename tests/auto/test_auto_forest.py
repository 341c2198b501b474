"""AutoForest is more accurate than a default random forest, and its OOB results are unbiased."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.datasets import make_classification, make_friedman1
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import log_loss, mean_squared_error, root_mean_squared_error
from step_data import predict_numeric

import weald
from weald import _core
from weald._data.sample_design import SampleDesign
from weald._stacking import weights as stacking_weights
from weald._utils.runtime import Runtime

X, Y = make_friedman1(3000, 8, noise=1, random_state=0)
TRAIN, TEST = slice(1000), slice(1000, None)
allow_constant_model = pytest.mark.filterwarnings("ignore:.*constant:UserWarning")


@pytest.fixture(scope="module")
def model():
    return weald.AutoForestRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])


def test_regressor_outperforms_random_forest_and_oob_error_matches_test_error(model):
    baseline = weald.RandomForestRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])
    test_mse = mean_squared_error(Y[TEST], model.predict(X[TEST]))
    assert test_mse < 0.6 * mean_squared_error(Y[TEST], baseline.predict(X[TEST]))
    assert 0.9 * test_mse < model.oob_error_**2 < 1.5 * test_mse
    oob_rmse = root_mean_squared_error(Y[TRAIN], model.oob_prediction_)
    assert model.oob_error_ == pytest.approx(oob_rmse)
    assert "boosted trees" in str(model)
    assert model.choices_.to_frame()["weight"].sum() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("class_count", [2, 3, 8])
def test_classifier_outperforms_random_forest_and_is_calibrated(class_count):
    X, y = make_classification(4000, 12, n_informative=8, n_classes=class_count, random_state=0)
    probabilities, baseline = (
        estimator_class(random_state=0).fit(X[TRAIN], y[TRAIN]).predict_proba(X[TEST])
        for estimator_class in (weald.AutoForestClassifier, weald.RandomForestClassifier)
    )
    assert log_loss(y[TEST], probabilities) < 0.9 * log_loss(y[TEST], baseline)
    accuracy = np.mean(probabilities.argmax(axis=1) == y[TEST])
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


@allow_constant_model
def test_oob_score_on_noise_is_near_zero(rng):
    scores = [
        weald.AutoForestRegressor(random_state=0).fit(X[:100], rng.normal(size=100)).oob_score_
        for _ in range(20)
    ]
    assert -0.06 < np.mean(scores) < 0.01


@allow_constant_model
def test_rows_of_a_cluster_are_held_out_together(rng):
    clusters = np.arange(600) // 6
    X = rng.random((100, 3))[clusters] + rng.normal(0, 1e-4, (600, 3))
    y = rng.normal(size=100)[clusters]
    model = weald.AutoForestRegressor(random_state=0)
    assert model.fit(X, y).oob_score_ > 0.9
    assert model.fit(X, y, clusters=clusters).oob_score_ < 0.1


@allow_constant_model
@pytest.mark.parametrize("estimator_class", [weald.AutoForestRegressor, weald.AutoForestClassifier])
def test_sample_weight_applies_and_zero_weight_drops_the_row(estimator_class, rng):
    y, is_kept = rng.integers(2, size=600), np.arange(600) % 3 > 0
    weights = 1 + 3 * y
    weighted = estimator_class(random_state=0).fit(X[:600], y, is_kept * weights)
    filtered = estimator_class(random_state=0, n_jobs=1)
    filtered.fit(X[:600][is_kept], y[is_kept], weights[is_kept])
    predictions = predict_numeric(weighted, X[TEST])
    # In about one tree of a thousand, rounding resolves a tie between two splits differently.
    assert_allclose(predictions, predict_numeric(filtered, X[TEST]), atol=1e-5)
    assert np.atleast_2d(predictions.T)[-1].mean() == pytest.approx(0.8, abs=0.04)


@allow_constant_model
@pytest.mark.parametrize("row_count", [1, 2, 5, 19, 21])
def test_few_rows_and_constant_targets(row_count):
    X_train = X[:row_count]
    assert_array_equal(weald.AutoForestRegressor().fit(X_train, [0.3] * row_count).predict(X), 0.3)
    assert_array_equal(weald.AutoForestClassifier().fit(X_train, ["a"] * row_count).predict(X), "a")
    model = weald.AutoForestClassifier().fit(X_train, np.arange(row_count) % 3)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_classes_that_occur_in_a_single_row_or_cluster():
    model, y = weald.AutoForestClassifier(random_state=0), X[:200, 0] > 0.5
    assert_array_equal(model.fit(X[:10], range(10)).predict(X[:10]), range(10))
    assert model.fit(X[:200], y, clusters=y).score(X[TEST], X[TEST, 0] > 0.5) > 0.95
    model.set_params(class_weight="balanced").fit(X[:200], np.r_[2, y[1:]])
    assert model.predict_proba(X[TEST]).max(axis=1).mean() > 0.9


def test_duplicate_rows_do_not_cause_overconfidence(rng):
    y, indices = X[:, 0] + rng.normal(0, 0.5, 3000) > 0.5, np.arange(600) % 300
    model = weald.AutoForestClassifier(random_state=0).fit(X[indices], y[indices])
    assert log_loss(y[TEST], model.predict_proba(X[TEST])) < 0.68


def test_predictions_of_skewed_targets_are_clipped_and_match_shap_values():
    y = np.exp(8 * X[TRAIN, 0] * X[TRAIN, 1])
    model = weald.AutoForestRegressor(random_state=0).fit(X[TRAIN], y)
    predictions, explanation = model.predict(X[TEST][:99]), weald.shap_values(model, X[TEST][:99])
    assert predictions.min() == y.min()
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, predictions)


def test_multiple_outputs_and_sparse_input():
    y, model = np.c_[Y, 1e6 * X[:, 7]], weald.AutoForestRegressor(random_state=0)
    expected = model.fit(X[:300], y[:300]).predict(X[TEST])
    assert model.score(X[TEST], y[TEST]) > 0.8
    assert_allclose(model.fit(sparse.csr_array(X[:300]), y[:300]).predict(X[TEST]), expected)
    with pytest.raises(ValueError, match=r"\by .*column"):
        weald.AutoForestClassifier().fit(X, y > 9)


def test_partial_dependence_matches_scikit_learn(model):
    expected = partial_dependence(model, X[:50], [3], grid_resolution=2)
    dependence = weald.partial_dependence(model, X[:50], 3, grid=expected.grid_values[0])
    assert_allclose(dependence.average, expected.average[0])


def test_shap_values_sum_to_the_prediction(model):
    explanation = weald.shap_values(model, X[:20])
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(X[:20]))


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_shap_values_match_shap_and_sum_to_the_log_odds(class_count):
    shap = pytest.importorskip("shap")
    y = np.digitize(Y[:200], np.quantile(Y, np.arange(1, class_count) / class_count))
    model = weald.AutoForestClassifier(random_state=0).fit(X[:200, :4], y)
    explanation, rows = weald.shap_values(model, X[-5:, :4]), X[-5:, :4]
    sums, probabilities = explanation.values.sum(axis=1), model.predict_proba(rows)
    sums += explanation.base_values
    assert_allclose(expit(sums) if class_count == 2 else softmax(sums, axis=1), probabilities)

    expected = np.zeros_like(explanation.values)
    for _, learner, weight in model._state.predictor.members:
        forest = learner if isinstance(learner, _core.Forest) else learner.to_forest()
        trees = [describe_tree_for_shap(forest, index) for index in range(forest.count_trees())]
        expected += weight / len(trees) * shap.TreeExplainer({"trees": trees}).shap_values(rows)
    contrast = [[-1, 1]] if class_count == 2 else np.eye(3)[2:] - 1 / 3
    assert_allclose(explanation.values[:, :, -1:], expected @ np.transpose(contrast), atol=1e-9)


def describe_tree_for_shap(forest, index):
    right, features, thresholds, _, weights, values, _ = _core.build_node_table(forest, index)
    left = np.where(right < 0, -1, np.arange(len(right)) + 1)
    return {
        "children_left": left,
        "children_right": right,
        "children_default": left,
        "features": features,
        "thresholds": thresholds,
        "values": values,
        "node_sample_weight": weights,
    }


def test_importance_matches_scikit_learn_and_ranks_informative_features_first(model):
    expected = permutation_importance(
        model, X[TEST], Y[TEST], scoring="neg_mean_squared_error", n_repeats=2, random_state=0
    ).importances_mean
    held_out = weald.importance(model, X[TEST], Y[TEST], held_out=True, n_repeats=2)
    assert_allclose(held_out.values, expected, rtol=0.1, atol=0.02)
    out_of_bag = weald.importance(model, X[TRAIN], Y[TRAIN], "permutation")
    assert_allclose(out_of_bag.values, expected, rtol=0.2, atol=0.1)
    for method in "impurity", "corrected":
        values = weald.importance(model, X[TRAIN], Y[TRAIN], method).values
        assert values[:5].min() > 2 * values[5:].max()
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_classifier_stacking_weights_minimize_the_log_loss(rng, monkeypatch):
    monkeypatch.setattr(stacking_weights, "_PRIOR_ROWS", 0)
    logits, row_indices = rng.normal(size=(3, 4000, 4)), np.arange(4000)
    probabilities = softmax(np.tensordot([1.5, 0.5, -0.3], logits, 1), axis=1)
    y = rng.multinomial(1, probabilities).argmax(axis=1)

    def compute_loss(weights):
        return -log_softmax(np.tensordot(weights, logits, 1), axis=1)[row_indices, y].sum()

    expected = minimize(compute_loss, np.ones(3), bounds=[(0, None)] * 3).x
    stacking = stacking_weights.fit_classification_weights(
        logits, y, SampleDesign(np.ones(4000), row_indices), 0, Runtime(2, False, "")
    )
    assert_allclose(stacking.weights, expected, atol=0.01)


@pytest.mark.parametrize("outlier", [0, 1e6])
def test_importance_is_in_squared_target_units_and_robust_to_an_outlier(outlier, rng):
    X = rng.normal(size=(1000, 4))
    y = 20 * X[:, 0] + 10 * rng.normal(size=1000)
    y[0] += outlier
    model = weald.AutoForestRegressor(random_state=0).fit(X, y)
    # The first feature explains a variance of 400, and permuting it adds twice that to the MSE.
    assert_allclose(weald.importance(model, X, y).values, [400, 0, 0, 0], atol=80)
    assert_allclose(weald.importance(model, X, y, "permutation").values, [800, 0, 0, 0], atol=160)
