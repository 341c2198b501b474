//! The classification criterion: the decrease in an [`Impurity`], summed over outputs. The row
//! statistics are those of [`classes`].
//!
//! # Upper bound within an interval
//!
//! The gain is convex in the left child's class weights. With two classes, the weights that are
//! reachable between two splits lie in a rectangle. Two of its corners are those splits, which the
//! caller checks, so it is enough to evaluate the other two. With more classes,
//! [`Impurity::compute_gain_bound`] is used.

use std::marker::PhantomData;
use std::sync::Arc;

use fearless_simd::{Simd, f64x8, i32x8, prelude::*, u32x8};
use fearless_simd_macros::simd;

use super::accumulator::{Accumulator, Reals, Sums};
use super::classes::{self, ClassWeights, MAX_BITSET_CLASSES, MAX_FIXED_POINT_WEIGHT};
use super::impurity::Impurity;
use super::packed::{PackedStatistics, Packing};
use super::statistics::{PrefixSums, RESPONSE, RowStatistics, WEIGHT};
use super::traits::{Criterion, CriterionVisitor};
use super::variance_reduction::compute_pair_weight;
use super::weights::{NodeRows, TreeWeights};
use crate::data::ClassLabels;
use crate::util::ensure_len;

/// The approximate cost per row of the sorted scan, relative to the cost of scoring one class of
/// one split.
const SORTED_SCAN_COST: usize = 64;
/// The width of the class in `labelled_counts`. It holds any number up to `MAX_CLASSES`.
const LABEL_BITS: u32 = 17;

/// The decrease in the impurity `I`, summed over outputs.
#[derive(Clone)]
pub(crate) struct ClassificationCriterion<'a, I> {
    labels: &'a ClassLabels,
    /// If the tree's weights are counts, `count << LABEL_BITS | class` for each row, so that one load
    /// gives both. The class is that of the first output. It is `None` if those do not fit.
    labelled_counts: Option<Arc<[i32]>>,
    class_weights: ClassWeights,
    /// The factor that converts a sum of the statistics to a weight.
    weight_unit: f64,
    /// For the sorted scan, each channel's running weight and its [`Impurity::compute_class_term`].
    running_terms: Vec<(f64, f64)>,
    impurity: PhantomData<I>,
}

impl<'a, I: Impurity> ClassificationCriterion<'a, I> {
    pub fn new(labels: &'a ClassLabels) -> Self {
        Self {
            labels,
            labelled_counts: None,
            class_weights: ClassWeights::default(),
            weight_unit: 1.0,
            running_terms: vec![],
            impurity: PhantomData,
        }
    }

    /// Like [`Criterion::pack_statistics`], with the classes and counts of `read_chunk(chunk)`.
    #[inline(always)]
    pub(super) fn pack_statistics_of<S: Simd>(
        &self,
        simd: S,
        node: &NodeRows,
        read_chunk: impl Fn(usize) -> (i32x8<S>, i32x8<S>),
        statistics: &mut PackedStatistics,
    ) -> Packing {
        if self.labels.output_count() > 1 || self.labels.class_count() > MAX_BITSET_CLASSES {
            return Packing::Unsupported;
        }
        let packing = classes::pack_statistics(simd, node, read_chunk, statistics);
        if let Packing::Packed { class_count } = packing {
            let totals = &statistics.totals[..RESPONSE + class_count];
            statistics.gain_units = I::compute_gain_units(totals, node.weights.unit);
        }
        packing
    }

    /// Like [`Criterion::write_statistics`], with the classes and weights of `read_chunk(chunk)`.
    #[inline(always)]
    pub(super) fn write_statistics_of<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        read_chunk: impl Fn(usize) -> (i32x8<S>, Sums<S, A>),
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        let (labels, shape) =
            (self.labels, (self.labels.output_count(), self.labels.class_count()));
        let read_labels =
            |output: usize, chunk: usize| node.rows.gather(chunk, labels.output(output));
        if !self.class_weights.write_statistics(
            simd,
            node,
            shape,
            read_chunk,
            &read_labels,
            statistics,
        ) {
            return false;
        }
        self.weight_unit = if A::IS_FIXED_POINT { node.weights.unit } else { 1.0 };
        statistics.gain_units = I::compute_gain_units(&statistics.totals, self.weight_unit);
        if A::IS_FIXED_POINT && statistics.totals[WEIGHT].into() > MAX_FIXED_POINT_WEIGHT {
            statistics.gain_units.min_precise_gain = f64::INFINITY;
        }
        true
    }

    /// Adds the rows at `positions` one by one to an empty child, and calls `visit` with the
    /// child's score (see [`Impurity`]) after each. A row updates only the terms of its classes.
    fn for_each_prefix_score<'p, A: Accumulator>(
        &mut self,
        statistics: &RowStatistics<A>,
        positions: impl Iterator<Item = &'p u32>,
        mut visit: impl FnMut(f64),
    ) {
        let running_terms = ensure_len(&mut self.running_terms, statistics.channel_count());
        running_terms.fill((0.0, 0.0));
        let (mut term_sum, mut child_weight) = (0.0, 0.0);
        for &position in positions {
            statistics.for_each_term(position as usize, |channel, weight| {
                let weight = weight.into() * self.weight_unit;
                if channel == WEIGHT {
                    child_weight += weight;
                } else if channel >= RESPONSE {
                    let (class_weight, term) = &mut running_terms[channel];
                    *class_weight += weight;
                    let new_term = I::compute_class_term(*class_weight);
                    term_sum += new_term - std::mem::replace(term, new_term);
                }
            });
            visit(I::compute_score(term_sum, child_weight, statistics.one_hot_output_count as f64));
        }
    }
}

impl<I: Impurity> Criterion for ClassificationCriterion<'_, I> {
    const SUPPORTS_FIXED_POINT: bool = I::SUPPORTS_FIXED_POINT;
    const HAS_CLASSES: bool = true;
    const CAN_SELECT_ROWS: bool = true;

    fn select_rows<V: CriterionVisitor>(&self, rows: &[u32], visitor: V) -> V::Output {
        visitor.visit(ClassificationCriterion::<I>::new(&self.labels.select_rows(rows)))
    }

    fn start_tree(&mut self, weights: &TreeWeights) {
        const ROUNDING_OFFSET: f64 = (1_u64 << 52) as f64;
        let fits = I::SUPPORTS_FIXED_POINT
            && weights.are_counts
            && weights.max_ratio < f64::from(i32::MAX >> LABEL_BITS);
        let pack = |(weight, &class): (&f64, &u32)| {
            ((weight * weights.inverse_unit + ROUNDING_OFFSET).to_bits() as i32) << LABEL_BITS
                | class as i32
        };
        self.labelled_counts =
            fits.then(|| weights.values.iter().zip(self.labels.output(0)).map(pack).collect());
    }

    #[inline(always)]
    fn fits_fixed_point(&self, node: &NodeRows) -> bool {
        self.labelled_counts.is_some() && classes::fits_weight_limit(node)
    }

    #[inline(always)]
    fn pack_statistics<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut PackedStatistics,
    ) -> Packing {
        let counts = self.labelled_counts.as_deref().unwrap_or_default();
        self.pack_statistics_of(
            simd,
            node,
            #[inline(always)]
            |chunk| read_labelled_counts::<S, i32>(simd, node, counts, chunk),
            statistics,
        )
    }

    #[simd]
    #[inline(never)]
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        let (labels, counts) = (self.labels.output(0), self.labelled_counts.take());
        let count_slice = counts.as_deref().unwrap_or_default();
        let read_chunk = {
            #[inline(always)]
            |chunk: usize| {
                if A::IS_FIXED_POINT {
                    return read_labelled_counts::<S, A>(simd, node, count_slice, chunk);
                }
                let weights = f64x8::load_array(simd, node.rows.gather(chunk, node.weights.values));
                (
                    u32x8::load_array(simd, node.rows.gather(chunk, labels)).cast_signed(),
                    A::round(weights),
                )
            }
        };
        let is_impure = self.write_statistics_of(simd, node, read_chunk, statistics);
        self.labelled_counts = counts;
        is_impure
    }

    fn list_response_channels(&self, statistics: &RowStatistics<f64>) -> Vec<usize> {
        // With two classes, the probability of one determines that of the other.
        let end =
            if self.labels.class_count() == 2 { RESPONSE + 1 } else { statistics.channel_count() };
        (RESPONSE..end).collect()
    }

    fn monotonic_channel(&self) -> (usize, f64) {
        (RESPONSE + 1, 1.0)
    }

    fn gain_scale(&self) -> f64 {
        I::GAIN_SCALE / self.labels.output_count() as f64
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A> {
        if is_binary(sums) {
            let class_weights = [sums.left_sum(RESPONSE), sums.left_sum(RESPONSE + 1)];
            return I::compute_binary_gain(sums, class_weights);
        }
        I::compute_gain(sums)
    }

    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        if is_binary(end) {
            // At each corner, the interval's rows of one class go left and the others go right.
            let first = [start.left_sum(RESPONSE), end.left_sum(RESPONSE + 1)];
            let second = [end.left_sum(RESPONSE), start.left_sum(RESPONSE + 1)];
            return I::compute_binary_gain(end, first).max(I::compute_binary_gain(end, second));
        }
        let mut bound = start.splat(0.0);
        for channels in &self.class_weights.output_channels {
            bound += I::compute_gain_bound(start, end, channels.clone());
        }
        bound
    }

    #[inline(always)]
    fn uses_sorted_scan<A: Accumulator>(
        &self,
        statistics: &RowStatistics<A>,
        key_count: usize,
    ) -> bool {
        let row_count = statistics.row_count;
        key_count.min(row_count) * statistics.channel_count() > SORTED_SCAN_COST * row_count
    }

    /// Scores the left children in a forward pass and the right children in a backward pass.
    /// Subtracting the left child's class weights from the node's would lose precision.
    fn compute_sorted_gains<A: Accumulator>(
        &mut self,
        statistics: &RowStatistics<A>,
        order: &[u32],
        gains: &mut Vec<f64>,
    ) {
        let split_count = order.len() - 1;
        gains.clear();
        self.for_each_prefix_score(statistics, order.iter(), |left_score| gains.push(left_score));
        let (node_score, mut index) = (gains[split_count], split_count);
        gains.truncate(split_count);
        self.for_each_prefix_score(statistics, order[1..].iter().rev(), |right_score| {
            index -= 1;
            gains[index] += right_score - node_score;
        });
    }

    /// The Gini impurity of two classes is twice the variance of an indicator.
    #[inline(always)]
    fn read_as_outcomes(&self, rows: [u32; 4]) -> Option<([f64; 4], f64)> {
        let labels = rows.map(|row| self.labels.output(0)[row as usize]);
        // With two classes, each difference from the first is either 0 or the same number.
        let differences = labels.map(|label| label ^ labels[0]);
        let union = differences.iter().fold(0, |union, difference| union | difference);
        let is_binary = differences.iter().fold(true, |all, &d| all & ((d == 0) | (d == union)));
        let indicators = differences.map(|difference| f64::from(difference != 0));
        (is_binary && self.labels.output_count() == 1).then_some((indicators, I::PAIR_GAIN?))
    }

    #[inline(always)]
    fn compute_pair_gain(&self, rows: [u32; 2], weights: &TreeWeights) -> Option<f64> {
        let is_different = |labels: &&[u32]| labels[rows[0] as usize] != labels[rows[1] as usize];
        let gain = I::PAIR_GAIN? * compute_pair_weight(rows, weights.values) + f64::MIN_POSITIVE;
        Some(gain * f64::from(self.labels.outputs().filter(is_different).count() as i32))
    }
}

/// Returns the classes and the counts of one chunk of rows.
#[inline(always)]
fn read_labelled_counts<S: Simd, A: Accumulator>(
    simd: S,
    node: &NodeRows,
    labelled_counts: &[i32],
    chunk: usize,
) -> (i32x8<S>, Sums<S, A>) {
    let (counts, labels) = i32::pop_field(
        i32x8::load_array(simd, node.rows.gather(chunk, labelled_counts)),
        LABEL_BITS,
    );
    (labels, Sums::<S, A>::from_fn(simd, |lane| A::from_count(counts[lane])))
}

#[inline(always)]
fn is_binary<S: Simd, A: Accumulator>(sums: PrefixSums<S, A>) -> bool {
    sums.channel_count() == RESPONSE + 2
}
