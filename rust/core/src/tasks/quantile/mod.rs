//! Quantile regression forests (Meinshausen, 2006), with conformal prediction intervals.
//!
//! A leaf lists the outcomes of its rows by *rank*, their index in ascending order. The leaves that
//! a row reaches define its forest weights on the training outcomes, and its predicted quantiles
//! are those of that weighted distribution. With several outputs, the ranks are those of the first,
//! and each result has a block of columns for each output.

mod distribution;
mod monotonic;
mod strategy;

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use serde::{Deserialize, Serialize};

pub(crate) use self::strategy::{QuantileStrategy, RankedOutput};
use super::regression::RegressionLoss;
use crate::criterion::QuantileCriterion;
use crate::data::{ClassLabels, Outcomes, Ranker, Table, View};
use crate::predict::{Forest, Query};
use crate::train::{ForestTrainer, Target, TrainingOptions};
use crate::util::{Error, ExecutionContext, Result, ensure};

/// The conditional distribution of each numeric output, for [`predict_quantiles`] and
/// [`predict_intervals`]. [`Forest::predict`] returns its median.
#[derive(Clone, Debug)]
pub struct QuantileRegression<'a> {
    /// The outcomes, with a column for each output.
    pub y: View<'a, f64>,
    /// The split criterion if `split_quantiles` is empty.
    pub loss: RegressionLoss,
    /// If there are any, each node classifies its rows by these quantiles of their outcomes, and
    /// splits by the Gini impurity of those classes, as generalized random forests do.
    pub split_quantiles: Vec<f64>,
}

impl<'a> QuantileRegression<'a> {
    /// Creates a target with one output, which splits by squared error.
    pub fn new(y: ArrayView1<'a, f64>) -> Self {
        Self { y: y.insert_axis(Axis(1)), loss: RegressionLoss::default(), split_quantiles: vec![] }
    }
}

impl Target for QuantileRegression<'_> {
    fn train_forest(&self, trainer: &ForestTrainer) -> Result<Forest> {
        let outcomes = Outcomes::new("y", self.y, trainer.data)?;
        // The leaves of a constrained tree hold weighted quantiles, which need no further weights.
        let is_constrained = trainer.params.tree.monotonic_cst.iter().any(|&sign| sign != 0);
        let weights = trainer.data.weights.as_deref().filter(|_| !is_constrained);
        // The strategy holds the ranks, so it is the leaf estimator too.
        let strategy = Arc::new(QuantileStrategy::from_outcomes(self.y, weights));
        let (mut quantiles, mut options) =
            (self.split_quantiles.clone(), TrainingOptions::default());
        if quantiles.is_empty() {
            options.monotonic_target = self.loss.get_monotonic_target(&outcomes);
            return self.loss.train_forest(
                trainer,
                &outcomes,
                &*strategy,
                strategy.clone(),
                &options,
            );
        }
        ensure!(
            quantiles.iter().all(|&quantile| quantile > 0.0 && quantile < 1.0),
            "split_quantiles must be between 0 and 1, not {quantiles:?}"
        );
        ensure!(
            self.y.ncols() == 1,
            "criterion='quantile' needs a single output, but y has {} columns",
            self.y.ncols()
        );
        quantiles.sort_by(f64::total_cmp);
        let (y, mut ranker) = (self.y.column(0).to_vec(), Ranker::default());
        let intervals = ClassLabels::without_rows(quantiles.len() + 1);
        trainer.train(
            QuantileCriterion::new(ranker.compute_ranks(&y), &quantiles, &intervals),
            &*strategy,
            strategy.clone(),
            &options,
        )
    }
}

/// How [`compute_quantile_ranks`] counts the training outcomes that equal the ranked one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TieRule {
    /// They count, which gives the distribution function.
    Weak,
    /// They do not count.
    Strict,
    /// They count half.
    Mean,
}

/// Whether `forest` was fitted to a [`QuantileRegression`].
pub fn has_quantiles(forest: &Forest) -> bool {
    QuantileStrategy::from_forest(forest).is_ok()
}

pub(crate) fn check_quantiles(quantiles: &[f64]) -> Result<()> {
    ensure!(
        !quantiles.is_empty() && quantiles.iter().all(|quantile| (0.0..=1.0).contains(quantile)),
        "quantiles must be one or more numbers from 0 to 1, not {quantiles:?}"
    );
    Ok(())
}

/// Predicts from a quantile forest, with a column for each of `quantiles`.
pub fn predict_quantiles<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    quantiles: &[f64],
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    check_quantiles(quantiles)?;
    let (strategy, width) = (QuantileStrategy::from_forest(forest)?, quantiles.len());
    strategy.map_distributions(
        &forest.ensemble,
        query.into(),
        width,
        context,
        |distribution, _, out| {
            for (out, &quantile) in out.iter_mut().zip(quantiles) {
                *out = distribution.find_quantile(quantile);
            }
        },
    )
}

/// Returns the mean of each conditional distribution of a quantile forest.
pub fn predict_means<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    let strategy = QuantileStrategy::from_forest(forest)?;
    strategy.map_distributions(
        &forest.ensemble,
        query.into(),
        1,
        context,
        |distribution, _, out| {
            out[0] = distribution.compute_mean(strategy.rank_weights.as_deref());
        },
    )
}

/// Returns the fraction of each conditional distribution that is below the outcome in `y`.
pub fn compute_quantile_ranks<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    y: ArrayView2<f64>,
    ties: TieRule,
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    let (strategy, query) = (QuantileStrategy::from_forest(forest)?, query.into());
    let shape = (query.result_count(), strategy.outputs.len());
    ensure!(y.dim() == shape, "y must have the shape {shape:?}, not {:?}", y.dim());
    ensure!(!y.iter().any(|value| value.is_nan()), "y contains NaN");
    strategy.map_distributions(&forest.ensemble, query, 1, context, |distribution, index, out| {
        let [strict, weak] = distribution.compute_fractions_below(y[index]);
        out[0] = match ties {
            TieRule::Weak => weak,
            TieRule::Strict => strict,
            TieRule::Mean => strict.midpoint(weak),
        };
    })
}

/// Stores the out-of-bag conformity scores of the training rows in a quantile forest, for
/// [`predict_intervals`]. Returns the rows' out-of-bag medians.
pub fn calibrate_intervals(
    forest: &mut Forest,
    training_table: &Table,
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    let (strategy, ensemble) = (QuantileStrategy::from_forest(forest)?, &forest.ensemble);
    let query = Query::out_of_bag(training_table);
    let results = strategy.map_distributions(
        ensemble,
        query,
        2,
        context,
        |distribution, [row, output], out| {
            let RankedOutput { sorted_outcomes, row_ranks, .. } = &strategy.outputs[output];
            out[0] = distribution.find_quantile(0.5);
            out[1] =
                distribution.compute_conformity_score(sorted_outcomes[row_ranks[row] as usize]);
        },
    )?;
    let mut strategy = strategy.clone();
    for (output, scores) in strategy.outputs.iter_mut().zip(results.slice(s![.., 1..;2]).columns())
    {
        let mut scores: Vec<_> = scores
            .indexed_iter()
            .map(|(row, &score)| (score, ensemble.sampler.weight(row)))
            .collect();
        scores.retain(|&(score, weight)| !score.is_nan() && weight > 0.0);
        scores.sort_by(|a, b| b.0.total_cmp(&a.0));
        output.conformity_scores = scores;
    }
    forest.strategy = Arc::new(strategy);
    Ok(results.slice(s![.., ..;2]).to_owned())
}

/// Returns the lower and upper bounds of intervals that contain a new outcome with probability
/// `level`, on average over rows. [`calibrate_intervals`] must have been called.
pub fn predict_intervals<'a>(
    forest: &Forest,
    query: impl Into<Query<'a>>,
    level: f64,
    context: &ExecutionContext,
) -> Result<Array2<f64>> {
    ensure!(level > 0.0 && level < 1.0, "level must be between 0 and 1, not {level}");
    let strategy = QuantileStrategy::from_forest(forest)?;
    let message = "intervals are calibrated on out-of-bag rows, and this fit used none";
    let tails: Option<Vec<_>> =
        strategy.outputs.iter().map(|output| output.find_calibrated_tail(level)).collect();
    let tails = tails.ok_or_else(|| Error::Invalid(message.into()))?;
    strategy.map_distributions(
        &forest.ensemble,
        query.into(),
        2,
        context,
        |distribution, [_, output], out| {
            out.copy_from_slice(&distribution.find_interval(tails[output]));
        },
    )
}
