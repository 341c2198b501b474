"""Grid search by out-of-bag score, which needs one fit for each candidate and no folds."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from weald import _core
from weald._base.class_weights import apply_class_weight
from weald._base.classification import ClassEncoding
from weald._base.estimator import Estimator, define_fitted_attribute
from weald._base.scoring import Scorer
from weald._causal.base import BaseCausalForest
from weald._causal.nuisance import NuisanceEstimates
from weald._causal.state import CausalState
from weald._data.schema import Schema
from weald._data.targets import read_matrix
from weald._data.training import SharedTable
from weald._ensemble.bagging import BaggedForest
from weald._survival.forest import SurvivalForest
from weald._tuning.results import SearchResults
from weald._utils import validation
from weald._utils.records import define_record, serializable
from weald._utils.runtime import Runtime
from weald._utils.typing import Array

_NUISANCE_PARAMS = {"model_y", "model_t", "model_z", "baseline", "horizon", "target"}
#: Whether each score of a survival forest is higher (1) or lower (-1) for a better forest.
_SURVIVAL_SCORES = {"concordance": 1, "ipcw_concordance": 1, "integrated_brier_score": -1}


class _Evaluation(NamedTuple):
    #: Higher is better.
    score: float
    error: float
    metric: str
    metric_value: float


@dataclass
class _Evaluator:
    """Scores the candidates of one search so that their scores are comparable."""

    scorer: Scorer | None
    #: False if the grid varies ``class_weight``, which must then not affect the metric.
    uses_class_weights: bool
    #: The nuisance estimates of the first causal fit, against which all candidates are scored.
    nuisance: NuisanceEstimates | None = None

    def evaluate(self, forest: Any, y: Any) -> _Evaluation:
        state = forest._get_state()
        if isinstance(state, CausalState):
            self.nuisance = self.nuisance or state.get_oob_nuisance()
            loss = self.nuisance.compute_r_loss(state.get_oob_nuisance().effects)
            return _Evaluation(-loss, loss, "R-loss", loss)
        encoding, oob, weights = state.encoding, state.oob, state.sample_weight
        metric = forest.oob_score
        if self.scorer is None and not callable(metric) and not isinstance(encoding, ClassEncoding):
            return _Evaluation(oob.score, oob.error, "RMSE", oob.error)
        y = encoding.encode(read_matrix(y, "y", len(oob.predictions))).y
        if self.scorer is not None:
            score = self.scorer.score_predictions(y, oob.predictions, weights, encoding)
            return _Evaluation(score, oob.error, self.scorer.name, score)
        if callable(metric):
            # The metric is a loss if perfect predictions give a lower value.
            perfect = encoding.evaluate(metric, y, encoding.make_perfect_predictions(y), weights)
            score = -oob.score if oob.score > perfect else oob.score
            return _Evaluation(
                score, oob.error, getattr(metric, "__name__", "oob_score"), oob.score
            )
        if self.uses_class_weights and forest.class_weight is not None:
            weights = apply_class_weight(forest.class_weight, weights, encoding.classes, y)
        loss = encoding.compute_brier_score(y, oob.predictions, weights)
        return _Evaluation(-loss, oob.error, "Brier score", loss)


@dataclass
class _SurvivalEvaluator:
    scoring: str | None
    X: Any
    event: Any

    def evaluate(self, forest: Any, y: Any) -> _Evaluation:
        name = self.scoring or "concordance"
        if name == "concordance":
            value = 1 - forest.oob_error_
        else:
            value = getattr(forest.compute_scores(self.X, y, event=self.event, oob=True), name)
        return _Evaluation(_SURVIVAL_SCORES[name] * value, forest.oob_error_, name, value)


@define_record
class SearchState:
    best_estimator: Any
    best_params: dict[str, Any]
    best_score: float
    results: SearchResults


def _estimator_has(method: str) -> Any:
    return available_if(lambda search: hasattr(search.estimator, method))


@serializable
@dataclass(eq=False, repr=False)
class OOBSearch(MetaEstimatorMixin, Estimator[SearchState]):
    """Fit a forest for each candidate in a grid, and keep the one with the best out-of-bag score.

    The table is encoded and ranked once, and every fit has the same seed. Candidates that differ
    only in an integer ``min_samples_split`` share one split search, which changes no result. That
    does not apply to causal forests, or with ``honest``, ``max_leaf_nodes`` or ``ccp_alpha``.

    Parameters
    ----------
    estimator : a weald forest
        Its trees must have out-of-bag rows.
    param_grid : dict or list of dicts
        The values of each parameter, as in scikit-learn's ``GridSearchCV``.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.
    scoring : str or scorer, optional
        The name of a scikit-learn scorer, or a result of ``make_scorer``. The default is R² for a
        regressor, the negated Brier score for a classifier, and the negated R-loss for a causal or
        instrumental forest. If the forest's ``oob_score`` is a function, the default is that
        function, negated if it is a loss. A `SurvivalForest` instead takes "concordance", which is
        the default, "ipcw_concordance" or "integrated_brier_score", which is negated.
    """

    estimator: Any
    param_grid: Any
    progress: bool | Literal["auto"] = "auto"
    scoring: Any = field(default=None, kw_only=True)

    _state_class = SearchState
    # The search consumes no metadata itself. The forest's requests decide what is routed.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED}
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

    best_estimator_ = define_fitted_attribute("best_estimator", Any, "The best candidate, fitted.")
    best_params_ = define_fitted_attribute("best_params", dict, "The best candidate's parameters.")
    best_score_ = define_fitted_attribute(
        "best_score", float, "The best candidate's score. Selection makes it slightly optimistic."
    )
    results_ = define_fitted_attribute("results", SearchResults, "The scores of all candidates.")
    classes_ = define_fitted_attribute(
        "best_estimator.classes_", Array, "A classifier's class labels."
    )

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit and score every candidate. The arguments are those of the forest's ``fit``."""
        if "groups" in fit_params and not self._is_routed("fit", "groups"):
            raise TypeError(
                "OOBSearch has no folds, so it takes no groups=; pass clusters= to hold out the "
                "rows of each group together"
            )
        fit_params = self._route_params("fit", sample_weight, fit_params)
        grid, table = list(ParameterGrid(self.param_grid)), SharedTable(X)
        forests = self._create_candidates(grid)
        scores, errors, metric_values, times = np.full((4, len(grid)), np.nan)
        best, best_index, best_score = None, 0, -np.inf
        evaluator: _Evaluator | _SurvivalEvaluator
        if isinstance(self.estimator, SurvivalForest):
            scoring = validation.check_choice("scoring", self.scoring, (*_SURVIVAL_SCORES, None))
            evaluator = _SurvivalEvaluator(scoring, table.X, fit_params.get("event"))
        else:
            evaluator = _Evaluator(
                None if self.scoring is None else Scorer(self.scoring),
                uses_class_weights=not any("class_weight" in params for params in grid),
            )

        def fit_candidate(index: int, template: _core.Forest | None = None) -> Any:
            """Fit a candidate by a split search, or by truncating the trees of ``template``."""
            table.template = template
            forest = clone(forests[index]).set_params(progress=False)
            try:
                return forest.fit(table, y, **fit_params)
            except (TypeError, ValueError) as error:
                error.add_note(f"This is for the setting {grid[index]}.")
                raise

        with Runtime(1, self.progress, "Searching") as runtime:
            for group in _group_by_split_search(forests, self.param_grid):
                template = None
                for index in group:
                    runtime.report_progress(int(np.sum(times > 0)), len(grid))
                    start, forest = time.perf_counter(), fit_candidate(index, template)
                    times[index] = time.perf_counter() - start
                    evaluation = evaluator.evaluate(forest, y)
                    scores[index], errors[index], metric, metric_values[index] = evaluation
                    # The earliest candidate in the grid wins a tie.
                    if (scores[index], -index) > (best_score, -best_index):
                        best_index, best_score = index, scores[index]
                        # A truncated forest has its template's importances, so it is refitted.
                        best = forest if template is None else None
                    if template is None and len(group) > 1:
                        template = forest._get_state().unweighted_forest
            if np.isnan(scores).all():
                raise ValueError("no setting has an out-of-bag score: the grid or X is too small")
            best = fit_candidate(best_index) if best is None else best
        self._state = SearchState(
            best.set_params(progress=self.estimator.progress),
            dict(grid[best_index]),
            float(best_score),
            SearchResults(grid, scores, errors, times, metric, metric_values),
        )
        return self

    def predict(self, X: Any, **options: Any) -> Any:
        """Predict with ``best_estimator_``."""
        return self.best_estimator_.predict(X, **options)

    @_estimator_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Predict probabilities with ``best_estimator_``."""
        return self.best_estimator_.predict_proba(X)

    @_estimator_has("score")  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> float:
        """Score ``best_estimator_`` by ``scoring``, or by its own ``score`` if that is None."""
        forest, options = self.best_estimator_, self._route_params("score", sample_weight, options)
        if self.scoring is None:
            return forest.score(X, y, **options)
        if isinstance(forest, SurvivalForest):
            value = getattr(forest.compute_scores(X, y, **options), self.scoring)
            return _SURVIVAL_SCORES[self.scoring] * value
        return float(get_scorer(self.scoring)(forest, X, y, **options))

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` and ``score`` to the same methods of ``estimator``."""
        mapping = (
            MethodMapping().add(caller="fit", callee="fit").add(caller="score", callee="score")
        )
        return MetadataRouter(owner=self).add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def __str__(self) -> str:
        return repr(self) if self._state is None else f"{self!r}\n{self._state.results}"

    def _get_schema(self) -> Schema:
        return self.best_estimator_._get_schema()

    def _is_routed(self, method: str, name: str) -> bool:
        """Return whether metadata routing is enabled, and the forest requests ``name``."""
        is_enabled = get_config()["enable_metadata_routing"]
        return is_enabled and bool(self.get_metadata_routing().consumes(method, [name]))

    def _route_params(self, method: str, sample_weight: Any, params: dict[str, Any]) -> Any:
        """Return the keyword arguments for ``method`` of the forest."""
        if sample_weight is not None:
            params = params | {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            return process_routing(self, method, **params)["estimator"][method]
        return params

    def _create_candidates(self, grid: list[dict[str, Any]]) -> list[Any]:
        """Create all unfitted forests first, so that a misspelled parameter fails at once."""
        if not isinstance(self.estimator, BaggedForest | BaseCausalForest):
            name = type(self.estimator).__name__
            raise TypeError(f"OOBSearch needs a weald forest with an out-of-bag score, not {name}")
        if self.scoring is not None and isinstance(self.estimator, BaseCausalForest):
            raise ValueError("scoring must be None for effects, which are scored by the R-loss")
        names = {name.split("__")[0] for params in grid for name in params}
        if fixed := sorted(names & _NUISANCE_PARAMS):
            raise ValueError(f"the R-loss needs one set of residuals, so it cannot tune {fixed}")
        common: dict[str, Any] = {"random_state": validation.draw_seed(self.estimator.random_state)}
        if getattr(self.estimator, "oob_score", None) in ("auto", False):
            common["oob_score"] = True
        return [clone(self.estimator).set_params(**common | clone(p, safe=False)) for p in grid]


def _group_by_split_search(forests: list[Any], param_grid: Any) -> list[list[int]]:
    """Group the candidates whose trees are all truncations of those of the group's first."""
    # Values need not be comparable, so each is replaced by its index in the grid.
    index_grids = [
        {name: range(len(values)) for name, values in grid.items()} | {"grid index": [number]}
        for number, grid in enumerate(ParameterGrid(param_grid).param_grid)
    ]
    groups = defaultdict(list)
    for index, (forest, key) in enumerate(zip(forests, ParameterGrid(index_grids), strict=True)):
        can_truncate = isinstance(forest, BaggedForest) and not (
            forest.honest or forest.max_leaf_nodes or forest.ccp_alpha
        )
        is_exact = all(map(validation.is_integer, (forest.min_samples_split, forest.random_state)))
        key.pop("min_samples_split", None)
        groups[tuple(key.items()) if is_exact and can_truncate else index].append(index)
    limits = [forest.min_samples_split for forest in forests]
    return [sorted(group, key=limits.__getitem__) for group in groups.values()]
