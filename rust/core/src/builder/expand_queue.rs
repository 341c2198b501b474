//! The queue of nodes that have a split and are waiting to be expanded.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::splitter::SplitRecord;

/// A node whose best split has been found, and whose rows have been partitioned by that split. It
/// becomes an internal node when it is expanded, and stays a leaf if `max_leaf_nodes` prevents
/// that.
#[derive(Clone, Copy, Default)]
pub(super) struct ExpandEntry {
    /// The node's rows are `start..end` of the tree's row array.
    pub start: u32,
    pub end: u32,
    pub depth: u32,
    /// The node's seed, from which those of its children are derived.
    pub seed: u64,
    /// Whether the node is a left child. The root counts as a right child.
    pub is_left: bool,
    pub split: SplitRecord,
}

impl ExpandEntry {
    /// Returns the index in the tree's row array at which the right child starts.
    pub fn right_start(&self) -> u32 {
        self.start + self.split.left_row_count
    }

    /// Moves the node's range by `offset`.
    pub fn shift(self, offset: u32) -> Self {
        Self { start: self.start + offset, end: self.end + offset, ..self }
    }
}

/// The indices of the [`ExpandEntry`]s that have not been expanded yet.
pub(super) enum ExpandQueue {
    /// A stack. It is used without `max_leaf_nodes`, when the order cannot affect the tree.
    DepthFirst(Vec<usize>),
    /// A priority queue by gain, in which the earlier entry wins a tie.
    BestFirst(BinaryHeap<(u64, Reverse<usize>)>),
}

impl ExpandQueue {
    #[inline(always)]
    pub fn push(&mut self, index: usize, gain: f64) {
        match self {
            Self::DepthFirst(stack) => stack.push(index),
            // Positive floats have the same order as their bit patterns.
            Self::BestFirst(heap) => heap.push((gain.to_bits(), Reverse(index))),
        }
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<usize> {
        match self {
            Self::DepthFirst(stack) => stack.pop(),
            Self::BestFirst(heap) => heap.pop().map(|(_, Reverse(index))| index),
        }
    }
}
