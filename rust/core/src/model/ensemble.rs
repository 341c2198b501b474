//! A collection of trees with a description of their training data.

use std::sync::Arc;

use fearless_simd::Level;

use super::categories::CategoricalFeatures;
use super::tree::Tree;
use crate::data::{Fingerprint, Table};
use crate::sampling::{HalfSamples, Sampler};
use crate::util::{Error, ExecutionContext, Result, ensure};

/// The trees of a [`Forest`](crate::Forest) or of [`BoostedTrees`](crate::BoostedTrees), with
/// everything that is needed to traverse them and to draw their samples again.
///
/// It has at least one tree, and holds no copy of the training features.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeEnsemble {
    /// The trees are reference-counted, so that joining ensembles copies none of them.
    pub(crate) trees: Vec<Arc<Tree>>,
    pub(crate) feature_count: usize,
    /// In ascending order.
    pub(crate) features_with_missing: Vec<usize>,
    pub(crate) categorical_features: CategoricalFeatures,
    pub(crate) sampler: Sampler,
    /// The hash of the training table, or `None` if the trees were trained on different tables.
    pub(crate) fingerprint: Option<Fingerprint>,
}

impl TreeEnsemble {
    /// The trees, in the order of their indices.
    pub fn trees(&self) -> &[Arc<Tree>] {
        &self.trees
    }

    /// The number of columns in the training table.
    pub fn feature_count(&self) -> usize {
        self.feature_count
    }

    /// The features that had missing values in the training table, in ascending order.
    pub fn features_with_missing(&self) -> &[usize] {
        &self.features_with_missing
    }

    /// The number of trees that sample from each half-sample, or 1 if there are no half-samples.
    pub fn group_size(&self) -> usize {
        self.sampler.group_size
    }

    /// Whether the samples exclude some training rows, as
    /// [`Query::out_of_bag`](crate::Query::out_of_bag) requires.
    pub fn has_oob_rows(&self) -> bool {
        self.fingerprint.is_some() && self.sampler.has_oob_rows()
    }

    /// Fails unless `table` holds the training rows in their original order.
    pub fn check_training_rows(&self, table: &Table, context: &ExecutionContext) -> Result<()> {
        let fingerprint = self.require_fingerprint()?;
        self.check_row_count(table)?;
        ensure!(
            Fingerprint::compute(table, context)?.has_same_values(fingerprint),
            "X must be the training rows in their order, but its values differ"
        );
        Ok(())
    }

    /// Fails unless the training rows are known, and `table` has as many rows.
    pub(crate) fn check_row_count(&self, table: &Table) -> Result<()> {
        self.require_fingerprint()?;
        let (row_count, expected_count) = (table.row_count(), self.sampler.row_count);
        ensure!(
            row_count == expected_count,
            "X must be the {expected_count} training rows, but it has {row_count} rows"
        );
        Ok(())
    }

    /// Returns the number of times that a tree drew each training row.
    pub fn compute_sample_counts(&self, tree_index: usize) -> Result<Vec<u32>> {
        Ok(self
            .require_sampler(tree_index)?
            .compute_draw_counts(tree_index, &mut HalfSamples::default()))
    }

    /// Returns the weight of each training row in a tree, which is 0 outside the tree's sample.
    pub fn compute_sample_weights(&self, tree_index: usize) -> Result<Vec<f64>> {
        Ok(self.require_sampler(tree_index)?.draw_sample(tree_index).weights)
    }

    /// Returns the rows that determined a tree's leaf values. They are its whole sample unless the
    /// tree is honest.
    pub fn list_estimation_rows(&self, tree_index: usize) -> Result<Vec<u32>> {
        let sample = self.require_sampler(tree_index)?.draw_sample(tree_index);
        Ok(sample.list_estimation_rows(Level::baseline()))
    }

    /// For each category code of `column`, returns the value that a tree compares with its
    /// thresholds: the category's position in the tree's order, or NaN if the tree never saw it.
    /// Returns `None` if the column is not categorical or the tree does not exist.
    pub fn list_category_positions(&self, tree_index: usize, column: usize) -> Option<Vec<f64>> {
        let feature = self.categorical_features.find(column)?;
        let order = &self.trees.get(tree_index)?.category_order;
        Some(
            (1..=feature.category_count as u32)
                .map(|rank| order.get_split_value(feature, rank))
                .collect(),
        )
    }

    /// For each feature, returns the fraction of its splits that separate two values which are
    /// equal when rounded to `f32`.
    #[doc(hidden)]
    pub fn compute_float32_tie_fractions(&self) -> Vec<f64> {
        let [mut tie_counts, mut split_counts] = [0; 2].map(|_| vec![0.0; self.feature_count]);
        for tree in &self.trees {
            for &(feature, count) in &tree.float32_ties {
                tie_counts[feature as usize] += f64::from(count);
            }
            tree.splits.iter().for_each(|split| split_counts[split.feature()] += 1.0);
        }
        // Ties are counted before pruning, so they can outnumber the remaining splits.
        let to_fraction =
            |(ties, splits): (f64, f64)| if splits > 0.0 { (ties / splits).min(1.0) } else { 0.0 };
        tie_counts.into_iter().zip(split_counts).map(to_fraction).collect()
    }

    /// Returns a tree, or an error if `tree_index` is out of range.
    pub(crate) fn require_tree(&self, tree_index: usize) -> Result<&Arc<Tree>> {
        let tree_count = self.trees.len();
        ensure!(
            tree_index < tree_count,
            "tree index {tree_index} is out of range for a model with {tree_count} trees"
        );
        Ok(&self.trees[tree_index])
    }

    /// Returns the fingerprint, or an error if the training rows are unknown.
    pub(crate) fn require_fingerprint(&self) -> Result<Fingerprint> {
        let message = "this forest pools trees that were fitted on separate subsamples, so it has \
                       no record of their rows";
        self.fingerprint.ok_or_else(|| Error::Invalid(message.into()))
    }

    /// Returns the sampler, or an error if it cannot reproduce the sample of this tree.
    fn require_sampler(&self, tree_index: usize) -> Result<&Sampler> {
        self.require_fingerprint()?;
        self.require_tree(tree_index)?;
        Ok(&self.sampler)
    }

    /// Returns an ensemble that has only one of the trees.
    pub(crate) fn select_tree(&self, tree_index: usize) -> Result<Self> {
        Ok(Self {
            trees: vec![self.require_tree(tree_index)?.clone()],
            features_with_missing: self.features_with_missing.clone(),
            categorical_features: self.categorical_features.clone(),
            sampler: Sampler {
                first_tree: self.sampler.first_tree + tree_index,
                ..self.sampler.clone()
            },
            ..*self
        })
    }
}
