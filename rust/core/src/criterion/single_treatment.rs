//! A closed form of [`MomentCriterion`](super::moments::MomentCriterion) for the usual causal or
//! instrumental forest: one treatment, one outcome, the `het` score and no `min_eigenvalue`.
//!
//! With instrument z, treatment t and outcome y, the node's effect is `τ = cov(z, y) / cov(z, t)`.
//! A row's pseudo-outcome is `ρ = (z − z̄) ((y − ȳ) − (t − t̄) τ)`, and the gain is the
//! [`variance_reduction`] of ρ. Without an intercept, the three means are taken as zero. The
//! general form also divides ρ by `cov(z, t)`, which would scale all gains in a node equally.

use fearless_simd::{Simd, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::accumulator::{Accumulator, Mask, Reals};
use super::arms::ArmConstraint;
use super::packed::{PackedStatistics, Packing};
use super::residuals::{self, Residuals};
use super::statistics::{PrefixSums, RESPONSE, RowStatistics};
use super::traits::{Criterion, CriterionVisitor};
use super::variance_reduction;
use super::weights::NodeRows;
use crate::data::select_rows;
use crate::equations::{EquationSystem, MomentParams, MomentScore, SINGULAR_TOLERANCE};
use crate::util::{Lanes, Scratch, ensure_len};

/// The `het` score for the effect of one treatment on one outcome.
#[derive(Clone)]
pub(crate) struct SingleTreatmentCriterion<'a> {
    /// `[instrument, treatment, outcome, 0]` for each row of the data set.
    packed_rows: &'a [[f64; 4]],
    has_intercept: bool,
    arms: ArmConstraint,
    /// The instrument, treatment and outcome of each eight rows of the current node.
    variables: Scratch<Vec<[Lanes<f64>; 3]>>,
    residuals: Scratch<Residuals>,
}

impl<'a> SingleTreatmentCriterion<'a> {
    /// Returns the `packed_rows` for [`Self::new`], or `None` if this criterion does not apply.
    pub fn pack_rows(system: &EquationSystem, params: &MomentParams) -> Option<Vec<[f64; 4]>> {
        let is_applicable = params.score == MomentScore::Het
            && params.min_eigenvalue == 0.0
            && (system.instrument_count(), system.shape.outcome_count) == (1, 1);
        let d = system.shape.parameter_count;
        let pack_row = |row: &[f64]| [row[0], row[d], row[2 * d], 0.0];
        is_applicable
            .then(|| (0..system.row_count() as u32).map(|row| pack_row(system.row(row))).collect())
    }

    pub fn new(
        packed_rows: &'a [[f64; 4]],
        system: &EquationSystem,
        params: &MomentParams,
    ) -> Self {
        Self {
            packed_rows,
            has_intercept: system.shape.parameter_count > 1,
            arms: ArmConstraint::new(params.min_samples_arm),
            variables: Scratch::default(),
            residuals: Scratch::default(),
        }
    }
}

/// The estimates of one node, with the variables of its rows.
struct NodeSolution<'a> {
    variables: &'a [[Lanes<f64>; 3]],
    /// The values on which the instrument, the treatment and the outcome are centred.
    means: [f64; 3],
    effect: f64,
    /// The instrument's mean, even if there is no intercept.
    arm_threshold: f64,
}

impl<'a> NodeSolution<'a> {
    /// Reads the node's `packed_rows` into `variables`. Returns `None` if its effect is unidentified.
    #[inline(always)]
    fn solve<S: Simd>(
        simd: S,
        node: &NodeRows,
        (packed_rows, has_intercept): (&[[f64; 4]], bool),
        variables: &'a mut Vec<[Lanes<f64>; 3]>,
    ) -> Option<Self> {
        let variables = ensure_len(variables, node.rows.chunks().len());
        let mut sums = [f64x8::splat(simd, 0.0); 6];
        for (chunk, variables) in variables.iter_mut().enumerate() {
            let (rows, w) = (node.rows.gather(chunk, packed_rows), node.read_weights(simd, chunk));
            let get_field = {
                #[inline(always)]
                |field: usize| f64x8::from_fn(simd, |lane| rows[lane][field])
            };
            let (z, t, y) = (get_field(0), get_field(1), get_field(2));
            for (sum, term) in sums.iter_mut().zip([w, w * z, w * t, w * y, w * z * t, w * z * y]) {
                *sum += term;
            }
            *variables = [Lanes(*z), Lanes(*t), Lanes(*y)];
        }
        let mut totals = [0.0; 6];
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total = sum.reduce_sum();
        }
        let [node_weight, z, t, y, zt, zy] = totals;
        let (inverse_weight, intercept) = (1.0 / node_weight, f64::from(has_intercept));
        let [z_mean, t_mean, y_mean] = [z, t, y].map(|sum| sum * inverse_weight * intercept);
        let (covariance, arm_threshold) =
            (zt * inverse_weight - z_mean * t_mean, z * inverse_weight);
        if covariance.abs() < SINGULAR_TOLERANCE {
            return None;
        }
        let effect = (zy * inverse_weight - z_mean * y_mean) / covariance;

        Some(Self { variables, means: [z_mean, t_mean, y_mean], effect, arm_threshold })
    }

    #[inline(always)]
    fn compute_pseudo_outcomes<S: Simd>(&self, simd: S, chunk: usize) -> f64x8<S> {
        let centre = {
            #[inline(always)]
            |field: usize| f64::load(simd, &self.variables[chunk][field]) - self.means[field]
        };
        centre(0) * (centre(2) - centre(1) * self.effect)
    }

    /// Returns values that are negative in the lower arm.
    #[inline(always)]
    fn center_instrument<S: Simd>(&self, simd: S, chunk: usize) -> f64x8<S> {
        f64::load(simd, &self.variables[chunk][0]) - self.arm_threshold
    }
}

impl Criterion for SingleTreatmentCriterion<'_> {
    const SUPPORTS_FIXED_POINT: bool = true;
    const CAN_SELECT_ROWS: bool = true;

    fn select_rows<V: CriterionVisitor>(&self, rows: &[u32], visitor: V) -> V::Output {
        let packed_rows = &select_rows(self.packed_rows, rows);
        visitor.visit(SingleTreatmentCriterion { packed_rows, ..self.clone() })
    }

    #[inline(always)]
    fn fits_fixed_point(&self, node: &NodeRows) -> bool {
        residuals::fits_fixed_point(node)
    }

    #[simd]
    #[inline(never)]
    fn write_statistics<S: Simd, A: Accumulator>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut RowStatistics<A>,
    ) -> bool {
        let Some(node) = &self.arms.prepare_node(node) else { return false };
        let input = (self.packed_rows, self.has_intercept);
        let Some(solution) = NodeSolution::solve(simd, node, input, &mut self.variables.0) else {
            return false;
        };
        let residuals = &mut self.residuals.0;
        residuals.read_outputs(
            simd,
            node,
            1,
            #[inline(always)]
            |_, chunk| solution.compute_pseudo_outcomes(simd, chunk),
        );
        let spare_count = self.arms.allocate_channels(node, 1, RESPONSE + 2);
        residuals.write_statistics(simd, node, (spare_count, |_| 1.0), statistics)
            && self.arms.write_channels(
                simd,
                #[inline(always)]
                |_, chunk| solution.center_instrument(simd, chunk),
                statistics,
            )
    }

    #[inline(always)]
    fn pack_statistics<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeRows,
        statistics: &mut PackedStatistics,
    ) -> Packing {
        let Some(node) = &self.arms.prepare_node(node) else { return Packing::Pure };
        if !node.weights.are_uniform() {
            return Packing::Unsupported;
        }
        let input = (self.packed_rows, self.has_intercept);
        let Some(solution) = NodeSolution::solve(simd, node, input, &mut self.variables.0) else {
            return Packing::Pure;
        };
        let packing = self.residuals.0.pack_statistics(
            simd,
            node,
            #[inline(always)]
            |chunk| (node.read_weights(simd, chunk), solution.compute_pseudo_outcomes(simd, chunk)),
            Some(
                #[inline(always)]
                |chunk| f64::narrow_mask(solution.center_instrument(simd, chunk).simd_lt(0.0)),
            ),
            statistics,
        );
        match packing {
            Packing::Packed { .. } if !self.arms.is_packed_node_splittable(statistics) => {
                Packing::Pure
            }
            _ => packing,
        }
    }

    #[inline(always)]
    fn is_packed_split_feasible<S: Simd>(&self, sums: PrefixSums<S, i32>) -> Mask<S, i32> {
        self.arms.is_packed_split_feasible(sums)
    }

    fn list_response_channels(&self, _: &RowStatistics<f64>) -> Vec<usize> {
        vec![RESPONSE]
    }

    fn gain_scale(&self) -> f64 {
        1.0
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A> {
        variance_reduction::compute_gain(sums, 1)
    }

    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        variance_reduction::compute_gain_bound(
            start,
            end,
            1,
            self.residuals.0.inverse_max_deviation,
        )
    }

    #[inline(always)]
    fn is_child_feasible<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        child_sum: impl Fn(usize) -> Reals<S, A>,
    ) -> Mask<S, A> {
        self.arms.is_child_feasible(sums, child_sum)
    }
}
