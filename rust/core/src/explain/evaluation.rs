//! Labelled rows on which individual trees are evaluated.

use std::ops::Range;

use ndarray::ArrayView1;

use crate::data::{Dataset, View};
use crate::model::{Tree, TreeEnsemble};
use crate::predict::{Query, QueryMode, TreeModel, require_averaged_leaves};
use crate::sampling::HalfSamples;
use crate::tasks::classification::{Classification, find_majority_classes};
use crate::tasks::regression::Regression;
use crate::traversal::RowRouter;
use crate::util::{ExecutionContext, Result, ensure};

/// The true targets of an [`EvaluationSet`], with a column for each output.
#[derive(Clone, Copy, Debug)]
pub enum EvaluationTargets<'a> {
    /// Numeric outcomes. The loss is squared error.
    Outcomes(View<'a, f64>),
    /// Class labels. The loss is the misclassification rate.
    Labels {
        /// A label that is not below its output's class count is always misclassified.
        labels: View<'a, u32>,
        /// The number of classes in each output.
        class_counts: &'a [usize],
    },
}

impl<'a> From<&'a Regression<'a>> for EvaluationTargets<'a> {
    fn from(target: &'a Regression<'a>) -> Self {
        Self::Outcomes(target.y)
    }
}

impl<'a> From<&'a Classification<'a>> for EvaluationTargets<'a> {
    fn from(target: &'a Classification<'a>) -> Self {
        Self::Labels { labels: target.y, class_counts: &target.class_counts }
    }
}

impl EvaluationTargets<'_> {
    /// The numbers of rows and outputs.
    pub(super) fn shape(&self) -> (usize, usize) {
        match self {
            Self::Outcomes(y) => y.dim(),
            Self::Labels { labels, .. } => labels.dim(),
        }
    }

    /// Adds `weight` times a row's outcomes, or times the one-hot encoding of its labels, to
    /// `sums`.
    pub(super) fn add_row(&self, row: usize, weight: f64, sums: &mut [f64]) {
        match self {
            Self::Outcomes(y) => {
                sums.iter_mut().zip(y.row(row)).for_each(|(sum, y)| *sum += weight * y)
            }
            Self::Labels { labels, class_counts } => {
                let mut offset = 0;
                for (&class, &class_count) in labels.row(row).into_iter().zip(*class_counts) {
                    if (class as usize) < class_count {
                        sums[offset + class as usize] += weight;
                    }
                    offset += class_count;
                }
            }
        }
    }
}

/// Rows with their true targets: the training rows out of bag, or validation data.
pub struct EvaluationSet<'a> {
    pub(super) query: Query<'a>,
    pub(super) targets: EvaluationTargets<'a>,
    weights: Option<Vec<f64>>,
}

impl<'a> EvaluationSet<'a> {
    /// Creates an evaluation set. `targets` is usually a reference to a [`Regression`] or a
    /// [`Classification`]. An out-of-bag query uses the weights of the fit, and takes no `weights`.
    pub fn new(
        query: Query<'a>,
        targets: impl Into<EvaluationTargets<'a>>,
        weights: Option<ArrayView1<f64>>,
    ) -> Result<Self> {
        let targets = targets.into();
        let (row_count, output_count) = targets.shape();
        if let EvaluationTargets::Labels { class_counts, .. } = targets {
            ensure!(
                output_count == class_counts.len(),
                "y has {output_count} columns, but there are {} class counts",
                class_counts.len()
            );
        }
        ensure!(!matches!(query.mode, QueryMode::Grid(_)), "a query on a grid has no true targets");
        ensure!(
            row_count == query.result_count(),
            "y has {row_count} rows, but X has {}",
            query.result_count()
        );
        ensure!(row_count > 0, "X and y must have at least one row");
        if let Some(weights) = weights {
            ensure!(
                !query.is_out_of_bag(),
                "sample_weight cannot be passed out of bag, where rows have the weights of the fit"
            );
            ensure!(
                weights.len() == row_count,
                "sample_weight has {} rows, but X has {row_count}",
                weights.len()
            );
            Dataset::check_weights(weights)?;
        }
        Ok(Self { query, targets, weights: weights.map(|weights| weights.to_vec()) })
    }

    /// Fails, with an error that may name `operation`, unless the trees of `model` predict these
    /// targets from these rows.
    pub(super) fn validate(
        &self,
        model: &dyn TreeModel,
        operation: &str,
        context: &ExecutionContext,
    ) -> Result<()> {
        let width = require_averaged_leaves(model, operation)?;
        let has_dense_leaves = !model.ensemble().trees[0].leaves.dense_values().is_empty();
        let has_same_outputs = match self.targets {
            EvaluationTargets::Outcomes(y) => y.ncols() == width && has_dense_leaves,
            EvaluationTargets::Labels { class_counts, .. } => {
                class_counts.iter().sum::<usize>() == width
            }
        };
        ensure!(has_same_outputs, "y does not have the outputs that the forest was fitted on");
        self.query.validate(model.ensemble(), context)
    }

    pub(super) fn weight(&self, ensemble: &TreeEnsemble, row: u32) -> f64 {
        let weights =
            if self.query.is_out_of_bag() { &ensemble.sampler.weights } else { &self.weights };
        weights.as_ref().map_or(1.0, |weights| weights[row as usize])
    }

    /// Returns a function of (row, leaf) that gives the loss of `tree`, averaged over the outputs.
    pub(super) fn create_loss_function<'t>(
        &'t self,
        tree: &'t Tree,
    ) -> impl Fn(u32, usize) -> f64 + 't {
        let classes = match self.targets {
            EvaluationTargets::Labels { class_counts, .. } => {
                find_majority_classes(tree, class_counts)
            }
            EvaluationTargets::Outcomes(_) => vec![],
        };
        let values = tree.leaves.dense_values();
        move |row, leaf| match &self.targets {
            EvaluationTargets::Outcomes(y) if y.ncols() == 1 => {
                (y[[row as usize, 0]] - values[leaf]).powi(2)
            }
            EvaluationTargets::Outcomes(y) => {
                let pairs = y.row(row as usize).into_iter().zip(&values[leaf * y.ncols()..]);
                pairs.map(|(y, value)| (y - value).powi(2)).sum::<f64>() / y.ncols() as f64
            }
            EvaluationTargets::Labels { labels: y, .. } if y.ncols() == 1 => {
                f64::from(y[[row as usize, 0]] != classes[leaf])
            }
            EvaluationTargets::Labels { labels: y, .. } => {
                let pairs = y.row(row as usize).into_iter().zip(&classes[leaf * y.ncols()..]);
                pairs.filter(|(y, class)| y != class).count() as f64 / y.ncols() as f64
            }
        }
    }
}

/// Calls `process_tree(router, tree_index, rows)` for each of `tree_indices` in parallel. `rows`
/// are the rows of `query` that the tree predicts, in ascending order.
pub(super) fn map_trees<R: Send>(
    ensemble: &TreeEnsemble,
    query: Query,
    tree_indices: Range<usize>,
    context: &ExecutionContext,
    process_tree: impl Fn(&mut RowRouter, usize, Vec<u32>) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let columns = query.table.columns();
    let create_router =
        || RowRouter::new(context.simd_level, &columns, &ensemble.categorical_features);
    context.map(tree_indices, create_router, |router, tree_index| {
        let all_rows = 0..query.table.row_count();
        let rows = if query.is_out_of_bag() {
            let mask = ensemble.sampler.find_oob_rows(tree_index, &mut HalfSamples::default());
            mask.iter_range(all_rows).map(|row| row as u32).collect()
        } else {
            all_rows.map(|row| row as u32).collect()
        };
        process_tree(router, tree_index, rows)
    })
}
