//! The splits of a fitted tree, in 8 bytes each where that loses nothing.
//!
//! A threshold is *narrow* if it is the largest `f64` that rounds to some `f32` value `t`. Then
//! `x <= threshold` is equivalent to `x as f32 <= t` for every `x`, and only `t` is stored. Other
//! thresholds are *wide*. A tree has one of two layouts:
//!
//! - *Packed*: each split takes 8 bytes, and each wide threshold takes 16 more in a separate list.
//! - *Plain*: each split takes 16 bytes. This is used if most thresholds are wide, or if a feature
//!   and a child index do not fit in 29 bits together.
//!
//! A narrow key cannot decide a split with a wide threshold. Such a split is *inexact*, and a
//! kernel must compare the exact value with the threshold that [`SplitArray::get`] returns.

use std::ops::Range;

use fearless_simd::{Simd, prelude::*, u32x8};

use super::key::{Key, decode_narrow_key, find_upper_boundary};
use super::split::Split;
use crate::util::get_address_range;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(8))]
struct PackedSplit {
    /// The key of the `f32` threshold or, below [`MAX_WIDE_THRESHOLDS`], the index of a wide one.
    threshold: u32,
    /// Bit-packed as `left << left_shift | packed`.
    links: u32,
}

/// The key of -inf as an `f32`. No number has a smaller one.
const MAX_WIDE_THRESHOLDS: u32 = (1 << 23) - 1;

/// The fields of eight splits.
#[derive(Clone, Copy, Default)]
pub(crate) struct SplitLanes<K> {
    pub thresholds: [K; 8],
    pub packed: [u32; 8],
    pub left: [u32; 8],
}

impl<K: Key> SplitLanes<K> {
    /// Copies a split to one lane. Its fields are valid only after [`Self::unpack`].
    #[inline(always)]
    pub fn load_lane(&mut self, lane: usize, splits: &SplitArray, index: usize) {
        let split = if K::IS_NARROW {
            let PackedSplit { threshold, links } = splits.packed[index];
            Split { threshold: K::from_narrow(threshold), packed: links, left: splits.left_shift }
        } else {
            splits.get_keyed(index)
        };
        (self.thresholds[lane], self.packed[lane], self.left[lane]) =
            (split.threshold, split.packed, split.left);
    }

    #[inline(always)]
    pub fn unpack<S: Simd>(&mut self, simd: S) {
        if K::IS_NARROW {
            let (links, shifts) =
                (u32x8::load_array(simd, self.packed), u32x8::load_array(simd, self.left));
            let left = links >> shifts;
            (self.packed, self.left) = ((links ^ left << shifts).to_array(), left.to_array());
        }
    }

    /// Returns the lanes that are inexact, as a bit mask.
    #[inline(always)]
    pub fn find_inexact_lanes<S: Simd>(&self, simd: S) -> u64 {
        let last_marker = [K::from_narrow(MAX_WIDE_THRESHOLDS - 1); 8];
        if K::IS_NARROW {
            K::compare_lanes(simd, self.thresholds, last_marker).to_bitmask()
        } else {
            0
        }
    }
}

/// The internal nodes of a tree, indexed as [`Split`] describes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SplitArray {
    packed: Box<[PackedSplit]>,
    /// The number of bits that [`Split::packed`] needs in this tree.
    left_shift: u32,
    /// (split index, threshold) pairs.
    wide_thresholds: Box<[(usize, f64)]>,
    /// Empty unless `packed` is.
    plain: Box<[Split]>,
}

impl From<Vec<Split>> for SplitArray {
    fn from(splits: Vec<Split>) -> Self {
        let left_shift = splits.iter().fold(1, |bits, split| bits | split.packed).bit_width();
        if left_shift + splits.len().max(1).bit_width() <= u32::BITS {
            let mut wide_thresholds = vec![];
            let mut packed_splits = vec![PackedSplit { threshold: 0, links: 0 }; splits.len()];
            for (index, (out, split)) in packed_splits.iter_mut().zip(&splits).enumerate() {
                let Split { threshold, packed, left } = *split;
                (out.threshold, out.links) =
                    (u32::from_value(threshold), left << left_shift | packed);
                // Finite values also round to -inf, so that threshold is wide.
                if find_upper_boundary(threshold as f32) != threshold || threshold < f64::MIN {
                    out.threshold = wide_thresholds.len() as u32;
                    wide_thresholds.push((index, threshold));
                }
            }
            if wide_thresholds.len() <= (splits.len() / 2).min(MAX_WIDE_THRESHOLDS as usize) {
                let (packed, wide_thresholds) = (packed_splits.into(), wide_thresholds.into());
                return Self { packed, left_shift, wide_thresholds, plain: Box::default() };
            }
        }
        Self { plain: splits.into(), ..Self::default() }
    }
}

impl SplitArray {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.packed.len() + self.plain.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of wide thresholds, or `None` for the plain layout.
    pub fn count_wide_thresholds(&self) -> Option<usize> {
        self.plain.is_empty().then_some(self.wide_thresholds.len())
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Split {
        let Some(&PackedSplit { threshold, links }) = self.packed.get(index) else {
            return self.plain[index];
        };
        let narrow_threshold = || find_upper_boundary(decode_narrow_key(threshold));
        let wide_threshold = self.wide_thresholds.get(threshold as usize).map(|pair| pair.1);
        self.unpack_links(links, wide_threshold.unwrap_or_else(narrow_threshold))
    }

    /// Like [`Self::get`], with the threshold as a wide key.
    #[inline(always)]
    fn get_keyed<K: Key>(&self, index: usize) -> Split<K> {
        let Split { threshold, packed, left } = self.get(index);
        Split { threshold: K::from_value(threshold), packed, left }
    }

    /// Calls `visit(index, &mut out[index], split)` for each split. Narrow keys need the packed
    /// layout. Their loop has no branch, so the compiler can vectorise it.
    #[inline(always)]
    pub fn zip_keyed<K: Key, T>(&self, out: &mut [T], visit: impl Fn(u32, &mut T, Split<K>)) {
        let out = &mut out[..self.len()];
        if K::IS_NARROW {
            assert!(self.plain.is_empty(), "narrow keys need the packed layout");
            for (index, (out, split)) in out.iter_mut().zip(&self.packed).enumerate() {
                let threshold = K::from_narrow(split.threshold);
                visit(index as u32, out, self.unpack_links(split.links, threshold));
            }
        } else {
            for (index, out) in out.iter_mut().enumerate() {
                visit(index as u32, out, self.get_keyed(index));
            }
        }
    }

    /// Iterates over the indices of the splits that are inexact.
    pub fn iter_inexact_splits<K: Key>(&self) -> impl ExactSizeIterator<Item = usize> {
        self.wide_thresholds[..if K::IS_NARROW { self.wide_thresholds.len() } else { 0 }]
            .iter()
            .map(|&(index, _)| index)
    }

    /// The memory of the splits, for prefetching.
    pub fn address_range(&self) -> Range<usize> {
        if self.plain.is_empty() {
            get_address_range(&self.packed)
        } else {
            get_address_range(&self.plain)
        }
    }

    #[inline(always)]
    fn unpack_links<T>(&self, links: u32, threshold: T) -> Split<T> {
        let left = links >> self.left_shift;
        Split { threshold, packed: links ^ left << self.left_shift, left }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Split> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn to_vec(&self) -> Vec<Split> {
        self.iter().collect()
    }

    pub fn size_in_bytes(&self) -> usize {
        size_of_val(&*self.packed) + size_of_val(&*self.wide_thresholds) + size_of_val(&*self.plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a tree in which every left child is a leaf.
    fn build_chain(feature: u32, thresholds: &[f64]) -> Vec<Split> {
        let nodes = thresholds.iter().flat_map(|&t| [Some(Split::new(feature, t, true)), None]);
        Split::from_preorder(&nodes.chain([None]).collect::<Vec<_>>())
    }

    #[test]
    fn every_layout_keeps_the_splits_exactly() {
        let [a, b, c] = [0.0, -2.5, f32::INFINITY].map(find_upper_boundary);
        for (feature, thresholds, expected_bytes) in [
            (7, vec![], 0),
            (7, vec![a, b, c], 3 * 8),
            (7, vec![a, 0.1, b, f64::NEG_INFINITY, c], 5 * 8 + 2 * 16),
            (7, vec![a, 1e300, -1e300, -0.0], 4 * 16),
            (1 << 27, vec![a, b, c], 3 * 16),
        ] {
            let splits = build_chain(feature, &thresholds);
            let array = SplitArray::from(splits.clone());
            assert_eq!((array.to_vec(), array.size_in_bytes()), (splits, expected_bytes));
        }
    }
}
