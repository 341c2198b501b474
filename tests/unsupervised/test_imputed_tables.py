"""`ForestImputer` returns each kind of table and column with its type and its observed values."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

import weald

# Each column has two values, which `GROUP` determines, so the imputed values are known exactly.
GROUP = np.arange(40) % 2
IS_MISSING = np.arange(40) < 4
DAYS = [dt.date(2020, 1, 1), dt.date(2021, 6, 5)]
TIMES = [dt.datetime(2020, 1, 1, 8, 30), dt.datetime(2021, 6, 5, 9, 15, 2)]
ZONED_TIMES = [time.replace(tzinfo=dt.UTC) for time in TIMES]
DURATIONS = [dt.timedelta(hours=1), dt.timedelta(days=2)]
CLOCK_TIMES = [dt.time(8), dt.time(17, 30)]
DECIMALS = [Decimal("1.25"), Decimal("7.50")]
ARROW_COLUMNS = [
    ([1, 100], pa.int8()),
    ([2**60, 2**60 + 1], pa.int64()),
    ([0.5, 2.5], pa.float32()),
    ([False, True], pa.bool_()),
    (["a", "b"], pa.string()),
    (["a", "b"], pa.string_view()),
    (["b", "a"], pa.dictionary(pa.int8(), pa.string(), ordered=True)),
    (DAYS, pa.date32()),
    (TIMES, pa.timestamp("s")),
    (ZONED_TIMES, pa.timestamp("ns", "Asia/Tokyo")),
    (DURATIONS, pa.duration("ms")),
    (CLOCK_TIMES, pa.time64("ns")),
    (DECIMALS, pa.decimal128(5, 2)),
]
PANDAS_COLUMNS = [
    ([1, 100], "Int8"),
    ([0.5, 2.5], "float32"),
    ([0.5, 2.5], "Float64"),
    ([False, True], "boolean"),
    (["a", "b"], "str"),
    (["a", "b"], pd.CategoricalDtype(["b", "unused", "a"], ordered=True)),
    ([3, 7], "category"),
    (pd.to_datetime(DAYS), "category"),
    (pd.interval_range(0, 2), "category"),
    (TIMES, "datetime64[s]"),
    (ZONED_TIMES, "datetime64[ns, Asia/Tokyo]"),
    (DURATIONS, "timedelta64[ms]"),
    (pd.period_range("2020-01", periods=2, freq="M"), "period[M]"),
    (DAYS, pd.ArrowDtype(pa.date32())),
    *((values, object) for values in (["a", "b"], [False, True], DAYS, ZONED_TIMES, DECIMALS)),
    (CLOCK_TIMES, object),
]


def make_imputer():
    return weald.ForestImputer(n_estimators=10, random_state=0)


def list_values(pair, is_masked):
    return [None if is_masked and row < 4 else pair[group] for row, group in enumerate(GROUP)]


#: All rows; rows that lack the value to impute; and rows that have no value in the column.
ROW_SETS = [np.arange(40), np.array([0, 5]), np.array([0, 1])]


@pytest.mark.parametrize(("pair", "dtype"), PANDAS_COLUMNS, ids=str)
def test_pandas_columns(pair, dtype):
    expected = pd.DataFrame({"group": GROUP, "x": pd.Series(list_values(pair, False), dtype=dtype)})
    expected.index = pd.Index([*"zy"] * 20, name="repeated")
    table = expected.assign(x=expected["x"].mask(IS_MISSING))
    original, imputer = table.copy(), make_imputer().fit(table)
    # Without an observed object, a column cannot show which class its objects have.
    for rows in ROW_SETS[: 2 if dtype is object else 3]:
        assert_frame_equal(imputer.transform(table.iloc[rows]), expected.iloc[rows])
    assert_frame_equal(table, original)


@pytest.mark.parametrize(("pair", "dtype"), ARROW_COLUMNS, ids=str)
def test_arrow_and_polars_columns(pair, dtype):
    def make_table(rows, is_masked):
        values = list_values(pair, is_masked)
        if pa.types.is_dictionary(dtype):
            codes = pa.array(list_values([0, 1], is_masked), pa.int8()).take(rows)
            column = pa.DictionaryArray.from_arrays(codes, pair, ordered=True)
        else:
            column = pa.array([values[row] for row in rows], dtype)
        return pa.table({"group": GROUP[rows], "x": column})

    imputer = make_imputer().fit(make_table(ROW_SETS[0], True))
    for rows in ROW_SETS:
        table, expected = make_table(rows, True), make_table(rows, False)
        assert imputer.transform(table).equals(expected)
        result, expected = imputer.transform(pl.from_arrow(table)), pl.from_arrow(expected)
        assert (result.schema, result.rows()) == (expected.schema, expected.rows())


@pytest.mark.parametrize(
    ("pair", "dtype", "missing"),
    [([1, 3], "f4", np.nan), ([1, 3], ">f8", np.nan), ("ab", "O", None), (DAYS, "M8[D]", "NaT")],
)
def test_numpy_matrices(pair, dtype, missing):
    expected = np.array([list_values(pair, False)] * 2, dtype).T
    matrix = expected.copy()
    matrix[IS_MISSING, 1] = missing
    matrix.flags.writeable = False
    assert_array_equal(make_imputer().fit_transform(matrix), expected, strict=True)


def test_frames_of_floats():
    expected = pd.DataFrame({"group": 1.0 * GROUP, "x": 0.5 * GROUP}, index=range(80, 0, -2))
    table = expected.assign(x=expected["x"].mask(IS_MISSING))
    imputer = make_imputer().fit(table)
    assert_frame_equal(imputer.transform(table[["x", "group"]]), expected)
    for convert in pl.from_pandas, pa.table:
        assert imputer.transform(convert(table)).equals(convert(expected))


def test_masked_arrays_and_records():
    expected = np.c_[GROUP, 5 * GROUP]
    result = make_imputer().fit_transform(np.ma.array(expected, mask=np.c_[0 * GROUP, IS_MISSING]))
    assert_array_equal(result.filled(-1), expected, strict=True)
    records = [{"group": group, "x": "ab"[group]} for group in GROUP.tolist()]
    assert make_imputer().fit_transform([{"group": 0}, *records[1:]]) == records


@pytest.mark.parametrize("pair", ["ab", ZONED_TIMES])
def test_an_empty_column_without_a_dtype_gets_that_of_the_fit(pair):
    imputer = make_imputer().fit(pd.DataFrame({"group": GROUP, "x": list_values(pair, True)}))
    for library in pd.DataFrame, pl.DataFrame, pa.table:
        for missing in None, np.nan:
            result = imputer.transform(library({"group": [0, 1], "x": [missing] * 2}))
            assert pa.table(result)["x"].to_pylist() == list(pair)


def test_a_batch_may_lack_the_imputed_category():
    imputer = make_imputer().fit(pd.DataFrame({"group": GROUP, "x": list_values("ab", True)}))
    batch = pd.DataFrame({"x": pd.Categorical([None, "b", "new"]), "extra": 1, "group": [0, 1, 0]})
    assert imputer.transform(batch).to_dict("list") == {"group": [0, 1, 0], "x": ["a", "b", "new"]}
    with pytest.raises(TypeError, match="dtype of column 'x' cannot hold"):
        imputer.transform(batch.assign(x=batch["x"].cat.as_ordered()))
    assert imputer.transform(batch[:0]).shape == (0, 2)


def test_integers_and_dates_are_rounded_to_their_resolution(rng):
    days = pd.to_datetime(rng.integers(100, size=40), unit="D").as_unit("ns")
    table = pd.DataFrame({"x": rng.random(40), "n": rng.integers(9, size=40), "day": days})
    table = table.astype({"n": "Int64"}).mask(np.c_[0 * GROUP, IS_MISSING, IS_MISSING] > 0)
    imputer = make_imputer().fit(table)
    result = imputer.transform(table.astype({"n": float}))
    assert (result["n"] % 1 == 0).all()
    assert (result["day"] == result["day"].dt.normalize()).all()


@pytest.mark.parametrize("table", [sparse.eye_array(3), {"x": [1, None]}])
def test_unsupported_tables_are_rejected(table):
    with pytest.raises(TypeError, match="does not support"):
        make_imputer().fit(table)
