"""External nuisance models in causal forests, and weald's forests as nuisance models elsewhere."""

import doubleml
import pytest
import sklearn
from econml.dml import LinearDML
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from step_data import EFFECT, OUTCOME, K, W, X, make_causal_forest

import weald


def test_expected_y_argument_replaces_the_outcome_model():
    forest = make_causal_forest().fit(X, OUTCOME, treatment=W, expected_y=EFFECT / 2)
    assert_allclose(forest.expected_y_, EFFECT / 2)
    assert forest.average_effect().estimate == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("enable_routing", [False, True])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_pipelines_and_frozen_estimators_are_accepted(enable_routing, is_frozen):
    model_y = make_pipeline(StandardScaler(), LinearRegression())
    model_t = make_pipeline(StandardScaler(), LogisticRegression())
    if is_frozen:
        model_y = FrozenEstimator(model_y.fit(X, OUTCOME))
        model_t = FrozenEstimator(model_t.fit(X, W))
    with sklearn.config_context(enable_metadata_routing=enable_routing):
        forest = make_causal_forest(model_y=model_y, model_t=model_t)
        forest.fit(X, OUTCOME, 1 + K % 2, treatment=W)
    assert forest.average_effect().estimate == pytest.approx(2, abs=0.1)
    if is_frozen:
        assert_allclose(forest.expected_y_, model_y.predict(X))
        assert_allclose(forest.propensity_, model_t.predict_proba(X)[:, 1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("prefix", ["RandomForest", "AutoForest"])
def test_forests_are_nuisance_models_in_econml_and_doubleml(prefix):
    params = {"n_estimators": 50, "min_samples_leaf": 10} if prefix == "RandomForest" else {}
    model_y, model_t = (
        getattr(weald, prefix + task)(random_state=0, **params)
        for task in ("Regressor", "Classifier")
    )
    y = OUTCOME + X[:, 1]
    dml = LinearDML(model_y=model_y, model_t=model_t, discrete_treatment=True, random_state=0)
    assert dml.fit(y, W, W=X).ate() == pytest.approx(2, abs=0.2)
    data = doubleml.DoubleMLData.from_arrays(X, y, W)
    assert doubleml.DoubleMLIRM(data, model_y, model_t).fit().coef[0] == pytest.approx(2, abs=0.2)
