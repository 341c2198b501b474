"""Fast, exact random forests and generalized random forests for raw data frames."""

import importlib
from types import ModuleType

from weald._auto.estimators import AutoForestClassifier, AutoForestRegressor
from weald._base.persistence import load
from weald._causal.estimators import CausalForest, InstrumentalForest
from weald._core import VERSION as __version__
from weald._ensemble.embedding import RandomTreesEmbedding
from weald._ensemble.estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from weald._ensemble.local_linear import LocalLinearForest
from weald._ensemble.quantile import QuantileForest
from weald._generalized.estimates import Estimate
from weald._generalized.forest import IdentificationWarning
from weald._generalized.moment_forest import MomentForest
from weald._inspection.curve import OOBCurve, oob_curve
from weald._inspection.dependence import (
    PartialDependence,
    partial_dependence,
    plot_partial_dependence,
)
from weald._inspection.diagram import plot_tree
from weald._inspection.graphviz import export_graphviz
from weald._inspection.importance import Importance, importance
from weald._inspection.interactions import compute_interactions
from weald._inspection.rules import export_text
from weald._inspection.selection import FeatureSelection, select_features
from weald._inspection.shap import ShapValues, shap_values
from weald._migration import register_migration as _register_migration
from weald._panel.estimator import DifferenceInDifferencesForest
from weald._policy.qini import QiniCurve, compute_qini_curve
from weald._policy.tree import PolicyTree
from weald._survival.causal import CausalSurvivalForest
from weald._survival.forest import SurvivalForest
from weald._tree.estimators import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from weald._tuning.search import OOBSearch
from weald._unsupervised.imputer import ForestImputer
from weald._unsupervised.isolation import IsolationForest

__all__ = [
    "AutoForestClassifier",
    "AutoForestRegressor",
    "CausalForest",
    "CausalSurvivalForest",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "DifferenceInDifferencesForest",
    "Estimate",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "FeatureSelection",
    "ForestImputer",
    "IdentificationWarning",
    "Importance",
    "InstrumentalForest",
    "IsolationForest",
    "LocalLinearForest",
    "MomentForest",
    "OOBCurve",
    "OOBSearch",
    "PartialDependence",
    "PolicyTree",
    "QiniCurve",
    "QuantileForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomTreesEmbedding",
    "ShapValues",
    "SurvivalForest",
    "__version__",
    "compute_interactions",
    "compute_qini_curve",
    "export_graphviz",
    "export_text",
    "importance",
    "load",
    "oob_curve",
    "partial_dependence",
    "plot_partial_dependence",
    "plot_tree",
    "select_features",
    "shap_values",
]

# Pickles and tracebacks then name only the public module.
for _name in set(__all__) - {"__version__"}:
    globals()[_name].__module__ = __name__
_register_migration()


def __getattr__(name: str) -> ModuleType:
    """``weald.dask`` is imported on use, as Dask is optional."""
    if name != "dask":
        raise AttributeError(f"module 'weald' has no attribute {name!r}")
    return importlib.import_module("weald.dask")
