//! The all-pairs kernel, for features that have few thresholds in a node.
//!
//! Every row's key is compared with every threshold, and the row's statistics are added to the sums
//! of the thresholds that have it on their left. The cost is rows × thresholds, but there is no
//! sort, no store that depends on the data, and no branch within a node.
//!
//! - In a small node, the SIMD lanes are eight thresholds. Those are the rows' own keys or, if that
//!   gives fewer, every integer in their range.
//! - In a large node, the kernel serves only features with up to eight thresholds, such as binary
//!   ones. The lanes are then eight rows, and are summed at the end.
//!
//! In fixed point, consecutive channels are bit fields of one *word*, so that one addition serves
//! them all. Every field but the highest is nonnegative and cannot overflow. A pair then costs one
//! comparison, one mask and one addition for each word. The last class of a single output is not
//! summed, because it is the weight minus the other classes.

use fearless_simd::{Simd, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::blocks::SplitBlocks;
use super::feature_batch::FeatureBatch;
use crate::criterion::{Accumulator, RESPONSE, RowStatistics, Sums, WEIGHT};
use crate::util::{LANES, Lanes, count_vectors, ensure_len, lane_indices};

/// Up to this many rows, the lanes are thresholds.
const MAX_SMALL_ROWS: usize = 64;
/// The cost of a histogram in a small node, in units of one row of one word.
const HISTOGRAM_FIXED_COST: usize = 240;
/// The cost of a histogram in a large node, in units of one threshold of one word.
const HISTOGRAM_ROW_COST: usize = 8;

/// The channels `first..=last` as bit fields, with the first in the lowest bits.
#[derive(Clone, Copy)]
struct Word {
    first: usize,
    last: usize,
}

/// The reusable buffers of the kernel.
#[derive(Default)]
pub(super) struct PairwiseKernel<A> {
    words: Vec<Word>,
    /// The value of each word in each row, indexed by word and then by position.
    terms: Vec<Lanes<A>>,
    has_terms: bool,
    /// The kernel is faster than a histogram for key spans up to this.
    pub max_key_span: usize,
}

/// Returns whether the last channel is derived from the others.
#[inline(always)]
fn derives_last_class<A: Accumulator>(statistics: &RowStatistics<A>) -> bool {
    A::IS_FIXED_POINT && statistics.one_hot_output_count == 1
}

impl<A: Accumulator> PairwiseKernel<A> {
    /// Assigns the node's channels to words, and sets `max_key_span`.
    #[inline(always)]
    pub fn start_node(&mut self, statistics: &RowStatistics<A>) {
        self.words.clear();
        self.has_terms = false;
        let mut add_word = |first: usize, last: usize| self.words.push(Word { first, last });
        if statistics.one_hot_output_count > 0 {
            let field_count = 31_u32.checked_div(statistics.weight_bits).unwrap_or(1) as usize;
            let end = statistics.channel_count() - usize::from(derives_last_class(statistics));
            let mut first = statistics.count_channel;
            while first < end {
                add_word(first, end.min(first + field_count) - 1);
                first += field_count;
            }
        } else {
            if statistics.weight_bits > 0 {
                add_word(WEIGHT, RESPONSE);
            } else {
                add_word(WEIGHT, WEIGHT);
                add_word(RESPONSE, RESPONSE);
            }
            statistics.extra_channels.iter().for_each(|&channel| add_word(channel, channel));
        }
        let (row_count, word_cost) = (statistics.row_count, self.words.len() * size_of::<A>() / 4);
        self.max_key_span = if row_count > MAX_SMALL_ROWS {
            (HISTOGRAM_ROW_COST * statistics.stored_count.div_ceil(4) / word_cost).min(LANES)
        } else {
            let block_count =
                (HISTOGRAM_FIXED_COST + 8 * statistics.channel_count()) / (word_cost * row_count);
            if block_count >= statistics.chunk_count() { usize::MAX } else { LANES * block_count }
        };
    }

    /// Appends the IDs of the splits of `slot` to `blocks`.
    #[inline(always)]
    pub fn append_thresholds<S: Simd>(
        simd: S,
        batch: &FeatureBatch,
        slot: usize,
        blocks: &mut SplitBlocks<A>,
    ) {
        let (keys, range) = (batch.get_keys(slot), batch.slots[slot]);
        let range_count = count_vectors(range.key_span());
        // Writing a number of blocks that does not depend on the feature avoids a misprediction.
        let written_count = if keys.len() <= 4 { keys.len() } else { keys.len().min(range_count) };
        let uses_range = i32x8::splat(simd, range_count as i32).simd_lt(keys.len() as i32);
        let (slot_id, mut range_keys) = (blocks.to_id(slot, 0), lane_indices(simd) + range.min_key);
        let ids = &mut ensure_len(&mut blocks.ids, blocks.len + written_count)[blocks.len..];
        for (ids, keys) in ids.iter_mut().zip(keys) {
            let keys = uses_range.select(range_keys.min(range.max_key), keys.load(simd));
            (ids.0, range_keys) = ((keys | slot_id).to_array(), range_keys + LANES as i32);
        }
        blocks.len += range_count.min(keys.len());
    }

    /// Computes the sums of all of `blocks`, whose IDs come from [`Self::append_thresholds`].
    #[simd]
    #[inline(never)]
    pub fn compute_sums<S: Simd>(
        &mut self,
        simd: S,
        statistics: &RowStatistics<A>,
        batch: &FeatureBatch,
        blocks: &mut SplitBlocks<A>,
    ) {
        if !std::mem::replace(&mut self.has_terms, true) {
            self.pack_terms(simd, statistics);
        }
        let (chunk_count, bit_count) = (batch.chunk_count, statistics.weight_bits);
        let (channel_count, key_bits) = (blocks.channel_count, blocks.key_bits);
        let mut remaining_sums = ensure_len(&mut blocks.sums, blocks.len * channel_count);
        for ids in &blocks.ids[..blocks.len] {
            let (slot, thresholds) = (
                (ids.0[0] >> key_bits) as usize,
                ids.load(simd) & ((1_u32 << key_bits) - 1) as i32,
            );
            let (keys, mut remaining_terms, channels) = (
                batch.get_keys(slot),
                &self.terms[..],
                remaining_sums.split_off_mut(..channel_count),
            );
            let channels = channels.expect("each block has its sums");
            for word in &self.words {
                let terms =
                    remaining_terms.split_off(..chunk_count).expect("each word has its terms");
                let mut sums = if statistics.row_count <= MAX_SMALL_ROWS {
                    A::sum_left_terms(thresholds, keys, terms)
                } else {
                    sum_by_threshold(
                        simd,
                        batch.slots[slot].min_key..batch.slots[slot].max_key,
                        keys,
                        terms,
                    )
                };
                if A::IS_FIXED_POINT {
                    for channel in &mut channels[word.first..word.last] {
                        let (high, low) = A::pop_field(sums, bit_count);
                        (sums, channel.0) = (high, low.to_array());
                    }
                }
                channels[word.last].0 = sums.to_array();
            }
            if let (true, [_, weight, classes @ .., last_class]) =
                (derives_last_class(statistics), channels)
            {
                let mut sums = A::load(simd, weight);
                for class in &*classes {
                    sums -= A::load(simd, class);
                }
                last_class.0 = sums.to_array();
            }
        }
    }

    #[inline(always)]
    fn pack_terms<S: Simd>(&mut self, simd: S, statistics: &RowStatistics<A>) {
        let (chunk_count, bit_count) = (statistics.chunk_count(), statistics.weight_bits);
        let all_terms = ensure_len(&mut self.terms, self.words.len() * chunk_count);
        for (index, &Word { first, last }) in self.words.iter().enumerate() {
            let terms = &mut all_terms[index * chunk_count..][..chunk_count];
            for channel in first..statistics.stored_count.min(last + 1).max(first + 1) {
                // The first pass clears the words if they have only one-hot channels.
                let is_stored =
                    i32x8::splat(simd, channel as i32).simd_lt(statistics.stored_count as i32);
                let shift = i32x8::splat(simd, (channel - first) as i32 * bit_count as i32);
                let mut index = channel.min(statistics.stored_count - 1);
                for terms in &mut *terms {
                    let field = A::shift_left(A::load(simd, &statistics.vectors[index]), shift);
                    let word = if channel == first {
                        A::keep_lanes(is_stored, field)
                    } else {
                        field + A::load(simd, terms)
                    };
                    (terms.0, index) = (word.to_array(), index + statistics.stored_count);
                }
            }
            for output in 0..statistics.one_hot_output_count {
                let rows = statistics
                    .get_class_channels(output)
                    .iter()
                    .zip(statistics.vectors.as_chunks::<RESPONSE>().0);
                for (terms, (class_channels, channels)) in terms.iter_mut().zip(rows) {
                    let fields = class_channels.load(simd) - first as i32;
                    let is_in_word = fields.cast_unsigned().simd_le((last - first) as u32);
                    let field = A::shift_left(
                        A::load(simd, &channels[WEIGHT]),
                        (fields * bit_count as i32) & 31,
                    );
                    terms.0 = (A::load(simd, terms) + A::keep_lanes(is_in_word, field)).to_array();
                }
            }
        }
    }
}

/// Returns the sum of the `terms` whose key is at most each of up to eight `thresholds`. The unused
/// lanes are zero.
#[inline(always)]
fn sum_by_threshold<S: Simd, A: Accumulator>(
    simd: S,
    thresholds: std::ops::Range<i32>,
    keys: &[Lanes<i32>],
    terms: &[Lanes<A>],
) -> Sums<S, A> {
    let zero = Sums::<S, A>::splat(simd, A::default());
    let mut all_sums = zero;
    for (lane, threshold) in (0..).zip(thresholds) {
        let mut sums = zero;
        for (keys, terms) in keys.iter().zip(terms) {
            sums += A::keep_lanes(keys.load(simd).simd_lt(threshold + 1), A::load(simd, terms));
        }
        all_sums += A::keep_lanes(lane_indices(simd).simd_eq(lane), zero + sums.reduce_sum());
    }
    all_sums
}
