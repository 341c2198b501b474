"""The parameters, fitted attributes and summary methods of causal and instrumental forests."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from weald import _core
from weald._base.params import read_forest_params
from weald._causal import projection, summaries
from weald._causal.balance import Balance, compute_balance
from weald._causal.overlap import Overlap
from weald._causal.policy_value import estimate_policy_value, read_actions
from weald._causal.rate import Rate, RateOptions, estimate_rate, rank_sequentially
from weald._causal.refinement import list_effect_indices
from weald._causal.sensitivity import Sensitivity, analyze_average, benchmark_columns, read_scenario
from weald._causal.state import CausalState
from weald._causal.summaries import TARGETS, Calibration, Summary
from weald._causal.trainer import EffectTrainer
from weald._data.core_inputs import Features
from weald._data.duplicates import group_matched_rows
from weald._data.sample_design import SampleDesign
from weald._data.schema import Schema, read_table
from weald._data.targets import read_numbers
from weald._data.training import TrainingSet
from weald._generalized.estimates import Estimate, drop_singleton_axes
from weald._generalized.forest import GeneralizedForest
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray


@dataclass(kw_only=True, eq=False, repr=False)
class BaseCausalForest(GeneralizedForest[CausalState]):
    """Every summary respects the weights and clusters of the fit."""

    _state_class = CausalState

    min_samples_arm: int = 5
    fit_intercept: bool = True
    model_y: Any = "auto"
    model_t: Any = "auto"
    baseline: Any = None
    refine: bool = True

    @property
    def arms_(self) -> list[Any] | None:
        """The treatment's arms, baseline first. None for a continuous treatment."""
        arms = self._get_state().nuisance.treatment.variable.arms
        return None if arms is None else list(arms)

    @property
    def expected_y_(self) -> FloatArray:
        """Each training row's outcome, as ``model_y`` and any fixed effects predict it."""
        state = self._get_state()
        if state.nuisance.expected_outcomes is None:
            raise AttributeError("a model from a format 1 file has no expected_y_; fit it again")
        return state.drop_outcome_axis(state.nuisance.expected_outcomes)

    @property
    def refine_weights_(self) -> dict[str, Any]:
        """The stacking weights of the "forest", "line" (the linear model) and "boosted trees".

        A learner other than the forest is omitted if its weight is 0 for every effect.
        """
        state = self._get_state()
        shape = state.oob_estimates.shape[1:]
        refinements = dict(
            zip(list_effect_indices(*shape), state.predictor.refinements, strict=True)
        )
        weights: dict[str, FloatArray] = defaultdict(lambda: np.zeros(shape))
        for index, refinement in sorted(refinements.items()):
            weights["forest"][index] = refinement.forest_weight
            for name, _, weight in [] if refinement.stack is None else refinement.stack.members:
                weights[name][index] = weight
        return {name: drop_singleton_axes(values, state.axes) for name, values in weights.items()}

    def average_effect(
        self, target: str | None = None, *, subset: Any = None, level: float = 0.95
    ) -> Estimate:
        """Estimate the average effect over the training rows, with a doubly robust estimator.

        Parameters
        ----------
        target : "all", "treated", "control", "overlap" or "compliers", optional
            The population: all rows (the default), the rows in each treated arm, or the rows in
            the baseline arm. "overlap" weights each row by the conditional variance of its
            treatment, so it is stable where overlap is poor. With an instrument, the default is
            "compliers", the rows whose treatment it changes, and "overlap" means the same.
        subset : array-like, optional
            A mask over the training rows, or their indices. It must depend only on the features,
            and not on the outcome or on this forest's effects.
        level : float
            The confidence level.
        """
        state, level = self._get_oob_state(), validation.check_confidence_level(level)
        design = state.select_rows(subset)
        target = _read_target(state, target, TARGETS)
        return summaries.estimate_average_effect(state, design, target, level)

    def best_linear_projection(
        self,
        covariates: Any = None,
        target: str | None = None,
        *,
        subset: Any = None,
        level: float = 0.95,
    ) -> Estimate:
        """Regress the effect on an intercept and ``covariates``, with HC3 standard errors.

        ``covariates`` has a row for each training row. A categorical column gets an indicator of
        each category except the first, and a column with missing values gets an indicator of
        those. ``target`` is "all", "overlap" or "compliers". Its default, and the other arguments,
        are as in `average_effect`.
        """
        state, level = self._get_oob_state(), validation.check_confidence_level(level)
        target = _read_target(state, target, ("all", "overlap"))
        design = state.select_rows(subset, covariates=covariates)
        matrix = projection.CovariateMatrix([], np.empty((len(design), 0)), [])
        if covariates is not None:
            schema, features = read_table(covariates, "covariates", len(design))
            matrix = projection.encode_covariates(schema, features, design)
            for index, name in enumerate(schema.get_feature_names()):
                state.check_leakage(f"the covariate {name!r}", features.get_column(index), design)
        result = projection.project_effects(state.nuisance, design, matrix, target)
        axes = {"term": ["intercept", *matrix.names], **state.axes}
        return Estimate._from_joint_estimate(result, level, axes)

    def calibration(self, *, level: float = 0.95) -> Calibration:
        """Regress the outcome on the mean out-of-bag effect, and on the deviations from it.

        Both terms are multiplied by the treatment's residual, and both coefficients are ideally 1.
        A small ``p_value[1]`` indicates that the effect is heterogeneous.
        """
        return summaries.estimate_calibration(
            self._get_oob_state(), validation.check_confidence_level(level)
        )

    def rate(
        self,
        priorities: Any,
        target: str = "autoc",
        *,
        q: Any = None,
        subset: Any = None,
        treatment: Any = None,
        outcome: Any = None,
        level: float = 0.95,
    ) -> Rate:
        """Estimate how much more the training rows of high priority gain from treatment.

        Parameters
        ----------
        priorities : array-like of shape (n_samples,) or (n_samples, n_rules)
            Rows with higher values are treated first. The values must not depend on these rows'
            outcomes: use a feature, or the predictions of a forest that was fitted on other rows.
            For two rules, the result also has their difference. Values outside ``subset`` may be
            NaN. To rank by this forest's effects, call `cross_validate_rate`.
        target : "autoc" or "qini"
            The area under the TOC curve has more power if few rows have a different effect. The
            area under the Qini curve has more if the effect varies across most rows.
        q : array-like, optional
            The treated fractions at which to report the curves. The default is steps of 0.05.
        subset : array-like, optional
            The training rows to use, as in `average_effect`.
        treatment, outcome : optional
            The label or index of the effect to evaluate, if there are several.
        level : float
            The confidence level.
        """
        state, options = self._get_oob_state(), RateOptions.read(target, q, level)
        design = state.select_rows(subset, priorities=priorities)
        effect = state.find_effect(treatment, outcome)
        values = read_numbers(priorities, "priorities", len(design), design.is_used)
        for column in values.T:
            state.check_leakage("priorities", column, design)
        names = read_table(priorities, "priorities", len(design))[0].get_feature_names()
        return estimate_rate(state, design, effect, values, names, options)

    def cross_validate_rate(
        self,
        X: Any,
        target: str = "autoc",
        *,
        n_folds: int = 5,
        q: Any = None,
        treatment: Any = None,
        outcome: Any = None,
        level: float = 0.95,
    ) -> Rate:
        """Test for heterogeneity, with the `rate` of ranking rows by their predicted effect.

        ``X`` must be the training rows. They are split into ``n_folds`` folds of whole clusters,
        and each fold except the first is ranked by a forest that is trained on the folds before
        it. This sequential cross-validation gives a valid p-value, unlike ordinary
        cross-validation. The other arguments are as in `rate`.
        """
        state, options = self._get_oob_state(), RateOptions.read(target, q, level)
        effect = state.find_effect(treatment, outcome)
        design, ranks = self._rank_sequentially(state, X, effect, n_folds)
        return estimate_rate(state, design, effect, ranks[:, None], ["effect"], options)

    def estimate_group_effects(
        self,
        X: Any,
        n_groups: int = 4,
        *,
        n_folds: int = 5,
        treatment: Any = None,
        outcome: Any = None,
        level: float = 0.95,
    ) -> Estimate:
        """Estimate the average effect in quantile groups of the predicted effect, lowest first.

        Rows are ranked as in `cross_validate_rate`, so it is valid to compare the groups with the
        result's ``compute_contrast`` and ``test_joint_null``.
        """
        state, level = self._get_oob_state(), validation.check_confidence_level(level)
        n_groups = validation.check_integer("n_groups", n_groups, minimum=2)
        effect = state.find_effect(treatment, outcome)
        design, ranks = self._rank_sequentially(state, X, effect, n_folds)
        result = projection.average_by_rank(state.nuisance, design, effect, ranks, n_groups)
        title = "Average effect by rank of the predicted effect, from lowest to highest"
        return Estimate._from_joint_estimate(
            result, level, {"group": range(1, n_groups + 1)}, title
        )

    def evaluate_policy(
        self,
        actions: Any,
        *,
        reference: Any = None,
        by_position: bool | None = None,
        subset: Any = None,
        level: float = 0.95,
    ) -> Estimate:
        """Estimate the mean outcome if each training row got the arm that a policy assigns it.

        Parameters
        ----------
        actions : array-like of shape (n_samples,), or one arm for all rows
            Each row's arm, as its label or as its position in ``arms_``. A policy must have been
            learned on other rows, or its value is overestimated.
        reference : array-like or one arm, optional
            Another policy. The result is then the difference, with a paired standard error.
        by_position : bool, optional
            Whether arms are given by position. It is needed only where labels could be positions.
        subset : array-like, optional
            The training rows to use, as in `average_effect`.
        level : float
            The confidence level.
        """
        state, level = self._get_oob_state(), validation.check_confidence_level(level)
        design = state.select_rows(subset, actions=actions, reference=reference)
        policies = [read_actions(state, design, "actions", actions, by_position)]
        if reference is not None:
            policies.append(read_actions(state, design, "reference", reference, by_position))
        return estimate_policy_value(state, design, policies, level)

    def analyze_sensitivity(
        self,
        confounding_y: float = 0.03,
        confounding_t: float = 0.03,
        *,
        correlation: float = 1.0,
        target: str = "all",
        covariates: Any = None,
        benchmarks: Any = None,
        treatment: Any = None,
        outcome: Any = None,
        level: float = 0.95,
    ) -> Sensitivity:
        """Bound the average effect, allowing for an unobserved confounder of a given strength.

        Parameters
        ----------
        confounding_y : float
            The fraction of the outcome's residual variance that the confounder explains.
        confounding_t : float
            The fraction of the variance of the Riesz representer, such as the inverse propensity
            weights, that it explains. For ``target="overlap"``, this equals the fraction of the
            treatment's residual variance.
        correlation : float
            The absolute correlation between the errors that it causes in those two. The default
            of 1 is the worst case.
        target : "all", "treated", "control" or "overlap"
            The population, as in `average_effect`.
        covariates : table with a row for each training row, optional
            All observed confounders: the features and any controls. Each benchmark fits the
            default nuisance models to them again, without its own columns.
        benchmarks : list, optional
            The columns of ``covariates`` to compare the confounder with. An item that is a list
            is omitted as a group. The default is each column.
        treatment, outcome : optional
            The label or index of the effect to analyze, if there are several.
        level : float
            The level of each one-sided confidence bound.
        """
        state, level = self._get_oob_state(), validation.check_confidence_level(level)
        nuisance, effect = state.nuisance, state.find_effect(treatment, outcome)
        if nuisance.instrument is not None:
            raise ValueError("analyze_sensitivity does not apply to an instrument")
        scenario = read_scenario(confounding_y, confounding_t, correlation)
        design = state.select_rows(None, covariates=covariates)
        target = _read_target(state, target, TARGETS)
        average = summaries.estimate_average_effect(state, design, target, level)
        table = None
        if covariates is not None:
            schema, features = read_table(covariates, "covariates", len(design), True)
            with self._create_runtime("Benchmarking") as runtime:
                trainer = self._create_refit_trainer(state, schema, features, runtime)
                table = benchmark_columns(trainer, nuisance, schema, benchmarks, effect, target)
        elif benchmarks is not None:
            raise ValueError("benchmarks needs covariates, the table that has those columns")
        return analyze_average(nuisance, average, effect, target, scenario, table)

    def doubly_robust_scores(self, by_arm: bool = False) -> FloatArray:
        """Return a noisy but nearly unbiased estimate of each training row's effect.

        For a binary treatment T with propensity e, the score is τ + (T − e) / (e (1 − e)) × ε,
        where τ is the out-of-bag effect and ε is the outcome's remaining residual. With
        ``by_arm``, the scores estimate the outcome in each of ``arms_``, along the second axis.
        """
        state = self._get_oob_state()
        if validation.check_bool("by_arm", by_arm):
            return state.drop_outcome_axis(state.nuisance.compute_arm_scores())
        return drop_singleton_axes(state.nuisance.compute_scores(), state.axes)

    def predict_outcomes(self) -> FloatArray:
        """Return each training row's out-of-bag expected outcome in each of ``arms_``.

        The arms are the second axis. This needs a `CausalForest` with a discrete treatment.
        """
        state = self._get_oob_state()
        outcomes = state.nuisance.predict_arm_outcomes()
        minimums, maximums = cast(FloatArray, state.nuisance.outcome_range)
        return state.drop_outcome_axis(np.clip(outcomes, minimums, maximums))

    def compute_balance(self, covariates: Any, target: str = "all") -> Balance:
        """Compare ``covariates`` between arms, before and after inverse propensity weighting.

        The weights are those for the population ``target``, as in `average_effect`. For a
        continuous treatment, or with fixed effects, the values are correlations with the treatment
        and with its residual. An `InstrumentalForest` uses its instrument instead.
        """
        state, target = self._get_oob_state(), validation.check_choice("target", target, TARGETS)
        design = state.select_rows(None, covariates=covariates)
        schema, features = read_table(covariates, "covariates", len(design))
        matrix = projection.encode_covariates(schema, features, design, drop_first=False)
        return compute_balance(state.nuisance, matrix, target)

    def overlap(self) -> Overlap:
        """Report how much the treatment, or any instrument, varies among similar rows."""
        return Overlap._from_nuisance(self._get_state().nuisance)

    def summary(self, *, level: float = 0.95) -> Summary:
        """Report the average effects, the calibration test, overlap and the leading features."""
        state, level = self._get_oob_state(), validation.check_confidence_level(level)
        with self._create_runtime("Measuring") as runtime:
            heading = [type(self).__name__, *state.describe(runtime)]
        return summaries.summarize_fit(state, heading, level)

    def _describe(self) -> list[str]:
        state = self._get_state()
        with self._create_runtime("Measuring") as runtime:
            heading = state.describe(runtime)
        if not state.forest.has_oob_rows():
            return heading
        return str(summaries.summarize_fit(state, heading, 0.95)).splitlines()

    def _get_oob_state(self) -> CausalState:
        """Like `_get_state`, for a method that needs out-of-bag effects."""
        state = self._get_state()
        state.get_oob_nuisance()
        return state

    def _create_trainer(
        self, schema: Schema, data: TrainingSet, seed: int, runtime: Runtime
    ) -> EffectTrainer:
        """Validate the current parameters."""
        refine = validation.check_bool("refine", self.refine)
        fit_intercept = validation.check_bool("fit_intercept", self.fit_intercept)
        min_arm_size = validation.check_integer("min_samples_arm", self.min_samples_arm, minimum=0)
        moment_params = self._read_moment_params() | {"min_samples_arm": min_arm_size}
        data = group_matched_rows(data, runtime) if refine else data
        params = read_forest_params(self.__dict__, schema, data, seed)
        return EffectTrainer(data, params, moment_params, fit_intercept, refine, runtime)

    def _rank_sequentially(
        self, state: CausalState, X: Any, effect: tuple[int, int], n_folds: Any
    ) -> tuple[SampleDesign, FloatArray]:
        fold_count = validation.check_integer("n_folds", n_folds, minimum=2)
        features = self._encode_features(state, X)
        state.forest.check_training_rows(features)
        with self._create_runtime("Cross-validating") as runtime:
            trainer = self._create_refit_trainer(state, state.schema, features, runtime)
            return rank_sequentially(trainer, state.nuisance, effect, fold_count)

    def _create_refit_trainer(
        self, state: CausalState, schema: Schema, features: Features, runtime: Runtime
    ) -> EffectTrainer:
        """Return a trainer on ``features``, with the weights, clusters and seed of the fit."""
        design = state.nuisance.design
        has_clusters = design.count_clusters() < design.is_used.sum()
        clusters = design.cluster_ids.astype(np.uint32) if has_clusters else None
        categories = schema.list_unordered_columns()
        data = TrainingSet(features, categories, design.weights, clusters, _core.RankCache())
        return self._create_trainer(schema, data, state.seed, runtime)


def _read_target(state: CausalState, target: Any, choices: tuple[str, ...]) -> str:
    """Validate a target population. ``choices`` applies if there is no instrument."""
    if state.nuisance.instrument is not None:
        choices = ("compliers", "all", "overlap")
    target = validation.check_choice("target", choices[0] if target is None else target, choices)
    return "overlap" if target == "compliers" else target
