//! The absolute error criterion, for leaves that predict a weighted median.
//!
//! Absolute error about the median is not a function of sums over rows, so histograms do not apply.
//! The splitter sorts the rows by each feature instead. A forward pass over that order computes the
//! error of every left child, and a backward pass that of every right child. Each pass maintains a
//! running weighted median with two heaps, which takes O(n log n) time for n rows of similar
//! weight.
//!
//! The outcomes are sorted once per node, so that the heaps hold integer ranks and never compare
//! floats. They are also centred on the node's median, to limit cancellation error.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fearless_simd::Simd;

use super::accumulator::{Accumulator, Reals};
use super::squared_error::SquaredError;
use super::statistics::{GainUnits, PrefixSums, RowStatistics};
use super::traits::Criterion;
use super::weights::NodeRows;
use crate::data::Outcomes;
use crate::util::compute_weighted_median;

/// The decrease in weighted absolute error about the median, summed over outputs.
#[derive(Clone)]
pub(crate) struct AbsoluteError<'a> {
    outcomes: &'a Outcomes,
    /// Its statistics provide the row weights and the order of categories.
    squared_error: SquaredError<'a>,
    /// For each output in turn, the node's `(outcome − median, weight)` pairs in ascending order.
    sorted_outcomes: Vec<(f64, f64)>,
    /// For each output in turn, the index among those pairs of the row at each position.
    ranks: Vec<u32>,
    row_count: usize,
    /// The node's absolute error before it is split.
    node_error: f64,
    running_median: RunningMedian,
}

impl<'a> AbsoluteError<'a> {
    pub fn new(outcomes: &'a Outcomes) -> Self {
        Self {
            outcomes,
            squared_error: SquaredError::new(outcomes),
            sorted_outcomes: vec![],
            ranks: vec![],
            row_count: 0,
            node_error: 0.0,
            running_median: RunningMedian::default(),
        }
    }
}

impl Criterion for AbsoluteError<'_> {
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        if !self.squared_error.write_statistics(simd, node, statistics) {
            return false;
        }
        let (rows, weights) = (node.rows, node.weights.values);
        (self.row_count, self.node_error) = (rows.len(), 0.0);
        self.sorted_outcomes.clear();
        self.ranks.resize(rows.len() * self.outcomes.output_count(), 0);
        let mut order: Vec<(f64, u32)> = Vec::with_capacity(rows.len());
        for (y, ranks) in self.outcomes.outputs().zip(self.ranks.chunks_mut(rows.len())) {
            order.clear();
            order.extend(rows.iter().map(|&row| y[row as usize]).zip(0..));
            order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            let start = self.sorted_outcomes.len();
            for (&(value, position), rank) in order.iter().zip(0..) {
                ranks[position as usize] = rank;
                self.sorted_outcomes.push((value, weights[rows[position as usize] as usize]));
            }
            let median = compute_weighted_median(&mut self.sorted_outcomes[start..].to_vec());
            for (value, weight) in &mut self.sorted_outcomes[start..] {
                *value -= median;
                self.node_error += value.abs() * *weight;
            }
        }
        statistics.gain_units =
            GainUnits { unit: 1.0, max_gain: self.node_error, min_precise_gain: 0.0 };
        true
    }

    fn list_response_channels(&self, statistics: &RowStatistics<f64>) -> Vec<usize> {
        self.squared_error.list_response_channels(statistics)
    }

    fn compute_gain<S: Simd, A: Accumulator>(&self, _: PrefixSums<S, A>) -> Reals<S, A> {
        unreachable!("absolute error always uses the sorted scan")
    }

    fn uses_sorted_scan<A: Accumulator>(&self, _: &RowStatistics<A>, _: usize) -> bool {
        true
    }

    fn compute_sorted_gains<A: Accumulator>(
        &mut self,
        statistics: &RowStatistics<A>,
        order: &[u32],
        gains: &mut Vec<f64>,
    ) {
        gains.clear();
        gains.resize(order.len() - 1, self.node_error);
        for (sorted_outcomes, ranks) in
            self.sorted_outcomes.chunks(self.row_count).zip(self.ranks.chunks(self.row_count))
        {
            self.running_median.clear();
            for (gain, &position) in gains.iter_mut().zip(order) {
                *gain -= self.running_median.insert(ranks[position as usize], sorted_outcomes);
            }
            self.running_median.clear();
            for (gain, &position) in gains.iter_mut().rev().zip(order.iter().rev()) {
                *gain -= self.running_median.insert(ranks[position as usize], sorted_outcomes);
            }
        }
        // With tied outcomes, all splits often have zero gain. Prefer the most balanced of them,
        // because the usual tie rule would remove one row per split and make the tree very deep.
        for (gain, left_count) in gains.iter_mut().zip(1..) {
            let balance = left_count.min(order.len() - left_count) as f64 / order.len() as f64;
            *gain = gain.max(statistics.gain_units.get_floor() * (1.0 + balance));
        }
    }

    /// Monotonic constraints imply a single output.
    fn compute_sorted_values(&mut self, order: &[u32], values: &mut Vec<[f64; 2]>) {
        values.resize(order.len() - 1, [0.0; 2]);
        let Self { running_median, sorted_outcomes, ranks, .. } = self;
        for (side, last) in [(0, 0), (1, values.len())] {
            running_median.clear();
            // The right child grows backwards, from the last row.
            for count in 0..values.len() {
                let index = last.abs_diff(count);
                running_median.insert(ranks[order[index] as usize], sorted_outcomes);
                values[index - side][side] = running_median.get_median(sorted_outcomes);
            }
        }
    }

    fn gain_scale(&self) -> f64 {
        self.outcomes.scale / self.outcomes.output_count() as f64
    }
}

/// The weighted median and absolute error of a growing set of values, identified by their ranks.
///
/// After each insertion, `lower` is the shortest nonempty prefix of the sorted set that holds at
/// least half of its weight. The largest element of `lower` is then the weighted median.
#[derive(Clone, Default)]
struct RunningMedian {
    lower: BinaryHeap<u32>,
    upper: BinaryHeap<Reverse<u32>>,
    /// The total weight in `upper` minus that in `lower`.
    weight_difference: f64,
    /// The sum of weight × value in `upper` minus that in `lower`.
    sum_difference: f64,
}

impl RunningMedian {
    fn clear(&mut self) {
        self.lower.clear();
        self.upper.clear();
        (self.weight_difference, self.sum_difference) = (0.0, 0.0);
    }

    /// `multiplier` is ±1 for a new element and ±2 for one that moves between the heaps. It is
    /// positive if the element enters `upper`.
    fn update_differences(&mut self, (value, weight): (f64, f64), multiplier: f64) {
        self.weight_difference += multiplier * weight;
        self.sum_difference += multiplier * weight * value;
    }

    /// Returns the median of a nonempty set. If it is an interval, returns the midpoint, as a leaf
    /// does.
    fn get_median(&self, sorted_outcomes: &[(f64, f64)]) -> f64 {
        let rank = *self.lower.peek().expect("the lower heap is never empty");
        let (value, weight) = sorted_outcomes[rank as usize];
        match self.upper.peek() {
            Some(&Reverse(next)) if self.weight_difference >= -1e-12 * weight => {
                value.midpoint(sorted_outcomes[next as usize].0)
            }
            _ => value,
        }
    }

    /// Inserts `sorted_outcomes[rank]`, and returns the absolute error about the new median.
    fn insert(&mut self, rank: u32, sorted_outcomes: &[(f64, f64)]) -> f64 {
        let get_outcome = |rank: u32| sorted_outcomes[rank as usize];
        if self.lower.peek().is_none_or(|&median| rank < median) {
            self.lower.push(rank);
            self.update_differences(get_outcome(rank), -1.0);
        } else {
            self.upper.push(Reverse(rank));
            self.update_differences(get_outcome(rank), 1.0);
        }
        while self.weight_difference > 0.0
            && let Some(Reverse(next)) = self.upper.pop()
        {
            self.lower.push(next);
            self.update_differences(get_outcome(next), -2.0);
        }
        let mut median = *self.lower.peek().expect("the lower heap is never empty");
        while self.lower.len() > 1 && self.weight_difference + 2.0 * get_outcome(median).1 <= 0.0 {
            self.upper.push(Reverse(median));
            self.update_differences(get_outcome(median), 2.0);
            self.lower.pop();
            median = *self.lower.peek().expect("the lower heap had at least two elements");
        }
        self.sum_difference - get_outcome(median).0 * self.weight_difference
    }
}
