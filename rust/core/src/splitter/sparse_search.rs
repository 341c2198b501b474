//! The kernel for a batch of sparse features, whose cost depends only on their nonzero entries.
//!
//! The splits of all slots share blocks, with one lane for each distinct key other than that of 0.
//! Each lane first sums the rows that have its key. Two segmented scans, whose segments are the
//! slots, then give the left children without a visit to the zeros:
//!
//! | Key | Split | Left child |
//! |---|---|---|
//! | Below that of 0 | After the key | The prefix sum |
//! | Above that of 0 | Before the key | The node's total minus the suffix sum |
//!
//! A padding lane, or a node without zeros, can give a split with an empty child. Scoring rejects it.

use fearless_simd::{Simd, i32x8, mask32x8, prelude::*};
use fearless_simd_macros::simd;

use super::blocks::SplitBlocks;
use super::feature_batch::{Entry, FeatureBatch};
use crate::criterion::{Accumulator, RowStatistics, Sums};
use crate::util::{LANES, Lanes, ensure_len};

/// One thread's buffers.
#[derive(Default)]
pub(super) struct SparseKernel<A> {
    /// The entries of all slots, whose keys are IDs: `slot << key_bits | key`.
    entries: Vec<Entry>,
    prefix_sums: Vec<Lanes<A>>,
}

impl<A: Accumulator> SparseKernel<A> {
    /// Writes the splits of `batch` to `blocks`, which must be empty.
    #[simd]
    #[inline(never)]
    pub fn append_splits<S: Simd>(
        &mut self,
        simd: S,
        statistics: &RowStatistics<A>,
        batch: &FeatureBatch,
        blocks: &mut SplitBlocks<A>,
    ) {
        let entries = self.list_entries(batch, blocks.key_bits);
        if entries.is_empty() {
            return;
        }
        // The keys already include their slots.
        let range = blocks.append_key_sums((0, entries), statistics, |_, _, _| ());
        let (key_bits, channel_count) = (blocks.key_bits, blocks.channel_count);
        let prefix_sums = ensure_len(&mut self.prefix_sums, range.end * channel_count);

        // The carry of a scan is its result in the previous block.
        let mut previous_slots = i32x8::splat(simd, -1);
        for block in range.clone() {
            let slots = blocks.ids[block].load(simd) >> key_bits;
            let scan = SegmentedScan::<S, false>::new(slots, previous_slots);
            for channel in statistics.iter_scored_channels() {
                let index = block * channel_count + channel;
                let previous = &prefix_sums[index.saturating_sub(channel_count)];
                prefix_sums[index].0 = scan.accumulate(&blocks.sums[index], previous).to_array();
            }
            previous_slots = slots;
        }
        previous_slots = i32x8::splat(simd, -1);
        for block in range.clone().rev() {
            let ids = blocks.ids[block].load(simd);
            let slots = ids >> key_bits;
            let scan = SegmentedScan::<S, true>::new(slots, previous_slots);
            let zero_keys =
                i32x8::from_fn(simd, |lane| batch.sparse_keys[slots[lane] as usize].zero_key);
            let is_above = ids.simd_gt(slots << key_bits | zero_keys);
            // A true lane is −1, so the split before a key gets the ID of `key - 1`.
            blocks.ids[block].0 = *(ids + is_above.to_vector());
            for channel in statistics.iter_scored_channels() {
                // Suffix sums replace the prefix sums.
                let index = block * channel_count + channel;
                let previous = &prefix_sums[(index + channel_count).min(prefix_sums.len() - 1)];
                let suffix_sum = scan.accumulate(&blocks.sums[index], previous);
                let left_sum = A::keep_lanes(!is_above, A::load(simd, &prefix_sums[index]))
                    + A::keep_lanes(
                        is_above,
                        Sums::<S, A>::splat(simd, statistics.totals[channel]) - suffix_sum,
                    );
                (blocks.sums[index].0, prefix_sums[index].0) =
                    (left_sum.to_array(), suffix_sum.to_array());
            }
            previous_slots = slots;
        }
    }

    /// Returns the entries of `batch`, with IDs for keys.
    #[inline(always)]
    fn list_entries(&mut self, batch: &FeatureBatch, key_bits: u32) -> &[Entry] {
        // Each slot's ID is written at its first entry and carried forward, which avoids a
        // mispredicted loop for each slot. An empty slot's ID is overwritten by the next.
        let entry_count = batch.sparse_keys.last().map_or(0, |keys| keys.entries.end);
        let entries = ensure_len(&mut self.entries, entry_count + 1);
        entries.fill(Entry::default());
        for (keys, slot) in batch.sparse_keys.iter().zip(0..) {
            entries[keys.entries.start] = Entry::new(slot << key_bits, 0);
        }
        let mut slot_id = 0;
        for (out, entry) in entries.iter_mut().zip(&batch.entries[..entry_count]) {
            slot_id = slot_id.max(out.key());
            *out = Entry::new(slot_id | entry.key(), entry.position());
        }
        &entries[..entry_count]
    }
}

/// The masks of an inclusive scan of one block, which restarts wherever the slot changes.
struct SegmentedScan<S: Simd, const IS_REVERSED: bool> {
    simd: S,
    /// The lanes that have the same slot as the lane 1, 2 and 4 before them.
    steps: [mask32x8<S>; 3],
    /// The lanes that continue the last segment of the previous block.
    is_continued: mask32x8<S>,
}

impl<S: Simd, const IS_REVERSED: bool> SegmentedScan<S, IS_REVERSED> {
    const LAST_LANE: usize = if IS_REVERSED { 0 } else { LANES - 1 };

    #[inline(always)]
    fn new(slots: i32x8<S>, previous_slots: i32x8<S>) -> Self {
        Self {
            simd: slots.simd,
            steps: [
                slots.simd_eq(Self::shift_lanes::<_, 1, 7>(slots)),
                slots.simd_eq(Self::shift_lanes::<_, 2, 6>(slots)),
                slots.simd_eq(Self::shift_lanes::<_, 4, 4>(slots)),
            ],
            is_continued: slots.simd_eq(previous_slots[Self::LAST_LANE]),
        }
    }

    /// Moves each lane `DISTANCE` lanes in the direction of the scan, and inserts zeros.
    #[inline(always)]
    fn shift_lanes<V: SimdBase<S>, const DISTANCE: usize, const COMPLEMENT: usize>(lanes: V) -> V {
        let zero = V::splat(lanes.token(), V::Element::default());
        if IS_REVERSED { lanes.slide::<DISTANCE>(zero) } else { zero.slide::<COMPLEMENT>(lanes) }
    }

    /// Returns the scan of `terms`, given that of the `previous` block.
    #[inline(always)]
    fn accumulate<A: Accumulator>(&self, terms: &Lanes<A>, previous: &Lanes<A>) -> Sums<S, A> {
        let simd = self.simd;
        let mut sums = A::load(simd, terms);
        sums += A::keep_lanes(self.steps[0], Self::shift_lanes::<_, 1, 7>(sums));
        sums += A::keep_lanes(self.steps[1], Self::shift_lanes::<_, 2, 6>(sums));
        sums += A::keep_lanes(self.steps[2], Self::shift_lanes::<_, 4, 4>(sums));
        let carry = Sums::<S, A>::splat(simd, previous.0[Self::LAST_LANE]);
        sums + A::keep_lanes(self.is_continued, carry)
    }
}
