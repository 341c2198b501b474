//! The hyperparameters of gradient boosting.

use serde::{Deserialize, Serialize};

use super::forest::MAX_TREES;
use super::tree::TreeParams;
use crate::util::{Result, ensure};

/// What a round of boosting adds to the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BoostingLearner {
    /// One tree.
    #[default]
    Trees,
    /// A conjugate gradient step for a smooth function of each feature. The model has one tree for
    /// each feature and fold. It has no use for `learning_rate`, `l2_regularization`, `subsample` or
    /// the limits in `tree`, and it omits the features that have a monotonic constraint.
    Additive,
}

/// The hyperparameters of [`BoostedTrees`](crate::BoostedTrees).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BoostingParams {
    /// What a round adds to the model.
    pub learner: BoostingLearner,
    /// If false, each of `fold_count` boosters is trained on all rows, for exactly `max_rounds`.
    pub cross_validate: bool,
    /// The number of cross-validation folds. Each has a booster that is trained on the other folds.
    pub fold_count: usize,
    /// The maximum number of boosting rounds. A round adds one tree for each fold.
    pub max_rounds: usize,
    /// The shrinkage factor of each tree's leaf values.
    pub learning_rate: f64,
    /// The L2 penalty on leaf values, which is added to each leaf's sum of hessians. In a
    /// regression, a row of average weight has a hessian of 1.
    pub l2_regularization: f64,
    /// Training stops after this many rounds without an improvement in the validation loss.
    pub early_stopping_rounds: usize,
    /// The probability that a training row is used in a tree's split search.
    pub subsample: f64,
    /// The random seed. Equal seeds give bit-identical models on any machine.
    pub seed: u64,
    /// The hyperparameters of each tree.
    pub tree: TreeParams,
}

impl Default for BoostingParams {
    fn default() -> Self {
        Self {
            learner: BoostingLearner::Trees,
            cross_validate: true,
            fold_count: 5,
            max_rounds: 1000,
            learning_rate: 0.1,
            l2_regularization: 3.0,
            early_stopping_rounds: 15,
            subsample: 0.5,
            seed: 0,
            tree: TreeParams {
                max_leaf_nodes: Some(16),
                min_samples_leaf: 4,
                ..TreeParams::default()
            },
        }
    }
}

impl BoostingParams {
    /// Checks the parameters whose valid range does not depend on the data.
    pub(crate) fn validate(&self) -> Result<()> {
        let Self { fold_count, max_rounds, subsample, .. } = *self;
        let min_count = if self.cross_validate { 2 } else { 1 };
        ensure!(
            fold_count >= min_count,
            "fold_count must be at least {min_count}, not {fold_count}"
        );
        ensure!(
            (1..=MAX_TREES / fold_count).contains(&max_rounds),
            "max_rounds must be 1 to {} with fold_count={fold_count}, not {max_rounds}",
            MAX_TREES / fold_count
        );
        for (name, value) in
            [("learning_rate", self.learning_rate), ("l2_regularization", self.l2_regularization)]
        {
            ensure!(value > 0.0, "{name} must be positive, not {value}");
        }
        ensure!(self.early_stopping_rounds > 0, "early_stopping_rounds must be at least 1, not 0");
        ensure!(
            subsample > 0.0 && subsample <= 1.0,
            "subsample must be in (0, 1], not {subsample}"
        );
        self.tree.validate()
    }
}
