//! The interface that the batch traversal kernels have in common.

use std::ops::Range;

use fearless_simd::Level;

use crate::data::Table;
use crate::model::{LeafAssignments, Tree, TreeEnsemble};
use crate::sampling::OobMask;

/// One thread's state for routing batches of a table's rows through the trees of an ensemble.
pub(crate) trait Kernel {
    /// Starts a batch with these rows of the table.
    fn load(&mut self, range: Range<usize>);

    /// Emits the leaves that the batch reaches in one tree, in an unspecified order. After each
    /// `load`, the trees must be requested in order, starting at 0.
    fn traverse(&mut self, tree_index: usize, emit: &mut dyn FnMut(&LeafAssignments));
}

/// What a kernel traverses.
#[derive(Clone, Copy)]
pub(crate) struct KernelInput<'a> {
    pub table: &'a Table<'a>,
    pub ensemble: &'a TreeEnsemble,
    pub selection: RowSelection<'a>,
    pub simd_level: Level,
}

impl KernelInput<'_> {
    /// Applies a split of `tree` to a row's exact value, where its key is inexact.
    #[cold]
    pub(super) fn sends_right(&self, tree: &Tree, split_index: usize, row: usize) -> bool {
        let (split, features) = (tree.splits.get(split_index), &self.ensemble.categorical_features);
        let value = self.table.column(split.feature()).value(row);
        split.sends_right(features.encode_value(&tree.category_order, split.feature(), value))
    }
}

/// The rows that traverse each tree.
#[derive(Clone, Copy)]
pub(crate) enum RowSelection<'a> {
    All,
    /// The mask of each tree, or of each fold in a boosted model.
    OutOfBag(&'a [OobMask]),
}

impl RowSelection<'_> {
    pub fn has_all_rows(self) -> bool {
        matches!(self, Self::All)
    }

    /// Appends a tree's rows in `range` to `out`. They are numbered from `first` on.
    #[inline]
    pub fn append_rows(
        self,
        tree_index: usize,
        range: Range<usize>,
        first: u32,
        out: &mut Vec<u32>,
    ) {
        match self {
            Self::All => out.extend(first..first + range.len() as u32),
            Self::OutOfBag(masks) => {
                out.extend(
                    masks[tree_index % masks.len()].iter_range(range).map(|row| first + row as u32),
                );
            }
        }
    }
}
