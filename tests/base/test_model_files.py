"""Model files and pickles round-trip, and damaged files and failed saves raise clear errors."""

import copy
import dataclasses
import datetime as dt
import errno
import json
import pickle
import re
import signal
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_fixtures import MODELS, collect_outputs
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from step_data import OUTCOME, K, W, X, Y, make_causal_forest, make_forest

import weald
from weald import _core
from weald._base import sklearn_objects
from weald._base.format_schema import RECORD_FIELDS
from weald._utils.records import SERIALIZABLE_CLASSES
from weald._utils.runtime import Runtime

RELEASED_FILES = sorted(
    file for file in Path(__file__).parents[1].glob("models/*/*") if file.suffix != ".npz"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.weald"


def save_and_load(model, path):
    model.save(path)
    return weald.load(path)


@pytest.mark.parametrize("name", MODELS)
def test_every_estimator_round_trips(name, path):
    model = MODELS[name]()
    attributes = set(vars(model))
    for loaded in (
        save_and_load(model, path),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert type(loaded) is type(model)
        assert vars(loaded).keys() == attributes
        assert str(loaded) == str(model)
        assert_equal(collect_outputs(loaded), collect_outputs(model))
    # A pickle keeps a function, such as the regressor's score, beside the file.
    assert (path.read_bytes() in pickle.dumps(model)) == (name != "regressor")


@pytest.mark.parametrize("file", RELEASED_FILES, ids=lambda file: f"{file.parent.name}-{file.name}")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_released_files_and_pickles_keep_their_outputs(file):
    model = weald.load(file) if file.suffix == ".weald" else pickle.loads(file.read_bytes())
    outputs = collect_outputs(model)
    with np.load(file.with_suffix(".npz")) as expected:
        assert outputs.keys() == expected.keys()
        for name, values in outputs.items():
            assert_allclose(values, expected[name], rtol=1e-9, atol=1e-12, err_msg=name)
    assert type(getattr(model, "best_estimator_", model)).__name__ in str(model)


@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        [2**63, 7],
        ["a\ud800", ""],
        [b"\xff", b"x"],
        [dt.date(2020, 1, 2), dt.date(1, 1, 1)],
    ],
)
def test_labels_of_any_type(labels, path):
    y, names = np.array(labels)[K // 30], [labels[0], ("a", 1.5), pd.Timestamp("2020-01-01"), None]
    table = pd.DataFrame(X, columns=pd.Index(names, dtype=object, tupleize_cols=False))
    predicted = save_and_load(weald.DecisionTreeClassifier().fit(table, y), path).predict(
        table.iloc[:, ::-1]
    )
    assert_array_equal(predicted, y, strict=True)


def test_parameters_from_other_libraries(path):
    model = make_causal_forest(
        model_y=make_pipeline(StandardScaler(), Ridge(3)), random_state=np.random.RandomState(1)
    )
    loaded = save_and_load(model.fit(X, OUTCOME, treatment=W), path)
    first, second = (
        clone(each).fit(X, OUTCOME, treatment=W).predict(X) for each in (model, loaded)
    )
    assert_array_equal(first, second)


def custom_score(y, predicted):
    return 0.5


def test_callable_parameter_is_pickled_but_not_saved(path):
    model = make_forest(oob_score=custom_score).fit(X, Y)
    assert pickle.loads(pickle.dumps(model)).oob_score is custom_score
    with pytest.warns(UserWarning, match="holds no code"):
        loaded = save_and_load(model, path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="oob_score"):
        loaded.fit(X, Y)


def test_user_attributes_are_pickled_but_not_saved(path):
    with config_context(enable_metadata_routing=True):
        model = make_forest().set_fit_request(sample_weight=True).fit(X, Y)
    model.myself = model
    assert clone(save_and_load(model, path)).n_estimators == 20
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.myself is unpickled
    tree = model.estimators_[3].compute_node_stats(X, Y)
    assert_array_equal(save_and_load(tree, path).tree_.impurity, tree.tree_.impurity)


def edit_document(path, edit):
    """Rewrite the estimator document of a model file, keeping the file otherwise valid."""
    runtime = Runtime(1, False, "")
    _, (document, *others) = _core.deserialize(path.read_bytes(), runtime)
    path.write_bytes(_core.serialize((edit(document), *others), runtime))


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r'"weak_fraction"', '"share_weak"', "FirstStage has missing or unknown fields"),
        (r',\["variance_factor",1.0\]', "", "NuisanceEstimates has missing.*variance_factor"),
        (r'"row_count",80', '"row_count","80"', "CausalState.row_count must be int"),
        (r'("weights",{"array":\[\d+,"<f8"),\[80\]', r"\1,[40,2]", "SampleDesign.weights must"),
        (r'("conditional_std",\S+?)\[80,1\]', r"\1[40,2]", "conditional_std must"),
        (r'"InstrumentalForest"', '"QuantileForest"', "unexpected keyword"),
        (r'"SampleDesign"', '"system"', "system"),
        (r'"refine",true', '"fit",true', "unexpected keyword argument 'fit'"),
        (r'"refine",true', '"refine",{"tuple":{"range":[0,9,1]}}', "invalid tuple"),
        (r'"refine",true', '"refine",{"fraction":["1e9"]}', "IndexError"),
    ],
)
def test_each_field_is_validated(path, pattern, replacement, message):
    MODELS["instrumental"]().save(path)
    edit_document(path, lambda document: re.sub(pattern, replacement, document, count=1))
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        weald.load(path)


def test_format_declares_the_fields_of_every_record():
    """This fails if a run-time field is renamed, since that would change the file format."""
    for name, cls in SERIALIZABLE_CLASSES.items():
        if not hasattr(cls, "fit") or not hasattr(cls, "get_params"):
            renamed = {"schema": "columns", "predictor": "model"}
            fields = {renamed.get(each.name, each.name) for each in dataclasses.fields(cls)}
            assert fields == RECORD_FIELDS[name].keys()


@pytest.mark.parametrize("name", MODELS)
def test_files_and_pickles_contain_no_private_name(name, path):
    model = MODELS[name]()
    model.save(path)
    _, (document, *_) = _core.deserialize(path.read_bytes(), Runtime(1, False, ""))
    assert json.loads(document)["estimator"][0] == type(model).__name__
    assert '"_' not in document
    assert b"weald._" not in pickle.dumps(model)


@pytest.mark.parametrize("file", RELEASED_FILES[1::2], ids=lambda file: file.stem)
def test_migrated_model_round_trips_in_the_current_format(file, path):
    model = weald.load(file)
    assert_equal(collect_outputs(save_and_load(model, path)), collect_outputs(model))


def update_checksum(contents):
    return contents[:-4] + zlib.crc32(contents[:-4]).to_bytes(4, "little")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda file: b"", "truncated"),
        (lambda file: file[:-1], "truncated"),
        (lambda file: file[:99] + b"?" + file[100:], "checksum"),
        (lambda file: pickle.dumps(1), "not a weald model"),
        (lambda file: update_checksum(file[:8] + b"\3" + file[9:]), "newer weald"),
    ],
)
def test_damaged_file_is_rejected(path, corrupt, message):
    make_forest().fit(X, Y).save(path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        weald.load(path)


def test_a_failed_save_leaves_the_old_file(path):
    resource = pytest.importorskip("resource", reason="Windows has no file size limit")
    make_forest(n_estimators=1).fit(X, Y).save(path)
    before, larger = path.read_bytes(), make_forest(n_estimators=300).fit(X, OUTCOME)
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            larger.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_save_respects_a_read_only_file(path):
    model = make_forest().fit(X, Y)
    path.write_text("original")
    path.chmod(0o444)
    with pytest.raises(PermissionError) as caught:
        model.save(path)
    assert (caught.value.errno, path.read_text()) == (errno.EACCES, "original")
    with pytest.raises(FileNotFoundError):
        model.save(path.parent / "absent" / "model.weald")


@pytest.mark.parametrize("is_pickled", [False, True])
def test_another_scikit_learn_version_does_not_stop_a_load(path, monkeypatch, is_pickled):
    model = make_causal_forest(model_y=Ridge(3, tol=0.5), refine=False).fit(X, OUTCOME, treatment=W)
    model.save(path)
    contents = pickle.dumps(model)

    class LaterRidge:
        def __init__(self, alpha=1.0):
            self.alpha = alpha

    for installed, message in ({"Ridge": LaterRidge}, "does not take.*tol"), ({}, "no Ridge"):
        monkeypatch.setattr(sklearn_objects, "list_sklearn_objects", installed.copy)
        with pytest.warns(UserWarning, match=message):
            loaded = pickle.loads(contents) if is_pickled else weald.load(path)
        assert_array_equal(loaded.predict(X), model.predict(X))
        assert getattr(loaded.model_y, "alpha", None) == (3 if installed else None)


def test_files_are_small(rng, path):
    X = rng.random((20_000, 30))
    for estimator_class, y, max_bytes_per_node in (
        (weald.RandomForestRegressor, X.sum(axis=1), 10),
        (weald.RandomForestClassifier, X[:, 0] // 0.02, 8),
    ):
        model = estimator_class(10, oob_score=False).fit(X, y)
        model.save(path)
        assert path.stat().st_size < max_bytes_per_node * sum(
            tree.tree_.node_count for tree in model.estimators_
        )


def test_a_format_1_model_with_an_unused_ordered_level_can_be_warm_started():
    model = weald.load(Path(__file__).parents[1] / "models" / "format1_unused_level.weald")
    column = pd.Categorical(["lo", "hi"] * 10, ["lo", "mid", "hi"], ordered=True)
    table, y = pd.DataFrame({"c": column}), [0.0, 1.0] * 10
    model.set_params(warm_start=True, n_estimators=6).fit(table, y)
    assert len(model.estimators_) == 6
    assert_array_equal(model.predict(table), y)
    with pytest.raises(ValueError, match="training"):
        model.set_params(n_estimators=9).fit(table[::-1], y)


def test_results_that_were_pickled_alone_without_the_newer_fields_work():
    results, pruning = MODELS["search"]().results_, MODELS["pruned"]().pruning_
    del vars(results)["metric_values"], vars(pruning)["metric"]
    results, pruning = pickle.loads(pickle.dumps((results, pruning)))
    assert_array_equal(results.metric_values, results.error)
    assert "by cross-validated error" in str(pruning)


def test_added_fitted_attributes_survive_saving(path):
    model = make_forest().fit(X, Y)
    model.threshold_, model.note = np.array([0.3]), "not a fitted attribute"
    loaded = save_and_load(save_and_load(model, path), path)
    assert_array_equal(loaded.threshold_, [0.3])
    assert not hasattr(loaded, "note")


def test_added_attributes_of_a_nested_estimator_survive_pickling():
    search = weald.OOBSearch(make_forest(), {"max_depth": [1]}).fit(X, Y)
    search.best_estimator_.note = {"threshold": 0.3}
    assert pickle.loads(pickle.dumps(search)).best_estimator_.note == {"threshold": 0.3}


@pytest.mark.parametrize("file_name", ["format1_numpy_text.weald", "format1_enum_text.pickle"])
def test_format_1_categories_may_be_subclasses_of_str(file_name):
    """Each file holds a tree that predicts 1 for the label "GET", and 0 for "PUT"."""
    file = Path(__file__).parents[1] / "models" / file_name
    model = weald.load(file) if file.suffix == ".weald" else pickle.loads(file.read_bytes())
    assert_array_equal(model.predict([["PUT", 1.0], ["GET", 1.0]]), [0, 1])
