"""Scoring precomputed predictions, such as out-of-bag or cross-validated ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from weald._base.classification import ClassEncoding
from weald._base.supervised import TargetEncoding, find_scored_rows
from weald._utils.typing import Array, FloatArray


class Scorer:
    """Wraps the name of a scikit-learn scorer, or a result of ``make_scorer``."""

    def __init__(self, scoring: Any) -> None:
        if not (isinstance(scoring, str) or hasattr(scoring, "_score_func")):
            raise TypeError(
                "scoring must be the name of a scikit-learn scorer or a result of make_scorer, "
                f"not {scoring!r}"
            )
        self._scorer: Callable[..., float] = get_scorer(scoring)
        self.name: str = scoring if isinstance(scoring, str) else repr(scoring)

    def score_predictions(
        self, y: Array, raw: FloatArray, weights: FloatArray | None, encoding: TargetEncoding
    ) -> float:
        """Score against the encoded ``y``, skipping rows with a NaN prediction or a weight of 0."""
        is_scored = find_scored_rows(raw, weights)
        options = {}
        if weights is not None and np.ptp(weights[is_scored]) > 0:
            options["sample_weight"] = weights[is_scored]
        y, estimator = y[is_scored], _PassthroughRegressor()
        if isinstance(encoding, ClassEncoding):
            y, estimator = encoding.decode_labels(y), _PassthroughClassifier(encoding)
        # A scorer needs an estimator, so pass one that returns its X as the predictions.
        return float(self._scorer(estimator, raw[is_scored], _squeeze_outputs(y), **options))


class _PassthroughRegressor(RegressorMixin, BaseEstimator):
    def predict(self, raw: FloatArray) -> FloatArray:
        return _squeeze_outputs(raw)


class _PassthroughClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, encoding: ClassEncoding) -> None:
        self.encoding, self.classes_ = encoding, encoding.format_classes()

    def predict_proba(self, raw: FloatArray) -> Any:
        return self.encoding.format_predictions(raw)

    def predict(self, raw: FloatArray) -> Array:
        return self.encoding.predict_labels(raw)


def _squeeze_outputs(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values
