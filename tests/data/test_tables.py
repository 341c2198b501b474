"""Every storage format of a table gives the same result, or an error that names the column."""

import datetime as dt
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from step_data import NOISE, QUERY_ROWS, K, Y, make_forest

DAYS = np.datetime64("2024-01-01") + K.astype("m8[D]")
#: Encodings of K that each separate the rows with K < 30 from the rest.
STEP_COLUMNS = {
    "offset": K + 1_700_000_000,
    "tiny": K * 1e-10,
    "adjacent floats": np.where(K < 30, 0.3, 0.1 + 0.2),
    "large integers": K + 2**60,
    "large unsigned": K.astype(np.uint64) + np.uint64(2**63),
    "minus infinity": np.where(K < 30, -np.inf, K),
    "plus infinity": np.where(K < 30, K, np.inf),
    "largest floats": np.where(K < 30, 1.6e308, 1.7e308),
    "missingness only": np.where(K < 30, 1, np.nan),
    "float16": K.astype(np.float16),
    "bool": K < 30,
    "nullable": pd.array(np.where(K % 7 == 0, None, K), "Int64"),
    "nullable large": pd.array([None if k == 0 else 2**60 + int(k) for k in K], "Int64"),
    "nullable bool": pd.array(np.where(K < 30, None, True), "boolean"),
    "decimal": [Decimal(int(k)) / 7 for k in K],
    "large decimal": [Decimal(2**60 + int(k)) for k in K],
    "large integer category": pd.Categorical(K.astype(np.uint64) + np.uint64(2**63)),
    "mixed category": pd.Categorical([1 if k < 30 else 2 if k < 59 else "3+" for k in K]),
    "arrow dictionary": pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical(K, ordered=True))),
    "text": [f"level {k}" for k in K],
    "objects with nulls": pd.Series([None if k == 0 else f"l{k}" for k in K], dtype=object),
    "intervals": pd.cut(K, 6),
    "days": DAYS.astype("M8[s]"),
    "date objects": DAYS.tolist(),
    "nanoseconds": np.datetime64("2024-01-01", "ns") + K.astype("m8[ns]"),
    "timezone-aware": pd.DatetimeIndex(DAYS).tz_localize("Asia/Tokyo"),
    "durations": K.astype("m8[ms]"),
    "times of day": [dt.time(9, int(k)) for k in K],
}


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("column", STEP_COLUMNS.values(), ids=STEP_COLUMNS)
def test_step_is_learned_from_every_column_type(column, splitter):
    X = pd.DataFrame({"k": column, "empty": np.nan})
    model = make_forest(splitter=splitter, min_samples_split=2).fit(X, Y)
    assert_allclose(model.predict(X.iloc[QUERY_ROWS]), [0, 10])


@pytest.fixture
def table(rng):
    def add_missing_values(values):
        return pd.Series(values).mask(rng.random(600) < 0.1)

    return pd.DataFrame(
        {
            "number": add_missing_values(NOISE[:, 0]),
            "integer": add_missing_values(K).astype("Int64"),
            "flag": K % 2 == 0,
            "text": add_missing_values([f"t{k % 7}" for k in K]),
            "category": add_missing_values([f"c{k % 11}" for k in K]).astype("category"),
            "day": add_missing_values(DAYS.astype("M8[us]")),
        }
    )


TABLE_CONVERTERS = {
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    # In pandas 3.0, convert_dtypes overwrites the NaT values of its input, so it gets a copy.
    "arrow-backed": lambda X: X.copy().convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "other dtypes": lambda X: X.astype({"day": "M8[s]", "integer": "float32", "flag": "int8"}),
    "text and category swapped": lambda X: X.astype({"category": object, "text": "category"}),
    "categories reversed": lambda X: X.assign(
        category=X.category.cat.set_categories(["unused", *X.category.cat.categories[::-1]])
    ),
    "csv": lambda X: pl.read_csv(io.StringIO(X.to_csv(index=False)), try_parse_dates=True),
}


@pytest.mark.parametrize("convert", TABLE_CONVERTERS.values(), ids=TABLE_CONVERTERS)
def test_table_formats_give_identical_predictions(table, convert):
    y = Y + NOISE[:, 1]
    model = make_forest().fit(table, y)
    expected = model.predict(table)
    assert_array_equal(model.predict(convert(table)), expected)
    assert_array_equal(make_forest().fit(convert(table), y).predict(table), expected)
    assert_array_equal(model.predict(convert(table[7:8])), expected[7:8])
    assert model.predict(table[:0]).shape == (0,)


ARRAY_CONVERTERS = {
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "reversed view": lambda X: np.broadcast_to(X[::-1].copy()[::-1], X.shape),
    "masked": lambda X: np.ma.array(np.nan_to_num(X, nan=99), mask=np.isnan(X)),
    "lists": lambda X: X.tolist(),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
}


@pytest.mark.parametrize("convert", ARRAY_CONVERTERS.values(), ids=ARRAY_CONVERTERS)
def test_array_layouts_give_identical_predictions(rng, convert):
    X = rng.choice([0, 0, 0, -1, 0.5, 2, np.nan], size=(600, 9))
    y = np.nansum(X, axis=1) + NOISE[:, 0]
    expected = make_forest(max_features=3).fit(X, y).predict(X)
    assert_array_equal(make_forest(max_features=3).fit(convert(X), y).predict(convert(X)), expected)


def test_wide_sparse_matrix_is_not_densified(rng):
    # A dense copy of X would take 320 GB.
    rows, columns = np.arange(20_000), rng.integers(1, 2_000_000, 20_000)
    y = rows % 2
    X = sparse.csr_array((np.ones(20_000), (rows, columns * y)), shape=(20_000, 2_000_000))
    assert_array_equal(make_forest(n_estimators=2, max_depth=3).fit(X, y).predict(X), y)


def test_columns_are_matched_by_name(table):
    model = make_forest().fit(table, Y)
    reordered = table[table.columns[::-1]].assign(extra=[{}] * 600)
    assert_array_equal(model.predict(reordered), model.predict(table))
    with pytest.raises(ValueError, match=r"columns.*'text'"):
        model.predict(table.drop(columns="text"))
    with pytest.raises(ValueError, match=r"duplicate.*'day'"):
        model.predict(pd.concat([table, table.day], axis=1))
    with pytest.warns(UserWarning, match="by position"):
        assert_array_equal(model.predict(table.to_numpy()), model.predict(table))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("dropped_columns", [[], ["day"]])
def test_short_tables_predict_as_long_ones(table, convert, dropped_columns):
    table = table.drop(columns=dropped_columns)
    model = make_forest().fit(table, NOISE)
    expected, reordered = model.predict(table), table[table.columns[::-1]]
    for rows in [slice(0, 1), slice(7, 8), slice(20, 60)]:
        assert_array_equal(model.predict(convert(reordered[rows])), expected[rows])
    restored_schema = pickle.loads(pickle.dumps(model._state.schema))
    assert restored_schema == model._state.schema


def test_unseen_category_is_treated_as_missing(table):
    model = make_forest().fit(table, table.text.isna())
    assert_array_equal(model.predict(table[:10].assign(text="new")), 1)
    assert_array_equal(model.predict(table[:10].assign(text=np.nan)), 1)


def test_column_of_mostly_unseen_categories_warns():
    model = make_forest().fit(pd.DataFrame({"month": [f"{k // 10:02}" for k in K]}), Y)
    with pytest.warns(UserWarning, match="column 'month'.*'0'.*'00'"):
        model.predict(pd.DataFrame({"month": (K // 10).astype(str)}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("repeat_count", [0, 1, 50])
def test_unseen_identifiers_do_not_warn(repeat_count):
    ids = pd.DataFrame({"id": [f"u{max(index, repeat_count)}" for index in range(500)]})
    model = make_forest().fit(ids[:400], Y[:400])
    assert np.ptp(model.predict(ids[400:])) == 0


@pytest.mark.parametrize("dtypes", [("f4", "f8"), ("f8", "f4")])
def test_fractional_categories_match_across_float_widths(dtypes):
    X_train, X_test = ((K / 10).astype(dtype)[:, None] for dtype in dtypes)
    model = make_forest(categorical_features=[0]).fit(X_train, Y)
    assert_array_equal(model.predict(X_test), model.predict(X_train))


def test_ordered_categories_are_split_in_order():
    categories = ["low", "mid", "high"]
    X = pd.DataFrame({"x": pd.Categorical.from_codes(K % 3, categories, ordered=True)})
    # One ordered split cannot isolate the middle category, but one subset split can.
    y = K % 3 == 1
    X_enum = pl.from_pandas(X).cast(pl.String).cast(pl.Enum(categories))
    for ordered in (X, X_enum):
        assert make_forest(max_depth=1).fit(ordered, y).oob_score_ < 0.5
    assert make_forest(max_depth=1, categorical_features=["x"]).fit(X, y).oob_score_ == 1


@pytest.mark.parametrize("selector", [[1], [-1], [False, True], 1])
def test_categorical_features_selects_numeric_columns(selector):
    X = np.c_[NOISE[:, 0], K % 6 * 2.5]
    assert make_forest(max_depth=1, categorical_features=selector).fit(X, K % 2).oob_score_ == 1


@pytest.mark.parametrize(
    ("column", "convert"),
    [
        ("number", lambda x: x.astype(str)),
        ("day", lambda x: x.dt.strftime("%d/%m/%Y")),
        ("day", lambda x: x.astype("int64")),
        ("day", lambda x: x.dt.tz_localize("UTC")),
        ("text", lambda x: np.arange(600)),
        ("number", lambda x: [1.0, "?"] * 300),
    ],
)
def test_column_type_change_after_fit_raises(table, column, convert):
    model, converted = make_forest().fit(table, Y), table.assign(**{column: convert(table[column])})
    with pytest.raises(TypeError, match=f"column '{column}'"):
        model.predict(converted)


@pytest.mark.parametrize(
    ("text", "example"),
    [
        (["#DIV/0!", *K[1:].astype(str)], "#DIV/0!"),
        ([f"{k},5" for k in K], "0,5"),
        ([f"{k}%" for k in K], "0%"),
        ([f"£{k}" for k in K], "£0"),
    ],
)
def test_numbers_stored_as_text_raise_unless_declared_categorical(text, example):
    X = pd.DataFrame({"price": text})
    with pytest.raises(TypeError, match=f"column 'price'.*num.*{example}"):
        make_forest().fit(X, Y)
    assert make_forest(categorical_features=["price"]).fit(X, Y).oob_score_ > 0.99


def test_integers_that_collide_in_float64_raise():
    with pytest.raises(ValueError, match=r"column 'id'.*float64"):
        make_forest().fit(pd.DataFrame({"id": np.where(K == 0, 0, K + 2**60)}), Y)


def test_sparse_and_wide_traversals_match_scikit_learn(rng):
    X = sparse.random(400, 3000, 0.004, "lil", random_state=0, data_rvs=rng.standard_normal)
    X[:, 0], X[::7, 1] = rng.normal(size=(400, 1)), np.nan
    y, X = X[:, 2:].sum(axis=1).A1 + X[:, 0].toarray().ravel(), X.tocsr().astype(np.float32)
    model = make_forest(n_estimators=9, max_features=0.3).fit(X, y)
    expected = model.to_sklearn().apply(X.toarray())
    assert_array_equal(model.apply(X), expected)
    assert_array_equal(model.apply(X.toarray()), expected)
    is_oob = np.array([~np.isin(range(400), rows) for rows in model.estimators_samples_]).T
    oob_sums = np.sum(model.predict_trees(X) * is_oob, axis=1)
    assert_allclose(np.nan_to_num(model.oob_prediction_) * is_oob.sum(axis=1), oob_sums, atol=1e-12)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("offset", [0, 2**60])
def test_numeric_frames_that_are_converted_whole(convert, offset):
    columns = {f"noise{index}": np.full(600, np.nan, np.float32) for index in range(10)}
    model = make_forest().fit(convert(columns | {"k": K + offset}), Y)
    reordered = convert({"extra": K, "k": K + offset} | columns)
    assert_array_equal(model.predict(reordered), Y)
