//! The losses that gradient boosting minimises.

use ndarray::{Axis, Ix1};

use super::classification::Classification;
use super::regression::{Regression, RegressionLoss};
use crate::data::{ClassLabels, Outcomes, View};
use crate::predict::BoostedTrees;
use crate::train::{BoostingTarget, BoostingTrainer, GradientPair, Objective};
use crate::util::{Error, Result, ensure};

impl BoostingTarget for Regression<'_> {
    fn train_boosted_trees(&self, trainer: &BoostingTrainer) -> Result<BoostedTrees> {
        let (data, y) = (trainer.data, Outcomes::new("y", self.y, trainer.data)?);
        match self.loss {
            RegressionLoss::SquaredError if y.output_count() == 1 => {
                trainer.train(&SquaredError::<true>(y))
            }
            RegressionLoss::SquaredError => trainer.train(&SquaredError::<false>(y)),
            RegressionLoss::AbsoluteError => {
                ensure!(y.output_count() == 1, "boosting by absolute error needs one output");
                let weights: Vec<_> = (0..self.y.nrows()).map(|row| data.weight(row)).collect();
                let mean_error = self.loss.fit_constant(y.output(0), &weights).1;
                trainer.train(&AbsoluteError { y, mean_error: mean_error.max(1e-100) })
            }
            RegressionLoss::Poisson => Err(Error::Invalid(
                "to boost counts, use TweedieRegression with a power of 1".into(),
            )),
        }
    }
}

/// Half the squared error, summed over the outputs. A constant count of outputs saves a loop.
struct SquaredError<const IS_SCALAR: bool>(Outcomes);

impl<const IS_SCALAR: bool> Objective for SquaredError<IS_SCALAR> {
    fn score_count(&self) -> usize {
        if IS_SCALAR { 1 } else { self.0.output_count() }
    }

    fn output_scale(&self) -> f64 {
        self.0.scale
    }

    fn compute_base_scores(&self, weights: &[f64]) -> Vec<f64> {
        self.0.outputs().map(|y| compute_mean(y, weights)).collect()
    }

    #[inline(always)]
    fn write_gradients(&self, row: usize, scores: &[f64], out: &mut [GradientPair]) -> f64 {
        for ((pair, score), y) in out.iter_mut().zip(scores).zip(self.0.outputs()) {
            *pair = GradientPair { negative_gradient: y[row] - score, hessian: 1.0 };
        }
        sum_squared_gradients(out)
    }
}

fn compute_mean(y: &[f64], weights: &[f64]) -> f64 {
    y.iter().zip(weights).map(|(y, weight)| y * weight).sum::<f64>() / weights.iter().sum::<f64>()
}

#[inline(always)]
fn sum_squared_gradients(pairs: &[GradientPair]) -> f64 {
    pairs.iter().map(|pair| pair.negative_gradient * pair.negative_gradient).sum()
}

/// The absolute error, which is smoothed near 0 and minimised by iteratively reweighted least
/// squares.
struct AbsoluteError {
    y: Outcomes,
    /// The mean absolute error of the median. It scales the loss to a typical hessian of 1.
    mean_error: f64,
}

impl Objective for AbsoluteError {
    fn output_scale(&self) -> f64 {
        self.y.scale
    }

    fn compute_base_scores(&self, weights: &[f64]) -> Vec<f64> {
        vec![RegressionLoss::AbsoluteError.fit_constant(self.y.output(0), weights).0]
    }

    #[inline(always)]
    fn write_gradients(&self, row: usize, scores: &[f64], out: &mut [GradientPair]) -> f64 {
        /// The loss is quadratic for errors below this fraction of `mean_error`.
        const SMOOTHING: f64 = 0.02;
        let error = self.y.output(0)[row] - scores[0];
        let hessian = 1.0 / (error.abs() / self.mean_error).max(SMOOTHING);
        out[0] = GradientPair { negative_gradient: hessian * error, hessian };
        error.abs()
    }
}

/// A target of counts, rates or amounts, for boosting with a log link. The scores are the
/// logarithms of the mean.
#[derive(Clone, Copy, Debug)]
pub struct TweedieRegression<'a> {
    /// Values that are not negative. The regularisation assumes that their mean is about 1.
    pub y: View<'a, f64, Ix1>,
    /// The variance is proportional to this power of the mean. It is in [1, 2), and 1 is Poisson.
    pub power: f64,
}

impl BoostingTarget for TweedieRegression<'_> {
    fn train_boosted_trees(&self, trainer: &BoostingTrainer) -> Result<BoostedTrees> {
        let Self { y, power } = *self;
        ensure!((1.0..2.0).contains(&power), "power must be in [1, 2), not {power}");
        let outcomes = Outcomes::new("y", y.insert_axis(Axis(1)), trainer.data)?;
        let y: Vec<_> = outcomes.output(0).iter().map(|value| value * outcomes.scale).collect();
        ensure!(y.iter().all(|&value| value >= 0.0), "y must not be negative");
        let compute_min_loss =
            |&y: &f64| if y > 0.0 { TweedieTerms::new(power, y, libm::log(y)).loss } else { 0.0 };
        let min_losses = y.iter().map(compute_min_loss).collect();
        trainer.train(&TweedieDeviance { y, power, min_losses })
    }
}

/// The Tweedie loss of one target, at a score that is the logarithm of the mean.
pub(crate) struct TweedieTerms {
    /// The negative log-likelihood, up to a constant.
    pub loss: f64,
    pub negative_gradient: f64,
    pub mean: f64,
    /// The mean divided by the variance.
    pub factor: f64,
}

impl TweedieTerms {
    #[inline(always)]
    pub fn new(power: f64, y: f64, score: f64) -> Self {
        let mean = libm::exp(score);
        let factor = if power == 1.0 { 1.0 } else { libm::exp((1.0 - power) * score) };
        let loss = if power == 1.0 {
            mean - y * score
        } else {
            factor * (mean / (2.0 - power) + y / (power - 1.0))
        };
        Self { loss, negative_gradient: factor * (y - mean), mean, factor }
    }
}

struct TweedieDeviance {
    y: Vec<f64>,
    power: f64,
    /// Each row's loss for a perfect prediction.
    min_losses: Vec<f64>,
}

impl Objective for TweedieDeviance {
    fn compute_base_scores(&self, weights: &[f64]) -> Vec<f64> {
        // A pseudo-count keeps the score finite if every training row is 0.
        vec![libm::log(compute_mean(&self.y, weights).max(0.5 / weights.iter().sum::<f64>()))]
    }

    #[inline(always)]
    fn write_gradients(&self, row: usize, scores: &[f64], out: &mut [GradientPair]) -> f64 {
        let TweedieTerms { loss, negative_gradient, mean, factor } =
            TweedieTerms::new(self.power, self.y[row], scores[0]);
        // With this hessian, a leaf's step approximates log(y / mean) and never exceeds 2.
        out[0] = GradientPair { negative_gradient, hessian: factor * mean.midpoint(self.y[row]) };
        loss - self.min_losses[row]
    }
}

impl BoostingTarget for Classification<'_> {
    fn train_boosted_trees(&self, trainer: &BoostingTrainer) -> Result<BoostedTrees> {
        ensure!(
            matches!(self.class_counts[..], [class_count] if class_count >= 2),
            "boosting needs one output with at least two classes, but the class counts are {:?}",
            self.class_counts
        );
        ensure!(!self.balance_samples, "boosting does not support balance_samples");
        let softmax = Softmax(self.validate_labels(trainer.data)?);
        if self.class_counts[0] == 2 {
            trainer.train(&Logistic(softmax))
        } else {
            trainer.train(&softmax)
        }
    }
}

/// The cross-entropy of the softmax of one score for each class. Early stopping uses the Brier
/// score.
struct Softmax(ClassLabels);

impl Objective for Softmax {
    fn score_count(&self) -> usize {
        self.0.class_count()
    }

    fn compute_base_scores(&self, weights: &[f64]) -> Vec<f64> {
        let total_weight: f64 = weights.iter().sum();
        // A pseudo-count keeps the score finite for a class that has no training rows.
        let mut class_weights = vec![0.5; self.0.class_count()];
        for (&class, weight) in self.0.output(0).iter().zip(weights) {
            class_weights[class as usize] += weight;
        }
        class_weights.iter().map(|weight| libm::log(weight / total_weight)).collect()
    }

    #[inline(always)]
    fn write_gradients(&self, row: usize, scores: &[f64], out: &mut [GradientPair]) -> f64 {
        // The gradient fields first hold the numerators of the softmax.
        let (max_score, mut total) = (scores.iter().copied().fold(f64::MIN, f64::max), 0.0);
        for (pair, &score) in out.iter_mut().zip(scores) {
            pair.negative_gradient = libm::exp(score - max_score);
            total += pair.negative_gradient;
        }
        // Friedman's factor K / (K - 1) on the hessian allows for all K scores changing at once.
        let (inverse_total, factor) = (1.0 / total, out.len() as f64 / (out.len() - 1) as f64);
        for pair in &mut *out {
            let p = pair.negative_gradient * inverse_total;
            *pair = GradientPair { negative_gradient: -p, hessian: p * (1.0 - p) * factor };
        }
        out[self.0.output(0)[row] as usize].negative_gradient += 1.0;
        sum_squared_gradients(out)
    }
}

/// [`Softmax`] for two classes, whose scores are -s and s.
struct Logistic(Softmax);

impl Objective for Logistic {
    fn is_antisymmetric(&self) -> bool {
        true
    }

    fn compute_base_scores(&self, weights: &[f64]) -> Vec<f64> {
        let scores = self.0.compute_base_scores(weights);
        vec![(scores[1] - scores[0]) / 2.0]
    }

    #[inline(always)]
    fn write_gradients(&self, row: usize, scores: &[f64], out: &mut [GradientPair]) -> f64 {
        let p = 1.0 / (1.0 + libm::exp(-2.0 * scores[0]));
        let negative_gradient = f64::from(self.0.0.output(0)[row]) - p;
        out[0] = GradientPair { negative_gradient, hessian: 2.0 * p * (1.0 - p) };
        sum_squared_gradients(out)
    }
}
