//! The histogram kernel, for features that have many thresholds in a node.
//!
//! It sums the row statistics by bin, and takes prefix sums over the bins, which gives the split
//! after each bin. Bins are chosen anew for each node and feature. If the keys span a short range,
//! each has its own bin. Otherwise the bins are *coarse*: they are equal ranges of keys, and
//! [`bin_search`](super::bin_search) searches within them. Features are sampled per node, so no
//! histogram is derived from a parent's.
//!
//! # Layout
//!
//! Bin `b` is lane `b % 8` of block `b / 8`, and is summed in place in the [`SplitBlocks`].
//!
//! - A row with one-hot channels adds its weight to one channel, with one scalar addition.
//! - Any other row adds four channels at a time, with one SIMD addition. For that, each four
//!   channels of a block are stored bin by bin until all rows have been added.
//!
//! Consecutive additions to one bin form a dependency chain through memory. If there are many rows
//! for each bin, consecutive rows therefore use different *replicas* of the histogram.

use std::hint::black_box;
use std::ops::Range;

use fearless_simd::{Simd, i32x8, prelude::*};
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::blocks::{SplitBlocks, compute_prefix_sums};
use super::feature_batch::{FeatureBatch, Slot};
use crate::criterion::{Accumulator, COUNT, RESPONSE, RowStatistics, Sums, WEIGHT};
use crate::util::{
    LANES, Lanes, count_vectors, deinterleave_four, ensure_len, flatten_mut, interleave_four,
    lane_indices,
};

/// The number of coarse bins is up to the square root of this times rows / cost of a bin. More bins take
/// longer to score, and fewer leave more rows to sort in each bin that is not pruned.
const BIN_FACTOR: f32 = 160.0;
/// The most bins that a feature can have.
const MAX_BINS: usize = 4096;
const REPLICA_COUNT: usize = 4;

/// The bins of one slot. Bin `b` has the keys up to `min_key + (b << shift)`, so bin 0 has only the
/// smallest key. That is often a very frequent value, such as zero.
#[derive(Clone)]
pub(super) struct Binning {
    pub slot: usize,
    pub min_key: i32,
    pub shift: u32,
    pub last_bin: i32,
    pub blocks: Range<usize>,
}

impl Binning {
    /// Returns the bin of a key, or of a vector of keys.
    #[inline(always)]
    pub fn to_bin<T: std::ops::Sub<i32, Output = T> + std::ops::Shr<u32, Output = T>>(
        &self,
        key: T,
    ) -> T {
        (key - (self.min_key + 1 - (1 << self.shift))) >> self.shift
    }
}

/// The reusable buffers of the kernel.
#[derive(Default)]
pub(super) struct HistogramKernel<A> {
    /// The stored channels in groups of four, row by row. It is indexed by group and then by row.
    quads: Vec<[Lanes<A>; 4]>,
    /// The number of coarse bins to aim for, or 0 before the node's first histogram.
    target_bin_count: usize,
}

impl<A: Accumulator> HistogramKernel<A> {
    #[inline(always)]
    pub fn start_node(&mut self) {
        self.target_bin_count = 0;
    }

    /// Prepares for the node's first histogram. Later calls do nothing.
    #[simd]
    #[inline(never)]
    pub fn prepare<S: Simd>(&mut self, simd: S, statistics: &RowStatistics<A>) {
        if self.target_bin_count > 0 {
            return;
        }
        // The bound for several classes is looser, which offsets the cost of their channels.
        let bin_cost = if statistics.one_hot_output_count > 0 {
            2 + statistics.channel_count() / 8
        } else {
            statistics.channel_count()
        };
        let squared_count = BIN_FACTOR * statistics.row_count as f32 / bin_cost as f32;
        self.target_bin_count = (squared_count.sqrt() as usize).clamp(15, MAX_BINS / 4);
        let (chunk_count, group_count) = (statistics.chunk_count(), statistics.stored_count / 4);
        let quads = ensure_len(&mut self.quads, group_count * chunk_count);
        for (group, quads) in quads.chunks_exact_mut(chunk_count).enumerate() {
            for (quads, channels) in quads.iter_mut().zip(statistics.iter_chunks()) {
                *quads = channels.as_chunks().0[group];
                transpose(
                    simd,
                    quads,
                    #[inline(always)]
                    |vectors| interleave_four(vectors),
                );
            }
        }
    }

    /// Appends the split after each bin of `slot` to `blocks`. Call [`Self::prepare`] first.
    #[simd]
    #[inline(never)]
    pub fn append_splits<S: Simd>(
        &self,
        simd: S,
        statistics: &RowStatistics<A>,
        (batch, slot): (&FeatureBatch, usize),
        blocks: &mut SplitBlocks<A>,
    ) -> Binning {
        let range @ Slot { min_key, max_key, .. } = batch.slots[slot];
        let mut shift = 0;
        if range.key_span() > 4 * self.target_bin_count {
            shift = (range.key_span() as u32 / self.target_bin_count as u32).ilog2() + 1;
        }
        let mut binning = Binning { slot, min_key, shift, last_bin: 0, blocks: 0..0 };
        binning.last_bin = binning.to_bin(max_key);
        let block_count = count_vectors(binning.last_bin as usize + 1);
        let vector_count = block_count * blocks.channel_count;
        let replica_count =
            if 32 * vector_count <= statistics.row_count { REPLICA_COUNT } else { 1 };
        let all_blocks = blocks.append_zeros(replica_count * block_count);
        binning.blocks = all_blocks.start..all_blocks.start + block_count;
        blocks.len = binning.blocks.end;

        let replicas = lane_indices(simd) & (replica_count as i32 - 1);
        let mut writer = HistogramWriter {
            binning: &binning,
            replica_offsets: replicas * (LANES * vector_count) as i32,
            block_len: (LANES * blocks.channel_count) as i32,
            cells: flatten_mut(blocks.get_sums_mut(all_blocks.clone())),
        };
        if statistics.one_hot_output_count > 0 {
            writer.add_one_hot_rows(batch.get_keys(slot), statistics);
        } else {
            for group in 0..statistics.stored_count / 4 {
                let quads = &self.quads[group * batch.chunk_count..][..batch.chunk_count];
                writer.add_quads(batch.get_keys(slot), quads, group);
            }
        }
        let (sums, mut replicas) = blocks.get_sums_mut(all_blocks).split_at_mut(vector_count);
        while !replicas.is_empty() {
            for (sums, terms) in sums.iter_mut().zip(&*replicas) {
                sums.0 = (A::load(simd, sums) + A::load(simd, terms)).to_array();
            }
            replicas = &mut replicas[vector_count..];
        }

        if statistics.one_hot_output_count > 0 {
            accumulate_one_hot_channels(simd, statistics, &binning, blocks);
        } else {
            accumulate_quads(simd, &binning, blocks);
        }
        let (slot_id, mut bins) = (blocks.to_id(slot, 0), lane_indices(simd));
        for ids in &mut blocks.ids[binning.blocks.clone()] {
            let keys = ((bins.min(binning.last_bin) << shift) + min_key).min(max_key);
            (ids.0, bins) = ((keys | slot_id).to_array(), bins + LANES as i32);
        }
        binning
    }

    /// Like [`Self::append_splits`] for each of `slots`, which are separate tasks.
    #[inline(never)]
    pub fn append_splits_in_parallel<S: Simd>(
        &self,
        simd: S,
        statistics: &RowStatistics<A>,
        (batch, slots): (&FeatureBatch, &[usize]),
        blocks: &mut SplitBlocks<A>,
    ) -> Vec<Binning> {
        let build_histogram = |&slot: &usize| {
            let mut blocks = blocks.create_empty();
            (self.append_splits(simd, statistics, (batch, slot), &mut blocks), blocks)
        };
        let histograms: Vec<_> = slots.par_iter().map(build_histogram).collect();
        let append = |(binning, other)| Binning { blocks: blocks.append_blocks(&other), ..binning };
        histograms.into_iter().map(append).collect()
    }
}

#[inline(always)]
fn transpose<S: Simd, A: Accumulator>(
    simd: S,
    vectors: &mut [Lanes<A>; 4],
    mut permute: impl FnMut([Sums<S, A>; 4]) -> [Sums<S, A>; 4],
) {
    let [a, b, c, d] = &*vectors;
    let [a, b, c, d] =
        permute([A::load(simd, a), A::load(simd, b), A::load(simd, c), A::load(simd, d)]);
    *vectors = [Lanes(*a), Lanes(*b), Lanes(*c), Lanes(*d)];
}

/// Converts a histogram of quads to prefix sums, with a vector for each channel.
#[inline(always)]
fn accumulate_quads<S: Simd, A: Accumulator>(
    simd: S,
    binning: &Binning,
    blocks: &mut SplitBlocks<A>,
) {
    let group_count = blocks.channel_count / 4;
    let all_quads = blocks.get_sums_mut(binning.blocks.clone()).as_chunks_mut::<4>().0;
    for group in 0..group_count {
        let mut running_sum = A::Quad::<S>::splat(simd, A::default());
        for block in 0..binning.blocks.len() {
            let quads = &mut all_quads[block * group_count + group];
            let mut sums = [[A::default(); 4]; LANES];
            for (sum, quad) in sums.iter_mut().zip(flatten_mut(quads).as_chunks().0) {
                running_sum += A::Quad::<S>::load_array(simd, *quad);
                *sum = running_sum.to_array();
            }
            flatten_mut(quads).copy_from_slice(sums.as_flattened());
            transpose(
                simd,
                quads,
                #[inline(always)]
                |vectors| deinterleave_four(vectors),
            );
        }
    }
}

/// Converts a histogram of classes to prefix sums, and derives the weights from them.
#[inline(always)]
fn accumulate_one_hot_channels<S: Simd, A: Accumulator>(
    simd: S,
    statistics: &RowStatistics<A>,
    binning: &Binning,
    blocks: &mut SplitBlocks<A>,
) {
    if statistics.count_channel == COUNT {
        blocks.accumulate_channel(simd, binning.blocks.clone(), COUNT);
    }
    let (channel_count, zero) = (blocks.channel_count, Sums::<S, A>::splat(simd, A::default()));
    let derives_weights = statistics.one_hot_output_count == 1;
    if !derives_weights {
        blocks.accumulate_channel(simd, binning.blocks.clone(), WEIGHT);
    }
    let all_sums = blocks.get_sums_mut(binning.blocks.clone());
    for channel in RESPONSE..channel_count {
        let mut carry = zero;
        for block in 0..binning.blocks.len() {
            let channels = &mut all_sums[block * channel_count..][..=channel];
            let sums = compute_prefix_sums::<S, A>(A::load(simd, &channels[channel]), &mut carry);
            channels[channel].0 = sums.to_array();
            if derives_weights {
                channels[WEIGHT].0 = (A::load(simd, &channels[WEIGHT]) + sums).to_array();
            }
        }
    }
}

/// Adds rows to the bins of a histogram and its replicas.
struct HistogramWriter<'a, S: Simd, A> {
    binning: &'a Binning,
    /// For each lane, the offset of its replica in `cells`.
    replica_offsets: i32x8<S>,
    /// The number of cells in a block.
    block_len: i32,
    cells: &'a mut [A],
}

impl<S: Simd, A: Accumulator> HistogramWriter<'_, S, A> {
    /// Returns the offsets of the cells of eight keys, if a bin has `1 << bin_shift` adjacent
    /// cells. `offsets` is added. At least `1 << bin_shift` cells follow each result.
    #[inline(always)]
    fn locate_cells(&self, keys: &Lanes<i32>, bin_shift: u32, offsets: i32x8<S>) -> [u32; LANES] {
        let bins = self.binning.to_bin(keys.load(offsets.simd));
        let offsets = (bins >> 3) * self.block_len + ((bins & 7) << bin_shift) + offsets;
        let max_offset = (self.cells.len() - (1 << bin_shift)) as u32;
        // Reading the lanes back from memory is faster than extracting them.
        black_box(offsets.cast_unsigned().min(max_offset).to_array())
    }

    #[inline(always)]
    fn add_quads(&mut self, keys: &[Lanes<i32>], quads: &[[Lanes<A>; 4]], group: usize) {
        let (simd, offsets) =
            (self.replica_offsets.simd, self.replica_offsets + (4 * LANES * group) as i32);
        for (keys, quads) in keys.iter().zip(quads) {
            let quads = crate::util::flatten(quads).as_chunks::<4>().0;
            for (offset, quad) in self.locate_cells(keys, 2, offsets).into_iter().zip(quads) {
                let offset = offset as usize;
                // SAFETY: `locate_cells` has clamped the offset.
                let cell = unsafe { self.cells.get_unchecked_mut(offset..offset + 4) };
                (A::Quad::<S>::from_slice(simd, cell) + A::Quad::<S>::load_array(simd, *quad))
                    .store_slice(cell);
            }
        }
    }

    #[inline(always)]
    fn add_one_hot_rows(&mut self, keys: &[Lanes<i32>], statistics: &RowStatistics<A>) {
        let (simd, stored) =
            (self.replica_offsets.simd, statistics.vectors.as_chunks::<RESPONSE>().0);
        for output in 0..statistics.one_hot_output_count {
            for ((keys, stored), channels) in
                keys.iter().zip(stored).zip(statistics.get_class_channels(output))
            {
                self.add_terms(keys, channels.load(simd), &stored[WEIGHT]);
            }
        }
        let end = if statistics.one_hot_output_count > 1 { RESPONSE } else { WEIGHT };
        for channel in statistics.count_channel..end {
            for (keys, stored) in keys.iter().zip(stored) {
                self.add_terms(keys, i32x8::splat(simd, channel as i32), &stored[channel]);
            }
        }
    }

    #[inline(always)]
    fn add_terms(&mut self, keys: &Lanes<i32>, channels: i32x8<S>, terms: &Lanes<A>) {
        let offsets = self.locate_cells(keys, 0, (channels << 3) + self.replica_offsets);
        for (offset, &term) in offsets.into_iter().zip(&terms.0) {
            // SAFETY: `locate_cells` has clamped the offset.
            *unsafe { self.cells.get_unchecked_mut(offset as usize) } += term;
        }
    }
}
