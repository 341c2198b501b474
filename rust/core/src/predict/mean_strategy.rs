//! Prediction by averaging leaves, which regression, classification and boosting have in common.

use ndarray::Array2;

use super::batch_predictor::BatchPredictor;
use super::query::Query;
use super::strategy::PredictionStrategy;
use super::variance::{
    Estimates, check_half_samples, collect_estimates, compute_matched_std_errors,
};
use crate::model::{Leaves, TreeEnsemble};
use crate::util::{ExecutionContext, Result, ensure};

/// Predicts the mean of the leaf vectors that a row reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MeanStrategy {
    pub output_count: usize,
}

impl PredictionStrategy for MeanStrategy {
    fn leaf_width(&self) -> usize {
        self.output_count
    }

    fn output_count(&self) -> usize {
        self.output_count
    }

    fn averages_leaves(&self) -> bool {
        true
    }

    fn predict(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        let predictor = BatchPredictor::new(ensemble, self.output_count, query, context)?;
        predictor.fill_matrix(self.output_count, |batch, out| batch.average_leaves(out, None))
    }

    fn predict_with_std_errors(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Estimates> {
        check_half_samples(ensemble)?;
        ensure!(
            !query.is_out_of_bag(),
            "the standard error of a mean needs every tree, so it is not available out of bag"
        );
        let width = self.output_count;
        collect_estimates(ensemble, (width, width), query, context, |means, leaf_indices| {
            let std_errors = compute_matched_std_errors(ensemble, &means, |group, sums| {
                let leaves = leaf_indices.iter_trees().skip(group.start);
                for (tree, leaves) in ensemble.trees[group].iter().zip(leaves) {
                    for (sums, &leaf) in sums.chunks_exact_mut(width).zip(leaves) {
                        tree.leaves
                            .for_each_term(leaf as usize, |index, value| sums[index] += value);
                    }
                }
            });
            (means, std_errors)
        })
    }

    fn restore_leaves(&self, leaves: Leaves) -> Option<Leaves> {
        matches!(leaves, Leaves::Dense { .. } | Leaves::Sparse { .. })
            .then(|| leaves.densify_if_narrow(self.output_count))
    }
}
