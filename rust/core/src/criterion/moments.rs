//! The criterion of generalized random forests, for any linear moment equations `E[Jθ − A] = 0`.
//!
//! In each node, θ solves the equations for the node's weighted means of J and A. As in grf's
//! relabelling step, row i then gets the *pseudo-outcome* `ρᵢ = J⁻¹(Aᵢ − Jᵢθ)`, its influence on θ.
//! There are two scores, named as in EconML:
//!
//! - `het` is the [`variance_reduction`] of the pseudo-outcomes of the relevant parameters, with
//!   the upper bound of that module.
//! - `mse` is the decrease in the squared error of the children's fits. It has no upper bound, so
//!   no interval of splits is pruned.
//!
//! # Row statistics
//!
//! For a row of weight w and equations with d parameters, the channels are, in order:
//!
//! | Channels | Content | Present |
//! |---|---|---|
//! | 2 per output | w ρ, in the layout of [`residuals`](super::residuals) | Always |
//! | d² | w Jᵢ, column-major | For `mse`, or if `min_eigenvalue > 0` |
//! | d per outcome | w (Aᵢ − Jᵢθ) if d ≤ 2, else w ρ for all parameters | For `mse` |
//! | 1 per instrument | The count of its lower [arm](super::arms) | If `min_samples_arm > 0` |

use std::ops::Range;

use fearless_simd::{Simd, f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::accumulator::{Accumulator, Mask, Reals};
use super::arms::ArmConstraint;
use super::residuals::{self, Residuals, residual_channels};
use super::statistics::{PrefixSums, RESPONSE, RowStatistics, WEIGHT};
use super::traits::Criterion;
use super::variance_reduction;
use super::weights::{NodeRows, TreeWeights};
use crate::equations::{
    EigenvalueFloor, EquationShape, EquationSystem, MomentParams, MomentScore, SINGULAR_TOLERANCE,
};
use crate::util::{LANES, Lanes, Scratch, ensure_len};

/// The `het` or `mse` score of linear moment equations. A range of channels is empty if unused.
#[derive(Clone)]
pub(crate) struct MomentCriterion<'a> {
    system: &'a EquationSystem,
    params: &'a MomentParams,
    arms: ArmConstraint,
    jacobian_channels: Range<usize>,
    mse_channels: Range<usize>,
    /// The solution of the equations in the current node.
    theta: Vec<f64>,
    /// The `min_eigenvalue` constraint. It is relative to the root's Jacobian, so the root sets it.
    eigenvalue_floor: Option<EigenvalueFloor>,
    /// For each eight rows of the node, the vectors that [`Self::write_terms`] lists.
    terms: Scratch<Vec<Lanes<f64>>>,
    residuals: Scratch<Residuals>,
}

impl<'a> MomentCriterion<'a> {
    pub fn new(system: &'a EquationSystem, params: &'a MomentParams) -> Self {
        let EquationShape { parameter_count: d, outcome_count, .. } = system.shape;
        let mut end = RESPONSE + 2 * system.shape.output_count();
        let mut allocate_channels = |count: usize, is_used: bool| {
            let start = end;
            end += count * usize::from(is_used);
            start..end
        };
        let is_mse = params.score == MomentScore::Mse;
        Self {
            system,
            params,
            arms: ArmConstraint::new(params.min_samples_arm),
            jacobian_channels: allocate_channels(d * d, is_mse || params.min_eigenvalue > 0.0),
            mse_channels: allocate_channels(d * outcome_count, is_mse),
            theta: vec![],
            eigenvalue_floor: None,
            terms: Scratch::default(),
            residuals: Scratch::default(),
        }
    }

    /// Returns one child's contribution to the `mse` gain, given its sum of each channel.
    ///
    /// Let J and A be the child's sums, and M the diagonal matrix of equation weights. For d ≤ 2,
    /// the child's solution is found in closed form and the result is `(θ_child − θ)ᵀ M A`, or −∞
    /// if J is singular. For larger d, the child's mean ρ approximates `θ_child − θ` and the result
    /// is `ρᵀ M J ρ`.
    #[inline(always)]
    fn compute_child_mse_gain<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        child_sum: impl Fn(usize) -> Reals<S, A>,
    ) -> Reals<S, A> {
        let (d, equation_weights) =
            (self.system.shape.parameter_count, &self.system.equation_weights);
        let (weight, jacobian) = (child_sum(WEIGHT), self.jacobian_channels.start);
        let zero = sums.splat(0.0);
        let mut gain = zero;
        if d > 2 {
            for start in self.mse_channels.clone().step_by(d) {
                for index in 0..d * d {
                    let (row, column) = (index % d, index / d);
                    gain += child_sum(start + row)
                        * child_sum(jacobian + index)
                        * child_sum(start + column)
                        * sums.splat(equation_weights[row]);
                }
            }
            return gain / (weight * weight);
        }
        // Cramer's rule for J = [[a, b], [c, e]], θ = (p, q) and A − Jθ = (r, s). A system with one
        // parameter is padded with a second, independent equation whose solution is zero.
        let [a, c, b, e] = if d == 2 {
            [
                child_sum(jacobian),
                child_sum(jacobian + 1),
                child_sum(jacobian + 2),
                child_sum(jacobian + 3),
            ]
        } else {
            [child_sum(jacobian), zero, zero, weight]
        };
        for (start, theta) in self.mse_channels.clone().step_by(d).zip(self.theta.chunks(d)) {
            let (r, s) = (child_sum(start), if d == 2 { child_sum(start + 1) } else { zero });
            let (p, q) = (sums.splat(theta[0]), if d == 2 { sums.splat(theta[1]) } else { zero });
            gain += (e * r - b * s) * (a * p + b * q + r) * sums.splat(equation_weights[0])
                + (a * s - c * r) * (c * p + e * q + s) * sums.splat(equation_weights[d - 1]);
        }
        let determinant = a * e - b * c;
        let is_invertible =
            determinant.abs().simd_ge(weight * weight * sums.splat(SINGULAR_TOLERANCE));
        is_invertible.select(gain / determinant, sums.splat(f64::NEG_INFINITY))
    }

    /// Returns whether both children of the split in `lane` satisfy `min_eigenvalue`.
    #[inline(never)]
    fn satisfies_min_eigenvalue<S: Simd, A: Accumulator>(
        &self,
        eigenvalue_floor: &EigenvalueFloor,
        sums: PrefixSums<S, A>,
        lane: usize,
    ) -> bool {
        [false, true].into_iter().all(|is_right| {
            let child_sum = |channel: usize| sums.get_child_sum(channel, lane, is_right);
            eigenvalue_floor.is_satisfied(|index| {
                child_sum(self.jacobian_channels.start + index) / child_sum(WEIGHT)
            })
        })
    }

    /// Returns the number of vectors that [`Self::write_terms`] writes for each eight rows.
    fn count_terms(&self) -> usize {
        let unweighted_count = self.system.shape.output_count() + self.system.instrument_count();
        unweighted_count + self.mse_channels.end - self.jacobian_channels.start
    }

    /// Solves the node's equations, and writes `terms`: each row's pseudo-outcomes, its instruments
    /// minus their means, and its Jacobian and `mse` channels. Returns `None` if the node's
    /// Jacobian is singular.
    #[inline(always)]
    fn write_terms(&mut self, node: &NodeRows) -> Option<()> {
        let (system, rows, weights) = (self.system, &*node.rows, node.weights.values);
        let EquationShape { parameter_count: d, outcome_count, relevant_count, .. } = system.shape;
        let (moments, node_weight) = system.compute_mean_moments(rows, weights);
        let solution = system.shape.solve(&moments, 1.0)?;
        if self.eigenvalue_floor.is_none() && self.params.min_eigenvalue > 0.0 {
            self.eigenvalue_floor =
                Some(EigenvalueFloor::new(system.shape, &moments, self.params.min_eigenvalue));
        }
        let instrument_means = system.compute_instrument_means(rows, weights, node_weight);
        // Multiplying by one column of the inverse at a time vectorises.
        let inverse_columns: Vec<_> =
            (0..d * d).map(|index| solution.inverse[index % d * d + index / d]).collect();
        let (term_count, padded_rows) = (self.count_terms(), node.rows.chunks().as_flattened());
        let all_terms = ensure_len(&mut self.terms.0, term_count * node.rows.chunks().len());
        let [mut residuals, mut rho] = [0, 1].map(|_| vec![0.0; d * outcome_count]);
        let mut jacobian = vec![0.0; self.jacobian_channels.len()];
        for (position, &row) in padded_rows.iter().enumerate() {
            let weight = if position < rows.len() { weights[row as usize] } else { 0.0 };
            system.write_residuals(row, &solution.theta, &mut residuals);
            rho.fill(0.0);
            for (rho, residuals) in rho.chunks_exact_mut(d).zip(residuals.chunks_exact(d)) {
                for (column, residual) in inverse_columns.chunks_exact(d).zip(residuals) {
                    rho.iter_mut()
                        .zip(column)
                        .for_each(|(rho, inverse)| *rho += inverse * residual);
                }
            }
            let mut terms = all_terms[position / LANES * term_count..][..term_count].iter_mut();
            let mut write_term = |value: f64| {
                terms.next().into_iter().for_each(|term| term.0[position % LANES] = value)
            };
            for rho in rho.chunks_exact(d) {
                rho[..relevant_count]
                    .iter()
                    .zip(&system.score_scales)
                    .for_each(|(rho, scale)| write_term(rho * scale));
            }
            system
                .row(row)
                .iter()
                .zip(&instrument_means)
                .for_each(|(instrument, mean)| write_term(instrument - mean));
            if !jacobian.is_empty() {
                jacobian.fill(0.0);
                system.add_moments(system.shape, row, weight, &mut jacobian);
                jacobian.iter().for_each(|&value| write_term(value));
                if d > 2 { &rho } else { &residuals }
                    .iter()
                    .for_each(|value| write_term(weight * value));
            }
        }
        self.theta = solution.theta;
        Some(())
    }
}

impl Criterion for MomentCriterion<'_> {
    const SUPPORTS_FIXED_POINT: bool = true;

    fn start_tree(&mut self, _: &TreeWeights) {
        self.eigenvalue_floor = None;
    }

    #[inline(always)]
    fn fits_fixed_point(&self, node: &NodeRows) -> bool {
        self.jacobian_channels.is_empty() && residuals::fits_fixed_point(node)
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
        if self.write_terms(node).is_none() {
            return false;
        }
        let (output_count, instrument_count) =
            (self.system.shape.output_count(), self.system.instrument_count());
        let (terms, term_count) = (&self.terms.0, self.count_terms());
        let load = {
            #[inline(always)]
            |term: usize, chunk: usize| f64::load(simd, &terms[chunk * term_count + term])
        };
        self.residuals.0.read_outputs(simd, node, output_count, load);
        let channels = self.jacobian_channels.start..self.mse_channels.end;
        let spare_count =
            channels.len() + self.arms.allocate_channels(node, instrument_count, channels.end);
        if !self.residuals.0.write_statistics(simd, node, (spare_count, |_| 1.0), statistics) {
            return false;
        }
        for (channel, term) in channels.zip(output_count + instrument_count..) {
            let mut sum = f64x8::splat(simd, 0.0);
            for chunk in 0..statistics.chunk_count() {
                statistics.vectors[chunk * statistics.stored_count + channel].0 =
                    A::round(load(term, chunk)).to_array();
                sum += load(term, chunk);
            }
            statistics.totals[channel] = A::round(sum).reduce_sum();
            statistics.extra_channels.push(channel);
        }
        if !self.mse_channels.is_empty() {
            statistics.gain_units.remove_scaling();
        }
        self.arms.write_channels(
            simd,
            #[inline(always)]
            |instrument, chunk| load(output_count + instrument, chunk),
            statistics,
        )
    }

    fn list_response_channels(&self, _: &RowStatistics<f64>) -> Vec<usize> {
        residual_channels(self.system.shape.output_count()).collect()
    }

    fn gain_scale(&self) -> f64 {
        1.0
    }

    fn is_gain_bounded(&self) -> bool {
        self.mse_channels.is_empty()
    }

    #[inline(always)]
    fn compute_gain<S: Simd, A: Accumulator>(&self, sums: PrefixSums<S, A>) -> Reals<S, A> {
        if A::IS_FIXED_POINT || self.mse_channels.is_empty() {
            return variance_reduction::compute_gain(sums, self.system.shape.output_count());
        }
        self.compute_child_mse_gain(
            sums,
            #[inline(always)]
            |channel| sums.left(channel),
        ) + self.compute_child_mse_gain(
            sums,
            #[inline(always)]
            |channel| sums.right(channel),
        )
    }

    #[inline(always)]
    fn compute_gain_bound<S: Simd, A: Accumulator>(
        &self,
        start: PrefixSums<S, A>,
        end: PrefixSums<S, A>,
    ) -> Reals<S, A> {
        if !self.mse_channels.is_empty() {
            return start.splat(f64::INFINITY);
        }
        let inverse_max_deviation = self.residuals.0.inverse_max_deviation;
        variance_reduction::compute_gain_bound(
            start,
            end,
            self.system.shape.output_count(),
            inverse_max_deviation,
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

    /// Requires a gain that is not negative, and children that satisfy `min_eigenvalue`.
    #[inline(always)]
    fn filter_feasible_splits<S: Simd, A: Accumulator>(
        &self,
        sums: PrefixSums<S, A>,
        gains: Reals<S, A>,
        mut candidates: Mask<S, A>,
    ) -> Mask<S, A> {
        if self.jacobian_channels.is_empty() || !candidates.any_true() {
            return candidates;
        }
        // With instruments, J need not be positive definite, so the `mse` gain can be negative.
        candidates &= gains.simd_ge(sums.splat(0.0));
        let Some(eigenvalue_floor) = &self.eigenvalue_floor else { return candidates };
        let is_feasible = |&lane: &usize| {
            candidates.test(lane) && self.satisfies_min_eigenvalue(eigenvalue_floor, sums, lane)
        };
        Mask::<S, A>::from_bitmask(
            sums.simd,
            (0..LANES).filter(is_feasible).map(|lane| 1 << lane).sum(),
        )
    }
}
