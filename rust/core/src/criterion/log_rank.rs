//! The fast log-rank criterion of survival forests (Sverdrup et al., 2025).
//!
//! In each node, a row's *expected* events are its weight times the node's Nelson-Aalen cumulative
//! hazard at its time. For a child with D observed and E expected events, the gain is the sum of
//! `(D − E)² / E` over both children, and over the causes. A child with E = 0 has no row at risk at
//! any of the node's events, and is not allowed.
//!
//! # Hazards without a sort
//!
//! The rows of a node are not in order of time. Each has a key (see [`KeyLayout`]), and a histogram
//! of the keys gives the hazards. The node then renumbers its rows' bins by its own event times, so
//! a child's histogram is no larger than its parent.
//!
//! # Channels
//!
//! In `f64`, each cause has the channels `D − E` and `E`, divided by the node's events. Fixed point
//! serves only small nodes with one cause and integer weights, whose [`PackedStatistics`] hold the
//! exact D in [`WEIGHT`] and a scaled E in [`RESPONSE`].
//!
//! # Upper bound within an interval
//!
//! Neither D nor E decreases as rows move to the left child, so (D, E) stays in the rectangle that
//! the ends of the interval span. The gain is convex, and is therefore largest at a corner.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fearless_simd::{Simd, f64x8, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::accumulator::{Accumulator, Mask, Reals, Sums};
use super::packed::{COUNT_SHIFT, PackedStatistics, Packing, store_words};
use super::residuals::{has_unscaled_weights, residual_channels};
use super::statistics::{COUNT, GainUnits, PrefixSums, RESPONSE, RowStatistics, WEIGHT};
use super::traits::{Criterion, CriterionVisitor};
use super::weights::{NodeRows, TreeWeights};
use crate::data::{KeyLayout, MAX_CAUSES};
use crate::util::{Lanes, Scratch, ensure_len, flatten};

/// A smaller fraction of the node's expected events is rounding error.
const MIN_EXPECTED_FRACTION: f64 = 1e-13;
/// The least positive fixed-point term that rounding changes by only about 3e-7 of itself.
const MIN_PRECISE_TERM: f64 = (1 << 20) as f64;
/// In a larger node, the smallest term would often be less than [`MIN_PRECISE_TERM`].
const MAX_PACKED_ROWS: usize = 64;
const SINGLE_CAUSE: KeyLayout = KeyLayout { cause_count: 1 };

/// The log-rank statistic of a split, with the Poisson approximation of its variance.
#[derive(Clone)]
pub(crate) struct LogRank<'a> {
    root_keys: &'a [u32],
    layout: KeyLayout,
    /// Each row's key in the latest node that held it. The tasks of one tree have disjoint rows, and
    /// use the same array so that their sums do not depend on where a task starts.
    keys: Arc<[AtomicU32]>,
    /// The fixed-point value of one event in the current node.
    event_unit: i32,
    node: Scratch<NodeHazards>,
}

/// The Nelson-Aalen estimate of one node, and its rows.
#[derive(Default)]
struct NodeHazards {
    /// The key and the weight of each row. The weights after the last row are 0.
    keys: Vec<Lanes<i32>>,
    weights: Vec<Lanes<f64>>,
    /// Indexed by key. It holds each key's weight, and then each cause's cumulative hazard.
    cells: Vec<f64>,
    /// The first key of the bin that replaces each bin.
    merged_keys: Vec<u32>,
    /// The total weight of the events.
    event_weight: f64,
}

impl NodeHazards {
    /// Estimates the hazards, and renumbers the bins in `all_keys`. Returns false if the node has
    /// no event.
    #[inline(always)]
    fn estimate<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        layout: KeyLayout,
        all_keys: &[AtomicU32],
    ) -> bool {
        let (chunks, slot_count) = (node.rows.chunks(), 1 << layout.cause_bits());
        let keys = ensure_len(&mut self.keys, chunks.len());
        let weights = ensure_len(&mut self.weights, chunks.len());
        let mut max_keys = i32x8::splat(simd, 0);
        for (chunk, rows) in chunks.iter().enumerate() {
            let row_keys =
                i32x8::from_fn(simd, |lane| all_keys[rows[lane] as usize].load(Relaxed) as i32);
            (keys[chunk].0, max_keys) = (*row_keys, max_keys.max(row_keys));
            weights[chunk].0 = node.read_weights(simd, chunk).to_array();
        }
        let (keys, bin_count) = (flatten(keys), layout.get_bin(max_keys.reduce_max() as u32) + 1);
        let cells = ensure_len(&mut self.cells, bin_count * slot_count);
        cells.fill(0.0);
        for (&key, weight) in keys.iter().zip(flatten(weights)).take(node.rows.len()) {
            cells[key as usize] += weight;
        }

        // Summing from the last bin avoids cancellation. The censored slot takes the weight at risk.
        let mut at_risk = 0.0;
        for bin in cells.chunks_exact_mut(slot_count).rev() {
            at_risk += bin[1..].iter().fold(bin[0], |sum, weight| sum + weight);
            bin[slot_count - 1] = at_risk;
        }
        let merged_keys = ensure_len(&mut self.merged_keys, bin_count);
        let (mut hazards, mut event_weight, mut merged_bin) = ([0.0; MAX_CAUSES], 0.0, 0);
        for (bin, merged_key) in cells.chunks_exact_mut(slot_count).zip(&mut *merged_keys) {
            let (at_risk, mut has_event) = (bin[slot_count - 1], false);
            for (cell, hazard) in bin.iter_mut().zip(&mut hazards[..layout.cause_count]) {
                (has_event, event_weight) = (has_event | (*cell > 0.0), event_weight + *cell);
                *hazard += *cell / at_risk;
                *cell = *hazard;
            }
            merged_bin += u32::from(has_event);
            *merged_key = merged_bin << layout.cause_bits();
        }
        for (&row, &key) in node.rows.iter().zip(keys) {
            let slot = key as u32 & layout.censored_slot();
            all_keys[row as usize].store(merged_keys[layout.get_bin(key as u32)] | slot, Relaxed);
        }
        self.event_weight = event_weight;
        event_weight > 0.0
    }

    /// Returns the observed and the expected events of one cause, for one chunk of rows.
    #[inline(always)]
    fn read_events<S: Simd>(
        &self,
        simd: S,
        layout: KeyLayout,
        (chunk, slot): (usize, usize),
    ) -> (f64x8<S>, f64x8<S>) {
        let (keys, weights) = (self.keys[chunk].load(simd), f64::load(simd, &self.weights[chunk]));
        let slots = keys & layout.censored_slot() as i32;
        let cells = (keys - slots + slot as i32).to_array();
        let hazards = f64x8::from_fn(simd, |lane| self.cells[cells[lane] as usize]);
        (f64::keep_lanes(slots.simd_eq(slot as i32), weights), weights * hazards)
    }
}

impl<'a> LogRank<'a> {
    pub fn new(root_keys: &'a [u32], layout: KeyLayout) -> Self {
        Self { root_keys, layout, keys: Arc::default(), event_unit: 0, node: Scratch::default() }
    }

    /// Writes the `f64` channels. The layout is an argument so that it can be a constant.
    #[inline(always)]
    fn write_channels<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        (node, layout): (&NodeRows, KeyLayout),
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        let hazards = &mut self.node.0;
        if !hazards.estimate(simd, node, layout, &self.keys) {
            return false;
        }
        let used_count = RESPONSE + 2 * layout.cause_count;
        let stored_count = used_count.next_multiple_of(4);
        let vectors = statistics.reset(node, stored_count);
        if used_count < stored_count {
            vectors.fill(Lanes::default());
        }
        statistics.extra_channels.extend(RESPONSE + 1..used_count);
        statistics.totals.clear();
        statistics.totals.resize(stored_count, A::default());
        statistics.means.resize(stored_count, A::Float::default());
        statistics.gain_units =
            GainUnits { unit: hazards.event_weight, max_gain: 1.0, min_precise_gain: 0.0 };

        let (zero, scale) = (Sums::<S, A>::splat(simd, A::default()), 1.0 / hazards.event_weight);
        let (mut weight_sum, mut max_residuals) = (zero, f64x8::splat(simd, 0.0));
        for (channels, weights) in (statistics.vectors.chunks_exact_mut(stored_count))
            .zip(&hazards.weights[..node.rows.chunks().len()])
        {
            let weights = f64::load(simd, weights);
            let is_in_node = f64::narrow_mask(weights.simd_gt(0.0));
            channels[COUNT].0 = A::keep_lanes(is_in_node, zero + A::from(true)).to_array();
            channels[WEIGHT].0 = A::round(weights).to_array();
            weight_sum += A::round(weights);
        }
        statistics.totals[COUNT] = A::from_count(node.rows.len() as i32);
        statistics.totals[WEIGHT] = weight_sum.reduce_sum();
        for (slot, channel) in residual_channels(layout.cause_count).enumerate() {
            let (mut residual_sum, mut expected_sum) = (zero, zero);
            for chunk in 0..node.rows.chunks().len() {
                let (observed, expected) = hazards.read_events(simd, layout, (chunk, slot));
                max_residuals = max_residuals.max((observed - expected).abs());
                let (residuals, expected) =
                    (A::round((observed - expected) * scale), A::round(expected * scale));
                let channels = &mut statistics.vectors[chunk * stored_count + channel..][..2];
                (channels[0].0, channels[1].0) = (residuals.to_array(), expected.to_array());
                (residual_sum, expected_sum) = (residual_sum + residuals, expected_sum + expected);
            }
            statistics.totals[channel] = residual_sum.reduce_sum();
            statistics.totals[channel + 1] = expected_sum.reduce_sum();
        }
        max_residuals.reduce_max() > 0.0
    }

    /// Returns the channel of each cause's `D − E`. If the number of channels is a constant, the
    /// limit lets the compiler remove the loop over them.
    #[inline(always)]
    fn iter_channels(&self, channel_count: usize) -> impl Iterator<Item = usize> {
        residual_channels(self.layout.cause_count.clamp(1, channel_count / 2 - 1))
    }
}

/// Returns the sum of `(D − E)² / E` over both children, given each child's `D − E` and `E`.
#[inline(always)]
fn sum_children<S: Simd, A: Accumulator>(
    [left_residual, right_residual]: [Reals<S, A>; 2],
    [left_expected, right_expected]: [Reals<S, A>; 2],
    min_expected: Reals<S, A>,
) -> Reals<S, A> {
    let (left, right) = (left_expected.max(min_expected), right_expected.max(min_expected));
    (left_residual * left_residual * right + right_residual * right_residual * left)
        / (left * right)
}

/// Returns one cause's gain if the left child has this `D − E`, and the `E` of `sums`.
#[inline(always)]
fn compute_cause_gain<S: Simd, A: Accumulator>(
    sums: PrefixSums<S, A>,
    channel: usize,
    left_residual: Reals<S, A>,
) -> Reals<S, A> {
    sum_children::<S, A>(
        [left_residual, sums.total(channel) - left_residual],
        [sums.left(channel + 1), sums.right(channel + 1)],
        sums.splat(MIN_EXPECTED_FRACTION),
    )
}

impl Criterion for LogRank<'_> {
    const SUPPORTS_FIXED_POINT: bool = true;
    const CAN_SELECT_ROWS: bool = true;

    fn select_rows<V: CriterionVisitor>(&self, rows: &[u32], visitor: V) -> V::Output {
        let keys: Vec<u32> =
            rows.iter().map(|&row| self.keys[row as usize].load(Relaxed)).collect();
        visitor.visit(LogRank::new(&keys, self.layout))
    }

    fn start_tree(&mut self, _: &TreeWeights) {
        self.keys = self.root_keys.iter().copied().map(AtomicU32::new).collect();
    }

    #[inline(always)]
    fn fits_fixed_point(&self, node: &NodeRows) -> bool {
        self.layout == SINGLE_CAUSE
            && node.rows.len() <= MAX_PACKED_ROWS
            && has_unscaled_weights(node)
    }

    #[inline(always)]
    fn pack_statistics<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut PackedStatistics,
    ) -> Packing {
        let (hazards, weight_scale) = (&mut self.node.0, node.weights.inverse_unit);
        if !hazards.estimate(simd, node, SINGLE_CAUSE, &self.keys) {
            return Packing::Pure;
        }
        // The margin leaves room for the rounding errors of all rows.
        let event_count = (hazards.event_weight * weight_scale + 0.5) as i32;
        self.event_unit = (i32::MAX - MAX_PACKED_ROWS as i32) / event_count;
        let (unit, zero) = (f64::from(self.event_unit), i32x8::splat(simd, 0));
        let (mut sums, mut residual_bits) = ([zero; 2], zero);
        let mut min_terms = f64x8::splat(simd, unit);
        let rows = ensure_len(&mut statistics.rows, node.rows.chunks().len());
        for (chunk, out) in rows.iter_mut().enumerate() {
            let (observed, expected) = hazards.read_events(simd, SINGLE_CAUSE, (chunk, 0));
            let terms = expected * (weight_scale * unit);
            min_terms = terms.simd_gt(0.0).select(min_terms.min(terms), min_terms);
            let (observed, expected) = (i32::round(observed * weight_scale), i32::round(terms));
            let counts = i32::round(f64::load(simd, &hazards.weights[chunk]) * weight_scale).min(1);
            store_words([observed | counts << COUNT_SHIFT, expected], out, &mut sums);
            residual_bits |= observed * self.event_unit - expected;
        }
        let min_term = min_terms.reduce_min();
        if residual_bits.simd_eq(0).all_true() {
            return Packing::Pure;
        } else if min_term < MIN_PRECISE_TERM {
            return Packing::Unsupported;
        }
        // No row's `D / E` exceeds its weight divided by `min_term`, which bounds the gain.
        let max_ratio = node.weights.max_ratio * unit / min_term;
        statistics.gain_units = GainUnits {
            unit: node.weights.unit / unit,
            max_gain: f64::from(event_count) * unit * max_ratio,
            min_precise_gain: 4.0 * MIN_PRECISE_TERM * MIN_PRECISE_TERM / min_term,
        };
        statistics.finish::<S, 0>(sums, (true, true))
    }

    #[inline(always)]
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        #[simd]
        #[inline(never)]
        fn write<S: Simd, A: Accumulator>(
            simd: S,
            criterion: &mut LogRank,
            node: &NodeRows,
            statistics: &mut RowStatistics<A>,
        ) -> bool {
            match criterion.layout {
                SINGLE_CAUSE => criterion.write_channels(simd, (node, SINGLE_CAUSE), statistics),
                layout => criterion.write_channels(simd, (node, layout), statistics),
            }
        }
        if A::IS_FIXED_POINT {
            // This sends the node to `f64`, and lets the compiler remove the general `i32` search.
            statistics.gain_units.min_precise_gain = f64::INFINITY;
            return true;
        }
        write(simd, self, node, statistics)
    }

    fn list_response_channels(&self, _: &RowStatistics<f64>) -> Vec<usize> {
        residual_channels(self.layout.cause_count).collect()
    }

    fn gain_scale(&self) -> f64 {
        1.0
    }

    #[inline(always)]
    fn is_gain_bounded(&self) -> bool {
        false
    }

    /// In fixed point, an infeasible split has a gain of 0. That is too small to be precise, so
    /// `f64` decides the node if it has no better split.
    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A> {
        if A::IS_FIXED_POINT {
            let unit = A::from_count(self.event_unit);
            let left = sums.left_sum(WEIGHT) * unit - sums.left_sum(RESPONSE);
            let total = sums.total_sum(WEIGHT) * unit - sums.total_sum(RESPONSE);
            let expected = [sums.left(RESPONSE), sums.right(RESPONSE)];
            let residuals = [A::to_reals(left), A::to_reals(total - left)];
            let gains = sum_children::<S, A>(residuals, expected, sums.splat(1.0));
            let zero = sums.splat(0.0);
            return expected[0].min(expected[1]).simd_gt(zero).select(gains, zero);
        }
        let mut gains = sums.splat(0.0);
        for channel in self.iter_channels(sums.channel_count()) {
            gains += compute_cause_gain(sums, channel, sums.left(channel));
        }
        gains
    }

    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        let mut bounds = start.splat(0.0);
        for channel in self.iter_channels(start.channel_count()) {
            let added_expected = end.left(channel + 1) - start.left(channel + 1);
            let mut bound = compute_cause_gain(start, channel, end.left(channel) + added_expected)
                .max(compute_cause_gain(end, channel, start.left(channel) - added_expected));
            // The caller checks the ends, but causes may have their maxima at different corners.
            if self.layout != SINGLE_CAUSE {
                bound = bound.max(compute_cause_gain(start, channel, start.left(channel)));
                bound = bound.max(compute_cause_gain(end, channel, end.left(channel)));
            }
            bounds += bound;
        }
        bounds
    }

    #[inline(always)]
    fn is_child_feasible<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        child_sum: impl Fn(usize) -> Reals<S, A>,
    ) -> Mask<S, A> {
        let mut expected = sums.splat(0.0);
        for channel in self.iter_channels(sums.channel_count()) {
            expected += child_sum(channel + 1);
        }
        expected.simd_gt(sums.splat(MIN_EXPECTED_FRACTION))
    }
}
