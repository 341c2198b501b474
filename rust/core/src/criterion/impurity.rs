//! Gini impurity and entropy.
//!
//! For a set of rows with class weights cₖ and total weight W, weight × impurity is a multiple of W
//! minus a *score* that is convex in the cₖ. The multiples of W cancel in a gain, which is
//! therefore `left score + right score − node score`.
//!
//! | Impurity | Score |
//! |---|---|
//! | [`Gini`] | `Σ cₖ² / W` |
//! | [`Entropy`] | `Σ cₖ ln(cₖ / W)` |
//!
//! # Upper bound within an interval
//!
//! Every split between two given splits sends the rows before the interval left and the rows after
//! it right. The bound starts from the scores of those two sets. By convexity, a row of the
//! interval raises a child's score by at most its weight times the slope that the score would have
//! if all of the interval's weight were of that row's class. Each class's weight in the interval is
//! multiplied by the larger of the two children's slopes, and added to the bound.

use std::f64::consts::LOG2_E;
use std::ops::Range;

use fearless_simd::{Simd, prelude::*};

use super::accumulator::{Accumulator, Reals, Sums};
use super::log::{ln, x_ln_ratio};
use super::statistics::{GainUnits, PrefixSums, RESPONSE, WEIGHT};

/// An impurity measure for classification.
pub(crate) trait Impurity: Copy + Send + Sync {
    /// Converts a gain to the units of scikit-learn, which measures entropy in bits.
    const GAIN_SCALE: f64;
    /// Whether the gain can be computed precisely enough in `f32`.
    const SUPPORTS_FIXED_POINT: bool;

    /// The gain of separating two rows of different classes, divided by half the harmonic mean of
    /// their weights, if that ratio is a constant.
    const PAIR_GAIN: Option<f64>;

    /// Returns one class's contribution to the `term_sum` of [`Self::compute_score`].
    fn compute_class_term(class_weight: f64) -> f64;

    /// Returns the score of a set of rows with this total `weight`, summed over outputs.
    fn compute_score(term_sum: f64, weight: f64, output_count: f64) -> f64;

    /// Returns the scale of the gains in a node, given its sum of each channel and the weight that
    /// a sum of 1 stands for.
    fn compute_gain_units<A: Accumulator>(totals: &[A], weight_unit: f64) -> GainUnits;

    /// Returns the gains of eight splits, summed over outputs.
    fn compute_gain<S: Simd, A: Accumulator>(sums: PrefixSums<S, A>) -> Reals<S, A>;

    /// Returns the gains in a node of two classes, given their weights in the left child.
    fn compute_binary_gain<S: Simd, A: Accumulator>(
        sums: PrefixSums<S, A>,
        class_weights: [Sums<S, A>; 2],
    ) -> Reals<S, A>;

    /// Returns an upper bound on the gain of the output that has these `channels`, for any split
    /// between `start` and `end`.
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
        channels: Range<usize>,
    ) -> Reals<S, A>;
}

/// Gini impurity.
///
/// The gain is computed as the variance reduction of the one-hot class indicators, which is equal
/// to the difference of the scores but avoids its cancellation error.
#[derive(Clone, Copy)]
pub(crate) struct Gini;

impl Gini {
    /// Returns the left child's centred weight of one class. In fixed point it is multiplied by the
    /// node's weight, which makes it an exact integer even if the two products wrap around.
    #[inline(always)]
    fn centre<S: Simd, A: Accumulator>(
        sums: PrefixSums<S, A>,
        channel: usize,
        (class_weight, weight): (Sums<S, A>, Sums<S, A>),
    ) -> Reals<S, A> {
        if A::IS_FIXED_POINT {
            A::to_reals(class_weight * sums.total_sum(WEIGHT) - weight * sums.total_sum(channel))
        } else {
            A::to_reals(class_weight) - A::to_reals(weight) * sums.mean(channel)
        }
    }
}

impl Impurity for Gini {
    const GAIN_SCALE: f64 = 1.0;
    const SUPPORTS_FIXED_POINT: bool = true;
    const PAIR_GAIN: Option<f64> = Some(2.0);

    fn compute_class_term(class_weight: f64) -> f64 {
        class_weight * class_weight
    }

    fn compute_score(term_sum: f64, weight: f64, _: f64) -> f64 {
        term_sum / weight
    }

    #[inline(always)]
    fn compute_gain_units<A: Accumulator>(totals: &[A], weight_unit: f64) -> GainUnits {
        let node_weight = totals[WEIGHT].into();
        let class_weights = totals[RESPONSE..].iter().map(|&weight| weight.into());
        let product_sum: f64 =
            class_weights.map(|weight: f64| weight * (node_weight - weight)).sum();
        let (unit, max_gain) = if A::IS_FIXED_POINT {
            (weight_unit / node_weight, product_sum)
        } else {
            (node_weight, product_sum / node_weight / node_weight)
        };
        GainUnits { unit, max_gain, min_precise_gain: 0.0 }
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(sums: PrefixSums<S, A>) -> Reals<S, A> {
        let mut numerator = sums.splat(0.0);
        for channel in RESPONSE..sums.channel_count() {
            let sum = Self::centre(sums, channel, (sums.left_sum(channel), sums.left_sum(WEIGHT)));
            numerator += sum * sum;
        }
        numerator / (sums.left(WEIGHT) * sums.right_weight())
    }

    #[inline(always)]
    fn compute_binary_gain<S: Simd, A: Accumulator>(
        sums: PrefixSums<S, A>,
        [first, second]: [Sums<S, A>; 2],
    ) -> Reals<S, A> {
        // The centred sums of two classes differ only in sign.
        let (weight, sum) = (first + second, Self::centre(sums, RESPONSE, (first, first + second)));
        sum * (sum + sum) / (A::to_reals(weight) * sums.subtract_from_weight(weight))
    }

    /// The slope is that of the chord: adding the interval's weight B to class k of a child raises
    /// its score by `B (2 cₖ + B − score) / (W + B)`.
    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
        channels: Range<usize>,
    ) -> Reals<S, A> {
        let (min_left, max_left) = (start.left(WEIGHT), end.left(WEIGHT));
        let (min_right, max_right) = (end.right_weight(), start.right_weight());
        let (interval_weight, node_weight) = (max_left - min_left, start.total(WEIGHT));
        let [mut left_squares, mut right_squares, mut node_squares] = [start.splat(0.0); 3];
        for channel in channels.clone() {
            left_squares += start.left(channel) * start.left(channel);
            right_squares += end.right(channel) * end.right(channel);
            node_squares += start.total(channel) * start.total(channel);
        }
        let (left_score, right_score) = (left_squares / min_left, right_squares / min_right);
        let (inverse_max_left, inverse_max_right) = (max_left.recip(), max_right.recip());
        let mut bound = left_score + right_score - node_squares / node_weight;
        for channel in channels {
            let (left, right) = (start.left(channel), end.right(channel));
            let left_slope = (left + left + (interval_weight - left_score)) * inverse_max_left;
            let right_slope = (right + right + (interval_weight - right_score)) * inverse_max_right;
            bound += (end.left(channel) - left) * left_slope.max(right_slope);
        }
        if A::IS_FIXED_POINT {
            // The margin covers the cancellation error of the scores in `f32`.
            (bound + node_weight * start.splat(4e-6)) * node_weight
        } else {
            bound / node_weight
        }
    }
}

/// Shannon entropy.
///
/// Gains divide each class probability in a child by the class's probability in the node, its
/// *prior*. That subtracts the node's score term by term, which avoids cancellation error.
#[derive(Clone, Copy)]
pub(crate) struct Entropy;

impl Entropy {
    /// Returns 1 / the prior of the class in `channel`.
    #[inline(always)]
    fn compute_inverse_prior<S: Simd, A: Accumulator>(
        sums: PrefixSums<S, A>,
        channel: usize,
    ) -> Reals<S, A> {
        sums.mean(channel).max(sums.splat(f64::EPSILON * f64::EPSILON)).recip()
    }

    /// Returns the sum of the terms of the classes in `channels`, given their left weights.
    #[inline(always)]
    fn sum_terms<S: Simd, A: Accumulator>(
        sums: PrefixSums<S, A>,
        left_weight: Sums<S, A>,
        get_class_weight: impl Fn(usize) -> Sums<S, A>,
    ) -> Reals<S, A> {
        let (inverse_left, inverse_right) =
            (A::to_reals(left_weight).recip(), sums.subtract_from_weight(left_weight).recip());
        let mut gain = sums.splat(0.0);
        for channel in RESPONSE..sums.channel_count() {
            let (left, inverse_prior) =
                (get_class_weight(channel), Self::compute_inverse_prior(sums, channel));
            let right = A::to_reals(sums.total_sum(channel) - left);
            gain += x_ln_ratio::<S, A>(A::to_reals(left), inverse_left * inverse_prior)
                + x_ln_ratio::<S, A>(right, inverse_right * inverse_prior);
        }
        gain
    }
}

impl Impurity for Entropy {
    const GAIN_SCALE: f64 = LOG2_E;
    const SUPPORTS_FIXED_POINT: bool = false;
    const PAIR_GAIN: Option<f64> = None;

    fn compute_class_term(class_weight: f64) -> f64 {
        class_weight * libm::log(class_weight)
    }

    fn compute_score(term_sum: f64, weight: f64, output_count: f64) -> f64 {
        term_sum - output_count * Self::compute_class_term(weight)
    }

    fn compute_gain_units<A: Accumulator>(totals: &[A], _: f64) -> GainUnits {
        let log_ratio =
            |weight: f64| libm::log((weight / totals[WEIGHT].into()).max(f64::MIN_POSITIVE));
        let max_gain = totals[RESPONSE..]
            .iter()
            .map(|&weight| -weight.into() * log_ratio(weight.into()))
            .sum();
        GainUnits { unit: 1.0, max_gain, min_precise_gain: 0.0 }
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(sums: PrefixSums<S, A>) -> Reals<S, A> {
        Self::sum_terms(
            sums,
            sums.left_sum(WEIGHT),
            #[inline(always)]
            |channel| sums.left_sum(channel),
        )
    }

    #[inline(always)]
    fn compute_binary_gain<S: Simd, A: Accumulator>(
        sums: PrefixSums<S, A>,
        class_weights: [Sums<S, A>; 2],
    ) -> Reals<S, A> {
        let left_weight = class_weights[0] + class_weights[1];
        Self::sum_terms(
            sums,
            left_weight,
            #[inline(always)]
            |channel| class_weights[channel % 2],
        )
    }

    /// The slope is the derivative of the score after adding the interval's weight B to class k of
    /// a child, which is `ln((cₖ + B) / (W + B))`.
    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
        channels: Range<usize>,
    ) -> Reals<S, A> {
        let (min_left, max_left) = (start.left(WEIGHT), end.left(WEIGHT));
        let (inverse_min_left, inverse_min_right) = (min_left.recip(), end.right_weight().recip());
        let (inverse_max_left, inverse_max_right) =
            (max_left.recip(), start.right_weight().recip());
        let (interval_weight, mut bound) = (max_left - min_left, start.splat(0.0));
        for channel in channels {
            let (class_left, class_right) = (start.left(channel), end.right(channel));
            let inverse_prior = Self::compute_inverse_prior(start, channel);
            let max_probability = ((class_left + interval_weight) * inverse_max_left)
                .max((class_right + interval_weight) * inverse_max_right);
            bound += x_ln_ratio::<S, A>(class_left, inverse_min_left * inverse_prior)
                + x_ln_ratio::<S, A>(class_right, inverse_min_right * inverse_prior)
                + (end.left(channel) - class_left) * ln::<S, A>(max_probability * inverse_prior);
        }
        bound
    }
}
