//! Dividing a query into batches of rows, and traversing every tree with each batch.

use std::ops::Range;

use ndarray::Array2;

use super::leaf_indices::LeafIndices;
use super::query::Query;
use super::traversal_plan::TraversalPlan;
use crate::model::{LeafAssignments, Tree, TreeEnsemble};
use crate::sampling::{HalfSamples, OobMask};
use crate::traversal::{Kernel, RowSelection};
use crate::util::{ExecutionContext, Result, check_memory};

/// The maximum number of entries in one thread's [`LeafIndices`].
const MAX_RECORDED_LEAVES: usize = 1 << 23;

/// Runs a function on each [`RowBatch`] of a query, in parallel.
pub(crate) struct BatchPredictor<'a> {
    ensemble: &'a TreeEnsemble,
    query: Query<'a>,
    context: &'a ExecutionContext,
    /// The number of sums that the caller keeps for each result.
    leaf_width: usize,
    /// For an out-of-bag query, the mask of each tree, or of each fold in a boosted model.
    oob_masks: Option<Vec<OobMask>>,
    max_batch_rows: usize,
}

impl<'a> BatchPredictor<'a> {
    /// Validates `query`.
    pub fn new(
        ensemble: &'a TreeEnsemble,
        leaf_width: usize,
        query: Query<'a>,
        context: &'a ExecutionContext,
    ) -> Result<Self> {
        query.validate(ensemble, context)?;
        let mut oob_masks = None;
        if query.is_out_of_bag() {
            let sampler = &ensemble.sampler;
            let mask_count = sampler.fold_count.unwrap_or(usize::MAX).min(ensemble.trees.len());
            check_memory("the out-of-bag masks", &[mask_count, query.table.row_count() / 8])?;
            let find_mask =
                |halves: &mut _, tree_index| Ok(sampler.find_oob_rows(tree_index, halves));
            oob_masks = Some(context.map(0..mask_count, HalfSamples::default, find_mask)?);
        }
        let max_batch_rows = usize::MAX;
        Ok(Self { ensemble, query, context, leaf_width, oob_masks, max_batch_rows })
    }

    pub fn with_max_batch_rows(self, row_count: usize) -> Self {
        Self { max_batch_rows: self.max_batch_rows.min(row_count).max(1), ..self }
    }

    /// Keeps batches small enough for their [`LeafIndices`] to be stored.
    pub fn with_leaf_recording(self) -> Self {
        let row_count = MAX_RECORDED_LEAVES / self.ensemble.trees.len() / self.query.point_count();
        self.with_max_batch_rows(row_count)
    }

    /// Returns a matrix with `width` columns and a row for each result. `process_batch` receives
    /// each batch with its rows of the matrix, which are initialised to zero.
    pub fn fill_matrix<T: Clone + Default + Send>(
        &self,
        width: usize,
        process_batch: impl Fn(&mut RowBatch, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Array2<T>> {
        let shape = (self.query.result_count(), width);
        check_memory("the result", &[shape.0, width, size_of::<T>()])?;
        let mut out = vec![T::default(); shape.0 * width];
        let plan = self.create_plan();
        let values_per_batch = plan.batch_rows * self.query.point_count() * width;
        self.run_batches(&plan, out.chunks_mut(values_per_batch), process_batch)?;
        Ok(Array2::from_shape_vec(shape, out).expect("the length matches the shape"))
    }

    /// Returns the result of `process_batch` for each batch, in order.
    pub fn map_batches<R: Send>(
        &self,
        process_batch: impl Fn(&mut RowBatch) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let plan = self.create_plan();
        let batch_count = self.query.table.row_count().div_ceil(plan.batch_rows);
        self.run_batches(&plan, 0..batch_count, |batch, _| process_batch(batch))
    }

    fn create_plan(&self) -> TraversalPlan<'a> {
        let Self { ensemble, query, leaf_width, max_batch_rows, context, .. } = *self;
        TraversalPlan::new(ensemble, query, leaf_width, max_batch_rows, context)
    }

    /// Calls `process_batch` with batch `i` and item `i` of `items`.
    fn run_batches<I: Send, R: Send>(
        &self,
        plan: &TraversalPlan,
        items: impl ExactSizeIterator<Item = I> + Send,
        process_batch: impl Fn(&mut RowBatch, I) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (batch_rows, row_count) = (plan.batch_rows, self.query.table.row_count());
        let thread_count = self.context.thread_count().min(items.len());
        check_memory("the prediction buffers", &[thread_count, plan.estimate_scratch_bytes()])?;
        let selection = self.oob_masks.as_deref().map_or(RowSelection::All, RowSelection::OutOfBag);
        let create_batch =
            || RowBatch { predictor: self, kernel: plan.create_kernel(selection), range: 0..0 };
        self.context.map(items.enumerate(), create_batch, |batch, (index, item)| {
            batch.range = index * batch_rows..row_count.min((index + 1) * batch_rows);
            process_batch(batch, item)
        })
    }
}

/// Consecutive rows of a query. Result indices start at 0 in each batch.
pub(crate) struct RowBatch<'a> {
    predictor: &'a BatchPredictor<'a>,
    kernel: Box<dyn Kernel + 'a>,
    /// The batch's rows in the query's table.
    pub range: Range<usize>,
}

impl RowBatch<'_> {
    pub fn result_count(&self) -> usize {
        self.range.len() * self.predictor.query.point_count()
    }

    /// Traverses the trees in order, calling `emit(tree_index, tree, assignments)` until each
    /// result has been assigned its leaf. Returns the number of trees that predict each result.
    ///
    /// A tree is skipped for the rows of its sample in an out-of-bag query, and for the rows that
    /// reach an empty leaf.
    pub fn traverse_trees(
        &mut self,
        mut emit: impl FnMut(usize, &Tree, &LeafAssignments),
    ) -> Result<Vec<u32>> {
        let BatchPredictor { ensemble, context, oob_masks, .. } = self.predictor;
        let may_skip_trees = oob_masks.is_some() || ensemble.sampler.keeps_empty_leaves();
        let initial_count = if may_skip_trees { 0 } else { ensemble.trees.len() as u32 };
        let mut tree_counts = vec![initial_count; self.result_count()];
        self.kernel.load(self.range.clone());
        for (index, tree) in ensemble.trees.iter().enumerate() {
            context.check_cancelled()?;
            self.kernel.traverse(index, &mut |assignments| {
                if !ensemble.sampler.keeps_empty_leaves() {
                    if may_skip_trees {
                        assignments.for_each(|row, _| tree_counts[row] += 1);
                    }
                    return emit(index, tree, assignments);
                }
                assignments.for_each(|row, leaf| {
                    if tree.leaf_weights.get(leaf) > 0.0 {
                        emit(index, tree, &LeafAssignments::SameLeaf { rows: &[row as u32], leaf });
                        tree_counts[row] += 1;
                    }
                });
            });
        }
        Ok(tree_counts)
    }

    /// Returns the leaf of each result in each tree. See [`BatchPredictor::with_leaf_recording`].
    pub fn find_leaves(&mut self) -> Result<LeafIndices> {
        let mut leaves = LeafIndices::new(self.result_count(), self.predictor.ensemble.trees.len());
        self.traverse_trees(|tree_index, _, assignments| leaves.record(tree_index, assignments))?;
        Ok(leaves)
    }

    /// Writes the mean leaf vector of each result to `out`, which must be zero, and records the
    /// leaves in `leaf_indices` if that is provided. A result that no tree predicts gets NaN.
    pub fn average_leaves(
        &mut self,
        out: &mut [f64],
        mut leaf_indices: Option<&mut LeafIndices>,
    ) -> Result<()> {
        let width = self.predictor.leaf_width;
        let tree_counts = self.traverse_trees(|tree_index, tree, assignments| {
            tree.leaves.accumulate(out, width, assignments);
            if let Some(leaf_indices) = &mut leaf_indices {
                leaf_indices.record(tree_index, assignments);
            }
        })?;
        for (sums, tree_count) in out.chunks_mut(width).zip(tree_counts) {
            sums.iter_mut().for_each(|sum| *sum /= f64::from(tree_count));
        }
        Ok(())
    }
}
