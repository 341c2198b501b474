"""The migration from format 1, whose files and pickles are a dump of private attributes.

The core converts the attributes that prediction needs (`format/version_1` in the crate). This
module converts the others to the current records, which are then validated like any file's.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from weald import _core
from weald._base.classification import ClassEncoding
from weald._base.persistence import MIGRATIONS, build_estimator, build_record
from weald._base.regression import RegressionEncoding, list_output_labels
from weald._base.supervised import OOBResults, TargetEncoding, describe_oob_scores
from weald._base.tree_structure import NodeStatistics
from weald._causal.effect_order import list_effect_orders
from weald._causal.nuisance import FirstStage, NuisanceEstimates, ResidualizedVariable
from weald._causal.treatment import TreatmentVariable
from weald._data.sample_design import SampleDesign
from weald._utils.records import SERIALIZABLE_CLASSES

type _Fields = dict[str, Any]

#: The modules that format 1 pickles name.
_PICKLED_MODULES = """_auto.choice _auto.forests _effects _effects.forests _estimates _forests
    _moments _pruning _quantiles _search _trees"""


def register_migration() -> None:
    MIGRATIONS[1] = _make_decoders
    classes = ModuleType("weald")
    vars(classes).update(SERIALIZABLE_CLASSES)
    sys.modules.update({f"weald.{name}": classes for name in _PICKLED_MODULES.split()})


def _make_decoders(models: list[Any]) -> dict[str, Callable[[Any], Any]]:
    # After the main model, the core lists one for each fitted estimator, in decoding order.
    return {"weald": partial(_convert_object, iter(models[1:]))}


def _convert_object(models: Iterator[Any], content: tuple[str, _Fields]) -> Any:
    """Return an estimator or a result. Any other object stays a dict for its owner to convert."""
    name, old = content
    match name:
        case "Unsaved":
            return build_record("UnsavedParameter", old)
        case "Choices":
            return build_record(name, old)
        case "PruningTable":
            return build_record(name, old | {"metric": "error"})
        case "SearchResults":
            return build_record(name, old | {"metric_values": old["error"]})
        case "Estimate":
            return build_record(name, old | {"covariance": None, "degrees_of_freedom": np.inf})
    if name not in SERIALIZABLE_CLASSES:
        return old
    cls: Any = SERIALIZABLE_CLASSES[name]
    params = {each.name: old.pop(each.name) for each in fields(cls) if each.name in old}
    state = None
    if "best_estimator_" in old:
        names = "best_estimator", "best_params", "best_score", "results"
        state = build_record("SearchState", {each: old[f"{each}_"] for each in names})
    elif "_schema" in old:
        state = build_record(cls._state_class.__name__, _convert_state(name, old, next(models)))
    # What remains is public or a result of fitting only if a user's subclass added it.
    attributes = {k: v for k, v in old.items() if k[0] != "_" or k.endswith("_")}
    return build_estimator(
        name, state, params, {k: v for k, v in attributes.items() if not hasattr(cls, k)}
    )


def _convert_state(name: str, old: _Fields, model: Any) -> _Fields:
    encodings, forest = old["_schema"]["encodings"], old.get("_unchained") or old["_forest"]
    model = _restore_text_categories(model, encodings)
    columns = {
        "labels": old["_schema"]["names"],
        # Format 1 records which columns had missing values, but not how many.
        "missing_fractions": dict.fromkeys(forest.get_features_with_missing(), 1.0),
        "singleton_fractions": dict.fromkeys(encodings, 0.0),
        "na_like_categories": {index: each["fragile_level"] for index, each in encodings.items()},
        "ranges": None,
    }
    state = {"model": model, "columns": build_record("ColumnMetadata", columns)}
    state |= {"row_count": old["_n_rows"], "duplicate_count": 0, "seed": old["_seed"]}
    if "_axes" not in old:
        return state | _convert_supervised_state(name, old)
    estimates, std_errors = old["_out_of_bag"]
    state |= {"axes": old["_axes"], "oob_estimates": estimates, "oob_std_errors": std_errors}
    return state | _convert_causal_state(old) if "_evidence" in old else state


def _restore_text_categories(model: Any, encodings: dict[int, _Fields]) -> Any:
    """The core cannot read labels that pickle stored, such as the members of a ``StrEnum``."""
    schema, *rest = model
    converted = schema.encodings
    for index, old in encodings.items():
        if old["kind"] == "text":
            labels = tuple(map(str.__str__, old["levels"]))
            converted[index] = _core.ColumnEncoding("text", 0, labels, old["is_ordered"])
    return _core.Schema(schema.feature_count, None, converted), *rest


def _convert_supervised_state(name: str, old: _Fields) -> _Fields:
    encoding: TargetEncoding
    if "classes_" in old:
        classes = [old["classes_"]] if old["n_outputs_"] == 1 else old["classes_"]
        encoding = ClassEncoding(old["_fitted_loss"], [np.asarray(each) for each in classes])
    else:
        labels = ["median"] if name == "QuantileForest" else list_output_labels(old["n_outputs_"])
        encoding = RegressionEncoding(old["_fitted_loss"], labels)
    state = {"encoding": encoding, "target_hash": old["_digest"], "oob": None}
    state |= {"sample_weight": old["_weights"], "weight_scale": old["_weight_unit"]}
    if "oob_score_" in old:
        raw = old.get("oob_prediction_", old.get("oob_decision_function_"))
        if raw is not None:
            raw = np.hstack(raw) if isinstance(raw, list) else raw.reshape(len(raw), -1, order="F")
        score, error = old["oob_score_"], old["oob_error_"]
        summary = describe_oob_scores(encoding, score, error, old["_has_own_score"])
        state["oob"] = OOBResults(score, error, [summary], raw)
    if name.startswith(("RandomForest", "ExtraTrees", "AutoForest")):
        state["calibration"] = None
    if "_blend" in old:
        state |= {"best_forest": old["_unchained"], "choices": old["choices_"]}
        state |= {"pilots": {}, "exposure": None, "is_forward_validated": False}
    elif "_grown" in old:
        state |= {"trained_forest": old["_grown"], "is_hard_voting": old["_is_hard"]}
        state |= {"vote_power": old["vote_power_"], "tree_weights": old["tree_weights_"]}
        state |= {"needs_reweighting": old["_awaits_weights"]}
    elif name.startswith("DecisionTree"):
        nodes = old.get("_node_rows")
        statistics = nodes and NodeStatistics(
            nodes["counts"], nodes["impurities"], nodes["centres"]
        )
        state |= {"node_statistics": statistics, "pruning": old.get("pruning_")}
        state["max_feature_count"] = None
    return state


def _convert_causal_state(old: _Fields) -> _Fields:
    evidence, (effects, std_errors) = old["_evidence"], old["_out_of_bag"]
    instrument = first_stage = None
    if "first_stage_" in old:
        instrument = _convert_variable(evidence["instrument"])
        first_stage = FirstStage(
            old["first_stage_"],
            np.ravel(old["first_stage_f_"]),
            old["compliance_"].reshape(evidence["precision"].shape),
            evidence["moved"],
            evidence["share_weak"],
        )
    nuisance = NuisanceEstimates(
        design=SampleDesign(evidence["rows"]["weights"], evidence["rows"]["units"]),
        outcome_residuals=evidence["y"],
        treatment=_convert_variable(evidence["treatment"]),
        instrument=instrument,
        first_stage=first_stage,
        effects=evidence["effects"],
        folds=evidence["folds"],
        precision=evidence["precision"],
        conditional_std=evidence["deviations"],
        is_unidentified=evidence["unidentified"],
        expected_outcomes=None,
        outcome_range=None,
        variance_factor=1.0,
    )
    # Format 1 has in-sample effects only for the first rows, and nothing of the features.
    rows, in_sample = np.arange(len(effects)), old["_first_effects"]
    orders = list_effect_orders(rows, effects, std_errors, [])
    orders += list_effect_orders(
        rows[: len(in_sample)], in_sample, std_errors[: len(in_sample)], []
    )
    hashes = list(old["_row_order"] or ())
    return {"nuisance": nuisance, "effect_orders": orders, "index_hashes": hashes}


def _convert_variable(old: _Fields) -> ResidualizedVariable:
    name, labels, values, arms = map(old["exposure"].get, ["name", "labels", "values", "arms"])
    variable = TreatmentVariable(name, labels, values, arms, bool(arms) and labels == arms[1:])
    is_residualized = np.array_equal(old["regressors"], old["residuals"], equal_nan=True)
    return ResidualizedVariable(
        variable, old["residuals"], old["probabilities"], old["is_known"], is_residualized
    )
