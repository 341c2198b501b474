"""A difference-in-differences fit: scoring each cell, averaging them, and the forest of effects."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from weald import _core
from weald._causal.estimators import CausalForest
from weald._causal.fitting import CausalPipeline, FitArguments
from weald._causal.state import CausalState, EffectState
from weald._causal.treatment import MIN_CLUSTERS_PER_ARM, TreatmentVariable
from weald._data.row_order import check_index_order
from weald._data.sample_design import SampleDesign
from weald._data.schema import Schema
from weald._data.targets import read_vector
from weald._data.training import SharedTable, TrainingSet
from weald._generalized.estimates import Estimate
from weald._generalized.forest import IdentificationWarning
from weald._panel.averages import estimate_group_averages, sum_cell_by_cluster
from weald._panel.layout import Cell, CellRules, Panel
from weald._panel.scores import CellScorer, CellScores
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

#: The ``n_estimators`` of each cell's trainer. Its nuisance forests have a quarter of that.
_CELL_TREE_COUNT = 400
#: The fixed cost of scoring a cell, as an equivalent number of units.
_CELL_OVERHEAD_UNITS = 1000
#: The limit on cells × units, which is about a day of CPU time.
_MAX_CELL_UNITS = 2e9
_GROUPINGS = ("all", "cohort", "period", "event_time")


class PanelState(EffectState):
    #: The average effects for each grouping: "all", "cohort", "period" and "event_time".
    averages: dict[str, Estimate]
    reference_time: int
    is_unidentified: Array

    def get_unidentified_rows(self) -> Array:
        return self.is_unidentified


class PanelInputs(NamedTuple):
    schema: Schema
    #: It is clustered by unit, unless the user has passed clusters.
    data: TrainingSet
    outcomes: FloatArray
    panel: Panel


def read_inputs(X: Any, params: Mapping[str, Any], **arguments: Any) -> PanelInputs:
    """``arguments`` are those of ``fit``."""
    # X may have no index, so the other inputs are also compared with each other.
    for reference in arguments.values():
        check_index_order(reference, **arguments)
    weights, clusters = arguments.pop("sample_weight"), arguments.pop("clusters")
    X = np.zeros((len(arguments["y"]), 1)) if X is None else X
    schema, data = TrainingSet.read(
        X, params["categorical_features"], weights, clusters, **arguments
    )
    design = SampleDesign.from_training_set(data)
    outcomes = read_vector(arguments["y"], "y", len(design))
    treatment = TreatmentVariable.read(
        arguments["treatment"], "treatment", design, params["baseline"], infer_baseline=True
    )
    if len(treatment.arms or ()) != 2 or not (treatment.is_categorical or treatment.arms == [0, 1]):
        raise ValueError(
            "treatment must say whether each row is treated in its period: 0 or 1, a boolean, or "
            "two labels. For adoption dates, pass period >= adoption."
        )
    is_treated = treatment.encode()[:, 0] > 0
    panel = Panel.read(arguments["unit"], arguments["period"], is_treated, design.is_used)
    if data.clusters is None:
        data = data._replace(clusters=panel.units)
    else:
        unit_clusters = data.clusters[panel.rows.max(axis=1)]
        if (data.clusters != unit_clusters[panel.units])[design.is_used].any():
            raise ValueError("clusters must be the same in all rows of a unit")
    return PanelInputs(schema, data, outcomes, panel)


class _UnitResiduals:
    """Each unit's mean residual after adoption: once as a comparison, and once as treated."""

    def __init__(self, unit_count: int, seed: int) -> None:
        self.weights, self.sums = np.zeros((2, 2, unit_count))
        #: The base row of one of the unit's cells, drawn by weight. The features of both arms then
        #: come from the same mix of periods.
        self.rows, self._rng = np.zeros((2, unit_count), int), np.random.default_rng(seed)

    def add_cell(self, cell: Cell, scores: CellScores, row_weights: FloatArray) -> None:
        weights = row_weights[cell.base_rows] * ~scores.lacks_overlap
        # The forest estimates its own propensities, so comparison units are not balanced here.
        weights[~cell.in_cohort] *= weights[cell.in_cohort].sum() / weights[~cell.in_cohort].sum()
        index = cell.in_cohort * 1, cell.units
        self.weights[index] += weights
        self.sums[index] += weights * scores.residuals
        is_drawn = self._rng.random(len(weights)) * self.weights[index] < weights
        self.rows[index] = np.where(is_drawn, cell.base_rows, self.rows[index])


def fit_panel(
    forest: CausalForest, inputs: PanelInputs, rules: CellRules, runtime: Runtime
) -> PanelState:
    """``forest`` has the parameters of the forest of effects."""
    schema, data, _, panel = inputs
    forest = replace(forest, random_state=validation.draw_seed(forest.random_state))
    groupings, residuals = _score_cells(forest, inputs, rules, runtime)
    effects = _fit_effects(forest, inputs, residuals, runtime)
    estimates = {}
    for name, totals in groupings.items():
        groups = sorted(totals)
        labels = [g if name == "event_time" else panel.period_labels[g] for g in groups]
        result = estimate_group_averages(np.stack([totals[group] for group in groups], axis=1))
        axes = {"outcome": ["y"]} if name == "all" else {name: labels}
        estimates[name] = Estimate._from_joint_estimate(result, 0.95, axes, "Effect on the treated")
    if np.isinf(estimates["all"].std_error):
        warn_user(
            "there is no overlap for some treated units, whose features no comparison units share, "
            f"or there are under {MIN_CLUSTERS_PER_ARM} treated or comparison clusters, so the "
            'average effect has an infinite standard error; see average_effect(by="cohort")',
            IdentificationWarning,
        )
    values, errors, is_unidentified = _list_row_effects(effects, inputs, residuals, runtime)
    return PanelState(
        schema=schema,
        predictor=effects.predictor,
        row_count=data.count_weighted_rows(),
        seed=effects.seed,
        axes=effects.axes,
        oob_estimates=values,
        oob_std_errors=errors,
        averages=estimates,
        reference_time=-1 - rules.anticipation,
        is_unidentified=is_unidentified,
    )


def _score_cells(
    forest: CausalForest, inputs: PanelInputs, rules: CellRules, runtime: Runtime
) -> tuple[Mapping[str, dict[int, Any]], _UnitResiduals]:
    """The first result has the totals of each group of cells, by grouping and group."""
    schema, data, outcomes, panel = inputs
    design, (unit_count, period_count) = SampleDesign.from_training_set(data), panel.rows.shape
    cell_count = sum(len(periods) for _, periods in panel.list_cell_periods(rules))
    if cell_count * (unit_count + _CELL_OVERHEAD_UNITS) > _MAX_CELL_UNITS:
        raise ValueError(
            f"fitting {cell_count:,} pairs of a cohort and a period would take days; limit them "
            "with event_window, or use coarser periods"
        )
    cluster_count = int(design.cluster_ids.max()) + 1
    _core.check_memory("the influences", [min(cell_count, 4 * period_count), cluster_count, 160])
    trainer = forest._create_trainer(schema, data, forest.random_state, runtime)
    trainer.params["n_estimators"] = _CELL_TREE_COUNT
    scorer = CellScorer(trainer, outcomes, panel.iterate_untreated_steps(rules))
    residuals, treated_count = _UnitResiduals(unit_count, forest.random_state), 0
    groupings = {name: defaultdict[int, Any](float) for name in _GROUPINGS}
    for index, cell in enumerate(panel.iterate_cells(rules)):
        runtime.report_progress(index, cell_count)
        scores, clusters = scorer.score_cell(cell), design.cluster_ids[cell.rows]
        totals = sum_cell_by_cluster(scores, cell.in_cohort, clusters, cluster_count)
        groupings["event_time"][cell.period - cell.cohort] += totals
        if cell.period >= cell.cohort:
            for name, group in ("all", 0), ("cohort", cell.cohort), ("period", cell.period):
                groupings[name][group] += totals
            residuals.add_cell(cell, scores, design.weights)
            treated_count += int(cell.in_cohort.sum())
    if not treated_count:
        raise ValueError(
            "there is no comparison group: a treated row needs its unit to be observed in the "
            "period before adoption, and other units to be "
            f"{'untreated' if rules.uses_later_cohorts else 'never treated'} in both periods"
        )
    if not residuals.weights.any():
        raise ValueError("there is no overlap: the features in X determine which units are treated")
    if omitted_count := panel.count_treated_rows(rules) - treated_count:
        total_count = omitted_count + treated_count
        warn_user(
            f"the averages omit {omitted_count:,} of {total_count:,} treated rows, whose unit is "
            "not observed in the period before adoption, or whose period has no comparison units"
        )
    return groupings, residuals


def _fit_effects(
    forest: CausalForest, inputs: PanelInputs, residuals: _UnitResiduals, runtime: Runtime
) -> CausalState:
    """Fit a causal forest to the units' residuals, with their features of the base period."""
    (schema, data, *_), is_used = inputs, residuals.weights > 0
    rows, weights = residuals.rows[is_used], residuals.weights[is_used]
    y, treatment = residuals.sums[is_used] / weights, np.nonzero(is_used)[0]
    clusters = SampleDesign.from_training_set(data).cluster_ids[rows]
    table = SharedTable.from_features(schema, data.features.take(rows))
    arguments = FitArguments(y, weights, treatment, None, None, None, clusters)
    return CausalPipeline(forest, table, arguments, runtime).run(warns_of_overlap=False)


def _list_row_effects(
    state: CausalState, inputs: PanelInputs, residuals: _UnitResiduals, runtime: Runtime
) -> list[Array]:
    """Return the out-of-bag effect of each row's unit, its error, and whether it lacks overlap."""
    is_used = residuals.weights > 0
    unit_indices = np.where(is_used, np.cumsum(is_used).reshape(is_used.shape) - 1, -1).max(axis=0)
    indices = unit_indices[inputs.panel.units]
    results = [array[indices] for array in state.estimate_rows(None, runtime)]
    # No tree has seen the other units.
    if len(others := np.flatnonzero(indices < 0)):
        estimates = state.estimate_rows(inputs.data.features.take(others), runtime)
        for result, values in zip(results, estimates, strict=True):
            result[others] = values
    return results
