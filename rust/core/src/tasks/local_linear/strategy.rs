//! The leaves of a local linear forest, and prediction from them.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;
use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use ndarray::{Array2, s};

use super::design::{DesignMatrix, LinearTerm, OUTCOME};
use super::ridge::{LocalRegression, compute_dot_product, sum_influences};
use crate::data::LeafRows;
use crate::model::{Leaves, TreeEnsemble};
use crate::predict::{
    BatchPredictor, Estimates, ForestWeightAccumulator, LeafIndices, PredictionStrategy, Query,
    check_half_samples, check_same_target, compute_little_bags_std_errors,
};
use crate::sampling::Sample;
use crate::train::{LeafEstimator, list_leaf_members};
use crate::util::{ExecutionContext, Result, ensure_len, prefetch};

/// The number of results whose leaves are looked up together.
const BLOCK_RESULTS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LocalLinearStrategy {
    pub terms: Vec<LinearTerm>,
    pub design: Arc<DesignMatrix>,
    pub outcome_center: f64,
    pub outcome_scale: f64,
    pub weights: Option<Vec<f64>>,
    pub penalty: f64,
}

/// The training rows around one query point.
struct Neighborhood<'a> {
    regression: LocalRegression,
    /// The sum over the trees of each leaf's Gram matrix.
    gram: &'a [f64],
    /// The members of the small leaves, with their forest weights.
    entries: &'a [(u32, f64)],
    leaf_indices: &'a LeafIndices,
    result: usize,
}

impl LeafEstimator for LocalLinearStrategy {
    fn estimate_leaves(&self, leaf_rows: &LeafRows, sample: &Sample) -> Leaves {
        let (starts, rows) = list_leaf_members(leaf_rows, sample, |row| row);
        self.summarize_leaves(starts, rows)
    }
}

impl PredictionStrategy for LocalLinearStrategy {
    fn leaf_width(&self) -> usize {
        self.design.row_count()
    }

    fn output_count(&self) -> usize {
        1
    }

    /// The penalty may differ, since it depends on the trees.
    fn check_joinable(&self, other: &dyn PredictionStrategy) -> Result<()> {
        let other = other.downcast_ref::<Self>();
        check_same_target(other.is_some_and(|other| self.design == other.design))
    }

    fn min_feature_count(&self) -> usize {
        self.terms.iter().map(|term| term.feature.saturating_add(1)).max().unwrap_or(0)
    }

    fn predict(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        self.predict_path(ensemble, query, &[self.penalty], context)
    }

    fn predict_with_std_errors(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Estimates> {
        check_half_samples(ensemble)?;
        let pairs =
            self.map_neighborhoods(ensemble, query, 2, context, |neighborhood, scratch, out| {
                out[0] = self.unscale(neighborhood.regression.predict(self.penalty));
                let std_error = self.compute_std_error(ensemble, neighborhood, scratch);
                out[1] = self.outcome_scale * std_error.unwrap_or(f64::NAN);
            })?;
        let [values, std_errors] =
            [0, 1].map(|index| pairs.slice(s![.., index..=index]).to_owned());
        Ok(Estimates { values, std_errors })
    }

    fn restore_leaves(&self, leaves: Leaves) -> Option<Leaves> {
        let Leaves::Members { starts, indices, .. } = leaves else { return None };
        Some(self.summarize_leaves(starts, indices))
    }
}

impl LocalLinearStrategy {
    fn get_weight(&self, row: u32) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row as usize])
    }

    fn unscale(&self, prediction: f64) -> f64 {
        self.outcome_center + self.outcome_scale * prediction
    }

    pub(super) fn compute_scaled_residual(&self, row: usize, prediction: f64) -> f64 {
        self.design.get_row(row as u32)[OUTCOME]
            - (prediction - self.outcome_center) / self.outcome_scale
    }

    /// A larger leaf keeps its Gram matrix, so that the time of a prediction is bounded.
    fn get_max_small_leaf_size(&self) -> usize {
        self.design.stride().pow(2).max(256) / 2
    }

    fn summarize_leaves(&self, starts: Vec<u32>, indices: Vec<u32>) -> Leaves {
        let mut summaries = BTreeMap::new();
        for (leaf, bounds) in starts.windows(2).enumerate() {
            let rows = &indices[bounds[0] as usize..bounds[1] as usize];
            if rows.len() > self.get_max_small_leaf_size() {
                let to_entry = |&row: &u32| (row, self.get_weight(row) / rows.len() as f64);
                let entries: Vec<_> = rows.iter().map(to_entry).collect();
                let mut gram = vec![0.0; self.design.stride().pow(2)];
                dispatch!(Level::new(), simd => self.design.add_to_gram(simd, &entries, &mut gram));
                summaries.insert(leaf, gram);
            }
        }
        Leaves::Members { starts, indices, summaries }
    }

    /// Returns a column of predictions for each of `penalties`.
    pub(super) fn predict_path(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        penalties: &[f64],
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        self.map_neighborhoods(ensemble, query, penalties.len(), context, |neighborhood, _, out| {
            for (out, &penalty) in out.iter_mut().zip(penalties) {
                *out = self.unscale(neighborhood.regression.predict(penalty));
            }
        })
    }

    /// Returns a matrix with `width` columns, whose rows `write_row(neighborhood, scratch, out)` fills.
    fn map_neighborhoods(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        width: usize,
        context: &ExecutionContext,
        write_row: impl Fn(&Neighborhood, &mut Vec<f64>, &mut [f64]) + Sync,
    ) -> Result<Array2<f64>> {
        let predictor = BatchPredictor::new(ensemble, 1, query, context)?.with_leaf_recording();
        let (columns, stride) = (query.table.columns(), self.design.stride());
        predictor.fill_matrix(width, |batch, out| {
            let leaf_indices = &batch.find_leaves()?;
            let mut accumulator = ForestWeightAccumulator::new(self.design.row_count());
            let (mut gram, mut scratch) = (vec![0.0; stride * stride], vec![]);
            let (mut members, mut summaries) = (vec![], vec![]);
            for (result, out) in out.chunks_mut(width).enumerate() {
                context.check_cancelled()?;
                if result % BLOCK_RESULTS == 0 {
                    self.list_leaves(ensemble, leaf_indices, result, &mut members, &mut summaries);
                }
                gram.fill(0.0);
                for (_, summary) in summaries.iter().filter(|each| each.0 == result) {
                    gram.iter_mut().zip(*summary).for_each(|(sum, term)| *sum += term);
                }
                let tree_count = ensemble.trees.len();
                let leaves = &members[result % BLOCK_RESULTS * tree_count..][..tree_count];
                let entries = accumulator.sum_slices(leaves, |row, len| (row, 1.0 / f64::from(len as u32)));
                entries.iter_mut().for_each(|(row, weight)| *weight *= self.get_weight(*row));
                dispatch!(context.simd_level, simd => self.design.add_to_gram(simd, entries, &mut gram));
                let row = batch.range.start + result / query.point_count();
                let evaluate = |term: &LinearTerm| match query.get_grid_values(term.feature) {
                    Some(values) => term.evaluate(values[result % query.point_count()]),
                    None => term.evaluate(columns[term.feature].value(row)),
                };
                let mut point: Vec<_> = self.terms.iter().map(evaluate).collect();
                // A missing value that has an indicator is imputed as in the training rows.
                for (index, _) in self.terms.iter().enumerate().skip(1).filter(|(_, term)| term.scale == 0.0) {
                    point[index - 1] = if point[index] == 0.0 { point[index - 1] } else { 0.0 };
                }
                let regression = LocalRegression::new(&gram, stride, &point);
                let neighborhood = Neighborhood { regression, gram: &gram, entries, leaf_indices, result };
                write_row(&neighborhood, &mut scratch, out);
            }
            Ok(())
        })
    }

    /// For a block of results from `first`, lists the `members` of each small leaf by result and then
    /// by tree, and each result's `summaries` of large leaves. Each tree is read once for the block.
    fn list_leaves<'a>(
        &self,
        ensemble: &'a TreeEnsemble,
        leaf_indices: &LeafIndices,
        first: usize,
        members: &mut Vec<&'a [u32]>,
        summaries: &mut Vec<(usize, &'a [f64])>,
    ) {
        let (tree_count, max_len) = (ensemble.trees.len(), self.get_max_small_leaf_size());
        let members = ensure_len(members, BLOCK_RESULTS * tree_count);
        summaries.clear();
        for (index, (tree, leaves)) in
            ensemble.trees.iter().zip(leaf_indices.iter_trees()).enumerate()
        {
            let Leaves::Members { starts, indices, .. } = &tree.leaves else { continue };
            for (offset, &leaf) in leaves[first..].iter().take(BLOCK_RESULTS).enumerate() {
                let is_reached = leaf != LeafIndices::SKIPPED;
                let leaf = select_unpredictable(is_reached, leaf as usize, 0);
                let mut rows = &indices
                    [starts[leaf] as usize..starts[leaf + usize::from(is_reached)] as usize];
                if rows.len() > max_len {
                    summaries
                        .extend(tree.leaves.get_summary(leaf).map(|gram| (first + offset, gram)));
                    rows = &[];
                }
                prefetch(rows.as_ptr().addr());
                members[offset * tree_count + index] = rows;
            }
        }
    }

    /// A tree's influence is the mean of those of its leaf's members.
    fn compute_std_error(
        &self,
        ensemble: &TreeEnsemble,
        neighborhood: &Neighborhood,
        scratch: &mut Vec<f64>,
    ) -> Option<f64> {
        let factors = neighborhood.regression.compute_influence_factors(self.penalty)?;
        let (influences, stride) =
            (ensure_len(scratch, self.design.row_count()), self.design.stride());
        for &(row, _) in neighborhood.entries {
            let evaluate =
                |factor: &Vec<f64>| compute_dot_product(factor, self.design.get_row(row));
            influences[row as usize] =
                self.get_weight(row) * factors.iter().map(evaluate).product::<f64>();
        }
        let leaf_indices = neighborhood.leaf_indices.select_result(neighborhood.result);
        let tree_count =
            leaf_indices.iter_trees().filter(|leaf| leaf[0] != LeafIndices::SKIPPED).count();
        // The penalty keeps the influences from summing to zero.
        let mean = sum_influences(&factors, neighborhood.gram, stride) / tree_count as f64;
        let std_errors =
            compute_little_bags_std_errors(ensemble, &leaf_indices, 1, |tree, leaves, out| {
                out[0] = -mean;
                if leaves[0] == LeafIndices::SKIPPED {
                    out[0] = f64::NAN;
                } else if let Some(gram) = tree.leaves.get_summary(leaves[0] as usize) {
                    out[0] += sum_influences(&factors, gram, stride);
                } else {
                    tree.leaves.for_each_term(leaves[0] as usize, |row, weight| {
                        out[0] += weight * influences[row]
                    });
                }
            });
        Some(std_errors[0] * tree_count as f64 / neighborhood.gram[0])
    }
}
