"""Precision, recall and ranking quality for each class."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

from weald._base.classification import compute_auc
from weald._uncertainty.outputs import ClassOutput
from weald._utils import validation
from weald._utils.results import Result, format_value
from weald._utils.typing import Array, FloatArray


class ClassReport(Result):
    """Each class's scores against all other classes, on held-out rows.

    Scores are weighted by ``sample_weight``, but not by ``class_weight``. An undefined one is NaN.
    """

    #: The class labels.
    classes: list[Any]
    #: The number of held-out rows in each class.
    support: Array
    #: The fraction of each class's predictions that are correct.
    precision: FloatArray
    #: The fraction of each class's rows that are predicted correctly.
    recall: FloatArray
    #: The harmonic mean of precision and recall.
    f1: FloatArray
    #: The area under the ROC curve.
    auc: FloatArray
    #: The area under the precision-recall curve.
    average_precision: FloatArray
    #: The total weight of the rows, by true class and then predicted class.
    confusion_matrix: FloatArray
    #: The fraction of all rows that are predicted correctly.
    accuracy: float

    def _get_heading(self) -> str:
        return f"Held-out accuracy {format_value(self.accuracy)}"

    def _get_columns(self) -> dict[str, Any]:
        names = "support", "precision", "recall", "f1", "auc", "average_precision"
        return {"class": self.classes} | {name: getattr(self, name) for name in names}


def build_class_report(
    output: ClassOutput, threshold: float | None, positive_class: Any
) -> ClassReport:
    y, count, weights = output.class_indices, len(output.labels), output.rows.get_weights()
    predicted = _predict_classes(output, threshold, positive_class)
    # The last row of the matrix is for classes that the fit never saw.
    matrix = np.bincount(y * count + predicted, weights, (count + 1) * count).reshape(-1, count)
    correct, actual, claimed = matrix.diagonal(), matrix[:count].sum(axis=1), matrix.sum(axis=0)
    support = np.bincount(y, minlength=count)[:count]
    auc, average_precision = np.full((2, count), np.nan)
    for index in np.flatnonzero((support > 0) & (support < len(y))):
        arguments = y == index, output.rows.predictions[:, index]
        auc[index] = compute_auc(*arguments, weights)
        average_precision[index] = average_precision_score(*arguments, sample_weight=weights)
    weight_scale = 1 if output.rows.weights is None else output.rows.weights.max()
    with np.errstate(invalid="ignore"):
        return ClassReport(
            classes=output.labels,
            support=support,
            precision=correct / claimed,
            recall=correct / actual,
            f1=2 * correct / (actual + claimed),
            auc=auc,
            average_precision=average_precision,
            confusion_matrix=matrix[:count] * weight_scale,
            accuracy=float(correct.sum() / matrix.sum()),
        )


def _predict_classes(output: ClassOutput, threshold: float | None, positive_class: Any) -> Array:
    scores = output.rows.predictions
    if threshold is None:
        if positive_class is not None:
            raise ValueError("positive_class has no effect without a threshold")
        return scores.argmax(axis=1)
    if not (0 <= validation.check_number("threshold", threshold) <= 1 or threshold == np.inf):
        raise ValueError(f"threshold must be a probability from 0 to 1, not {threshold}")
    positive, scores = output.find_positive_class(positive_class), scores.copy()
    scores[:, positive] = np.where(scores[:, positive] >= threshold, np.inf, -np.inf)
    return scores.argmax(axis=1)
