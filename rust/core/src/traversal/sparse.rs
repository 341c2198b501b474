//! Sparsity-aware traversal, for tables in which almost every value is zero.
//!
//! At a split, all rows without an entry in the split's column go the same way. Only the rows that
//! *diverge* from them need to move, so the cost of a split depends on the number of stored entries
//! instead of the number of rows.
//!
//! The batch is transposed to compressed sparse column form. The rows of each node are a contiguous
//! range of `order`, and `positions` is its inverse permutation, so testing whether an entry's row
//! is in a node takes constant time. A long column also has a rank-select bit vector of its rows,
//! so finding a row's entry takes constant time too. A split scans whichever is shorter: the
//! column's entries or the node's rows.
//!
//! Most columns are not in the cache. Nodes are visited breadth-first, so that their columns can be
//! prefetched while they wait in the queue.

use std::collections::VecDeque;
use std::ops::Range;

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use super::kernel::{Kernel, KernelInput};
use crate::data::SparseRows;
use crate::model::{LeafAssignments, NodeRef, Split, Tree};
use crate::util::{ensure_len, prefetch};

/// A shorter column is always scanned.
const MIN_INDEXED_ENTRIES: usize = 16;
/// The limit on the size of a column's bit vector, in words for each entry.
const MAX_WORDS_PER_ENTRY: usize = 4;
/// The index in the queue of the node whose entries are prefetched.
const QUEUE_LOOKAHEAD: usize = 1;

/// A word of a column's bit vector.
#[derive(Clone, Copy, Default)]
struct RowWord {
    /// A bit for each of 32 rows, which is set if the row has an entry.
    bits: u32,
    /// The number of the column's entries in earlier rows.
    preceding_count: u32,
}

struct SparseColumn {
    entries: Range<usize>,
    /// The index of the column's bit vector in `row_words`, if it is long enough to have one.
    first_word: usize,
    /// The smallest stored value, or −∞ if any is NaN.
    min_value: f64,
}

/// One thread's traversal state, for one batch of rows at a time.
pub(crate) struct SparseTraversal<'a> {
    input: KernelInput<'a>,
    matrix: &'a SparseRows<'a>,
    range: Range<usize>,
    batch: SparseBatch,
}

#[derive(Default)]
struct SparseBatch {
    /// For each feature, its index in `columns`. It is empty if every feature has its own column.
    column_indices: Vec<u32>,
    columns: Vec<SparseColumn>,
    /// The batch's entries by column, as [`SparseRows::transpose`] returns them.
    entry_rows: Vec<u32>,
    entry_values: Vec<f64>,
    row_words: Vec<RowWord>,
    min_indexed_entries: usize,
    /// The rows being traversed, ordered so that those of each node are contiguous.
    order: Vec<u32>,
    /// The index of each row in `order`, or `u32::MAX` if it is not being traversed.
    positions: Vec<u32>,
    /// The (row, index in the column) pairs of the current node's entries.
    node_entries: Vec<(u32, u32)>,
    /// The leaf of each row of `order`.
    leaves: Vec<u32>,
}

impl<'a> SparseTraversal<'a> {
    /// Whether less than 1% of the entries are stored.
    pub fn is_suitable(matrix: &SparseRows) -> bool {
        let (rows, columns) = matrix.shape();
        100 * matrix.entry_count() < rows.saturating_mul(columns)
    }

    /// Returns the approximate memory that a batch of `batch_rows` rows takes.
    pub fn estimate_batch_bytes(matrix: &SparseRows, batch_rows: usize) -> usize {
        const ENTRY_BYTES: usize = 12 + MAX_WORDS_PER_ENTRY * size_of::<RowWord>();
        const COLUMN_BYTES: usize = 16 + size_of::<SparseColumn>();
        let (row_count, column_count) = matrix.shape();
        let entry_count = matrix.entry_count().div_ceil(row_count.max(1)) * batch_rows;
        ENTRY_BYTES * entry_count + COLUMN_BYTES * entry_count.min(column_count) + 4 * column_count
    }

    /// `matrix` is the table of `input`.
    pub fn new(input: KernelInput<'a>, matrix: &'a SparseRows<'a>) -> Self {
        Self { input, matrix, range: 0..0, batch: SparseBatch::default() }
    }
}

impl Kernel for SparseTraversal<'_> {
    fn load(&mut self, range: Range<usize>) {
        let (batch, word_count) = (&mut self.batch, range.len().div_ceil(32));
        let column_starts = batch.transpose_rows(self.matrix, range.clone());
        batch.min_indexed_entries = MIN_INDEXED_ENTRIES.max(word_count / MAX_WORDS_PER_ENTRY);
        batch.row_words.clear();
        batch.columns.clear();
        batch.columns.reserve_exact(column_starts.len() - 1);
        for &[start, end] in column_starts.array_windows() {
            let first_word = batch.row_words.len();
            let min_value =
                batch.entry_values[start..end].iter().fold(f64::INFINITY, |min, value| {
                    // `max` maps NaN to −∞.
                    let value = value.max(f64::NEG_INFINITY);
                    if value < min { value } else { min }
                });
            batch.columns.push(SparseColumn { entries: start..end, first_word, min_value });
            if end - start < batch.min_indexed_entries {
                continue;
            }
            batch.row_words.resize(first_word + word_count, RowWord::default());
            let words = &mut batch.row_words[first_word..];
            // A count is read only if its word has an entry, and the first entry is written last.
            for (index, &row) in batch.entry_rows[start..end].iter().enumerate().rev() {
                let word = &mut words[row as usize / 32];
                *word =
                    RowWord { bits: word.bits | 1 << (row % 32), preceding_count: index as u32 };
            }
        }
        batch.positions.resize(range.len(), 0);
        self.range = range;
    }

    fn traverse(&mut self, tree_index: usize, emit: &mut dyn FnMut(&LeafAssignments)) {
        let (KernelInput { ensemble, selection, simd_level, .. }, batch) =
            (self.input, &mut self.batch);
        batch.order.clear();
        selection.append_rows(tree_index, self.range.clone(), 0, &mut batch.order);
        batch.positions.fill(u32::MAX);
        for (&row, position) in batch.order.iter().zip(0..) {
            batch.positions[row as usize] = position;
        }
        dispatch!(simd_level, simd => batch.find_leaves(simd, &ensemble.trees[tree_index]));
        let (rows, leaves) = (&batch.order, &batch.leaves[..batch.order.len()]);
        emit(&LeafAssignments::PerRow { rows, leaves });
    }
}

impl SparseBatch {
    /// Writes the entries of the rows in `range`, and returns the start of each column.
    ///
    /// If there are more features than entries, as with hashed text, the features that have none share
    /// column 0. Most pages of `column_indices` are then never written.
    fn transpose_rows(&mut self, matrix: &SparseRows, range: Range<usize>) -> Vec<usize> {
        let (features, feature_count) = (matrix.get_entry_columns(range.clone()), matrix.shape().1);
        let is_renumbered = features.len() < feature_count;
        self.column_indices = vec![0; if is_renumbered { feature_count } else { 0 }];
        let mut column_count = if is_renumbered { 1 } else { feature_count };
        for &feature in if is_renumbered { features } else { &[] } {
            let index = &mut self.column_indices[feature as usize];
            if *index == 0 {
                (*index, column_count) = (column_count as u32, column_count + 1);
            }
        }
        let starts;
        (starts, self.entry_rows, self.entry_values) =
            matrix.transpose(range, (column_count, |feature| self.get_column_index(feature)));
        starts
    }

    #[inline(always)]
    fn get_column_index(&self, feature: usize) -> usize {
        self.column_indices.get(feature).map_or(feature, |&index| index as usize)
    }

    /// It is compiled for each instruction set so that it can use the population count instruction.
    #[simd]
    fn find_leaves<S: Simd>(&mut self, simd: S, tree: &Tree) {
        ensure_len(&mut self.leaves, self.order.len());
        ensure_len(&mut self.node_entries, self.order.len() + 1);
        let mut queue = VecDeque::new();
        self.enqueue_node(tree, tree.root(), 0..self.order.len(), &mut queue);
        while let Some((split, column, Range { start, end })) = queue.pop_front() {
            if let Some(&(_, later_column, _)) = queue.get(QUEUE_LOOKAHEAD) {
                let entry = self.columns[later_column].entries.start;
                prefetch(self.entry_rows.as_ptr().wrapping_add(entry).addr());
                prefetch(self.entry_values.as_ptr().wrapping_add(entry).addr());
            }
            let zeros_go_right = split.sends_right(0.0);
            let middle = self.partition_rows((split, column), zeros_go_right, start..end);
            self.enqueue_node(tree, split.child(zeros_go_right), start..middle, &mut queue);
            self.enqueue_node(tree, split.child(!zeros_go_right), middle..end, &mut queue);
        }
    }

    /// Adds `node` to `queue` if it is a split, and otherwise assigns it to the rows at `node_range`.
    #[inline(always)]
    fn enqueue_node(
        &mut self,
        tree: &Tree,
        node: NodeRef,
        node_range: Range<usize>,
        queue: &mut VecDeque<(Split, usize, Range<usize>)>,
    ) {
        match node {
            NodeRef::Leaf(leaf) => self.leaves[node_range].fill(leaf as u32),
            NodeRef::Split(_) if node_range.is_empty() => (),
            NodeRef::Split(index) => {
                let split = tree.splits.get(index);
                let column = self.get_column_index(split.feature());
                prefetch(self.columns.as_ptr().wrapping_add(column).addr());
                queue.push_back((split, column, node_range));
            }
        }
    }

    /// Moves the rows that diverge from the zeros to the end of `node_range`, and returns their
    /// start.
    #[inline(always)]
    fn partition_rows(
        &mut self,
        (split, column): (Split, usize),
        zeros_go_right: bool,
        node_range: Range<usize>,
    ) -> usize {
        let SparseColumn { entries, first_word, min_value } = &self.columns[column];
        let (entry_rows, values) =
            (&self.entry_rows[entries.clone()], &self.entry_values[entries.clone()]);
        let (order, positions) = (&mut self.order[..], &mut self.positions[..]);
        // Every entry is written, and the count advances only if it passes, to avoid a branch.
        let (node_entries, mut count) = (&mut self.node_entries[..], 0);
        if entry_rows.len() < node_range.len().max(self.min_indexed_entries) {
            for (index, &row) in entry_rows.iter().enumerate() {
                let position = (positions[row as usize] as usize).wrapping_sub(node_range.start);
                node_entries[count] = (row, index as u32);
                count += usize::from(position < node_range.end - node_range.start);
            }
        } else {
            let words = &self.row_words[*first_word..];
            for &row in &order[node_range.clone()] {
                let RowWord { bits, preceding_count } = words[row as usize / 32];
                // This keeps the bits up to the row's, which becomes the highest.
                let bits = bits << (31 - row % 32);
                node_entries[count] = (row, (preceding_count + bits.count_ones()).wrapping_sub(1));
                count += (bits >> 31) as usize;
            }
        }
        // A split that separates zeros from positive values needs no values, which are not in
        // cache.
        if zeros_go_right || *min_value <= split.threshold {
            for index in 0..std::mem::take(&mut count) {
                let node_entry @ (_, entry) = node_entries[index];
                node_entries[count] = node_entry;
                count += usize::from(split.sends_right(values[entry as usize]) != zeros_go_right);
            }
        }
        for (&(row, _), last) in node_entries[..count].iter().zip(node_range.clone().rev()) {
            let (position, other_row) = (positions[row as usize], order[last]);
            (order[position as usize], order[last]) = (other_row, row);
            (positions[other_row as usize], positions[row as usize]) = (position, last as u32);
        }
        node_range.end - count
    }
}
