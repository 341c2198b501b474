"""Fitting nuisance models: subtracting from a variable its held-out prediction from X."""

from functools import cached_property
from typing import Any

import numpy as np

from weald._causal.fixed_effects import FixedEffects, find_nested_columns
from weald._causal.nuisance import ResidualizedVariable, clip_propensities
from weald._causal.regression import fit_pooled_effects
from weald._causal.stacking import BoosterConfig, fit_stack
from weald._causal.trainer import EffectTrainer
from weald._causal.treatment import TreatmentVariable, add_baseline_column
from weald._causal.user_models import UserModel, concatenate_tables, needs_raw_target
from weald._data.core_inputs import Features, ForestParams, Query, RegressionTarget
from weald._data.outliers import clip_outliers
from weald._data.sample_design import SampleDesign
from weald._data.schema import Schema, read_table
from weald._data.tables import convert_to_table
from weald._data.targets import read_numbers
from weald._data.training import TrainingSet, train_forest
from weald._stacking.boosting import MIN_BOOSTING_CLUSTERS
from weald._stacking.linear import SplineBasis
from weald._utils import validation
from weald._utils.typing import Array, FloatArray

_BACKFITTING_PASSES = 2
#: XORed into a forest's seed, to give the learners that are stacked with it distinct seeds.
_STACKING_SEED_MASK = 1 << 40
_BOOSTERS = [BoosterConfig("best", 8, 0.15), BoosterConfig("random", 8, 0.25)]


class Residualizer:
    """Predicts variables from the features and controls, and absorbs any fixed effects."""

    def __init__(
        self,
        trainer: EffectTrainer,
        design: SampleDesign,
        names: list[str],
        X: Any,
        controls: Any,
        factors: list[Array],
    ) -> None:
        """Categorical ``controls`` that are nested in the clusters are absorbed like factors."""
        self.trainer, self.design = trainer, design
        # ``data`` and ``names`` include the controls. ``X`` and ``controls`` are not encoded.
        self.data, self.names, self.X, self.controls = trainer.data, names, X, None
        if controls is not None:
            schema, features = read_table(controls, "controls", len(design), True)
            self.data = append_controls(self.data, schema, features)
            self.names = names + schema.get_feature_names("control")
            self.controls = convert_to_table(controls)
            categorical = [index for index, each in schema.encodings.items() if each.categories]
            factors = [*factors, *find_nested_columns(features, categorical, design).values()]
        self.fixed_effects = FixedEffects(design, factors) if factors else None

    def residualize_treatment(
        self, variable: TreatmentVariable, name: str, model: Any, known_mean: FloatArray | None
    ) -> ResidualizedVariable:
        """``name`` is the parameter that holds ``model``. A ``known_mean`` replaces the model."""
        values, has_fixed_effects = variable.encode(), self.fixed_effects is not None
        if has_fixed_effects and not self.absorb(values).any(axis=0).all():
            raise ValueError(
                f"the {variable.name} does not vary within the fixed effects, or within a control "
                "that is nested in the clusters, so its effect is not identified"
            )
        if known_mean is None:
            residuals = self._compute_residuals(values, name, model, variable.arms)
        else:
            residuals = self.absorb(values - known_mean)
        probabilities = None
        # Fixed effects imply a linear model, whose fitted values are not probabilities.
        if variable.arms is not None and not has_fixed_effects:
            probabilities = (values - residuals).clip(0, 1)
            probabilities = probabilities / probabilities.sum(axis=1, keepdims=True).clip(1)
        return ResidualizedVariable(
            variable,
            residuals * variable.arm_distance,
            probabilities,
            has_known_mean=known_mean is not None,
            is_residualized=model is not None or known_mean is not None or has_fixed_effects,
        )

    def residualize_outcomes(
        self,
        outcomes: FloatArray,
        model: Any,
        expected_y: Any,
        treatment: ResidualizedVariable | None,
    ) -> FloatArray:
        """``treatment`` is None if it is endogenous. An ``expected_y`` replaces the model."""
        if expected_y is not None:
            expected = read_numbers(expected_y, "expected_y", len(outcomes))
            if expected.shape != outcomes.shape:
                raise ValueError(f"expected_y must have the {outcomes.shape[1]} columns of y")
            return self.absorb(outcomes - expected)
        if (
            treatment is None
            or (treatment.is_residualized and not treatment.has_known_mean)
            or model is None
            or needs_raw_target(model)
        ):
            return self._compute_residuals(outcomes, "model_y", model)
        # Holding out a treated cluster leaves fewer treated ones, which lowers its predicted
        # outcome. An estimated propensity would fall too, but a fixed one does not. So the model is
        # fitted to outcomes minus the pooled effect, which do not depend on other rows' treatments.
        residuals, clipped = treatment.residuals, clip_outliers(outcomes, self.design.is_used)
        pooled = np.nan_to_num(fit_pooled_effects(self.design, clipped, residuals, residuals))
        explained = np.einsum("nt,to->no", residuals, pooled)
        return self._compute_residuals(outcomes - explained, "model_y", model) + explained

    def residualize_all_rows(self, values: FloatArray) -> FloatArray:
        """Subtract held-out predictions from the rows of weight 0 too, which no model learns."""
        residuals = self._subtract_predictions(values, "model_y", "auto", None)
        clipped = clip_outliers(values, self.design.is_used) if self.trainer.refine else values
        # Standardizing has replaced those rows' values by the mean.
        return residuals + ~self.design.is_used[:, None] * (clipped - self.design.mean(clipped))

    def estimate_precision(self, residualized: ResidualizedVariable) -> FloatArray:
        """Return, for each row, the inverse of the conditional covariance of the residuals."""
        identity = np.eye(residualized.residuals.shape[1])
        if (probabilities := residualized.probabilities) is not None:
            inverse = 1 / clip_propensities(probabilities, self.design)
            precision = inverse[:, :1, None] + inverse[:, 1:, None] * identity
            return precision / residualized.variable.arm_distance**2
        standardized, scale = self.design.standardize(residualized.residuals)
        products = self._predict_oob(multiply_column_pairs(standardized), self.trainer.take_seed())
        i, j = np.triu_indices(len(scale))
        covariances = np.empty((len(products), *identity.shape))
        covariances[:, i, j] = covariances[:, j, i] = products
        if self.fixed_effects is None:
            precision = np.linalg.inv(covariances + 1e-6 * identity)
        else:
            # Many categories have no within variation, so local variances near 0 are mostly noise.
            # They are shrunk towards the overall covariance, and the result is normalized.
            outer = standardized[:, :, None] * standardized[:, None, :]
            precision = np.linalg.inv(covariances + self.design.mean(outer))
            precision = np.linalg.solve(self.design.mean(precision @ outer), precision)
        return precision / scale / scale[:, None]

    def absorb(self, values: FloatArray) -> FloatArray:
        return values if self.fixed_effects is None else self.fixed_effects.absorb(values)

    def _compute_residuals(
        self, values: FloatArray, name: str, model: Any, arms: list[Any] | None = None
    ) -> FloatArray:
        """If ``model`` is None, only the mean or the fixed effects are subtracted."""
        if self.fixed_effects is None:
            return self._subtract_predictions(values, name, model, arms)
        if model is None:
            return self.absorb(values)
        absorb = self._fixed_effects_with_splines.absorb
        if needs_raw_target(model):
            return absorb(self._subtract_predictions(values, name, model, arms))
        # A category's mean depends on its other rows' features, so one pass leaves some signal.
        residuals = absorb(values)
        for _ in range(_BACKFITTING_PASSES):
            residuals = absorb(self._subtract_predictions(residuals, name, model, None))
        return residuals

    def _subtract_predictions(
        self, values: FloatArray, name: str, model: Any, arms: list[Any] | None
    ) -> FloatArray:
        seed, refine = self.trainer.take_seed(), self.trainer.refine
        if hasattr(model, "fit"):
            user_model = UserModel(
                model, name, concatenate_tables(self.X, self.controls), self.data
            )
            return values - user_model.predict_held_out(values, arms, seed)
        # Outliers would dominate the stacked learners' loss, so they go directly to the residuals.
        clipped = clip_outliers(values, self.design.is_used) if refine else values
        standardized, scale = self.design.standardize(clipped)
        if validation.check_choice(name, model, ("auto", None), "an estimator") is None:
            return standardized * scale + (values - clipped)
        predictions = self._predict_oob(standardized, seed)
        residuals = (standardized - predictions) * scale
        cluster_count = SampleDesign.from_training_set(self.data).count_clusters()
        if refine and cluster_count >= MIN_BOOSTING_CLUSTERS:
            predictions = self._predict_stacked(standardized, predictions, seed)
            stacked = (standardized - predictions) * scale
            if arms is not None:
                stacked = values - self._bound_probabilities(values - stacked, values - residuals)
            residuals = stacked
        return residuals + (values - clipped)

    def _predict_oob(self, values: FloatArray, seed: int) -> FloatArray:
        """Return the out-of-bag predictions of an honest regression forest."""
        params: ForestParams = {
            "n_estimators": self.trainer.auxiliary_tree_count,
            "max_samples": {"fraction": 0.5},
            "honesty": {"fraction": 0.5, "prune": "empty"},
            "seed": seed,
            "tree": {"max_features": "poisson", "min_samples_split": 6, "min_balance": 0.05},
        }
        forest = train_forest(self.data, RegressionTarget(values), params, self.trainer.runtime)
        return forest.predict(Query(self.data.features, True), self.trainer.runtime)

    def _predict_stacked(self, values: FloatArray, forest: FloatArray, seed: int) -> FloatArray:
        """Return held-out predictions from a stack on each column of ``forest``'s predictions."""
        seed, runtime = seed ^ _STACKING_SEED_MASK, self.trainer.runtime
        stacks = (
            fit_stack(self.data, self._spline_basis, y, predictions, _BOOSTERS, seed, runtime)
            for y, predictions in zip(values.T, forest.T, strict=True)
        )
        return np.hstack([stack.stacking.held_out for stack in stacks])

    def _bound_probabilities(self, stacked: FloatArray, forest: FloatArray) -> FloatArray:
        """Keep each arm's ``stacked`` probability above half of its minimum in ``forest``.

        An additive model can predict values near or below 0, and the scores divide by them.
        """
        minimums = np.nanmin(add_baseline_column(forest)[self.design.is_used], axis=0).clip(0) / 2
        excess = (add_baseline_column(stacked) - minimums).clip(0)
        return (minimums + (1 - minimums.sum()) * excess / excess.sum(axis=1, keepdims=True))[:, 1:]

    @cached_property
    def _spline_basis(self) -> SplineBasis:
        return SplineBasis.fit(self.data)

    @cached_property
    def _fixed_effects_with_splines(self) -> FixedEffects:
        assert self.fixed_effects is not None
        return self.fixed_effects.add_spline_terms(self._spline_basis)


def multiply_column_pairs(columns: FloatArray) -> FloatArray:
    """Return the upper triangle of each row's outer product, in row-major order."""
    i, j = np.triu_indices(columns.shape[1])
    return columns[:, i] * columns[:, j]


def append_controls(data: TrainingSet, schema: Schema, controls: Features) -> TrainingSet:
    offset = data.features.count_columns()
    categories = data.categories + [(offset + i, n) for i, n in schema.list_unordered_columns()]
    if categories and (data.features.sparse or controls.sparse):
        raise TypeError("X and controls cannot combine sparse and categorical columns")
    return data.replace_features(data.features.append_columns(controls), categories=categories)
