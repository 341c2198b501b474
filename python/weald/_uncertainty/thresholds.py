"""Choosing a decision threshold for a metric or for misclassification costs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from weald._base.supervised import evaluate_metric
from weald._uncertainty.outputs import ClassOutput
from weald._utils import validation
from weald._utils.plotting import PlotAxes, add_legend, escape_label, get_axes
from weald._utils.results import Result, format_value
from weald._utils.typing import Array, FloatArray

#: A user's function is called once for each threshold, so it gets at most this many.
_MAX_FUNCTION_THRESHOLDS = 200
_COST_NAMES = ("false_positive", "false_negative")


class _Confusion(NamedTuple):
    """The fractions of true and false positives and negatives, by threshold."""

    tp: FloatArray
    fp: FloatArray
    fn: FloatArray
    tn: FloatArray


def _compute_matthews(c: _Confusion) -> FloatArray:
    product = (c.tp + c.fp) * (c.tp + c.fn) * (c.tn + c.fp) * (c.tn + c.fn)
    return (c.tp * c.tn - c.fp * c.fn) / np.sqrt(np.where(product > 0, product, np.inf))


_METRICS: dict[str, Callable[[_Confusion], FloatArray]] = {
    "f1": lambda c: 2 * c.tp / (2 * c.tp + c.fp + c.fn),
    "balanced_accuracy": lambda c: (c.tp / (c.tp + c.fn) + c.tn / (c.tn + c.fp)) / 2,
    "accuracy": lambda c: c.tp + c.tn,
    "matthews_corrcoef": _compute_matthews,
}


class ThresholdCurve(Result):
    """A metric at each decision threshold, on held-out rows.

    A row is predicted to be in ``positive_class`` if that probability is at least the threshold.
    """

    #: The best threshold. It is infinite if it is best never to predict the class.
    threshold: float
    #: The metric at that threshold. Selection makes it slightly optimistic.
    value: float
    #: The name of the metric, or "cost".
    metric: str
    #: The label of the class.
    positive_class: Any
    #: The thresholds that were tried, in descending order.
    thresholds: FloatArray
    #: The metric at each threshold.
    values: FloatArray
    #: The precision at each threshold. It is NaN where no row is predicted to be in the class.
    precision: FloatArray
    #: The recall at each threshold.
    recall: FloatArray

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Plot the metric by threshold, and mark the best threshold."""
        ax, x = get_axes(ax), np.minimum(self.thresholds, 1)
        ax.plot(x, self.values, color="C0")
        marker = ax.plot(min(self.threshold, 1), self.value, "o", color="C1")
        add_legend(ax, marker, [f"best: {format_value(self.threshold, 3)}"])
        ax.set_xlabel(f"Threshold on the probability of {escape_label(self.positive_class)}")
        ax.set_ylabel(escape_label(self.metric))
        return ax

    def _get_heading(self) -> str:
        threshold, value = format_value(self.threshold), format_value(self.value)
        return f"Best threshold for {self.positive_class!r}: {threshold}, {self.metric} {value}"

    def _get_columns(self) -> dict[str, Any]:
        columns = {"threshold": self.thresholds, "precision": self.precision, "recall": self.recall}
        return columns | {self.metric + "_" * (self.metric in columns): self.values}


def build_threshold_curve(
    output: ClassOutput, positive_class: Any, metric: Any, costs: Mapping[str, float] | None
) -> ThresholdCurve:
    if metric is not None and costs is not None:
        raise ValueError("pass metric or costs, not both")
    index = output.find_positive_class(positive_class)
    label, is_positive = output.labels[index], output.class_indices == index
    if is_positive.all() or not is_positive.any():
        raise ValueError(f"a threshold needs held-out rows both in and outside the class {label!r}")
    scores, weights = output.rows.predictions[:, index], output.rows.weights
    thresholds, confusion = _count_outcomes(is_positive, scores, output.rows.get_weights())
    if costs is not None:
        fp_cost, fn_cost = _read_costs(costs)
        name, sign, values = "cost", -1, fp_cost * confusion.fp + fn_cost * confusion.fn
    elif callable(metric):
        kept = _select_thresholds(confusion)
        thresholds, confusion = thresholds[kept], _Confusion(*(each[kept] for each in confusion))

        def evaluate(predicted: Array) -> float:
            columns = is_positive[:, None], predicted[:, None], scores[:, None]
            return evaluate_metric(metric, *columns, weights)

        name = getattr(metric, "__name__", "metric")
        sign = -1 if evaluate(is_positive) < evaluate(~is_positive) else 1
        values = np.array([evaluate(scores >= threshold) for threshold in thresholds], float)
    else:
        metric = "f1" if metric is None else metric
        name = validation.check_choice("metric", metric, [*_METRICS], "a function")
        sign, values = 1, _METRICS[name](confusion)
    best, (tp, fp, fn, _) = np.nanargmax(sign * values), confusion
    with np.errstate(invalid="ignore"):
        curves = thresholds, values, tp / (tp + fp), tp / (tp + fn)
    return ThresholdCurve(float(thresholds[best]), float(values[best]), name, label, *curves)


def _count_outcomes(
    is_positive: Array, scores: FloatArray, weights: FloatArray
) -> tuple[FloatArray, _Confusion]:
    """Return a threshold for each distinct set of predictions, from no positives to all."""
    distinct, ranks = np.unique(scores, return_inverse=True)
    tp, fp = (
        np.append(0, np.cumsum(np.bincount(ranks, weights * mask)[::-1])) / weights.sum()
        for mask in (is_positive, ~is_positive)
    )
    # The midpoint of adjacent floats may round down to the lower one.
    midpoints = np.maximum((distinct[:-1] + distinct[1:]) / 2, np.nextafter(distinct[:-1], 2))
    thresholds = np.concatenate([[np.inf], midpoints[::-1], [0]])
    return thresholds, _Confusion(tp, fp, tp[-1] - tp, fp[-1] - fp)


def _select_thresholds(confusion: _Confusion) -> Array:
    """Return indices at even steps along the ROC curve, which resolve a rare class too."""
    if len(confusion.tp) <= _MAX_FUNCTION_THRESHOLDS:
        return np.arange(len(confusion.tp))
    distances = confusion.tp / confusion.tp[-1] + confusion.fp / confusion.fp[-1]
    return np.unique(np.searchsorted(distances, np.linspace(0, 2, _MAX_FUNCTION_THRESHOLDS)))


def _read_costs(costs: Any) -> list[float]:
    if not isinstance(costs, Mapping) or set(costs) != set(_COST_NAMES):
        raise ValueError(f"costs must be a dict with the keys {_COST_NAMES}, not {costs!r}")
    values = [validation.check_number(f"costs[{name!r}]", costs[name]) for name in _COST_NAMES]
    if not all(0 < value < np.inf for value in values):
        raise ValueError(f"costs must be positive and finite, not {costs!r}")
    return values
