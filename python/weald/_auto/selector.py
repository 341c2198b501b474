"""Selecting the ensemble: train cheap pilots, stack them, and spend more on the useful ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weald import _core
from weald._auto.candidates import CandidatePlan
from weald._auto.forward import list_trend_variants
from weald._auto.objectives import Objective
from weald._data.core_inputs import BoostingParams, Query, RegressionTarget
from weald._data.sample_design import SampleDesign
from weald._data.training import TrainingSet, train_forest
from weald._stacking.weights import StackingWeights
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

#: A booster with a lower stacking weight is not worth refitting, so the model keeps its pilot.
_MIN_REFIT_WEIGHT = 0.1
#: A refit averages this many boosters, which can be trained in parallel.
_REFIT_BOOSTER_COUNT = 2
#: A refit has more rows than a pilot's fold, and so needs this many times its rounds. The second
#: factor is for a pilot that was still improving at its last rounds.
_REFIT_ROUND_FACTORS = 1.1, 1.5


@dataclass(frozen=True)
class Candidate:
    name: str
    params: Any
    learner: _core.Forest | _core.BoostedTrees
    #: Out-of-bag scores, including those of ``initial``. A row with no such tree gets 0.
    scores: FloatArray
    #: The index of the candidate whose residuals the learner fits.
    initial: int | None = None
    #: The cross-validated booster that ``learner`` has replaced.
    pilot: Any = None

    @property
    def is_boosted(self) -> bool:
        return isinstance(self.learner, _core.BoostedTrees)

    @property
    def is_additive(self) -> bool:
        return self.params.get("learner") == "additive"

    def make_refit_params(self) -> BoostingParams:
        """Return a booster's parameters for all rows, with the cross-validated rounds."""
        rounds = self.learner.count_trees() // self.params["fold_count"]
        is_improving = rounds > self.params["max_rounds"] - self.params["early_stopping_rounds"]
        return self.params | {
            "cross_validate": False,
            "fold_count": _REFIT_BOOSTER_COUNT,
            "max_rounds": round(rounds * _REFIT_ROUND_FACTORS[is_improving]),
        }


@dataclass
class EnsembleSelector:
    data: TrainingSet
    objective: Objective
    plan: CandidatePlan
    seed: int
    runtime: Runtime
    candidates: list[Candidate] = field(default_factory=list)

    def select_out_of_bag(self) -> StackingWeights:
        """Fill ``candidates``, and return their weights."""
        design = SampleDesign.from_training_set(self.data)
        self._train_pilots(self.data)
        # A pilot forest's Monte Carlo noise lowers its weight, so it is stacked again when it has
        # all its trees.
        tree_counts = self._allocate_trees(self._fit_weights(design).weights)
        for index, (pilot, count) in enumerate(zip(self.candidates, tree_counts, strict=True)):
            if not pilot.is_boosted and count > pilot.learner.count_trees():
                params = pilot.params | {"n_estimators": count}
                extended = self._train_forest(pilot.name, params, self.data, pilot.learner)
                self.candidates[index] = extended
        stacking = self._fit_weights(design)
        if self.plan.refits_boosters:
            self._refit_boosters(np.flatnonzero(stacking.weights >= _MIN_REFIT_WEIGHT), self.data)
        return stacking

    def select_forward(self, is_late: Array) -> StackingWeights:
        """Like `select_out_of_bag`, but stack the predictions of the late rows from the others."""
        design, variants = SampleDesign.from_training_set(self.data), []
        for suffix, (early, data) in list_trend_variants(self.data, is_late).items():
            start = len(self.candidates)
            self._train_pilots(early, suffix)
            variants.append((range(start, len(self.candidates)), data))
        stacking = self._fit_weights(design.reweight(is_late), is_later=True)
        tree_counts = self._allocate_trees(stacking.weights)
        for indices, data in variants:
            for index in indices:
                self._retrain(index, data, tree_counts[index])
            self._refit_boosters([index for index in indices if stacking.weights[index]], data)
        return stacking._replace(held_out=np.where(is_late[:, None], stacking.held_out, np.nan))

    def train_outlier_forest(self, excess: FloatArray) -> tuple[Candidate, float]:
        """Fit what clipping removed from the target, so that the ensemble still estimates the mean.

        Deep trees confine each outlier to nearby rows. Also returns the forest's weight: the
        fraction of rows that are outliers, which is how much it counts in importances.
        """
        weight = float(SampleDesign.from_training_set(self.data).mean(excess.any(axis=1)))
        objective = replace(self.objective, target=RegressionTarget(excess / weight))
        params = self.plan.make_outlier_forest() | {"seed": self._get_seed()}
        selector = replace(self, objective=objective)
        return selector._train_forest("outlier forest", params, self.data), weight

    def _get_seed(self, offset: int = 0) -> int:
        return (self.seed + len(self.candidates) + offset) % 2**64

    def _train_pilots(self, data: TrainingSet, suffix: str = "") -> None:
        forests, boosters = self.plan.list_forests(), self.plan.list_boosters()
        learner_count = len(forests) + len(boosters) + 1
        sizes = [data.features.n_rows, self.plan.output_count, 8, 4, learner_count]
        _core.check_memory("the out-of-bag predictions", sizes)
        # A forest that cannot be stacked still serves the corrected importance.
        for name in list(forests)[: None if self.objective.forest_factor else 1]:
            params = forests[name] | {"n_estimators": self.plan.count_forest_trees()[0]}
            params["seed"] = self._get_seed()
            self.candidates.append(self._train_forest(name + suffix, params, data))
        # The additive model comes first, since other boosters start from it.
        additive_index = len(self.candidates)
        for configs in self.plan.list_additive_models(), boosters:
            jobs = [
                (
                    settings | {"seed": self._get_seed(offset)},
                    additive_index if is_residual else None,
                )
                for offset, (settings, is_residual) in enumerate(configs.values())
            ]
            models = self._train_boosters(data, jobs)
            for name, (settings, initial), trees in zip(configs, jobs, models, strict=True):
                scores = trees.predict(Query(data.features, True), self.runtime)
                scores += 0 if initial is None else self.candidates[initial].scores
                self.candidates.append(Candidate(name + suffix, settings, trees, scores, initial))

    def _train_forest(
        self, name: str, params: Any, data: TrainingSet, pilot: Any = None
    ) -> Candidate:
        forest = train_forest(data, self.objective.get_forest_target(), params, self.runtime, pilot)
        predictions = np.nan_to_num(forest.predict(Query(data.features, True), self.runtime))
        return Candidate(name, params, forest, self.objective.forest_factor * predictions)

    def _train_boosters(
        self, data: TrainingSet, jobs: Sequence[tuple[Any, int | None]]
    ) -> list[_core.BoostedTrees]:
        """Each job has parameters, and the index of any candidate whose residuals it fits."""
        if not jobs:
            return []
        resolved: Any = [(p, None if i is None else self.candidates[i].learner) for p, i in jobs]
        return _core.BoostedTrees.fit_each(data, self.objective.target, resolved, self.runtime)

    def _retrain(self, index: int, data: TrainingSet, tree_count: int) -> None:
        """Train a candidate again on ``data``, if it is a forest or an additive model."""
        pilot, learner = self.candidates[index], self.candidates[index].learner
        if pilot.is_additive:
            (learner,) = self._train_boosters(data, [(pilot.params, None)])
        elif not pilot.is_boosted:
            params = pilot.params | {"n_estimators": tree_count}
            learner = train_forest(data, self.objective.get_forest_target(), params, self.runtime)
        self.candidates[index] = replace(pilot, learner=learner)

    def _refit_boosters(self, indices: Iterable[Any], data: TrainingSet) -> None:
        """Train the boosted trees among these candidates on every row of ``data``."""
        selected = ((index, self.candidates[index]) for index in indices)
        pilots = {index: c for index, c in selected if c.is_boosted and not c.is_additive}
        jobs = [(pilot.make_refit_params(), pilot.initial) for pilot in pilots.values()]
        models = self._train_boosters(data, jobs)
        for (index, pilot), trees in zip(pilots.items(), models, strict=True):
            self.candidates[index] = replace(pilot, learner=trees, pilot=pilot.learner)

    def _allocate_trees(self, weights: FloatArray) -> list[int]:
        """Return each candidate's final tree count, if it is a forest."""
        pilot_count, extra_count = self.plan.count_forest_trees()
        weights = weights + 1e-6
        forest_weights = weights * [not each.is_boosted for each in self.candidates]
        # Fewer trees are added if boosting has over half of the weight.
        counts = forest_weights * (extra_count / max(forest_weights.sum(), weights.sum() / 2))
        counts = np.where(counts >= pilot_count / 2, 8 * np.round(counts / 8), 0)
        return (pilot_count + counts.astype(int)).tolist()

    def _fit_weights(self, design: SampleDesign, is_later: bool = False) -> StackingWeights:
        is_stacked = np.array([each.is_boosted for each in self.candidates])
        is_stacked |= bool(self.objective.forest_factor) or not is_stacked.any()
        scores = np.array([each.scores for each in self.candidates])[is_stacked]
        stacking = self.objective.fit_stacking(scores, design, self.seed, is_later, self.runtime)
        weights = np.zeros(len(is_stacked))
        weights[is_stacked] = stacking.weights
        return stacking._replace(weights=weights)
