//! Dividing a batch of candidate features into [groups](super::group_keys), and choosing one of the
//! [`group_kernels`](super::group_kernels) for each.
//!
//! A candidate's *slot* is its index in the order of drawing, which decides ties. Its *location* is
//! `4 * group + lane`, after the candidates have been sorted by kernel.
//!
//! The sums are exact, so the best split depends on neither the kernel nor the grouping.

use std::hint::select_unpredictable;

use fearless_simd::{Simd, i32x4, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::feature_batch::{CandidateFeature, get_feature};
use super::feature_sampler::{ConstantFeatures, MAX_DRAWS};
use super::group_kernels::{
    Block, drain_histogram, fill_histogram, scan_sorted_rows, sum_at_boundaries, sum_by_threshold,
};
use super::group_keys::{GroupKeys, PackedNode};
use crate::criterion::PackedStatistics;
use crate::util::{Lanes, ensure_len};

/// Beyond this many rows, coarse histogram bins are faster than a sort.
const MAX_SORTED_ROWS: usize = 1024;
/// Up to this many rows, choosing another kernel would cost more in mispredictions than it saves.
const MAX_ALWAYS_SORTED_ROWS: usize = 16;
/// Up to this many thresholds, a masked sum for each is faster than a histogram.
const MAX_MASKED_SUMS: usize = 4;
/// A larger histogram would not stay in the cache.
const MAX_BINS: usize = 2048;

/// With larger keys, a vector of rows could not be sorted.
pub(super) const MAX_KEY_BITS: u32 = 29;

/// The identity permutation of a batch's slots.
pub(super) const SLOTS: [u8; MAX_DRAWS] = {
    let (mut slots, mut slot) = ([0; MAX_DRAWS], 0);
    while slot < MAX_DRAWS {
        (slots[slot], slot) = (slot as u8, slot + 1);
    }
    slots
};

/// One of the [`group_kernels`](super::group_kernels).
#[derive(Clone, Copy)]
enum Kernel {
    /// A masked sum on each side of each of [`PackedStatistics::boundary_rows`].
    Boundaries,
    /// A masked sum for each key.
    MaskedSums,
    /// A bin for each key.
    Histogram,
    /// A [`sorting_network`](super::sorting_network) orders the rows, which are then summed from both
    /// ends towards the median.
    Sort,
}

impl PackedNode<'_> {
    /// Returns the fastest kernel for a group, and the number of blocks that it writes.
    #[inline(always)]
    fn choose_kernel(&self, key_span: usize, boundary_count: usize) -> Option<(Kernel, usize)> {
        let has_few_keys =
            self.rows.len() > MAX_ALWAYS_SORTED_ROWS && key_span < self.get_max_bins();
        let max_boundary_count = if has_few_keys { MAX_MASKED_SUMS } else { 2 * MAX_MASKED_SUMS };
        if (1..=max_boundary_count.min(key_span / 2)).contains(&boundary_count) {
            Some((Kernel::Boundaries, boundary_count))
        } else if has_few_keys {
            let kernel =
                if key_span <= MAX_MASKED_SUMS { Kernel::MaskedSums } else { Kernel::Histogram };
            Some((kernel, key_span.div_ceil(2)))
        } else {
            self.is_sortable().then_some((Kernel::Sort, 4 * self.rows.chunks().len()))
        }
    }

    /// Returns the number of bits that hold a row's position beside its key during a sort.
    #[inline(always)]
    fn count_position_bits(&self) -> u32 {
        (32 - self.features.key_bits).min(MAX_SORTED_ROWS.ilog2())
    }

    #[inline(always)]
    pub fn is_sortable(&self) -> bool {
        self.rows.len().next_multiple_of(8) <= 1 << self.count_position_bits()
    }

    /// Returns the number of bins up to which a histogram is faster than a sort.
    #[inline(always)]
    fn get_max_bins(&self) -> usize {
        (2 * self.rows.len()).min(MAX_BINS)
    }

    /// Returns whether `feature` has few enough values for a histogram.
    #[inline(always)]
    pub fn has_few_keys(&self, feature: usize) -> bool {
        self.ranks.get_rank_limit(feature) <= self.get_max_bins()
    }
}

/// One thread's buffers.
#[derive(Default)]
pub(super) struct GroupSearch {
    pub keys: GroupKeys,
    /// For each key of the current group, its histogram cell or its entry in the sort.
    scratch: Vec<Lanes<u32>>,
    /// The sums of each bin, with a lane for each lane of the keys. They are zero between groups.
    bins: Vec<Lanes<u64>>,
    blocks: Vec<Block>,
}

impl GroupSearch {
    /// Returns the splits of `candidates`, whose indices are the slots of the IDs. Features that are
    /// constant in the node are recorded. Returns `None` if the node is too large for one of them.
    #[simd]
    #[inline(never)]
    pub fn compute_splits<S: Simd, const IS_ONE_VECTOR: bool>(
        &mut self,
        simd: S,
        (node, statistics): (&PackedNode, &PackedStatistics),
        candidates: &[CandidateFeature],
        constants: &mut ConstantFeatures,
    ) -> Option<&mut [Block]> {
        let rows = if IS_ONE_VECTOR { node.rows.assert_one_chunk() } else { node.rows };
        let (node, pair_count) = (&PackedNode { rows, ..*node }, 4 * rows.chunks().len());
        assert!(candidates.len() <= MAX_DRAWS, "a slot must fit in a 64-bit mask");
        let mut slot_by_location = SLOTS;
        self.keys.locations = SLOTS;
        if !IS_ONE_VECTOR && candidates.len() > 4 {
            slot_by_location = order_by_kernel(node, candidates);
            for (location, &slot) in (0..).zip(&slot_by_location[..candidates.len()]) {
                self.keys.locations[usize::from(slot)] = location;
            }
        }
        let mut block_count = 0;
        for group_index in 0..candidates.len().div_ceil(4) {
            // The unused lanes repeat the last candidate.
            let (mut slots, mut group) = ([0; 4], [0; 4]);
            for lane in 0..4 {
                let location = (4 * group_index + lane).min(candidates.len() - 1);
                let slot = if IS_ONE_VECTOR {
                    location
                } else {
                    slot_by_location[location % MAX_DRAWS].into()
                };
                (slots[lane], group[lane]) = (slot as i32, candidates[slot]);
            }
            let (keys, [min, max]) = self.keys.read_group(simd, node, group_index, group);
            let constant_lanes = min.simd_eq(max).to_bitmask();
            for (lane, candidate) in group.into_iter().enumerate() {
                constants.mark_feature(get_feature(candidate), constant_lanes >> lane & 1 == 1);
            }
            if constant_lanes == 0b1111 {
                continue;
            }
            let slot_ids =
                i32x8::block_splat(i32x4::load_array(simd, slots)) << node.features.key_bits;
            let (key_span, min) = ((max - min).reduce_max() as usize, min.combine(min));
            let (kernel, count) = if IS_ONE_VECTOR {
                (Kernel::Sort, pair_count)
            } else {
                node.choose_kernel(key_span, statistics.boundary_rows.len())?
            };
            let blocks = &mut ensure_len(&mut self.blocks, block_count + count)[block_count..];
            let input @ (keys, rows) = (&keys[..pair_count], &statistics.rows[..]);
            match (kernel, key_span) {
                (Kernel::Boundaries, _) => {
                    sum_at_boundaries(simd, input, &statistics.boundary_rows, slot_ids, blocks)
                }
                (Kernel::MaskedSums, 1) => sum_by_threshold(simd, input, [min], slot_ids, blocks),
                (Kernel::MaskedSums, 2) => {
                    sum_by_threshold(simd, input, [min, min + 1], slot_ids, blocks)
                }
                (Kernel::MaskedSums, _) => {
                    let thresholds = [min, min + 1, min + 2, min + 3];
                    sum_by_threshold(simd, input, thresholds, slot_ids, blocks);
                }
                (Kernel::Histogram, _) => {
                    let bins = ensure_len(&mut self.bins, key_span + 2);
                    let offsets = ensure_len(&mut self.scratch, pair_count);
                    let feature_count = 4.min(candidates.len() - 4 * group_index);
                    fill_histogram(simd, (keys, min, offsets), (rows, feature_count), bins);
                    drain_histogram(simd, bins, slot_ids + min, blocks);
                }
                (Kernel::Sort, _) => {
                    let entries = ensure_len(&mut self.scratch, pair_count.next_power_of_two());
                    scan_sorted_rows(
                        simd,
                        (node.count_position_bits(), statistics),
                        (keys, entries),
                        slot_ids,
                        blocks,
                    );
                }
            }
            block_count += count;
        }
        Some(&mut self.blocks[..block_count])
    }
}

/// Returns the indices of `candidates` in order of their numbers of keys. One feature with many keys
/// makes its whole group use a slower kernel.
#[inline(always)]
fn order_by_kernel(node: &PackedNode, candidates: &[CandidateFeature]) -> [u8; MAX_DRAWS] {
    let (mut needs_sort, mut exceeds_masked_sums) = (0_u64, 0_u64);
    for (slot, &candidate) in candidates.iter().enumerate() {
        let feature = get_feature(candidate);
        needs_sort |= u64::from(!node.has_few_keys(feature)) << slot;
        exceeds_masked_sums |=
            u64::from(node.ranks.get_rank_limit(feature) > MAX_MASKED_SUMS) << slot;
    }
    let all_slots = u64::MAX >> (64 - candidates.len());
    let mut remaining =
        [needs_sort, exceeds_masked_sums & !needs_sort, all_slots & !exceeds_masked_sums];
    let mut order = [0; MAX_DRAWS];
    for slot in &mut order[..candidates.len()] {
        let [first, second, third] = remaining;
        let slots = select_unpredictable(
            first != 0,
            first,
            select_unpredictable(second != 0, second, third),
        );
        *slot = slots.trailing_zeros() as u8;
        let others = !(1 << *slot);
        remaining = [first & others, second & others, third & others];
    }
    order
}
