"""Prediction sets, thresholds and class reports agree with MAPIE and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from mapie.classification import SplitConformalClassifier
from numpy.testing import assert_allclose, assert_array_equal
from plot_assertions import assert_has_line, render_plot
from sklearn import metrics

import weald

RNG = np.random.default_rng(1)
X, X_TEST = RNG.random((1500, 3)), RNG.random((4000, 3))
#: The last class has about 10% of the rows.
Y, Y_TEST = (np.digitize(x[:, 0] + RNG.normal(0, 0.3, len(x)), [0.5, 1.05]) for x in (X, X_TEST))
WEIGHTS = RNG.integers(4, size=1500)


def make_forest(**params):
    return weald.RandomForestClassifier(60, min_samples_leaf=5, random_state=0, n_jobs=1, **params)


@pytest.fixture(scope="module")
def binary_forest():
    return make_forest(class_weight="balanced").fit(X, Y == 2, WEIGHTS)


@pytest.mark.parametrize(
    "model", [make_forest(), weald.AutoForestClassifier(random_state=0, n_jobs=1)], ids=type
)
def test_sets_cover_on_average_or_in_each_class(model):
    model.fit(X, Y)
    marginal, by_class = (
        model.predict_set(X_TEST, by_class=each)[np.arange(4000), Y_TEST] for each in (False, True)
    )
    assert marginal.mean() == pytest.approx(0.9, abs=0.025)
    assert marginal[Y_TEST == 2].mean() < 0.8
    assert_allclose([by_class[label == Y_TEST].mean() for label in range(3)], 0.9, atol=0.05)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_sets_equal_those_of_mapie_on_a_table_with_text():
    table = pd.DataFrame(X).add_prefix("x").assign(text=np.where(X[:, 0] > 0.4, "a", "b"))
    y = np.array(["low", "mid", "top"])[Y]
    model = make_forest().fit(table[:800], y[:800])
    oracle = SplitConformalClassifier(model).conformalize(table[800:1199], y[800:1199])
    model.calibrate_intervals(table[800:1199], y[800:1199])
    assert_array_equal(model.predict_set(table), oracle.predict_set(table)[1][:, :, 0])
    with pytest.raises(TypeError, match="held text"):
        model.predict(np.ones((1, 4)))


def test_a_class_with_too_few_rows_is_in_every_set():
    model = make_forest().fit(X, np.where(np.arange(1500) < 5, 3, Y))
    with pytest.warns(UserWarning, match="every set contains 3, since.*9 held-out rows"):
        sets = model.predict_set(X_TEST, by_class=True)
    assert_array_equal(sets.all(axis=0), [False, False, False, True])


def test_rows_of_an_unseen_class_count_as_errors():
    model, y = make_forest().fit(X, Y), np.where(np.arange(4000) < 200, 7, Y_TEST)
    sets = model.calibrate_intervals(X_TEST, y).predict_set(X_TEST)
    assert np.mean(sets[np.arange(4000), Y_TEST] & (y != 7)) == pytest.approx(0.9, abs=0.002)
    assert model.compute_class_report().accuracy == pytest.approx(model.score(X_TEST, y))


def test_several_outputs_and_pickling():
    model = pickle.loads(pickle.dumps(make_forest().fit(X, np.c_[Y, Y == 0])))
    for sets, y in zip(model.predict_set(X_TEST), [Y_TEST, 1 * (Y_TEST == 0)], strict=True):
        assert sets[np.arange(4000), y].mean() == pytest.approx(0.9, abs=0.025)
    assert_array_equal(model.compute_class_report(output=1).support, np.bincount(Y == 0))
    with pytest.raises(ValueError, match="output must be one of 0, 1"):
        model.choose_threshold()


def test_reweighting_discards_the_calibration():
    model = make_forest(vote_power=4).fit(X, Y).reweight(X_TEST, Y_TEST)
    with pytest.raises(ValueError, match="reweighted"):
        model.predict_set(X_TEST)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("f1", metrics.f1_score),
        ("accuracy", metrics.accuracy_score),
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("matthews_corrcoef", metrics.matthews_corrcoef),
    ],
)
def test_threshold_metrics_equal_those_of_scikit_learn(binary_forest, name, function):
    curve, scores = binary_forest.choose_threshold(name), binary_forest.oob_decision_function_[:, 1]
    thresholds = [curve.threshold, *curve.thresholds[::100]]
    expected = [function(Y == 2, scores >= each, sample_weight=WEIGHTS) for each in thresholds]
    assert_allclose([curve.value, *curve.values[::100]], expected, atol=1e-12)
    assert curve.value == curve.values.max()


def test_costs_give_the_minimum_of_a_brute_force_search(binary_forest):
    scores = np.nan_to_num(binary_forest.oob_decision_function_[:, 1])
    predicted = scores >= np.unique(scores)[:, None]
    costs = np.average(np.where(Y == 2, 7 * ~predicted, 2 * predicted), axis=1, weights=WEIGHTS)
    curve = binary_forest.choose_threshold(costs={"false_negative": 7, "false_positive": 2})
    assert curve.value == pytest.approx(costs.min())
    assert_array_equal(
        (scores >= curve.threshold)[WEIGHTS > 0], predicted[costs.argmin()][WEIGHTS > 0]
    )


@pytest.mark.usefixtures("close_figures")
def test_a_loss_function_is_minimized(binary_forest):
    def compute_error(y, predicted, sample_weight):
        return np.average(y != predicted, weights=sample_weight)

    curve = binary_forest.choose_threshold(compute_error)
    expected = 1 - binary_forest.choose_threshold("accuracy").value
    assert curve.value == pytest.approx(expected, abs=0.002)
    assert_has_line(render_plot(curve), np.minimum(curve.thresholds, 1), curve.values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "auc"}, "metric must be a function, or one of 'f1'"),
        ({"costs": (1, 5)}, "false_positive"),
        ({"costs": {"false_positive": -1, "false_negative": 1}}, "positive and finite"),
        ({"metric": "f1", "costs": {}}, "not both"),
        ({"positive_class": "yes"}, r"one of \[False, True\]"),
    ],
)
def test_bad_threshold_options_raise(binary_forest, options, message):
    with pytest.raises(ValueError, match=message):
        binary_forest.choose_threshold(**options)


@pytest.mark.parametrize("threshold", [None, 0.2])
def test_class_report_equals_scikit_learn(threshold):
    model = make_forest().fit(X, Y, WEIGHTS)
    scores, options = np.nan_to_num(model.oob_decision_function_), {"sample_weight": WEIGHTS}
    if threshold is None:
        report, predicted = model.compute_class_report(), scores.argmax(axis=1)
    else:
        report = model.compute_class_report(threshold, positive_class=2)
        predicted = np.where(scores[:, 2] >= threshold, 2, scores[:, :2].argmax(axis=1))
    expected = metrics.precision_recall_fscore_support(Y, predicted, **options)[:3]
    assert_allclose(report.to_frame()[["precision", "recall", "f1"]].T, expected)
    assert_allclose(report.confusion_matrix, metrics.confusion_matrix(Y, predicted, **options))
    for actual, function in [
        (report.auc, metrics.roc_auc_score),
        (report.average_precision, metrics.average_precision_score),
    ]:
        assert_allclose(actual, function(np.eye(3)[Y], scores, average=None, **options))
