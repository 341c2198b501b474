//! Training whole models: a forest of any kind, or gradient boosted trees.
//!
//! Each tree's random numbers derive from the seed and the tree's index, so a model does not
//! depend on the number of threads or on their scheduling.

mod additive;
mod boosting;
mod common;
mod fold_booster;
mod fold_scores;
mod forest_trainer;
mod honesty;
mod leaf_estimator;
mod objective;
mod template;

pub(crate) use boosting::BoostingTrainer;
pub use boosting::{BoostingJob, BoostingTarget};
pub use forest_trainer::Target;
pub(crate) use forest_trainer::{ForestTrainer, TrainingOptions};
pub(crate) use leaf_estimator::{
    ChildValidator, ClippingContext, LeafEstimator, list_leaf_members,
};
pub(crate) use objective::{GradientPair, Objective};
