//! Regression forests, whose leaves are means or medians.

use std::sync::Arc;

use ndarray::{ArrayView1, Axis};
use serde::{Deserialize, Serialize};

use crate::builder::MonotonicTarget;
use crate::criterion::{AbsoluteError, PoissonDeviance, SquaredError};
use crate::data::{LeafRows, Outcomes, View};
use crate::model::{Leaves, Tree};
use crate::predict::{Forest, MeanStrategy, PredictionStrategy};
use crate::sampling::Sample;
use crate::train::{ClippingContext, ForestTrainer, LeafEstimator, Target, TrainingOptions};
use crate::util::{Result, compute_weighted_mean, compute_weighted_median};

/// The split criterion of a regression tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RegressionLoss {
    /// Squared error. Leaves are means.
    #[default]
    SquaredError,
    /// Poisson deviance, for counts and rates. Leaves are means.
    Poisson,
    /// Absolute error. Leaves are medians.
    AbsoluteError,
}

/// A numeric target. A prediction has a column for each output.
#[derive(Clone, Copy, Debug)]
pub struct Regression<'a> {
    /// The outcomes, with a column for each output.
    pub y: View<'a, f64>,
    /// The split criterion.
    pub loss: RegressionLoss,
}

impl<'a> Regression<'a> {
    /// Creates a target with one output and squared error.
    pub fn new(y: ArrayView1<'a, f64>) -> Self {
        Self { y: y.insert_axis(Axis(1)), loss: RegressionLoss::default() }
    }
}

impl Target for Regression<'_> {
    fn train_forest(&self, trainer: &ForestTrainer) -> Result<Forest> {
        let outcomes = Outcomes::new("y", self.y, trainer.data)?;
        let output_count = outcomes.output_count();
        let uses_medians = self.loss == RegressionLoss::AbsoluteError;
        let options = TrainingOptions {
            monotonic_target: self.loss.get_monotonic_target(&outcomes),
            supports_weighted_sampling: true,
            ..TrainingOptions::default()
        };
        let leaf_estimator = RegressionLeafEstimator { outcomes: &outcomes, uses_medians };
        let strategy = Arc::new(MeanStrategy { output_count });
        self.loss.train_forest(trainer, &outcomes, &leaf_estimator, strategy, &options)
    }
}

impl RegressionLoss {
    /// Returns `None` if there are several outputs, which `monotonic_cst` does not support.
    pub(super) fn get_monotonic_target(self, y: &Outcomes) -> Option<MonotonicTarget<'_>> {
        let uses_medians = self == Self::AbsoluteError;
        (y.output_count() == 1).then(|| MonotonicTarget { y: y.output(0), uses_medians })
    }

    /// Calls [`ForestTrainer::train`] with the criterion of this loss.
    pub(super) fn train_forest(
        self,
        trainer: &ForestTrainer,
        y: &Outcomes,
        leaf_estimator: &dyn LeafEstimator,
        strategy: Arc<dyn PredictionStrategy>,
        options: &TrainingOptions,
    ) -> Result<Forest> {
        match self {
            Self::SquaredError => {
                trainer.train(SquaredError::new(y), leaf_estimator, strategy, options)
            }
            Self::Poisson => {
                trainer.train(PoissonDeviance::new(y)?, leaf_estimator, strategy, options)
            }
            Self::AbsoluteError => {
                trainer.train(AbsoluteError::new(y), leaf_estimator, strategy, options)
            }
        }
    }

    /// Returns the constant prediction that minimises the weighted loss of `y`, and its mean loss.
    pub(crate) fn fit_constant(self, y: &[f64], weights: &[f64]) -> (f64, f64) {
        let pairs = y.iter().copied().zip(weights.iter().copied());
        let prediction = match self {
            Self::AbsoluteError => compute_weighted_median(&mut pairs.clone().collect::<Vec<_>>()),
            _ => compute_weighted_mean(0..y.len() as u32, y, weights, y[0]),
        };
        let compute_loss = |y: f64| match self {
            Self::SquaredError => (y - prediction) * (y - prediction),
            Self::AbsoluteError => (y - prediction).abs(),
            Self::Poisson if y > 0.0 => y * libm::log(y / prediction),
            Self::Poisson => 0.0,
        };
        let (loss_sum, weight_sum) =
            pairs.fold((0.0, 0.0), |(loss_sum, weight_sum), (y, weight)| {
                (loss_sum + weight * compute_loss(y), weight_sum + weight)
            });
        (prediction, loss_sum / weight_sum)
    }
}

/// Fills each leaf with the weighted mean or median of each output.
struct RegressionLeafEstimator<'a> {
    outcomes: &'a Outcomes,
    uses_medians: bool,
}

impl RegressionLeafEstimator<'_> {
    /// Computes `statistic(rows, y)` for each leaf and output, and undoes the outcomes' scaling.
    fn map_leaves(
        &self,
        leaf_rows: &LeafRows,
        mut statistic: impl FnMut(&[u32], &[f64]) -> f64,
    ) -> Leaves {
        let width = self.outcomes.output_count();
        let mut values = vec![0.0; leaf_rows.leaf_count() * width];
        for (output, y) in self.outcomes.outputs().enumerate() {
            for (values, rows) in values.chunks_exact_mut(width).zip(leaf_rows.iter()) {
                values[output] = statistic(rows, y) * self.outcomes.scale;
            }
        }
        Leaves::Dense { width, values }
    }
}

impl LeafEstimator for RegressionLeafEstimator<'_> {
    fn estimate_leaves(&self, leaf_rows: &LeafRows, sample: &Sample) -> Leaves {
        let weights = &sample.weights[..];
        if self.uses_medians {
            let mut pairs = vec![];
            return self.map_leaves(leaf_rows, |rows, y| {
                pairs.clear();
                pairs.extend(rows.iter().map(|&row| (y[row as usize], weights[row as usize])));
                compute_weighted_median(&mut pairs)
            });
        }
        self.map_leaves(leaf_rows, |rows, y| {
            let first = y[rows[0] as usize];
            if rows.len() == 1 {
                first
            } else {
                compute_weighted_mean(rows.iter().copied(), y, weights, first)
            }
        })
    }

    fn clip_leaves(&self, tree: &mut Tree, context: &ClippingContext) {
        let ClippingContext { directions, leaf_rows, sample, .. } = *context;
        if !self.uses_medians {
            return tree.clip_leaf_means(directions, 1);
        }
        // A node's median does not follow from those of its leaves, so it needs the rows.
        let target = MonotonicTarget { y: self.outcomes.output(0), uses_medians: true };
        let compute_child_medians = |index: usize| {
            [false, true].map(|is_right| {
                let leaves = tree.leaf_range(tree.splits.get(index).child(is_right));
                let [start, end] =
                    [*leaves.start(), leaves.end() + 1].map(|leaf| leaf_rows.starts[leaf] as usize);
                target.compute_node_value(&leaf_rows.rows[start..end], &sample.weights)
                    * self.outcomes.scale
            })
        };
        let mut values = tree.leaves.dense_values().to_vec();
        tree.clip_leaf_values(directions, &mut values, compute_child_medians);
        tree.leaves = Leaves::Dense { width: 1, values };
    }
}
