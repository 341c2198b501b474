"""Every estimator is invariant to scale, table format, column order and thread count."""

import io
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from step_data import K, W, X, Y, make_forest, predict_numeric

import weald
from weald._data import tables
from weald._data.schema import Schema

RNG = np.random.default_rng(5)
TABLE = pd.DataFrame(
    {
        "k": K,
        "incomplete": np.where(RNG.random(600) < 0.2, np.nan, RNG.integers(99, size=600)),
        "text": RNG.choice(["a", "b b", "é", None], 600),
        "flag": RNG.random(600) < 0.5,
    }
)
#: The jitter keeps values off the thresholds, where rounding could send them either way.
JITTERED_TABLE = TABLE.assign(k=K + X[:, 1] / 9, incomplete=TABLE["incomplete"] + X[:, 2] / 9)
TREATMENT = W + RNG.random(600)
TARGET = (Y * TREATMENT + 4 * (TABLE["text"] == "a") + RNG.normal(size=600)).to_numpy()
WEIGHTS = RNG.uniform(1, 2, 600)
REGRESSORS = [
    weald.DecisionTreeRegressor,
    weald.RandomForestRegressor,
    weald.ExtraTreesRegressor,
    weald.AutoForestRegressor,
    weald.QuantileForest,
    weald.LocalLinearForest,
    weald.MomentForest,
]
CLASSIFIERS = [weald.RandomForestClassifier, weald.AutoForestClassifier]
CAUSAL_FORESTS = [weald.CausalForest, weald.InstrumentalForest]
parametrize_estimators = pytest.mark.parametrize(
    "estimator_class", REGRESSORS + CLASSIFIERS + CAUSAL_FORESTS
)
SCALES = st.integers(-12, 12).map(lambda exponent: 1.7 * 10.0**exponent)
SHIFTS = st.integers(-999, 999)


def fit_model(
    estimator_class, X=TABLE, y=TARGET, treatment=TREATMENT, instrument=W, weights=WEIGHTS, **params
):
    if "n_estimators" in estimator_class().get_params():
        params["n_estimators"] = 8
    fit_arguments = {
        weald.MomentForest: {"jacobian": [[1]]},
        weald.CausalForest: {"treatment": treatment},
        weald.InstrumentalForest: {"treatment": treatment, "instrument": instrument},
    }.get(estimator_class, {})
    model = estimator_class(random_state=0, **params)
    return model.fit(X, TARGET > 8 if is_classifier(model) else y, weights, **fit_arguments)


@cache
def fit_reference_model(estimator_class, is_jittered=False):
    """The tests share this model, and must not modify it."""
    return fit_model(estimator_class, JITTERED_TABLE if is_jittered else TABLE, n_jobs=1)


@parametrize_estimators
@given(scale=SCALES, shift=SHIFTS)
def test_predictions_are_invariant_to_feature_scale(estimator_class, scale, shift):
    table = JITTERED_TABLE
    scaled = table.assign(k=(table["k"] + shift) * scale, incomplete=table["incomplete"] * scale)
    expected = predict_numeric(fit_reference_model(estimator_class, is_jittered=True), table)
    assert_allclose(
        predict_numeric(fit_model(estimator_class, scaled), scaled), expected, atol=1e-9
    )


@parametrize_estimators
@given(y_scale=SCALES, t_scale=SCALES, z_scale=SCALES, weight_scale=SCALES, shift=SHIFTS)
def test_predictions_are_equivariant_to_the_scale_of_other_inputs(
    estimator_class, y_scale, t_scale, z_scale, weight_scale, shift
):
    model = fit_model(
        estimator_class,
        y=(TARGET + shift) * y_scale,
        treatment=(TREATMENT + shift) * t_scale,
        instrument=(shift - W) * z_scale,
        weights=WEIGHTS * weight_scale,
    )
    predictions = predict_numeric(model, TABLE)
    if estimator_class in CAUSAL_FORESTS:
        predictions = predictions * t_scale / y_scale
    elif estimator_class in REGRESSORS:
        predictions = predictions / y_scale - shift
    expected = predict_numeric(fit_reference_model(estimator_class), TABLE)
    assert_allclose(predictions, expected, atol=1e-6)


@given(increments=st.lists(st.floats(1e-3, 1e3), min_size=60, max_size=60))
def test_monotonic_transform_preserves_the_partition_of_in_bag_rows(increments):
    transformed = TABLE.assign(k=np.cumsum(increments)[K])
    first, second = (fit_model(weald.RandomForestRegressor, X) for X in (TABLE, transformed))
    first_leaves, second_leaves = first.apply(TABLE), second.apply(transformed)
    for tree_index, rows in enumerate(first.estimators_samples_):
        assert_array_equal(first_leaves[rows, tree_index], second_leaves[rows, tree_index])


def round_trip_csv(table, read_csv):
    return read_csv(io.BytesIO(table.to_csv(index=False).encode()))


TABLE_CONVERTERS = {
    "reordered": lambda X: X.iloc[:, ::-1].assign(
        text=pd.Categorical(X["text"], ["é", "z", "b b", "a"]), extra=1
    ),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow-backed": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "polars": pl.from_pandas,
    "pyarrow": pa.table,
    "pandas csv": lambda X: round_trip_csv(X, pd.read_csv),
    "polars csv": lambda X: round_trip_csv(X, pl.read_csv),
    "json": lambda X: pd.read_json(io.StringIO(X.to_json(orient="records"))),
    "parquet": lambda X: pl.read_parquet(io.BytesIO(X.to_parquet())),
}


@parametrize_estimators
@pytest.mark.parametrize("table_format", TABLE_CONVERTERS)
def test_table_format_and_thread_count_give_identical_predictions(estimator_class, table_format):
    model, converted = fit_reference_model(estimator_class), TABLE_CONVERTERS[table_format](TABLE)
    expected = predict_numeric(model, TABLE)
    assert_array_equal(predict_numeric(model, converted), expected)
    if table_format != "reordered":
        refitted = fit_model(estimator_class, converted, n_jobs=3)
        assert_array_equal(predict_numeric(refitted, TABLE), expected)


NUMERIC_DTYPES = [f"{prefix}{bits}" for prefix in ("Int", "UInt") for bits in (8, 16, 32, 64)]
NUMERIC_DTYPES += ["Float32", "Float64"]


@pytest.mark.parametrize(
    "column",
    [
        *(
            pd.Series(K, dtype=dtype)
            for dtype in [*NUMERIC_DTYPES, "float16", ">i4", pd.SparseDtype(int, 0)]
        ),
        *(pl.Series(K).cast(getattr(pl, dtype)) for dtype in [*NUMERIC_DTYPES, "Int128"]),
        pl.Series(K).cast(pl.Decimal(9, 2)),
        *(pa.array(K).cast(dtype.lower()) for dtype in NUMERIC_DTYPES),
        pa.chunked_array([K[:7], K[7:]]),
    ],
    ids=lambda column: (
        f"{type(column).__module__[:6]}-{getattr(column, 'dtype', None) or column.type}"
    ),
)
def test_numeric_dtypes_give_identical_predictions(column):
    table = pa.table({"k": column}) if hasattr(column, "type") else column.rename("k").to_frame()
    int64_table = pd.DataFrame({"k": K})
    model = make_forest().fit(int64_table, TARGET)
    expected = model.predict(int64_table)
    assert_array_equal(model.predict(table), expected)
    assert_array_equal(make_forest().fit(table, TARGET).predict(int64_table), expected)


def test_columns_altered_by_a_csv_round_trip_are_reported():
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(K, "D"),
            "roof": np.where(W, "None", "tile"),
        }
    )
    # read_csv leaves the dates as text, and parses the category "None" as a missing value.
    model, reloaded = make_forest().fit(table, TARGET), round_trip_csv(table, pd.read_csv)
    assert_array_equal(model.predict(table.assign(day=reloaded["day"])), model.predict(table))
    with pytest.raises(TypeError, match="column 'day'"):
        make_forest().fit(reloaded, TARGET)
    with pytest.warns(UserWarning, match="column 'roof'.*'None'"):
        model.predict(table.assign(roof=reloaded["roof"]))
    for roofs in table["roof"].str.upper(), table["roof"] + "\u00a0":
        assert_array_equal(model.predict(table.assign(roof=roofs)), model.predict(table))


@parametrize_estimators
def test_empty_table_gives_empty_predictions(estimator_class):
    assert len(predict_numeric(fit_reference_model(estimator_class), TABLE[:0])) == 0


@pytest.mark.parametrize("estimator_class", REGRESSORS)
def test_predictions_from_few_rows_stay_within_the_target_range(estimator_class):
    y = TARGET[:12]
    predictions = fit_model(estimator_class, TABLE[:12], y, weights=None).predict(TABLE)
    assert y.min() <= predictions.min()
    assert predictions.max() <= y.max()


@pytest.mark.parametrize("table_format", TABLE_CONVERTERS)
@pytest.mark.parametrize("batch_size", [1, 7, 40])
def test_predictions_are_invariant_to_batch_size(table_format, batch_size):
    model = fit_reference_model(weald.RandomForestRegressor)
    table = TABLE_CONVERTERS[table_format](TABLE)
    starts = range(0, 40, batch_size)
    batches = [model.predict(table[start : start + batch_size]) for start in starts]
    assert_array_equal(np.concatenate(batches)[:40], model.predict(TABLE)[:40])


COLUMN_VALUES = {
    "number": st.sampled_from([1, 2.5, True, None, np.nan, 2**60 + 1, "1", "a"]),
    "text": st.sampled_from(["a", "A ", "NA", "new", None, np.nan, 1.0]),
}


@given(st.lists(st.fixed_dictionaries(COLUMN_VALUES), min_size=1, max_size=3), st.booleans())
def test_fast_path_for_short_tables_matches_the_general_path(rows, has_na_category):
    training = pd.DataFrame(
        {"number": [1.0, 2.0], "text": ["a", "NA" if has_na_category else None]}
    )
    schema, results = Schema.fit(training)[0], []
    for max_short_rows in 0, 300:
        with mock.patch.object(tables, "_MAX_OBJECT_CONVERSION_ROWS", max_short_rows):
            try:
                results.append(
                    schema.encode(pd.DataFrame(rows), "").to_matrix().astype(str).tolist()
                )
            except (TypeError, ValueError, UserWarning) as error:
                # Both paths must also raise the same error, or issue the same warning.
                results.append(repr(error))
    assert results[0] == results[1]
