//! The squared error criterion, for leaves that predict a mean.
//!
//! The row statistics are [`residuals`], and the gain and its upper bound are those of
//! [`variance_reduction`].

use std::sync::Arc;

use fearless_simd::{Simd, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::accumulator::{Accumulator, Reals};
use super::packed::{PackedStatistics, Packing};
use super::residuals::{self, Residuals, residual_channels};
use super::statistics::{PrefixSums, RowStatistics};
use super::traits::{Criterion, CriterionVisitor};
use super::variance_reduction;
use super::weights::{NodeRows, TreeWeights};
use crate::data::Outcomes;
use crate::util::Scratch;

/// The decrease in the weighted sum of squared errors, summed over outputs.
#[derive(Clone)]
pub(crate) struct SquaredError<'a> {
    outcomes: &'a Outcomes,
    output_count: usize,
    /// With one output, each row's weight in the tree and its outcome, so that one load gives both.
    weighted_outcomes: Arc<[[f64; 2]]>,
    pub(super) residuals: Scratch<Residuals>,
}

impl<'a> SquaredError<'a> {
    pub fn new(outcomes: &'a Outcomes) -> Self {
        Self {
            outcomes,
            output_count: outcomes.output_count(),
            weighted_outcomes: Arc::default(),
            residuals: Scratch::default(),
        }
    }

    /// Passes the node's outcomes to `residuals`.
    #[inline(always)]
    pub(super) fn read_outcomes<S: Simd>(&mut self, simd: S, node: &NodeRows) {
        let (outcomes, pairs) = (self.outcomes, &self.weighted_outcomes[..]);
        if !pairs.is_empty() {
            return self.residuals.0.read_weighted_output(
                simd,
                node,
                #[inline(always)]
                |chunk| node.read_weighted_outcomes(simd, pairs, chunk),
            );
        }
        self.residuals.0.read_outputs(
            simd,
            node,
            self.output_count,
            #[inline(always)]
            |output, chunk| {
                f64x8::load_array(simd, node.rows.gather(chunk, outcomes.output(output)))
            },
        );
    }
}

impl Criterion for SquaredError<'_> {
    const SUPPORTS_FIXED_POINT: bool = true;
    const CAN_SELECT_ROWS: bool = true;

    fn start_tree(&mut self, weights: &TreeWeights) {
        if self.output_count > 1 {
            return;
        }
        let pairs = weights.values.iter().zip(self.outcomes.output(0)).map(|(&w, &y)| [w, y]);
        match Arc::get_mut(&mut self.weighted_outcomes) {
            Some(stored) if stored.len() == pairs.len() => {
                stored.iter_mut().zip(pairs).for_each(|(stored, pair)| *stored = pair)
            }
            _ => self.weighted_outcomes = pairs.collect(),
        }
    }

    fn select_rows<V: CriterionVisitor>(&self, rows: &[u32], visitor: V) -> V::Output {
        visitor.visit(SquaredError::new(&self.outcomes.select_rows(rows)))
    }

    #[inline(always)]
    fn fits_fixed_point(&self, node: &NodeRows) -> bool {
        residuals::fits_fixed_point(node)
    }

    #[inline(always)]
    fn pack_statistics<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut PackedStatistics,
    ) -> Packing {
        if self.output_count > 1 {
            return Packing::Unsupported;
        }
        let pairs = &self.weighted_outcomes[..];
        let read_chunk = {
            #[inline(always)]
            |chunk| node.read_weighted_outcomes(simd, pairs, chunk)
        };
        self.residuals.0.pack_statistics(simd, node, read_chunk, None::<fn(_) -> _>, statistics)
    }

    #[simd]
    #[inline(never)]
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        self.read_outcomes(simd, node);
        self.residuals.0.write_statistics(simd, node, (0, |_| 1.0), statistics)
    }

    fn list_response_channels(&self, _: &RowStatistics<f64>) -> Vec<usize> {
        residual_channels(self.output_count).collect()
    }

    fn gain_scale(&self) -> f64 {
        self.outcomes.scale * self.outcomes.scale / self.output_count as f64
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A> {
        variance_reduction::compute_gain(sums, self.output_count)
    }

    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        let inverse_max_deviation = self.residuals.0.inverse_max_deviation;
        variance_reduction::compute_gain_bound(start, end, self.output_count, inverse_max_deviation)
    }

    #[inline(always)]
    fn read_as_outcomes(&self, rows: [u32; 4]) -> Option<([f64; 4], f64)> {
        (self.output_count == 1)
            .then(|| (rows.map(|row| self.outcomes.output(0)[row as usize]), 1.0))
    }

    #[inline(always)]
    fn compute_pair_gain(&self, rows: [u32; 2], weights: &TreeWeights) -> Option<f64> {
        let (mut square_sum, mut has_variation) = (0.0, false);
        for y in self.outcomes.outputs() {
            let difference = y[rows[0] as usize] - y[rows[1] as usize];
            (square_sum, has_variation) =
                (square_sum + difference * difference, has_variation | (difference != 0.0));
        }
        let floor = if has_variation { f64::MIN_POSITIVE } else { 0.0 };
        Some(square_sum * variance_reduction::compute_pair_weight(rows, weights.values) + floor)
    }
}
