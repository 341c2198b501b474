"""The public difference-in-differences forest."""

import copy
from dataclasses import fields, replace
from typing import Any, ClassVar, Literal, Never, Self

from weald._base.estimator import define_estimator
from weald._causal.estimators import CausalForest
from weald._generalized.estimates import Estimate
from weald._generalized.forest import GeneralizedForest
from weald._panel.averages import EventStudy
from weald._panel.fitting import PanelState, fit_panel, read_inputs
from weald._panel.layout import CellRules
from weald._utils import validation

#: This exceeds any number of periods.
_MAX_EVENT_TIME = 2**30


@define_estimator
class DifferenceInDifferencesForest(GeneralizedForest[PanelState]):
    """Estimates effects in a panel whose units adopt a treatment in different periods.

    It assumes parallel trends: without the treatment, units with the same baseline features would
    have had the same change in their outcome. Each cohort is compared only with untreated units, so
    effects may vary by cohort, by time since adoption and by features. `effect` estimates a unit's
    average effect over its treated periods.
    """

    comparison: Literal["not_yet_treated", "never_treated"] = "not_yet_treated"
    anticipation: int = 0
    event_window: tuple[int, int] | None = None
    min_samples_arm: int = 5
    baseline: Any = None
    refine: bool = True

    _state_class: ClassVar[type] = PanelState

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        treatment: Any,
        unit: Any,
        period: Any,
        clusters: Any = None,
    ) -> Self:
        """Fit a long panel, which has at most one row for each unit and period.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features), or None
            The features that trends and effects may depend on. A cohort and its comparison units
            are compared on their values in the period before adoption, and values in treated
            periods are never used. With None, trends must be parallel for all units.
        y : array-like of shape (n_samples,)
            The outcome.
        sample_weight : array-like of shape (n_samples,), optional
            Weights, which are also read in the period before adoption. A weight of 0 drops the row.
        treatment : array-like of shape (n_samples,)
            Whether the unit is treated in the period. Once it is, it must stay treated.
        unit : array-like of shape (n_samples,)
            The label of each row's unit.
        period : array-like of shape (n_samples,)
            Numbers, dates or ordered categories. Event times count the distinct periods.
        clusters : array-like of shape (n_samples,), optional
            Groups of units, by which standard errors are clustered. The default is ``unit``.
        """
        rules, params = self._read_cell_rules(), vars(self)
        inputs = read_inputs(
            X,
            params,
            y=y,
            sample_weight=sample_weight,
            treatment=treatment,
            unit=unit,
            period=period,
            clusters=clusters,
        )
        shared = {each.name for each in fields(CausalForest)} - {"baseline", "categorical_features"}
        forest = CausalForest(**{name: params[name] for name in shared & params.keys()})
        with self._create_runtime("Fitting") as runtime:
            state = fit_panel(forest, inputs, rules, runtime)
        self._state = state
        return self

    def average_effect(self, by: str | None = None, *, level: float = 0.95) -> Estimate:
        """Estimate the average effect over the treated rows, with a doubly robust estimator.

        Parameters
        ----------
        by : "cohort" or "period", optional
            Gives an average for each period of adoption, or for each period of observation.
        level : float
            The confidence level.
        """
        name = validation.check_choice("by", by, (None, "cohort", "period")) or "all"
        level = validation.check_confidence_level(level)
        return replace(copy.deepcopy(self._get_state().averages[name]), level=level)

    def estimate_event_study(self, *, level: float = 0.95) -> EventStudy:
        """Estimate the average effect at each number of periods before or after adoption."""
        state, level = self._get_state(), validation.check_confidence_level(level)
        estimate = replace(copy.deepcopy(state.averages["event_time"]), level=level)
        return EventStudy(**vars(estimate), reference_time=state.reference_time)

    @property
    def estimators_samples_(self) -> Never:
        """Not available, because the trees are trained on units instead of on the panel's rows."""
        raise AttributeError("the trees of a panel are trained on units, not on its rows")

    forest_weights = estimators_samples_

    def _describe(self) -> list[str]:
        estimates = self.average_effect(), self.estimate_event_study()
        return [*super()._describe(), *"\n".join(map(str, estimates)).splitlines()]

    def _read_cell_rules(self) -> CellRules:
        choices = ("not_yet_treated", "never_treated")
        comparison = validation.check_choice("comparison", self.comparison, choices)
        anticipation = validation.check_integer("anticipation", self.anticipation, minimum=0)
        window = (
            (-_MAX_EVENT_TIME, _MAX_EVENT_TIME) if self.event_window is None else self.event_window
        )
        if not (
            isinstance(window, tuple | list)
            and len(window) == 2
            and all(map(validation.is_integer, window))
            and window[0] <= 0 <= window[1]
        ):
            raise ValueError(
                f"event_window must be two integers around 0, such as (-4, 6), not {window!r}"
            )
        return CellRules(comparison == choices[0], anticipation, range(window[0], window[1] + 1))
