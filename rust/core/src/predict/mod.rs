//! Fitted models and their predictions.
//!
//! A [`BatchPredictor`] divides the rows of a [`Query`] into batches, which threads process
//! independently. Each row sums its trees in order, so results do not depend on the thread count.
//! A [`PredictionStrategy`] turns the leaves that a row reaches into its prediction.

mod batch_predictor;
mod boosted_trees;
mod forest;
mod leaf_indices;
mod mean_strategy;
mod query;
mod strategy;
mod traversal_plan;
mod tree_model;
mod variance;
mod weight_accumulator;

pub(crate) use batch_predictor::BatchPredictor;
pub use boosted_trees::BoostedTrees;
pub use forest::Forest;
pub(crate) use forest::check_tree_weight_count;
pub(crate) use leaf_indices::LeafIndices;
pub(crate) use mean_strategy::MeanStrategy;
pub use query::Query;
pub(crate) use query::QueryMode;
pub(crate) use strategy::{PredictionStrategy, check_same_target};
pub use tree_model::TreeModel;
pub(crate) use tree_model::require_averaged_leaves;
pub use variance::Estimates;
pub(crate) use variance::{
    check_half_samples, collect_estimates, compute_little_bags_std_errors,
    compute_matched_std_errors,
};
pub(crate) use weight_accumulator::ForestWeightAccumulator;
