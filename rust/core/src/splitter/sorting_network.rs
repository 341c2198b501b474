//! A bitonic sorting network (Batcher, 1968) that sorts four sequences at once, without branches.
//!
//! A vector holds two elements of each sequence: sequence `s` has the lanes `s` and `s + 4`. Each of
//! the eight lanes is first sorted by itself, which needs only minima and maxima of whole vectors.
//! The two lanes of each sequence are then merged.
//!
//! A *stage* compares each element with the one whose index differs in some bits. A *pass* over
//! memory applies up to three stages in registers. Every comparison moves the larger element to the
//! higher index, so the padding to a power of two stays at the end and most of it can be skipped.

use fearless_simd::{Simd, prelude::*, u32x4, u32x8};
use fearless_simd_macros::simd;

use crate::util::Lanes;

/// Returns all bits set in the lower four lanes, and zero in the upper four.
#[inline(always)]
pub(super) fn get_lower_half_mask<S: Simd>(simd: S) -> u32x8<S> {
    u32x4::splat(simd, u32::MAX).combine(u32x4::splat(simd, 0))
}

#[inline(always)]
pub(super) fn swap_halves<S: Simd>(vector: u32x8<S>) -> u32x8<S> {
    let (lower, upper) = vector.split();
    upper.combine(lower)
}

/// Sorts the four sequences in the first `len` of `vectors`, whose length must be the next power of
/// two. `len` must be even.
///
/// The result starts at the medians. The upper lanes have the larger half of each sequence in
/// ascending order. The lower lanes have the smaller half in descending order, with all bits
/// inverted.
#[inline(always)]
pub(super) fn sort_from_median<S: Simd>(simd: S, vectors: &mut [Lanes<u32>], len: usize) {
    #[inline(always)]
    fn sort_block<S: Simd, const N: usize>(simd: S, vectors: &mut [Lanes<u32>]) {
        sort_lanes::<S, N>(simd, vectors);
        exchange_halves(simd, vectors);
        run_pass::<S, N, false>(simd, vectors, N, N);
    }
    match vectors.len() {
        2 => sort_block::<S, 2>(simd, vectors),
        4 => sort_block::<S, 4>(simd, vectors),
        _ => sort_blocks(simd, vectors, len),
    }
}

#[simd]
#[inline(never)]
fn sort_blocks<S: Simd>(simd: S, vectors: &mut [Lanes<u32>], len: usize) {
    vectors[len..].fill(Lanes([u32::MAX; _]));
    sort_lanes::<S, 8>(simd, &mut vectors[..len.next_multiple_of(8)]);
    let mut size = 16;
    while size <= vectors.len() {
        merge_blocks::<S, true>(simd, vectors, size, len);
        size *= 2;
    }
    exchange_halves(simd, &mut vectors[..len]);
    merge_blocks::<S, false>(simd, vectors, vectors.len(), len);
}

/// Sorts each lane of each block of `N` vectors, for `N` up to 8.
#[inline(always)]
fn sort_lanes<S: Simd, const N: usize>(simd: S, vectors: &mut [Lanes<u32>]) {
    for stored in vectors.as_chunks_mut::<N>().0 {
        let mut block = [u32x8::splat(simd, 0); N];
        for index in 0..N {
            block[index] = u32x8::load_array(simd, stored[index].0);
        }
        apply_stage(&mut block, 1);
        if N >= 4 {
            apply_stage(&mut block, 3);
            apply_stage(&mut block, 1);
        }
        if N == 8 {
            apply_stage(&mut block, 7);
            apply_stage(&mut block, 2);
            apply_stage(&mut block, 1);
        }
        for index in 0..N {
            stored[index].0 = block[index].to_array();
        }
    }
}

/// Moves the smaller half of each sequence to the lower lanes, and inverts it. If the lanes were
/// sorted, each then descends and ascends again, so it is bitonic even with the padding.
#[inline(always)]
fn exchange_halves<S: Simd>(simd: S, vectors: &mut [Lanes<u32>]) {
    let ((front, back), mask) =
        (vectors.split_at_mut(vectors.len() / 2), get_lower_half_mask(simd));
    for (first, second) in front.iter_mut().zip(back.iter_mut().rev()) {
        let (a, b) = (u32x8::load_array(simd, first.0), u32x8::load_array(simd, second.0));
        first.0 = (a ^ mask).max(swap_halves(b) ^ mask).to_array();
        second.0 = (b ^ mask).max(swap_halves(a) ^ mask).to_array();
    }
}

/// Sorts each block of `size` vectors that starts before `len`. If `HAS_RUNS`, both halves of a
/// block are sorted. Otherwise the block is bitonic.
#[inline(always)]
fn merge_blocks<S: Simd, const HAS_RUNS: bool>(
    simd: S,
    vectors: &mut [Lanes<u32>],
    size: usize,
    len: usize,
) {
    let mut size = match size.trailing_zeros() % 3 {
        1 => run_pass::<S, 2, HAS_RUNS>(simd, vectors, size, len),
        2 => run_pass::<S, 4, HAS_RUNS>(simd, vectors, size, len),
        _ => run_pass::<S, 8, HAS_RUNS>(simd, vectors, size, len),
    };
    while size > 8 {
        size = run_pass::<S, 8, false>(simd, vectors, size, len);
    }
    if size == 8 {
        run_pass::<S, 8, false>(simd, vectors, 8, len);
    }
}

/// Applies the first log₂ `N` stages of [`merge_blocks`]. Returns the size of the bitonic blocks
/// that remain.
#[inline(always)]
fn run_pass<S: Simd, const N: usize, const HAS_RUNS: bool>(
    simd: S,
    vectors: &mut [Lanes<u32>],
    size: usize,
    len: usize,
) -> usize {
    let (stride, mut start) = (size / N, 0);
    while start < len {
        let stored = &mut vectors[start..][..N * stride];
        for offset in 0..stride {
            // The second of two sorted runs is read backwards, which makes the block bitonic.
            let locate = |index: usize| {
                let is_mirrored = HAS_RUNS && index >= N / 2;
                index * stride + if is_mirrored { stride - 1 - offset } else { offset }
            };
            let mut block = [u32x8::splat(simd, 0); N];
            for (index, vector) in block.iter_mut().enumerate() {
                // SAFETY: `index < N` and `offset < stride`. Bounds checks would double the cost.
                *vector = u32x8::load_array(simd, unsafe { stored.get_unchecked(locate(index)).0 });
            }
            apply_stage(&mut block, if HAS_RUNS { N - 1 } else { N / 2 });
            if N == 8 {
                apply_stage(&mut block, 2);
            }
            if N >= 4 {
                apply_stage(&mut block, 1);
            }
            for (index, vector) in block.iter().enumerate() {
                // SAFETY: as above.
                unsafe { stored.get_unchecked_mut(locate(index)).0 = vector.to_array() };
            }
        }
        start += size;
    }
    stride
}

/// Orders each pair of vectors whose indices differ in exactly the bits of `mask`.
#[inline(always)]
fn apply_stage<S: Simd, const N: usize>(block: &mut [u32x8<S>; N], mask: usize) {
    for low in 0..N {
        let high = low ^ mask;
        if low < high {
            (block[low], block[high]) = (block[low].min(block[high]), block[low].max(block[high]));
        }
    }
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;
    use crate::util::Rng;

    #[test]
    fn the_network_agrees_with_a_comparison_sort() {
        let mut rng = Rng::new(0);
        for len in (2..600_usize).step_by(2) {
            let mut draw_vector = |_| Lanes([0; 8].map(|_| rng.next_u64() as u32 >> (len % 30)));
            let input: Vec<_> = (0..len.next_power_of_two()).map(&mut draw_vector).collect();
            let mut output = input.clone();
            dispatch!(Level::new(), simd => sort_from_median(simd, &mut output, len));
            for lane in 0..4 {
                let mut expected: Vec<_> =
                    input[..len].iter().flat_map(|v| [v.0[lane], v.0[lane + 4]]).collect();
                expected.sort_unstable();
                let lower = output[..len].iter().rev().map(|v| !v.0[lane]);
                let upper = output[..len].iter().map(|v| v.0[lane + 4]);
                assert_eq!(lower.chain(upper).collect::<Vec<_>>(), expected);
            }
        }
    }
}
