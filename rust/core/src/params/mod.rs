//! Hyperparameters and their validation. Names and meanings follow scikit-learn where it has them.

mod boosting;
mod forest;
mod sampling;
mod tree;

pub use boosting::{BoostingLearner, BoostingParams};
pub use forest::{ForestParams, MAX_TREES};
pub use sampling::{HonestPruning, Honesty, SampleSize};
pub use tree::{MaxFeatures, Splitter, TreeParams, read_monotonic_directions};
