//! The hyperparameters of a forest.

use serde::{Deserialize, Serialize};

use super::sampling::{Honesty, SampleSize};
use super::tree::{MaxFeatures, TreeParams};
use crate::util::{Result, ensure};

/// The maximum number of trees in a model.
pub const MAX_TREES: usize = 10_000_000;

/// The hyperparameters of a [`Forest`](crate::Forest).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default = "ForestParams::single_tree", deny_unknown_fields)]
pub struct ForestParams {
    /// The number of trees, including those before `first_tree`. It is rounded up to a multiple of
    /// `group_size`.
    pub n_estimators: usize,
    /// The index of the first tree to train. Earlier trees can be trained separately and added with
    /// [`Forest::join`](crate::Forest::join).
    pub first_tree: usize,
    /// Whether sampling units, which are clusters or else rows, are drawn with replacement.
    pub bootstrap: bool,
    /// The size of each tree's sample.
    pub max_samples: SampleSize,
    /// Whether sample weights also affect a row's probability of being in a sample. This applies to
    /// regression and classification forests that sample their rows and are not honest.
    pub weighted_sampling: bool,
    /// The number of consecutive trees that sample from the same half of the units (a *little
    /// bag*). Standard errors need at least 2, and 1 disables half-sampling.
    pub group_size: usize,
    /// The settings of honest estimation, or `None` to use the whole sample for splits and leaves.
    pub honesty: Option<Honesty>,
    /// The random seed. Equal seeds give bit-identical forests on any machine.
    pub seed: u64,
    /// The hyperparameters of each tree.
    pub tree: TreeParams,
}

impl ForestParams {
    /// Breiman's regression forest: a third of the features, and `min_samples_split` of 5.
    pub fn regression() -> Self {
        let max_features = MaxFeatures::Fraction(1.0 / 3.0);
        let tree = TreeParams { max_features, min_samples_split: 5, ..TreeParams::default() };
        Self { n_estimators: 500, bootstrap: true, tree, ..Self::single_tree() }
    }

    /// Breiman's classification forest: the square root of the feature count, and pure leaves.
    pub fn classification() -> Self {
        let tree = TreeParams { max_features: MaxFeatures::Sqrt, ..TreeParams::default() };
        Self { tree, ..Self::regression() }
    }

    /// The generalized random forest of Athey, Tibshirani and Wager: honest trees on half of the
    /// rows, and a Poisson-distributed number of candidate features at each node.
    pub fn generalized() -> Self {
        let max_features = MaxFeatures::Poisson;
        Self {
            n_estimators: 2000,
            max_samples: SampleSize::Fraction(0.5),
            group_size: 2,
            honesty: Some(Honesty::default()),
            tree: TreeParams { max_features, min_balance: 0.05, ..TreeParams::default() },
            ..Self::single_tree()
        }
    }

    /// One unpruned tree on all rows and features.
    pub fn single_tree() -> Self {
        Self {
            n_estimators: 1,
            first_tree: 0,
            bootstrap: false,
            max_samples: SampleSize::Fraction(1.0),
            weighted_sampling: true,
            group_size: 1,
            honesty: None,
            seed: 0,
            tree: TreeParams::default(),
        }
    }

    /// Checks the parameters whose valid range does not depend on the data.
    pub(crate) fn validate(&self) -> Result<()> {
        let Self { n_estimators, first_tree, group_size, .. } = *self;
        for (name, count) in [("n_estimators", n_estimators), ("group_size", group_size)] {
            ensure!(
                (1..=MAX_TREES).contains(&count),
                "{name} must be 1 to {MAX_TREES}, not {count}"
            );
        }
        if let Some(honesty @ Honesty { fraction, .. }) = self.honesty {
            ensure!(honesty.is_valid(), "honest_fraction must be between 0 and 1, not {fraction}");
        }
        ensure!(
            first_tree < n_estimators && first_tree.is_multiple_of(group_size),
            "first_tree must be a multiple of group_size={group_size} and less than \
             n_estimators={n_estimators}, not {first_tree}"
        );
        self.tree.validate()
    }
}
