//! A generalized additive model, for the smooth and linear effects that trees learn slowly.
//!
//! Each feature has a [`Term`]: a step function with up to 256 steps, or an effect for each
//! category. A round is one step of the nonlinear conjugate gradient method (Polak-Ribière+), whose
//! preconditioner is the prior covariance of the coefficients. Early stopping then regularises much
//! as that Gaussian prior would, with no penalty to tune.
//!
//! The result is one tree for each term, so everything that applies to trees applies to this model.

mod term;

pub(super) use term::Term;

use self::term::compute_dot_product;
use super::fold_scores::{FoldModel, FoldScores};
use super::objective::Objective;
use crate::model::Tree;
use crate::util::Result;

/// The limit on the change of a score in one round. It keeps the quadratic approximation of a
/// logistic or exponential link valid.
const MAX_SCORE_CHANGE: f64 = 4.0;

/// The model of one fold. Its vectors have the coefficients by term, score and bin, followed by the
/// intercept of each score.
pub(super) struct AdditiveModel<'a, O> {
    state: FoldScores<'a, O>,
    terms: &'a [Term],
    /// The coefficients after each number of rounds.
    history: Vec<Vec<f64>>,
    /// These two are from the last round.
    gradient: Vec<f64>,
    direction: Vec<f64>,
    /// The product of `gradient` with its preconditioned form.
    gradient_norm: f64,
}

impl<'a, O: Objective> AdditiveModel<'a, O> {
    pub fn new(state: FoldScores<'a, O>, terms: &'a [Term]) -> Self {
        let bin_count: usize = terms.iter().map(Term::count_bins).sum();
        let zeros = vec![0.0; (bin_count + 1) * state.inputs.objective.score_count()];
        let (history, gradient) = (vec![zeros.clone()], zeros.clone());
        Self { state, terms, history, gradient, direction: zeros, gradient_norm: f64::INFINITY }
    }

    /// Returns the negative gradient of the coefficients, and its product with the prior covariance.
    fn compute_gradients(&self) -> Result<[Vec<f64>; 2]> {
        let FoldScores { inputs, weights, gradients, .. } = &self.state;
        let width = inputs.objective.score_count();
        let weigh_score = |score: usize| -> Vec<f64> {
            let pairs = gradients[score..].iter().step_by(width).zip(weights);
            pairs.map(|(pair, weight)| weight * pair.negative_gradient).collect()
        };
        let residuals: Vec<_> = (0..width).map(weigh_score).collect();
        let (mut gradient, mut preconditioned) = (vec![], vec![]);
        for term in self.terms {
            inputs.context.check_cancelled()?;
            for residuals in &residuals {
                let mut sums = vec![0.0; term.count_bins()];
                term.row_bins.iter().zip(residuals).for_each(|(&bin, r)| sums[bin as usize] += r);
                gradient.extend(&sums);
                term.apply_prior(&mut sums);
                preconditioned.extend(sums);
            }
        }
        let totals = residuals.iter().map(|residuals| residuals.iter().sum::<f64>());
        Ok([gradient, preconditioned]
            .map(|vector| vector.into_iter().chain(totals.clone()).collect()))
    }

    /// Returns the scores that `direction` would add, by score and then by row.
    fn evaluate_direction(&self) -> Vec<Vec<f64>> {
        let (row_count, width) =
            (self.state.weights.len(), self.state.inputs.objective.score_count());
        let (mut coefficients, intercepts) = self.direction.split_at(self.direction.len() - width);
        let mut changes: Vec<_> = intercepts.iter().map(|&value| vec![value; row_count]).collect();
        for term in self.terms {
            for changes in &mut changes {
                let values;
                (values, coefficients) = coefficients.split_at(term.count_bins());
                let pairs = changes.iter_mut().zip(&term.row_bins);
                pairs.for_each(|(change, &bin)| *change += values[bin as usize]);
            }
        }
        changes
    }

    /// Returns the Newton step along `direction`, which gives the score `changes`.
    fn compute_step_size(&self, changes: &[Vec<f64>]) -> f64 {
        let FoldScores { weights, gradients, .. } = &self.state;
        let (mut curvature, mut max_change) = (0.0, 0.0_f64);
        for (score, column) in changes.iter().enumerate() {
            let pairs = gradients[score..].iter().step_by(changes.len());
            for ((change, pair), &weight) in column.iter().zip(pairs).zip(weights) {
                curvature += weight * pair.hessian * change * change;
                max_change = max_change.max(f64::from(weight > 0.0) * change.abs());
            }
        }
        let step = compute_dot_product(&self.gradient, &self.direction) / curvature;
        if step.is_finite() {
            step.signum() * step.abs().min(MAX_SCORE_CHANGE / max_change)
        } else {
            0.0
        }
    }
}

impl<O: Objective> FoldModel for AdditiveModel<'_, O> {
    fn run_round(&mut self) -> Result<f64> {
        let [gradient, preconditioned] = self.compute_gradients()?;
        let norm = compute_dot_product(&gradient, &preconditioned);
        let momentum = (norm - compute_dot_product(&self.gradient, &preconditioned))
            / std::mem::replace(&mut self.gradient_norm, norm);
        let momentum = if momentum.is_finite() { momentum.max(0.0) } else { 0.0 };
        for (direction, value) in self.direction.iter_mut().zip(preconditioned) {
            *direction = value + momentum * *direction;
        }
        self.gradient = gradient;
        let changes = self.evaluate_direction();
        let step = self.compute_step_size(&changes);
        let pairs = self.history[self.history.len() - 1].iter().zip(&self.direction);
        self.history.push(pairs.map(|(value, direction)| value + step * direction).collect());
        self.state.update(|first_row, scores| {
            for (score, column) in changes.iter().enumerate() {
                let pairs =
                    scores[score..].iter_mut().step_by(changes.len()).zip(&column[first_row..]);
                pairs.for_each(|(score, change)| *score += step * change);
            }
        })
    }

    fn count_round_bytes(&self) -> usize {
        size_of_val(&*self.direction)
    }

    fn into_trees(self, round_count: usize) -> Vec<Tree> {
        let (inputs, mut remaining) = (self.state.inputs, &self.history[round_count][..]);
        let build_tree = |term: &Term| {
            let coefficients;
            (coefficients, remaining) =
                remaining.split_at(term.count_bins() * inputs.objective.score_count());
            term.build_tree(inputs.features, coefficients)
        };
        let mut trees: Vec<_> = self.terms.iter().map(build_tree).collect();
        trees[0].leaves.add_to_each(remaining);
        self.state.finish_trees(trees)
    }
}
