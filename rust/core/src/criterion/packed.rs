//! The row statistics of a node, as bit fields of two `i32` *words* for each row.
//!
//! One 64-bit addition then sums all channels. Every field but the residual is nonnegative, and is
//! wide enough for its sum over the node. The fields, from the lowest bits, are:
//!
//! | Criterion | First word | Second word |
//! |---|---|---|
//! | [`residuals`](super::residuals) | weight, count | residual |
//! | Two [`classes`](super::classes) | weight, count | weight of one class |
//! | Up to four classes | two classes, count | two classes |
//! | Up to eight classes | four classes | four classes |
//!
//! Where there is no count, the weight takes its place. The field of the count is then free for the
//! criterion's own use, and is unpacked as the channel [`SPARE`].

use fearless_simd::{Simd, i32x8, prelude::*, u64x8};

use super::statistics::{COUNT, GainUnits, RESPONSE, WEIGHT};
use crate::util::Lanes;

/// The offset of the count beside the weight.
pub(super) const COUNT_SHIFT: u32 = 16;
/// The width of each of four classes if there is a count, which then has the remaining 10 bits.
pub(super) const COUNTED_CLASS_BITS: u32 = 11;
/// The channel of the first word's upper field, beside residuals.
pub(super) const SPARE: usize = RESPONSE + 1;
pub(super) const MAX_PACKED_CLASSES: usize = 8;
const MAX_CHANNELS: usize = RESPONSE + MAX_PACKED_CLASSES;

/// The result of [`Criterion::pack_statistics`](super::Criterion::pack_statistics).
pub(crate) enum Packing {
    /// The node must be a leaf.
    Pure,
    /// `class_count` is the capacity of the layout: 2, 4 or 8 classes, or 0 for residuals.
    Packed { class_count: usize },
    /// The statistics do not fit.
    Unsupported,
}

/// The packed statistics of a node.
#[derive(Default)]
pub(crate) struct PackedStatistics {
    /// The words of each row, with the first in the lower bits. The lanes after the last row are
    /// zero.
    pub rows: Vec<Lanes<u64>>,
    /// The sum of each word over the node.
    pub word_totals: [i32; 2],
    /// The sum of each channel over the node.
    pub totals: [i32; MAX_CHANNELS],
    /// The sum of the residuals divided by the node's weight.
    pub mean: f32,
    /// The bits of the weight in the first word.
    weight_mask: i32,
    /// The offset of the count field, or 0 if there is none.
    count_shift: u32,
    pub gain_units: GainUnits,
    /// If it is not empty, the positions of all rows of one of two classes. The best split is next to
    /// one of those, because the gain is convex along a run of the other class (Fayyad and Irani,
    /// 1992).
    pub boundary_rows: Vec<u32>,
}

/// Returns the width of a class in the layout for 4 or 8 classes. Only the first can have a count.
#[inline(always)]
pub(super) fn count_class_bits(class_count: usize, has_count: bool) -> u32 {
    if has_count { COUNTED_CLASS_BITS } else { 64 >> class_count.ilog2() }
}

/// Writes the `words` of eight rows to `out`, and adds them to `sums`.
#[inline(always)]
pub(super) fn store_words<S: Simd>(
    words: [i32x8<S>; 2],
    out: &mut Lanes<u64>,
    sums: &mut [i32x8<S>; 2],
) {
    let (low, high) = words[0].interleave(words[1]);
    out.0 = low.combine(high).bitcast::<u64x8<S>>().to_array();
    *sums = [sums[0] + words[0], sums[1] + words[1]];
}

impl PackedStatistics {
    /// Sets the layout, and the totals from the `sums` of [`store_words`]. `has_upper_field` is
    /// whether the first word has a field beside the weights, and `has_count` whether it is the count.
    #[inline(always)]
    pub(super) fn finish<S: Simd, const CLASS_COUNT: usize>(
        &mut self,
        sums: [i32x8<S>; 2],
        (has_upper_field, has_count): (bool, bool),
    ) -> Packing {
        self.weight_mask = if has_upper_field { (1 << COUNT_SHIFT) - 1 } else { i32::MAX };
        self.count_shift = u32::from(has_count) * COUNT_SHIFT;
        if CLASS_COUNT == 4 {
            self.count_shift = u32::from(has_count) * 2 * COUNTED_CLASS_BITS;
        }
        let [first, second] = [sums[0].reduce_sum(), sums[1].reduce_sum()];
        let simd = sums[0].simd;
        let channels =
            self.unpack::<S, CLASS_COUNT>([i32x8::splat(simd, first), i32x8::splat(simd, second)]);
        for (total, sums) in self.totals.iter_mut().zip(channels) {
            *total = sums.0[0];
        }
        self.word_totals = [first, second];
        self.boundary_rows.clear();
        self.mean = if CLASS_COUNT == 0 { second as f32 / self.totals[WEIGHT] as f32 } else { 0.0 };
        Packing::Packed { class_count: CLASS_COUNT }
    }

    /// Returns the channels in sums of words. The unused channels are zero.
    #[inline(always)]
    pub fn unpack<S: Simd, const CLASS_COUNT: usize>(
        &self,
        [first, second]: [i32x8<S>; 2],
    ) -> [Lanes<i32>; MAX_CHANNELS] {
        let mut channels = [Lanes::default(); _];
        if CLASS_COUNT <= 2 {
            let weight = first & self.weight_mask;
            let last = if CLASS_COUNT == 2 { weight - second } else { first >> COUNT_SHIFT };
            channels[COUNT].0 = *(first >> self.count_shift & self.weight_mask);
            (channels[WEIGHT].0, channels[RESPONSE].0, channels[SPARE].0) =
                (*weight, *second, *last);
            return channels;
        }
        let has_count = CLASS_COUNT == 4 && self.count_shift > 0;
        let field_bits = count_class_bits(CLASS_COUNT, has_count);
        let (mut weight, word_classes) = (i32x8::splat(first.simd, 0), CLASS_COUNT as u32 / 2);
        for (class, channel) in (0..).zip(&mut channels[RESPONSE..][..CLASS_COUNT]) {
            let word = if class < word_classes { first } else { second };
            let sums = word >> (class % word_classes * field_bits) & ((1 << field_bits) - 1);
            (channel.0, weight) = (*sums, weight + sums);
        }
        let count = (first.cast_unsigned() >> (2 * COUNTED_CLASS_BITS)).cast_signed();
        (channels[COUNT].0, channels[WEIGHT].0) =
            (if has_count { *count } else { *weight }, *weight);
        channels
    }
}
