"""The out-of-bag curve gives the error of every prefix of the forest."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, roc_auc_score, root_mean_squared_error
from step_data import NOISY_LABELS, NOISY_Y, X, Y, make_classifier, make_forest

import weald


def test_curve_matches_smaller_forests(rng):
    weights = rng.random(600)
    model = make_forest().fit(X, NOISY_Y, weights)
    curve = weald.oob_curve(model, X, NOISY_Y, validation=(X + 1, Y))
    assert_array_equal(curve.n_trees, range(1, 21))
    for tree_count in 1, 7, 20:
        reference = make_forest(n_estimators=tree_count).fit(X, NOISY_Y, weights)
        validation_error = root_mean_squared_error(Y, reference.predict(X + 1))
        assert_allclose(curve.error[tree_count - 1], reference.oob_error_)
        assert_allclose(curve.validation_error[tree_count - 1], validation_error)


@pytest.mark.parametrize("params", [{}, {"voting": "hard", "vote_power": 4}])
def test_curve_accepts_label_and_probability_metrics(params):
    model = make_classifier(**params).fit(X, NOISY_LABELS)

    def compute_final_value(metric):
        return weald.oob_curve(model, X, NOISY_LABELS, metric).error[-1]

    def compute_f1(y, predictions):
        return f1_score(y, predictions, pos_label="high")

    probabilities = model.oob_decision_function_
    labels = model.classes_[probabilities.argmax(axis=1)]
    auc = roc_auc_score(NOISY_LABELS, probabilities[:, 1])
    assert compute_final_value(None) == pytest.approx(1 - model.oob_score_)
    assert compute_final_value(roc_auc_score) == pytest.approx(auc)
    assert compute_final_value(compute_f1) == compute_f1(NOISY_LABELS, labels)
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        compute_final_value(lambda y, predictions: 1 / 0)
