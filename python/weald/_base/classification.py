"""Class labels, and the methods of every classifier."""

import copy
import inspect
from dataclasses import field, replace
from decimal import Decimal
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from weald._base.class_weights import apply_class_weight
from weald._base.fitted_state import OutputGroups
from weald._base.supervised import (
    EncodedTarget,
    Metric,
    Supervised,
    TargetEncoding,
    evaluate_metric,
)
from weald._data.core_inputs import ClassificationTarget
from weald._data.targets import encode_labels
from weald._utils import validation
from weald._utils.records import define_record
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

ClassificationCriterion = Literal["gini", "entropy", "log_loss"]
#: The printed log loss clips probabilities to this minimum, since a forest can predict exactly 0.
_MIN_PROBABILITY = 1e-6


def _compute_accuracy(y: Array, predicted: Array, sample_weight: Any = None) -> float:
    """A row counts as correct only if all of its outputs are."""
    is_correct = (y == predicted).reshape(len(y), -1).all(axis=1)
    return float(np.average(is_correct, weights=sample_weight))


def _compute_error_rate(y: Array, predicted: Array, sample_weight: Any = None) -> float:
    return 1 - _compute_accuracy(y, predicted, sample_weight)


@define_record
class ClassEncoding(TargetEncoding):
    criterion: str
    #: The sorted labels of each output. Predictions read these arrays, so edits take effect.
    classes: list[Array] = field(metadata={"editable": True})
    metrics: ClassVar[dict[str, Metric]] = {
        "accuracy": _compute_accuracy,
        "error rate": _compute_error_rate,
    }

    def count_outputs(self) -> int:
        return len(self.classes)

    def get_class_counts(self) -> list[int]:
        return [len(labels) for labels in self.classes]

    def get_output_labels(self) -> list[Any]:
        if len(self.classes) == 1:
            return self.classes[0].tolist()
        return [f"y{i} = {label}" for i, labels in enumerate(self.classes) for label in labels]

    def get_output_groups(self) -> OutputGroups:
        return [(f"y{i}", [*map(str, labels)]) for i, labels in enumerate(self.classes)]

    def encode(self, y: Array) -> ClassificationTarget:
        columns = []
        for classes, column in zip(self.classes, y.T, strict=True):
            labels, codes = encode_labels(column, "y")
            index_by_label = {label: index for index, label in enumerate(classes.tolist())}
            if index_by_label.keys().isdisjoint(labels.tolist()):
                raise ValueError(
                    f"y has none of the classes that it had at fit, such as {classes[0]!r}"
                )
            # An unseen class gets the index after the last, which no tree predicts.
            indices = [index_by_label.get(label, len(classes)) for label in labels.tolist()]
            columns.append(np.array(indices, np.uint32)[codes])
        return ClassificationTarget(np.column_stack(columns), self.get_class_counts())

    def decode_labels(self, y: Array) -> Array:
        pairs = zip(self.classes, y.T, strict=True)
        return np.column_stack([classes[column] for classes, column in pairs])

    def predict_labels(self, raw: FloatArray) -> Array:
        """Return the most probable classes, without the axis of a single output."""
        if len(self.classes) == 1:
            return self.classes[0][raw.argmax(axis=1)]
        return self.decode_labels(self.decode_predictions(raw))

    def format_classes(self) -> Any:
        return self.classes[0] if len(self.classes) == 1 else list(self.classes)

    def format_predictions(self, raw: FloatArray) -> Any:
        return raw if len(self.classes) == 1 else self.split_outputs(raw)

    def split_outputs(self, raw: FloatArray) -> list[FloatArray]:
        return np.split(raw, np.cumsum(self.get_class_counts())[:-1], axis=-1)

    def format_oob_predictions(self, raw: FloatArray) -> Any:
        outputs, counts = self.format_predictions(raw), self.get_class_counts()
        return np.stack(outputs, axis=-1) if len(counts) > 1 == len(set(counts)) else outputs

    def decode_predictions(self, raw: FloatArray) -> Array:
        return np.column_stack([output.argmax(axis=1) for output in self.split_outputs(raw)])

    def make_perfect_predictions(self, y: Array) -> FloatArray:
        one_hot = [y[:, [i]] == np.arange(count) for i, count in enumerate(self.get_class_counts())]
        return np.hstack(one_hot, dtype=float)

    def evaluate(
        self, metric: Metric, y: Array, raw: FloatArray, weights: FloatArray | None
    ) -> float:
        if takes_probabilities(metric):
            return evaluate_metric(metric, y, select_metric_columns(raw), raw, weights)
        return super().evaluate(metric, y, raw, weights)

    def compute_brier_score(self, y: Array, raw: FloatArray, weights: FloatArray | None) -> float:
        """Uses scikit-learn's scale, which is halved for two classes. Skips NaN rows."""
        errors = np.sum((raw - self.make_perfect_predictions(y)) ** 2, axis=1, keepdims=True)
        errors /= len(self.classes) * (2 if max(self.get_class_counts()) <= 2 else 1)

        def average(_: Array, errors: FloatArray, sample_weight: Any = None) -> float:
            return float(np.average(errors, weights=sample_weight))

        return evaluate_metric(average, y, errors, raw, weights)

    def summarize_oob(self, y: Array, raw: FloatArray, weights: FloatArray | None) -> list[str]:
        weights = np.where(np.isnan(raw[:, 0]), 0.0, 1.0 if weights is None else weights)
        if len(self.classes) > 1 or np.count_nonzero(weights) < 2:
            return []
        return _summarize_probabilities(y[:, 0], raw, weights / weights.max())


class Classifier(ClassifierMixin, Supervised):
    @property
    def classes_(self) -> Any:
        """The class labels, or a list of them for several outputs. Assign to it to relabel."""
        return self._get_state().encoding.format_classes()

    @classes_.setter
    def classes_(self, value: Any) -> None:
        # Before the first fit, as in a subclass's ``fit``, there is nothing to relabel.
        if self._state is not None:
            self._relabel_classes(value)

    @property
    def n_classes_(self) -> Any:
        """The number of classes, or a list of them for several outputs."""
        counts = self._get_state().encoding.get_class_counts()
        return counts[0] if len(counts) == 1 else counts

    def predict(self, X: Any) -> Array:
        """Predict the most probable class: shape (n_samples,), or (n_samples, n_outputs)."""
        state = self._get_state()
        return state.encoding.predict_labels(self._predict_raw(state, X))

    def predict_proba(self, X: Any) -> Any:
        """Predict probabilities in the order of ``classes_``; a list for several outputs."""
        state = self._get_state()
        return state.encoding.format_predictions(self._predict_raw(state, X))

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        state = self._get_state()
        probabilities = self._predict_raw(state, X)
        with np.errstate(divide="ignore"):
            return state.encoding.format_predictions(np.log(probabilities))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: the fraction of rows for which every output is correct."""
        model = copy.copy(self)
        y_true, predicted, weights = model._predict_for_score(X, y, sample_weight)
        for column, classes in zip(y_true.T, model._get_state().encoding.classes, strict=True):
            labels = encode_labels(column, "y")[0]
            _check_whole_numbers(labels)
            if len(labels) and isinstance(labels[0], str) != isinstance(classes[0], str):
                raise ValueError(
                    f"y has labels such as {labels[0]!r}, but had {classes[0]!r} at fit"
                )
        return _compute_accuracy(y_true, predicted, weights)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _relabel_classes(self, value: Any) -> None:
        state = self._get_state()
        classes = [np.asarray(each) for each in ([value] if self.n_outputs_ == 1 else value)]
        if [each.shape for each in classes] != [each.shape for each in state.encoding.classes]:
            raise ValueError(f"classes_ must have {self.n_classes_} labels, not {value!r}")
        self._state = replace(state, encoding=replace(state.encoding, classes=classes))

    def _encode_target(self, y: Array, sample_weight: FloatArray | None) -> EncodedTarget:
        choices = ("gini", "entropy", "log_loss")
        criterion = validation.check_choice(
            "criterion", vars(self).get("criterion", "gini"), choices
        )
        classes, columns = zip(*(encode_labels(column, "y") for column in y.T), strict=True)
        for labels in classes:
            _check_discrete(labels, len(y))
        encoding = ClassEncoding("entropy" if criterion == "log_loss" else criterion, [*classes])
        indices, class_weight = np.column_stack(columns), self.class_weight
        balance_samples = isinstance(class_weight, str) and class_weight == "balanced_subsample"
        if class_weight is not None and not balance_samples:
            sample_weight = apply_class_weight(class_weight, sample_weight, [*classes], indices)
        counts = encoding.get_class_counts()
        target = ClassificationTarget(indices, counts, encoding.criterion, balance_samples)
        return encoding, target, sample_weight


def takes_probabilities(metric: Metric) -> bool:
    """scikit-learn's metrics indicate this only by the name of a parameter."""
    names = {"y_score", "y_prob", "y_proba", "probas_pred"}
    return not names.isdisjoint(inspect.signature(metric).parameters)


def select_metric_columns(probabilities: FloatArray) -> FloatArray:
    """For two classes, scikit-learn's metrics take only the probability of the second."""
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities


def _summarize_probabilities(y: Array, probabilities: FloatArray, weights: FloatArray) -> list[str]:
    """Format the out-of-bag log loss and AUC, and those of predicting the class priors."""
    class_count, rows = probabilities.shape[1], np.flatnonzero(weights)
    y, weights = y[rows], weights[rows] / weights.sum()
    priors = np.bincount(y, weights, class_count)
    # Adding 0.0 converts -0.0 to 0.0.
    log_loss, baseline_log_loss = (
        format_value(-np.sum(weights * np.log(np.maximum(likelihoods, _MIN_PROBABILITY))) + 0.0)
        for likelihoods in (probabilities[rows, y], priors[y])
    )
    observed_classes = np.flatnonzero(priors).tolist()
    line = f"OOB log loss {log_loss}"
    if len(observed_classes) > 1:
        columns = observed_classes[1:] if class_count == 2 else observed_classes
        aucs = [compute_auc(y == code, probabilities[rows, code], weights) for code in columns]
        suffix = " (mean, one-vs-rest)" if len(aucs) > 1 else ""
        line += f", AUC {format_value(np.mean(aucs))}{suffix}"
    accuracy = format_value(priors.max())
    return [line, f"Majority baseline: accuracy {accuracy}, log loss {baseline_log_loss}, AUC 0.5"]


def compute_auc(is_positive: Array, scores: FloatArray, weights: FloatArray) -> float:
    """Like `roc_auc_score`, without its input validation, which takes longer than a small fit."""
    order = np.argsort(scores[is_positive])
    positives = scores[is_positive][order]
    weight_below = np.append(0, np.cumsum(weights[is_positive][order]))
    # With many classes most scores are 0, so the negatives that score 0 are merged into one.
    is_zero, is_nonzero = ~is_positive & (scores == 0), ~is_positive & (scores != 0)
    negatives = np.append(scores[is_nonzero], 0)
    left, right = (np.searchsorted(positives, negatives, side) for side in ("left", "right"))
    fraction_below = (weight_below[left] + weight_below[right]) / (2 * weight_below[-1])
    negative_weights = np.append(weights[is_nonzero], np.sum(weights, where=is_zero))
    return float(1 - np.average(fraction_below, weights=negative_weights))


def _check_discrete(labels: Array, row_count: int) -> None:
    """Integers can be measurements too, such as prices."""
    _check_whole_numbers(labels)
    if labels.dtype.kind in "iuf" and len(labels) > max(100, row_count / 5):
        message = (
            f"y has {len(labels):,} different numbers in {row_count:,} rows, so it looks "
            "continuous. Use a regressor or, if they really are classes, convert them to text."
        )
        if len(labels) > 1000:
            raise ValueError(message)
        warn_user(message)


def _check_whole_numbers(labels: Array) -> None:
    for label in labels.tolist():
        if isinstance(label, complex) or (isinstance(label, Real | Decimal) and label % 1 != 0):
            raise ValueError("Unknown label type: y is continuous. Use a regressor, or bin it.")
