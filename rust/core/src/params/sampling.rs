//! The hyperparameters of row sampling and honesty.

use serde::{Deserialize, Serialize};

/// The size of each tree's sample, in sampling units: clusters if there are any, or else rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SampleSize {
    /// This fraction of the units, rounded down, and at least one.
    Fraction(f64),
    /// This many units.
    Count(usize),
}

/// Which leaves of an honest tree are pruned. A pruned leaf's sibling replaces their parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HonestPruning {
    /// Leaves that have no estimation rows.
    #[default]
    Empty,
    /// Also leaves whose estimation rows violate a constraint of the split search.
    Degenerate,
    /// No leaves. A tree is skipped for the rows that reach one of its empty leaves. Only forests
    /// of moment equations support this.
    Never,
}

/// Honest estimation: each tree's sample is divided into *split rows*, which choose the splits, and
/// *estimation rows*, which determine the leaf values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Honesty {
    /// The fraction of the sample that chooses the splits.
    pub fraction: f64,
    /// Which leaves are pruned for lack of estimation rows.
    pub prune: HonestPruning,
}

impl Honesty {
    pub(crate) fn is_valid(self) -> bool {
        self.fraction > 0.0 && self.fraction < 1.0
    }
}

impl Default for Honesty {
    fn default() -> Self {
        Self { fraction: 0.5, prune: HonestPruning::Empty }
    }
}
