//! The constraint `min_samples_arm` of generalized forests.
//!
//! The rows below an instrument's node mean are one *arm*, and the remaining rows are the other.
//! For a binary treatment these are the control and treated rows. Each child needs
//! `min_samples_arm` rows in both arms of every instrument, so each instrument has a *channel* (a
//! per-row statistic that the search sums) that counts the rows in its lower arm.

use std::ops::Range;

use fearless_simd::{Simd, f64x8, prelude::*};

use super::accumulator::{Accumulator, Mask, Reals, Sums};
use super::packed::{PackedStatistics, SPARE as LOWER_ARM_COUNT};
use super::statistics::{COUNT, PrefixSums, RowStatistics};
use super::weights::NodeRows;
use crate::util::{LANES, lane_indices};

#[derive(Clone)]
pub(super) struct ArmConstraint {
    min_samples_arm: usize,
    /// The channels of the current node's arms.
    channels: Range<usize>,
    /// The fields of the same names in the current node's [`RowStatistics`].
    count_channel: usize,
    count_unit: f64,
}

impl ArmConstraint {
    pub fn new(min_samples_arm: usize) -> Self {
        Self { min_samples_arm, channels: 0..0, count_channel: COUNT, count_unit: 1.0 }
    }

    /// Returns the node with row counts enabled if they are needed, or `None` if it has too few
    /// rows for both arms of both children.
    #[inline(always)]
    pub fn prepare_node<'a>(&self, node: &NodeRows<'a>) -> Option<NodeRows<'a>> {
        let needs_row_counts = node.needs_row_counts || self.min_samples_arm > 0;
        (node.rows.len() / 4 >= self.min_samples_arm)
            .then_some(NodeRows { needs_row_counts, ..*node })
    }

    /// Chooses the channels for `instrument_count` instruments, and returns how many it takes from
    /// `first_free_channel` onwards. One instrument uses [`COUNT`] if that is free.
    #[inline(always)]
    pub fn allocate_channels(
        &mut self,
        node: &NodeRows,
        instrument_count: usize,
        first_free_channel: usize,
    ) -> usize {
        let count = if self.min_samples_arm > 0 { instrument_count } else { 0 };
        if count == 1 && !node.needs_count_channel() {
            self.channels = COUNT..COUNT + 1;
            return 0;
        }
        self.channels = first_free_channel..first_free_channel + count;
        count
    }

    /// Writes the channels. `get_centered_instrument(instrument, chunk)` returns the instrument
    /// minus its node mean. Returns false if an arm is too small to be split.
    #[inline(always)]
    pub fn write_channels<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        get_centered_instrument: impl Fn(usize, usize) -> f64x8<S>,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        (self.count_channel, self.count_unit) = (statistics.count_channel, statistics.count_unit);
        let (unit, mut is_splittable) = (A::round(f64x8::splat(simd, self.count_unit)), true);
        for (instrument, channel) in self.channels.clone().enumerate() {
            let (mut sum, mut positions) =
                (Sums::<S, A>::splat(simd, A::default()), lane_indices(simd));
            for chunk in 0..statistics.chunk_count() {
                let is_below =
                    f64::narrow_mask(get_centered_instrument(instrument, chunk).simd_lt(0.0));
                let terms =
                    A::keep_lanes(is_below & positions.simd_lt(statistics.row_count as i32), unit);
                statistics.vectors[chunk * statistics.stored_count + channel].0 = terms.to_array();
                (sum, positions) = (sum + terms, positions + LANES as i32);
            }
            statistics.totals[channel] = sum.reduce_sum();
            statistics.extra_channels.push(channel);
            let lower_count = (statistics.totals[channel].into() / self.count_unit + 0.5) as usize;
            is_splittable &=
                lower_count.min(statistics.row_count - lower_count) >= 2 * self.min_samples_arm;
        }
        is_splittable
    }

    /// Returns whether both arms of a node with packed `statistics` are large enough to be split.
    /// The channel `LOWER_ARM_COUNT` must have been packed.
    #[inline(always)]
    pub fn is_packed_node_splittable(&self, statistics: &PackedStatistics) -> bool {
        let (count, lower_count) = (statistics.totals[COUNT], statistics.totals[LOWER_ARM_COUNT]);
        lower_count.min(count - lower_count) as usize >= 2 * self.min_samples_arm
    }

    /// Implements
    /// [`Criterion::is_packed_split_feasible`](super::Criterion::is_packed_split_feasible).
    #[inline(always)]
    pub fn is_packed_split_feasible<S: Simd>(&self, sums: PrefixSums<S, i32>) -> Mask<S, i32> {
        let (lower, lower_total) =
            (sums.left_sum(LOWER_ARM_COUNT), sums.total_sum(LOWER_ARM_COUNT));
        let (upper, upper_total) =
            (sums.left_sum(COUNT) - lower, sums.total_sum(COUNT) - lower_total);
        let min_count = lower.min(upper).min(lower_total - lower).min(upper_total - upper);
        min_count.simd_gt(self.min_samples_arm as i32 - 1)
    }

    /// Implements [`Criterion::is_child_feasible`](super::Criterion::is_child_feasible).
    #[inline(always)]
    pub fn is_child_feasible<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        child_sum: impl Fn(usize) -> Reals<S, A>,
    ) -> Mask<S, A> {
        let (row_count, mut min_arm_count) =
            (child_sum(self.count_channel), sums.splat(f64::INFINITY));
        for channel in self.channels.clone() {
            min_arm_count =
                min_arm_count.min(child_sum(channel)).min(row_count - child_sum(channel));
        }
        // Half a row is the tolerance for rounding error.
        min_arm_count.simd_ge(sums.splat((self.min_samples_arm as f64 - 0.5) * self.count_unit))
    }
}
