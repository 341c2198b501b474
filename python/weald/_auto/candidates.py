"""The base learners that AutoForest tries. Their settings depend only on the table's shape."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from weald._data.core_inputs import BoostingParams, ForestParams, TreeParams
from weald._stacking.boosting import make_boosting_params, make_tree_params

#: Above each of these row counts, a tree costs more and fewer learners are tried.
_SMALL_ROW_COUNT, _MEDIUM_ROW_COUNT, _LARGE_ROW_COUNT = 3000, 30_000, 300_000
#: The limit on a forest's sample, which bounds the size of its trees.
_MAX_SAMPLE_ROWS = 100_000
#: With more outputs or classes, boosting costs more and gains less over a forest.
_MAX_BOOSTED_OUTPUTS = 12
#: The additive model has a tree for each feature, whose leaves have a value for each output.
_MAX_ADDITIVE_TERMS = 1 << 13
#: It also bins every cell of the table, which must not exhaust the memory of a sparse table.
_MAX_SPARSE_CELLS = 1 << 24
#: A pilot booster's rounds times its rows.
_ROW_ROUND_BUDGET = 12_000_000


class BoosterConfig(NamedTuple):
    params: BoostingParams
    #: Whether it is fitted to the residuals of the additive model.
    is_residual: bool = False


@dataclass(frozen=True, kw_only=True)
class CandidatePlan:
    row_count: int
    cluster_count: int
    feature_count: int
    #: The number of outputs or classes.
    output_count: int
    is_classification: bool
    is_sparse: bool
    monotonic_cst: list[int]
    #: See `Objective.dispersion`.
    dispersion: float
    #: Whether the rows suffice to train and validate a booster.
    has_boosting_folds: bool

    @property
    def refits_boosters(self) -> bool:
        return self.row_count <= _LARGE_ROW_COUNT

    def count_forest_trees(self) -> tuple[int, int]:
        """Return the trees in each pilot forest, and those to divide among the useful forests."""
        if self.row_count <= _SMALL_ROW_COUNT / 2:
            return 48, 400
        if self.row_count <= _MEDIUM_ROW_COUNT:
            return 24, 160
        return 16, 96 if self.row_count <= _LARGE_ROW_COUNT else 32

    def list_forests(self) -> dict[str, ForestParams]:
        few = math.isqrt(self.feature_count)
        many = min(max(few + 1, round(0.6 * self.feature_count)), 3 * few)
        trees = {"greedy forest": ("best", many, 1)}
        if self.row_count <= _LARGE_ROW_COUNT:
            trees["greedy extra-trees"] = "random", many if self.is_classification else 2 * many, 1
        if self.row_count <= _SMALL_ROW_COUNT or not self._can_boost_trees():
            trees |= {"random forest": ("best", few, 1), "extra-trees": ("random", few, 1)}
        if not self._can_boost_trees():
            trees["smooth forest"] = "best", few, 8
        # With very few clusters, subsampling would never give a tree all of them.
        sampling: ForestParams = {"bootstrap": True}
        if self.cluster_count >= 5:
            sampling = {"max_samples": {"fraction": min(0.75, _MAX_SAMPLE_ROWS / self.row_count)}}
        return {name: sampling | {"tree": self._make_tree(*each)} for name, each in trees.items()}

    def list_additive_models(self) -> dict[str, BoosterConfig]:
        """There is at most one."""
        if not self._can_fit_additive_model():
            return {}
        params: BoostingParams = {"learner": "additive", "early_stopping_rounds": 5}
        params["max_rounds"] = 100 if self.row_count <= _MEDIUM_ROW_COUNT else 20
        return {"additive model": BoosterConfig(self._make_booster("best", 2, 1) | params)}

    def list_boosters(self) -> dict[str, BoosterConfig]:
        if not self._can_boost_trees():
            return {}
        boosters, has_additive = {}, self._can_fit_additive_model()
        leaves = min(max(round(math.sqrt(self.row_count) / 3), 6), 128)
        if has_additive:
            params = self._make_booster("best", leaves, 0.15)
            boosters["boosted trees on residuals"] = BoosterConfig(params, is_residual=True)
        if self.row_count <= _LARGE_ROW_COUNT or not has_additive:
            params = self._make_booster("best", leaves + leaves // 2, 0.15, subsample=0.7)
            boosters["boosted trees"] = BoosterConfig(params)
        if self.row_count <= _MEDIUM_ROW_COUNT and has_additive:
            params = self._make_booster("random", 3 * leaves, 0.25, 1, l2_regularization=6)
            boosters["boosted extra-trees on residuals"] = BoosterConfig(params, is_residual=True)
        if self.row_count <= _SMALL_ROW_COUNT:
            params = self._make_booster(
                "random", 6 if self.is_classification else 2 * leaves, 0.25, 2
            )
            boosters["boosted extra-trees"] = BoosterConfig(params)
        return boosters

    def make_outlier_forest(self) -> ForestParams:
        # These trees have only a few leaves for each outlier, so they can search every feature.
        tree = self._make_tree("best", self.feature_count, 1)
        return {"n_estimators": 64, "max_samples": {"fraction": 0.75}, "tree": tree}

    def _can_boost(self) -> bool:
        has_variation = self.output_count > self.is_classification
        return self.has_boosting_folds and has_variation

    def _can_boost_trees(self) -> bool:
        return self._can_boost() and self.output_count <= _MAX_BOOSTED_OUTPUTS

    def _can_fit_additive_model(self) -> bool:
        cell_count = self.row_count * self.feature_count
        return (
            self._can_boost()
            and self.feature_count * self.output_count <= _MAX_ADDITIVE_TERMS
            and not (self.is_sparse and cell_count > _MAX_SPARSE_CELLS)
        )

    def _make_tree(self, splitter: str, max_features: int, min_samples_leaf: int) -> TreeParams:
        tree = make_tree_params(splitter, max_features, min_samples_leaf, self.feature_count)
        return tree | {"monotonic_cst": self.monotonic_cst}

    def _make_booster(
        self,
        splitter: str,
        max_leaf_nodes: int,
        learning_rate: float,
        min_samples_leaf: int = 4,
        subsample: float = 0.5,
        l2_regularization: float = 3,
    ) -> BoostingParams:
        # A large table gets fewer and longer steps, which its lower noise allows.
        rounds = min(max(_ROW_ROUND_BUDGET // self.row_count, 100), 300)
        learning_rate *= math.sqrt(300 / rounds)
        params = make_boosting_params(splitter, max_leaf_nodes, learning_rate, self.feature_count)
        params["tree"]["min_samples_leaf"] = min_samples_leaf
        return params | {
            "fold_count": min(4 if self.refits_boosters else 2, self.cluster_count),
            "max_rounds": rounds,
            "subsample": min(subsample, 2 * _MAX_SAMPLE_ROWS / self.row_count),
            "l2_regularization": l2_regularization * self.dispersion,
            "tree": params["tree"] | {"monotonic_cst": self.monotonic_cst},
        }
