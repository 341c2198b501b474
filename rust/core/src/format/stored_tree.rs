//! The stored form of a [`Tree`]. Splits are listed in preorder, so no child index is stored.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::float_codec::FloatCodec;
use super::validation::{check_field, create_field_error};
use crate::data::MAX_ROWS;
use crate::model::{CategoryOrder, LeafEntry, LeafWeights, Leaves, Split, Tree, TreeEnsemble};
use crate::predict::PredictionStrategy;
use crate::util::Result;

/// Each [`ByteBuf`] holds floats that a [`FloatCodec`] encoded. The codec has state, so they must
/// be decoded in the order in which they were encoded, which is the order of the fields.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredTree {
    /// The feature and flags of each split, packed as in [`Split`].
    splits: Vec<u32>,
    thresholds: ByteBuf,
    category_order: Vec<u32>,
    leaves: StoredLeaves,
    leaf_weights: StoredLeafWeights,
    /// The feature of each importance. `None` means the splits' distinct features, sorted.
    importance_features: Option<Vec<u32>>,
    importance_values: ByteBuf,
    float32_ties: Vec<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum StoredLeaves {
    Dense(ByteBuf),
    Sparse { lengths: Vec<u32>, indices: Vec<u32>, values: ByteBuf },
    Members { lengths: Vec<u32>, indices: Vec<u32> },
}

#[derive(Serialize, Deserialize)]
enum StoredLeafWeights {
    Counts(Vec<u32>),
    Real(ByteBuf),
}

impl StoredTree {
    pub fn new(tree: &Tree, codec: &mut FloatCodec) -> Self {
        let splits: Vec<Split> = tree
            .iter_preorder()
            .filter_map(|(node, _)| Some(tree.splits.get(node.split_index()?)))
            .collect();
        let packed_splits: Vec<u32> = splits.iter().map(|split| split.packed).collect();
        let features: Vec<u32> = tree.importance.iter().map(|&(feature, _)| feature).collect();
        Self {
            thresholds: codec.encode(splits.iter().map(|split| split.threshold)),
            category_order: tree.category_order.0.clone(),
            leaves: StoredLeaves::new(&tree.leaves, codec),
            leaf_weights: match &tree.leaf_weights {
                LeafWeights::Counts(counts) => {
                    StoredLeafWeights::Counts(counts.iter().copied().map(u32::from).collect())
                }
                LeafWeights::Real(weights) => {
                    StoredLeafWeights::Real(codec.encode(weights.iter().copied()))
                }
            },
            importance_features: (features != list_split_features(&packed_splits))
                .then_some(features),
            importance_values: codec.encode(tree.importance.iter().map(|&(_, value)| value)),
            splits: packed_splits,
            float32_ties: tree.float32_ties.clone(),
        }
    }

    pub fn split_count(&self) -> usize {
        self.splits.len()
    }

    /// Validates the fields for a tree of `ensemble`.
    pub fn restore(
        self,
        ensemble: &TreeEnsemble,
        strategy: &dyn PredictionStrategy,
        codec: &mut FloatCodec,
    ) -> Result<Tree> {
        let is_feature = |feature: &u32| (*feature as usize) < ensemble.feature_count;
        let (leaf_count, split_features) =
            (self.splits.len() + 1, list_split_features(&self.splits));
        check_field(
            "tree.splits",
            leaf_count <= MAX_ROWS && split_features.iter().all(is_feature),
        )?;
        let importance_features = self.importance_features.unwrap_or(split_features);
        check_field("tree.importance_features", importance_features.iter().all(is_feature))?;
        check_field(
            "tree.float32_ties",
            self.float32_ties.iter().all(|(feature, _)| is_feature(feature)),
        )?;
        check_field(
            "tree.category_order",
            self.category_order.len() == ensemble.categorical_features.slot_count(),
        )?;

        let thresholds = codec.decode("tree.thresholds", &self.thresholds, self.splits.len())?;
        let splits = restore_splits(&self.splits, thresholds)?;
        let leaves = self.leaves.restore(leaf_count, strategy.leaf_width(), codec)?;
        let leaves =
            strategy.restore_leaves(leaves).ok_or_else(|| create_field_error("tree.leaves"))?;
        let leaf_weights = match self.leaf_weights {
            StoredLeafWeights::Counts(counts) => {
                check_field("tree.leaf_weights", counts.len() == leaf_count)?;
                LeafWeights::from_counts(&counts)
            }
            StoredLeafWeights::Real(bytes) => {
                LeafWeights::Real(codec.decode("tree.leaf_weights", &bytes, leaf_count)?)
            }
        };
        let importance_values = codec.decode(
            "tree.importance_values",
            &self.importance_values,
            importance_features.len(),
        )?;
        Ok(Tree::new(
            splits,
            (&ensemble.categorical_features, CategoryOrder(self.category_order)),
            leaves,
            leaf_weights,
            importance_features.into_iter().zip(importance_values).collect(),
            self.float32_ties,
        ))
    }
}

impl StoredLeaves {
    pub fn new(leaves: &Leaves, codec: &mut FloatCodec) -> Self {
        let to_lengths =
            |starts: &[u32]| starts.windows(2).map(|bounds| bounds[1] - bounds[0]).collect();
        match leaves {
            Leaves::Dense { values, .. } => Self::Dense(codec.encode(values.iter().copied())),
            Leaves::Sparse { starts, entries } => Self::Sparse {
                lengths: to_lengths(starts),
                indices: entries.iter().map(|entry| entry.index).collect(),
                values: codec.encode(entries.iter().map(|entry| entry.value)),
            },
            Leaves::Members { starts, indices, .. } => {
                Self::Members { lengths: to_lengths(starts), indices: indices.clone() }
            }
        }
    }

    pub fn restore(
        self,
        leaf_count: usize,
        width: usize,
        codec: &mut FloatCodec,
    ) -> Result<Leaves> {
        let restore_starts = |lengths: Vec<u32>, indices: &[u32]| -> Result<Vec<u32>> {
            let total: u64 = lengths.iter().copied().map(u64::from).sum();
            check_field(
                "tree.leaves.lengths",
                lengths.len() == leaf_count
                    && !lengths.contains(&0)
                    && total == indices.len() as u64
                    && total <= u32::MAX.into(),
            )?;
            check_field(
                "tree.leaves.indices",
                indices.iter().all(|&index| (index as usize) < width),
            )?;
            let ends = lengths.into_iter().scan(0, |end, length| {
                *end += length;
                Some(*end)
            });
            Ok([0].into_iter().chain(ends).collect())
        };
        Ok(match self {
            Self::Dense(bytes) => {
                let values =
                    codec.decode("tree.leaves.values", &bytes, leaf_count.saturating_mul(width))?;
                Leaves::Dense { width, values }
            }
            Self::Sparse { lengths, indices, values } => {
                let starts = restore_starts(lengths, &indices)?;
                let values = codec.decode("tree.leaves.values", &values, indices.len())?;
                let entries = indices
                    .into_iter()
                    .zip(values)
                    .map(|(index, value)| LeafEntry { index, value });
                Leaves::Sparse { starts, entries: entries.collect() }
            }
            Self::Members { lengths, indices } => {
                let starts = restore_starts(lengths, &indices)?;
                Leaves::Members { starts, indices, summaries: BTreeMap::new() }
            }
        })
    }
}

/// Returns the distinct features of packed splits, in ascending order.
fn list_split_features(packed_splits: &[u32]) -> Vec<u32> {
    // A direct-mapped cache removes most repetitions before the sort.
    let (mut features, mut recent_features) = (vec![], [u32::MAX; 1024]);
    for feature in packed_splits.iter().map(|packed| packed >> Split::FLAG_BITS) {
        if std::mem::replace(&mut recent_features[feature as usize % 1024], feature) != feature {
            features.push(feature);
        }
    }
    features.sort_unstable();
    features.dedup();
    features
}

/// Converts splits from preorder to the layout of [`Split`], if their leaf flags describe exactly
/// one binary tree. The loops have no branch that depends on the shape of a valid tree.
fn restore_splits(packed_splits: &[u32], thresholds: Vec<f64>) -> Result<Vec<Split>> {
    // The traversal kernels would disagree about which side of a NaN threshold a value is on.
    check_field("tree.thresholds", !thresholds.iter().any(|threshold| threshold.is_nan()))?;
    let leaf_counts =
        count_child_leaves(packed_splits).ok_or_else(|| create_field_error("tree.splits"))?;
    let split_count = packed_splits.len();
    let mut splits = vec![Split::default(); split_count];
    // The first leaf of each split that is a right child. The extra entry takes those of leaves.
    let mut first_leaves = vec![0; split_count + 1];
    let (mut first, mut is_left) = (0, false);
    let fields = packed_splits.iter().zip(thresholds).zip(leaf_counts);
    for (index, ((&packed, threshold), [left_count, right_count])) in fields.enumerate() {
        // A left child directly follows its parent, and has the same first leaf.
        first = select_unpredictable(is_left, first, first_leaves[index]);
        let (split, middle) = (Split { threshold, packed, left: 0 }, first + left_count);
        split.insert_into(&mut splits, [first, middle, middle + right_count], is_left);
        let right_index = index + left_count as usize;
        first_leaves[select_unpredictable(right_count > 1, right_index, split_count)] = middle;
        is_left = left_count > 1;
    }
    Ok(splits)
}

/// Returns the number of leaves below each child of each split, or `None` unless the splits are
/// exactly one tree in preorder.
fn count_child_leaves(packed_splits: &[u32]) -> Option<Vec<[u32; 2]>> {
    let mut leaf_counts = vec![[0; 2]; packed_splits.len()];
    // In reverse preorder, entries 1 to `top` are the leaf counts of the subtrees without a parent.
    let (mut stack, mut top) = (vec![0; packed_splits.len() + 1], 0_usize);
    for (counts, packed) in leaf_counts.iter_mut().zip(packed_splits).rev() {
        for (count, leaf_flag) in counts.iter_mut().zip([Split::LEFT_IS_LEAF, Split::RIGHT_IS_LEAF])
        {
            let is_leaf = packed & leaf_flag != 0;
            *count = select_unpredictable(is_leaf, 1, stack[top]);
            top = top.checked_sub(usize::from(!is_leaf))?;
        }
        top += 1;
        stack[top] = counts[0] + counts[1];
    }
    (top <= 1).then_some(leaf_counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn incomplete_trees_and_nan_thresholds_are_rejected() {
        let stump = Split::LEFT_IS_LEAF | Split::RIGHT_IS_LEAF;
        assert!(restore_splits(&[stump], vec![f64::INFINITY]).is_ok());
        assert!(restore_splits(&[stump], vec![f64::NAN]).is_err());
        assert!(restore_splits(&[Split::LEFT_IS_LEAF], vec![0.0]).is_err());
        assert!(restore_splits(&[stump, stump], vec![0.0, 1.0]).is_err());
    }
}
