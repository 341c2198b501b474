//! Writing and reading one forest or one boosted model.
//!
//! Both are stored as this sequence of values:
//!
//! 1. a [`StoredHeader`];
//! 2. from format 2 on, an optional [`StoredThinning`];
//! 3. the number of trees;
//! 4. a [`StoredTree`] for each tree, followed by [`StoredLeaves`] if the strategy has distributions.
//!
//! The header of boosted trees has a mean strategy, and a sampler with a fold count.

use serde::{Deserialize, Serialize};

use super::float_codec::FloatCodec;
use super::stored_sampler::{StoredSampler, StoredThinning};
use super::stored_strategy::StoredStrategy;
use super::stored_tree::{StoredLeaves, StoredTree};
use super::stream::{Reader, Writer};
use super::validation::{check_field, create_field_error};
use crate::data::{Fingerprint, MAX_COLUMNS, MAX_ROWS};
use crate::ensemble::BaseLearner;
use crate::model::{CategoricalFeatures, Leaves, Tree, TreeEnsemble};
use crate::params::MAX_TREES;
use crate::predict::{BoostedTrees, Forest, MeanStrategy, PredictionStrategy};
use crate::util::{Error, ExecutionContext, Result};

/// An upper estimate of the memory that writing a header needs for each training row.
const HEADER_BYTES_PER_ROW: usize = 96;
/// An upper estimate of the memory that writing a tree needs, as a multiple of the tree's size.
const TREE_CONVERSION_FACTOR: usize = 5;
/// Sparse leaves would let a small file claim any number of classes. A leaf width above this limit
/// is therefore accepted only from a file that has at least as many bytes.
const MAX_UNCHECKED_LEAF_WIDTH: usize = 1 << 17;

#[derive(Serialize, Deserialize)]
struct StoredHeader {
    feature_count: usize,
    /// In ascending order.
    features_with_missing: Vec<usize>,
    /// (column, category count) pairs, in ascending order.
    categorical_features: Vec<(usize, usize)>,
    strategy: StoredStrategy,
    sampler: StoredSampler,
    fingerprint: Option<StoredFingerprint>,
}

#[derive(Serialize, Deserialize)]
struct StoredFingerprint {
    value_hash: u64,
    layout_hash: u64,
}

pub(super) fn write_tree_model<E: From<Error>>(
    model: &BaseLearner,
    writer: &mut Writer<E>,
    context: &ExecutionContext,
) -> std::result::Result<(), E> {
    match model {
        BaseLearner::Forest(forest) => {
            write_ensemble(&forest.ensemble, &*forest.strategy, writer, context)
        }
        BaseLearner::Boosted(model) => {
            write_ensemble(&model.ensemble, &model.strategy(), writer, context)
        }
        BaseLearner::Linear(_) => Err(Error::Invalid("a linear model has no trees".into()).into()),
    }
}

fn write_ensemble<E: From<Error>>(
    ensemble: &TreeEnsemble,
    strategy: &dyn PredictionStrategy,
    writer: &mut Writer<E>,
    context: &ExecutionContext,
) -> std::result::Result<(), E> {
    let TreeEnsemble { trees, sampler, categorical_features, .. } = ensemble;
    writer.budget.reserve(sampler.row_count * HEADER_BYTES_PER_ROW)?;
    writer.write_value(&StoredHeader {
        feature_count: ensemble.feature_count,
        features_with_missing: ensemble.features_with_missing.clone(),
        categorical_features: categorical_features
            .iter()
            .map(|feature| (feature.column, feature.category_count))
            .collect(),
        strategy: StoredStrategy::new(strategy),
        sampler: StoredSampler::new(sampler),
        fingerprint: ensemble.fingerprint.map(|Fingerprint { value_hash, layout_hash }| {
            StoredFingerprint { value_hash, layout_hash }
        }),
    })?;
    writer.write_value(&sampler.thinning.as_ref().map(StoredThinning::new))?;
    writer.write_value(&trees.len())?;
    let max_tree_bytes = trees.iter().map(|tree| tree.size_in_bytes()).max().unwrap_or(0);
    writer.budget.reserve(max_tree_bytes * TREE_CONVERSION_FACTOR)?;
    let mut codec = FloatCodec::new(false);
    trees.iter().enumerate().try_for_each(|(index, tree)| {
        context.report_progress(index, trees.len())?;
        writer.write_value(&StoredTree::new(tree, &mut codec))?;
        let mut distributions = tree.distributions.iter();
        distributions
            .try_for_each(|leaves| writer.write_value(&StoredLeaves::new(leaves, &mut codec)))
    })
}

/// Reads and validates a forest or a boosted model, from a file of `file_size` bytes.
pub(crate) fn read_tree_model(
    reader: &mut Reader,
    file_size: usize,
    context: &ExecutionContext,
) -> Result<BaseLearner> {
    // Until a value is decoded, only the remaining length of the file bounds its size.
    reader.budget.reserve(2 * reader.get_remaining_len())?;
    let header: StoredHeader = reader.read_value()?;
    let thinning = if reader.version >= 2 { reader.read_value()? } else { None };
    header.validate_features()?;
    let sampler = header.sampler.restore(thinning)?;
    let strategy = header.strategy.restore(sampler.row_count)?;
    check_field(
        "strategy.output_count",
        strategy.leaf_width() <= file_size.max(MAX_UNCHECKED_LEAF_WIDTH),
    )?;
    check_field("strategy.terms", strategy.min_feature_count() <= header.feature_count)?;
    let mut ensemble = TreeEnsemble {
        trees: vec![],
        feature_count: header.feature_count,
        features_with_missing: header.features_with_missing,
        categorical_features: CategoricalFeatures::new(&header.categorical_features),
        sampler,
        fingerprint: header.fingerprint.map(|StoredFingerprint { value_hash, layout_hash }| {
            Fingerprint { value_hash, layout_hash }
        }),
    };
    read_trees(reader, &mut ensemble, &*strategy, context)?;
    let Some(fold_count) = ensemble.sampler.fold_count else {
        return Ok(BaseLearner::Forest(Forest { ensemble, strategy }.into()));
    };
    let &MeanStrategy { output_count } =
        strategy.downcast_ref().ok_or_else(|| create_field_error("strategy"))?;
    Ok(BaseLearner::Boosted(BoostedTrees { ensemble, fold_count, output_count }.into()))
}

/// Reads the tree count and the trees, and appends them to `ensemble`.
fn read_trees(
    reader: &mut Reader,
    ensemble: &mut TreeEnsemble,
    strategy: &dyn PredictionStrategy,
    context: &ExecutionContext,
) -> Result<()> {
    let tree_count: usize = reader.read_value()?;
    check_field("tree_count", (1..=2 * MAX_TREES).contains(&tree_count))?;
    let (mut codec, mut first_layout) = (FloatCodec::new(reader.version == 1), None);
    for index in 0..tree_count {
        context.report_progress(index, tree_count)?;
        let remaining_len = reader.get_remaining_len();
        let stored: StoredTree = reader.read_value()?;
        let distributions: Option<(StoredLeaves, usize)> = match strategy.distribution_width() {
            Some(width) => Some((reader.read_value()?, width)),
            None => None,
        };
        let stored_bytes = remaining_len - reader.get_remaining_len();
        reader.budget.reserve(4 * stored_bytes + 96 * stored.split_count() + size_of::<Tree>())?;
        let mut tree = stored.restore(ensemble, strategy, &mut codec)?;
        if let Some((stored, width)) = distributions {
            reader.budget.reserve(8 * stored_bytes)?;
            let leaves = stored.restore(tree.leaf_count(), width, &mut codec)?;
            check_field("tree.distributions", matches!(leaves, Leaves::Sparse { .. }))?;
            tree.distributions = Some(leaves.into());
        }
        let layout = std::mem::discriminant(&tree.leaves);
        check_field("tree.leaves", *first_layout.get_or_insert(layout) == layout)?;
        ensemble.trees.push(tree.into());
    }
    Ok(())
}

impl StoredHeader {
    fn validate_features(&self) -> Result<()> {
        let Self { feature_count, features_with_missing, categorical_features, .. } = self;
        check_field("feature_count", (1..=MAX_COLUMNS).contains(feature_count))?;
        check_field(
            "features_with_missing",
            features_with_missing.is_sorted_by(|a, b| a < b)
                && features_with_missing.last().is_none_or(|last| last < feature_count),
        )?;
        check_field(
            "categorical_features",
            categorical_features.is_sorted_by(|a, b| a.0 < b.0)
                && categorical_features.iter().all(|(column, category_count)| {
                    column < feature_count && *category_count <= MAX_ROWS
                }),
        )
    }
}
