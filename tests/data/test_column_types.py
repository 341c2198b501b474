"""Categories, text and less common column types, in X and in the other arguments of fit."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score

import weald


def fit_tree(column, y, **params):
    return weald.DecisionTreeRegressor(**params).fit(pd.DataFrame({"c": column}), y)


def predict_column(model, column):
    return model.predict(pd.DataFrame({"c": column}))


@pytest.mark.parametrize("convert", [lambda table: table, pa.table])
@pytest.mark.parametrize("categories", [[1, 2, 3, 4, 5, 6], [*"fedcba"]], ids=str)
def test_declared_categories_keep_their_order_when_absent_from_fit(categories, convert):
    def make_table(codes):
        return convert(pd.DataFrame({"c": pd.Categorical.from_codes(codes, categories, True)}))

    codes = np.repeat([1, 2, 4], [100, 30, 20])
    model = weald.DecisionTreeRegressor().fit(make_table(codes), codes)
    assert_array_equal(model.predict(make_table(range(6))), [1, 1, 2, 2, 4, 4])


def test_undeclared_category_of_ordered_column_warns():
    model = fit_tree(pd.Categorical(["S", "L"], ["S", "L"], ordered=True), [0, 1])
    with pytest.warns(UserWarning, match="'XL'.*ordered"):
        predict_column(model, ["XL"])


def test_categories_match_after_normalization_unless_ambiguous():
    model = fit_tree(["New York", "Köln", "Köln"] * 5, [1, 0, 0] * 5)
    assert_array_equal(predict_column(model, ["new  york", " NEW YORK", "Ko\u0308ln"]), [1, 1, 0])
    with pytest.warns(UserWarning, match="column 'c'.*case"):
        model = fit_tree(["a", "A", "b", "b"], [1, 2, 0, 0])
    assert_array_equal(predict_column(model, ["a", "A"]), [1, 2])
    with pytest.warns(UserWarning, match="column 'c'.*'a '"):
        predict_column(model, ["a "])


def test_intervals_match_by_value_and_are_ordered():
    ages = np.arange(1, 121)
    intervals = pd.cut(ages, [0, 5, 30, 100, 120])
    for column in intervals, intervals.astype(object), pd.arrays.IntervalArray(intervals):
        model = fit_tree(column, ages > 30, max_depth=1)
        assert_array_equal(predict_column(model, pd.cut([9, 110], [0.0, 5, 30, 100, 120])), [0, 1])
        assert "c <= (5, 30]" in weald.export_text(model)


@pytest.mark.parametrize("date_count", [4, 40])
@pytest.mark.parametrize(
    "date_format",
    [
        *["%Y/%m/%d", "%d-%m-%Y", "%m/%d/%y", "%d.%m.%y", "%Y-%m", "%m/%Y", "%Y%m%d", "%Y%m"],
        *["%b %d, %Y", "%d %B %Y", "%d-%b-%y", "%d%b%Y", "%b-%y", "%B %Y", "%a, %d %b %Y"],
        *["%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y-W%W", "%d. Mai %Y %H:%M"],
        *["%b-%d-%Y", "%b/%d/%Y", "%Y-%m-%d %H", "%Y%m%d_%H%M%S", "%Y-%m-%d_%H-%M-%S"],
        *["%H:%M %d/%m/%Y", "%b %d, %Y %I%p", "%G-W%V-%u", "%Y年%m月", "%c"],
    ],
)
def test_dates_stored_as_text_raise_unless_declared_categorical(date_format, date_count):
    dates = pd.date_range("2020-01-01", periods=date_count, freq="397D")
    text = [*(date.strftime(date_format) for date in dates), "unknown"]
    y = range(len(text))
    with pytest.raises(TypeError, match=r"column 'c'.*dates"):
        fit_tree(text, y)
    assert fit_tree(text, y, categorical_features=["c"]).get_n_leaves() == len(text)


@pytest.mark.parametrize(
    "template", ["03:{:02}:00+00:00", "{} days 01:00:00", "4{}:05:03", "4{}h 5m 3s", "PT4{}S"]
)
def test_times_and_durations_stored_as_text_raise(template):
    with pytest.raises(TypeError, match=r"column 'c'.*durations"):
        fit_tree([template.format(number) for number in range(30)], range(30))


@pytest.mark.parametrize(
    "template",
    [
        *["{} kg", "{}km/h", "{} m²", "{}°C", "USD {}", "{} €", "R$ {},50", "{}k", "1 {:03}"],
        *["{}h 30m", "${}/mo", "AED {}", "{}+", "{} sq ft"],
    ],
)
def test_numbers_with_units_raise_if_many_and_warn_if_few(template):
    with pytest.raises(TypeError, match=r"column 'c'.*numbers"):
        fit_tree([template.format(number) for number in range(30)], range(30))
    with pytest.warns(UserWarning, match="column 'c'.*numbers"):
        fit_tree([template.format(number) for number in range(5)], range(5))


@pytest.mark.parametrize(
    "categories",
    [
        [f"u{number}" for number in range(50)],
        [f"{number:05}" for number in range(0, 99_999, 999)],
        [f"{row}{seat}" for row in range(1, 20) for seat in "ABCDEF"],
        [f"Model {year}" for year in range(2000, 2020)],
        [f"{number} Main St" for number in range(100, 150)],
        [f"{number} N Elm Avenue" for number in range(1, 50)],
        [f"{year}F{number}" for year in range(1980, 1990) for number in range(1, 5)],
        [f"SKU {number}" for number in range(50)],
        ["18-24", "25-34", "35-44", "45-54"],
        ["0", "1", "2", "3+"],
        [uuid.uuid5(uuid.NAMESPACE_OID, str(number)).hex for number in range(50)],
    ],
    ids=lambda categories: categories[-1],
)
def test_codes_with_digits_are_read_as_categories(categories):
    y = range(len(categories))
    assert_array_equal(predict_column(fit_tree(categories, y), categories), y)


def test_periods_are_ordered_by_time():
    model = fit_tree(pd.period_range("2020-01", periods=20, freq="M"), range(20))
    periods = pd.PeriodIndex(["2019-01", "2030-01"], freq="M")
    with pytest.warns(UserWarning, match="outside its range"):
        assert_array_equal(predict_column(model, periods), [0, 19])


CODES = np.arange(4000) % 4
UUIDS = [uuid.UUID(int=int(code)) for code in CODES]
TEXT = pl.DataFrame({"c": ["a", "b", None, "c"] * 1000})
TABLE_FACTORIES = {
    "UUID objects": lambda: pd.DataFrame({"c": UUIDS}),
    "Arrow UUIDs": lambda: pa.table({"c": pa.array([u.bytes for u in UUIDS], pa.uuid())}),
    "polars objects": lambda: pl.DataFrame({"c": UUIDS}),
    "Int128": lambda: pl.DataFrame(
        {"c": pl.Series([2**100 * int(code) for code in CODES], dtype=pl.Int128)}
    ),
    "string views": lambda: pa.table(TEXT),
    "dictionary of views": lambda: pa.table(TEXT.cast(pl.Categorical)),
    "ordered views": lambda: pa.table(TEXT.cast(pl.Enum([*"cab"]))),
    "views in pandas": lambda: pa.table(TEXT).to_pandas(types_mapper=pd.ArrowDtype),
    "record batch reader": lambda: pa.table(TEXT).to_reader(),
    "NaN column name": lambda: pd.get_dummies(pd.Series([1, 2, None, 3] * 1000), dummy_na=True),
    "Interval column names": lambda: pd.get_dummies(pd.cut(CODES, 4)),
    "Period column names": lambda: pd.get_dummies(pd.PeriodIndex.from_ordinals(CODES, freq="M")),
}


@pytest.mark.parametrize("name", TABLE_FACTORIES)
def test_uncommon_tables_fit_predict_and_round_trip(name, tmp_path):
    make_table = TABLE_FACTORIES[name]
    model = weald.DecisionTreeRegressor().fit(make_table(), CODES)
    model.save(tmp_path / "model")
    for loaded in model, weald.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(loaded.predict(make_table()), CODES)
    if name != "record batch reader":
        assert_array_equal(model.predict(make_table()[:7]), CODES[:7])


def make_dictionary_array(null_encoding="mask"):
    return pa.array([1, 2, None] * 10).dictionary_encode(null_encoding)


NULL_COLUMN_FACTORIES = {
    "dictionary": make_dictionary_array,
    "chunked dictionary": lambda: pa.chunked_array([make_dictionary_array()]),
    "null in a dictionary": lambda: make_dictionary_array("encode"),
    "table": lambda: pa.table({"y": make_dictionary_array()}),
    "pandas dictionary": lambda: pd.Series(pd.arrays.ArrowExtensionArray(make_dictionary_array())),
    "Int128": lambda: pl.Series([1, 2, None] * 10, dtype=pl.Int128),
    "polars boolean": lambda: pl.Series([True, False, None] * 10),
    "nullable": lambda: pd.array([1, 2, None] * 10),
    "categorical": lambda: pd.Categorical([1, 2, None] * 10),
    "sparse": lambda: pd.Series([1, 2, None] * 10, dtype="Sparse[float]"),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("name", NULL_COLUMN_FACTORIES)
@pytest.mark.parametrize("argument", ["y", "sample_weight", "clusters"])
@pytest.mark.parametrize(
    "estimator_class", [weald.DecisionTreeRegressor, weald.DecisionTreeClassifier]
)
def test_nulls_in_arguments_other_than_x_raise(estimator_class, argument, name):
    arguments = {"y": np.arange(30) % 2} | {argument: NULL_COLUMN_FACTORIES[name]()}
    with pytest.raises(ValueError, match=rf"\b{argument} .*NaN"):
        estimator_class().fit(np.arange(30.0)[:, None], **arguments)


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([True, False] * 10, dtype=object),
        pd.Series([3, 7] * 10, dtype=object),
        pl.Series([3, 7] * 10, dtype=pl.Int128),
        pa.table(pl.DataFrame({"y": ["a", "b"] * 10}))["y"],
    ],
    ids=["booleans", "integers", "Int128", "string views"],
)
def test_score_accepts_class_labels_of_any_dtype(y):
    X = np.arange(20)[:, None] % 2
    model = weald.DecisionTreeClassifier().fit(X, y)
    labels = y.to_pylist() if hasattr(y, "to_pylist") else y.to_list()
    assert model.score(X, y) == accuracy_score(labels, model.predict(X)) == 1


@pytest.mark.parametrize(
    ("column", "value"), [("region", "N"), ("region", None), ("zip", 99999), ("x", np.nan)]
)
def test_entirely_unseen_or_missing_column_warns_once(column, value):
    table = pd.DataFrame({"region": ["North", "South"] * 100, "zip": [10115, 80331] * 100})
    table = table.assign(x=np.arange(200.0), rare=[1.0] + [np.nan] * 199)
    model = weald.DecisionTreeRegressor(categorical_features=["zip"]).fit(table, table.x)
    with pytest.warns(UserWarning, match=f"column '{column}'") as records:
        model.predict(table[100:].assign(**{column: value}))
    assert len(records) == 1


def test_entirely_missing_array_column_warns(rng):
    X = rng.random((50, 2))
    model = weald.DecisionTreeRegressor().fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="column 1 .*missing"):
        predictions = model.predict(X * [1, np.nan])
    assert_allclose(predictions, X[:, 0], atol=0.1)
