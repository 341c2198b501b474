"""Invalid input raises an error that names its cause, and leaves an earlier fit unchanged."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from step_data import NOISE, K, Y, make_forest

import weald


def replace_last_value(values, value):
    return [*values[:-1], value]


@pytest.mark.parametrize(
    ("arguments", "error_type", "pattern"),
    [
        ({"y": replace_last_value(Y, np.nan)}, ValueError, r"\by .*NaN.*599"),
        ({"y": replace_last_value(Y, np.inf)}, ValueError, r"\by .*infinit"),
        ({"y": pl.Series(replace_last_value(Y, None))}, ValueError, r"\by .*missing"),
        ({"y": pd.array(replace_last_value(K, pd.NA), "Int64")}, ValueError, r"\by .*missing"),
        ({"y": Y[1:]}, ValueError, r"\by .*599.*600"),
        ({"y": Y.astype(str)}, TypeError, r"\by .*num"),
        ({"y": Y * 1e307}, ValueError, r"\by .*1e300"),
        ({"X": NOISE[:, 0]}, ValueError, "2D"),
        ({"X": NOISE[:0]}, ValueError, "0 sample"),
        ({"X": pl.DataFrame({"a": [[1]] * 600})}, TypeError, "column 'a'.*nested"),
        ({"X": pl.LazyFrame({"a": K})}, TypeError, "lazy"),
        ({"sample_weight": -K}, ValueError, "sample_weight.*negative"),
        ({"sample_weight": replace_last_value(K, np.nan)}, ValueError, "sample_weight.*NaN"),
        ({"sample_weight": 0 * K}, ValueError, "sample_weight.*zero"),
        ({"clusters": K[1:]}, ValueError, "clusters.*599"),
        ({"clusters": replace_last_value(K.astype(str), np.nan)}, ValueError, "clusters.*NaN"),
    ],
)
def test_invalid_data_raises_and_preserves_the_previous_fit(arguments, error_type, pattern):
    table = pd.DataFrame({"k": K})
    model = make_forest().fit(table, Y)
    attributes, expected = dict(vars(model)), model.predict(table)
    with pytest.raises(error_type, match=pattern):
        model.fit(**{"X": NOISE, "y": Y} | arguments)
    assert vars(model).keys() == attributes.keys()
    assert all(vars(model)[name] is value for name, value in attributes.items())
    assert_array_equal(model.predict(table), expected)


#: For each exception type, the parameter values that raise it.
INVALID_PARAMETERS = {
    ValueError: {
        "n_estimators": [0, 10**30],
        "criterion": ["mse", None],
        "splitter": ["fast", ["best"]],
        "max_depth": [0],
        "min_samples_split": [1, 1.5],
        "min_samples_leaf": [0, -0.1, np.nan],
        "min_weight_fraction_leaf": [0.6, np.nan],
        "max_features": [0, 1.5, "auto", np.nan],
        "max_leaf_nodes": [1],
        "min_impurity_decrease": [-1, np.nan],
        "max_samples": [0, -0.5, np.inf, np.nan, 10**12],
        "oob_score": ["yes"],
        "categorical_features": [["absent"], [3], [True]],
        "random_state": [-1],
        "n_jobs": [0],
        "progress": ["yes"],
        "verbose": [-1],
        "ccp_alpha": [-1, np.nan],
        "monotonic_cst": [[1], [0, 0, 2]],
        "group_size": [0, 10**9],
    },
    TypeError: {
        "n_estimators": [1.5, "many"],
        "max_depth": [2.0],
        "min_samples_split": [None],
        "min_weight_fraction_leaf": ["x"],
        "bootstrap": ["yes"],
        "random_state": ["seed"],
        "n_jobs": [1.5],
        "honest": ["yes"],
        "warm_start": ["yes"],
    },
}


@pytest.mark.parametrize(
    "estimator_class", [weald.RandomForestRegressor, weald.ExtraTreesClassifier]
)
@pytest.mark.parametrize(
    ("name", "value", "error_type"),
    [
        (name, value, error_type)
        for error_type, parameters in INVALID_PARAMETERS.items()
        for name, values in parameters.items()
        for value in values
    ],
)
def test_invalid_parameter_raises_and_is_named(estimator_class, name, value, error_type):
    with pytest.raises(error_type, match=name):
        estimator_class(**{name: value}).fit(NOISE, Y)


@pytest.mark.parametrize(
    ("model", "y", "error_type", "pattern"),
    [
        (weald.DecisionTreeRegressor(criterion="poisson"), -Y, ValueError, "negative"),
        (weald.DecisionTreeRegressor(criterion="poisson"), 0 * Y, ValueError, "positive"),
        (weald.DecisionTreeClassifier(), NOISE[:, 0], ValueError, "continuous"),
        (weald.DecisionTreeClassifier(), [*"a" * 599, None], ValueError, "missing"),
        (weald.DecisionTreeClassifier(), [*"a" * 599, 1], TypeError, r"\by .*types"),
        (weald.DecisionTreeClassifier(class_weight="even"), Y, ValueError, "class_weight"),
        (weald.DecisionTreeClassifier(class_weight={0: -1}), Y, ValueError, "class_weight"),
        (make_forest(bootstrap=False, max_samples=601), Y, ValueError, "max_samples.*601"),
    ],
)
def test_targets_incompatible_with_parameters_raise(model, y, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        model.fit(NOISE, y)


def test_classifier_warns_if_every_numeric_label_is_distinct():
    with pytest.warns(UserWarning, match="continuous"):
        model = weald.DecisionTreeClassifier().fit(NOISE, np.arange(600))
    assert_array_equal(model.classes_, np.arange(600))
