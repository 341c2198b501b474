"""Methods of trees, random forests and extra-trees that convert them for other runtimes.

The estimator classes bind these functions as methods. Each runtime is optional,
so it is imported on first use.
"""

from typing import Any

from weald._base.supervised import Supervised, SupervisedState


def to_sklearn(self: Supervised) -> Any:
    """Return the same trees as a fitted scikit-learn estimator of the same name.

    If the model has categories or times to encode, or has splits between values that are equal in
    float32, the result is a ``Pipeline`` that ends with that estimator. It does not need weald.
    A column raises ``ValueError`` if float32 would merge the values at over 0.1% of its splits.
    """
    from weald._export.sklearn_model import convert_to_sklearn

    return convert_to_sklearn(*_get_exported_model(self))


def to_onnx(self: Supervised) -> Any:
    """Return the same model as an ONNX ``ModelProto``, with float32 outputs.

    A model with only numeric columns has one input, ``X``; any other has an input for each column.
    Numbers are float32, or float64 for an AutoForest. The outputs are
    ``prediction``, or ``label`` and ``probabilities``.
    """
    from weald._export.onnx_model import convert_to_onnx

    return convert_to_onnx(*_get_exported_model(self))


def to_treelite(self: Supervised) -> Any:
    """Return the same trees as a ``treelite.Model`` in float64. Its input is ``encode(X)``."""
    from weald._export.treelite_model import convert_to_treelite

    return convert_to_treelite(_get_exported_model(self)[1])


def to_shap(self: Supervised) -> dict[str, Any]:
    """Return the same trees as a dict that ``shap.TreeExplainer`` and ``shap.Explainer`` accept.

    All columns must be numeric, and shap matches them by position. For categories and times, use
    `weald.shap_values`.
    """
    from weald._export.shap_model import convert_to_shap

    return convert_to_shap(_get_exported_model(self)[1])


def encode(self: Supervised, X: Any) -> Any:
    """Return ``X`` as the float64 matrix that the trees read.

    A category becomes its index among the training categories, a time becomes seconds since the
    earliest training time, and a missing value or unseen category becomes NaN. The result is dense,
    since Treelite would treat a sparse matrix's zeros as missing: encode a large one in batches.
    """
    return self._encode_features(self._get_state(), X).to_dense()


def _get_exported_model(model: Supervised) -> tuple[Supervised, SupervisedState]:
    state = model._get_state()
    state.check_can_predict()
    return model, state
