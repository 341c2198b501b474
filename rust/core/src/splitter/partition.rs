//! The stable partition of a node's rows into its two children.
//!
//! Stability keeps the rows of every node in ascending order, which the sparse reader requires and
//! which makes memory access monotonic.

use fearless_simd::{Simd, i32x8, prelude::*, u32x8};

use crate::util::{LANES, Lanes, ensure_len};

/// What is known of a split after it has partitioned a node's rows.
pub(super) struct Partition {
    pub left_row_count: usize,
    /// The largest key in the left child and the smallest key in the right child.
    pub boundary_keys: [i32; 2],
}

/// Moves the first `row_count` of `rows` whose key is at most `max_left_key` before the others,
/// preserving the order within each child.
///
/// The padding of `keys` must repeat the first key. Up to 16 entries after the rows are overwritten.
#[inline(always)]
pub(super) fn partition_rows<S: Simd>(
    simd: S,
    (keys, max_left_key): (&[Lanes<i32>], i32),
    (rows, row_count): (&mut [u32], usize),
    scratch: &mut Vec<u32>,
) -> Partition {
    let (rows, right_rows) =
        (&mut rows[..LANES * keys.len() + LANES], ensure_len(scratch, LANES * keys.len() + LANES));
    // Every `start` below is at most the padded row count, and the two slices have
    // one more vector than that. Bounds checks would take a third of the time.
    let load = {
        #[inline(always)]
        |rows: &[u32], start: usize| {
            // SAFETY: see above.
            u32x8::from_slice(simd, unsafe { rows.get_unchecked(start..start + LANES) })
        }
    };
    let store = {
        #[inline(always)]
        |vector: u32x8<S>, rows: &mut [u32], start: usize| {
            // SAFETY: see above.
            vector.store_slice(unsafe { rows.get_unchecked_mut(start..start + LANES) })
        }
    };
    let (mut max_left_keys, mut min_right_keys) =
        (i32x8::splat(simd, 0), u32x8::splat(simd, u32::MAX));
    let (mut start, mut left_count) = (0, 0);
    for keys in keys {
        let (keys, lane_rows) = (keys.load(simd), load(rows, start));
        let is_left = keys.simd_lt(max_left_key + 1);
        store(lane_rows.compress(is_left), rows, left_count);
        store(lane_rows.compress(!is_left), right_rows, start - left_count);
        (start, left_count) =
            (start + LANES, left_count + is_left.to_bitmask().count_ones() as usize);
        max_left_keys = max_left_keys.max(keys & is_left.to_vector());
        min_right_keys = min_right_keys.min((keys | is_left.to_vector()).cast_unsigned());
    }
    // The padding has followed the first row, and is last in its child.
    left_count =
        left_count.saturating_sub(usize::from(keys[0].0[0] <= max_left_key) * (start - row_count));
    let mut copied_count = 0;
    loop {
        store(load(right_rows, copied_count), rows, left_count + copied_count);
        copied_count += LANES;
        if left_count + copied_count >= row_count.min(start) {
            break;
        }
    }
    Partition {
        left_row_count: left_count,
        boundary_keys: [max_left_keys.reduce_max(), min_right_keys.reduce_min() as i32],
    }
}
