//! SIMD primitives for filtering and partitioning lists of row indices.

use fearless_simd::{Simd, mask32x16, prelude::*, u32x16};

use super::buffer::ensure_len;

/// The number of extra entries after the end of a row list, which let a loop load and store whole
/// vectors instead of handling a remainder.
pub(crate) const SIMD_PADDING: usize = 16;

/// Writes the lanes that `mask` selects to the front of `out`, and returns their number. It may
/// overwrite the rest of the first 16 entries with zeros.
#[inline(always)]
pub(crate) fn compress_store<S: Simd>(
    values: u32x16<S>,
    mask: mask32x16<S>,
    out: &mut [u32],
) -> usize {
    let out = &mut out[..16];
    if S::u32s::LEN >= 16 {
        values.compress(mask).store_slice(out);
        return mask.to_bitmask().count_ones() as usize;
    }
    // Storing the halves separately is much cheaper than concatenating them in registers.
    let ((low, high), (low_mask, high_mask)) = (values.split(), values.simd.split_mask32x16(mask));
    let low_count = (low_mask.to_bitmask() as u8).count_ones() as usize;
    low.compress(low_mask).store_slice(&mut out[..8]);
    high.compress(high_mask).store_slice(&mut out[low_count..low_count + 8]);
    low_count + high_mask.to_bitmask().count_ones() as usize
}

/// Stably partitions `rows`, with one bit of `right_masks` for each row. Rows whose bit is set are
/// written to `right_rows`, and the others move to the front. Returns the number of left rows.
///
/// The bits after the last row must be set, and both lists need [`SIMD_PADDING`]. The masks are
/// computed in an earlier pass, so that the loads of feature values do not wait for these stores.
#[inline(always)]
fn partition_by_mask<S: Simd>(
    simd: S,
    right_masks: &[u16],
    rows: &mut [u32],
    right_rows: &mut [u32],
) -> usize {
    let mut left_count = 0;
    for (vector, &right_mask) in right_masks.iter().enumerate() {
        let (start, right_count) = (16 * vector, 16 * vector - left_count);
        let lane_rows = u32x16::from_slice(simd, &rows[start..start + 16]);
        let [is_left, is_right] =
            [!right_mask, right_mask].map(|bits| mask32x16::from_bitmask(simd, bits.into()));
        compress_store(lane_rows, is_right, &mut right_rows[right_count..]);
        left_count += compress_store(lane_rows, is_left, &mut rows[left_count..]);
    }
    left_count
}

/// Stably partitions the first `len` rows, so that those whose bit in `right_masks` is clear come
/// first, and returns their number. At least [`SIMD_PADDING`] entries must follow those rows, and
/// they are preserved.
#[inline(always)]
pub(crate) fn partition_in_place<S: Simd>(
    simd: S,
    right_masks: &mut [u16],
    rows: &mut [u32],
    len: usize,
    scratch: &mut Vec<u32>,
) -> usize {
    let load = |source: &[u32], start: usize| u32x16::from_slice(simd, &source[start..][..16]);
    let (right_rows, following_rows) = (ensure_len(scratch, len + SIMD_PADDING), load(rows, len));
    if let Some(last) = right_masks.last_mut() {
        *last |= !(u16::MAX >> (len.wrapping_neg() % 16));
    }
    let left_count = partition_by_mask(simd, right_masks, rows, right_rows);
    for start in (0..(len - left_count).div_ceil(16)).map(|vector| 16 * vector) {
        load(right_rows, start).store_slice(&mut rows[left_count + start..][..16]);
    }
    following_rows.store_slice(&mut rows[len..][..16]);
    left_count
}
