"""Doubly robust scores of each cell (Sant'Anna and Zhao; Callaway and Sant'Anna)."""

from collections.abc import Iterable
from dataclasses import InitVar, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from weald import _core
from weald._causal.nuisance import clip_propensities
from weald._causal.overlap import fit_overlap_models
from weald._causal.residualizer import Residualizer
from weald._causal.trainer import EffectTrainer
from weald._causal.treatment import MIN_CLUSTERS_PER_ARM, TreatmentVariable
from weald._data.sample_design import SampleDesign
from weald._data.training import TrainingSet
from weald._panel.layout import Cell
from weald._utils.typing import Array, FloatArray


class CellScores(NamedTuple):
    """The cell's effect is the weighted mean of the cohort's ``residuals``."""

    #: Each unit's change in the outcome, minus the change that is expected without treatment. The
    #: weighted mean over the comparison units is 0.
    residuals: FloatArray
    #: The comparison units have the same total weight as the cohort, and similar features.
    weights: FloatArray
    #: Whether each unit is in the cohort, and has no similar comparison units.
    lacks_overlap: Array


@dataclass
class CellScorer:
    #: Its data have a row for each row of the panel, and are clustered by unit or coarser.
    trainer: EffectTrainer
    outcomes: FloatArray
    #: The result of `Panel.iterate_untreated_steps`.
    steps: InitVar[Iterable[Array]]
    #: Each row's expected change per period without treatment, relative to the other units'.
    _trends: FloatArray = field(init=False)
    #: The sample weight of each row, with a maximum of 1.
    _weights: FloatArray = field(init=False)
    #: The previous cell's base rows, and the result of `_fit_propensity` for them. The next cell
    #: reuses that result if it has the same base rows.
    _previous: tuple[Array, FloatArray, Array] | None = field(default=None, init=False)

    def __post_init__(self, steps: Iterable[Array]) -> None:
        """Learn trends from all ``steps`` at once, as one cell has few comparison units."""
        weights = self._weights = SampleDesign.from_training_set(self.trainer.data).weights
        changes, step_weights, self._trends = np.zeros((3, len(weights)))
        for before, after in (pairs.T for pairs in steps if len(pairs)):
            values = self.outcomes[after] - self.outcomes[before]
            step_weights[before] = weights[before]
            changes[before] = values - np.average(values, weights=weights[before])
        data = self.trainer.data._replace(weights=step_weights)
        if step_weights.any() and (residualizer := self._create_residualizer(data)):
            self._trends = changes - residualizer.residualize_all_rows(changes[:, None])[:, 0]

    def score_cell(self, cell: Cell) -> CellScores:
        """Features and weights are those of the base period, as treatment may alter them."""
        data = _select_rows(self.trainer.data, cell.base_rows)
        if self._previous is None or not np.array_equal(self._previous[0], cell.base_rows):
            self._previous = cell.base_rows, *self._fit_propensity(data, cell.in_cohort)
        _, odds, lacks_overlap = self._previous
        weights, is_comparison = self._weights[cell.base_rows], ~cell.in_cohort
        residuals: FloatArray = self.outcomes[cell.rows] - self.outcomes[cell.base_rows]
        residuals -= (cell.period - cell.base_period) * self._trends[cell.base_rows]
        residualizer = self._create_residualizer(data._replace(weights=weights * is_comparison))
        if residualizer is not None:
            residuals = residualizer.residualize_all_rows(residuals[:, None])[:, 0]
        balanced = weights * odds * is_comparison
        balanced *= weights[cell.in_cohort].sum() / balanced.sum()
        residuals = residuals - np.average(residuals, weights=balanced)
        return CellScores(residuals, np.where(is_comparison, balanced, weights), lacks_overlap)

    def _fit_propensity(self, data: TrainingSet, in_cohort: Array) -> tuple[FloatArray, Array]:
        """Return each unit's odds of being in the cohort, and whether it lacks overlap."""
        variable = TreatmentVariable("treatment", ["treatment"], in_cohort[:, None] * 1.0, [0, 1])
        residualizer = self._create_residualizer(data)
        if residualizer is None or variable.find_small_arms(residualizer.design).any():
            return np.ones(len(in_cohort)), np.zeros_like(in_cohort)
        treatment = residualizer.residualize_treatment(variable, "model_t", "auto", None)
        assert treatment.probabilities is not None
        propensities = clip_propensities(treatment.probabilities, residualizer.design)
        odds = propensities[:, 1] / propensities[:, 0]
        is_unidentified = fit_overlap_models(residualizer, treatment, None, False)[1][:, 0]
        # A region without treated units does not matter for an effect on the treated.
        return odds, is_unidentified & in_cohort & (odds > 1)

    def _create_residualizer(self, data: TrainingSet) -> Residualizer | None:
        """Return None if the features are constant, or too few clusters could learn from them."""
        design, blocks = SampleDesign.from_training_set(data), data.features.blocks
        is_constant = blocks and all((block == block[0]).all() for block in blocks)
        if is_constant or design.count_clusters() < 2 * MIN_CLUSTERS_PER_ARM:
            return None
        return Residualizer(replace(self.trainer, data=data), design, [], None, None, [])


def _select_rows(data: TrainingSet, rows: Array) -> TrainingSet:
    weights, clusters = (None if a is None else a[rows] for a in (data.weights, data.clusters))
    return TrainingSet(
        data.features.take(rows), data.categories, weights, clusters, _core.RankCache()
    )
