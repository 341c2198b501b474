//! The random splits of extra-trees.
//!
//! Each feature gets one threshold, drawn uniformly between its minimum and maximum in the node.
//! A row's key then tells only whether its value is missing, at most the threshold, or above it.
//!
//! With one threshold for each feature, the SIMD lanes are eight features, which form a *group*.
//! Their values are stored row by row, so that a minimum, a maximum or a sum over the left child
//! needs no horizontal operation. Keys are written only for the best split.

use fearless_simd::{Simd, f64x8, i32x8, prelude::*, u32x8};
use fearless_simd_macros::simd;

use super::blocks::SplitBlocks;
use super::feature_batch::{CandidateFeature, FeatureBatch, MISSING_KEY, Slot};
use super::features::TrainingFeatures;
use super::threshold::align_lanes_to_float32;
use crate::criterion::{Accumulator, Mask, RESPONSE, RowStatistics, Sums, WEIGHT};
use crate::data::PaddedRows;
use crate::model::CategoryOrder;
use crate::util::{LANES, Lanes, count_vectors, ensure_len, lane_indices};

pub(super) const LEFT_KEY: i32 = MISSING_KEY + 1;
pub(super) const RIGHT_KEY: i32 = MISSING_KEY + 2;

/// Returns the key of `value`, before missing values are moved.
#[inline(always)]
pub(super) fn to_key(value: f64, threshold: f64) -> i32 {
    i32::from(value <= threshold) * LEFT_KEY + i32::from(value > threshold) * RIGHT_KEY
}

/// Draws a threshold in `min..max` for each of `features`. It depends only on the feature and on
/// `seed`. `find_max_finite(lane)` returns the largest finite value of a lane.
#[inline(always)]
fn draw_thresholds<S: Simd>(
    (features, seed, aligns_to_float32): (u32x8<S>, u64, bool),
    (min, max): (f64x8<S>, f64x8<S>),
    find_max_finite: &dyn Fn(usize) -> f64,
) -> f64x8<S> {
    // This is the finaliser of MurmurHash3, with half of the seed mixed in before each round.
    let bits = (features * 0x9e37_79b9) ^ seed as u32;
    let bits = ((bits ^ bits >> 16) * 0x85eb_ca6b) ^ (seed >> 32) as u32;
    let bits = (bits ^ bits >> 13) * 0xc2b2_ae35;
    let fractions =
        f64x8::from_fn(min.simd, |lane| f64::from(((bits ^ bits >> 16) >> 1)[lane] as i32))
            * (1.0 / 2_f64.powi(31));
    let thresholds = min * (-fractions + 1.0) + max * fractions;
    // Rounding or an infinite value can put the interpolated threshold outside the range. Adding
    // 0.0 turns -0.0 into 0.0, since which of the two a minimum returns depends on the CPU.
    let mut thresholds =
        (thresholds.simd_ge(min) & thresholds.simd_lt(max)).select(thresholds, min) + 0.0;
    let is_unbounded = max.simd_eq(f64::INFINITY) & min.is_finite();
    if is_unbounded.any_true() {
        // A uniform draw from an unbounded range exceeds every finite value.
        let max_finite = f64x8::load_array(min.simd, std::array::from_fn(find_max_finite));
        thresholds = is_unbounded.select(max_finite + 0.0, thresholds);
    }
    if aligns_to_float32 {
        align_lanes_to_float32(thresholds, min + 0.0, max + 0.0)
    } else {
        thresholds
    }
}

/// Like [`draw_thresholds`], for one feature that has these `values` in the node.
#[inline(always)]
pub(super) fn draw_threshold<S: Simd>(
    simd: S,
    (feature, seed, aligns_to_float32): (u32, u64, bool),
    values: impl Iterator<Item = f64> + Clone,
) -> f64 {
    let (min, max) =
        values.clone().fold((f64::INFINITY, f64::NEG_INFINITY), |(min, max), value| {
            (min.min(value), max.max(value))
        });
    let range = (f64x8::splat(simd, min), f64x8::splat(simd, max));
    draw_thresholds((u32x8::splat(simd, feature), seed, aligns_to_float32), range, &|_| {
        find_max_finite(values.clone())
    })[0]
}

/// Returns the largest finite value, or −∞.
fn find_max_finite(values: impl Iterator<Item = f64>) -> f64 {
    values.filter(|value| value.is_finite()).fold(f64::NEG_INFINITY, f64::max)
}

/// One thread's state for the random splits of a dense table.
#[derive(Default)]
pub(super) struct RandomSplitter {
    /// The values of the current batch, indexed by group and then by position.
    values: Vec<Lanes<f64>>,
    row_count: usize,
    /// The number that stands for each category slot in the current tree.
    category_values: Vec<f64>,
}

impl RandomSplitter {
    pub fn start_tree(&mut self, category_order: &CategoryOrder) {
        self.category_values = category_order.iter_split_values().collect();
    }

    /// Reads the values of `candidates`, and writes the slots and thresholds of `batch`.
    #[simd]
    #[inline(never)]
    pub fn read_values<S: Simd>(
        &mut self,
        simd: S,
        features: &TrainingFeatures,
        (rows, candidates, seed): (&PaddedRows, &[CandidateFeature], u64),
        batch: &mut FeatureBatch,
    ) {
        let (table, column_count) = (&features.row_major_values[..], features.columns.len());
        assert!(table.len() >= rows.row_limit() * column_count);
        batch.reset(candidates.len(), rows.chunks().len());
        batch.random_thresholds.clear();
        self.row_count = rows.len();
        let all_values = ensure_len(&mut self.values, count_vectors(candidates.len()) * rows.len());
        for (group, candidates) in candidates.chunks(LANES).enumerate() {
            // The unused lanes repeat the last candidate.
            let columns: [u32; LANES] =
                std::array::from_fn(|lane| candidates[lane.min(candidates.len() - 1)] >> 1);
            assert!(
                columns.iter().fold(true, |all, &column| all & ((column as usize) < column_count))
            );
            let values = &mut all_values[group * rows.len()..][..rows.len()];
            let mut min = f64x8::splat(simd, f64::INFINITY);
            let (mut max, mut has_missing) = (-min, min.is_nan());
            let starts = columns.map(|column| table[column as usize..].as_ptr());
            for (values, &row) in values.iter_mut().zip(rows.iter()) {
                // SAFETY: the assertions above bound the row and the column.
                let lanes = f64x8::from_fn(simd, |lane| unsafe {
                    *starts[lane].add(row as usize * column_count)
                });
                (values.0, min, max) = (*lanes, min.min(lanes), max.max(lanes));
            }
            if !features.has_plain_ranks {
                encode_categories(features, &self.category_values, columns, values);
                (min, max) =
                    (f64x8::splat(simd, f64::INFINITY), f64x8::splat(simd, f64::NEG_INFINITY));
                for values in values.iter().map(
                    #[inline(always)]
                    |values| f64::load(simd, values),
                ) {
                    // Comparisons with NaN are false, so missing values are ignored.
                    (min, max) = (
                        values.simd_lt(min).select(values, min),
                        values.simd_gt(max).select(values, max),
                    );
                    has_missing |= values.is_nan();
                }
            }
            let find_max =
                |lane: usize| find_max_finite(values.iter().map(|values| values.0[lane]));
            let thresholds = draw_thresholds(
                (u32x8::load_array(simd, columns), seed, features.float32_thresholds),
                (min, max),
                &find_max,
            );
            batch.random_thresholds.extend_from_slice(thresholds.as_slice());
            // Until the keys are written, a slot's range tells only whether the feature varies.
            let varying_lanes = (min.simd_lt(max) | (has_missing & min.simd_le(max))).to_bitmask();
            batch.slots.extend(candidates.iter().enumerate().map(|(lane, &candidate)| {
                Slot::new(candidate, LEFT_KEY, LEFT_KEY + (varying_lanes >> lane & 1) as i32)
            }));
        }
    }

    /// Appends a block with the split of each slot. If any slot has a feature with missing values,
    /// a second block has the splits that separate those from all others.
    #[simd]
    #[inline(never)]
    pub fn append_splits<S: Simd, A: Accumulator>(
        &self,
        simd: S,
        statistics: &RowStatistics<A>,
        batch: &FeatureBatch,
        blocks: &mut SplitBlocks<A>,
    ) {
        let has_missing = batch.slots.iter().fold(false, |any, slot| any | slot.is_missing_left());
        for (group, slots) in batch.slots.chunks(LANES).enumerate() {
            let values = &self.values[group * self.row_count..][..self.row_count];
            let slot_ids = (lane_indices(simd).min(slots.len() as i32 - 1)
                + (LANES * group) as i32)
                << blocks.key_bits;
            let thresholds =
                f64x8::from_slice(simd, &batch.random_thresholds[LANES * group..][..LANES]);
            if !has_missing {
                let is_left = {
                    #[inline(always)]
                    |values: f64x8<S>| values.simd_le(thresholds)
                };
                append_block(statistics, values, slot_ids | LEFT_KEY, is_left, blocks);
                continue;
            }
            let is_missing_left = |lane: usize| slots[lane.min(slots.len() - 1)].is_missing_left();
            let missing_left =
                f64x8::from_fn(simd, |lane| is_missing_left(lane).into()).simd_gt(0.0);
            let outer_keys =
                i32x8::from_fn(
                    simd,
                    |lane| if is_missing_left(lane) { MISSING_KEY } else { RIGHT_KEY },
                );
            let outer_thresholds = missing_left
                .select(f64x8::splat(simd, f64::NAN), f64x8::splat(simd, f64::INFINITY));
            for (thresholds, ids) in
                [(thresholds, slot_ids | LEFT_KEY), (outer_thresholds, slot_ids | outer_keys)]
            {
                let is_left = {
                    #[inline(always)]
                    |values: f64x8<S>| values.simd_le(thresholds) | (values.is_nan() & missing_left)
                };
                append_block(statistics, values, ids, is_left, blocks);
            }
        }
    }

    /// Writes the keys of `slot`.
    #[inline(always)]
    pub fn write_keys<S: Simd>(&self, simd: S, batch: &mut FeatureBatch, slot: usize) {
        let values = &self.values[slot / LANES * self.row_count..][..self.row_count];
        let (threshold, keys) = (batch.random_thresholds[slot], batch.get_keys_mut(slot));
        for (keys, start) in keys.iter_mut().zip((0..).step_by(LANES)) {
            let get_value =
                |lane: usize| values.get(start + lane).unwrap_or(&values[0]).0[slot % LANES];
            let values = f64x8::from_fn(simd, get_value);
            let (is_left, is_right) = (
                f64::narrow_mask(values.simd_le(threshold)),
                f64::narrow_mask(values.simd_gt(threshold)),
            );
            keys.0 = (is_left.to_vector() & LEFT_KEY | is_right.to_vector() & RIGHT_KEY).to_array();
        }
        batch.update_key_range(simd, slot);
        batch.move_missing_keys(simd, slot);
    }
}

/// Replaces the category codes in `values`, whose lanes are `columns`, with `category_values`.
#[inline(never)]
fn encode_categories(
    features: &TrainingFeatures,
    category_values: &[f64],
    columns: [u32; LANES],
    values: &mut [Lanes<f64>],
) {
    for (lane, column) in columns.into_iter().enumerate() {
        if let Some(feature) = features.categories.find(column as usize) {
            // NaN casts to 0, which is the rank of a missing value.
            let encode =
                |code: f64| category_values[feature.first_slot + (code + 1.0) as u32 as usize];
            values.iter_mut().for_each(|values| values.0[lane] = encode(values.0[lane]));
        }
    }
}

/// Appends one block, whose left children are the rows for which `is_left(values)` is true.
#[inline(always)]
fn append_block<S: Simd, A: Accumulator>(
    statistics: &RowStatistics<A>,
    values: &[Lanes<f64>],
    ids: i32x8<S>,
    is_left: impl Fn(f64x8<S>) -> Mask<S, f64>,
    blocks: &mut SplitBlocks<A>,
) {
    let (simd, range) = (ids.simd, blocks.append_zeros(1));
    blocks.ids[range.start].0 = ids.to_array();
    let (sums, zero) = (blocks.get_sums_mut(range), Sums::<S, A>::splat(simd, A::default()));
    let keep_left = {
        #[inline(always)]
        |values: &Lanes<f64>, term: A| {
            A::keep_lanes(
                f64::narrow_mask(is_left(f64::load(simd, values))),
                Sums::<S, A>::splat(simd, term),
            )
        }
    };
    let iter_chunks = || values.chunks(LANES).zip(statistics.iter_chunks());
    let (mut weight_sum, mut response_sum) = (zero, zero);
    if statistics.one_hot_output_count == 0 {
        for (values, channels) in iter_chunks() {
            for ((values, &weight), &response) in
                values.iter().zip(&channels[WEIGHT].0).zip(&channels[RESPONSE].0)
            {
                (weight_sum, response_sum) = (
                    weight_sum + keep_left(values, weight),
                    response_sum + keep_left(values, response),
                );
            }
        }
        sums[RESPONSE].0 = response_sum.to_array();
    }
    for output in 0..statistics.one_hot_output_count {
        weight_sum = zero;
        for ((values, channels), class_channels) in
            iter_chunks().zip(statistics.get_class_channels(output))
        {
            for ((values, &weight), &channel) in
                values.iter().zip(&channels[WEIGHT].0).zip(&class_channels.0)
            {
                let (terms, class_sum) = (keep_left(values, weight), &mut sums[channel as usize]);
                (class_sum.0, weight_sum) =
                    ((A::load(simd, class_sum) + terms).to_array(), weight_sum + terms);
            }
        }
    }
    sums[WEIGHT].0 = weight_sum.to_array();
    for &channel in &statistics.extra_channels {
        let mut sum = zero;
        for (values, channels) in iter_chunks() {
            for (values, &term) in values.iter().zip(&channels[channel].0) {
                sum += keep_left(values, term);
            }
        }
        sums[channel].0 = sum.to_array();
    }
}
