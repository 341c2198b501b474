//! The weights of one tree's rows, and the properties that decide how they are summed.

use fearless_simd::{Simd, f64x8, mask32x8, prelude::*};

use super::accumulator::Accumulator;
use crate::data::PaddedRows;
use crate::util::{LANES, lane_indices};

/// Beyond this ratio of a node's weight to a row's, rounding error could hide the row.
const MAX_WEIGHT_RATIO: f64 = 1e12;

/// The weight of every row of the data set in one tree.
#[derive(Default)]
pub(crate) struct TreeWeights<'a> {
    pub values: &'a [f64],
    /// The smallest positive weight.
    pub unit: f64,
    pub inverse_unit: f64,
    /// The largest weight, divided by `unit`.
    pub max_ratio: f64,
    /// Whether each weight divided by `unit` is an integer, and the sum of those fits an `i32`.
    pub are_counts: bool,
    /// The largest node whose weight shows whether a child is empty.
    pub max_uncounted_rows: usize,
}

impl<'a> TreeWeights<'a> {
    /// Analyses the weights of a tree that has `row_count` rows.
    #[inline(always)]
    pub fn new(values: &'a [f64], row_count: usize) -> Self {
        const ROUNDING_OFFSET: f64 = (1_u64 << 52) as f64;
        // Comparing the bits lets these loops vectorise. Zero wraps around to the largest value.
        let (min_bits, max_bits) = values.iter().fold((u64::MAX, 0), |(min, max), weight| {
            (min.min(weight.to_bits().wrapping_sub(1)), max.max(weight.to_bits()))
        });
        let unit = f64::from_bits(min_bits.wrapping_add(1));
        let (inverse_unit, max_ratio) = (1.0 / unit, f64::from_bits(max_bits) / unit);
        let is_multiple = |&weight: &f64| {
            let ratio = weight * inverse_unit;
            (ratio + ROUNDING_OFFSET - ROUNDING_OFFSET - ratio).abs() < 1e-9
        };
        let are_counts = max_ratio * (row_count as f64) < f64::from(1 << 30)
            && values
                .chunks(256)
                .all(|chunk| chunk.iter().fold(true, |all, w| all & is_multiple(w)));
        let max_uncounted_rows = (MAX_WEIGHT_RATIO / max_ratio) as usize;
        Self { values, unit, inverse_unit, max_ratio, are_counts, max_uncounted_rows }
    }

    /// Returns the factor that converts a weight to `A`, without rounding error if `are_counts`.
    #[inline(always)]
    pub fn get_scale<A: Accumulator>(&self) -> f64 {
        if A::IS_FIXED_POINT { self.inverse_unit } else { 1.0 }
    }

    #[inline(always)]
    pub fn are_uniform(&self) -> bool {
        self.max_ratio == 1.0
    }
}

/// The rows of one node, with their weights.
#[derive(Clone, Copy)]
pub(crate) struct NodeRows<'a> {
    pub rows: PaddedRows<'a>,
    pub weights: &'a TreeWeights<'a>,
    /// Whether the rows in each child must be counted, as opposed to only tested for existence.
    pub needs_row_counts: bool,
}

impl NodeRows<'_> {
    /// Returns whether the weight of a child cannot take the place of its row count.
    #[inline(always)]
    pub fn needs_count_channel(&self) -> bool {
        (self.needs_row_counts & !self.weights.are_uniform())
            | (self.rows.len() > self.weights.max_uncounted_rows)
    }

    /// Returns the lanes of one chunk that hold rows, as opposed to padding.
    #[inline(always)]
    pub fn find_row_lanes<S: Simd>(&self, simd: S, chunk: usize) -> mask32x8<S> {
        lane_indices(simd).simd_lt((self.rows.len() - LANES * chunk) as i32)
    }

    /// Returns the weights of one chunk of rows, with 0 after the last row.
    #[inline(always)]
    pub fn read_weights<S: Simd>(&self, simd: S, chunk: usize) -> f64x8<S> {
        let weights = if self.weights.are_uniform() {
            f64x8::splat(simd, self.weights.unit)
        } else {
            f64x8::load_array(simd, self.rows.gather(chunk, self.weights.values))
        };
        f64::keep_lanes(self.find_row_lanes(simd, chunk), weights)
    }

    /// Like [`Self::read_weights`], with the outcomes, from each row's `[weight, outcome]`.
    #[inline(always)]
    pub fn read_weighted_outcomes<S: Simd>(
        &self,
        simd: S,
        pairs: &[[f64; 2]],
        chunk: usize,
    ) -> (f64x8<S>, f64x8<S>) {
        let [first, second]: [[f64; LANES]; 2] = bytemuck::cast(self.rows.gather(chunk, pairs));
        let (weights, outcomes) =
            f64x8::load_array(simd, first).deinterleave(f64x8::load_array(simd, second));
        (f64::keep_lanes(self.find_row_lanes(simd, chunk), weights), outcomes)
    }

    /// Returns the number of rows. Converting from `i32` is faster than from `usize`.
    #[inline(always)]
    pub fn count_rows(&self) -> f64 {
        f64::from(self.rows.len() as i32)
    }
}
