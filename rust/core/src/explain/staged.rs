//! Staged predictions: the weighted mean of the first 1, 2, … trees.

use ndarray::{Array2, Array3, Axis, s};

use super::evaluation::{EvaluationSet, map_trees};
use crate::data::LeafRows;
use crate::model::{Tree, TreeEnsemble};
use crate::predict::{Forest, Query, check_tree_weight_count, require_averaged_leaves};
use crate::util::{ExecutionContext, Result, check_memory};

/// The maximum number of (row, tree) pairs whose leaves are in memory at once.
const MAX_BUFFERED_PAIRS: usize = 1 << 22;

/// The rows to predict, and the weight of each tree in their predictions.
#[derive(Clone, Copy)]
pub enum TreeWeighting<'a> {
    /// A fixed weight for each tree.
    Fixed(Query<'a>, &'a [f64]),
    /// The tree's accuracy on the evaluation set, raised to each of these exponents in turn. The
    /// accuracy that is used for a row excludes that row and, out of bag, the row's cluster.
    ByAccuracy(&'a EvaluationSet<'a>, &'a [f64]),
}

/// The weighted predictions of the trees that have been added so far.
#[non_exhaustive]
pub struct StagedPrediction {
    /// Indexed by exponent, row, and output or class.
    sums: Array3<f64>,
    /// Indexed by exponent and row.
    weights: Array2<f64>,
    /// With [`TreeWeighting::ByAccuracy`], the accuracy of each tree so far on the whole evaluation
    /// set. It is NaN for a tree that predicts no rows.
    pub accuracies: Vec<f64>,
}

impl StagedPrediction {
    /// Returns the predictions, indexed by exponent, row, and output or class. They are NaN for a
    /// row that no tree has predicted yet.
    pub fn compute_predictions(&self) -> Array3<f64> {
        &self.sums / &self.weights.view().insert_axis(Axis(2))
    }

    fn add_tree(
        &mut self,
        exponent_index: usize,
        tree: &Tree,
        leaf_rows: &LeafRows,
        mut get_weight: impl FnMut(u32) -> f64,
    ) {
        let mut sums = self.sums.slice_mut(s![exponent_index, .., ..]);
        let mut weights = self.weights.row_mut(exponent_index);
        for (leaf, rows) in leaf_rows.iter().enumerate() {
            for &row in rows {
                let weight = get_weight(row);
                weights[row as usize] += weight;
                tree.leaves.for_each_term(leaf, |output, value| {
                    sums[[row as usize, output]] += weight * value
                });
            }
        }
    }

    fn add_tree_by_accuracy(
        &mut self,
        ensemble: &TreeEnsemble,
        evaluation: &EvaluationSet,
        exponents: &[f64],
        tree: &Tree,
        leaf_rows: &LeafRows,
    ) {
        let get_unit = |row: u32| {
            if evaluation.query.is_out_of_bag() {
                ensemble.sampler.unit_of(row)
            } else {
                row as usize
            }
        };
        let compute_loss = evaluation.create_loss_function(tree);
        // For each sampling unit: the weight of its correctly classified rows, and of all its rows.
        let mut units = vec![(0.0, 0.0); self.weights.ncols() + 1];
        let (mut total_correct, mut total_weight) = (0.0, 0.0);
        for (leaf, rows) in leaf_rows.iter().enumerate() {
            for &row in rows {
                let (weight, unit) = (evaluation.weight(ensemble, row), &mut units[get_unit(row)]);
                let correct = weight * (1.0 - compute_loss(row, leaf));
                *unit = (unit.0 + correct, unit.1 + weight);
                (total_correct, total_weight) = (total_correct + correct, total_weight + weight);
            }
        }
        self.accuracies.push(total_correct / total_weight);
        for (index, &exponent) in exponents.iter().enumerate() {
            // Without weights or clusters, the accuracy depends only on whether the row is correct,
            // so two cached (accuracy, weight) pairs avoid almost every call of `pow`.
            let mut cache = [(f64::NAN, 0.0); 2];
            self.add_tree(index, tree, leaf_rows, |row| {
                let (correct, weight) = units[get_unit(row)];
                let accuracy = if total_weight > weight {
                    ((total_correct - correct) / (total_weight - weight)).clamp(0.0, 1.0)
                } else {
                    1.0
                };
                let cached = &mut cache[usize::from(correct > 0.0)];
                if cached.0 != accuracy {
                    *cached = (accuracy, libm::pow(accuracy, exponent).max(f64::MIN_POSITIVE));
                }
                cached.1
            });
        }
    }
}

/// Adds the trees in order, calls `visit` after each of them, and returns the final stage.
pub fn predict_staged(
    forest: &Forest,
    weighting: TreeWeighting,
    context: &ExecutionContext,
    mut visit: impl FnMut(&StagedPrediction) -> Result<()>,
) -> Result<StagedPrediction> {
    let (ensemble, width) =
        (&forest.ensemble, require_averaged_leaves(forest, "staged prediction")?);
    let (query, exponent_count) = match weighting {
        TreeWeighting::Fixed(query, weights) => {
            check_tree_weight_count(ensemble, weights)?;
            query.validate(ensemble, context)?;
            (query, 1)
        }
        TreeWeighting::ByAccuracy(evaluation, exponents) => {
            evaluation.validate(forest, "weighted voting", context)?;
            (evaluation.query, exponents.len())
        }
    };
    let (row_count, tree_count) = (query.table.row_count(), ensemble.trees.len());
    check_memory("the staged predictions", &[exponent_count, row_count, width, 2 * 8])?;
    let mut stage = StagedPrediction {
        sums: Array3::zeros((exponent_count, row_count, width)),
        weights: Array2::zeros((exponent_count, row_count)),
        accuracies: vec![],
    };
    // Trees are traversed in parallel, a batch at a time, and then added sequentially.
    let thread_count = context.thread_count();
    let batch_size = (MAX_BUFFERED_PAIRS / row_count.max(1)).clamp(thread_count, 16 * thread_count);
    for start in (0..tree_count).step_by(batch_size) {
        let indices = start..tree_count.min(start + batch_size);
        let batch = map_trees(ensemble, query, indices.clone(), context, |router, index, rows| {
            Ok(router.group_by_leaf(&ensemble.trees[index], rows))
        })?;
        for (index, leaf_rows) in indices.zip(&batch) {
            context.report_progress(index, tree_count)?;
            let tree = &ensemble.trees[index];
            match weighting {
                TreeWeighting::Fixed(_, weights) => {
                    stage.add_tree(0, tree, leaf_rows, |_| weights[index])
                }
                TreeWeighting::ByAccuracy(evaluation, exponents) => {
                    stage.add_tree_by_accuracy(ensemble, evaluation, exponents, tree, leaf_rows)
                }
            }
            visit(&stage)?;
        }
    }
    Ok(stage)
}
