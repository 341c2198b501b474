"""A classifier's held-out rows, one output at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weald._base.classification import ClassEncoding
from weald._base.supervised import find_scored_rows
from weald._data.tables import format_names
from weald._uncertainty.conformal import HeldOutRows, describe_required_rows
from weald._uncertainty.state import CalibratedState
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user


@dataclass(frozen=True)
class ClassOutput:
    labels: list[Any]
    #: Scored rows only, with this output's probabilities and target.
    rows: HeldOutRows

    @property
    def class_indices(self) -> Array:
        """Each row's true class. One that the fit never saw has the index after the last."""
        return self.rows.targets[:, 0].astype(np.intp)

    def find_positive_class(self, label: Any) -> int:
        if label is None and len(self.labels) == 2:
            return 1
        if label not in self.labels:
            raise ValueError(f"positive_class must be one of {self.labels}, not {label!r}")
        return self.labels.index(label)

    def compute_set_thresholds(self, level: float, by_class: bool) -> FloatArray:
        """Return the probability from which each class is in a prediction set."""
        rows, y, count = self.rows, self.class_indices, len(self.labels)
        # The conformity score is the negated probability of the true class. No set has a class that
        # the fit never saw.
        known_scores = -rows.predictions[np.arange(len(y)), np.minimum(y, count - 1)]
        scores = np.where(y < count, known_scores, np.inf)
        if by_class:
            groups = (np.flatnonzero(y == index) for index in range(count))
            quantiles = np.array([rows.take(g).compute_quantile(scores[g], level) for g in groups])
        else:
            quantiles = np.full(count, rows.compute_quantile(scores, level))
        if labels := [self.labels[index] for index in np.flatnonzero(np.isinf(quantiles))]:
            reason = describe_required_rows(level) + " in each class" * by_class
            if not by_class and (y == count).any():
                reason += ", and few rows of classes that the fit never saw"
            warn_user(f"every set contains {format_names(labels)}, since {reason}")
        return -quantiles


def split_outputs(state: CalibratedState, method_name: str) -> list[ClassOutput]:
    encoding = state.encoding
    assert isinstance(encoding, ClassEncoding)
    rows = state.get_calibration(method_name).rows
    rows = rows.take(find_scored_rows(rows.predictions, rows.weights))
    parts = zip(encoding.classes, encoding.split_outputs(rows.predictions), strict=True)
    return [
        ClassOutput(labels.tolist(), replace(rows, predictions=part, targets=rows.targets[:, [i]]))
        for i, (labels, part) in enumerate(parts)
    ]
