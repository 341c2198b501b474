"""Each call reads one fit, and edits to a fit take effect or raise."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from model_fixtures import MODELS
from numpy.testing import assert_array_equal
from sklearn.utils.validation import validate_data
from step_data import X, Y, make_forest

import weald
from weald._data.schema import Schema

TABLE = pd.DataFrame({"s": ["b", "c"] * 50})


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.predict(TABLE),
        lambda model: model.predict_proba(TABLE),
        lambda model: model.predict_trees(TABLE),
        lambda model: model.score(TABLE, TABLE["s"]),
        lambda model: model.proximities(TABLE).toarray(),
        lambda model: weald.shap_values(model, TABLE).values,
        lambda model: weald.partial_dependence(model, TABLE, "s").average,
    ],
)
def test_a_refit_in_the_middle_of_a_call_does_not_affect_it(call, monkeypatch):
    model = weald.RandomForestClassifier(20, random_state=0).fit(TABLE, TABLE["s"])
    expected, encode = call(model), Schema.encode

    def encode_and_refit(schema, *arguments):
        features = encode(schema, *arguments)
        model.fit(pd.DataFrame({"s": [*"abc"] * 50}), [1, 2, 3] * 50)
        return features

    monkeypatch.setattr(Schema, "encode", encode_and_refit)
    assert_array_equal(call(model), expected)


@pytest.mark.parametrize("name", MODELS)
def test_fitted_attributes_are_read_only(name):
    fitted = MODELS[name]()
    for model in fitted, pickle.loads(pickle.dumps(fitted)):
        names = {name for name in dir(model) if re.fullmatch(r"[a-z]\w+_", name)} - {"classes_"}
        assert "n_features_in_" in names
        for attribute in filter(lambda name: hasattr(model, name), names):
            value = getattr(model, attribute)
            if isinstance(value, np.ndarray) and value.flags.writeable:
                # A writable array must be a copy, so that editing it changes nothing.
                assert not np.shares_memory(value, getattr(model, attribute)), attribute
            with pytest.raises(AttributeError):
                setattr(model, attribute, value)


def test_edits_to_trees_raise():
    model = make_forest().fit(X, Y)
    trees = model.estimators_
    with pytest.raises(AttributeError, match="estimators_"):
        model.estimators_ = trees[:1]
    with pytest.raises(TypeError):
        trees[0] = trees[1]
    with pytest.raises(ValueError, match="belongs to a forest"):
        trees[0].fit(X, -Y)
    with pytest.raises(AttributeError, match="no setter"):
        trees[0].tree_ = trees[1].tree_
    with pytest.raises(AttributeError, match="read-only"):
        trees[0].tree_.threshold = 0
    for name in "value", "threshold", "feature", "children_left", "children_right":
        with pytest.raises(ValueError, match="read-only"):
            getattr(trees[0].tree_, name)[0] = 0


@pytest.mark.parametrize("container", [np.array, list, tuple, pd.Index])
def test_relabelled_classes_take_effect(container):
    model = weald.RandomForestClassifier(30).fit(X, Y > 5)
    expected = np.where(model.estimators_[0].predict(X), "high", "low")
    model.classes_ = container(["low", "high"])
    assert_array_equal(model.predict(X), np.where(Y > 5, "high", "low"))
    assert_array_equal(model.estimators_[0].predict(X), expected)
    with pytest.raises(ValueError, match="must have 2 labels"):
        model.classes_ = container(["low"])
    with pytest.raises(AttributeError, match="relabel the forest"):
        model.estimators_[0].classes_ = container(["a", "b"])


def test_relabelled_classes_of_several_outputs_take_effect():
    y = np.c_[Y > 5, Y <= 5]
    model = weald.DecisionTreeClassifier().fit(X, y)
    model.classes_ = [["a", "b"], ["c", "d"]]
    assert_array_equal(model.predict(X), np.where(y, ["b", "d"], ["a", "c"]))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_copied_trees_are_independent_estimators(duplicate):
    trees = make_forest(n_estimators=3).fit(X, Y + X[:, 1]).estimators_
    copied = duplicate(trees)
    assert_array_equal(copied[1].predict(X), trees[1].predict(X))
    assert_array_equal(duplicate(trees[1].tree_).value, trees[1].tree_.value)
    assert_array_equal(copied[1].fit(X, -Y).predict(X), -Y)


def test_a_subclass_may_assign_fitted_attributes_before_it_calls_fit():
    class ValidatingForest(weald.RandomForestClassifier):
        def fit(self, X, y):
            self.classes_ = np.unique(y)
            return super().fit(*validate_data(self, X, y))

    model = ValidatingForest(10).fit(pd.DataFrame(X).add_prefix("x"), Y > 5)
    assert model.n_features_in_ == X.shape[1]
    assert_array_equal(model.predict(X), Y > 5)
