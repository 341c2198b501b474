"""Warnings from every entry point are attributed to the caller's file."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from step_data import OUTCOME, K, W, X, Y, make_causal_forest, make_forest

import weald

TABLE = pd.DataFrame(X).add_prefix("x")
#: A column that is entirely missing causes a warning in every call that reads a table.
TABLE_WITH_NULLS = TABLE.assign(x1=np.nan)
#: Categories that differ only in case cause a warning in every fit.
MIXED_CASE_TABLE = TABLE.assign(text=np.where(K % 2, "a", "A"))


def assert_warns_in_this_file(call, pattern, category=UserWarning):
    with pytest.warns(category, match=pattern) as records:
        call()
    assert {record.filename for record in records} == {__file__}


def make_forest_pipeline():
    return make_pipeline(FunctionTransformer(), make_forest(oob_score=False))


FIT_CALLS = {
    "tree": lambda X: weald.DecisionTreeRegressor().fit(X, Y),
    "forest": lambda X: make_forest(oob_score=False).fit(X, Y),
    "auto": lambda X: weald.AutoForestRegressor(random_state=0).fit(X[:60], Y[:60]),
    "causal": lambda X: make_causal_forest(refine=False).fit(X, OUTCOME, treatment=W),
    "search": lambda X: weald.OOBSearch(make_forest(n_estimators=40), {"max_depth": [1]}).fit(X, Y),
    "pipeline": lambda X: make_forest_pipeline().fit(X, Y),
    "cross_val_score": lambda X: cross_val_score(make_forest(oob_score=False), X, Y, cv=2),
}


@pytest.mark.parametrize("fit", FIT_CALLS.values(), ids=FIT_CALLS)
def test_fit_warning_points_at_the_caller(fit):
    assert_warns_in_this_file(lambda: fit(MIXED_CASE_TABLE), "column 'text'")


PREDICT_CALLS = {
    "predict": lambda model, X: model.predict(X),
    "score": lambda model, X: model.score(X, Y),
    "apply": lambda model, X: model.apply(X),
    "shap_values": lambda model, X: weald.shap_values(model, X),
    "partial_dependence": lambda model, X: weald.partial_dependence(model, X, "x0"),
    "importance": lambda model, X: weald.importance(model, X, Y, held_out=True),
    "oob_curve": lambda model, X: weald.oob_curve(model, TABLE, Y, validation=(X, Y)),
}


@pytest.mark.parametrize("call", PREDICT_CALLS.values(), ids=PREDICT_CALLS)
def test_prediction_warning_points_at_the_caller(call):
    model = make_forest().fit(TABLE, Y)
    assert_warns_in_this_file(lambda: call(model, TABLE_WITH_NULLS), "column 'x1'")


@pytest.mark.parametrize(
    "model",
    [weald.OOBSearch(make_forest(), {"max_depth": [1]}), make_forest_pipeline()],
    ids=["search", "pipeline"],
)
def test_meta_estimator_prediction_warning_points_at_the_caller(model):
    model.fit(TABLE, Y)
    assert_warns_in_this_file(lambda: model.predict(TABLE_WITH_NULLS), "column 'x1'")


@pytest.fixture(scope="module")
def forest_without_overlap():
    with warnings.catch_warnings(action="ignore", category=weald.IdentificationWarning):
        return make_causal_forest().fit(X, OUTCOME, treatment=np.where(K < 30, W, 1))


@pytest.mark.parametrize("method", ["effect", "average_effect", "best_linear_projection"])
def test_causal_summary_warning_points_at_the_caller(forest_without_overlap, method):
    summarize = getattr(forest_without_overlap, method)
    assert_warns_in_this_file(summarize, "overlap", weald.IdentificationWarning)


def test_save_warning_points_at_the_caller(tmp_path):
    model = make_forest(oob_score=lambda y, predictions: 0.5).fit(X, Y)
    assert_warns_in_this_file(lambda: model.save(tmp_path / "model.weald"), "model file")
