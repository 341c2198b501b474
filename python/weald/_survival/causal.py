"""Causal survival forests: causal forests of an outcome that is corrected for censoring."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from weald import _core
from weald._base.estimator import define_estimator
from weald._causal.estimators import CausalForest
from weald._causal.fitting import (
    CausalInputs,
    CausalPipeline,
    FitArguments,
    Identification,
    Residuals,
)
from weald._causal.nuisance import clip_propensities
from weald._causal.residualizer import append_controls
from weald._causal.summaries import Summary
from weald._data.core_inputs import ForestParams, RegressionTarget, SurvivalTarget
from weald._data.schema import Schema
from weald._data.training import train_forest
from weald._generalized.forest import IdentificationWarning
from weald._survival.outcomes import convert_times, list_causes, read_horizon, read_outcomes
from weald._utils import validation
from weald._utils.results import format_value
from weald._utils.typing import Array
from weald._utils.warnings import warn_user

_TARGETS = {
    "restricted_mean": "restricted mean survival time up to",
    "survival_probability": "probability of survival beyond",
}
#: A row is not followed up if it outlives the follow-up of similar rows with a higher probability.
_MAX_UNOBSERVED_PROBABILITY = 0.05
_NUISANCE_FOREST: ForestParams = {
    "max_samples": {"fraction": 0.5},
    "honesty": {"fraction": 0.5, "prune": "empty"},
    "tree": {"max_features": "poisson", "min_samples_leaf": 15, "min_balance": 0.05},
}


@define_estimator
class CausalSurvivalForest(CausalForest):
    """Estimates heterogeneous treatment effects on a right-censored time to an event.

    It assumes that all confounders are observed, and that censoring is independent of the event
    time, given the features, the controls and the treatment. Each row's outcome at ``horizon`` is
    replaced by a doubly robust pseudo-outcome, to which a `CausalForest` is fitted. A positive
    effect means longer survival. If the times are durations, a restricted mean is in days.
    """

    horizon: Any = None
    target: Literal["restricted_mean", "survival_probability"] = "restricted_mean"
    min_samples_arm: int = 10

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        event: Any = None,
        treatment: Any,
        controls: Any = None,
        fixed_effects: Any = None,
        propensity: Any = None,
        expected_y: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Correct the outcome for censoring, and fit a causal forest to it.

        ``y`` and ``event`` are as in `SurvivalForest.fit`, with one cause. The other arguments are
        as in `CausalForest.fit`, where the outcome is the one that ``target`` names. The model of
        censoring uses the features, the controls and the treatment, but not the fixed effects.
        """
        y = y, event
        arguments = FitArguments(
            y, sample_weight, treatment, controls, fixed_effects, expected_y, clusters, propensity
        )
        with self._create_runtime("Fitting") as runtime:
            state = CausalSurvivalPipeline(self, X, arguments, runtime).run()
        self._state = state
        return self

    def summary(self, *, level: float = 0.95) -> Summary:
        """Report the average effects, the calibration test, overlap and the leading features."""
        summary = super().summary(level=level)
        title, *notes = summary.notes
        return replace(summary, notes=[title, self._describe_outcome(), *notes])

    def _describe(self) -> list[str]:
        return [self._describe_outcome(), *super()._describe()]

    def _describe_outcome(self) -> str:
        return f"Outcome: {self._get_state().axes['outcome'][0]}"


class CausalSurvivalPipeline(CausalPipeline):
    """The argument ``y`` is the pair of ``y`` and ``event`` that were passed to ``fit``."""

    estimator: CausalSurvivalForest
    _horizon: float
    #: For each row, whether similar rows with its treatment are observed for long enough.
    _is_followed_up: Array

    def read_inputs(self) -> CausalInputs:
        """The outcomes are the times and the events, until the next stage replaces them."""
        estimator, table = self.estimator, self.table
        target = validation.check_choice("target", estimator.target, tuple(_TARGETS))
        row_count = table.encode(estimator.categorical_features)[1].n_rows
        times, event = self.arguments.y
        outcomes = read_outcomes(table.X, times, event, row_count)
        has_durations = outcomes["time"].dtype.kind == "m"
        self._horizon = read_horizon(estimator.horizon, has_durations)
        y = np.column_stack([convert_times(outcomes["time"]), outcomes["event"] > 0])
        self.arguments = self.arguments._replace(y=y)
        inputs = super().read_inputs()
        if len(causes := list_causes(outcomes["event"], inputs.design.is_used)) > 1:
            raise ValueError(
                f"event has the competing causes {causes.tolist()}, but CausalSurvivalForest needs "
                "one; pass event > 0 for the time to an event of any cause"
            )
        label = f"{_TARGETS[target]} {format_value(self._horizon)}{' days' * has_durations}"
        return inputs._replace(axes={**inputs.axes, "outcome": [label]})

    def fit_nuisance_models(self) -> Residuals:
        """Replace the censored times by pseudo-outcomes, and then residualize those."""
        (times, events), horizon, runtime = self.inputs.outcomes.T, self._horizon, self.runtime
        # A row that is censored at the horizon is known to outlive it.
        causes = np.where(events, times <= horizon, 2 * (times < horizon))
        if not (causes[self.inputs.design.is_used] == 1).any():
            raise ValueError(f"there are no events up to the horizon, {horizon:g}; increase it")
        if self.inputs.design.count_clusters() < 2:
            raise ValueError("censoring is estimated out of bag, which needs two or more clusters")
        target = SurvivalTarget(np.column_stack([np.minimum(times, horizon), causes]))
        data = append_controls(self.residualizer.data, *Schema.fit(self._encode_treatment()))
        params = _NUISANCE_FOREST | {
            "n_estimators": self.trainer.auxiliary_tree_count,
            "seed": self.trainer.take_seed(),
        }
        forest = train_forest(data, target, params, runtime)
        outcomes, unobserved = _core.compute_pseudo_outcomes(
            forest, data.features, target, self.estimator.target, horizon, runtime
        )
        self._is_followed_up = unobserved <= _MAX_UNOBSERVED_PROBABILITY
        self.inputs = self.inputs._replace(outcomes=outcomes[:, None])
        return super().fit_nuisance_models()

    def fit_identification(self, residuals: Residuals) -> Identification:
        """Also mark as unidentified the rows whose follow-up ends before the horizon."""
        nuisance, models = super().fit_identification(residuals)
        is_mean, is_used = self.estimator.target == "restricted_mean", nuisance.design.is_used
        outcome_range = np.array([[0.0], [self._horizon if is_mean else 1.0]])
        nuisance = replace(nuisance, outcome_range=outcome_range)
        if self._is_followed_up[is_used].all():
            return nuisance, models
        model, features = self._fit_follow_up_model(residuals), self.inputs.data.features
        is_censored = _core.find_unidentified_effects([model], features, self.runtime)
        is_censored |= ~self._is_followed_up[:, None]
        warn_user(
            f"heavy censoring: for {is_censored[is_used].sum():,} of {is_used.sum():,} rows, "
            f"nearly all similar rows in an arm are censored before the horizon, "
            f"{self._horizon:g}, so their effects are not identified. Choose an earlier horizon.",
            IdentificationWarning,
        )
        is_unidentified = nuisance.is_unidentified | is_censored
        return replace(nuisance, is_unidentified=is_unidentified), [*models, model]

    def _encode_treatment(self) -> Array:
        """Standardizing makes the splits independent of the treatment's units and sign."""
        return self.inputs.design.standardize(self.inputs.treatment.values)[0]

    def _fit_follow_up_model(self, residuals: Residuals) -> _core.OverlapModel:
        """The model marks a row if a quarter of its similar rows in an arm lack follow-up."""
        data, design, treatment = self.trainer.data, self.inputs.design, residuals.treatment
        arm_count = len(treatment.variable.arms or [None])
        if treatment.probabilities is not None:
            # Inverse propensity weights give every arm the same share of each leaf.
            in_arm = treatment.variable.compute_arm_indicators()
            propensities = (in_arm * clip_propensities(treatment.probabilities, design)).sum(axis=1)
            data = data._replace(weights=design.weights / propensities)
        params: ForestParams = {
            "n_estimators": 50,
            "max_samples": {"fraction": 0.5},
            "weighted_sampling": False,
            "seed": self.trainer.take_seed(),
            "tree": {"min_samples_leaf": 10 * arm_count},
        }
        target = RegressionTarget(self._is_followed_up[:, None].astype(float))
        forest = train_forest(data, target, params, self.runtime)
        return _core.OverlapModel(forest, False, np.ones((1, 1)), [False], 1 - 0.25 / arm_count)
