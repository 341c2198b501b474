"""Survival forests accept every form of times and events, and reject invalid ones."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from censored_data import CAUSE, EVENT, OUTCOMES, TIME, fit_survival_forest, make_survival_forest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from step_data import X_QUERY, K, X

import weald

SECONDS = np.round(TIME * 1e6).astype(int)


@pytest.mark.parametrize(
    "y",
    [
        OUTCOMES,
        np.rec.fromarrays([TIME, EVENT], names="a,b"),
        np.rec.fromarrays([1 * EVENT, TIME], names="status,days"),
        (list(TIME), pd.Series(EVENT, dtype="boolean")),
        pd.DataFrame({"time": TIME, "status": 1.0 * EVENT}),
        pl.DataFrame({"died": EVENT, "days": TIME}),
        pa.table({"days": TIME, "event": 3 * EVENT}),
    ],
)
def test_every_form_of_the_outcomes_gives_the_same_forest(y):
    assert_array_equal(
        make_survival_forest().fit(X, y).predict(X), fit_survival_forest().predict(X)
    )


@pytest.mark.parametrize("scale", [1e-10, 1e20])
def test_the_unit_of_time_changes_only_the_restricted_mean(scale):
    expected, forest = fit_survival_forest(), fit_survival_forest(time=TIME * scale)
    assert_array_equal(forest.predict_survival(X), expected.predict_survival(X))
    means = forest.predict_restricted_mean(X, scale / 2)
    assert_allclose(means / scale, expected.predict_restricted_mean(X, 0.5))


@pytest.mark.parametrize(
    "durations",
    [
        SECONDS.astype("m8[s]"),
        pd.Series(pd.to_timedelta(SECONDS, "s")).astype("m8[ns]"),
        pl.Series(SECONDS * 1000).cast(pl.Duration("ms")),
        [dt.timedelta(seconds=each) for each in SECONDS.tolist()],
    ],
    ids=lambda durations: type(durations).__module__,
)
def test_durations_are_measured_in_days(durations, tmp_path):
    expected = fit_survival_forest(time=SECONDS / 86_400)
    fit_survival_forest(time=durations).save(tmp_path / "model")
    forest = weald.load(tmp_path / "model")
    assert_array_equal(forest.times_, np.unique(SECONDS[EVENT]).astype("m8[s]"))
    assert_array_equal(forest.predict_survival(X, forest.times_), expected.predict_survival(X))
    for horizon in dt.timedelta(days=3), pd.Timedelta(hours=72), np.timedelta64(3, "D"):
        means = forest.predict_restricted_mean(X_QUERY, horizon)
        assert_array_equal(means, expected.predict_restricted_mean(X_QUERY, 3))
    with pytest.raises(TypeError, match=r"times must have the type .* durations"):
        forest.predict_survival(X, 3)
    with pytest.raises(TypeError, match=r"y must have the type .* numbers"):
        expected.score(X, durations, event=EVENT)


def replace_row(values, value):
    return np.where(np.arange(600) == 7, value, values)


@pytest.mark.parametrize(
    ("time", "event", "error", "message"),
    [
        (replace_row(TIME, -1), EVENT, ValueError, "y has a negative time, first at index 7"),
        (replace_row(TIME, np.nan), EVENT, ValueError, "y has a missing or infinite time"),
        (replace_row(TIME, np.inf), EVENT, ValueError, "y has a missing or infinite time"),
        (pd.to_timedelta(replace_row(TIME, np.nan), "D"), EVENT, ValueError, "missing"),
        (pl.Series([None, *TIME[1:]]), EVENT, ValueError, "y has a missing"),
        (K.astype("M8[D]"), EVENT, TypeError, "not dates; subtract"),
        (K + 2**60, EVENT, ValueError, "too close together"),
        (TIME[1:], EVENT, ValueError, "y has 599 rows"),
        (EVENT, K, TypeError, "y must hold times.*not booleans"),
        (1 * EVENT, K, ValueError, "not swapped"),
        (TIME, None, ValueError, "which rows are censored"),
        (pd.DataFrame({"a": TIME, "b": 1 * EVENT}), None, ValueError, "which rows are censored"),
        (OUTCOMES, EVENT, ValueError, "event must be None"),
        (TIME, replace_row(EVENT, -1), ValueError, "event must be .* -1 in row 7"),
        (TIME, replace_row(EVENT, 0.5), ValueError, r"event must be .* 0\.5 in row 7"),
        (TIME, replace_row(EVENT, np.nan), ValueError, "event contains NaN"),
        (TIME, np.where(EVENT, "dead", "alive"), TypeError, "0 or False for a censored row"),
        (TIME, 1 + EVENT, ValueError, "pass event == 2"),
        (TIME, 0 * EVENT, ValueError, "there are no events"),
    ],
)
def test_invalid_outcomes_are_refused(time, event, error, message):
    with pytest.raises(error, match=message):
        fit_survival_forest(time=time, event=event)


def test_invalid_queries_are_refused():
    forest = fit_survival_forest()
    for times, message in ([], "times is empty"), (-1, "negative"), ([1, np.nan], "missing"):
        with pytest.raises(ValueError, match=message):
            forest.predict_survival(X, times)
    with pytest.raises(ValueError, match="event has the code 2"):
        forest.score(X, TIME, event=CAUSE)
    with pytest.raises(ValueError, match="no rows to score"):
        forest.score(X[:0], OUTCOMES[:0])
    with pytest.raises(ValueError, match="needs out-of-bag rows"):
        fit_survival_forest(bootstrap=False).predict_survival(X, oob=True)
    with pytest.raises(MemoryError, match="GB"):
        forest.predict_survival(np.tile(X, (1000, 1)), np.arange(10**6))


def test_events_in_another_index_order_are_refused():
    table, events = pd.DataFrame(X), pd.Series(EVENT)[::-1]
    with pytest.raises(ValueError, match="event has the index of X in another order"):
        fit_survival_forest(table, event=events)
    with pytest.raises(ValueError, match="index of X in another order"):
        fit_survival_forest(table).score(table, TIME, event=events)


def test_tied_and_zero_times_give_exact_curves():
    forest = fit_survival_forest(time=np.where(K < 30, 0, 10), event=K >= 0, max_features=None)
    assert_allclose(forest.predict_survival(X_QUERY, [0, 9, 10]), [[0, 0, 0], [1, 1, 0]])
    assert_allclose(forest.predict_restricted_mean(X_QUERY, 10), [0, 10])


def test_an_event_rate_of_one_percent_is_learned(rng):
    X = rng.normal(size=(10_000, 4))
    event_time, censoring_time = rng.exponential(150 * np.exp(-1.5 * X[:, 0])), rng.random(10_000)
    event = event_time < censoring_time
    forest = fit_survival_forest(X, np.minimum(event_time, censoring_time), event, n_estimators=100)
    assert event.mean() == pytest.approx(0.01, abs=0.003)
    assert forest.oob_score_ > 0.75
    assert 1 - forest.predict_survival(X, 0.5, oob=True).mean() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize("row_count", [1, 12])
def test_few_rows_give_finite_predictions(row_count):
    forest = fit_survival_forest(X[:row_count], TIME[:row_count], np.ones(row_count))
    assert np.isfinite(forest.predict(X)).all()
    assert_array_equal(forest.predict_survival(X, [0, 100]), [[1, 0]] * 600)


def test_weights_are_relative_and_a_weight_of_zero_drops_the_row(rng):
    weights, is_kept = rng.uniform(1, 2, 600), rng.random(600) < 0.8
    expected = fit_survival_forest(X[is_kept], TIME[is_kept], EVENT[is_kept], weights[is_kept])
    forest = fit_survival_forest(weights=1e9 * weights * is_kept)
    assert_array_equal(forest.times_, expected.times_)
    assert_allclose(forest.predict(X), expected.predict(X), atol=1e-9)
    assert_allclose(forest.predict_survival(X), expected.predict_survival(X), atol=1e-9)
    with pytest.raises(ValueError, match="there are no events"):
        fit_survival_forest(weights=~EVENT)


def test_weights_move_the_curves(rng):
    is_late = rng.random(600) < 0.5
    forest = fit_survival_forest(time=1 + is_late, event=K >= 0, weights=1 + 8 * is_late)
    expected = np.average(is_late, weights=1 + 8 * is_late)
    assert forest.predict_survival(X, 1).mean() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    "features",
    [
        pd.DataFrame({"x": (K * 7 % 60).astype(str)}),
        np.where(K < 30, np.nan, 1)[:, None],
        sparse.csr_array(np.where(K < 30, 0, X[:, 1])[:, None] ** 2),
    ],
    ids=["categories", "missing", "sparse"],
)
def test_every_kind_of_feature_separates_the_hazards(features):
    risks = fit_survival_forest(features).oob_prediction_
    assert risks[K >= 30].mean() - risks[K < 30].mean() > 1.1


def test_warm_start_and_thread_count_change_no_bit():
    expected = fit_survival_forest(event=CAUSE, n_jobs=1)
    forest = fit_survival_forest(event=CAUSE, n_estimators=15, warm_start=True, n_jobs=3)
    forest.set_params(n_estimators=40).fit(X, TIME, event=CAUSE)
    assert_array_equal(forest.predict_incidence(X), expected.predict_incidence(X))
