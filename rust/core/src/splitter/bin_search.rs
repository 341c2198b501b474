//! The branch-and-bound search within coarse histogram bins, which makes the split search exact.
//!
//! The splits at the bin boundaries have been scored, so the best gain so far is a lower bound on
//! the optimum. The splits within one feature's bins are then found in three steps:
//!
//! 1. **Prune.** A bin is pruned if the gains at both of its boundaries and the criterion's upper
//!    bound for its interior are all below the best gain. It is also pruned if it has fewer than
//!    two rows, or if no split in it can satisfy the child constraints. The other bins are
//!    *active*.
//! 2. **Collect.** One pass over the keys lists the rows of the active bins, which are then sorted.
//! 3. **Sum.** Each distinct key becomes a split. The rows of the pruned bins before it are taken
//!    from the prefix sums of the histogram.
//!
//! # Invariants
//!
//! - Bin 0 holds a single key, so it is never active and every active bin has a lower boundary.
//! - A bin is pruned only if its splits cannot even tie with the best, because a tied split with a
//!   lower ID takes precedence.

use fearless_simd::{Simd, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::blocks::SplitBlocks;
use super::feature_batch::{Entry, FeatureBatch};
use super::histogram::Binning;
use super::scoring::Scorer;
use crate::criterion::{Accumulator, Criterion, PrefixSums, Reals, RowStatistics};
use crate::util::{LANES, Lanes, ensure_len, flatten, lane_indices};

/// The reusable buffers of the search within bins.
#[derive(Default)]
pub(super) struct BinSearch {
    /// For each block of bins, a bit mask of those that are active.
    active_bins: Vec<u8>,
    positions: Vec<i32>,
    entries: Vec<Entry>,
}

impl BinSearch {
    /// Marks the bins that may contain a feasible split with at least `min_gain`, and returns
    /// whether there are any. `gains` has the gain of each split in `blocks`, feasible or not.
    #[inline(always)]
    pub fn find_active_bins<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        (scorer, criterion): (&Scorer<A>, &impl Criterion),
        (blocks, gains): (&SplitBlocks<A>, &[Lanes<A::Float>]),
        binning: &Binning,
        min_gain: f64,
    ) -> bool {
        let (statistics, min_gain) = (scorer.statistics, A::splat_real(simd, min_gain));
        let (count_channel, two_rows) =
            (statistics.count_channel, A::splat_real(simd, 1.5 * statistics.count_unit));
        let active_bins = ensure_len(&mut self.active_bins, binning.blocks.len());
        let (mut previous, mut any_active) = (blocks.get_sums(binning.blocks.start), 0);
        // The first lane of the first block is bin 0, so its lower boundary does not matter.
        let (mut carry, mut allowed_bins) = (0, !1);
        for (active_bins, block) in active_bins.iter_mut().zip(binning.blocks.clone()) {
            let end = PrefixSums::new(simd, blocks.get_sums(block), statistics);
            let start = end.shift_in(std::mem::replace(&mut previous, blocks.get_sums(block)));
            let is_end_high = Reals::<S, A>::load_array(simd, gains[block].0).simd_ge(min_gain);
            let high_boundaries = (is_end_high.to_bitmask() as u32) << 1 | carry;
            let low_bounds =
                criterion.compute_gain_bound(start, end).simd_lt(min_gain).to_bitmask();
            let row_counts =
                A::to_reals(end.left_sum(count_channel) - start.left_sum(count_channel));
            let is_splittable =
                row_counts.simd_gt(two_rows) & scorer.are_children_feasible(criterion, end, start);
            *active_bins = (high_boundaries | high_boundaries >> 1 | !low_bounds as u32) as u8
                & is_splittable.to_bitmask() as u8
                & allowed_bins;
            (carry, allowed_bins, any_active) =
                (high_boundaries >> LANES, !0, any_active | *active_bins);
        }
        any_active != 0
    }

    /// Appends the splits within the active bins to `blocks`.
    #[simd]
    #[inline(never)]
    pub fn append_splits<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        statistics: &RowStatistics<A>,
        (batch, binning): (&FeatureBatch, &Binning),
        blocks: &mut SplitBlocks<A>,
    ) {
        let entries =
            self.collect_entries(simd, batch.get_keys(binning.slot), statistics.row_count, binning);
        if entries.is_empty() {
            return;
        }
        entries.sort_unstable();
        // All bins before `next_bin` have been added to the splits.
        let (first_index, mut next_bin) = (LANES * binning.blocks.start, 0);
        let range = blocks.append_key_sums(
            (binning.slot, entries),
            statistics,
            #[inline(always)]
            |blocks, key, index| {
                let bin = binning.to_bin(key) as usize;
                if bin > next_bin {
                    for channel in 0..blocks.channel_count {
                        let mut skipped_sum = *blocks.get_sum_mut(first_index + bin - 1, channel);
                        if next_bin > 0 {
                            skipped_sum -= *blocks.get_sum_mut(first_index + next_bin - 1, channel);
                        }
                        *blocks.get_sum_mut(index, channel) += skipped_sum;
                    }
                }
                next_bin = bin + 1;
            },
        );
        for channel in statistics.iter_scored_channels() {
            blocks.accumulate_channel(simd, range.clone(), channel);
        }
    }

    /// Returns the rows of the active bins.
    ///
    /// Consecutive bins form up to 32 *groups*. A SIMD filter first keeps the rows whose group has
    /// an active bin, which takes a shift instead of a gather. Only those rows are then looked up.
    #[inline(always)]
    fn collect_entries<S: Simd>(
        &mut self,
        simd: S,
        keys: &[Lanes<i32>],
        row_count: usize,
        binning: &Binning,
    ) -> &mut [Entry] {
        let active_bins = &self.active_bins[..binning.blocks.len()];
        let (group_shift, mut active_groups) = (binning.last_bin.ilog2().saturating_sub(4), 0_u32);
        for (block, &bits) in active_bins.iter().enumerate() {
            let groups = (lane_indices(simd) + (LANES * block) as i32) >> group_shift;
            let group_bits =
                (i32x8::splat(simd, bits.into()) >> lane_indices(simd) & 1) << (groups & 31);
            active_groups |= group_bits.to_array().into_iter().fold(0, |all, bit| all | bit as u32);
        }
        let active_groups = i32x8::splat(simd, active_groups.reverse_bits().cast_signed());

        let (kept_positions, mut kept_count) =
            (ensure_len(&mut self.positions, LANES * keys.len()), 0);
        let mut positions = lane_indices(simd);
        for keys in keys {
            let is_kept =
                (active_groups << (binning.to_bin(keys.load(simd)) >> group_shift)).simd_lt(0);
            positions.compress(is_kept).store_slice(&mut kept_positions[kept_count..][..LANES]);
            kept_count += is_kept.to_bitmask().count_ones() as usize;
            positions += LANES as i32;
        }
        let (entries, mut entry_count) = (ensure_len(&mut self.entries, kept_count), 0);
        for position in kept_positions[..kept_count].iter().map(|&position| position as usize) {
            let key = flatten(keys)[position];
            let bin = binning.to_bin(key) as usize;
            entries[entry_count] = Entry::new(key, position);
            entry_count += usize::from(active_bins[bin / LANES] >> (bin % LANES) & 1)
                & usize::from(position < row_count);
        }
        &mut entries[..entry_count]
    }
}
