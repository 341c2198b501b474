//! The kernels that sum the left children of the splits of a [group](super::group_keys) of four
//! features. Each writes [`Block`]s that have two splits of each feature.
//!
//! `keys` has a vector for each pair of rows, `rows` has the words of [`PackedStatistics::rows`], and
//! `slot_ids` has the ID of each lane's feature at the key 0.

use std::hint::black_box;

use fearless_simd::{Simd, i32x4, i32x8, i32x16, prelude::*, u8x16, u32x8, u64x2, u64x4, u64x8};

use super::sorting_network::{get_lower_half_mask, sort_from_median, swap_halves};
use crate::criterion::PackedStatistics;
use crate::util::{Lanes, flatten, flatten_mut, lane_indices};

/// Eight splits.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    /// The two words of the left children's sums. They are zero for a split that is not valid.
    pub sums: [Lanes<i32>; 2],
    pub ids: Lanes<i32>,
    /// The bits of the `f32` gains, which scoring writes.
    pub gains: Lanes<i32>,
}

/// Writes a block for each of `positions`, with the splits just before and after that row's keys.
#[inline(always)]
pub(super) fn sum_at_boundaries<S: Simd>(
    simd: S,
    input @ (keys, _): (&[Lanes<i32>], &[Lanes<u64>]),
    positions: &[u32],
    slot_ids: i32x8<S>,
    blocks: &mut [Block],
) {
    let get_keys = {
        #[inline(always)]
        |position: u32| {
            let keys = flatten(keys).as_chunks::<4>().0[position as usize];
            i32x8::block_splat(i32x4::load_array(simd, keys))
        }
    };
    for (positions, blocks) in positions.chunks(2).zip(blocks.chunks_mut(2)) {
        let first = get_keys(positions[0]);
        if let Some(&position) = positions.get(1) {
            let second = get_keys(position);
            sum_by_threshold(simd, input, [first - 1, first, second - 1, second], slot_ids, blocks);
        } else {
            sum_by_threshold(simd, input, [first - 1, first], slot_ids, blocks);
        }
    }
}

/// Writes the splits at up to four `thresholds` of each feature, by one masked sum for each.
#[inline(always)]
pub(super) fn sum_by_threshold<S: Simd, const N: usize>(
    simd: S,
    (keys, rows): (&[Lanes<i32>], &[Lanes<u64>]),
    thresholds: [i32x8<S>; N],
    slot_ids: i32x8<S>,
    blocks: &mut [Block],
) {
    let mut sums = [[i32x8::splat(simd, 0); 2]; 4];
    for (keys, rows) in keys.iter().zip(flatten(rows).as_chunks::<2>().0) {
        let keys = keys.load(simd);
        let pair = u64x2::load_array(simd, *rows).bitcast::<u8x16<S>>();
        // These byte indices broadcast the first word of each row to that row's four lanes. Adding 4
        // to each selects the second word.
        let indices = (lane_indices(simd) >> 2) * 0x0808_0808 + 0x0302_0100;
        let words = [
            pair.combine(pair).swizzle_dyn_within_blocks(indices.to_bytes()).bitcast::<i32x8<S>>(),
            pair.combine(pair)
                .swizzle_dyn_within_blocks((indices + 0x0404_0404).to_bytes())
                .bitcast::<i32x8<S>>(),
        ];
        for (thresholds, sums) in thresholds.iter().zip(&mut sums) {
            let is_left = !keys.simd_gt(*thresholds).to_vector();
            *sums = [sums[0] + (words[0] & is_left), sums[1] + (words[1] & is_left)];
        }
    }
    // A block has one threshold in each half. The halves of `sums` are the even and the odd rows.
    for (index, (block, [first, second])) in
        blocks.iter_mut().zip(sums.as_chunks::<2>().0).enumerate()
    {
        for word in 0..2 {
            let (first, second) = (first[word].split(), second[word].split());
            block.sums[word].0 = *(first.0 + first.1).combine(second.0 + second.1);
        }
        let [first, second] =
            [thresholds[(2 * index).min(N - 1)], thresholds[(2 * index + 1).min(N - 1)]];
        block.ids.0 = *(slot_ids + first.split().0.combine(second.split().1));
    }
}

/// Adds each row to its bin of each of the first `feature_count` features. Bin 0 has the keys
/// `min_keys`. `offsets` is scratch space.
#[inline(always)]
pub(super) fn fill_histogram<S: Simd>(
    simd: S,
    (keys, min_keys, offsets): (&[Lanes<i32>], i32x8<S>, &mut [Lanes<u32>]),
    (rows, feature_count): (&[Lanes<u64>], usize),
    bins: &mut [Lanes<u64>],
) {
    /// # Safety
    ///
    /// `offsets` must be in range for `cells`.
    #[inline(never)]
    unsafe fn add_rows<const COUNT: usize>(
        offsets: &[Lanes<u32>],
        rows: &[u64],
        cells: &mut [u64],
    ) {
        for (offsets, &terms) in offsets.iter().zip(rows.as_chunks::<2>().0) {
            for (offsets, term) in offsets.0.as_chunks::<4>().0.iter().zip(terms) {
                for &offset in &offsets[..COUNT] {
                    // SAFETY: the caller guarantees the offset.
                    let cell = unsafe { cells.get_unchecked_mut(offset as usize) };
                    *cell = cell.wrapping_add(term);
                }
            }
        }
    }
    assert!(!bins.is_empty());
    let (cells, lane_offsets) = (flatten_mut(bins), lane_indices(simd) - (min_keys << 3));
    let offsets = &mut offsets[..keys.len()];
    for (offsets, keys) in offsets.iter_mut().zip(keys) {
        offsets.0 =
            *((keys.load(simd) << 3) + lane_offsets).cast_unsigned().min(cells.len() as u32 - 1);
    }
    let add_rows = [add_rows::<1>, add_rows::<2>, add_rows::<3>, add_rows::<4>][feature_count - 1];
    // SAFETY: the offsets are clamped.
    unsafe { add_rows(offsets, flatten(rows), cells) };
}

/// Writes one block for every two bins, with a split after each bin, and clears `bins`.
#[inline(always)]
pub(super) fn drain_histogram<S: Simd>(
    simd: S,
    bins: &mut [Lanes<u64>],
    first_ids: i32x8<S>,
    blocks: &mut [Block],
) {
    let (mut sums, mut ids) = (i32x8::splat(simd, 0), first_ids + (lane_indices(simd) >> 2));
    for (block, bins) in blocks.iter_mut().zip(bins.as_chunks_mut::<2>().0) {
        let mut prefix_sums = [sums; 2];
        for (prefix_sum, bin) in prefix_sums.iter_mut().zip(bins) {
            let cells = u64x8::load_array(simd, std::mem::take(bin).0);
            let (even_rows, odd_rows) = cells.bitcast::<i32x16<S>>().split();
            sums += even_rows + odd_rows;
            *prefix_sum = sums;
        }
        let (first, second) = prefix_sums[0].deinterleave(prefix_sums[1]);
        (block.sums, block.ids.0, ids) = ([Lanes(*first), Lanes(*second)], *ids, ids + 2);
    }
    bins[2 * blocks.len()] = Lanes::default();
}

/// Sorts the rows, and writes a block for each pair of them. `entries` is scratch space for a
/// power of two of pairs.
///
/// After the sort, vector `i` has the rows that are `i` steps from each feature's median: the
/// smaller one in the lower four lanes, with its bits inverted, and the larger in the upper four.
/// Block `i` has the splits between those rows and their *inner* neighbours in vector `i - 1`. In
/// vector 0, the two halves are each other's neighbours. The sums run from both ends inwards.
#[inline(always)]
pub(super) fn scan_sorted_rows<S: Simd>(
    simd: S,
    (position_bits, statistics): (u32, &PackedStatistics),
    (keys, entries): (&[Lanes<i32>], &mut [Lanes<u32>]),
    slot_ids: i32x8<S>,
    blocks: &mut [Block],
) {
    let pair_count = blocks.len();
    let mut positions = (lane_indices(simd) >> 2).cast_unsigned();
    for (entries, keys) in entries.iter_mut().zip(keys) {
        entries.0 = *(keys.load(simd).cast_unsigned() << position_bits | positions);
        positions += 2;
    }
    sort_from_median(simd, entries, pair_count);

    let (rows, is_lower) =
        (&flatten(&statistics.rows)[..2 * pair_count], get_lower_half_mask(simd));
    let is_upper = (!is_lower).cast_signed();
    // The first pass leaves each entry's position in `entries`. It stores in `sums[0]` whether the
    // key differs from the inner neighbour's, which makes a split valid.
    let mut inner_keys =
        swap_halves((u32x8::load_array(simd, entries[0].0) ^ is_lower) >> position_bits)
            .cast_signed();
    for (entries, Block { sums: [is_valid, _], ids, .. }) in entries.iter_mut().zip(&mut *blocks) {
        let vector = u32x8::load_array(simd, entries.0) ^ is_lower;
        entries.0 = *(vector & ((1 << position_bits) - 1)).min(rows.len() as u32 - 1);
        let keys = (vector >> position_bits).cast_signed();
        // An upper lane's split is before its row. `is_upper` is −1, which gives the previous key.
        (is_valid.0, ids.0) =
            (*!keys.simd_eq(inner_keys).to_vector(), *(keys + (slot_ids + is_upper)));
        inner_keys = keys;
    }
    // The upper lanes sum the right child. Its complement is `total - sum`, or `!(sum - total - 1)`.
    let [first_start, second_start] = statistics.word_totals.map(|total| !total);
    let (mut first_sums, mut second_sums) = (is_upper & first_start, is_upper & second_start);
    // `black_box` forces the positions to be read from memory, which is faster than extracting them.
    for (positions, Block { sums: [first, second], .. }) in
        black_box(entries).iter().zip(blocks).rev()
    {
        // SAFETY: the positions are clamped.
        let (first_terms, second_terms) = unsafe { gather_words(simd, rows, positions) };
        (first_sums, second_sums) = (first_sums + first_terms, second_sums + second_terms);
        let is_valid = first.load(simd);
        (first.0, second.0) =
            (*((first_sums ^ is_upper) & is_valid), *((second_sums ^ is_upper) & is_valid));
    }
}

/// Returns the two words of the `rows` at `positions`.
///
/// # Safety
///
/// `positions` must be in range.
#[inline(always)]
unsafe fn gather_words<S: Simd>(
    simd: S,
    rows: &[u64],
    positions: &Lanes<u32>,
) -> (i32x8<S>, i32x8<S>) {
    // This order of the lanes lets one shuffle within 128-bit blocks separate the words.
    let load_rows = {
        #[inline(always)]
        |lanes: [usize; 4]| {
            // SAFETY: the caller guarantees the positions.
            let get_row =
                |index: usize| unsafe { *rows.get_unchecked(positions.0[lanes[index]] as usize) };
            u64x4::from_fn(simd, get_row).bitcast::<i32x8<S>>().split()
        }
    };
    let (first, second) = (load_rows([0, 1, 4, 5]), load_rows([2, 3, 6, 7]));
    let (lower, upper) = (first.0.deinterleave(second.0), first.1.deinterleave(second.1));
    (lower.0.combine(upper.0), lower.1.combine(upper.1))
}
