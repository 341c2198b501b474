//! The state of a quantile forest, and the conditional distributions that it predicts.

use std::collections::BTreeMap;

use ndarray::{Array2, Array3, ArrayView1, ArrayView2};
use serde::{Deserialize, Serialize};

use super::distribution::{ConditionalDistribution, SortedLeaf};
use super::monotonic::clip_leaf_quantiles;
use crate::data::LeafRows;
use crate::model::{Leaves, Tree, TreeEnsemble};
use crate::predict::{
    BatchPredictor, Forest, ForestWeightAccumulator, PredictionStrategy, Query, check_same_target,
};
use crate::sampling::Sample;
use crate::train::{ClippingContext, LeafEstimator, list_leaf_members};
use crate::util::{Error, ExecutionContext, QUANTILE_TOLERANCE, Result, ensure};

/// Larger leaves are kept sorted. A binary search costs about as much as summing this many members.
const MAX_SMALL_LEAF_SIZE: usize = 128;

/// The training outcomes of one output, and the calibration of its prediction intervals. Model
/// files store these fields in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RankedOutput {
    /// The outcome of each rank, in ascending order.
    pub sorted_outcomes: Vec<f64>,
    /// The rank of each training row.
    pub row_ranks: Vec<u32>,
    /// The out-of-bag (conformity score, weight) of each training row, in descending order of
    /// score. It is empty until [`calibrate_intervals`](super::calibrate_intervals) is called.
    pub conformity_scores: Vec<(f64, f64)>,
}

impl RankedOutput {
    fn new(y: ArrayView1<f64>) -> Self {
        let mut order: Vec<usize> = (0..y.len()).collect();
        order.sort_by(|&a, &b| y[a].total_cmp(&y[b]));
        let mut row_ranks = vec![0; y.len()];
        order.iter().zip(0..).for_each(|(&row, rank)| row_ranks[row] = rank);
        let sorted_outcomes = order.iter().map(|&row| y[row]).collect();
        Self { sorted_outcomes, row_ranks, conformity_scores: vec![] }
    }

    /// Reorders `values`, which has one for each row, by rank.
    fn sort_by_rank<T: Copy + Default>(&self, values: &[T]) -> Vec<T> {
        let mut sorted = vec![T::default(); values.len()];
        self.row_ranks.iter().zip(values).for_each(|(&rank, &value)| sorted[rank as usize] = value);
        sorted
    }

    /// Returns the largest tail probability whose out-of-bag intervals cover a fraction
    /// `coverage * (1 + 1 / n)` of the `n` training rows, as conformal prediction requires.
    pub(super) fn find_calibrated_tail(&self, coverage: f64) -> Option<f64> {
        let scores = &self.conformity_scores;
        let total_weight: f64 = scores.iter().map(|&(_, weight)| weight).sum();
        let mut remaining_weight =
            coverage * total_weight * (1.0 + 1.0 / scores.len() as f64 - QUANTILE_TOLERANCE);
        let last_covered = scores.iter().find(|(_, weight)| {
            remaining_weight -= weight;
            remaining_weight <= 0.0
        });
        last_covered.or(scores.last()).map(|&(score, _)| score)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct QuantileStrategy {
    /// There is at least one. Leaves hold the ranks of the first.
    pub outputs: Vec<RankedOutput>,
    /// The sample weight of each rank.
    pub rank_weights: Option<Vec<f64>>,
    /// For each output after the first, its rank of the row that has each rank in the first.
    rank_maps: Vec<Vec<u32>>,
}

impl LeafEstimator for QuantileStrategy {
    fn estimate_leaves(&self, leaf_rows: &LeafRows, sample: &Sample) -> Leaves {
        let (starts, ranks) =
            list_leaf_members(leaf_rows, sample, |row| self.outputs[0].row_ranks[row as usize]);
        self.index_leaves(starts, ranks)
    }

    fn clip_leaves(&self, tree: &mut Tree, context: &ClippingContext) {
        let (starts, ranks) = clip_leaf_quantiles(tree, &self.outputs[0].row_ranks, context);
        tree.leaves = self.index_leaves(starts, ranks);
    }
}

impl PredictionStrategy for QuantileStrategy {
    /// The calibration may differ, since it depends on the trees.
    fn check_joinable(&self, other: &dyn PredictionStrategy) -> Result<()> {
        let other = other.downcast_ref::<Self>().filter(|other| {
            self.outputs.len() == other.outputs.len()
                && self.outputs.iter().zip(&other.outputs).all(|(a, b)| {
                    (&a.sorted_outcomes, &a.row_ranks) == (&b.sorted_outcomes, &b.row_ranks)
                })
        });
        check_same_target(other.is_some())?;
        // The samplers have the same weights, but constrained trees do not store them.
        ensure!(
            other.is_some_and(|other| self.rank_weights == other.rank_weights),
            "a quantile forest that has sample_weight cannot add or remove monotonic_cst after the \
             earlier fit"
        );
        Ok(())
    }

    fn leaf_width(&self) -> usize {
        self.outputs[0].sorted_outcomes.len()
    }

    fn output_count(&self) -> usize {
        self.outputs.len()
    }

    fn predict(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        self.map_distributions(ensemble, query, 1, context, |distribution, _, out| {
            out[0] = distribution.find_quantile(0.5);
        })
    }

    fn restore_leaves(&self, leaves: Leaves) -> Option<Leaves> {
        let Leaves::Members { starts, indices, .. } = leaves else { return None };
        Some(self.index_leaves(starts, indices))
    }
}

impl QuantileStrategy {
    pub fn new(outputs: Vec<RankedOutput>, rank_weights: Option<Vec<f64>>) -> Self {
        let to_rank_map = |output: &RankedOutput| outputs[0].sort_by_rank(&output.row_ranks);
        Self { rank_maps: outputs[1..].iter().map(to_rank_map).collect(), outputs, rank_weights }
    }

    pub(super) fn from_outcomes(y: ArrayView2<f64>, weights: Option<&[f64]>) -> Self {
        let outputs: Vec<_> = y.columns().into_iter().map(RankedOutput::new).collect();
        let rank_weights = weights.map(|weights| outputs[0].sort_by_rank(weights));
        Self::new(outputs, rank_weights)
    }

    /// Returns the strategy of `forest`, or an error if it is another kind of forest.
    pub fn from_forest(forest: &Forest) -> Result<&Self> {
        let strategy = forest.strategy.downcast_ref();
        strategy.ok_or_else(|| Error::Invalid("this forest was not fitted for quantiles".into()))
    }

    /// Creates leaves from lists of ranks, and prepares the large ones for binary search.
    fn index_leaves(&self, starts: Vec<u32>, mut indices: Vec<u32>) -> Leaves {
        let mut cumulative_weights = BTreeMap::new();
        for (leaf, bounds) in starts.windows(2).enumerate() {
            let ranks = &mut indices[bounds[0] as usize..bounds[1] as usize];
            if ranks.len() <= MAX_SMALL_LEAF_SIZE {
                continue;
            }
            ranks.sort_unstable();
            if let Some(weights) = &self.rank_weights {
                let sums = ranks.iter().scan(0.0, |sum, &rank| {
                    *sum += weights[rank as usize];
                    Some(*sum)
                });
                cumulative_weights.insert(leaf, sums.collect());
            }
        }
        Leaves::Members { starts, indices, summaries: cumulative_weights }
    }

    /// Calls `visit(output, distribution)` for each output. `masses` and `large_leaves` are as in
    /// [`ConditionalDistribution::new`], and the latter must be empty if there are several outputs.
    fn visit_outputs(
        &self,
        masses: &mut [(u32, f64)],
        large_leaves: &[SortedLeaf],
        mut visit: impl FnMut(usize, &ConditionalDistribution),
    ) {
        for (output, ranks) in (1..).zip(&self.rank_maps) {
            let mut masses: Vec<_> =
                masses.iter().map(|&(rank, mass)| (ranks[rank as usize], mass)).collect();
            masses.sort_by_key(|&(rank, _)| rank);
            let outcomes = &self.outputs[output].sorted_outcomes;
            visit(output, &ConditionalDistribution::new(&mut masses, &[], outcomes));
        }
        let outcomes = &self.outputs[0].sorted_outcomes;
        visit(0, &ConditionalDistribution::new(masses, large_leaves, outcomes));
    }

    /// Returns the `quantiles` of each leaf of `tree` alone, indexed by leaf, output and quantile.
    pub fn compute_leaf_quantiles(&self, tree: &Tree, quantiles: &[f64]) -> Array3<f64> {
        let mut values = Array3::zeros((tree.leaf_count(), self.outputs.len(), quantiles.len()));
        let mut masses = vec![];
        for leaf in 0..tree.leaf_count() {
            masses.clear();
            tree.leaves.for_each_term(leaf, |rank, mass| {
                let weight = self.rank_weights.as_ref().map_or(1.0, |weights| weights[rank]);
                masses.push((rank as u32, mass * weight));
            });
            masses.sort_by_key(|&(rank, _)| rank);
            self.visit_outputs(&mut masses, &[], |output, distribution| {
                for (index, &quantile) in quantiles.iter().enumerate() {
                    values[[leaf, output, index]] = distribution.find_quantile(quantile);
                }
            });
        }
        values
    }

    /// Returns a matrix with `width` columns for each output, which
    /// `write(distribution, [row, output], out)` fills from each conditional distribution.
    pub(super) fn map_distributions(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        width: usize,
        context: &ExecutionContext,
        write: impl Fn(&ConditionalDistribution, [usize; 2], &mut [f64]) + Sync,
    ) -> Result<Array2<f64>> {
        let (outcomes, stride) = (&self.outputs[0].sorted_outcomes[..], width * self.outputs.len());
        let predictor = BatchPredictor::new(ensemble, outcomes.len(), query, context)?;
        predictor.with_leaf_recording().fill_matrix(stride, |batch, out| {
            let leaf_indices = batch.find_leaves()?;
            let mut accumulator = ForestWeightAccumulator::new(outcomes.len());
            let (mut large_leaves, mut masses) = (vec![], vec![]);
            let mut rows: Vec<_> = out.chunks_mut(stride).enumerate().collect();
            if outcomes.len() > MAX_SMALL_LEAF_SIZE * ensemble.trees[0].leaf_count() {
                // Rows with the same large leaves search the same memory, so sort them together.
                let get_leaves =
                    |row: usize| leaf_indices.iter_trees().map(move |leaves| leaves[row]);
                rows.sort_unstable_by(|a, b| get_leaves(a.0).cmp(get_leaves(b.0)));
            }
            for (row, out) in rows {
                context.check_cancelled()?;
                large_leaves.clear();
                masses.clear();
                let tree_leaves = ensemble.trees.iter().map(|tree| &tree.leaves);
                let sums =
                    accumulator.sum_leaves(tree_leaves, &leaf_indices, row, |leaves, leaf| {
                        // A large leaf is sorted by the first output only.
                        let leaf =
                            get_sorted_leaf(leaves, leaf).filter(|_| self.outputs.len() == 1);
                        let Some(leaf) = leaf else { return false };
                        let (size, first_rank) = (leaf.ranks.len(), leaf.ranks[0]);
                        // A leaf of equal outcomes, such as zeros, is a single point mass.
                        if outcomes[first_rank as usize] == outcomes[leaf.ranks[size - 1] as usize]
                        {
                            masses.push((first_rank, leaf.sum_first(size)));
                        } else if size > MAX_SMALL_LEAF_SIZE * width {
                            large_leaves.push(leaf);
                        } else {
                            return false;
                        }
                        true
                    });
                if let Some(weights) = &self.rank_weights {
                    sums.iter_mut().for_each(|(rank, mass)| *mass *= weights[*rank as usize]);
                }
                let masses = if masses.is_empty() {
                    sums
                } else {
                    masses.extend_from_slice(sums);
                    masses.sort_by_key(|&(rank, _)| rank);
                    &mut masses
                };
                self.visit_outputs(masses, &large_leaves, |output, distribution| {
                    let out = &mut out[output * width..][..width];
                    write(distribution, [batch.range.start + row, output], out);
                });
            }
            Ok(())
        })
    }
}

/// Returns a leaf's members if it is large enough to have been sorted.
fn get_sorted_leaf(leaves: &Leaves, leaf: usize) -> Option<SortedLeaf<'_>> {
    let Leaves::Members { starts, indices, .. } = leaves else { return None };
    let ranks = &indices[starts[leaf] as usize..starts[leaf + 1] as usize];
    (ranks.len() > MAX_SMALL_LEAF_SIZE)
        .then(|| SortedLeaf { ranks, cumulative_weights: leaves.get_summary(leaf) })
}
