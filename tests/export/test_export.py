"""Models exported to scikit-learn, Treelite and ONNX make the same predictions as the original."""

import datetime as dt
import pickle
from decimal import Decimal
from pathlib import Path

import model_fixtures
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.datasets import load_diabetes
from step_data import K, Y, make_forest, predict_numeric

import weald

RNG = np.random.default_rng(0)
X_TRAIN = RNG.integers(12, size=(400, 4)).astype(float)
#: Half of these values lie exactly on the thresholds between the integers of X_TRAIN.
X_TEST = RNG.integers(24, size=(900, 4)) / 2
TARGET = X_TRAIN[:, 0] * X_TRAIN[:, 1] % 7 + X_TRAIN[:, 2] + RNG.random(400)
X_TRAIN[RNG.random(X_TRAIN.shape) < 0.1] = X_TEST[RNG.random(X_TEST.shape) < 0.1] = np.nan
LABELS = np.array(["b", "c", "a"])[(TARGET // 6).astype(int) % 3]
CODES = np.arange(120) % 4
SMALL_FOREST = {"n_estimators": 7, "random_state": 0}
MODEL_FACTORIES = {
    "tree": lambda X: weald.DecisionTreeRegressor(random_state=0).fit(X, TARGET),
    "single leaf": lambda X: weald.DecisionTreeClassifier(ccp_alpha=9).fit(X, LABELS),
    "weighted": lambda X: weald.RandomForestRegressor(**SMALL_FOREST).fit(X, TARGET, TARGET),
    "multi-output regressor": lambda X: weald.ExtraTreesRegressor(**SMALL_FOREST).fit(
        X, np.c_[TARGET, -2 * TARGET]
    ),
    "binary": lambda X: weald.ExtraTreesClassifier(max_depth=6, **SMALL_FOREST).fit(X, TARGET > 9),
    "hard voting": lambda X: weald.RandomForestClassifier(
        voting="hard", vote_power=4, **SMALL_FOREST
    ).fit(X, LABELS),
    "multi-output classifier": lambda X: weald.RandomForestClassifier(**SMALL_FOREST).fit(
        X, np.c_[TARGET // 6, TARGET > 9]
    ),
    "categorical": lambda X: weald.RandomForestRegressor(
        categorical_features=[1], **SMALL_FOREST
    ).fit(X, TARGET),
}


def make_mixed_table(X, category_offset=0):
    """Convert X to a table with every column type. An offset introduces an unseen category."""
    a, b, c, d = map(pd.Series, X.T)
    return pd.DataFrame(
        {
            "text": a.map(lambda value: f"é{int(value) + category_offset}", na_action="ignore"),
            "number": b,
            "size": pd.Categorical.from_codes((c // 4).fillna(-1).astype(int), [*"SML"], True),
            "day": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(d, "D"),
            "duration": pd.to_timedelta(c, "h"),
            "large_integer": 2**60 + (2 * d).fillna(0).astype(int),
        }
    )


def predict_matrix(model, X):
    """Return predictions or probabilities, with the columns of all outputs concatenated."""
    values = predict_numeric(model, X)
    return (np.hstack(values) if isinstance(values, list) else values).reshape(len(X), -1)


def round_trip_sklearn(model):
    """Export to scikit-learn and unpickle, asserting that the pickle does not depend on weald."""
    contents = pickle.dumps(model.to_sklearn())
    assert b"weald" not in contents
    return pickle.loads(contents)


def run_treelite(model, X):
    return treelite.gtil.predict(model.to_treelite(), model.encode(X))


def run_onnx(model, X):
    exported = model.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    float_type = np.float64 if "Auto" in type(model).__name__ else np.float32
    if isinstance(X, np.ndarray):
        return session.run(None, {"X": X.astype(float_type)})
    second, epoch = pd.Timedelta(1, "s"), pd.Timestamp(0, tz="UTC")
    columns = X.assign(
        number=X["number"].astype(float_type),
        day=(X["day"] - epoch) / second,
        duration=X["duration"] / second,
        **{name: X[name].astype(object).fillna("") for name in ("text", "size")},
    )
    return session.run(None, {name: column.to_numpy()[:, None] for name, column in columns.items()})


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (weald.AutoForestRegressor(), np.c_[TARGET**3, -TARGET]),
        (weald.AutoForestRegressor(criterion="poisson"), TARGET),
        (weald.AutoForestRegressor(), np.full(400, 7.0)),
        (weald.AutoForestClassifier(), LABELS),
    ],
)
@pytest.mark.filterwarnings("ignore:.*constant:UserWarning")
def test_onnx_matches_auto_forest(model, y, is_table):
    X, X_test = X_TRAIN[:120], X_TEST[:300]
    if not is_table:
        # float32 would merge these values.
        X, X_test = X / 10 + 1e9, X_test / 10 + 1e9
    if is_table:
        # The times span years, and so get every calendar feature.
        X, X_test = make_mixed_table(X), make_mixed_table(X_test, category_offset=1)
        for table in X, X_test:
            table["day"] += (table["day"] - table["day"].min()) * 100.1
    model.set_params(random_state=0).fit(X, y[:120])
    assert len(model._state.predictor.calendar_features) == 4 * is_table
    *labels, values = run_onnx(model, X_test)
    assert_allclose(values, predict_matrix(model, X_test), rtol=1e-5, atol=1e-6 * values.max())
    if labels:
        assert_array_equal(labels[0], model.predict(X_test))


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_every_runtime_matches_the_model(name, is_table):
    X, X_test = X_TRAIN, X_TEST
    if is_table:
        X, X_test = make_mixed_table(X), make_mixed_table(X_test, category_offset=1)
    model = MODEL_FACTORIES[name](X)
    expected = predict_matrix(model, X_test)

    assert_allclose(predict_matrix(round_trip_sklearn(model), X_test), expected, atol=1e-12)

    # Treelite pads every output to the largest number of classes.
    class_counts = np.atleast_1d(getattr(model, "n_classes_", [1] * model.n_outputs_))
    is_class = np.arange(max(class_counts)) < np.c_[class_counts]
    assert_allclose(run_treelite(model, X_test)[:, is_class], expected, atol=1e-12)

    # An ONNX classifier returns labels and then probabilities, for each output.
    outputs = run_onnx(model, X_test)
    assert_allclose(np.hstack(outputs[is_classifier(model) :: 2]), expected, rtol=1e-5, atol=1e-6)
    if name in ("single leaf", "hard voting"):
        assert_array_equal(outputs[0], model.predict(X_test))


@pytest.mark.parametrize(
    "column",
    [
        pd.cut(CODES, 4),
        pd.Categorical(CODES % 2 == 0),
        pd.Categorical(np.float32(CODES / 10)),
        pd.Categorical([Decimal(int(code)) / 4 for code in CODES]),
        pd.Categorical(2**60 + CODES),
        [b"%d" % code for code in CODES],
        [dt.time(code) for code in CODES],
        pd.array([None if code == 1 else 2**60 + int(code) for code in CODES], "UInt64"),
    ],
)
def test_sklearn_export_encodes_every_category_type(column):
    table = pd.DataFrame({"v": column})
    assert_array_equal(make_forest().fit(table, CODES % 2).to_sklearn().predict(table), CODES % 2)


@pytest.mark.filterwarnings("ignore:.*column 'v':UserWarning")
def test_sklearn_export_normalizes_categories_as_the_model_does():
    table = pd.DataFrame({"v": ["New York", "(0, 5]", "b", "B", None]})
    model = weald.DecisionTreeRegressor().fit(table, range(5))
    table = pd.DataFrame({"v": [" new  YORK.", "(0.0, 5.0]", "b", "B", "b ", "other", None]})
    for predictor in model, round_trip_sklearn(model):
        assert_array_equal(predictor.predict(table), [0, 1, 2, 3, 4, 4, 4])
        assert_array_equal(predictor.predict(table[-1:]), [4])


def test_treelite_reads_implicit_sparse_entries_as_zero():
    X = sparse.csr_array(CODES[:, None])
    assert_array_equal(run_treelite(make_forest().fit(X, CODES), X).ravel(), CODES)


def test_thresholds_separate_adjacent_float32_values():
    X = (1 + np.arange(64) * np.float32(2**-23)).astype(np.float32)[:, None]
    model = weald.DecisionTreeRegressor().fit(X, np.arange(64))
    assert_array_equal(model.to_sklearn().predict(X), np.arange(64))
    assert_array_equal(run_onnx(model, X)[0][:, 0], np.arange(64))


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_float32_exports_raise_if_splits_need_float64(splitter):
    table = pd.DataFrame({"timestamp": 1.7e9 + K})
    model = make_forest(splitter=splitter).fit(table, Y)
    for export in model.to_sklearn, model.to_onnx:
        with pytest.raises(ValueError, match=r"float32.*'timestamp'|'timestamp'.*float32"):
            export()
    assert_allclose(run_treelite(model, table).ravel(), model.predict(table))


def test_float32_exports_accept_collisions_away_from_splits():
    X = 1.7e9 + 1e6 * Y[:, None] + K[:, None]
    model = make_forest().fit(X, Y)
    assert_array_equal(model.to_sklearn().predict(X), Y)
    assert_allclose(run_onnx(model, X)[0][:, 0], Y, atol=1e-5)


def test_onnx_export_accepts_rare_float32_collisions(rng):
    X = rng.normal(size=(20_000, 2))
    assert len(np.unique(X.astype(np.float32))) < X.size
    model = make_forest().fit(X, rng.random(20_000))
    is_match = np.isclose(run_onnx(model, X)[0][:, 0], model.predict(X), rtol=1e-5)
    assert is_match.mean() > 0.999


@pytest.mark.parametrize("forest_class", [weald.RandomForestRegressor, weald.ExtraTreesRegressor])
def test_exports_match_the_model_on_float64_input_at_every_threshold(forest_class):
    X, y = load_diabetes(return_X_y=True)
    model = forest_class(10, random_state=0).fit(X, y)
    nodes = model.estimators_[0].tree_
    split_nodes = np.flatnonzero(nodes.feature >= 0)
    thresholds, batches = nodes.threshold[split_nodes], [X]
    for values in np.nextafter(thresholds, -np.inf), thresholds, np.nextafter(thresholds, np.inf):
        batch = X[split_nodes % len(X)]
        batch[range(len(batch)), nodes.feature[split_nodes]] = values
        batches.append(batch)
    X_test = np.vstack(batches)
    exported, expected = model.to_sklearn(), model.predict(X_test)
    assert type(exported).__name__ == forest_class.__name__
    assert_allclose(exported.predict(X_test), expected, rtol=1e-12)
    assert_allclose(run_onnx(model, X_test)[0][:, 0], expected, rtol=1e-7)
    assert_array_equal(model.predict(X_test.astype(np.float32)), expected)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_sklearn_export_separates_two_values_that_collide_in_float32(convert, rng):
    X, y = rng.normal(size=(5000, 3)), rng.normal(size=5000)
    X[1], X[2::9, 1] = X[0] * [1, 1 + 1e-12, 1], np.nan
    model = weald.DecisionTreeRegressor().fit(convert(X), y)
    assert_allclose(round_trip_sklearn(model).predict(convert(X)), y, rtol=1e-12)


def test_format_1_model_exports_exactly():
    model = weald.load(Path(model_fixtures.__file__).parent / "models" / "format1" / "step.weald")
    X = np.c_[[29.0, 29.5, 29.5 + 1e-12, 30.0]]
    assert_array_equal(model.to_sklearn().predict(X), [0, 0, 10, 10])


def test_onnx_keeps_float32_precision_on_targets_with_a_large_offset(rng):
    X = rng.random((300, 3), np.float32)
    y = 101_325 * (X[:, 1] > 0.5) + 10 * X[:, 0].astype(float) + rng.normal(size=300)
    model = weald.RandomForestRegressor(random_state=0).fit(X, y)
    assert_allclose(run_onnx(model, X)[0][:, 0], model.predict(X), rtol=1e-7)


@pytest.mark.parametrize("name", ["weighted", "multi-output classifier"])
def test_onnx_export_raises_above_the_protobuf_size_limit(name, monkeypatch):
    limit_name = "weald._export.onnx_model._MAX_PROTOBUF_BYTES"
    model = MODEL_FACTORIES[name](X_TRAIN)
    byte_count = model.to_onnx().ByteSize()
    monkeypatch.setattr(limit_name, 1.15 * byte_count)
    assert model.to_onnx().ByteSize() == byte_count
    monkeypatch.setattr(limit_name, 0.98 * byte_count)
    with pytest.raises(ValueError, match="2 GiB"):
        model.to_onnx()


def test_sklearn_export_keeps_feature_importances():
    model = MODEL_FACTORIES["weighted"](np.nan_to_num(X_TRAIN))
    assert_allclose(model.to_sklearn().feature_importances_, model.feature_importances_)


def test_unpickled_model_exports():
    model = pickle.loads(pickle.dumps(model_fixtures.MODELS["classifier"]()))
    table = model_fixtures.TABLE
    assert_allclose(model.to_sklearn().predict_proba(table), model.predict_proba(table))
