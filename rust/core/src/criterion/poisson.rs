//! The Poisson deviance criterion, for counts and rates.
//!
//! The row statistics are the relative [`residuals`](super::residuals) `r = (y − μ) / μ`, where μ
//! is the node's mean. A child with weight W and weighted residual sum R has the mean
//! `μ (W + R) / W`, and contributes `μ (W + R) ln((W + R) / W)` to the gain. The two children's
//! residual sums add up to zero.
//!
//! # Upper bound within an interval
//!
//! Between two splits, the left child's W lies between its values at those splits. Its R lies
//! between `R₁ − P` and `R₀ + P`, where P is the sum of the positive `w r` over the rows between
//! them. The gain is convex in (W, R), so its maximum over this rectangle is at a corner.
//! That requires `W + R > 0` for both children throughout the rectangle; otherwise the interval is
//! not pruned.

use fearless_simd::{Simd, prelude::*};
use fearless_simd_macros::simd;

use super::accumulator::{Accumulator, Mask, Reals};
use super::log::x_ln_ratio;
use super::residuals::residual_channels;
use super::squared_error::SquaredError;
use super::statistics::{PrefixSums, RESPONSE, RowStatistics, WEIGHT};
use super::traits::Criterion;
use super::weights::NodeRows;
use crate::data::Outcomes;
use crate::util::{Result, ensure};

/// The decrease in half the Poisson deviance, summed over outputs.
#[derive(Clone)]
pub(crate) struct PoissonDeviance<'a> {
    outcomes: &'a Outcomes,
    /// Reads the outcomes and computes their residuals.
    reader: SquaredError<'a>,
    /// The current node's mean of each output.
    node_means: Vec<f64>,
}

impl<'a> PoissonDeviance<'a> {
    /// Fails if an output has a negative value or no positive value.
    pub fn new(outcomes: &'a Outcomes) -> Result<Self> {
        for (output, y) in outcomes.outputs().enumerate() {
            let min_value = y.iter().copied().fold(0.0, f64::min) * outcomes.scale;
            ensure!(
                y.iter().all(|&value| value >= 0.0),
                "y must not be negative with criterion='poisson', but output {output} contains \
                 {min_value:?}"
            );
            ensure!(
                y.iter().any(|&value| value > 0.0),
                "the sum of y must be positive with criterion='poisson', but output {output} is 0 \
                 in every row with a positive sample_weight"
            );
        }
        Ok(Self { outcomes, reader: SquaredError::new(outcomes), node_means: vec![] })
    }

    /// Returns one output's gain divided by its node mean, for a left child with these sums.
    #[inline(always)]
    fn compute_relative_gain<S: Simd, A: Accumulator>(
        sums: PrefixSums<S, A>,
        residual_sum: Reals<S, A>,
    ) -> Reals<S, A> {
        let (left_weight, right_weight) = (sums.left(WEIGHT), sums.right_weight());
        x_ln_ratio::<S, A>(left_weight + residual_sum, left_weight.recip())
            + x_ln_ratio::<S, A>(right_weight - residual_sum, right_weight.recip())
    }
}

impl Criterion for PoissonDeviance<'_> {
    #[simd]
    #[inline(never)]
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        self.reader.read_outcomes(simd, node);
        let residuals = &mut self.reader.residuals.0;
        self.node_means.clear();
        self.node_means
            .extend((0..self.outcomes.output_count()).map(|output| residuals.get_mean(output)));
        let get_scale = |mean: f64| if mean > 0.0 { 1.0 / mean } else { 0.0 };
        let has_variation = residuals.write_statistics(simd, node, (0, get_scale), statistics);
        // Half the deviance is at most Pearson's χ² statistic, which is μ Σ w r² for each output.
        statistics.gain_units.remove_scaling();
        statistics.gain_units.max_gain *= self.node_means.iter().copied().fold(0.0, f64::max);
        has_variation
    }

    fn list_response_channels(&self, statistics: &RowStatistics<f64>) -> Vec<usize> {
        self.reader.list_response_channels(statistics)
    }

    fn gain_scale(&self) -> f64 {
        self.outcomes.scale / self.outcomes.output_count() as f64
    }

    fn monotonic_channel(&self) -> (usize, f64) {
        (RESPONSE, self.node_means[0])
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A> {
        let mut gain = sums.splat(0.0);
        for (channel, &mean) in residual_channels(self.node_means.len()).zip(&self.node_means) {
            gain += Self::compute_relative_gain(sums, sums.left(channel)) * sums.splat(mean);
        }
        gain
    }

    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        let (mut bound, zero) = (start.splat(0.0), start.splat(0.0));
        for (channel, &mean) in residual_channels(self.node_means.len()).zip(&self.node_means) {
            let positive_sum = end.left(channel + 1) - start.left(channel + 1);
            let (min_sum, max_sum) =
                (end.left(channel) - positive_sum, start.left(channel) + positive_sum);
            let mut max_corner_gain = zero;
            for residual_sum in [min_sum, max_sum] {
                max_corner_gain = max_corner_gain
                    .max(Self::compute_relative_gain(start, residual_sum))
                    .max(Self::compute_relative_gain(end, residual_sum));
            }
            let is_in_domain = (start.left(WEIGHT) + min_sum).simd_gt(zero)
                & (end.right(WEIGHT) - max_sum).simd_gt(zero);
            bound += is_in_domain
                .select(max_corner_gain * start.splat(mean), start.splat(f64::INFINITY));
        }
        bound
    }

    /// Rejects a child whose outcomes are all zero. It would predict a rate of zero, which has
    /// infinite deviance for any positive outcome.
    #[inline(always)]
    fn is_child_feasible<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        child_sum: impl Fn(usize) -> Reals<S, A>,
    ) -> Mask<S, A> {
        let tolerance = sums.total(WEIGHT) * sums.splat(1e-12);
        let mut is_positive = Mask::<S, A>::splat(sums.simd, true);
        for channel in residual_channels(self.node_means.len()) {
            is_positive &= (child_sum(WEIGHT) + child_sum(channel)).simd_gt(tolerance);
        }
        is_positive
    }
}
