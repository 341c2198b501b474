//! The variance reduction gain and its upper bound, for regression and for generalized forests.
//!
//! The statistics have the layout of [`residuals`](super::residuals). Let W be the weight of the
//! left child, T that of the node, and S the left child's sum of weighted residuals, centred on the
//! node's mean. The decrease in squared error is `T S² / (W (T − W))`, summed over outputs. The
//! factor T is left to [`GainUnits`](super::GainUnits).
//!
//! # Upper bound within an interval
//!
//! Consider the splits between two splits with the sums (W₀, S₀) and (W₁, S₁), and let P be the sum
//! of the positive weighted residuals of the rows between them. In whatever order those rows move
//! to the left child, S lies between `S₁ − P` and `S₀ + P`, so `|S| ≤ M = max(P − S₁, S₀ + P)`. The
//! denominator is concave in W, so its minimum is at W₀ or W₁.
//!
//! With one output the bound is tighter. If no centred residual exceeds D in absolute value, then
//! `|S|` can reach M only for W between `W₀ + (M − |S₀|) / D` and `W₁ − (M − |S₁|) / D`. The gain
//! is convex in (W, S), so it is largest at one of those two points or at an end of the interval.
//! The caller checks the ends.

use fearless_simd::{Simd, prelude::*};

use super::accumulator::{Accumulator, Reals};
use super::residuals::residual_channels;
use super::statistics::{PrefixSums, RESPONSE, WEIGHT};

/// Returns the decrease in squared error, summed over the first `output_count` outputs.
#[inline(always)]
pub(super) fn compute_gain<S: Simd, A: Accumulator>(
    sums: PrefixSums<S, A>,
    output_count: usize,
) -> Reals<S, A> {
    let mut numerator = sums.centred_left(RESPONSE) * sums.centred_left(RESPONSE);
    // If the number of channels is a constant, the limit lets the compiler remove this loop.
    for output in 1..output_count.min(sums.channel_count() / 2 - 1) {
        let sum = sums.centred_left(RESPONSE + 2 * output);
        numerator += sum * sum;
    }
    numerator / (sums.left(WEIGHT) * sums.right_weight())
}

/// Implements [`Criterion::compute_gain_bound`](super::Criterion::compute_gain_bound).
///
/// `inverse_max_deviation` is `1 / D`, or 0 if D is unknown. It is used only with one output.
#[inline(always)]
pub(super) fn compute_gain_bound<S: Simd, A: Accumulator>(
    start: PrefixSums<S, A>,
    end: PrefixSums<S, A>,
    output_count: usize,
    inverse_max_deviation: f64,
) -> Reals<S, A> {
    let mut numerator = start.splat(0.0);
    let (mut start_offset, mut end_offset) = (numerator, numerator);
    if output_count == 1 {
        let max_sum = compute_max_sum(start, end, RESPONSE);
        let inverse_max_deviation = start.splat(inverse_max_deviation);
        start_offset = (max_sum - start.centred_left(RESPONSE).abs()) * inverse_max_deviation;
        end_offset = (max_sum - end.centred_left(RESPONSE).abs()) * inverse_max_deviation;
        numerator = max_sum * max_sum;
    } else {
        for channel in residual_channels(output_count) {
            let max_sum = compute_max_sum(start, end, channel);
            numerator += max_sum * max_sum;
        }
    }
    let start_denominator =
        (start.left(WEIGHT) + start_offset) * (start.right_weight() - start_offset);
    // The last interval ends with an empty right child, so the floor of `right_weight` must not apply.
    let end_denominator = (end.left(WEIGHT) - end_offset) * (end.right(WEIGHT) + end_offset);
    numerator / start_denominator.min(end_denominator).max(start.splat(0.0))
}

/// Returns M for the output whose residuals are in `channel`.
#[inline(always)]
fn compute_max_sum<S: Simd, A: Accumulator>(
    start: PrefixSums<S, A>,
    end: PrefixSums<S, A>,
    channel: usize,
) -> Reals<S, A> {
    // The stored residuals are not exactly centred. Centring increases each by at most the
    // absolute mean, per unit of weight.
    let interval_weight = A::to_reals(end.left_sum(WEIGHT) - start.left_sum(WEIGHT));
    let positive_sum = A::to_reals(end.left_sum(channel + 1) - start.left_sum(channel + 1))
        + interval_weight * start.mean(channel).abs();
    start.centred_left(channel).max(-end.centred_left(channel)) + positive_sum
}

/// Returns the decrease in squared error from separating two rows, for each unit of the squared
/// distance between them.
#[inline(always)]
pub(super) fn compute_pair_weight(rows: [u32; 2], weights: &[f64]) -> f64 {
    let [first, second] = rows.map(|row| weights[row as usize]);
    first * (second / (first + second))
}
