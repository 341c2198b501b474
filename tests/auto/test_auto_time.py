"""AutoForest's calendar features, and its forward validation with ``time``."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

import weald
from weald import _core
from weald._data.core_inputs import Features

RNG = np.random.default_rng(0)
DATES = pd.date_range("2019-01-01", "2023-12-31")
X = pd.DataFrame({"date": DATES, "noise": RNG.random(len(DATES))})
MEANS = 3.0 * (DATES.day_of_week >= 5) + 2 * (DATES.month == 12) + 2 * (DATES.day == 15)
Y = np.array(MEANS) + RNG.normal(0, 0.5, len(DATES))
IS_PAST = DATES.year < 2023


@pytest.fixture(scope="module")
def model():
    return weald.AutoForestRegressor(random_state=0).fit(
        X[IS_PAST], Y[IS_PAST], time=DATES[IS_PAST]
    )


@given(st.datetimes())
def test_calendar_parts_match_the_standard_library(time):
    seconds = np.datetime64(time, "s").astype(float)
    parts = [(0, 10**9, part) for part in ("time_of_day", "weekday", "day_of_month", "day_of_year")]
    actual = _core.derive_calendar_columns(parts, Features(1, [np.array([[seconds - 1e9]])]))
    time_of_day = 3600 * time.hour + 60 * time.minute + time.second
    assert_array_equal(
        actual, [[time_of_day, time.weekday(), time.day, 31 * time.month + time.day]]
    )


def test_seasonality_carries_into_the_next_year(model):
    predictions = pickle.loads(pickle.dumps(model)).predict(X[~IS_PAST])
    assert root_mean_squared_error(MEANS[~IS_PAST], predictions) < 0.33
    assert_array_equal(model.predict(pl.from_pandas(X[~IS_PAST])), predictions)
    assert model.predict([{"date": "2023-01-01", "noise": X["noise"][1461]}]) == predictions[0]


def test_only_the_latest_rows_are_scored(model):
    assert_array_equal(np.isnan(model.oob_prediction_), DATES[IS_PAST].year < 2022)
    assert model.oob_error_ == pytest.approx(0.52, abs=0.05)
    lower, upper = model.predict_interval(X[~IS_PAST]).T
    assert 0.85 < np.mean((lower <= Y[~IS_PAST]) & (Y[~IS_PAST] <= upper)) < 0.96


def test_explanations_attribute_calendar_features_to_their_column(model):
    shap = weald.shap_values(model, X[:30])
    assert_allclose(shap.values.sum(axis=1) + shap.base_values, model.predict(X[:30]))
    assert np.abs(shap.values[:, 0]).mean() > 10 * np.abs(shap.values[:, 1]).mean()
    assert model.feature_importances_[0] > 0.8
    corrected = weald.importance(model, X[IS_PAST], Y[IS_PAST])
    permutation = weald.importance(model, X[~IS_PAST], Y[~IS_PAST], "permutation", held_out=True)
    assert_allclose(corrected.values, [np.var(MEANS), 0], atol=0.3)
    assert_allclose(permutation.values, [2 * np.var(MEANS), 0], atol=0.8)
    with pytest.raises(ValueError, match="held_out=True"):
        weald.importance(model, X[IS_PAST], Y[IS_PAST], "permutation")

    dependence = weald.partial_dependence(model, X[:30], "date", grid=DATES[:9])
    expected = [model.predict(X[:30].assign(date=date)).mean() for date in DATES[:9]]
    assert_allclose(dependence.average, expected)


def test_new_dates_warn_without_time():
    untimed = weald.AutoForestRegressor(random_state=0).fit(X[:200], Y[:200])
    with pytest.warns(UserWarning, match="date"):
        untimed.predict(X[-50:])


def test_forward_error_reveals_drift_that_out_of_bag_error_hides(rng):
    steps = np.arange(1000)
    X, y = np.c_[steps, rng.random(1000)], np.sin(steps / 20) + rng.normal(0, 0.1, 1000)
    y += X[:, 1]
    model, order = weald.AutoForestRegressor(random_state=0), rng.permutation(1000)
    assert model.fit(X, y).oob_error_ < 0.2
    assert 0.65 < model.fit(X[order], y[order], time=steps[order]).oob_error_ < 0.8
    choices = model.choices_.to_frame()
    assert choices["weight"][choices["forest"].str.endswith("no trend")].sum() > 0.5


def test_classifier_predicts_later_rows():
    labels, past = np.where(Y > 1.5, "high", "low"), slice(900)
    model = weald.AutoForestClassifier(random_state=0).fit(X[past], labels[past], time=DATES[past])
    assert model.score(X[900:], labels[900:]) == pytest.approx(model.oob_score_, abs=0.05)
    assert model.oob_score_ > 0.92


@pytest.mark.parametrize(
    ("time", "error", "message"),
    [
        ("date", TypeError, "time must be the column itself"),
        (np.ones(len(X)), ValueError, "two distinct values"),
        (X["date"].shift(), ValueError, "time contains NaN"),
        (X["date"][::-1], ValueError, "time.*order"),
        (DATES.strftime("%A"), TypeError, "time is text"),
    ],
)
def test_invalid_time_is_rejected(time, error, message):
    with pytest.raises(error, match=message):
        weald.AutoForestRegressor().fit(X, Y, time=time)
