"""The rank-weighted average treatment effect (RATE) of Yadlowsky et al."""

from typing import Any, NamedTuple, Self

import numpy as np

from weald._causal.nuisance import NuisanceEstimates
from weald._causal.overlap import check_identification
from weald._causal.regression import compute_uncertainty, select_estimates
from weald._causal.state import CausalState
from weald._causal.trainer import EffectTrainer
from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import Estimate
from weald._utils import validation
from weald._utils.plotting import PlotAxes, add_legend, get_axes
from weald._utils.typing import Array, FloatArray

_BOOTSTRAP_DRAW_COUNT = 200


class Rate(Estimate):
    """How well a rule ranks rows by their effect: the area under its TOC or Qini curve."""

    #: The fractions of rows that are treated, in descending order of priority.
    q: FloatArray
    #: The targeting operator characteristic: for each of ``q``, the average effect in that fraction
    #: of rows minus the average effect in all rows.
    toc: FloatArray
    #: The standard error of each value of ``toc``.
    toc_std_error: FloatArray
    #: The curve whose area is estimated: "autoc" or "qini".
    target: str

    @property
    def qini(self) -> FloatArray:
        """The Qini curve, which is ``q`` times ``toc``."""
        return (self.q * self.toc.T).T

    def plot(self, ax: PlotAxes | None = None, curve: str | None = None) -> PlotAxes:
        """Draw the "toc" or "qini" curve, by default the target's, with pointwise intervals."""
        curve = validation.check_choice("curve", curve, (None, "toc", "qini"))
        is_qini, ax, handles = (curve or self.target) == "qini", get_axes(ax), []
        scale, critical_value = self.q if is_qini else 1, np.max(self._compute_critical_value())
        tocs, errors = (a.reshape(len(self.q), -1).T for a in (self.toc, self.toc_std_error))
        for toc, margin in zip(tocs, critical_value * errors, strict=True):
            handles += ax.plot(self.q, scale * toc)
            band = scale * (toc - margin), scale * (toc + margin)
            ax.fill_between(self.q, *band, alpha=0.25, linewidth=0)
        ax.axhline(0, color="0.6", linewidth=0.8)
        ylabel = "Gain per row over random choice" if is_qini else "Effect minus the average effect"
        ax.set(xlabel="Fraction of rows treated, by priority", ylabel=ylabel, xlim=(0, 1))
        ax.set_title(f"{'Qini' if is_qini else 'TOC'} curve, with {100 * self.level:g}% intervals")
        if len(handles) > 1:
            add_legend(ax, handles, self.names)
        return ax

    def _get_heading(self) -> str:
        return f"RATE ({self.target.upper()})"


class RateOptions(NamedTuple):
    target: str
    q: FloatArray
    level: float

    @classmethod
    def read(cls, target: Any, q: Any, level: Any) -> Self:
        q = np.arange(1, 21) / 20 if q is None else np.asarray(q, float).ravel()
        if not (len(q) and np.all((q > 0) & (q <= 1))):
            raise ValueError("q must contain fractions above 0 and at most 1")
        target = validation.check_choice("target", target, ("autoc", "qini"))
        return cls(target, q, validation.check_confidence_level(level))


def estimate_rate(
    state: CausalState,
    design: SampleDesign,
    effect: tuple[int, int],
    priorities: FloatArray,
    rule_names: list[str],
    options: RateOptions,
) -> Rate:
    """``effect`` has the index of a treatment and that of an outcome."""
    nuisance, (target, q, level) = state.nuisance, options
    scores = nuisance.compute_scores()[:, *effect]
    result = compute_uncertainty(
        design,
        lambda clustering: _bootstrap_curves(clustering, scores, priorities, options, state.seed),
        nuisance.compute_representers()[:, effect[:1]],
        nuisance.variance_factor,
    ).mask_unidentified(check_identification(nuisance, design, design)[effect[0]])
    areas, rule_count = select_estimates(result, np.s_[:, 0]), len(result.values)
    axes = {"rule": [*rule_names, "difference"][:rule_count]}
    toc, toc_std_error = (each[0, 1:] if rule_count == 1 else each[:, 1:].T for each in result[:2])
    return Rate._from_joint_estimate(
        areas, level, axes, q=q, toc=toc, toc_std_error=toc_std_error, target=target
    )


def _bootstrap_curves(
    design: SampleDesign,
    scores: FloatArray,
    priorities: FloatArray,
    options: RateOptions,
    seed: int,
) -> tuple[FloatArray, FloatArray]:
    """Return each rule's `_compute_curve`, and its scaled deviations in a half-sample bootstrap.

    If there are two rules, their difference is a third.
    """
    is_used, clusters = design.is_used, design.renumber_clusters()
    rules: list[list[Array]] = []
    for priority in priorities[is_used].T:
        ranks = np.unique(-priority, return_inverse=True)[1]
        order = np.argsort(ranks, kind="stable")
        rules.append(
            [a[order] for a in (clusters, ranks, scores[is_used], design.weights[is_used])]
        )

    def compute_curves(is_drawn: Array) -> list[FloatArray]:
        curves = []
        for sorted_clusters, ranks, sorted_scores, weights in rules:
            rows = np.flatnonzero(is_drawn[sorted_clusters])
            curves.append(_compute_curve(ranks[rows], sorted_scores[rows], weights[rows], options))
        return [*curves, curves[0] - curves[1]] if len(curves) == 2 else curves

    rng, half = np.random.default_rng(seed), np.arange(clusters.max() + 1) % 2 == 1
    draws = np.array([compute_curves(rng.permutation(half)) for _ in range(_BOOTSTRAP_DRAW_COUNT)])
    deviations = (draws - draws.mean(axis=0)) / np.sqrt(_BOOTSTRAP_DRAW_COUNT - 1)
    return np.array(compute_curves(np.ones_like(half))), deviations


def _compute_curve(
    ranks: Array, scores: FloatArray, weights: FloatArray, options: RateOptions
) -> FloatArray:
    """Return the area, followed by the TOC at each of ``q``. Rows are sorted by dense ``ranks``."""
    q = options.q
    if not len(ranks) or ranks[0] == ranks[-1]:
        return np.zeros(len(q) + 1)
    # Tied rows get their mean weight and score, so that their order has no effect.
    totals = np.bincount(ranks, weights)[ranks]
    scores = np.bincount(ranks, weights * scores)[ranks] / totals
    weights = totals / np.bincount(ranks)[ranks] / weights.sum()
    fractions = np.cumsum(weights)
    gains = np.cumsum(weights * (scores - np.sum(weights * scores)))
    area = np.sum(weights * (gains if options.target == "qini" else gains / fractions))
    return np.append(area, np.interp(q, np.append(0, fractions), np.append(0, gains)) / q)


def rank_sequentially(
    trainer: EffectTrainer, nuisance: NuisanceEstimates, effect: tuple[int, int], fold_count: int
) -> tuple[SampleDesign, FloatArray]:
    """Return the design without the first fold, and each row's rank in its fold, in [0, 1].

    In ordinary cross-validation, each fold's ranks depend on every other fold's outcomes, which
    correlates the folds' statistics. Here a fold's ranks depend only on the folds before it, so the
    statistics form a martingale and their variances add (Wager, 2024).
    """
    design, sampling_design = nuisance.design, SampleDesign.from_training_set(trainer.data)
    if sampling_design.count_clusters() < 2 * fold_count:
        raise ValueError(f"n_folds={fold_count} needs at least {2 * fold_count} rows, or clusters")
    target = trainer.make_target(nuisance, nuisance.outcome_residuals, is_robust=True)
    seed, ranks = trainer.params["seed"], np.zeros(len(design))
    rng = np.random.default_rng(seed)
    folds = sampling_design.assign_folds(fold_count, rng)
    for fold in range(1, fold_count):
        # Shuffling breaks ties, so that the ranks are uniform even if the forest is constant.
        rows = rng.permutation(np.flatnonzero(design.is_used & (folds == fold)))
        effects = trainer.predict_auxiliary(
            target, seed, design.weights * (folds < fold), rows=rows
        )
        order = rows[np.argsort(effects[:, *effect], kind="stable")]
        weights = design.weights[order]
        ranks[order] = (np.cumsum(weights) - weights / 2) / weights.sum()
    return design.reweight(folds > 0), ranks
