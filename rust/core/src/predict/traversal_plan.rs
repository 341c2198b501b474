//! Choosing the traversal kernel and the batch size of a query. Neither affects the results.

use fearless_simd::Level;

use super::query::{Query, QueryMode};
use crate::data::{Column, SparseRows, Table};
use crate::model::{Key, TreeEnsemble};
use crate::traversal::{
    Grid, GridTraversal, InterleavedTraversal, Kernel, KernelInput, LockstepTraversal, RowRouter,
    RowSelection, SparseTraversal, estimate_buffer_bytes,
};
use crate::util::ExecutionContext;

/// The number of feature values or partial sums that fit in a core's private cache.
const CACHED_VALUES: usize = 1 << 16;
/// The maximum number of feature values or partial sums that one thread holds.
const MAX_BUFFERED_VALUES: usize = 1 << 23;
/// Smaller batches do not amortise the fixed cost of traversing a tree.
const MIN_BATCH_ROWS: usize = 128;
/// [`InterleavedTraversal`] has a cursor for each row, and they should stay in cache.
const MAX_INTERLEAVED_BATCH_ROWS: usize = 1 << 10;
/// [`SparseTraversal`] copies no zeros, so its batches can be larger.
const MAX_SPARSE_BATCH_ROWS: usize = 1 << 14;
/// A read in place misses the cache, and takes about as long as copying this many values.
const COPIES_PER_READ: usize = 24;

// The costs of `LockstepTraversal`, in units of the time to compile one leaf with narrow keys.
const LOCKSTEP_TREE_COST: usize = 300;
const WIDE_LEAF_COST: usize = 3;
/// The time that a step saves, relative to [`InterleavedTraversal`].
const LOCKSTEP_STEP_SAVING: usize = 6;

#[derive(Clone, Copy)]
enum KernelKind<'a> {
    Lockstep,
    Interleaved,
    Sparse(&'a SparseRows<'a>),
    Grid(Grid<'a>),
}

pub(super) struct TraversalPlan<'a> {
    pub batch_rows: usize,
    kind: KernelKind<'a>,
    ensemble: &'a TreeEnsemble,
    table: &'a Table<'a>,
    /// The table's columns if the kernel reads them, or else empty.
    columns: Vec<Column<'a>>,
    has_narrow_keys: bool,
    simd_level: Level,
}

/// Whether every tree supports narrow keys, and those decide nearly all splits.
fn prefers_narrow_keys(ensemble: &TreeEnsemble) -> bool {
    let counts = ensemble.trees.iter().try_fold((0, 0), |(wide_count, count), tree| {
        Some((wide_count + tree.splits.count_wide_thresholds()?, count + tree.splits.len()))
    });
    counts.is_some_and(|(wide_count, count)| wide_count <= count / 32)
}

impl<'a> TraversalPlan<'a> {
    /// `leaf_width` is the number of sums that the caller keeps for each result.
    pub fn new(
        ensemble: &'a TreeEnsemble,
        query: Query<'a>,
        leaf_width: usize,
        max_batch_rows: usize,
        context: &ExecutionContext,
    ) -> Self {
        let (table, thread_count) = (query.table, context.thread_count());
        let (row_count, column_count) = (table.row_count(), table.column_count());
        // The batch count is a multiple of the thread count, to balance the load.
        let balance_batches = |preferred_rows: usize| {
            let max_rows = preferred_rows.min(max_batch_rows).max(1);
            let batch_count = row_count.div_ceil(max_rows * thread_count).max(1) * thread_count;
            row_count.div_ceil(batch_count).max(1)
        };
        // A batch should fit in cache. But each batch reads all trees from memory again, so large
        // trees need larger batches.
        let leaf_count = ensemble.trees[0].leaf_count();
        let min_rows = MIN_BATCH_ROWS.max(leaf_count / 2);
        let fit_batches = |values_per_row: usize, min_rows: usize| {
            let rows = (CACHED_VALUES / values_per_row).max(min_rows);
            balance_batches(rows.min(MAX_BUFFERED_VALUES / values_per_row))
        };
        let depth = leaf_count.bit_width() as usize + 1;
        // If the trees read few of a row's values, reading them in place is cheaper than a copy.
        let is_wide = column_count > COPIES_PER_READ * ensemble.trees.len() * depth;
        let has_narrow_keys = prefers_narrow_keys(ensemble);
        let (kind, batch_rows) = match (query.mode, table.as_sparse()) {
            (QueryMode::Grid(grid), _) => {
                let sums_per_row = query.point_count() * leaf_width.min(64);
                (KernelKind::Grid(grid), fit_batches(sums_per_row, 3 * min_rows))
            }
            (_, Some(matrix)) if SparseTraversal::is_suitable(matrix) => {
                let max_rows = MAX_BUFFERED_VALUES / leaf_width.min(1 << 12);
                (KernelKind::Sparse(matrix), balance_batches(MAX_SPARSE_BATCH_ROWS.min(max_rows)))
            }
            _ if is_wide => (KernelKind::Interleaved, balance_batches(MIN_BATCH_ROWS)),
            _ => {
                // A sum takes as much space as two narrow keys.
                let batch_rows = fit_batches(column_count + 2 * leaf_width.min(16), min_rows);
                // About a third of the rows are out of bag.
                let step_count = batch_rows * depth / if query.is_out_of_bag() { 3 } else { 1 };
                let leaf_cost = if has_narrow_keys { 1 } else { WIDE_LEAF_COST };
                if LOCKSTEP_STEP_SAVING * step_count > leaf_cost * leaf_count + LOCKSTEP_TREE_COST {
                    (KernelKind::Lockstep, batch_rows)
                } else {
                    let max_rows =
                        MAX_INTERLEAVED_BATCH_ROWS.min(MAX_BUFFERED_VALUES / 8 / column_count);
                    (KernelKind::Interleaved, balance_batches(max_rows))
                }
            }
        };
        let reads_columns = match kind {
            KernelKind::Grid(_) | KernelKind::Lockstep => true,
            KernelKind::Interleaved => is_wide || table.as_sparse().is_some(),
            KernelKind::Sparse(_) => false,
        };
        Self {
            batch_rows,
            kind,
            ensemble,
            table,
            columns: if reads_columns { table.columns() } else { vec![] },
            has_narrow_keys,
            simd_level: context.simd_level,
        }
    }

    /// Returns an upper estimate of the memory that one kernel needs.
    pub fn estimate_scratch_bytes(&self) -> usize {
        let key_bytes = if self.has_narrow_keys { 4 } else { 8 };
        let copy_bytes = match self.kind {
            KernelKind::Lockstep => {
                estimate_buffer_bytes(self.table, self.batch_rows, key_bytes)
                    + 32 * self.ensemble.trees[0].leaf_count()
            }
            KernelKind::Interleaved if self.columns.is_empty() => {
                self.batch_rows * self.table.column_count() * (2 * key_bytes + 12)
            }
            KernelKind::Sparse(matrix) => {
                SparseTraversal::estimate_batch_bytes(matrix, self.batch_rows)
            }
            _ => 0,
        };
        copy_bytes + 64 * self.batch_rows
    }

    pub fn create_kernel<'k>(&'k self, selection: RowSelection<'k>) -> Box<dyn Kernel + 'k> {
        if self.has_narrow_keys {
            self.create_keyed_kernel::<u32>(selection)
        } else {
            self.create_keyed_kernel::<u64>(selection)
        }
    }

    fn create_keyed_kernel<'k, K: Key>(&'k self, rows: RowSelection<'k>) -> Box<dyn Kernel + 'k> {
        let Self { table, ensemble, ref columns, simd_level, .. } = *self;
        let input = KernelInput { table, ensemble, selection: rows, simd_level };
        match self.kind {
            KernelKind::Lockstep => Box::new(LockstepTraversal::<K>::new(input, columns)),
            KernelKind::Interleaved => Box::new(InterleavedTraversal::<K>::new(input, columns)),
            KernelKind::Sparse(matrix) => Box::new(SparseTraversal::new(input, matrix)),
            KernelKind::Grid(grid) => {
                let router =
                    RowRouter::new(self.simd_level, columns, &ensemble.categorical_features);
                Box::new(GridTraversal::new(grid, ensemble, router))
            }
        }
    }
}
