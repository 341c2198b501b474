"""Hard voting, and weighting each tree's vote by a power of its accuracy."""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from weald import _core
from weald._base.classification import ClassEncoding
from weald._data.core_inputs import EvaluationSet
from weald._uncertainty.state import CalibratedState
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray

#: The candidates for ``vote_power="oob"``.
_CANDIDATE_POWERS = [0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0]
#: Higher powers of an ordinary accuracy would underflow.
_MAX_POWER = 500


class VotingState(CalibratedState):
    """``predictor`` has the votes and tree weights folded into its leaves."""

    encoding: ClassEncoding
    trained_forest: _core.Forest
    is_hard_voting: bool = False
    vote_power: float = 0.0
    tree_weights: FloatArray = field(default_factory=lambda: np.ones(0))
    #: True if ``vote_power`` needs accuracies, but there were no out-of-bag rows to measure them.
    needs_reweighting: bool = False

    @property
    def unweighted_forest(self) -> _core.Forest:
        return self.trained_forest

    def check_can_predict(self) -> None:
        if self.needs_reweighting:
            raise NotFittedError(
                "vote_power needs each tree's accuracy, but there are no out-of-bag rows: call "
                "reweight(X, y) with validation rows, or set bootstrap or max_samples"
            )

    def build_voting_forest(self) -> _core.Forest:
        """Return the trees with their hard or soft votes, and equal weights."""
        if not self.is_hard_voting:
            return self.trained_forest
        return self.trained_forest.with_hard_votes(self.encoding.get_class_counts())

    def with_equal_weights(self, voting: Any) -> Self:
        is_hard = validation.check_choice("voting", voting, ("soft", "hard")) == "hard"
        state = replace(self, is_hard_voting=is_hard, vote_power=0.0, needs_reweighting=False)
        weights = np.ones(self.trained_forest.count_trees())
        return replace(state, predictor=state.build_voting_forest(), tree_weights=weights)


def read_vote_powers(vote_power: Any) -> list[float]:
    if isinstance(vote_power, str):
        validation.check_choice("vote_power", vote_power, ("oob",), "a number")
        return _CANDIDATE_POWERS
    if not 0 <= validation.check_number("vote_power", vote_power) <= _MAX_POWER:
        raise ValueError(f'vote_power must be "oob", or a number from 0 to {_MAX_POWER}')
    return [float(vote_power)]


def weight_trees(
    state: VotingState, powers: list[float], rows: EvaluationSet, runtime: Runtime
) -> tuple[VotingState, FloatArray | None]:
    """Apply the power that has the lowest Brier score on ``rows`` to equally weighted trees.

    Unless that power is 0, also returns the weighted predictions for ``rows``.
    """
    if powers == [0]:
        return state, None
    predictions, accuracies = _core.predict_staged(state.forest, rows, powers, [], None, runtime)
    row_weights = state.get_evaluation_weights(rows)
    scores = [
        state.encoding.compute_brier_score(rows.target.y, p, row_weights) for p in predictions
    ]
    best = int(np.argmin(scores))
    if powers[best] == 0:
        return state, None
    # A tree with no out-of-bag rows gets the mean accuracy.
    is_known = ~np.isnan(accuracies)
    mean_accuracy = accuracies[is_known].mean() if is_known.any() else 1.0
    weights = np.where(is_known, accuracies, mean_accuracy) ** powers[best]
    forest = state.forest.with_tree_weights(weights) if weights.any() else state.forest
    weighted = replace(state, predictor=forest, vote_power=powers[best], tree_weights=weights)
    return weighted, predictions[best]
