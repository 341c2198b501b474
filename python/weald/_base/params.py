"""Converting an estimator's parameters to the core's. Types are checked here, and ranges there."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np

from weald import _core
from weald._data.core_inputs import CountOrFraction, ForestParams, Honesty, TreeParams
from weald._data.schema import Schema
from weald._data.training import TrainingSet
from weald._utils import validation

MaxFeatures = int | float | Literal["sqrt", "log2", "poisson"] | None


def read_tree_params(params: Mapping[str, Any], schema: Schema, row_count: int) -> TreeParams:
    """Convert an estimator's ``vars``. A parameter that an estimator lacks has no effect."""

    def read_number(name: str) -> float:
        return validation.check_number(name, params.get(name, 0))

    def read_limit(name: str) -> int | None:
        return validation.check_optional_integer(name, params[name])

    def read_row_count(name: str, minimum: int) -> int:
        return validation.check_count(name, params[name], row_count, math.ceil, minimum)

    return {
        "splitter": validation.check_choice("splitter", params["splitter"], ("best", "random")),
        "max_features": _read_max_features(params["max_features"]),
        "max_depth": read_limit("max_depth"),
        "max_leaf_nodes": read_limit("max_leaf_nodes"),
        "min_samples_split": read_row_count("min_samples_split", 2),
        "min_samples_leaf": read_row_count("min_samples_leaf", 1),
        "min_weight_fraction_leaf": read_number("min_weight_fraction_leaf"),
        "min_balance": read_number("min_balance"),
        "min_impurity_decrease": read_number("min_impurity_decrease"),
        "ccp_alpha": read_number("ccp_alpha"),
        "monotonic_cst": read_monotonic_constraints(params.get("monotonic_cst"), schema),
    }


def read_forest_params(
    params: Mapping[str, Any], schema: Schema, data: TrainingSet, seed: int
) -> ForestParams:
    """Like `read_tree_params`, with the sampling parameters of a forest."""
    row_count = data.count_weighted_rows()
    group_size = validation.check_integer("group_size", params["group_size"])
    max_samples = params["max_samples"]
    if max_samples is None:
        max_samples = 1.0 if group_size == 1 else 0.5
    sample_size = validation.check_size("max_samples", max_samples)
    if "count" in sample_size and data.duplicate_count:
        # max_samples counts rows, but trees draw each row together with its duplicates.
        sample_size = {"fraction": sample_size["count"] / row_count}
    prune, prune_choices = params.get("honest_prune", "empty"), ("empty", "degenerate", None)
    honesty: Honesty = {
        "fraction": validation.check_number("honest_fraction", params["honest_fraction"]),
        "prune": validation.check_choice("honest_prune", prune, prune_choices) or "never",
    }
    return {
        "n_estimators": validation.check_integer("n_estimators", params["n_estimators"]),
        "bootstrap": validation.check_bool("bootstrap", params["bootstrap"]),
        "max_samples": sample_size,
        "group_size": group_size,
        "honesty": honesty if validation.check_bool("honest", params["honest"]) else None,
        "seed": seed,
        "tree": read_tree_params(params, schema, row_count),
    }


def count_max_features(params: Mapping[str, Any], schema: Schema) -> int:
    return _core.count_max_features(_read_max_features(params["max_features"]), schema.n_features)


def _read_max_features(value: Any) -> CountOrFraction | str:
    if value is None or isinstance(value, str):
        choices = ("sqrt", "log2", "poisson", None)
        return validation.check_choice("max_features", value, choices, "a number") or "all"
    return validation.check_size("max_features", value)


def read_monotonic_constraints(value: Any, schema: Schema) -> list[int]:
    if value is None:
        return []
    if isinstance(value, Mapping):
        by_index = {schema.find_feature(feature): sign for feature, sign in value.items()}
        value = [by_index.get(index, 0) for index in range(schema.n_features)]
    signs, names = np.asarray(value), schema.get_feature_names()
    if signs.ndim != 1 or not all(isinstance(sign, Real) for sign in signs.tolist()):
        raise ValueError(f"monotonic_cst must be a dict or a list of numbers, not {value!r}")
    unordered = [(index, repr(names[index])) for index, _ in schema.list_unordered_columns()]
    return _core.read_monotonic_directions(signs.tolist(), schema.n_features, unordered)
