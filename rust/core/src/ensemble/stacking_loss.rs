//! The loss of a stacked ensemble as a function of its weights, for Newton's method.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, aview_mut1};

use super::stacking::apply_softmax;
use crate::tasks::objectives::TweedieTerms;
use crate::util::{Result, ensure};

/// The absolute error is quadratic below this value, for a standardised target.
const MIN_ABSOLUTE_ERROR: f64 = 0.01;
/// A trial step may be far too long. Limiting the log means to this keeps its loss finite.
const MAX_LOG_MEAN: f64 = 100.0;

/// A negative log-likelihood of each row's stacked scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackingLoss {
    /// Half the squared error.
    SquaredError,
    /// The smoothed absolute error, with the hessian of iteratively reweighted least squares.
    AbsoluteError,
    /// The Tweedie loss of this power, for log means. Its hessian is the Fisher information.
    Tweedie(f64),
    /// The cross-entropy of the softmax, for one-hot targets.
    CrossEntropy,
}

/// A weighted sum of losses, with its derivatives with respect to the stacking weights.
#[derive(Clone, Debug)]
pub struct LossExpansion {
    /// The weighted sum of the rows' losses.
    pub loss: f64,
    /// The weighted sum of the rows' estimates of the dispersion, which converts a loss to nats.
    pub dispersion: f64,
    /// The first derivatives of `loss`.
    pub gradient: Array1<f64>,
    /// Its second derivatives, or a positive semidefinite substitute.
    pub hessian: Array2<f64>,
}

impl StackingLoss {
    /// Expands the loss at `weights`. `scores` is by row, output and learner, and `y` by row and
    /// output.
    pub fn expand(
        self,
        scores: ArrayView3<f64>,
        y: ArrayView2<f64>,
        row_weights: ArrayView1<f64>,
        weights: &[f64],
    ) -> Result<LossExpansion> {
        let shape @ (row_count, output_count, learner_count) = scores.dim();
        ensure!(
            y.dim() == (row_count, output_count)
                && (row_weights.len(), weights.len()) == (row_count, learner_count),
            "y and the weights must match the shape {shape:?} of the scores"
        );
        ensure!(output_count * learner_count > 0, "the scores need an output and a learner");
        let scores = scores.as_standard_layout();
        let scores = scores.as_slice().expect("the layout is standard");
        let (mut loss, mut dispersion, mut stacked) = (0.0, 0.0, vec![0.0; output_count]);
        let [mut gradient, mut origin, mut deviations] = [0; 3].map(|_| vec![0.0; learner_count]);
        let mut hessian = vec![0.0; learner_count * learner_count];
        for (row, scores) in scores.chunks_exact(output_count * learner_count).enumerate() {
            let (outputs, row_weight) = (scores.chunks_exact(learner_count), row_weights[row]);
            for (sum, scores) in stacked.iter_mut().zip(outputs.clone()) {
                *sum = scores.iter().zip(weights).map(|(score, weight)| score * weight).sum();
            }
            if self == Self::CrossEntropy {
                let true_score: f64 = (0..output_count).map(|k| stacked[k] * y[[row, k]]).sum();
                let (max, total) = apply_softmax(aview_mut1(&mut stacked));
                loss += row_weight * (max + libm::log(total) - true_score);
                dispersion += row_weight;
                // The hessian is the covariance of the scores under the class probabilities.
                origin.fill(0.0);
                for (scores, &probability) in outputs.clone().zip(&stacked) {
                    add_scaled(&mut origin, probability, scores);
                }
            }
            for (output, scores) in outputs.enumerate() {
                let [term, first, second, dispersion_term] =
                    self.differentiate(y[[row, output]], stacked[output]);
                loss += row_weight * term;
                dispersion += row_weight * dispersion_term;
                for ((deviation, score), origin) in deviations.iter_mut().zip(scores).zip(&origin) {
                    *deviation = score - origin;
                }
                add_scaled(&mut gradient, row_weight * first, &deviations);
                // Only the lower triangle is summed.
                for (index, sums) in hessian.chunks_exact_mut(learner_count).enumerate() {
                    let factor = row_weight * second * deviations[index];
                    add_scaled(sums, factor, &deviations[..=index]);
                }
            }
        }
        let hessian = Array2::from_shape_fn((learner_count, learner_count), |(i, j)| {
            hessian[i.max(j) * learner_count + i.min(j)]
        });
        Ok(LossExpansion { loss, dispersion, gradient: gradient.into(), hessian })
    }

    /// Returns one output's loss, its two derivatives and its dispersion. For the cross-entropy,
    /// `prediction` is a probability, and the loss and the dispersion are those of the whole row.
    fn differentiate(self, y: f64, prediction: f64) -> [f64; 4] {
        let error = prediction - y;
        match self {
            Self::SquaredError => [error * error / 2.0, error, 1.0, error * error],
            Self::AbsoluteError => {
                let smoothed = libm::hypot(error, MIN_ABSOLUTE_ERROR);
                [smoothed, error / smoothed, 1.0 / smoothed, smoothed]
            }
            Self::Tweedie(power) => {
                let score = prediction.clamp(-MAX_LOG_MEAN, MAX_LOG_MEAN);
                let TweedieTerms { loss, negative_gradient, mean, factor } =
                    TweedieTerms::new(power, y, score);
                // This is Pearson's dispersion at a mean of 1. Tiny means would inflate the usual one.
                [loss, -negative_gradient, factor * mean, (y - mean) * (y - mean)]
            }
            Self::CrossEntropy => [0.0, error, prediction, 0.0],
        }
    }
}

fn add_scaled(sums: &mut [f64], factor: f64, values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

#[cfg(test)]
mod tests {
    use ndarray::{Array3, array};

    use super::*;

    #[test]
    fn derivatives_match_finite_differences() {
        const STEP: f64 = 1e-6;
        let scores = Array3::from_shape_fn((3, 2, 2), |(row, output, learner)| {
            libm::sin((row + 3 * output + 7 * learner) as f64)
        });
        let (y, row_weights) = (array![[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]], array![1.0, 0.5, 2.0]);
        for (loss, has_exact_hessian) in [
            (StackingLoss::SquaredError, true),
            (StackingLoss::AbsoluteError, false),
            (StackingLoss::Tweedie(1.0), true),
            (StackingLoss::Tweedie(1.5), false),
            (StackingLoss::CrossEntropy, true),
        ] {
            let [before, after] = [0.3, 0.3 + STEP].map(|weight| {
                loss.expand(scores.view(), y.view(), row_weights.view(), &[weight, 0.6]).unwrap()
            });
            assert!(((after.loss - before.loss) / STEP - before.gradient[0]).abs() < 1e-4);
            let errors = (after.gradient - before.gradient) / STEP - before.hessian.row(0);
            assert!(!has_exact_hessian || errors.iter().all(|error| error.abs() < 1e-4));
        }
    }
}
