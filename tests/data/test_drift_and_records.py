"""New rows: drift reports, dates beyond the training range, and dicts as input."""

import datetime as dt
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_fixtures import TABLE, Y
from numpy.testing import assert_allclose, assert_array_equal
from plot_assertions import get_y_tick_labels, render_plot
from scipy import sparse

import weald


@pytest.fixture(scope="module")
def model():
    return weald.DecisionTreeRegressor(random_state=0).fit(TABLE, Y)


@pytest.mark.usefixtures("close_figures")
def test_drift_report_equals_a_count_in_pandas(model):
    new = TABLE.assign(
        k=TABLE["k"] - 20,
        gaps=(TABLE["gaps"] * 1.1).where(TABLE["k"] > 9),
        text=TABLE["text"].replace({"north": "NORTH", "süd": "east", "$x": "west"}),
        day=TABLE["day"] + pd.Timedelta(days=3),
        huge=TABLE["huge"] + 1,
    )
    report = pickle.loads(pickle.dumps(model)).check_drift(new.iloc[:, ::-1])
    ranged = TABLE.drop(columns=["text", "size"]).items()
    outside = {name: np.mean((new[name] < c.min()) | (new[name] > c.max())) for name, c in ranged}
    assert_allclose(report.out_of_range, [outside.get(name, 0) for name in TABLE])
    assert_allclose(report.unseen, [0, 0, 0.5, 0, 0, 0])
    assert_allclose(
        [report.missing, report.missing_at_fit], [new.isna().mean(), TABLE.isna().mean()]
    )
    assert report.to_frame()["feature"][0] == get_y_tick_labels(render_plot(report))[0] == "text"


@pytest.mark.parametrize("order", "CF")
def test_ranges_of_a_long_matrix_are_exact(rng, order):
    X = np.array(rng.normal(size=(1111, 3)), order=order)
    X[5, 1], X[-1, 0], X[:, 2] = np.nan, 9, np.nan
    model = weald.DecisionTreeRegressor(max_depth=1).fit(X, X[:, 0])
    ends = np.c_[[np.nanmin(X[:, :2], axis=0), np.nanmax(X[:, :2], axis=0)], [1, np.nan]]
    assert_array_equal(model.check_drift(ends).out_of_range, [0, 0, 0.5])
    assert_array_equal(model.check_drift(ends * (1 + 1e-12)).out_of_range, [1, 1, 0.5])


def test_unrecorded_statistics_are_nan():
    old = weald.load(Path(__file__).parents[1] / "models" / "format1" / "regressor.weald")
    report = old.check_drift(TABLE.assign(text="east"))
    assert np.isnan([report.out_of_range, report.missing_at_fit]).all()
    assert report.unseen[2] == 1


def test_sparse_rows_have_the_drift_of_dense_rows():
    model = weald.DecisionTreeRegressor().fit([[0, 1, np.nan], [2, 3, np.nan]], [0, 1])
    X = np.array([[0, 0, 0], [5, 2, np.nan], [np.nan, 0, 1], [1, 9, 0]])
    report = model.check_drift(sparse.coo_array(X))
    assert_array_equal(report.out_of_range, [0.25, 0.75, 0.75])
    assert report.to_frame().equals(model.check_drift(X).to_frame())


def test_empty_list_of_records_has_an_empty_prediction(model):
    assert model.predict([]).shape == (0,)


@pytest.mark.parametrize("last", [0.5, np.inf, None, True, np.float32(3)])
def test_long_list_of_numbers_in_records_is_read_exactly(last):
    values = [*range(2, 400), last]
    model = weald.DecisionTreeRegressor().fit({"x": np.array(values, float)}, range(399))
    expected = model.predict({"x": np.array(values, float)})
    assert_array_equal(model.predict([{"x": value} for value in values]), expected)


@pytest.mark.parametrize("days", [31, -31])
def test_predict_warns_only_if_all_dates_are_out_of_range(model, days):
    new = TABLE.assign(day=(TABLE["day"] + pd.Timedelta(days=days)).where(TABLE["k"] > 3))
    with pytest.warns(UserWarning, match="'day' are outside.*2020-01-01 to 2020-01-31"):
        model.predict(new)
    model.predict(pd.concat([new, TABLE[:1]]))


def test_records_and_dicts_predict_as_the_table_does(model):
    expected = model.predict(TABLE)
    records = json.loads(TABLE.to_json(orient="records", date_format="iso"))
    sparse_records = [{k: v for k, v in reversed(r.items()) if v is not None} for r in records]
    for X in (
        records,
        sparse_records,
        TABLE.to_dict("records"),
        TABLE.to_dict("list"),
        TABLE.to_dict("series"),
        {name: column.to_numpy() for name, column in TABLE.items()},
        TABLE.astype({"day": str}),
    ):
        assert_array_equal(model.predict(X), expected)
    assert_array_equal(model.predict(records * 5), np.tile(expected, 5))
    assert_array_equal([model.predict(r | {"tags": [1]})[0] for r in records], expected)


def test_iso_strings_with_an_offset_are_instants():
    times = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=9, freq="h", tz="UTC")})
    model = weald.DecisionTreeRegressor().fit(times, range(9))
    assert_array_equal(
        model.predict({"t": ["2020-01-01T05:00+02:00", "2020-01-01T05:00Z"]}), [3, 5]
    )
    with pytest.raises(TypeError, match="'t' holds dates, but it held dates with a time zone"):
        model.predict({"t": "2020-01-01T05:00"})


RECORD = TABLE.to_dict("records")[1]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (RECORD | {"day": "01/02/2020"}, "'day' holds text that is not an ISO 8601 date"),
        (RECORD | {"k": "5"}, "'k' holds text"),
        (RECORD | {"k": [5, 6]}, "'k': each value"),
        (RECORD | {"k": dt.date(2020, 1, 1)}, "'k' holds dates"),
        ({"k": 5}, "lacks columns.*'gaps'"),
        ({}, "lacks columns"),
        ([RECORD, [1] * 6], "mixes dicts"),
        (TABLE.to_dict("list") | {"k": [1]}, "equal lengths.*'k' has 1"),
        (TABLE.to_dict(), "'k' must be a list"),
    ],
)
def test_bad_records_raise(model, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.predict(X)


def test_records_need_a_fit_with_column_names():
    with pytest.raises(ValueError, match="without column names"):
        weald.DecisionTreeRegressor().fit([[1], [2]], [1, 2]).predict({"x0": 1})
