"""Out-of-bag scores, warm starts, standard errors, proximities and weighted voting."""

import imbalanced_data
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from step_data import NOISY_LABELS, NOISY_Y, K, X, make_classifier, make_forest

import weald


def test_oob_score_passes_probabilities_to_a_probability_metric():
    model = make_classifier(oob_score=roc_auc_score).fit(X, NOISY_LABELS)
    assert model.oob_score_ == roc_auc_score(NOISY_LABELS, model.oob_decision_function_[:, 1])


def test_rows_without_an_out_of_bag_tree_are_counted_in_a_warning():
    with pytest.warns(UserWarning, match="out-of-bag") as records:
        model = make_classifier(n_estimators=3).fit(imbalanced_data.X, imbalanced_data.Y)
    unscored_count = np.isnan(model.oob_decision_function_[:, 0]).sum()
    assert f"{unscored_count:,} of 4,000" in str(records[0].message)
    assert records[0].filename == __file__


@pytest.mark.parametrize("is_multiclass", [False, True])
def test_classifier_summary_shows_proper_scores_and_their_baseline(is_multiclass, rng):
    X, weights = imbalanced_data.X, rng.uniform(1, 2, 4000)
    y = imbalanced_data.Y + 2 * (X[:, 1] > 1) if is_multiclass else imbalanced_data.Y
    model = make_classifier(n_estimators=100, min_samples_leaf=3).fit(X, y, weights)
    probabilities, priors = model.oob_decision_function_, np.bincount(y, weights) / weights.sum()
    scores = probabilities if is_multiclass else probabilities[:, 1]
    auc = roc_auc_score(y, scores, sample_weight=weights, multi_class="ovr")
    likelihoods = probabilities[range(4000), y.astype(int)].clip(1e-6)
    log_loss = -np.average(np.log(likelihoods), weights=weights)
    assert f"log loss {log_loss:.4g}, AUC {auc:.4g}" in str(model)
    assert f"accuracy {priors.max():.4g}, log loss {-priors @ np.log(priors):.4g}" in str(model)


@pytest.mark.parametrize(
    "model",
    [
        make_forest(),
        make_forest(group_size=2, honest=True),
        make_classifier(vote_power=3),
        weald.QuantileForest(random_state=0),
    ],
)
def test_warm_start_matches_a_single_fit(model):
    y = NOISY_Y.round()
    reference = clone(model).set_params(n_estimators=30).fit(X, y, clusters=K)
    model = clone(model).set_params(n_estimators=9, warm_start=True).fit(X, y, clusters=K)
    model.set_params(n_estimators=30).fit(X, y, clusters=K)
    assert_array_equal(model.predict(X), reference.predict(X))
    assert model.oob_score_ == reference.oob_score_

    model.set_params(n_estimators=40)
    with pytest.raises(ValueError, match=r"\bX\b"):
        model.fit(X + 1, y, clusters=K)
    with pytest.raises(ValueError, match=r"\by\b"):
        model.fit(X, -y, clusters=K)
    with pytest.raises(ValueError, match="clusters"):
        model.fit(X, y)
    assert len(model.estimators_samples_) == 30


def test_predict_std_matches_the_variance_across_refits(rng):
    X_query, predictions, std_errors = rng.random((20, 2)), [], []
    for _ in range(60):
        X = rng.random((300, 2))
        model = make_forest(
            n_estimators=1000, group_size=2, bootstrap=False, oob_score=False, min_samples_leaf=5
        )
        predictions.append(model.fit(X, X[:, 0] + rng.normal(size=300)).predict(X_query))
        std_errors.append(model.predict_std(X_query))
    empirical_variance = np.var(predictions, axis=0, ddof=1).mean()
    assert np.mean(np.square(std_errors)) == pytest.approx(empirical_variance, rel=0.3)


def test_predict_std_requires_tree_groups():
    model = make_forest().fit(X, NOISY_Y)
    with pytest.raises(ValueError, match="group_size"):
        model.predict_std(X)


def test_proximity_is_the_fraction_of_trees_with_a_common_leaf():
    model = make_forest().fit(X, NOISY_Y)
    leaves = model.apply(X)
    expected = (leaves[:9, None] == leaves).mean(axis=2)
    assert_allclose(model.proximities(X[:9], X).toarray(), expected)


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_votes_are_weighted_by_tree_accuracy(voting):
    model = make_classifier(voting=voting, vote_power=5, min_samples_leaf=4).fit(X, NOISY_LABELS)
    probabilities = model.predict_trees(X)
    is_correct = model.classes_[probabilities.argmax(axis=2)] == NOISY_LABELS[:, None]
    votes = probabilities if voting == "soft" else np.eye(2)[probabilities.argmax(axis=2)]
    is_oob = np.transpose([~np.isin(range(600), rows) for rows in model.estimators_samples_])
    assert_allclose(model.tree_weights_, np.average(is_correct, 0, is_oob) ** 5)
    assert_allclose(model.predict_proba(X), np.average(votes, 1, model.tree_weights_))
    model.reweight(X[:100], NOISY_LABELS[:100])
    tree_weights = is_correct[:100].mean(axis=0) ** 5
    assert_allclose(model.predict_proba(X), np.average(votes, 1, tree_weights))


@pytest.mark.parametrize("clusters", [None, K])
def test_weighted_oob_prediction_of_a_row_is_independent_of_its_label(clusters):
    def predict_oob(y, **params):
        return make_classifier(**params).fit(X, y, clusters=clusters).oob_decision_function_

    is_flipped = np.arange(600) == 0 if clusters is None else K == 0
    flipped = np.where(is_flipped, "high", NOISY_LABELS)
    assert NOISY_LABELS[0] != flipped[0]
    expected = predict_oob(NOISY_LABELS, vote_power=20)
    assert_array_equal(predict_oob(flipped, vote_power=20)[0], expected[0])
    assert np.nanmax(np.abs(predict_oob(NOISY_LABELS) - expected)) > 0.01


def test_vote_power_oob_minimizes_the_brier_score():
    def fit_stumps(vote_power):
        return make_classifier(vote_power=vote_power, max_depth=1).fit(X, NOISY_LABELS)

    def compute_brier_score(model):
        return np.nanmean((model.oob_decision_function_[:, 0] - (NOISY_LABELS == "high")) ** 2)

    model = fit_stumps("oob")
    assert model.vote_power_ > 0
    scores = [compute_brier_score(fit_stumps(power)) for power in (0, 1, 2, 4, 8, 16, 32)]
    assert compute_brier_score(model) == min(scores)


def test_weighted_voting_without_out_of_bag_rows_requires_reweight():
    model = weald.ExtraTreesClassifier(10, vote_power=2).fit(X[:400], NOISY_LABELS[:400])
    with pytest.raises(NotFittedError, match="reweight"):
        model.predict(X)
    assert model.reweight(X[400:], NOISY_LABELS[400:]).score(X, NOISY_LABELS) > 0.9
