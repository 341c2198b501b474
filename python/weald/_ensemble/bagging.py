"""Supervised forests that score themselves out of bag, and can be extended by a warm start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, cast

import numpy as np

from weald import _core
from weald._base.estimator import create_verbose_runtime
from weald._base.forest import BaseForest
from weald._base.params import read_forest_params
from weald._base.supervised import (
    OOB_ERROR,
    OOB_SCORE,
    FitInputs,
    OOBResults,
    Supervised,
    SupervisedState,
    hash_targets,
)
from weald._data.core_inputs import ForestParams, Query, TreeParams
from weald._data.training import SharedTable, train_forest
from weald._utils import validation
from weald._utils.typing import FloatArray
from weald._utils.warnings import warn_user


@dataclass(kw_only=True, eq=False, repr=False)
class BaggedForest(Supervised, BaseForest[Any]):
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    oob_score: bool | Literal["auto"] | Callable[..., float] = "auto"
    warm_start: bool = False
    verbose: int = 0

    _state_class: ClassVar[type] = SupervisedState
    _create_runtime = create_verbose_runtime

    oob_score_, oob_error_ = OOB_SCORE, OOB_ERROR

    def _get_warm_start_state(self) -> SupervisedState | None:
        return self._state if validation.check_bool("warm_start", self.warm_start) else None

    def _prepare_table(self, table: SharedTable) -> SharedTable:
        """A warm start keeps the earlier schema, which in format 1 omits unused categories."""
        previous = self._get_warm_start_state()
        if previous and table.encode(self.categorical_features)[0].adds_categories_to(
            previous.schema
        ):
            return SharedTable(table.X, previous.schema)
        return table

    def _train_trees(self, inputs: FitInputs, **tree_params: Any) -> tuple[FitInputs, _core.Forest]:
        """Train or extend the forest. The returned inputs have the seed that was used."""
        if not callable(self.oob_score):
            validation.check_choice(
                "oob_score", self.oob_score, ("auto", True, False), "a function"
            )
        params = read_forest_params(
            vars(self), inputs.schema, inputs.get_unweighted_data(), inputs.seed
        )
        params["tree"] |= cast(TreeParams, tree_params)
        if self.oob_score and (self.bootstrap or self.max_samples is not None):
            sizes = [len(inputs.target.y), len(inputs.encoding.get_output_labels()), 8]
            _core.check_memory("the out-of-bag predictions (set oob_score=False)", sizes)
        forest = None
        if previous := self._get_warm_start_state():
            forest = previous.unweighted_forest
            _check_warm_start(previous, inputs, params)
            if not validation.is_integer(self.random_state):
                params["seed"] = previous.seed
        if previous and forest and params["n_estimators"] <= forest.count_trees():
            params["seed"] = previous.seed
            warn_user("warm_start adds no trees unless n_estimators is increased")
        else:
            forest = train_forest(inputs.data, inputs.target, params, inputs.runtime, forest)
        if self.oob_score and self.oob_score != "auto" and not forest.has_oob_rows():
            raise ValueError("oob_score needs out-of-bag rows: set bootstrap or max_samples")
        return replace(inputs, seed=params["seed"]), forest

    def _score_oob(
        self, inputs: FitInputs, forest: _core.Forest, raw: FloatArray | None = None
    ) -> OOBResults | None:
        """``raw`` holds the out-of-bag predictions, if the caller has already computed them."""
        if not (self.oob_score and forest.has_oob_rows()):
            return None
        if raw is None:
            raw = forest.predict(Query(inputs.data.features, True), inputs.runtime)
        weights = inputs.data.weights
        is_unscored = np.isnan(raw[:, 0]) & (True if weights is None else weights > 0)
        if count := np.count_nonzero(is_unscored):
            warn_user(
                f"{count:,} of {len(raw):,} rows have no out-of-bag tree, so their out-of-bag "
                "predictions are NaN and oob_score_ omits them; increase n_estimators, or set "
                "oob_score=False"
            )
        y, weights = inputs.target.y, inputs.sample_weight
        return OOBResults.compute(inputs.encoding, y, raw, weights, self.oob_score)


def _check_warm_start(previous: SupervisedState, inputs: FitInputs, params: ForestParams) -> None:
    old = previous.target_hash, previous.schema, previous.get_output_labels()
    new = hash_targets(inputs.target.y), inputs.schema, inputs.encoding.get_output_labels()
    if old != new:
        raise ValueError("warm_start needs the same X and y as the earlier fit, but these differ")
    previous.forest.check_training_rows(inputs.data.features)
    tree_count = previous.forest.count_trees()
    if params["n_estimators"] + params["group_size"] <= tree_count:
        raise ValueError(f"warm_start cannot lower n_estimators from {tree_count}")
