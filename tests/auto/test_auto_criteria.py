"""AutoForest's count and absolute error criteria, monotonic constraints and linear effects."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_poisson_deviance, mean_squared_error
from sklearn.model_selection import cross_val_score

import weald

RNG = np.random.default_rng(0)
X = RNG.random((6000, 3))
RATES = np.exp(2 * X[:, 0] + (X[:, 1] > 0.5) - 2)
#: The exposure depends on an irrelevant feature, whose effect a model of totals would learn.
EXPOSURE = 0.1 + 4 * X[:, 2] * RNG.random(6000)
COUNTS = RNG.poisson(RATES * EXPOSURE)
TRAIN, TEST = slice(2000), slice(2000, None)


def make_regressor(**params):
    return weald.AutoForestRegressor(random_state=0, **params)


@pytest.fixture(scope="module")
def count_model():
    model = make_regressor(criterion="poisson")
    return model.fit(X[TRAIN], COUNTS[TRAIN], exposure=EXPOSURE[TRAIN])


def test_poisson_model_recovers_the_rates(count_model):
    assert np.std(np.log(count_model.predict(X[TEST], exposure=1) / RATES[TEST])) < 0.22
    totals = count_model.predict(X[TEST], exposure=EXPOSURE[TEST])
    assert_allclose(totals, count_model.predict(X[TEST], exposure=1) * EXPOSURE[TEST])
    true_deviance = mean_poisson_deviance(COUNTS[TEST], (RATES * EXPOSURE)[TEST])
    assert mean_poisson_deviance(COUNTS[TEST], totals) < 1.03 * true_deviance
    assert count_model.oob_prediction_.sum() == pytest.approx(COUNTS[TRAIN].sum(), rel=0.01)
    score = count_model.score(X[TEST], COUNTS[TEST], exposure=EXPOSURE[TEST])
    assert score == pytest.approx(count_model.oob_score_, abs=0.05)


def test_units_of_exposure_scale_the_rates(count_model):
    in_days = make_regressor(criterion="poisson")
    in_days.fit(X[TRAIN], COUNTS[TRAIN], exposure=256 * EXPOSURE[TRAIN])
    assert_allclose(
        256 * in_days.predict(X[TEST], exposure=1),
        count_model.predict(X[TEST], exposure=1),
        rtol=1e-9,
    )


def test_intervals_with_exposure_cover_the_totals(count_model):
    model = pickle.loads(pickle.dumps(count_model))
    for _ in range(2):
        lower, upper = model.predict_interval(X[4000:], exposure=EXPOSURE[4000:]).T
        assert 0.87 < np.mean((lower <= COUNTS[4000:]) & (COUNTS[4000:] <= upper)) < 0.93
        model.calibrate_intervals(X[2000:4000], COUNTS[2000:4000], exposure=EXPOSURE[2000:4000])


def test_count_model_is_explained_on_the_log_scale(count_model):
    shap = weald.shap_values(count_model, X[:20])
    assert_allclose(
        np.exp(shap.values.sum(axis=1) + shap.base_values), count_model.predict(X[:20], exposure=1)
    )
    for method in "corrected", "permutation":
        values = weald.importance(count_model, X[TRAIN], COUNTS[TRAIN], method).values
        assert values[:2].min() > 5 * abs(values[2])


def test_totals_are_never_compared_with_rates(count_model):
    for method in count_model.score, count_model.calibrate_intervals:
        with pytest.raises(ValueError, match="needs exposure"):
            method(X[TEST], COUNTS[TEST])
    with pytest.raises(ValueError, match="needs exposure"):
        count_model.predict_interval(X)
    with pytest.raises(ValueError, match="needs exposure"):
        weald.importance(count_model, X[TEST], COUNTS[TEST], held_out=True)
    with pytest.raises(ValueError, match="exposure is for held_out=True"):
        weald.importance(count_model, X[TRAIN], COUNTS[TRAIN], exposure=EXPOSURE[TRAIN])


def test_named_scorers_fail_instead_of_scoring_rates(count_model):
    with pytest.raises(ValueError, match=r"predict needs exposure.*exposure=1 for rates"):
        count_model.predict(X)
    with pytest.raises(ValueError, match="predict needs exposure"):
        cross_val_score(
            make_regressor(criterion="poisson"),
            X[:200],
            COUNTS[:200],
            scoring="neg_mean_poisson_deviance",
            params={"exposure": EXPOSURE[:200]},
            error_score="raise",
        )


@pytest.mark.parametrize("method", ["corrected", "permutation"])
def test_held_out_importance_with_exposure_matches_out_of_bag(count_model, method):
    expected = weald.importance(count_model, X[TRAIN], COUNTS[TRAIN], method).values
    options = {"held_out": True, "exposure": EXPOSURE[TEST]}
    actual = weald.importance(count_model, X[TEST], COUNTS[TEST], method, **options).values
    assert_allclose(actual, expected, atol=0.3 * expected.max())


@pytest.mark.parametrize("is_high", [False, True])
def test_totals_of_large_exposures_are_not_outliers(is_high, rng):
    is_high_rate, exposure = X[:400, 0] > 0.5, np.ones(400)
    exposure[np.flatnonzero(is_high_rate == is_high)[:3]] = 1000
    rates = np.where(is_high_rate, 11, 1)
    model = make_regressor(criterion="poisson")
    model.fit(X[:400], rng.poisson(rates * exposure), exposure=exposure)
    ratios = model.predict(X[:400], exposure=1) / rates
    # The other rows have an eighth of the exposure, so their rates are shrunk toward the mean.
    assert_allclose([np.median(ratios[is_high_rate]), np.median(ratios[~is_high_rate])], 1, 0.4)


@pytest.mark.parametrize("criterion", ["poisson", "absolute_error"])
@pytest.mark.parametrize("cluster_count", [2, 8])
def test_criteria_that_need_boosting_support_few_clusters(criterion, cluster_count):
    y, clusters = np.where(X[:300, 0] > 0.5, 11, 1), np.arange(300) % cluster_count
    model = make_regressor(criterion=criterion).fit(X[:300], y, clusters=clusters)
    assert "boosted trees" in model.choices_.names
    assert_allclose(model.predict([[0.1, 0.5, 0.5], [0.9, 0.5, 0.5]]), [1, 11], rtol=0.1)


@pytest.mark.parametrize("criterion", ["poisson", "tweedie"])
@pytest.mark.parametrize("row_count", [3, 15, 500])
@pytest.mark.filterwarnings("ignore:.*constant:UserWarning")
def test_count_model_is_positive_where_every_count_is_zero(criterion, row_count):
    y = (X[:row_count, 0] > 0.5) * (1 + COUNTS[:row_count])
    predictions = make_regressor(criterion=criterion).fit(X[:row_count], y).predict(X)
    assert 0 < predictions.min() <= predictions.max() < 2 * y.max()


def test_tweedie_model_estimates_the_mean_of_compound_poisson_amounts(rng):
    amounts = rng.gamma(2 * COUNTS, 500)
    model = make_regressor(criterion="tweedie", variance_power=1.3)
    model.fit(X[TRAIN], amounts[TRAIN], exposure=EXPOSURE[TRAIN])
    log_errors = np.log(model.predict(X[TEST], exposure=1) / (1000 * RATES[TEST]))
    assert abs(log_errors.mean()) < 0.1
    assert log_errors.std() < 0.25


def test_absolute_error_estimates_the_median(rng):
    medians = 1 + 4 * X[:, 0]
    y = medians * rng.lognormal(0, 1, len(X))
    model = make_regressor(criterion="absolute_error").fit(X[TRAIN], y[TRAIN])
    # The mean is 1.65 times the median.
    assert np.mean(np.abs(model.predict(X[TEST]) / medians[TEST] - 1)) < 0.12


@pytest.mark.parametrize(
    ("params", "y", "exposure", "message"),
    [
        ({}, COUNTS, EXPOSURE, "exposure needs criterion"),
        ({"variance_power": 1.5}, COUNTS, None, "variance_power needs"),
        ({"criterion": "tweedie", "variance_power": 2}, COUNTS, None, "between 1 and 2"),
        ({"criterion": "poisson"}, COUNTS - 1, None, "y must not be negative"),
        ({"criterion": "poisson"}, 0 * COUNTS, None, "y is 0 in every row"),
        ({"criterion": "poisson"}, COUNTS, 0 * EXPOSURE, "exposure is 0 in row"),
        ({"criterion": "poisson"}, COUNTS, -EXPOSURE, "exposure must not be negative"),
        ({"criterion": "poisson"}, COUNTS, EXPOSURE[1:], "exposure has 5999 rows"),
        ({"criterion": "absolute_error"}, X, None, "y must be one column"),
        ({"monotonic_cst": [1, 0, 0]}, X, None, "monotonic_cst needs a single output"),
    ],
)
def test_invalid_arguments_are_rejected(params, y, exposure, message):
    with pytest.raises(ValueError, match=message):
        make_regressor(**params).fit(X, y, exposure=exposure)


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson", None])
@pytest.mark.parametrize("first_target", [0, 1000])
def test_monotonic_constraints_hold_everywhere(criterion, first_target, rng):
    """The first target is either below the mean or an outlier, which take other code paths."""
    y = 5 + 4 * X[:400, 0] + np.sin(12 * X[:400, 0]) - 2 * X[:400, 1] + rng.random(400)
    y[0], constraints = first_target, {0: 1, 1: -1}
    if criterion:
        predict = (
            make_regressor(criterion=criterion, monotonic_cst=constraints).fit(X[:400], y).predict
        )
    else:
        model = weald.AutoForestClassifier(monotonic_cst=constraints).fit(X[:400], y > 6.5)
        predict = lambda X: model.predict_proba(X)[:, 1]  # noqa: E731
    for feature, sign in constraints.items():
        rows = np.repeat(X[-30:, None], 50, axis=1)
        rows[:, :, feature] = np.linspace(-0.1, 1.1, 50)
        steps = sign * np.diff(predict(rows.reshape(-1, 3)).reshape(30, 50))
        assert steps.min() >= -1e-12
        assert np.median(steps.sum(axis=1)) > 0.1


def test_many_weak_linear_effects_are_learnt_nearly_as_well_as_by_least_squares(rng):
    X = rng.normal(size=(3000, 30))
    y = X.sum(axis=1) / 3 + rng.normal(size=3000)
    auto_error, linear_error = (
        mean_squared_error(y[600:], model.fit(X[:600], y[:600]).predict(X[600:]))
        for model in (make_regressor(), LinearRegression())
    )
    assert auto_error < 1.1 * linear_error


def test_thread_count_does_not_change_a_count_model(count_model):
    serial = make_regressor(criterion="poisson", n_jobs=1)
    serial.fit(X[TRAIN], COUNTS[TRAIN], exposure=EXPOSURE[TRAIN])
    assert_array_equal(serial.predict(X, exposure=1), count_model.predict(X, exposure=1))


def test_count_model_of_one_cluster_warns_that_it_is_constant():
    with pytest.warns(UserWarning, match="predicts a constant.*2 clusters"):
        make_regressor(criterion="poisson").fit(X[:50], COUNTS[:50], clusters=np.zeros(50))
