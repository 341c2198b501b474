"""Qini curves for several arms with costs (Sverdrup, Wu, Athey and Wager, 2025).

The core orders the *upgrades*, each of which moves one row to a costlier arm, into *steps* of
equal effect per cost. An allocation takes whole steps, and then a fraction of the next one.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from weald import _core
from weald._causal.regression import compute_mean_uncertainty
from weald._data.row_order import check_index_order
from weald._data.sample_design import SampleDesign
from weald._data.tables import convert_to_table
from weald._data.targets import read_cluster_ids, read_column_labels, read_numbers, read_weights
from weald._generalized.estimates import Estimate
from weald._utils import validation
from weald._utils.plotting import PlotAxes, add_legend, get_axes
from weald._utils.results import Result
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

_PRINTED_POINT_COUNT, _PLOTTED_POINT_COUNT = 10, 40


class _Upgrades(NamedTuple):
    """In order of row, and then of cost."""

    rows: Array
    arms: Array
    #: Counted from 1.
    steps: Array


class QiniCurve(Result):
    """The gain from the best allocation of arms, as a function of the budget.

    Spends and gains are means per row, relative to giving every row the baseline. The table has
    ten equally spaced spends.
    """

    #: The label of each arm other than the baseline.
    arms: list[Any]
    #: The spend at each vertex of the curve. At the last one, every row has its best arm.
    spend: FloatArray
    #: The estimated gain at each of ``spend``. The curve is linear in between.
    gain: FloatArray
    _upgrades: _Upgrades
    _costs: FloatArray
    _scores: FloatArray
    _design: SampleDesign

    def allocate_arms(self, spend: float) -> FloatArray:
        """Return each row's probability of each of ``arms``, under a mean budget of ``spend``.

        The rest of a row's probability goes to the baseline. Only the rows that are tied at the
        end of the budget have probabilities other than 0 or 1.
        """
        spend = _read_spends(validation.check_number("spend", spend)).item()
        (rows, arms, steps), allocation = self._upgrades, np.zeros(self._scores.shape)
        fractions = np.clip(self._count_steps(spend) + 1 - steps, 0, 1)
        fractions[:-1] -= np.where(rows[1:] == rows[:-1], fractions[1:], 0)
        allocation[rows, arms] = fractions
        return allocation

    def estimate_gain(self, spend: Any, *, level: float = 0.95) -> Estimate:
        """Estimate the gain at one ``spend``, or at each of several."""
        return self._estimate(self._evaluate, spend, level, "Gain per row")

    def estimate_difference(self, other: QiniCurve, spend: Any, *, level: float = 0.95) -> Estimate:
        """Estimate this curve's gain minus that of ``other``, with a paired standard error.

        Both curves must have the same rows, in the same order.
        """
        if not isinstance(other, QiniCurve):
            raise TypeError(f"other must be a QiniCurve, not {type(other).__name__}")
        first, second = self._design, other._design
        if not (
            np.array_equal(first.weights, second.weights)
            and np.array_equal(first.cluster_ids, second.cluster_ids)
        ):
            raise ValueError("the curves must have the same rows, sample_weight and clusters")

        def evaluate(spend: float) -> FloatArray:
            return self._evaluate(spend) - other._evaluate(spend)

        return self._estimate(evaluate, spend, level, "Difference in the gain per row")

    def plot(
        self, ax: PlotAxes | None = None, *, label: Any = None, level: float = 0.95
    ) -> PlotAxes:
        """Draw the curve with pointwise intervals. Curves with a ``label`` get a legend."""
        ax, table = get_axes(ax), self._tabulate(0, _PLOTTED_POINT_COUNT, level)
        (line,) = ax.plot(table["spend"], table["gain"])
        band = table["spend"], table["lower"], table["upper"]
        ax.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
        ax.set(xlabel="Spend per row", ylabel=f"Gain per row, with {100 * level:g}% interval")
        if label is not None:
            line.set_gid(str(label))
            lines = [each for each in ax.lines if each.get_gid() is not None]
            add_legend(ax, lines, [each.get_gid() for each in lines])
        return ax

    def _count_steps(self, spend: float) -> float:
        """Return the fractional number of steps that ``spend`` pays for."""
        # A spend within rounding error of a vertex counts as that vertex.
        count = int(np.searchsorted(self.spend, spend * (1 + 1e-12), "right")) - 1
        if count + 1 == len(self.spend) or spend <= self.spend[count] * (1 + 1e-12):
            return float(count)
        return count + (spend - self.spend[count]) / (self.spend[count + 1] - self.spend[count])

    def _evaluate(self, spend: float) -> FloatArray:
        """Return values whose weighted mean is the gain, and whose deviations are its influences.

        In another sample, the same budget would end at another step. So each row's gain is reduced
        by its centered cost times the curve's slope.
        """
        allocation, slope = self.allocate_arms(spend), 0.0
        gains, costs = (np.einsum("na,na->n", allocation, m) for m in (self._scores, self._costs))
        if 0 < spend < self.spend[-1]:
            radius = spend * (np.count_nonzero(allocation) + 1) ** -0.2
            ends = np.array([spend - radius, min(spend + radius, self.spend[-1])])
            slope = (np.diff(np.interp(ends, self.spend, self.gain)) / np.diff(ends)).item()
        return gains - slope * (costs - self._design.mean(costs))

    def _estimate(
        self, evaluate: Callable[[float], FloatArray], spend: Any, level: float, title: str
    ) -> Estimate:
        level, spends = validation.check_confidence_level(level), _read_spends(spend)
        _core.check_memory("the influences", [len(self._design), spends.size, 8, 5])
        values = np.column_stack([evaluate(each) for each in spends.ravel().tolist()])
        mean = self._design.mean(values)
        result = compute_mean_uncertainty(self._design, mean, values - mean, 1.0)
        result = result.mask_unidentified(np.full(len(mean), self._design.count_clusters() < 2))
        axes = {"spend": spends.tolist()} if spends.ndim else {"outcome": ["y"]}
        return Estimate._from_joint_estimate(result, level, axes, title)

    def _tabulate(self, first: int, last: int, level: float) -> dict[str, FloatArray]:
        spends = np.unique(np.arange(first, last + 1) / last * self.spend[-1])
        estimates = [self.estimate_gain(spend, level=level) for spend in spends]
        fields = {"gain": "estimate", "std_error": "std_error", "lower": "lower", "upper": "upper"}
        return {"spend": spends} | {
            name: np.array([getattr(each, field) for each in estimates])
            for name, field in fields.items()
        }

    def _get_heading(self) -> str:
        return "Qini curve, per row, with 95% intervals"

    def _get_columns(self) -> dict[str, Any]:
        return self._tabulate(1, _PRINTED_POINT_COUNT, 0.95)


def compute_qini_curve(
    effects: Any,
    costs: Any,
    scores: Any,
    *,
    sample_weight: Any = None,
    clusters: Any = None,
    n_jobs: int | None = -1,
) -> QiniCurve:
    """Allocate arms by predicted effect per cost, and estimate the gain at every budget.

    Each argument has a column for each arm other than the baseline, and is one-dimensional if
    there is one such arm. Labeled columns are matched with the labels of ``scores``, which must
    then be a data frame. Other columns must be in the order of those of ``scores``.

    Parameters
    ----------
    effects : array-like of shape (n_samples, n_arms) or (n_arms,)
        The predicted effects. They must not depend on these rows' outcomes, so they must come from
        a model that was fitted on other rows. One effect for each arm gives the curve of an
        allocation that ignores the features.
    costs : array-like of shape (n_samples, n_arms) or (n_arms,), dict by arm, or number
        The cost of each arm over that of the baseline. Costs must not be negative.
    scores : array-like of shape (n_samples, n_arms)
        Unbiased estimates of the effects, such as a causal forest's ``doubly_robust_scores()``.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each row in the spend and the gain.
    clusters : array-like of shape (n_samples,), optional
        Cluster labels, for cluster-robust standard errors.
    n_jobs : int, default=-1
        The number of threads.
    """
    inputs = {"scores": scores, "effects": effects, "costs": costs}
    for reference in inputs.values():
        check_index_order(reference, sample_weight=sample_weight, clusters=clusters, **inputs)
    if len(shape := np.shape(convert_to_table(scores))) != 2 or 0 in shape:
        raise ValueError(f"scores must have one or more rows and columns, not the shape {shape}")
    arms = read_column_labels(scores) or list(range(shape[1]))
    scores, effects, costs = (_read_by_arm(*item, shape[0], arms) for item in inputs.items())
    weights = read_weights(sample_weight, shape[0])
    cluster_ids = None if clusters is None else read_cluster_ids(clusters, "clusters", shape[0])
    design = SampleDesign.create(shape[0], weights, cluster_ids)
    with Runtime(n_jobs, "auto", "Allocating") as runtime:
        upgrades, (spend, gain) = _core.solve_qini_path(
            [effects, costs, scores], design.weights / design.weights.sum(), runtime
        )
    return QiniCurve(arms, spend, gain, _Upgrades(*upgrades), costs, scores, design)


def _read_by_arm(name: str, values: Any, row_count: int, arms: list[Any]) -> FloatArray:
    """Read a matrix with a column for each of ``arms``, or values that are the same in each row."""
    labels, order = read_column_labels(values), None
    if hasattr(values, "iloc") and values.shape == (len(arms),) and len(arms) > 1:
        values = values.to_dict()
    if isinstance(values, Mapping):
        labels, columns = list(values), values.values()
        if any(map(np.ndim, columns)):
            raise ValueError(f"{name} must be a data frame if its values differ by row, not a dict")
        values = list(columns)
    if len(arms) > 1 and labels is not None and labels != arms:
        if len(labels) != len(arms) or set(labels) != set(arms):
            raise ValueError(
                f"{name} has the arms {labels}, but scores has {arms}; give them the same labels, "
                f"or pass {name} without labels, in the order of scores"
            )
        order = [labels.index(arm) for arm in arms]
    if np.ndim(values) == 0:
        values = [values] * len(arms)
    is_constant = np.shape(values) == (len(arms),)
    values = [list(values)] if is_constant else values
    if not is_constant and len(values) != row_count:
        raise ValueError(f"{name} has {len(values)} rows, but scores has {row_count}")
    matrix = read_numbers(values, name, len(values), order="C")
    if matrix.shape[1] != len(arms):
        raise ValueError(
            f"{name} has {matrix.shape[1]} columns, but scores has {len(arms)}; each needs one for "
            "every arm other than the baseline"
        )
    return np.broadcast_to(matrix if order is None else matrix[:, order], (row_count, len(arms)))


def _read_spends(spend: Any) -> FloatArray:
    spends = np.asarray(spend, float)
    if spends.ndim > 1 or not spends.size or not (spends >= 0).all():
        raise ValueError(f"spend must be one or more numbers that are not negative, not {spend!r}")
    return spends
