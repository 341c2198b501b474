//! Scoring blocks of splits, checking their constraints, and keeping the best.

use std::ops::Range;

use fearless_simd::{Simd, i32x8, prelude::*};

use super::blocks::SplitBlocks;
use super::context::SplitContext;
use super::feature_batch::FeatureBatch;
use crate::criterion::{Accumulator, Criterion, Mask, PrefixSums, Reals, RowStatistics, WEIGHT};
use crate::util::{Lanes, ensure_len};

/// The best split of a node so far.
#[derive(Clone, Copy, Default)]
pub(super) struct BestSplit {
    /// The scaled gain, or 0 until a feasible split is found.
    pub gain: f64,
    pub id: i32,
    /// Whether `id` refers to the current feature batch. Otherwise the split precedes all of those.
    pub is_in_batch: bool,
}

impl BestSplit {
    /// Replaces the split with a split of the current batch, if that is better or wins a tie.
    #[inline(always)]
    pub fn update<A: Accumulator>(&mut self, gain: f64, id: i32) {
        let wins_tie =
            self.is_in_batch & (id < self.id) & (gain * (1.0 + A::TIE_TOLERANCE) >= self.gain);
        if wins_tie | (gain > self.gain * (1.0 + A::TIE_TOLERANCE)) {
            *self = Self {
                gain: if gain > self.gain { gain } else { self.gain },
                id,
                is_in_batch: true,
            };
        }
    }
}

/// The gain of each split in some [`SplitBlocks`].
#[derive(Default)]
pub(super) struct BlockGains<A: Accumulator> {
    /// The gains as the criterion computes them.
    pub raw: Vec<Lanes<A::Float>>,
    /// The gains after raising them to the floor, or 0 for the splits that are infeasible.
    feasible: Vec<Lanes<A::Float>>,
}

/// The values that are needed in order to score and check the splits of one node.
pub(super) struct Scorer<'a, A: Accumulator> {
    pub statistics: &'a RowStatistics<A>,
    pub context: &'a SplitContext<'a>,
    /// The least sum of the count channel in each child.
    min_child_count: f64,
    /// Gains below this are rounding error, and are raised to it so that they tie. It is positive.
    pub gain_floor: f64,
}

impl<'a, A: Accumulator> Scorer<'a, A> {
    #[inline(always)]
    pub fn new(statistics: &'a RowStatistics<A>, context: &'a SplitContext<'a>) -> Self {
        Self {
            statistics,
            context,
            min_child_count: (f64::from(context.min_child_rows as i32) - 0.5)
                * statistics.count_unit,
            gain_floor: statistics.gain_units.get_floor(),
        }
    }

    /// Returns the lanes in which the left child of `left_split` and the right child of
    /// `right_split` both satisfy the child constraints, including the criterion's.
    ///
    /// To check one split, pass it twice. To check whether any split in an interval can be
    /// feasible, pass the interval's end and then its start, which give the largest children.
    #[inline(always)]
    pub fn are_children_feasible<S: Simd>(
        &self,
        criterion: &impl Criterion,
        left_split: PrefixSums<S, A>,
        right_split: PrefixSums<S, A>,
    ) -> Mask<S, A> {
        let is_at_least = {
            #[inline(always)]
            |channel: usize, limit: f64| {
                left_split
                    .left(channel)
                    .min(right_split.right(channel))
                    .simd_ge(left_split.splat(limit))
            }
        };
        let mut is_feasible = is_at_least(self.statistics.count_channel, self.min_child_count);
        if !A::IS_FIXED_POINT && self.context.tree.min_child_weight > 0.0 {
            is_feasible &= is_at_least(WEIGHT, self.context.tree.min_child_weight);
        }
        is_feasible
            & criterion.is_child_feasible(
                left_split,
                #[inline(always)]
                |channel| left_split.left(channel),
            )
            & criterion.is_child_feasible(
                right_split,
                #[inline(always)]
                |channel| right_split.right(channel),
            )
    }

    /// Writes the `gains` of a `range` of `blocks`, and updates `best` with the best of them.
    #[inline(always)]
    pub fn score_blocks<S: Simd>(
        &self,
        simd: S,
        criterion: &impl Criterion,
        (batch, blocks, range): (&FeatureBatch, &SplitBlocks<A>, Range<usize>),
        gains: &mut BlockGains<A>,
        best: &mut BestSplit,
    ) {
        let raw_gains = &mut ensure_len(&mut gains.raw, range.end)[range.start..];
        let feasible_gains = &mut ensure_len(&mut gains.feasible, range.end)[range.start..];
        let (zero, floor) = (A::splat_real(simd, 0.0), A::splat_real(simd, self.gain_floor));
        let (mut max_gains, tie_factor) = (zero, A::splat_real(simd, 1.0 - A::TIE_TOLERANCE));
        for ((raw_gains, feasible_gains), block) in
            raw_gains.iter_mut().zip(&mut *feasible_gains).zip(range.clone())
        {
            let sums = PrefixSums::new(simd, blocks.get_sums(block), self.statistics);
            let unfloored = criterion.compute_gain(sums);
            raw_gains.0 = unfloored.to_array();
            // Unlike a SIMD `max`, this maps NaN to the floor on every instruction set.
            let gains = unfloored.simd_gt(floor).select(unfloored, floor);
            let mut is_feasible = self.are_children_feasible(criterion, sums, sums);
            if !A::IS_FIXED_POINT {
                is_feasible &= gains.simd_ge(max_gains.max(sums.splat(best.gain)) * tie_factor);
                if let Some(monotonic) = self.context.monotonic {
                    let get_feature = |lane: usize| {
                        batch.slots[(blocks.ids[block].0[lane] >> blocks.key_bits) as usize]
                            .feature()
                    };
                    is_feasible &= monotonic.find_feasible_lanes(
                        sums,
                        criterion.monotonic_channel(),
                        &get_feature,
                    );
                }
                is_feasible = criterion.filter_feasible_splits(sums, unfloored, is_feasible);
            }
            let gains = is_feasible.select(gains, zero);
            (feasible_gains.0, max_gains) = (gains.to_array(), max_gains.max(gains));
        }

        let max_gain = max_gains.reduce_max();
        let (min_tied_gain, mut min_ids) = (tie_factor * max_gain, i32x8::splat(simd, i32::MAX));
        for (gains, ids) in feasible_gains.iter().zip(&blocks.ids[range]) {
            let is_tied =
                A::narrow_mask(Reals::<S, A>::load_array(simd, gains.0).simd_ge(min_tied_gain));
            min_ids = is_tied.select(min_ids.min(ids.load(simd)), min_ids);
        }
        best.update::<A>(max_gain.into(), min_ids.reduce_min());
    }
}
