"""The target encoding and the fitted state of a survival forest."""

from typing import Any, ClassVar, Self

import numpy as np

from weald import _core
from weald._base.importance import ImportanceRequest, ImportanceValues
from weald._base.supervised import Metric, SupervisedState, TargetEncoding
from weald._data.core_inputs import EvaluationSet, SurvivalTarget
from weald._data.targets import normalize_weights
from weald._survival.outcomes import check_time_kind, convert_times, list_causes, read_outcomes
from weald._utils.records import define_record
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray


def compute_concordance(y: FloatArray, risks: FloatArray, sample_weight: Any = None) -> float:
    return _core.compute_concordance(SurvivalTarget(y), risks, sample_weight, None)


def _compute_discordance(y: FloatArray, risks: FloatArray, sample_weight: Any = None) -> float:
    return 1 - compute_concordance(y, risks, sample_weight)


@define_record
class SurvivalEncoding(TargetEncoding):
    """A matrix of targets has one column, of the records that `read_outcomes` returns."""

    #: The distinct event times of the training rows, as floats or durations.
    times: Array
    #: The last time at which a training row was observed, in the units of `convert_times`.
    max_time: float
    #: The user's code for each cause.
    causes: Array
    output_labels = ("risk",)
    metrics: ClassVar[dict[str, Metric]] = {
        "concordance": compute_concordance,
        "discordance": _compute_discordance,
    }

    @classmethod
    def fit(cls, y: Array, weights: FloatArray | None) -> Self:
        times, codes = y["time"][:, 0], y["event"][:, 0]
        is_used = np.ones(len(y), bool) if weights is None else weights > 0
        causes, max_time = list_causes(codes, is_used), convert_times(times[is_used]).max()
        return cls(np.unique(times[is_used & (codes > 0)]), float(max_time), causes)

    @property
    def has_durations(self) -> bool:
        return self.times.dtype.kind == "m"

    def encode(self, y: Array) -> SurvivalTarget:
        times = convert_times(check_time_kind(y["time"], "y", self.has_durations))
        codes = np.append(0, self.causes)
        if len(unknown := np.setdiff1d(y["event"], codes)):
            raise ValueError(f"event has the code {unknown[0]}, but had {codes.tolist()} at fit")
        return SurvivalTarget(np.hstack([times, np.searchsorted(codes, y["event"])]))


class SurvivalState(SupervisedState):
    encoding: SurvivalEncoding

    def read_targets(self, y: Any, row_count: int) -> Array:
        return read_outcomes(None, y, None, row_count)[:, None]

    def predict_scored_risks(
        self, rows: EvaluationSet, runtime: Runtime
    ) -> tuple[FloatArray, FloatArray]:
        """Return the rows' risks and weights. Both are 0 for a row that has no out-of-bag tree."""
        risks = self.forest.predict(rows.query, runtime)[:, 0]
        weights = ~np.isnan(risks) * normalize_weights(
            self.get_evaluation_weights(rows), len(risks)
        )
        if not weights.any():
            raise ValueError(
                "there are no rows to score: X is empty, or no row has an out-of-bag tree"
            )
        return np.nan_to_num(risks), weights

    def compute_corrected_importance(self, request: ImportanceRequest) -> ImportanceValues:
        target, weights = request.rows.target, self.get_evaluation_weights(request.rows)
        residuals = _core.compute_martingale_residuals(SurvivalTarget(target.y), weights)
        result = super().compute_corrected_importance(request.replace_targets(residuals[:, None]))
        return *result[:2], "Corrected decrease in deviance"

    def compute_permutation_importance(self, request: ImportanceRequest) -> ImportanceValues:
        """Evaluate the whole forest. The standard error is that of the mean over the repeats."""
        (query, target, _), runtime = request.rows, request.runtime
        risks, weights = self.predict_scored_risks(request.rows, runtime)
        scores = np.empty((request.repeat_count, request.count_groups()))
        for repeat, order in enumerate(request.draw_permutations(weights > 0)):
            for batch, groups in request.iterate_batches(len(risks)):
                shifts = _core.compute_permutation_shifts(
                    self.forest, query, groups, order, runtime
                )
                scores[repeat, batch] = [
                    compute_concordance(target.y, risks + each, weights)
                    for each in shifts[..., 0].T
                ]
        decreases = compute_concordance(target.y, risks, weights) - scores
        std_errors = np.sqrt(decreases.var(axis=0) / (request.repeat_count - 1 or np.nan))
        return decreases.mean(axis=0), std_errors, "Decrease in concordance when permuted"

    def describe_model(self) -> list[str]:
        times, causes = self.encoding.times, self.encoding.causes.tolist()
        suffix = f", of the competing causes {causes}" if len(causes) > 1 else ""
        return [f"Events at {len(times):,} distinct times{suffix}", *super().describe_model()]
