//! Inspecting a fitted model: feature importances, SHAP values, forest weights, per-tree
//! predictions and the contents of nodes.

mod decision_path;
mod dependence;
mod evaluation;
mod forest_weights;
mod importance;
mod node_table;
mod per_tree;
mod permutation;
mod permuted_traversal;
mod shap;
mod staged;

pub use decision_path::{DecisionPaths, find_decision_paths};
pub use dependence::compute_recursive_dependence;
pub use evaluation::{EvaluationSet, EvaluationTargets};
pub use forest_weights::{SparseMatrix, compute_forest_weights, compute_proximities};
pub use importance::{compute_corrected_importance, compute_impurity_importance};
pub use node_table::{
    NodeStatistics, NodeTable, compute_class_impurities, compute_node_statistics,
    compute_node_table,
};
pub use per_tree::{find_leaf_nodes, predict_trees};
pub use permutation::{
    compute_permutation_importance, compute_permutation_shifts, compute_pinball_importance,
};
pub use shap::{ShapValues, compute_grouped_shap_values, compute_shap_values};
pub use staged::{StagedPrediction, TreeWeighting, predict_staged};
