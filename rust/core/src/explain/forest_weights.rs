//! Forest weights and proximities: sparse matrices that relate the rows which reach the same
//! leaves.

use crate::data::{LeafRows, Table};
use crate::model::{LeafEntry, Leaves, Tree, TreeEnsemble};
use crate::predict::{BatchPredictor, Forest, ForestWeightAccumulator, Query, TreeModel};
use crate::traversal::RowRouter;
use crate::util::{ExecutionContext, Result, check_memory};

/// The size of a result is extrapolated from this many rows of a batch, for the memory check.
const SIZE_SAMPLE_ROWS: usize = 16;

/// A matrix in compressed sparse row form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SparseMatrix {
    /// Row `i` has the entries `starts[i]..starts[i + 1]`.
    pub starts: Vec<usize>,
    /// The column of each entry, ascending within each row.
    pub columns: Vec<u32>,
    /// The value of each entry.
    pub values: Vec<f64>,
}

/// Returns the weight of each training row in the prediction of each result, including the row's
/// sample weight. The forest's mean, quantile or θ is that of the training rows under these
/// weights.
pub fn compute_forest_weights<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    training_table: &Table,
    context: &ExecutionContext,
) -> Result<SparseMatrix> {
    let (ensemble, averages_leaves) = (&forest.ensemble, forest.averages_leaves());
    ensemble.check_training_rows(training_table, context)?;
    let tree_leaves =
        build_row_leaves(ensemble, training_table, context, |router, index, tree| {
            let sample = ensemble.sampler.draw_sample(index);
            let leaf_rows =
                router.group_by_leaf(tree, sample.list_estimation_rows(context.simd_level));
            let mut values = Vec::with_capacity(leaf_rows.rows.len());
            for (leaf, rows) in leaf_rows.iter().enumerate() {
                // The divisor must be the one that the leaf estimator uses.
                let divisor = if averages_leaves {
                    tree.leaf_weights.get(leaf)
                } else {
                    rows.iter().map(|&row| f64::from(sample.draw_count(row))).sum()
                };
                values.extend(rows.iter().map(|&row| sample.weights[row as usize] / divisor));
            }
            (leaf_rows, values)
        })?;
    let sum_entries = |entries: &[(u32, f64)]| entries.iter().map(|&(_, value)| value).sum();
    let width = training_table.row_count();
    sum_row_leaves(ensemble, &tree_leaves, width, query.into(), context, sum_entries)
}

/// Returns the fraction of the trees in which each row of `table` is in the same leaf as each row
/// of `other_table`.
pub fn compute_proximities(
    model: &dyn TreeModel,
    table: &Table,
    other_table: &Table,
    context: &ExecutionContext,
) -> Result<SparseMatrix> {
    let (ensemble, width) = (model.ensemble(), other_table.row_count());
    Query::from(other_table).validate(ensemble, context)?;
    let tree_leaves = build_row_leaves(ensemble, other_table, context, |router, _, tree| {
        (router.group_by_leaf(tree, (0..width as u32).collect()), vec![1.0; width])
    })?;
    sum_row_leaves(ensemble, &tree_leaves, width, table.into(), context, |_| {
        tree_leaves.len() as f64
    })
}

/// For each tree, builds sparse leaves that are indexed by the rows of `table`.
/// `assign_rows(router, tree_index, tree)` returns the rows of each leaf, and a value for each row.
fn build_row_leaves(
    ensemble: &TreeEnsemble,
    table: &Table,
    context: &ExecutionContext,
    assign_rows: impl Fn(&mut RowRouter, usize, &Tree) -> (LeafRows, Vec<f64>) + Sync,
) -> Result<Vec<Leaves>> {
    check_memory(
        "the rows of each leaf",
        &[ensemble.trees.len(), table.row_count(), size_of::<LeafEntry>()],
    )?;
    let columns = table.columns();
    let create_router =
        || RowRouter::new(context.simd_level, &columns, &ensemble.categorical_features);
    context.map(ensemble.trees.iter().enumerate(), create_router, |router, (tree_index, tree)| {
        let (LeafRows { rows, starts }, values) = assign_rows(router, tree_index, tree);
        let entries = rows.into_iter().zip(values).map(|(index, value)| LeafEntry { index, value });
        Ok(Leaves::Sparse { starts, entries: entries.collect() })
    })
}

/// For each result, sums the vectors of length `width` that it reaches in `tree_leaves`, and
/// divides the sum by `compute_divisor(sum)`.
fn sum_row_leaves(
    ensemble: &TreeEnsemble,
    tree_leaves: &[Leaves],
    width: usize,
    query: Query,
    context: &ExecutionContext,
    compute_divisor: impl Fn(&[(u32, f64)]) -> f64 + Sync,
) -> Result<SparseMatrix> {
    let predictor = BatchPredictor::new(ensemble, 1, query, context)?.with_leaf_recording();
    // The `starts` of a block omit the leading 0.
    let blocks = predictor.map_batches(|batch| {
        let leaf_indices = batch.find_leaves()?;
        let (mut accumulator, mut block) =
            (ForestWeightAccumulator::new(width), SparseMatrix::default());
        for row in 0..leaf_indices.result_count {
            context.check_cancelled()?;
            let entries =
                accumulator.sum_leaves(tree_leaves.iter(), &leaf_indices, row, |_, _| false);
            let divisor = compute_divisor(entries);
            block.columns.extend(entries.iter().map(|&(column, _)| column));
            block.values.extend(entries.iter().map(|&(_, value)| value / divisor));
            block.starts.push(block.values.len());
            if row + 1 == SIZE_SAMPLE_ROWS.min(leaf_indices.result_count) {
                // An entry takes 12 bytes, and is copied once when the blocks are concatenated.
                let entries_per_row = block.values.len() / (row + 1);
                check_memory("the result", &[query.result_count(), entries_per_row, 2 * 12])?;
            }
        }
        Ok(block)
    })?;
    let mut matrix = SparseMatrix { starts: vec![0], ..SparseMatrix::default() };
    for block in blocks {
        matrix.starts.extend(block.starts.iter().map(|end| matrix.values.len() + end));
        matrix.columns.extend(block.columns);
        matrix.values.extend(block.values);
    }
    Ok(matrix)
}
