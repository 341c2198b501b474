//! The splits that are waiting to be scored, in *blocks* of eight.
//!
//! Every kernel has the same output: for each split, its left child's sum of each channel and its
//! *ID*, `slot << key_bits | key`. The split sends left the rows whose key in that slot is at most
//! `key`. IDs are thus in order of precedence in a tie. The kernels know nothing of the criterion,
//! and scoring knows nothing of the kernels.

use std::ops::Range;

use fearless_simd::{Simd, prelude::*};

use super::feature_batch::Entry;
use crate::criterion::{Accumulator, RowStatistics, Sums, WEIGHT};
use crate::util::{LANES, Lanes, count_vectors, ensure_len, flatten, flatten_mut};

/// A list of blocks of splits. Its buffers only grow, so they may be longer than the list.
#[derive(Default)]
pub(super) struct SplitBlocks<A> {
    pub len: usize,
    pub channel_count: usize,
    /// The number of bits that hold the key in an ID.
    pub key_bits: u32,
    /// The left children's sums, indexed by block and then by channel.
    pub sums: Vec<Lanes<A>>,
    pub ids: Vec<Lanes<i32>>,
    entry_offsets: Vec<EntryOffsets>,
}

/// An entry's position, and the [offsets](locate_lane) of its statistics and of its split's sums.
#[derive(Clone, Copy, Default)]
struct EntryOffsets {
    position: usize,
    row: usize,
    split: usize,
}

impl<A: Accumulator> SplitBlocks<A> {
    /// Returns an empty list with the same layout.
    pub fn create_empty(&self) -> Self {
        Self { channel_count: self.channel_count, key_bits: self.key_bits, ..Self::default() }
    }

    /// Appends the blocks of `other`, and returns their range.
    pub fn append_blocks(&mut self, other: &Self) -> Range<usize> {
        let range = self.append_zeros(other.len);
        self.ids[range.clone()].copy_from_slice(&other.ids[..other.len]);
        self.get_sums_mut(range.clone())
            .copy_from_slice(&other.sums[..other.len * other.channel_count]);
        range
    }

    /// Returns the ID of a split.
    #[inline(always)]
    pub fn to_id(&self, slot: usize, key: i32) -> i32 {
        (slot as i32) << self.key_bits | key
    }

    /// Appends `count` blocks whose sums are zero, and returns their range.
    #[inline(always)]
    pub fn append_zeros(&mut self, count: usize) -> Range<usize> {
        let range = self.len..self.len + count;
        self.len = range.end;
        ensure_len(&mut self.ids, range.end);
        let sums = ensure_len(&mut self.sums, range.end * self.channel_count);
        sums[range.start * self.channel_count..].fill(Lanes::default());
        range
    }

    #[inline(always)]
    pub fn get_sums(&self, block: usize) -> &[Lanes<A>] {
        &self.sums[block * self.channel_count..][..self.channel_count]
    }

    #[inline(always)]
    pub fn get_sums_mut(&mut self, blocks: Range<usize>) -> &mut [Lanes<A>] {
        &mut self.sums[blocks.start * self.channel_count..blocks.end * self.channel_count]
    }

    /// Returns the sum of `channel` for the split at `index`, counting lanes from block 0.
    #[inline(always)]
    pub fn get_sum_mut(&mut self, index: usize, channel: usize) -> &mut A {
        &mut self.sums[index / LANES * self.channel_count + channel].0[index % LANES]
    }

    /// Replaces the sums of one channel in `blocks` with their inclusive prefix sums.
    #[inline(always)]
    pub fn accumulate_channel<S: Simd>(&mut self, simd: S, blocks: Range<usize>, channel: usize) {
        let mut carry = Sums::<S, A>::splat(simd, A::default());
        for block in blocks {
            let lanes = &mut self.sums[block * self.channel_count + channel];
            lanes.0 = compute_prefix_sums::<S, A>(A::load(simd, lanes), &mut carry).to_array();
        }
    }

    /// Appends a lane for each distinct key among `entries`, which must be sorted, with the sums of
    /// the rows that have that key. Returns their blocks.
    ///
    /// `start_key(self, key, index)` is called for each key with the index of its lane. It may add
    /// to that lane the sums of unlisted rows.
    #[inline(always)]
    pub fn append_key_sums(
        &mut self,
        (slot, entries): (usize, &[Entry]),
        statistics: &RowStatistics<A>,
        mut start_key: impl FnMut(&mut Self, i32, usize),
    ) -> Range<usize> {
        let key_changes = entries.array_windows().filter(|[a, b]| a.key() != b.key()).count();
        let blocks = self.append_zeros(count_vectors(key_changes + 1));
        // The unused lanes repeat the last ID, and have no rows.
        let last_id = self.to_id(slot, entries[entries.len() - 1].key());
        self.ids[blocks.end - 1] = Lanes([last_id; LANES]);
        let (first_index, slot_id) = (LANES * blocks.start, self.to_id(slot, 0));
        let mut offsets = std::mem::take(&mut self.entry_offsets);
        let (mut index, mut previous_key) = (first_index, entries[0].key());
        let all_offsets = ensure_len(&mut offsets, entries.len());
        for (entry, offsets) in entries.iter().zip(&mut *all_offsets) {
            index += usize::from(entry.key() != std::mem::replace(&mut previous_key, entry.key()));
            flatten_mut(&mut self.ids)[index] = slot_id | entry.key();
            start_key(self, entry.key(), index);
            *offsets = EntryOffsets {
                position: entry.position(),
                row: locate_lane(entry.position(), statistics.stored_count),
                split: locate_lane(index, self.channel_count),
            };
        }
        let (sums, terms) = (flatten_mut(&mut self.sums), flatten(&statistics.vectors));
        for output in 0..statistics.one_hot_output_count {
            let channels = flatten(statistics.get_class_channels(output));
            for &EntryOffsets { position, row, split } in &*all_offsets {
                sums[split + LANES * channels[position] as usize] += terms[row + LANES * WEIGHT];
            }
        }
        for channel in statistics.iter_scored_channels().filter(|&c| c < statistics.stored_count) {
            let (sums, terms) = (&mut sums[LANES * channel..], &terms[LANES * channel..]);
            all_offsets.iter().for_each(|offsets| sums[offsets.split] += terms[offsets.row]);
        }
        self.entry_offsets = offsets;
        blocks
    }
}

/// Returns the offset of channel 0 of the row or split at `index`, in a flattened list of vectors.
#[inline(always)]
fn locate_lane(index: usize, channel_count: usize) -> usize {
    index / LANES * LANES * channel_count + index % LANES
}

/// Returns the inclusive prefix sums of `terms` plus `carry`, and adds their total to `carry`.
#[inline(always)]
pub(super) fn compute_prefix_sums<S: Simd, A: Accumulator>(
    mut terms: Sums<S, A>,
    carry: &mut Sums<S, A>,
) -> Sums<S, A> {
    let zero = Sums::<S, A>::splat(terms.token(), A::default());
    terms += zero.slide::<7>(terms);
    terms += zero.slide::<6>(terms);
    terms += zero.slide::<4>(terms);
    let sums = terms + *carry;
    *carry += terms[LANES - 1];
    sums
}
