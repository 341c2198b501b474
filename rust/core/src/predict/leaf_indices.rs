//! The leaf that each result of a batch reaches in each tree.

use crate::model::LeafAssignments;

/// A matrix of leaf indices, stored by tree and then by result.
pub(crate) struct LeafIndices {
    pub result_count: usize,
    leaves: Vec<u32>,
}

impl LeafIndices {
    /// The entry where a tree is skipped, because the row is in its sample or its leaf is empty.
    pub const SKIPPED: u32 = u32::MAX;

    /// Creates a matrix in which every entry is [`Self::SKIPPED`].
    pub fn new(result_count: usize, tree_count: usize) -> Self {
        Self { result_count, leaves: vec![Self::SKIPPED; result_count * tree_count] }
    }

    #[inline]
    pub fn record(&mut self, tree_index: usize, assignments: &LeafAssignments) {
        let leaves = &mut self.leaves[tree_index * self.result_count..][..self.result_count];
        assignments.for_each(|row, leaf| leaves[row] = leaf as u32);
    }

    /// For each tree, yields the leaf of each result.
    pub fn iter_trees(&self) -> impl Iterator<Item = &[u32]> + Clone {
        self.leaves.chunks_exact(self.result_count)
    }

    pub fn select_result(&self, result: usize) -> Self {
        Self { result_count: 1, leaves: self.iter_trees().map(|leaves| leaves[result]).collect() }
    }
}
