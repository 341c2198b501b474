//! The criterion of grf's quantile forests, which detects changes in dispersion as well as
//! location.
//!
//! In each node, the weighted `split_quantiles` of the outcome divide its range into intervals.
//! Each row is relabelled with the index of its interval, and splits are scored by the Gini
//! impurity of those class labels.
//!
//! Labels depend only on the ranks of the outcomes. A row is above a quantile if the rows with
//! smaller ranks weigh at least the quantile's share of the node. A small node computes that weight
//! for every row by comparing all pairs. A large node finds each quantile's rank by bisection.
//! Neither has a branch that depends on a row.

use fearless_simd::{Simd, i32x8, prelude::*, u32x8};
use fearless_simd_macros::simd;

use super::accumulator::{Accumulator, Reals, Sums};
use super::classes::fits_weight_limit;
use super::classification::ClassificationCriterion;
use super::impurity::Gini;
use super::packed::{PackedStatistics, Packing};
use super::statistics::{PrefixSums, RowStatistics};
use super::traits::Criterion;
use super::weights::NodeRows;
use crate::data::ClassLabels;
use crate::util::{Lanes, QUANTILE_TOLERANCE, Scratch, ensure_len};

/// Up to this many rows, comparing all pairs is faster than bisection.
const MAX_PAIRWISE_ROWS: usize = 64;
/// Up to this weight of a row, `f32` holds the weight of that many rows exactly.
const MAX_FIXED_POINT_COUNT: f64 = (1 << 18) as f64;

/// The decrease in the Gini impurity of the quantile intervals that the rows fall in.
#[derive(Clone)]
pub(crate) struct QuantileCriterion<'a> {
    /// The rank of each row's outcome. Equal outcomes have equal ranks.
    ranks: &'a [u32],
    /// The probabilities of the quantiles, in ascending order.
    probabilities: &'a [f64],
    classification: ClassificationCriterion<'a, Gini>,
    buffers: Scratch<NodeBuffers>,
}

/// The ranks, weights and labels of a node's rows. The weights are of either accumulator.
#[derive(Default)]
struct NodeBuffers {
    ranks: Vec<Lanes<i32>>,
    weights: Vec<Lanes<f64>>,
    labels: Vec<Lanes<i32>>,
}

impl<'a> QuantileCriterion<'a> {
    /// `intervals` must have a class for each interval between `probabilities`, and needs no rows.
    pub fn new(ranks: &'a [u32], probabilities: &'a [f64], intervals: &'a ClassLabels) -> Self {
        let classification = ClassificationCriterion::new(intervals);
        Self { ranks, probabilities, classification, buffers: Scratch::default() }
    }

    /// Sets `labels` to the number of node quantiles below each row's outcome, and returns the
    /// weights of the rows.
    #[simd]
    #[inline(never)]
    fn relabel_rows<'s, S: Simd, A: Accumulator>(
        &'s mut self,
        simd: S,
        node: &NodeRows,
    ) -> (&'s [Lanes<i32>], &'s [Lanes<A>], &'s mut ClassificationCriterion<'a, Gini>) {
        let chunk_count = node.rows.chunks().len();
        let (ranks, labels) = (
            ensure_len(&mut self.buffers.0.ranks, chunk_count),
            ensure_len(&mut self.buffers.0.labels, chunk_count),
        );
        let weights = A::reuse_buffer(ensure_len(&mut self.buffers.0.weights, chunk_count));
        let (zero, weight_scale) =
            (Sums::<S, A>::splat(simd, A::default()), node.weights.get_scale::<A>());
        let mut weight_sum = zero;
        let (mut min_ranks, mut max_ranks) = (i32x8::splat(simd, i32::MAX), i32x8::splat(simd, 0));
        for (chunk, (ranks, weights)) in ranks.iter_mut().zip(&mut *weights).enumerate() {
            ranks.0 = u32x8::load_array(simd, node.rows.gather(chunk, self.ranks))
                .cast_signed()
                .to_array();
            weights.0 = A::round(node.read_weights(simd, chunk) * weight_scale).to_array();
            weight_sum += A::load(simd, weights);
            (min_ranks, max_ranks) =
                (min_ranks.min(ranks.load(simd)), max_ranks.max(ranks.load(simd)));
        }
        let node_weight = (1.0 - QUANTILE_TOLERANCE) * weight_sum.reduce_sum().into();
        let get_target = |probability: f64| {
            let target = probability * node_weight;
            if A::IS_FIXED_POINT { target.ceil() } else { target }
        };
        labels.fill(Lanes::default());
        if node.rows.len() <= MAX_PAIRWISE_ROWS {
            for (labels, thresholds) in labels.iter_mut().zip(&*ranks) {
                let weights_below =
                    A::to_reals(A::sum_left_terms(thresholds.load(simd) - 1, ranks, weights));
                for &probability in self.probabilities {
                    let is_above = A::narrow_mask(
                        weights_below.simd_ge(A::splat_real(simd, get_target(probability))),
                    );
                    labels.0 = (labels.load(simd) - is_above.to_vector()).to_array();
                }
            }
        } else {
            let (mut low, max_rank) = (min_ranks.reduce_min(), max_ranks.reduce_max());
            for &probability in self.probabilities {
                // The quantile is the smallest rank whose cumulative weight reaches the target.
                let (target, mut len) = (get_target(probability), max_rank - low + 1);
                while len > 1 {
                    let (middle, mut sum) = (low + len / 2, zero);
                    for (ranks, weights) in ranks.iter().zip(&*weights) {
                        sum +=
                            A::keep_lanes(ranks.load(simd).simd_lt(middle), A::load(simd, weights));
                    }
                    low = std::hint::select_unpredictable(
                        sum.reduce_sum().into() < target,
                        middle,
                        low,
                    );
                    len -= len / 2;
                }
                for (labels, ranks) in labels.iter_mut().zip(&*ranks) {
                    labels.0 =
                        (labels.load(simd) - ranks.load(simd).simd_gt(low).to_vector()).to_array();
                }
            }
        }
        (labels, weights, &mut self.classification)
    }
}

impl Criterion for QuantileCriterion<'_> {
    const SUPPORTS_FIXED_POINT: bool = true;
    const HAS_CLASSES: bool = true;

    #[inline(always)]
    fn fits_fixed_point(&self, node: &NodeRows) -> bool {
        node.weights.are_counts
            && node.weights.max_ratio <= MAX_FIXED_POINT_COUNT
            && fits_weight_limit(node)
    }

    #[inline(always)]
    fn pack_statistics<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut PackedStatistics,
    ) -> Packing {
        let (labels, weights, classification) = self.relabel_rows::<S, i32>(simd, node);
        let read_chunk = {
            #[inline(always)]
            |chunk: usize| (labels[chunk].load(simd), weights[chunk].load(simd))
        };
        classification.pack_statistics_of(simd, node, read_chunk, statistics)
    }

    #[simd]
    #[inline(never)]
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        let (labels, weights, classification) = self.relabel_rows::<S, A>(simd, node);
        let read_chunk = {
            #[inline(always)]
            |chunk: usize| (labels[chunk].load(simd), A::load(simd, &weights[chunk]))
        };
        classification.write_statistics_of(simd, node, read_chunk, statistics)
    }

    fn list_response_channels(&self, statistics: &RowStatistics<f64>) -> Vec<usize> {
        self.classification.list_response_channels(statistics)
    }

    fn gain_scale(&self) -> f64 {
        self.classification.gain_scale()
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A> {
        self.classification.compute_gain(sums)
    }

    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        self.classification.compute_gain_bound(start, end)
    }
}
