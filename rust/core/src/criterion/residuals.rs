//! The row statistics of the regression criteria: weighted residuals.
//!
//! For each output, a row of weight w has the channel `w r`, where r is its distance from the
//! node's mean, and then the channel `max(w r, 0)`. The second lets a criterion bound the sum of
//! any subset of a histogram bin.
//!
//! # Fixed point
//!
//! Let T be the node's weight and Q its sum of `w r²`. By the Cauchy-Schwarz inequality, no sum of
//! `w r` exceeds `√(T Q) / 2` in absolute value. Each node scales that bound to the range of an
//! `i32`, and rounds each term. This is done in `f64`, so that the integers do not depend on the
//! units or the offset of the outcome. Weights are used as they are if they are small integers, and
//! are otherwise scaled to a sum of 2³⁰ and rounded.
//!
//! Rounding adds an error with a standard deviation of `√(k / 12)` to a sum over k rows. The
//! relative error of a gain is therefore small unless the gain is, and
//! [`GainUnits::min_precise_gain`] is the gain at which it reaches about 3e-7.

use fearless_simd::{Simd, f64x8, i32x8, mask32x8, prelude::*};

use super::accumulator::{Accumulator, Sums};
use super::packed::{COUNT_SHIFT, PackedStatistics, Packing, store_words};
use super::statistics::{COUNT, GainUnits, RESPONSE, RowStatistics, WEIGHT};
use super::weights::NodeRows;
use crate::util::{LANES, Lanes, ensure_len, lane_indices};

/// The largest node that tries fixed point. A larger node that has only noise left to fit would
/// fall below the precision limit.
const MAX_FIXED_POINT_ROWS: usize = 8192;
/// The same limit if the weights are rounded too.
const MAX_ROUNDED_WEIGHT_ROWS: usize = 1024;
/// Integer weights up to this value are not scaled.
const MAX_UNSCALED_WEIGHT: f64 = 32.0;
/// If the node's weight is below this, it shares an `i32` with the first output's residuals.
const MAX_PACKED_WEIGHT: f64 = 63.5;
/// The sum of the weights after they are scaled for rounding.
const SCALED_WEIGHT_SUM: f64 = (1 << 30) as f64;

/// Returns the channel of each output's weighted residual. The next channel is its positive part.
#[inline(always)]
pub(super) fn residual_channels(output_count: usize) -> impl Iterator<Item = usize> {
    (0..output_count).map(|output| RESPONSE + 2 * output)
}

#[inline(always)]
pub(super) fn has_unscaled_weights(node: &NodeRows) -> bool {
    node.weights.are_counts && node.weights.max_ratio <= MAX_UNSCALED_WEIGHT
}

/// Implements [`Criterion::fits_fixed_point`](super::Criterion::fits_fixed_point).
#[inline(always)]
pub(super) fn fits_fixed_point(node: &NodeRows) -> bool {
    let row_count = node.rows.len();
    if has_unscaled_weights(node) {
        return row_count <= MAX_FIXED_POINT_ROWS;
    }
    row_count <= MAX_ROUNDED_WEIGHT_ROWS && node.weights.max_ratio <= SCALED_WEIGHT_SUM
}

/// The weighted moments of one output, about the value of the node's first row.
#[derive(Clone, Copy, Default)]
struct OutputMoments {
    first_value: f64,
    sum: f64,
    square_sum: f64,
    min: f64,
    max: f64,
}

impl OutputMoments {
    /// Returns T Q. The margin keeps it an upper bound despite cancellation.
    #[inline(always)]
    fn compute_spread(&self, node_weight: f64) -> f64 {
        node_weight * self.square_sum * (1.0 + 1e-13) - self.sum * self.sum
    }

    /// Returns the largest distance of a value from the mean.
    #[inline(always)]
    fn compute_max_deviation(&self, node_weight: f64) -> f64 {
        let mean = self.sum / node_weight;
        max(self.max - mean, mean - self.min)
    }
}

/// Unlike `f64::max`, this is one instruction, because it does not handle NaN.
#[inline(always)]
fn max(first: f64, second: f64) -> f64 {
    if first > second { first } else { second }
}

/// The factors that convert a node's weights and weighted residuals to an accumulator.
struct Scales {
    weight: f64,
    residual: f64,
    /// See [`RowStatistics::weight_bits`].
    weight_bits: u32,
    gain_units: GainUnits,
}

impl Scales {
    /// `spread` is T Q, summed over outputs.
    #[inline(always)]
    fn choose_fixed_point(
        node: &NodeRows,
        node_weight: f64,
        (spread, max_deviation): (f64, f64),
    ) -> Self {
        /// The least square root of a gain, in fixed-point units, that is precise enough.
        const MIN_ROOT_GAIN: f64 = (1 << 21) as f64;
        /// The largest rounding error of a weight, divided by the tolerance on gains.
        const WEIGHT_ERROR_FACTOR: f64 = 0.5 / 3e-7;
        let (mut weight, mut weight_bits) = (node.weights.inverse_unit, 0);
        let (mut weight_sum, is_rounded) = (node_weight * weight, !has_unscaled_weights(node));
        if is_rounded {
            (weight, weight_sum) = (SCALED_WEIGHT_SUM / node_weight, SCALED_WEIGHT_SUM);
        } else if weight_sum < MAX_PACKED_WEIGHT {
            // This is the exponent of the rounded sum, plus 1.
            weight_bits = ((weight_sum + 0.5).to_bits() >> 52) as u32 - 1022;
        }
        // The margin leaves room for the rounding errors of all rows.
        let range = 0.999 * (1_i64 << (32 - weight_bits)) as f64;
        let inverse_square = 1.0 / (weight_sum * weight_sum);
        let max_gain = range * range * inverse_square;
        let unit = spread / (node_weight * max_gain);
        let mut min_precise_gain = MIN_ROOT_GAIN * MIN_ROOT_GAIN * inverse_square * weight_sum;
        if is_rounded {
            let weight_error = max_deviation * max_deviation / weight;
            min_precise_gain = max(
                min_precise_gain / weight_sum * node.count_rows(),
                weight_error * WEIGHT_ERROR_FACTOR / unit,
            );
        }
        // The squares must not have underflowed, and no weight may be rounded to zero.
        let is_reliable = (spread > 1e-200) & (node.weights.unit * weight > 0.99);
        let min_precise_gain = if is_reliable { min_precise_gain } else { f64::INFINITY };
        Self {
            weight,
            residual: range / spread.sqrt(),
            weight_bits,
            gain_units: GainUnits { unit, max_gain, min_precise_gain },
        }
    }
}

/// Converts the outcomes of a node to row statistics. Call [`Self::read_outputs`], and then
/// [`Self::write_statistics`].
#[derive(Default)]
pub(super) struct Residuals {
    /// The weight of each row, or 0 after the last.
    weights: Vec<Lanes<f64>>,
    /// The outcomes, indexed by output and then by `position / 8`.
    values: Vec<Lanes<f64>>,
    moments: Vec<OutputMoments>,
    node_weight: f64,
    /// 1 / an upper bound on the residuals of the first output, in the units of the statistics.
    pub inverse_max_deviation: f64,
}

impl Residuals {
    /// Reads the outcomes at the positions `8 * chunk..8 * chunk + 8` from
    /// `get_values(output, chunk)`. Those after the last row must equal the first.
    #[inline(always)]
    pub fn read_outputs<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        output_count: usize,
        get_values: impl Fn(usize, usize) -> f64x8<S>,
    ) {
        // The first output has its own call, in which the compiler can resolve tests of `output`.
        let moments = self.read_output(
            simd,
            node,
            0,
            #[inline(always)]
            |chunk| (node.read_weights(simd, chunk), get_values(0, chunk)),
        );
        ensure_len(&mut self.moments, output_count)[0] = moments;
        for output in 1..output_count {
            self.moments[output] = self.read_output(
                simd,
                node,
                output,
                #[inline(always)]
                |chunk| (f64x8::splat(simd, 0.0), get_values(output, chunk)),
            );
        }
    }

    /// Like [`Self::read_outputs`] for one output, where `read_chunk` also returns the weights.
    #[inline(always)]
    pub fn read_weighted_output<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        read_chunk: impl Fn(usize) -> (f64x8<S>, f64x8<S>),
    ) {
        let moments = self.read_output(simd, node, 0, read_chunk);
        ensure_len(&mut self.moments, 1)[0] = moments;
    }

    /// `read_chunk(chunk)` returns the weights, which are used only for output 0, and the outcomes.
    #[inline(always)]
    fn read_output<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        output: usize,
        read_chunk: impl Fn(usize) -> (f64x8<S>, f64x8<S>),
    ) -> OutputMoments {
        let (chunk_count, zero) = (node.rows.chunks().len(), f64x8::splat(simd, 0.0));
        let weights = ensure_len(&mut self.weights, chunk_count);
        let values =
            &mut ensure_len(&mut self.values, (output + 1) * chunk_count)[output * chunk_count..];
        let [mut weight_sum, mut sum, mut square_sum, mut min, mut max] = [zero; 5];
        let first_value = read_chunk(0).1[0];
        for (chunk, (weights, values)) in weights.iter_mut().zip(values).enumerate() {
            let (row_weights, outcomes) = read_chunk(chunk);
            if output == 0 {
                weights.0 = row_weights.to_array();
            }
            let weights = f64::load(simd, weights);
            values.0 = outcomes.to_array();
            let differences = outcomes - first_value;
            weight_sum += weights;
            sum += weights * differences;
            square_sum += weights * differences * differences;
            (min, max) = (min.min(differences), max.max(differences));
        }
        self.node_weight = weight_sum.reduce_sum();
        OutputMoments {
            first_value,
            sum: sum.reduce_sum(),
            square_sum: square_sum.reduce_sum(),
            min: min.reduce_min(),
            max: max.reduce_max(),
        }
    }

    /// Returns the node's weighted mean of an output that has been read.
    #[inline(always)]
    pub fn get_mean(&self, output: usize) -> f64 {
        self.moments[output].first_value + self.moments[output].sum / self.node_weight
    }

    /// Packs the statistics of a node that has one output. `read_chunk(chunk)` returns the weights,
    /// with 0 after the last row, and the outcomes. If `get_flags` is provided, the spare field
    /// counts the rows for which its mask is true.
    #[inline(always)]
    pub fn pack_statistics<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        read_chunk: impl Fn(usize) -> (f64x8<S>, f64x8<S>),
        get_flags: Option<impl Fn(usize) -> mask32x8<S>>,
        statistics: &mut PackedStatistics,
    ) -> Packing {
        let needs_count = node.needs_count_channel();
        let has_upper_field = needs_count || get_flags.is_some();
        let max_weight = node.weights.max_ratio * node.count_rows();
        let fits_lower_field =
            has_unscaled_weights(node) && max_weight < f64::from(1 << COUNT_SHIFT);
        if (has_upper_field && !fits_lower_field) || (needs_count && get_flags.is_some()) {
            return Packing::Unsupported;
        }
        let moments = self.read_output(simd, node, 0, read_chunk);
        if moments.min == moments.max {
            return Packing::Pure;
        }
        let node_weight = self.node_weight;
        let dispersion =
            (moments.compute_spread(node_weight), moments.compute_max_deviation(node_weight));
        let scales = Scales::choose_fixed_point(node, node_weight, dispersion);
        if scales.gain_units.min_precise_gain == f64::INFINITY {
            return Packing::Unsupported;
        }
        let (mean_difference, mut sums) = (moments.sum / node_weight, [i32x8::splat(simd, 0); 2]);
        let chunk_count = node.rows.chunks().len();
        let chunks = self.weights[..chunk_count].iter().zip(&self.values[..chunk_count]);
        for (chunk, ((weights, values), out)) in
            chunks.zip(ensure_len(&mut statistics.rows, chunk_count)).enumerate()
        {
            let weights = f64::load(simd, weights);
            let residuals =
                (f64::load(simd, values) - moments.first_value - mean_difference) * weights;
            let (weights, terms) =
                (i32::round(weights * scales.weight), i32::round(residuals * scales.residual));
            let mut counts = weights.min(i32::from(has_upper_field));
            if let Some(get_flags) = &get_flags {
                counts &= get_flags(chunk).to_vector();
            }
            store_words([weights | counts << COUNT_SHIFT, terms], out, &mut sums);
        }
        statistics.gain_units = scales.gain_units;
        statistics.finish::<S, 0>(sums, (has_upper_field, needs_count))
    }

    /// Writes `statistics`, with the largest gain set to the residual sum of squares. Returns false, and
    /// writes nothing, if every output is constant.
    ///
    /// The residuals of an output are multiplied by `get_scale(mean)`, which must be 1 in fixed
    /// point. At least `spare_count` channels follow those of the residuals, and are zero.
    #[inline(always)]
    pub fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        (spare_count, get_scale): (usize, impl Fn(f64) -> f64),
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        let (mut has_variation, mut spread, mut max_deviation) = (false, 0.0, 0.0);
        for moments in &self.moments {
            has_variation |= moments.min < moments.max;
            spread += moments.compute_spread(self.node_weight);
            max_deviation = max(max_deviation, moments.compute_max_deviation(self.node_weight));
        }
        if !has_variation {
            return false;
        }
        let used_count = RESPONSE + 2 * self.moments.len();
        let stored_count = (used_count + spare_count).next_multiple_of(4);
        let vectors = statistics.reset(node, stored_count);
        if used_count < stored_count {
            vectors.fill(Lanes::default());
        }
        statistics.extra_channels.extend(residual_channels(self.moments.len()).skip(1));
        statistics.totals.resize(stored_count, A::default());
        statistics.means.resize(stored_count, A::Float::default());

        let Scales { weight: weight_scale, residual: residual_scale, weight_bits, gain_units } =
            if A::IS_FIXED_POINT {
                Scales::choose_fixed_point(node, self.node_weight, (spread, max_deviation))
            } else {
                let gain_units = GainUnits { unit: self.node_weight, ..GainUnits::default() };
                Scales { weight: 1.0, residual: 1.0, weight_bits: 0, gain_units }
            };
        (statistics.weight_bits, statistics.gain_units) = (weight_bits, gain_units);
        if statistics.count_channel == WEIGHT {
            statistics.count_unit *= weight_scale;
        }
        // One unit of rounding error may be added to a residual.
        let rounding_error = f64::from(A::IS_FIXED_POINT);
        self.inverse_max_deviation =
            weight_scale / (max_deviation * residual_scale + rounding_error * weight_scale);

        let scales = (weight_scale, residual_scale * get_scale(self.get_mean(0)));
        self.write_output::<S, A, true>(simd, 0, scales, statistics);
        for output in 1..self.moments.len() {
            let scales = (weight_scale, residual_scale * get_scale(self.get_mean(output)));
            self.write_output::<S, A, false>(simd, output, scales, statistics);
        }
        true
    }

    /// Writes the two channels of one output and, if `IS_FIRST`, the count and the weight.
    #[inline(always)]
    fn write_output<S: Simd, A: Accumulator, const IS_FIRST: bool>(
        &self,
        simd: S,
        output: usize,
        (weight_scale, residual_scale): (f64, f64),
        statistics: &mut RowStatistics<A>,
    ) {
        let (chunk_count, stored_count) = (statistics.chunk_count(), statistics.stored_count);
        let (OutputMoments { first_value, sum, .. }, channel) =
            (self.moments[output], RESPONSE + 2 * output);
        let (mean_difference, zero) =
            (sum / self.node_weight, Sums::<S, A>::splat(simd, A::default()));
        let (mut weight_sum, mut residual_sum) = (zero, zero);
        let (mut square_sum, mut positions) = (f64x8::splat(simd, 0.0), lane_indices(simd));
        let chunks = self.weights.iter().zip(&self.values[output * chunk_count..][..chunk_count]);
        for (chunk, (weights, values)) in chunks.enumerate() {
            let channels = &mut statistics.vectors[chunk * stored_count..][..channel + 2];
            let (weights, values) = (f64::load(simd, weights), f64::load(simd, values));
            // Fixed point needs residuals that sum to zero. Floating point instead needs them to be
            // exact if the first row is an outlier.
            let residuals = if A::IS_FIXED_POINT {
                values - first_value - mean_difference
            } else {
                values - (first_value + mean_difference)
            } * residual_scale;
            let terms = A::round(weights * residuals);
            (channels[channel].0, channels[channel + 1].0) =
                (terms.to_array(), terms.max(zero).to_array());
            residual_sum += terms;
            square_sum += weights * residuals * residuals;
            if IS_FIRST {
                let is_in_node = positions.simd_lt(statistics.row_count as i32);
                let (counts, weights) = (
                    A::keep_lanes(is_in_node, zero + A::from(true)),
                    A::round(weights * weight_scale),
                );
                (channels[COUNT].0, channels[WEIGHT].0) = (counts.to_array(), weights.to_array());
                (weight_sum, positions) = (weight_sum + weights, positions + LANES as i32);
            }
        }
        let totals = &mut statistics.totals[..channel + 2];
        if IS_FIRST {
            (totals[COUNT], totals[WEIGHT]) =
                (A::from_count(statistics.row_count as i32), weight_sum.reduce_sum());
        }
        totals[channel] = residual_sum.reduce_sum();
        statistics.means[channel] = A::to_float(totals[channel].into() / totals[WEIGHT].into());
        if !A::IS_FIXED_POINT {
            statistics.gain_units.max_gain += square_sum.reduce_sum() / self.node_weight;
        }
    }
}
