"""Random survival forests."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from weald import _core
from weald._base.estimator import define_estimator, define_fitted_attribute
from weald._base.params import MaxFeatures
from weald._base.supervised import (
    OOB_PREDICTIONS,
    OOB_REQUIREMENT,
    EncodedTarget,
    FitInputs,
    read_evaluation_set,
)
from weald._data.core_inputs import EvaluationSet, Query
from weald._data.training import SharedTable
from weald._ensemble.bagging import BaggedForest
from weald._survival.curves import CURVE_TITLES, SurvivalCurves
from weald._survival.outcomes import convert_times, read_outcomes, read_query_times
from weald._survival.scores import SurvivalScores, compute_scores
from weald._survival.state import SurvivalEncoding, SurvivalState, compute_concordance
from weald._utils import validation
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user


@define_estimator
class SurvivalForest(BaggedForest):
    """A random forest for right-censored times to an event, which may have competing causes.

    Trees split by the fast log-rank statistic, summed over the causes. Curves are the Kaplan-Meier,
    Nelson-Aalen and Aalen-Johansen estimates under each row's forest weights. Censoring must be
    independent of the event time, given the features.
    """

    max_features: MaxFeatures = "sqrt"
    min_samples_leaf: int | float = 10
    min_balance: float = 0.0

    _state_class = SurvivalState

    times_ = define_fitted_attribute(
        "encoding.times", Array, "The distinct times of the training events, in ascending order."
    )
    causes_ = define_fitted_attribute(
        "encoding.causes", Array, "The positive codes in ``event``, in ascending order."
    )
    oob_prediction_ = OOB_PREDICTIONS
    oob_score_ = define_fitted_attribute(
        "oob.score",
        float,
        "The out-of-bag concordance, or the value of a callable ``oob_score``. That receives a "
        "matrix of the times and the causes, numbered from 1, and the risk scores.",
        OOB_REQUIREMENT,
    )
    oob_error_ = define_fitted_attribute(
        "oob.error", float, "1 minus the out-of-bag concordance.", OOB_REQUIREMENT
    )

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None, clusters: Any = None
    ) -> Self:
        """Fit the forest to right-censored times.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The features. Strings, categories, booleans, dates and missing values need no encoding.
        y : array-like of shape (n_samples,)
            The time to each row's event or censoring, as a number or a duration. Without
            ``event``, it must hold the events too: a structured array as in scikit-survival, a pair
            ``(time, event)``, or a table with the two columns "time" and "event".
        sample_weight : array-like of shape (n_samples,), optional
            Weights for split scores, curves and the out-of-bag score. A weight of 0 drops the row.
        event : array-like of shape (n_samples,), optional
            0 or False if the row is censored. Otherwise True, or a positive integer for the cause.
        clusters : array-like of shape (n_samples,), optional
            Rows with the same label are sampled, and held out, together.
        """
        table = SharedTable.wrap(X)
        row_count = table.encode(self.categorical_features)[1].n_rows
        outcomes = read_outcomes(table.X, y, event, row_count)
        return super().fit(table, outcomes, sample_weight, clusters=clusters)

    def predict(self, X: Any) -> FloatArray:
        """Predict a risk score, which is higher if an event of any cause is expected sooner.

        It is the mean over the trees of the logarithm of the leaf's observed events divided by
        those that the hazard of all training rows predicts, so it resembles a log hazard ratio.
        """
        return self._predict_raw(self._get_state(), X)[:, 0]

    def predict_survival(self, X: Any, times: Any = None, *, oob: bool = False) -> FloatArray:
        """Predict the probability of no event up to each time: shape (n_samples, n_times).

        ``times`` is `times_` by default, and a single time gives shape (n_samples,). With
        ``oob=True``, ``X`` must be the training rows, and each is predicted out of bag.
        """
        return self._predict_values(X, "survival", times, oob)

    def predict_cumulative_hazard(
        self, X: Any, times: Any = None, *, oob: bool = False
    ) -> FloatArray:
        """Predict the cumulative hazard of an event of any cause, as in `predict_survival`."""
        return self._predict_values(X, "cumulative_hazard", times, oob)

    def predict_incidence(self, X: Any, times: Any = None, *, oob: bool = False) -> FloatArray:
        """Predict the probability of an event of each cause by each time.

        The shape is that of `predict_survival`, with a last axis for `causes_`. The survival
        probability and the incidences sum to 1.
        """
        return self._predict_values(X, "incidence", times, oob)

    def predict_restricted_mean(self, X: Any, horizon: Any, *, oob: bool = False) -> FloatArray:
        """Predict the mean of the minimum of the event time and ``horizon``: shape (n_samples,).

        A list of horizons gives a column for each. If the times are durations, the result is in
        days.
        """
        if horizon is None:
            raise TypeError("horizon must be a time, not None")
        return self._predict_values(X, "restricted_mean", horizon, oob)

    def estimate_curves(
        self,
        X: Any,
        curve: str = "survival",
        times: Any = None,
        *,
        level: float | None = None,
        oob: bool = False,
    ) -> SurvivalCurves:
        """Predict curves as a result that prints and plots, with optional confidence intervals.

        Parameters
        ----------
        X : array, table or sparse matrix
            The rows to predict.
        curve : {"survival", "cumulative_hazard", "restricted_mean", "incidence"}
            The function of time.
        times : array-like, optional
            The times at which to evaluate it. The default is 0 and `times_`.
        level : float, optional
            The confidence level of pointwise intervals, which need a fit with ``group_size=2`` or
            more. They allow for sampling error, but not for the forest's bias.
        oob : bool
            Whether ``X`` is the training rows, to be predicted out of bag.
        """
        state = self._get_state()
        curve = validation.check_choice("curve", curve, tuple(CURVE_TITLES))
        level = None if level is None else validation.check_confidence_level(level)
        if times is None:
            times = np.union1d(np.zeros(1, state.encoding.times.dtype), state.encoding.times)
        return self._estimate_curves(state, X, curve, times, level, oob)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, event: Any = None) -> float:
        """Return Harrell's concordance of the risk scores. ``y`` and ``event`` are as in `fit`."""
        state, rows = self._read_scored_rows(X, y, event, sample_weight, oob=False)
        with self._create_runtime("Scoring") as runtime:
            return compute_concordance(rows.target.y, *state.predict_scored_risks(rows, runtime))

    def compute_scores(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        event: Any = None,
        horizon: Any = None,
        oob: bool = False,
    ) -> SurvivalScores:
        """Compute Harrell's concordance, the IPCW concordance and the integrated Brier score.

        Parameters
        ----------
        X, y, sample_weight, event
            The rows to score, as in `fit`.
        horizon : number or duration, optional
            The end of the period that the last two scores cover. The default is the 90th percentile
            of these rows' times.
        oob : bool
            Whether these are the training rows, to be scored out of bag with their fit weights.
        """
        state, rows = self._read_scored_rows(X, y, event, sample_weight, oob)
        with self._create_runtime("Scoring") as runtime:
            return compute_scores(state, rows, horizon, runtime)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.required = False, True
        return tags

    def _encode_target(self, y: Array, sample_weight: FloatArray | None) -> EncodedTarget:
        encoding = SurvivalEncoding.fit(y, sample_weight)
        return encoding, encoding.encode(y), sample_weight

    def _fit_state(self, inputs: FitInputs) -> SurvivalState:
        inputs, forest = self._train_trees(inputs)
        oob = self._score_oob(inputs, forest)
        return inputs.create_state(SurvivalState, predictor=forest, oob=oob)

    def _read_scored_rows(
        self, X: Any, y: Any, event: Any, sample_weight: Any, oob: bool
    ) -> tuple[SurvivalState, EvaluationSet]:
        state, X = self._get_state(), SharedTable.wrap(X).X
        if self._check_oob(state, oob) and sample_weight is not None:
            raise ValueError("with oob=True, rows have the weights of the fit: omit sample_weight")
        y = y if event is None else (y, event)
        return state, read_evaluation_set(self, state, X, y, sample_weight, out_of_bag=oob)

    def _check_oob(self, state: SurvivalState, oob: Any) -> bool:
        if validation.check_bool("oob", oob) and not state.forest.has_oob_rows():
            raise ValueError("oob=True needs out-of-bag rows: set bootstrap or max_samples")
        return bool(oob)

    def _predict_values(self, X: Any, curve: str, times: Any, oob: bool) -> FloatArray:
        state = self._get_state()
        times = state.encoding.times if times is None else times
        values = self._estimate_curves(state, X, curve, times, None, oob).values
        return values if np.ndim(times) else values[:, 0]

    def _estimate_curves(
        self, state: SurvivalState, X: Any, curve: str, times: Any, level: float | None, oob: bool
    ) -> SurvivalCurves:
        encoding, name = state.encoding, "horizon" if curve == "restricted_mean" else "times"
        times = read_query_times(times, name, encoding.has_durations)
        numbers = convert_times(times)
        if curve == "restricted_mean" and numbers.max() > encoding.max_time:
            warn_user(
                f"the horizon {format_value(numbers.max())} is after the last training time, "
                f"{format_value(encoding.max_time)}; the mean assumes that no event follows that"
            )
        # The core needs ascending times. Reordering its result takes a copy, so it is avoided.
        order: Any = slice(None)
        if (numbers[1:] < numbers[:-1]).any():
            numbers, order = np.unique(numbers, return_inverse=True)
        query = Query(self._encode_features(state, X), self._check_oob(state, oob))
        causes = encoding.causes if curve == "incidence" else None
        shape = (query.features.n_rows, len(numbers), *(() if causes is None else causes.shape))
        with self._create_runtime("Predicting") as runtime:

            def predict(std_errors: bool) -> FloatArray:
                matrix = _core.predict_curves(
                    state.forest, query, runtime, curve, numbers, std_errors
                )
                return matrix.reshape(shape)[:, order]

            std_errors = None if level is None else predict(True)
            return SurvivalCurves(curve, times, predict(False), std_errors, level, causes)
