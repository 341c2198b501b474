"""The value of a policy matches the truth, whichever way its arms are spelled."""

import numpy as np
import pytest

import weald

RNG = np.random.default_rng(0)
X, ARM = RNG.normal(size=(2000, 3)), RNG.integers(3, size=2000)
OUTCOMES = 5 + np.c_[np.zeros(2000), X[:, 0], -X[:, 1]]
Y = OUTCOMES[np.arange(2000), ARM] + RNG.normal(size=2000)
LABELS = np.array(["control", "mail", "phone"])
POLICY = np.where(X[:, 0] > 0, 1, 2)


def fit_forest(treatment, y=Y):
    forest = weald.CausalForest(200, random_state=0)
    return forest.fit(X, y, treatment=treatment)


@pytest.fixture(scope="module")
def forest():
    return fit_forest(LABELS[ARM])


def test_value_and_difference_cover_the_truth(forest):
    truth = OUTCOMES[np.arange(2000), POLICY].mean()
    value, gain = (
        forest.evaluate_policy(POLICY),
        forest.evaluate_policy(POLICY, reference="control"),
    )
    assert value.lower < truth < value.upper < value.lower + 0.25
    assert gain.lower < truth - 5 < gain.upper < gain.lower + 0.3
    assert forest.evaluate_policy(LABELS[POLICY]).estimate == value.estimate


def test_treating_every_row_gains_the_average_effect(forest):
    subset = X[:, 2] > 0
    gain = forest.evaluate_policy("mail", reference="control", subset=subset)
    average = forest.average_effect(subset=subset)
    assert gain.estimate == pytest.approx(average.estimate[0])
    assert gain.std_error == pytest.approx(average.std_error[0])


def test_learned_policy_is_nearly_optimal_on_held_out_rows(forest):
    is_training = np.arange(2000) < 1200
    tree = weald.PolicyTree().fit(X, forest.doubly_robust_scores(by_arm=True), is_training)
    gain = forest.evaluate_policy(tree.predict(X), reference=0, subset=~is_training)
    assert gain.lower > 0.6 * (OUTCOMES.max(axis=1).mean() - 5)


def test_ambiguous_unknown_and_leaked_actions_are_refused(forest):
    numbered = fit_forest(1 + (ARM == 1))
    with pytest.raises(ValueError, match="set by_position"):
        numbered.evaluate_policy(1)
    values = [numbered.evaluate_policy(1 + flag, by_position=False) for flag in (0, 1)]
    assert (
        numbered.evaluate_policy(1, by_position=True).estimate
        == values[1].estimate
        != values[0].estimate
    )
    with pytest.raises(ValueError, match=r"must be the arms .* but has \['email'\]"):
        forest.evaluate_policy("email")
    with pytest.raises(ValueError, match=r"by_position=True, actions must be the positions 0 to 2"):
        forest.evaluate_policy(forest.arms_[0], by_position=True)
    with pytest.raises(ValueError, match="actions is boolean, but there are 3 arms"):
        forest.evaluate_policy(X[:, 0] > 0)
    with pytest.raises(
        ValueError, match="actions is a function of this forest's estimated effects"
    ):
        forest.evaluate_policy(1 * (forest.predict()[:, 0] > 0))


def test_value_without_overlap_is_not_identified():
    treatment = np.where(X[:, 0] > 0.5, 1, ARM % 2)
    with pytest.warns(weald.IdentificationWarning):
        forest = fit_forest(treatment)
    with pytest.warns(weald.IdentificationWarning, match="no overlap"):
        assert forest.evaluate_policy(0).std_error == np.inf
