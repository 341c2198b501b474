//! `weald._core`: converts arrays, releases the GIL and maps errors. It contains no model logic.

#[cfg(target_os = "linux")]
mod allocator;
mod data;
mod effects;
mod ensemble;
mod error;
mod explain;
mod file;
mod forest;
mod input;
mod isolation;
mod output;
mod policy;
mod runtime;
mod schema;
mod survival;
mod target;
mod training;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        data::{
            balance_class_weights, check_memory, check_weights, find_duplicate_rows,
            find_outlier_bounds, standardize_columns,
        },
        effects::{
            EffectModel, EffectRefinement, OverlapModel, compute_disagreement,
            find_unidentified_effects,
        },
        ensemble::{
            LinearSplineModel, StackedEnsemble, derive_calendar_columns, evaluate_spline_basis,
            expand_stacking_losses,
        },
        explain::{
            build_node_table, compute_class_impurities, compute_corrected_importance,
            compute_heterogeneity_importance, compute_impurity_importance, compute_node_statistics,
            compute_permutation_importance, compute_permutation_shifts, compute_pinball_importance,
            compute_pruning_alphas, compute_recursive_dependence, compute_shap_values,
            predict_staged,
        },
        file::{deserialize, save, serialize},
        forest::{BoostedTrees, Forest},
        isolation::{
            compute_anomaly_scores, draw_isolation_features, fit_isolation_forest,
            list_isolation_samples,
        },
        policy::{PolicyTree, solve_qini_path},
        schema::{CellEncoder, ColumnEncoding, Schema},
        survival::{
            compute_brier_scores, compute_concordance, compute_martingale_residuals,
            compute_pseudo_outcomes, predict_curves,
        },
        training::{RankCache, count_max_features, derive_tree_seed, read_monotonic_directions},
    };

    #[pymodule_export]
    const MAX_CAUSES: usize = weald::MAX_CAUSES;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
