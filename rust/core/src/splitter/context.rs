//! The inputs to one node's split search.

use super::monotonic::MonotonicConstraint;
use crate::criterion::TreeWeights;
use crate::data::{PackedRanks, RowRange};
use crate::model::CategoryOrder;
use crate::util::ExecutionContext;

/// The values that the splitter needs and that are constant while one tree is built.
pub(crate) struct TreeContext<'a> {
    pub execution: &'a ExecutionContext,
    pub weights: TreeWeights<'a>,
    /// The ranks, if the table is dense and has them. Like `weights`, they may be a compact copy.
    pub dense_ranks: Option<&'a PackedRanks>,
    pub category_order: &'a CategoryOrder,
    /// The minimum weight of each child.
    pub min_child_weight: f64,
    /// Whether gains must have the precision of `f64`, because they are compared with a limit or
    /// with those of another implementation.
    pub needs_precise_gains: bool,
    /// Whether large subtrees, and the features of large nodes, are separate tasks.
    pub is_parallel: bool,
}

/// The description of one node that the tree builder passes to the splitter.
pub(crate) struct SplitContext<'a> {
    pub tree: &'a TreeContext<'a>,
    /// The node's range in the row array. A child's range lies within its parent's.
    pub range: RowRange,
    /// The minimum number of rows in each child.
    pub min_child_rows: usize,
    pub monotonic: Option<&'a MonotonicConstraint<'a>>,
    /// The number of features to sample.
    pub max_features: usize,
    /// The seed for the node's feature sample and random thresholds.
    pub seed: u64,
}

impl SplitContext<'_> {
    /// Returns whether the node's features are separate tasks. That does not affect the split.
    #[inline(always)]
    pub fn is_parallel(&self) -> bool {
        /// A feature of a smaller node would not repay the cost of a task.
        const MIN_TASK_ROWS: usize = 1 << 13;
        self.tree.is_parallel && self.range.len() >= MIN_TASK_ROWS
    }
}
