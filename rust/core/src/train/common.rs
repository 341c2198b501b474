//! The steps that forests and boosting have in common.

use std::sync::Arc;

use crate::model::{Tree, TreeEnsemble};
use crate::sampling::Sampler;
use crate::splitter::TrainingFeatures;

/// Returns an upper estimate of the scratch memory that one thread needs to build a tree, if the
/// criterion keeps `statistic_count` statistics for each row.
pub(super) fn estimate_scratch_bytes(features: &TrainingFeatures, statistic_count: usize) -> usize {
    const BYTES_PER_ROW: usize = 208;
    const BYTES_PER_CATEGORY: usize = 128;
    features.table.row_count() * (BYTES_PER_ROW + 16 * statistic_count)
        + features.categories.slot_count() * BYTES_PER_CATEGORY
}

/// Combines trained trees with the description of their training data.
pub(super) fn assemble_ensemble(
    trees: Vec<Tree>,
    features: &TrainingFeatures,
    sampler: Sampler,
) -> TreeEnsemble {
    let feature_count = features.columns.len();
    TreeEnsemble {
        trees: trees.into_iter().map(Arc::new).collect(),
        feature_count,
        features_with_missing: (0..feature_count)
            .filter(|&feature| features.has_missing[feature])
            .collect(),
        categorical_features: features.categories.clone(),
        sampler,
        fingerprint: Some(features.fingerprint),
    }
}
