//! The hyperparameters of one tree.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::data::Table;
use crate::util::{Result, ensure};

/// How the threshold is chosen for each candidate feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Splitter {
    /// The best of all possible thresholds.
    #[default]
    Best,
    /// One threshold, drawn uniformly between the node's minimum and maximum (extra-trees).
    Random,
}

/// How many candidate features are sampled at each node. Every rule gives at least one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MaxFeatures {
    /// Every feature.
    #[default]
    All,
    /// The square root of the feature count, rounded down.
    Sqrt,
    /// The binary logarithm of the feature count, rounded down.
    Log2,
    /// This fraction of the features, rounded down.
    Fraction(f64),
    /// This many features, or all if there are fewer.
    Count(usize),
    /// A Poisson count at each node, with mean `min(ceil(sqrt(p)) + 20, p)` for `p` features.
    Poisson,
}

impl MaxFeatures {
    /// Returns the number of features to sample, or its mean for [`MaxFeatures::Poisson`].
    pub fn resolve_count(self, feature_count: usize) -> usize {
        let count = match self {
            Self::All => feature_count,
            Self::Sqrt => feature_count.isqrt(),
            Self::Log2 => feature_count.max(1).ilog2() as usize,
            Self::Fraction(fraction) => (fraction * feature_count as f64) as usize,
            Self::Count(count) => count,
            Self::Poisson => (feature_count as f64).sqrt().ceil() as usize + 20,
        };
        count.min(feature_count).max(1)
    }
}

/// The hyperparameters of one tree. Limits on row counts refer to distinct rows, so a row counts
/// once even if a bootstrap drew it several times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TreeParams {
    /// Whether thresholds are optimal or random.
    pub splitter: Splitter,
    /// The number of candidate features at each node.
    pub max_features: MaxFeatures,
    /// The maximum number of splits between the root and a leaf.
    pub max_depth: Option<usize>,
    /// The maximum number of leaves. If it is set, the tree is built best-first.
    pub max_leaf_nodes: Option<usize>,
    /// The minimum number of rows in a node that is split.
    pub min_samples_split: usize,
    /// The minimum number of rows in a leaf.
    pub min_samples_leaf: usize,
    /// The minimum fraction of the tree's total weight in a leaf.
    pub min_weight_fraction_leaf: f64,
    /// The minimum fraction of a node's rows in each of its children.
    pub min_balance: f64,
    /// The minimum impurity decrease of a split, weighted by the node's fraction of all weight.
    pub min_impurity_decrease: f64,
    /// The cost per leaf in minimal cost-complexity pruning.
    pub ccp_alpha: f64,
    /// For each feature, whether predictions must increase with it (1), must decrease (-1) or are
    /// unconstrained (0). An empty list means no constraints.
    pub monotonic_cst: Vec<i8>,
    /// Whether thresholds are moved to the nearest `f32` rounding boundary, so that rounding an
    /// input to `f32` never changes its leaf. Otherwise they scale exactly with the feature.
    pub float32_thresholds: bool,
}

impl Default for TreeParams {
    /// A tree that considers every feature and is split until its leaves are pure.
    fn default() -> Self {
        Self {
            splitter: Splitter::Best,
            max_features: MaxFeatures::All,
            max_depth: None,
            max_leaf_nodes: None,
            min_samples_split: 2,
            min_samples_leaf: 1,
            min_weight_fraction_leaf: 0.0,
            min_balance: 0.0,
            min_impurity_decrease: 0.0,
            ccp_alpha: 0.0,
            monotonic_cst: vec![],
            float32_thresholds: false,
        }
    }
}

/// Validates the entries of `monotonic_cst`. `unordered_columns` has the index of each column of
/// unordered categories, and its name for the error message.
pub fn read_monotonic_directions(
    directions: &[impl Copy + Into<f64>],
    feature_count: usize,
    unordered_columns: impl IntoIterator<Item = (usize, impl Display)>,
) -> Result<Vec<i8>> {
    let directions: Vec<f64> = directions.iter().map(|&direction| direction.into()).collect();
    ensure!(
        directions.len() == feature_count
            && directions.iter().all(|direction| [-1.0, 0.0, 1.0].contains(direction)),
        "monotonic_cst must be -1, 0 or 1 for each of the {feature_count} features"
    );
    for (column, name) in unordered_columns {
        ensure!(
            directions.get(column).is_none_or(|&direction| direction == 0.0),
            "monotonic_cst must be 0 for column {name}, whose categories have no order"
        );
    }
    Ok(directions.into_iter().map(|direction| direction as i8).collect())
}

impl TreeParams {
    /// Whether any feature has a monotonic constraint.
    pub(crate) fn is_constrained(&self) -> bool {
        self.monotonic_cst.iter().any(|&direction| direction != 0)
    }

    /// Validates `monotonic_cst` against the table, and against the kind of model.
    pub(crate) fn check_monotonic_constraints(
        &self,
        is_supported: bool,
        table: &Table,
    ) -> Result<()> {
        if !self.monotonic_cst.is_empty() {
            let unordered = table.categorical_columns().iter().map(|&(column, _)| (column, column));
            read_monotonic_directions(&self.monotonic_cst, table.column_count(), unordered)?;
        }
        ensure!(
            is_supported || !self.is_constrained(),
            "monotonic_cst needs a single output, which has a regression criterion or two classes"
        );
        Ok(())
    }

    /// The minimum number of rows in each child of a node that has `row_count` rows.
    #[inline(always)]
    pub(crate) fn min_child_rows(&self, row_count: usize) -> usize {
        if self.min_balance == 0.0 {
            return self.min_samples_leaf;
        }
        // Round up, unless the product exceeds an integer only by rounding error.
        self.min_samples_leaf.max((self.min_balance * row_count as f64 + (1.0 - 1e-7)) as usize)
    }

    /// Checks the parameters whose valid range does not depend on the data.
    pub(crate) fn validate(&self) -> Result<()> {
        for (name, fraction) in [
            ("min_balance", self.min_balance),
            ("min_weight_fraction_leaf", self.min_weight_fraction_leaf),
        ] {
            ensure!((0.0..=0.5).contains(&fraction), "{name} must be in [0, 0.5], not {fraction}");
        }
        if let MaxFeatures::Fraction(fraction) = self.max_features {
            ensure!(
                fraction > 0.0 && fraction <= 1.0,
                "a fractional max_features must be in (0, 1], not {fraction}"
            );
        }
        ensure!(
            self.max_features != MaxFeatures::Count(0),
            "max_features must be at least 1, not 0"
        );
        for (name, count, min_count) in [
            ("max_depth", self.max_depth.unwrap_or(usize::MAX), 1),
            ("max_leaf_nodes", self.max_leaf_nodes.unwrap_or(usize::MAX), 2),
            ("min_samples_split", self.min_samples_split, 2),
            ("min_samples_leaf", self.min_samples_leaf, 1),
        ] {
            ensure!(count >= min_count, "{name} must be at least {min_count}, not {count}");
        }
        for (name, value) in
            [("min_impurity_decrease", self.min_impurity_decrease), ("ccp_alpha", self.ccp_alpha)]
        {
            ensure!(value >= 0.0, "{name} must be at least 0, not {value}");
        }
        Ok(())
    }
}
