//! Numbering the leaves and splits of a finished tree, without traversing it.
//!
//! The builder partitions one array of rows in place, so every node is a contiguous range of that
//! array and the leaves cover it from left to right. A leaf starts at index 0 and wherever a right
//! child starts. Those indices are marked in a bit vector, and the number of the leaf that starts
//! at an index is the count of marks before it: a rank query, answered by a prefix count per 64-bit
//! word and one population count.
//!
//! Three such queries give the range of leaves below a split and the first leaf of its right child.
//! These determine the split's number, as [`Split`] describes: a left child takes the number of its
//! last leaf, and a right child or the root that of its first. The result therefore does not depend
//! on the order in which the nodes were expanded.

use std::collections::BTreeMap;

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::expand_queue::ExpandEntry;
use super::topology::TreeTopology;
use crate::data::LeafRows;
use crate::model::{CategoryOrder, Split};
use crate::splitter::{SplitRecord, TrainingFeatures};
use crate::util::PREFETCH_DISTANCE;

/// Fewer thresholds would not repay the cost of a task.
const MIN_TASK_SPLITS: usize = 4096;

/// Builds a tree from the `entries` of its internal nodes, in any order, and its partitioned
/// `rows`.
///
/// It is compiled for each instruction set so that it can use the population count instruction.
#[simd]
#[inline(never)]
pub(super) fn assemble_topology<S: Simd>(
    simd: S,
    features: &TrainingFeatures,
    entries: &[ExpandEntry],
    rows: Vec<u32>,
    category_order: CategoryOrder,
    is_parallel: bool,
) -> TreeTopology {
    // The end of the array is marked too, as the end of the last leaf.
    let mut leaf_start_bits = vec![0u64; rows.len() / 64 + 1];
    for index in entries.iter().map(ExpandEntry::right_start).chain([0, rows.len() as u32]) {
        leaf_start_bits[index as usize / 64] |= 1 << (index % 64);
    }
    let (mut leaf_starts, mut prefix_counts) = (Vec::with_capacity(entries.len() + 2), vec![]);
    for (mut bits, word_start) in leaf_start_bits.iter().copied().zip((0..).step_by(64)) {
        prefix_counts.push(leaf_starts.len() as u32);
        while bits != 0 {
            leaf_starts.push(word_start + bits.trailing_zeros());
            bits &= bits - 1;
        }
    }
    // A tree with no rows still has one leaf.
    leaf_starts.resize(leaf_starts.len().max(2), 0);
    let count_leaves_before = |index: u32| {
        prefix_counts[index as usize / 64]
            + (leaf_start_bits[index as usize / 64] & ((1 << (index % 64)) - 1)).count_ones()
    };

    let mut splits = vec![Split::default(); entries.len()];
    let mut gains = vec![0.0; splits.len()];
    let mut float32_ties = BTreeMap::new();
    let resolve_threshold = {
        #[inline(always)]
        |index: usize| {
            if let Some(later_entry) = entries.get(index + PREFETCH_DISTANCE) {
                features.prefetch_threshold(&later_entry.split);
            }
            let entry = &entries[index];
            features.resolve_threshold(&entry.split, || {
                let node_rows = &rows[entry.start as usize..entry.end as usize];
                node_rows.split_at(entry.split.left_row_count as usize).into()
            })
        }
    };
    // Thresholds are resolved in a separate, short loop so that its cache misses overlap.
    let indices = 0..entries.len();
    let thresholds: Vec<_> = if is_parallel {
        indices.into_par_iter().with_min_len(MIN_TASK_SPLITS).map(resolve_threshold).collect()
    } else {
        indices.map(resolve_threshold).collect()
    };
    for (entry, (threshold, is_float32_tie)) in entries.iter().zip(thresholds) {
        if is_float32_tie {
            *float32_ties.entry(entry.split.feature).or_default() += 1;
        }
        let leaves = [
            count_leaves_before(entry.start),
            count_leaves_before(entry.right_start()),
            count_leaves_before(entry.end),
        ];
        let SplitRecord { feature, missing_right, gain, .. } = entry.split;
        let split = Split::new(feature, threshold, missing_right);
        gains[split.insert_into(&mut splits, leaves, entry.is_left)] = gain;
    }
    TreeTopology {
        splits,
        category_order,
        gains,
        leaf_rows: LeafRows { rows, starts: leaf_starts },
        float32_ties: float32_ties.into_iter().collect(),
    }
}
