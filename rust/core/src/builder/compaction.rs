//! Compact copies of a subtree's training data.
//!
//! Below the top of a large tree, each row of a node is in a different cache line and memory page
//! of the table. So the ranks, targets and weights of such a node are copied once, with its rows
//! renumbered from 0. Their order is kept, so the subtree is the same.

use std::ops::Range;

use crate::criterion::TreeWeights;
use crate::data::select_rows;
use crate::params::TreeParams;
use crate::splitter::TreeContext;

/// A table with fewer rows stays in the cache.
const MIN_TABLE_ROWS: usize = 1 << 15;
/// A node is compacted once the table has this many times its rows.
const MIN_SPARSITY: usize = 32;
/// Copying a longer row costs more than reading its sampled features in place.
const MAX_ROW_BYTES: usize = 256;
/// A smaller subtree would not repay the allocations.
const MIN_NODE_ROWS: usize = 256;

/// Returns the row counts of the nodes that should be compacted. The range may be empty.
pub(super) fn get_compacted_sizes(tree: &TreeContext, params: &TreeParams) -> Range<usize> {
    let table_rows = tree.weights.values.len();
    let is_compactable = table_rows >= MIN_TABLE_ROWS
        && tree.dense_ranks.is_some_and(|ranks| ranks.row_bytes() <= MAX_ROW_BYTES)
        && !params.is_constrained()
        && params.max_leaf_nodes.is_none();
    MIN_NODE_ROWS..if is_compactable { table_rows / MIN_SPARSITY } else { 0 }
}

/// Calls `use_copy` with a copy of `tree` whose row `i` is `rows[i]`.
pub(super) fn with_compact_copy<R>(
    tree: &TreeContext,
    rows: &[u32],
    use_copy: impl FnOnce(&TreeContext) -> R,
) -> R {
    let weights = select_rows(tree.weights.values, rows);
    let ranks = tree.dense_ranks.map(|ranks| ranks.select_rows(rows));
    let weights = TreeWeights { values: &weights, ..tree.weights };
    use_copy(&TreeContext { weights, dense_ranks: ranks.as_ref(), ..*tree })
}
