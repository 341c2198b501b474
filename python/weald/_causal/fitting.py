"""A causal fit, as a sequence of stages. Another kind of forest overrides the ones that differ."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from weald import _core
from weald._causal.base import BaseCausalForest
from weald._causal.effect_order import EffectOrder, list_effect_orders
from weald._causal.fixed_effects import read_factors, warn_of_nested_confounders
from weald._causal.instruments import InstrumentSet, add_first_stage
from weald._causal.nuisance import NuisanceEstimates, ResidualizedVariable
from weald._causal.overlap import fit_overlap_models, warn_of_unidentified_rows
from weald._causal.refinement import RefinedFit, make_identity_refinements, refine_effects
from weald._causal.residualizer import Residualizer
from weald._causal.state import CausalState
from weald._causal.trainer import ForestFit
from weald._causal.treatment import TreatmentVariable
from weald._data.core_inputs import Query
from weald._data.duplicates import group_duplicate_rows
from weald._data.row_order import check_index_order, hash_row_order
from weald._data.sample_design import SampleDesign
from weald._data.schema import Schema, read_table
from weald._data.targets import read_numbers
from weald._data.training import SharedTable, TrainingSet
from weald._generalized.estimates import AxisLabels
from weald._generalized.forest import compute_estimates
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

#: In-sample effects are computed for at most this many rows, to detect leakage.
_MAX_IN_SAMPLE_ROWS = 400
#: Only this many of the most important features are compared with the order of the effects.
_MAX_COMPARED_FEATURES = 30


class FitArguments(NamedTuple):
    """The arguments of ``fit`` other than X, before validation."""

    y: Any
    sample_weight: Any
    treatment: Any
    controls: Any
    fixed_effects: Any
    expected_y: Any
    clusters: Any
    propensity: Any = None
    instrument: Any = None
    instrument_propensity: Any = None


class CausalInputs(NamedTuple):
    """The validated arguments."""

    schema: Schema
    data: TrainingSet
    design: SampleDesign
    axes: AxisLabels
    outcomes: FloatArray
    treatment: TreatmentVariable
    instrument: TreatmentVariable | None
    #: The category codes of each fixed effect.
    factors: list[Array]


class Residuals(NamedTuple):
    outcomes: FloatArray
    treatment: ResidualizedVariable
    instrument: ResidualizedVariable | None


#: The nuisance estimates, whose ``effects`` are still 0, and the overlap models.
type Identification = tuple[NuisanceEstimates, list[_core.OverlapModel]]


class CausalPipeline:
    """One fit. The constructor runs the first stage, and `run` runs the others."""

    def __init__(
        self, estimator: BaseCausalForest, X: Any, arguments: FitArguments, runtime: Runtime
    ) -> None:
        self.estimator, self.arguments, self.runtime = estimator, arguments, runtime
        self.table = SharedTable.wrap(X)
        self.inputs = inputs = self.read_inputs()
        seed = validation.draw_seed(estimator.random_state)
        self.trainer = estimator._create_trainer(inputs.schema, inputs.data, seed, runtime)
        names = inputs.schema.get_feature_names()
        self.residualizer = Residualizer(
            self.trainer, inputs.design, names, self.table.X, arguments.controls, inputs.factors
        )

    def run(self, warns_of_overlap: bool = True) -> CausalState:
        residuals = self.fit_nuisance_models()
        nuisance, overlap_models = self.fit_identification(residuals)
        fit = self.fit_forest(nuisance)
        refined = self.refine_forest(nuisance, fit)
        state = self.create_state(nuisance, overlap_models, fit, refined)
        if warns_of_overlap:
            warn_of_unidentified_rows(nuisance.is_unidentified[nuisance.design.is_used])
        return state

    def read_inputs(self) -> CausalInputs:
        """Stage 1: validate the arguments, and group duplicate rows into clusters."""
        arguments = self.arguments
        check_index_order(self.table.X, **arguments._asdict())
        schema, data = TrainingSet.read(
            self.table, self.estimator.categorical_features, arguments.sample_weight, None
        )
        row_count = data.features.n_rows
        clusters = read_factors(arguments.clusters, "clusters", row_count)
        if len(clusters) > 2:
            raise ValueError(f"clusters must be one or two columns, not {len(clusters)}")
        # Trees sample by the first column. Summaries are clustered by both.
        cluster_ids, second_ids = [*clusters, None, None][:2]
        data = data._replace(clusters=cluster_ids)
        outcomes = read_numbers(arguments.y, "y", row_count)
        outcome_labels = read_table(arguments.y, "y", row_count)[0].get_feature_names("y")
        design, baseline = SampleDesign.from_training_set(data), self.estimator.baseline
        treatment = TreatmentVariable.read(
            arguments.treatment, "treatment", design, baseline, infer_baseline=True
        )
        instrument = self._read_instrument(design, treatment)
        factors = read_factors(arguments.fixed_effects, "fixed_effects", row_count)
        values = [each.values for each in (treatment, instrument) if each is not None]
        data = group_duplicate_rows(data, [outcomes, *values, *factors], self.runtime)
        design = replace(SampleDesign.from_training_set(data), second_cluster_ids=second_ids)
        axes = {"treatment": treatment.labels, "outcome": outcome_labels}
        return CausalInputs(schema, data, design, axes, outcomes, treatment, instrument, factors)

    def fit_nuisance_models(self) -> Residuals:
        """Stage 2: residualize the treatment and the outcomes."""
        treatment = self._residualize(self.inputs.treatment, "model_t", "propensity")
        exogenous = treatment if self.inputs.instrument is None else None
        outcomes = self.residualizer.residualize_outcomes(
            self.inputs.outcomes, self.estimator.model_y, self.arguments.expected_y, exogenous
        )
        return Residuals(outcomes, treatment, None)

    def fit_identification(self, residuals: Residuals) -> Identification:
        """Stage 3: fit the overlap models, the conditional variances and any first stage."""
        return self._fit_overlap(residuals, is_unbounded=False)

    def fit_forest(self, nuisance: NuisanceEstimates) -> ForestFit:
        """Stage 4: train the forest of effects, on the raw outcomes if nothing predicts them."""
        sources = self.estimator.model_y, self.arguments.expected_y, self.residualizer.fixed_effects
        is_raw = all(source is None for source in sources)
        y = self.inputs.outcomes if is_raw else nuisance.outcome_residuals
        target = self.trainer.make_target(nuisance, y, is_robust=self.trainer.refine)
        return self.trainer.fit_main_forest(target)

    def refine_forest(self, nuisance: NuisanceEstimates, fit: ForestFit) -> RefinedFit:
        """Stage 5: stack the forest with other learners, if ``refine`` is set."""
        if self.trainer.refine:
            return refine_effects(self.trainer, nuisance, fit)
        refinements = make_identity_refinements(np.zeros(fit.effects.shape[1:]))
        return RefinedFit(refinements, fit.effects, fit.std_errors)

    def create_state(
        self,
        nuisance: NuisanceEstimates,
        overlap_models: list[_core.OverlapModel],
        fit: ForestFit,
        refined: RefinedFit,
    ) -> CausalState:
        """Stage 6: assemble the predictor, and what the summaries need."""
        bounds, treatment_count = nuisance.compute_max_effects(), fit.effects.shape[1]
        max_effects = None if bounds is None else np.repeat(bounds, treatment_count).tolist()
        effects = nuisance.clip_effects(refined.effects)
        score_effects = _impute_effects(nuisance, fit, refined)
        model = _core.EffectModel(fit.forest, refined.refinements, overlap_models, max_effects)
        return CausalState(
            schema=self.inputs.schema,
            predictor=model,
            row_count=self.inputs.data.count_weighted_rows(),
            duplicate_count=self.inputs.data.duplicate_count,
            seed=self.trainer.params["seed"],
            axes=self.inputs.axes,
            oob_estimates=effects,
            oob_std_errors=refined.std_errors,
            nuisance=replace(nuisance, effects=score_effects, folds=refined.folds),
            effect_orders=_order_rows(
                self.inputs, model, effects, refined.std_errors, self.runtime
            ),
            index_hashes=list(hash_row_order(self.table.X) or ()),
        )

    def _read_instrument(
        self, design: SampleDesign, treatment: TreatmentVariable
    ) -> TreatmentVariable | None:
        return None

    def _residualize(
        self, variable: TreatmentVariable, model_name: str, propensity_name: str
    ) -> ResidualizedVariable:
        """The names are those of a parameter of the estimator, and of an argument of ``fit``."""
        model, table = getattr(self.estimator, model_name), getattr(self.arguments, propensity_name)
        propensity = variable.read_propensity(table, propensity_name, self.inputs.design)
        return self.residualizer.residualize_treatment(variable, model_name, model, propensity)

    def _fit_overlap(self, residuals: Residuals, is_unbounded: Array | bool) -> Identification:
        (y, treatment, instrument), residualizer = residuals, self.residualizer
        design, fixed_effects = self.inputs.design, residualizer.fixed_effects
        models, is_unidentified = fit_overlap_models(
            residualizer, treatment, instrument, is_unbounded
        )
        exogenous = instrument or treatment
        precision = residualizer.estimate_precision(exogenous)
        if self.arguments.clusters is not None and fixed_effects is None:
            variables = [treatment.residuals, y, exogenous.residuals]
            warn_of_nested_confounders(residualizer.data, residualizer.names, design, variables)
        used_outcomes = self.inputs.outcomes[design.is_used]
        nuisance = NuisanceEstimates(
            design=design,
            outcome_residuals=y,
            treatment=treatment,
            instrument=instrument,
            effects=np.zeros((*treatment.residuals.shape, y.shape[1])),
            precision=precision,
            conditional_std=1 / np.sqrt(precision.diagonal(0, 1, 2)),
            is_unidentified=is_unidentified,
            expected_outcomes=self.inputs.outcomes - y,
            outcome_range=np.array([used_outcomes.min(axis=0), used_outcomes.max(axis=0)]),
            variance_factor=fixed_effects.compute_variance_factor() if fixed_effects else 1.0,
        )
        return nuisance, models


class InstrumentalPipeline(CausalPipeline):
    def fit_nuisance_models(self) -> Residuals:
        assert self.inputs.instrument is not None
        instrument = self._residualize(self.inputs.instrument, "model_z", "instrument_propensity")
        return super().fit_nuisance_models()._replace(instrument=instrument)

    def fit_identification(self, residuals: Residuals) -> Identification:
        y, treatment, instrument = residuals
        assert instrument is not None
        instruments = InstrumentSet.fit(self.inputs.design, treatment, instrument)
        residuals = Residuals(y, treatment, instruments.combined)
        nuisance, models = self._fit_overlap(residuals, instruments.is_unbounded)
        return add_first_stage(nuisance, instruments, self.trainer), models

    def _read_instrument(
        self, design: SampleDesign, treatment: TreatmentVariable
    ) -> TreatmentVariable:
        # The instrument's baseline changes no effect, so it is not inferred.
        instrument = TreatmentVariable.read(self.arguments.instrument, "instrument", design)
        if len(instrument.labels) < len(treatment.labels):
            raise ValueError(
                "InstrumentalForest needs at least one instrument for each treatment, but has "
                f"{len(instrument.labels)} for {len(treatment.labels)}. Each arm except the "
                "baseline counts as one."
            )
        return instrument


def _impute_effects(nuisance: NuisanceEstimates, fit: ForestFit, refined: RefinedFit) -> FloatArray:
    """Return finite effects for the doubly robust scores, which stay valid for any such values."""
    effects = nuisance.impute_effects(fit.effects)
    if nuisance.instrument is not None:
        # Local Wald ratios have heavy tails, so they are winsorized.
        effects = effects.clip(*np.quantile(effects[nuisance.design.is_used], [0.05, 0.95], axis=0))
    if refined.folds is not None:
        effects = np.where(np.isnan(refined.effects), effects, refined.effects)
    return nuisance.clip_effects(effects)


def _order_rows(
    inputs: CausalInputs,
    model: _core.EffectModel,
    effects: FloatArray,
    std_errors: FloatArray,
    runtime: Runtime,
) -> list[EffectOrder]:
    """Order the training rows by their out-of-bag ``effects``, and a sample by in-sample ones."""
    features, categories = inputs.data.features, dict(inputs.data.categories)
    indices = np.arange(features.count_columns())
    if len(indices) > _MAX_COMPARED_FEATURES:
        importances = _core.compute_heterogeneity_importance(model.forest, runtime)[0]
        indices = np.argsort(-importances)[:_MAX_COMPARED_FEATURES]
    columns = [(features.get_column(index), index in categories) for index in indices.tolist()]
    rows = np.flatnonzero(inputs.design.is_used)
    sample = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_IN_SAMPLE_ROWS])
    in_sample = compute_estimates(model, Query(features.take(sample)), inputs.axes, runtime)
    orders = list_effect_orders(rows, effects[rows], std_errors[rows], columns)
    return orders + list_effect_orders(sample, *in_sample, columns)
