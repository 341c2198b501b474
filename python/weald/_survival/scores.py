"""The accuracy of a survival forest."""

from typing import Any

import numpy as np

from weald import _core
from weald._data.core_inputs import EvaluationSet, SurvivalTarget
from weald._survival.outcomes import read_horizon
from weald._survival.state import SurvivalState
from weald._utils.results import Result, format_value
from weald._utils.runtime import Runtime

#: This quantile of the observed times is the default horizon. It keeps IPCW weights below about 10.
_DEFAULT_HORIZON_QUANTILE = 0.9


class SurvivalScores(Result):
    """The accuracy of a survival forest's predictions of an event of any cause.

    Inverse probability of censoring weights (IPCW) come from the Kaplan-Meier estimate of censoring
    in the scored rows, which assumes that censoring does not depend on the features.
    """

    #: Harrell's concordance: the fraction of comparable pairs of rows in which the row with the
    #: higher risk has the earlier event. Random risks give 0.5.
    concordance: float
    #: Uno's concordance, which uses IPCW and the events up to ``horizon``.
    ipcw_concordance: float
    #: The squared error of the survival curves with IPCW, averaged from time 0 to ``horizon``.
    integrated_brier_score: float
    #: The integrated Brier score of the Kaplan-Meier curve, which ignores the features.
    baseline_brier_score: float
    #: The end of the period that is scored, as a number. Durations are in days.
    horizon: float

    def _get_heading(self) -> str:
        return f"Scores, with a horizon of {format_value(self.horizon)}"

    def _get_columns(self) -> dict[str, Any]:
        scores = {name: value for name, value in vars(self).items() if name != "horizon"}
        return {"score": list(scores), "value": list(scores.values())}


def compute_scores(
    state: SurvivalState, rows: EvaluationSet, horizon: Any, runtime: Runtime
) -> SurvivalScores:
    target = SurvivalTarget(rows.target.y)
    risks, weights = state.predict_scored_risks(rows, runtime)
    if horizon is None:
        times, quantile = target.times, _DEFAULT_HORIZON_QUANTILE
        end = float(np.quantile(times, quantile, weights=weights, method="inverted_cdf"))
        end = end or float(times[weights > 0].max())
    else:
        end = read_horizon(horizon, state.encoding.has_durations)
    return SurvivalScores(
        _core.compute_concordance(target, risks, weights, None),
        _core.compute_concordance(target, risks, weights, end),
        *_core.compute_brier_scores(state.forest, rows.query, target, weights, end, runtime),
        end,
    )
