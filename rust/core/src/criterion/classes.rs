//! The row statistics of the classification criteria: one-hot class weights.
//!
//! Each class that occurs in the node has a channel, so sums get shorter as nodes get purer. The
//! channels are in order of output and then of class. In fixed point the weights are integers, so
//! all sums are exact.

use std::ops::Range;

use fearless_simd::{Simd, i32x8, i32x16, prelude::*, u64x8};

use super::accumulator::{Accumulator, Sums};
use super::packed::{
    COUNT_SHIFT, COUNTED_CLASS_BITS, MAX_PACKED_CLASSES, PackedStatistics, Packing,
    count_class_bits, store_words,
};
use super::statistics::{COUNT, RESPONSE, RowStatistics, WEIGHT};
use super::weights::NodeRows;
use crate::util::{LANES, Lanes, ensure_len, flatten_mut, lane_indices};

/// The largest weight T for which `T² / 4`, the range of the numerator of Gini's gain, fits.
pub(super) const MAX_FIXED_POINT_WEIGHT: f64 = 92_000.0;
/// Up to this many classes, those that occur are found as the bits of an integer.
pub(super) const MAX_BITSET_CLASSES: usize = 32;
/// Up to this weight in the rarer of two classes, only the splits next to its rows are scored.
const MAX_MINORITY_WEIGHT: usize = 10;
/// A node of up to this many rows is always sorted, so its minority rows are not listed.
const MIN_BOUNDARY_NODE_ROWS: usize = 8;
/// Up to this many classes in a node, a pass over the rows for each is faster than a scalar pass.
const MAX_VECTORISED_CLASSES: u32 = 20;

/// Returns false if the node's weight is certain to be too large for fixed point.
#[inline(always)]
pub(super) fn fits_weight_limit(node: &NodeRows) -> bool {
    node.rows.len() <= MAX_FIXED_POINT_WEIGHT as usize
}

/// Returns a bit for each class, from vectors of such bits.
#[inline(always)]
fn reduce_bits<S: Simd>(bits: i32x8<S>) -> u32 {
    let (low, high) = bits.split();
    let bits = low | high;
    let bits = bits | bits.slide::<2>(bits);
    (bits | bits.slide::<1>(bits))[0].cast_unsigned()
}

/// Packs the statistics of a node that has one output of up to [`MAX_BITSET_CLASSES`] classes.
/// This does not set `gain_units`. See [`ClassWeights::write_statistics`] for `read_chunk`.
#[inline(always)]
pub(super) fn pack_statistics<S: Simd>(
    simd: S,
    node: &NodeRows,
    read_chunk: impl Fn(usize) -> (i32x8<S>, i32x8<S>),
    statistics: &mut PackedStatistics,
) -> Packing {
    let (zero, needs_count) = (i32x8::splat(simd, 0), node.needs_count_channel());
    let read_rows = {
        #[inline(always)]
        |chunk: usize| {
            let (labels, weights) = read_chunk(chunk);
            (labels, weights & node.find_row_lanes(simd, chunk).to_vector())
        }
    };
    // This pass packs two classes, and finds out whether there are more.
    let (first_class, mut class_bits) = (read_chunk(0).0[0], zero);
    let (mut sums, mut weight_sums) = ([zero; 2], zero);
    let rows = ensure_len(&mut statistics.rows, node.rows.chunks().len());
    for (chunk, out) in rows.iter_mut().enumerate() {
        let (labels, weights) = read_rows(chunk);
        let counts = weights.min(i32::from(needs_count)) << COUNT_SHIFT;
        let class_weights = weights & labels.simd_eq(first_class).to_vector();
        store_words([weights | counts, class_weights], out, &mut sums);
        (class_bits, weight_sums) =
            (class_bits | (zero + 1) << (labels & 31), weight_sums + weights);
    }
    let (class_bits, node_weight) = (reduce_bits(class_bits), weight_sums.reduce_sum());
    let class_count = class_bits.count_ones() as usize;
    let max_weight = match class_count {
        1 => return Packing::Pure,
        2 if !needs_count => MAX_FIXED_POINT_WEIGHT as i32,
        2 => i16::MAX.into(),
        3..=4 if !needs_count => u16::MAX.into(),
        3..=4 if node.rows.len() < 1 << (32 - 2 * COUNTED_CLASS_BITS) => {
            (1 << COUNTED_CLASS_BITS) - 1
        }
        5..=MAX_PACKED_CLASSES if !needs_count => u8::MAX.into(),
        _ => 0,
    };
    if node_weight > max_weight {
        return Packing::Unsupported;
    } else if class_count == 2 {
        let packing = statistics.finish::<S, 2>(sums, (needs_count, needs_count));
        if !(needs_count || node.needs_row_counts) && node.rows.len() > MIN_BOUNDARY_NODE_ROWS {
            list_minority_rows(simd, node.rows.chunks().len(), statistics);
        }
        return packing;
    }
    let capacity = class_count.next_power_of_two();
    let (word_classes, field_bits) =
        (capacity as i32 / 2, count_class_bits(capacity, needs_count).cast_signed());
    sums = [zero; 2];
    for (chunk, out) in rows.iter_mut().enumerate() {
        let (labels, weights) = read_rows(chunk);
        // A class's field is its index among the classes that occur.
        let lower_classes = (((zero + 1) << (labels & 31)) - 1) & class_bits.cast_signed();
        let indices = lower_classes.count_ones();
        let fields = weights << ((indices & (word_classes - 1)) * field_bits);
        let is_first = indices.simd_lt(word_classes).to_vector();
        let counts = weights.min(i32::from(needs_count)) << (2 * COUNTED_CLASS_BITS);
        store_words([fields & is_first | counts, fields & !is_first], out, &mut sums);
    }
    if class_count <= 4 {
        statistics.finish::<S, 4>(sums, (needs_count, needs_count))
    } else {
        statistics.finish::<S, MAX_PACKED_CLASSES>(sums, (false, false))
    }
}

/// Sets the `boundary_rows` of two packed classes, if one of them has little weight.
#[inline(always)]
fn list_minority_rows<S: Simd>(simd: S, chunk_count: usize, statistics: &mut PackedStatistics) {
    let (first_weight, second_weight) =
        (statistics.totals[RESPONSE], statistics.totals[RESPONSE + 1]);
    if first_weight.min(second_weight) as usize > MAX_MINORITY_WEIGHT {
        return;
    }
    let is_second_rarer = -i32::from(second_weight < first_weight);
    for (start, rows) in (0..).step_by(8 * LANES).zip(statistics.rows[..chunk_count].chunks(8)) {
        let mut bits = 0;
        for (chunk, rows) in rows.iter().enumerate() {
            let (low, high) = u64x8::load_array(simd, rows.0).bitcast::<i32x16<S>>().split();
            let (weights, first_weights) = low.deinterleave(high);
            let is_other = first_weights.simd_eq(weights & is_second_rarer);
            bits |= (!is_other).to_bitmask() << (LANES * chunk);
        }
        while bits != 0 {
            statistics.boundary_rows.push(start + bits.trailing_zeros());
            bits &= bits - 1;
        }
    }
}

/// Converts the class labels of a node to row statistics.
#[derive(Clone, Default)]
pub(super) struct ClassWeights {
    /// The channels of each output.
    pub output_channels: Vec<Range<usize>>,
    /// The channel of each class, if there are many. Every element is 0 between nodes.
    channel_by_class: Vec<i32>,
    present_classes: Vec<i32>,
}

impl ClassWeights {
    /// Writes `statistics`, except for `gain_units`. Returns whether more than one class occurs in
    /// any output.
    ///
    /// `read_chunk(chunk)` returns the first output's classes and the weights at the positions
    /// `8 * chunk..8 * chunk + 8`, and `read_labels(output, chunk)` the classes of another output.
    /// Classes are less than `class_count`, and those after the last row must equal the first.
    #[inline(always)]
    pub fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        (output_count, class_count): (usize, usize),
        read_chunk: impl Fn(usize) -> (i32x8<S>, Sums<S, A>),
        read_labels: &dyn Fn(usize, usize) -> [u32; LANES],
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        let chunk_count = node.rows.chunks().len();
        statistics.reset(node, RESPONSE);
        statistics.one_hot_output_count = output_count;
        let all_labels = ensure_len(&mut statistics.class_channels, output_count * chunk_count);
        let chunks = &mut statistics.vectors.as_chunks_mut::<RESPONSE>().0[..chunk_count];

        // With two classes, this pass finds the totals, and each class is its channel's offset.
        let (mut class_bits, one) = (i32x8::splat(simd, 0), i32x8::splat(simd, 1));
        let zero = Sums::<S, A>::splat(simd, A::default());
        let (mut class_sums, mut positions) = ([zero; 2], lane_indices(simd));
        for (chunk, (channels, class_channels)) in
            chunks.iter_mut().zip(&mut all_labels[..chunk_count]).enumerate()
        {
            let (is_in_node, (labels, weights)) =
                (positions.simd_lt(node.rows.len() as i32), read_chunk(chunk));
            let (weights, is_first) = (A::keep_lanes(is_in_node, weights), labels.simd_eq(0));
            channels[COUNT].0 = A::keep_lanes(is_in_node, zero + A::from(true)).to_array();
            (channels[WEIGHT].0, class_channels.0) =
                (weights.to_array(), (labels + RESPONSE as i32).to_array());
            class_bits |= one << (labels & 31);
            class_sums[0] += A::keep_lanes(is_first, weights);
            class_sums[1] += A::keep_lanes(!is_first, weights);
            positions += LANES as i32;
        }
        let class_bits = (output_count == 1 && class_count <= MAX_BITSET_CLASSES)
            .then_some(reduce_bits(class_bits));
        if class_bits.is_some_and(u32::is_power_of_two) {
            return false;
        }
        let class_sums = [class_sums[0].reduce_sum(), class_sums[1].reduce_sum()];
        statistics.totals.clear();
        statistics
            .totals
            .extend([A::from_count(node.rows.len() as i32), class_sums[0] + class_sums[1]]);
        self.output_channels.clear();
        match class_bits {
            Some(0b11) => statistics.totals.extend(class_sums),
            Some(bits) if bits.count_ones() <= MAX_VECTORISED_CLASSES => {
                assign_channels_by_class(simd, bits, statistics)
            }
            _ => self.assign_channels_by_row(0, class_count, statistics),
        }
        self.output_channels.push(RESPONSE..statistics.totals.len());
        for output in 1..output_count {
            let labels = &mut statistics.class_channels[output * chunk_count..][..chunk_count];
            for (chunk, labels) in labels.iter_mut().enumerate() {
                *labels =
                    Lanes(read_labels(output, chunk).map(|label| label as i32 + RESPONSE as i32));
            }
            let first_channel = statistics.totals.len();
            self.assign_channels_by_row(output, class_count, statistics);
            self.output_channels.push(first_channel..statistics.totals.len());
        }

        let (totals, node_weight) = (&statistics.totals[..], statistics.totals[WEIGHT].into());
        let means = ensure_len(&mut statistics.means, totals.len());
        if A::IS_FIXED_POINT {
            statistics.count_unit = 1.0;
            statistics.weight_bits = (node_weight as i32 | 1).ilog2() + 1;
        } else {
            for (mean, &total) in means.iter_mut().zip(totals) {
                *mean = A::to_float(total.into() / node_weight);
            }
        }
        totals.len() > RESPONSE + output_count
    }

    /// Replaces one output's classes, which are offset by [`RESPONSE`], with channels. Appends the
    /// totals of those channels.
    #[inline(never)]
    fn assign_channels_by_row<A: Accumulator>(
        &mut self,
        output: usize,
        class_count: usize,
        statistics: &mut RowStatistics<A>,
    ) {
        let chunk_count = statistics.chunk_count();
        let labels = &mut statistics.class_channels[output * chunk_count..][..chunk_count];
        let channel_by_class = ensure_len(&mut self.channel_by_class, RESPONSE + class_count);
        let (classes, mut len) = (ensure_len(&mut self.present_classes, class_count + 1), 0);
        for &label in &*flatten_mut(labels) {
            classes[len] = label;
            len += usize::from(std::mem::replace(&mut channel_by_class[label as usize], 1) == 0);
        }
        classes[..len].sort_unstable();
        for &class in &classes[..len] {
            channel_by_class[class as usize] = statistics.totals.len() as i32;
            statistics.totals.push(A::default());
        }
        let totals = &mut statistics.totals[..];
        for (labels, channels) in
            labels.iter_mut().zip(statistics.vectors.as_chunks::<RESPONSE>().0)
        {
            for (label, &weight) in labels.0.iter_mut().zip(&channels[WEIGHT].0) {
                *label = channel_by_class[*label as usize];
                totals[*label as usize] += weight;
            }
        }
        classes[..len].iter().for_each(|&class| channel_by_class[class as usize] = 0);
    }
}

/// Like [`ClassWeights::assign_channels_by_row`] for the only output, given a bit for each class
/// that occurs.
#[inline(always)]
fn assign_channels_by_class<S: Simd, A: Accumulator>(
    simd: S,
    mut class_bits: u32,
    statistics: &mut RowStatistics<A>,
) {
    let chunk_count = statistics.chunk_count();
    let (labels, chunks) = (
        &mut statistics.class_channels[..chunk_count],
        statistics.vectors.as_chunks::<RESPONSE>().0,
    );
    // No channel exceeds its class, so a channel is never mistaken for a later class.
    while class_bits != 0 {
        let class = class_bits.trailing_zeros() as i32 + RESPONSE as i32;
        let (offset, mut sum) =
            (class - statistics.totals.len() as i32, Sums::<S, A>::splat(simd, A::default()));
        for (labels, channels) in labels.iter_mut().zip(chunks) {
            let is_in_class = labels.load(simd).simd_eq(class);
            sum += A::keep_lanes(is_in_class, A::load(simd, &channels[WEIGHT]));
            labels.0 = (labels.load(simd) - (is_in_class.to_vector() & offset)).to_array();
        }
        statistics.totals.push(sum.reduce_sum());
        class_bits &= class_bits - 1;
    }
}
