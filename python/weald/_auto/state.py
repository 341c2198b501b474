"""The fitted state of an AutoForest."""

from typing import Any

import numpy as np

from weald import _core
from weald._auto.calendar import append_calendar_columns
from weald._base.importance import ImportanceRequest, ImportanceValues
from weald._data.core_inputs import EvaluationSet, Features, RegressionTarget
from weald._data.outliers import clip_outliers
from weald._data.sample_design import SampleDesign
from weald._data.targets import read_exposure, read_weights
from weald._uncertainty.state import CalibratedState
from weald._utils.records import serializable
from weald._utils.results import Result
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray


@serializable
class Choices(Result):
    """The base learners that were tried. Those with a weight of 0 are not in the model."""

    #: The name of each learner.
    names: list[str]
    #: Its stacking weight.
    weights: FloatArray
    #: Its number of trees.
    n_trees: list[int]
    #: Its own out-of-bag RMSE or error rate.
    errors: list[float]
    #: The settings of its trees, under the parameter names of `RandomForestRegressor`.
    settings: list[dict[str, Any]]

    def _get_columns(self) -> dict[str, Any]:
        columns = {"forest": self.names, "weight": self.weights.round(2), "trees": self.n_trees}
        names = ("max_features", "min_samples_leaf", "max_leaf_nodes")
        settings = {name: [each.get(name) for each in self.settings] for name in names}
        return columns | settings | {"oob_error": self.errors}


class AutoForestState(CalibratedState):
    predictor: _core.StackedEnsemble
    #: The candidate with the highest weight, apart from boosted ones. Corrected importance needs
    #: trees that each predict the target.
    best_forest: _core.Forest
    choices: Choices
    #: By index in ``predictor.members``, the cross-validated boosters that a refit has replaced.
    #: Only these have out-of-bag rows.
    pilots: dict[int, _core.BoostedTrees]
    #: That of each training row. If there is one, ``predictor`` predicts rates.
    exposure: FloatArray | None
    #: Whether ``oob`` describes predictions of the latest rows from the earlier ones.
    is_forward_validated: bool

    @property
    def forest(self) -> _core.Forest:
        return self.best_forest

    def expects_new_dates(self) -> bool:
        return self.is_forward_validated

    def has_exposure(self) -> bool:
        return self.exposure is not None

    def extend_features(self, features: Features) -> Features:
        """Return the columns that the trees read."""
        return append_calendar_columns(features, self.predictor.calendar_features)

    def list_source_features(self) -> list[int]:
        """Return the feature that each of those columns holds, or is derived from."""
        derived = [column for column, _, _ in self.predictor.calendar_features]
        return [*range(self.schema.n_features), *derived]

    def check_training_rows(self, features: Features) -> None:
        super().check_training_rows(self.extend_features(features))

    def compute_impurity_importance(self, runtime: Runtime) -> tuple[FloatArray, FloatArray]:
        if not (members := self.predictor.members):
            return np.zeros(self.schema.n_features), np.zeros(self.schema.n_features)
        weights = np.array([weight for _, _, weight in members])
        weights /= weights.sum()
        results = np.array([_core.compute_impurity_importance(trees) for _, trees, _ in members])
        values, variances = weights @ results[:, 0], weights**2 @ results[:, 1] ** 2
        sources = self.list_source_features()
        return np.bincount(sources, values), np.sqrt(np.bincount(sources, variances))

    def compute_corrected_importance(self, request: ImportanceRequest) -> ImportanceValues:
        """Evaluate ``best_forest``, in the squared units of y.

        The importance is a product of predictions and targets, and the trees predict y divided by
        ``scale`` or, with a log link, by its mean.
        """
        request, design = self._prepare_request(request)
        y, ensemble = request.rows.target.y, self.predictor
        if ensemble.link == "log":
            request = request.replace_targets(y * design.mean(y))
        elif ensemble.link == "identity":
            request = request.replace_targets(clip_outliers(y, design.is_used) * ensemble.scale)
        return super().compute_corrected_importance(request)

    def compute_permutation_importance(self, request: ImportanceRequest) -> ImportanceValues:
        """Evaluate the whole ensemble, since a single boosted tree does not predict the target."""
        request, design = self._prepare_request(request)
        query, y, runtime = request.rows.query, request.rows.target.y, request.runtime
        if query.out_of_bag and self.is_forward_validated:
            raise ValueError(
                "a model that was fitted with time has no out-of-bag permutation importance; pass "
                "later rows with held_out=True"
            )
        ensemble, members = self.predictor, self.predictor.members
        pilots = self.pilots if query.out_of_bag else {}
        learners = [pilots.get(index, trees) for index, (_, trees, _) in enumerate(members)]
        y_true = self.encoding.make_perfect_predictions(y)
        if ensemble.link == "identity":
            y_true = clip_outliers(y, design.is_used)
            if not np.array_equal(y_true, y):
                bounds = np.quantile(y_true[design.is_used], [0, 1], axis=0, method="lower")
                intercept, scale = ensemble.intercept, ensemble.scale
                ensemble = _core.StackedEnsemble(members, intercept, scale, "identity", bounds)
        row_count, output_count = y.shape

        def compute_losses(predictions: list[FloatArray], variant_count: int) -> FloatArray:
            """Each member's predictions are by row, variant and column. Sums over the columns."""
            matrices = [each.reshape(-1, each.shape[2]) for each in predictions]
            combined = ensemble.combine_predictions(matrices, row_count * variant_count)
            errors = combined.reshape(row_count, variant_count, -1) - y_true[:, None]
            return np.sum(errors**2, axis=2) / output_count

        baselines = [np.nan_to_num(trees.predict(query, runtime))[:, None] for trees in learners]
        baseline_losses = compute_losses(baselines, 1)
        permutations = request.draw_permutations(design.is_used)
        means, std_errors = np.zeros((2, request.count_groups()))
        for batch, groups in request.iterate_batches(y_true.size):
            increases = np.zeros((row_count, len(batch)))
            for order in permutations:
                permuted = [
                    baseline + _core.compute_permutation_shifts(each, query, groups, order, runtime)
                    for each, baseline in zip(learners, baselines, strict=True)
                ]
                losses = compute_losses(permuted, len(batch))
                increases += (losses - baseline_losses) / request.repeat_count
            means[batch] = design.mean(increases)
            std_errors[batch] = design.compute_mean_std_error(increases - means[batch])
        loss = "Brier score" if self.encoding.get_class_counts() else "squared error"
        return means, std_errors, f"Increase in {loss} when permuted"

    def compute_shap_values(
        self, features: Features, runtime: Runtime
    ) -> tuple[FloatArray, FloatArray]:
        ensemble, base = self.predictor, self.predictor.intercept.copy()
        if ensemble.link == "geometric_mean":
            raise TypeError(
                "the log odds of an AutoForestClassifier from weald 0.1.0 are not a sum over "
                "trees, so they have no exact SHAP values; fit the model again"
            )
        values = np.zeros((features.n_rows, features.count_columns(), len(base)))
        features, sources = self.extend_features(features), self.list_source_features()
        for _, trees, weight in ensemble.members:
            tree_values, tree_base = _core.compute_shap_values(trees, features, runtime, sources)
            values += weight * ensemble.scale * tree_values
            base += weight * ensemble.scale * tree_base
        if ensemble.link == "softmax":
            return _convert_to_log_odds(values), _convert_to_log_odds(base)
        if ensemble.link == "log":
            return values, base
        # The effect of clipping is divided among the features, in proportion to |value|.
        sums, magnitudes = base + values.sum(axis=1), np.abs(values).sum(axis=1)
        corrections = (ensemble.apply_link(sums) - sums) / np.where(magnitudes, magnitudes, 1)
        return values + np.abs(values) * corrections[:, None], base

    def describe(self, runtime: Runtime) -> list[str]:
        # One forest's tree sizes say little about the ensemble, so the table replaces that line.
        size, _, *others = super().describe(runtime)
        return [size, *others, *repr(self.choices).splitlines()]

    def _prepare_request(
        self, request: ImportanceRequest
    ) -> tuple[ImportanceRequest, SampleDesign]:
        """Add the calendar features, and convert totals to rates that are weighted by exposure."""
        query, target, weights = request.rows
        design = SampleDesign.create(len(target.y), self.get_evaluation_weights(request.rows), None)
        if (exposure := self.exposure) is not None:
            if query.out_of_bag:
                design = design.reweight(exposure)
            elif request.exposure is None:
                raise ValueError("held_out=True needs exposure, since the model was fitted with it")
            else:
                exposure = read_exposure(request.exposure, len(design))
                weights = read_weights(exposure * (1 if weights is None else weights), len(design))
                design = SampleDesign.create(len(design), weights, None)
            target = RegressionTarget(target.y / np.where(exposure, exposure, 1)[:, None])
        query = query._replace(features=self.extend_features(query.features))
        groups = [request.feature_groups[index] for index in self.list_source_features()]
        rows = EvaluationSet(query, target, weights)
        return request._replace(rows=rows, feature_groups=groups), design


def _convert_to_log_odds(logits: FloatArray) -> FloatArray:
    """Subtract the other class's logit or, for more classes, the mean logit."""
    centered = logits - logits.mean(axis=-1, keepdims=True)
    return 2 * centered if logits.shape[-1] == 2 else centered
