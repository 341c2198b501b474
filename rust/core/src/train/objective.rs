//! The extension point for the loss function of gradient boosting.

/// The first and second derivatives of one row's loss with respect to one score.
#[derive(Clone, Copy, Default)]
pub(crate) struct GradientPair {
    /// The pseudo-residual, which is the gradient with its sign reversed.
    pub negative_gradient: f64,
    /// The second derivative, or a positive substitute that gives safer steps.
    pub hessian: f64,
}

/// A loss of each row's vector of raw scores.
pub(crate) trait Objective: Sync {
    /// The number of scores for each row.
    fn score_count(&self) -> usize {
        1
    }

    /// Whether the one score s stands for the two outputs -s and s, which halves the work for two
    /// classes.
    fn is_antisymmetric(&self) -> bool {
        false
    }

    /// The number of columns in a prediction.
    fn output_count(&self) -> usize {
        self.score_count() + usize::from(self.is_antisymmetric())
    }

    /// The factor that converts scores to the scale of the caller's target.
    fn output_scale(&self) -> f64 {
        1.0
    }

    /// Returns the constant scores that minimise the loss under the row `weights`.
    fn compute_base_scores(&self, weights: &[f64]) -> Vec<f64>;

    /// Writes the gradient pair of each of a row's `scores`. Returns the loss that early stopping
    /// minimises, which is 0 for a perfect prediction.
    fn write_gradients(&self, row: usize, scores: &[f64], out: &mut [GradientPair]) -> f64;
}
