"""Averages of cells, with jackknife standard errors by cluster, and event studies."""

import numpy as np

from weald._causal.overlap import MAX_UNIDENTIFIED_FRACTION
from weald._causal.regression import compute_uncertainty
from weald._causal.treatment import MIN_CLUSTERS_PER_ARM
from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import Estimate, JointEstimate, JointTest
from weald._panel.scores import CellScores
from weald._utils.plotting import PlotAxes, get_axes
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray


def sum_cell_by_cluster(
    scores: CellScores, in_cohort: Array, clusters: Array, cluster_count: int
) -> FloatArray:
    """Return five totals for each cluster.

    They are its weight and sum in the cohort, its weight and influence among the comparison units,
    and its weight that lacks overlap.
    """
    terms = [mask * values for mask in (in_cohort, ~in_cohort) for values in (1, scores.residuals)]
    terms.append(scores.lacks_overlap)
    totals = np.array([np.bincount(clusters, scores.weights * t, cluster_count) for t in terms])
    totals[3] *= _compute_jackknife_factors(totals[2])
    return totals


def _compute_jackknife_factors(weights: FloatArray) -> FloatArray:
    """Correct each cluster's residual for its own share in the mean. Clusters are the last axis."""
    shares = weights / weights.sum(axis=-1, keepdims=True)
    counts = np.count_nonzero(weights, axis=-1, keepdims=True)
    return np.sqrt(1 - 1 / counts) / np.maximum(1 - shares, 1e-12)


def estimate_group_averages(totals: FloatArray) -> JointEstimate:
    """Average over the treated rows of each group of cells.

    ``totals`` has each group's sum of `sum_cell_by_cluster` along its second axis. A cohort's
    deviations are from the group's mean, so they allow for its random size.
    """
    totals = totals / totals[0].sum(axis=1, keepdims=True)
    weights, sums, comparison_weights, comparison_influences, unidentified_weights = totals
    means = sums.sum(axis=1)
    deviations = (sums - means[:, None] * weights) * _compute_jackknife_factors(weights)
    influences, count = (deviations - comparison_influences).T, weights.shape[1]
    design = SampleDesign.create(count, None, None)
    # Squared loadings give Satterthwaite's degrees of freedom, which a small cohort needs.
    loadings = (weights**2 + comparison_weights**2).T
    result = compute_uncertainty(design, lambda _: (means, influences), loadings, 1.0)
    sizes = np.count_nonzero([weights, comparison_weights], axis=2).min(axis=0)
    lacks_overlap = unidentified_weights.sum(axis=1) > MAX_UNIDENTIFIED_FRACTION
    return result.mask_unidentified(lacks_overlap | (sizes < MIN_CLUSTERS_PER_ARM))


class EventStudy(Estimate):
    """Average effects by event time: the number of periods since adoption."""

    #: The event time that all others are compared with. Its effect is 0 by definition.
    reference_time: int

    @property
    def event_times(self) -> Array:
        """The event time of each estimate."""
        return np.array(self.axes["event_time"])

    def test_pre_trends(self) -> JointTest:
        """Test that all estimates before ``reference_time`` are 0, as parallel trends imply.

        Those that have an infinite standard error are omitted.
        """
        is_tested = (self.event_times < self.reference_time) & np.isfinite(self.std_error)
        if not is_tested.any():
            raise ValueError("no event time before the reference has enough units to be tested")
        return self.test_joint_null(np.eye(len(is_tested))[is_tested])

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Draw the estimates with pointwise intervals. A dotted interval is unbounded."""
        ax, times = get_axes(ax), self.event_times
        is_bounded = np.isfinite(self.std_error)
        for color, is_shown in ("C7", times < 0), ("C0", times >= 0):
            bounds = (each[is_shown & is_bounded] for each in (times, self.lower, self.upper))
            ax.vlines(*bounds, color=color)
            ax.plot(times[is_shown], self.estimate[is_shown], "o", color=color)
        for time in times[~is_bounded].tolist():
            ax.axvline(time, color="0.6", linestyle=":")
        ax.axhline(0, color="0.6", linewidth=0.8)
        ax.plot(self.reference_time, 0, "o", color="C7", markerfacecolor="white")
        ax.locator_params(axis="x", integer=True)
        ax.set(
            xlabel="Periods since adoption", ylabel=f"Effect, with {100 * self.level:g}% interval"
        )
        return ax

    def _get_heading(self) -> str:
        try:
            test = f"pre-trend test: p = {format_value(self.test_pre_trends().p_value, 3)}"
        except ValueError:
            test = "too few periods or units for a pre-trend test"
        return f"Event study, relative to event time {self.reference_time}; {test}"
