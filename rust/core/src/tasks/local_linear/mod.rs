//! Local linear forests (Friedberg, Tibshirani, Athey and Wager, 2021).
//!
//! The trees split by squared error, and a leaf lists its rows. A prediction is the value at the
//! query point of a ridge regression, in which the training rows have their forest weights.

mod design;
mod ridge;
mod strategy;

use std::sync::Arc;

use ndarray::{Array1, ArrayView1, Axis, Ix1};

pub(crate) use self::design::{DesignMatrix, LinearTerm};
pub(crate) use self::strategy::LocalLinearStrategy;
use super::regression::RegressionLoss;
use crate::data::{Outcomes, Table, View};
use crate::predict::{Forest, Query};
use crate::train::{ForestTrainer, Target, TrainingOptions};
use crate::util::{Error, ExecutionContext, Result, check_memory, ensure};

/// The maximum number of [`LocalLinearRegression::linear_features`].
pub const MAX_LINEAR_FEATURES: usize = 256;
/// The penalties that [`tune_penalty`] tries. The first wins a tie.
const PENALTIES: [f64; 9] = [30.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4];

/// A numeric outcome that is smooth in some of the features.
#[derive(Clone, Debug)]
pub struct LocalLinearRegression<'a> {
    /// The outcomes.
    pub y: View<'a, f64, Ix1>,
    /// The numeric features that the local regressions use. The forest stores their values.
    pub linear_features: Vec<usize>,
    /// The ridge penalty of each slope, relative to its feature's mean squared distance from the
    /// query point. [`tune_penalty`] replaces it.
    pub penalty: f64,
}

impl<'a> LocalLinearRegression<'a> {
    /// Creates a target with a penalty of 0.1.
    pub fn new(y: ArrayView1<'a, f64>, linear_features: Vec<usize>) -> Self {
        Self { y, linear_features, penalty: 0.1 }
    }
}

impl Target for LocalLinearRegression<'_> {
    fn train_forest(&self, trainer: &ForestTrainer) -> Result<Forest> {
        let (data, penalty, count) = (trainer.data, self.penalty, self.linear_features.len());
        let (table, outcomes) =
            (&data.table, Outcomes::new("y", self.y.insert_axis(Axis(1)), data)?);
        ensure!((0.0..=1e12).contains(&penalty), "penalty must be from 0 to 1e12, not {penalty}");
        ensure!(
            count <= MAX_LINEAR_FEATURES,
            "linear_features must have at most {MAX_LINEAR_FEATURES} columns, not {count}"
        );
        check_memory("the linear features", &[table.row_count(), 2 * count + 8, 16])?;
        let used_rows = || (0..table.row_count()).filter(|&row| data.weight(row) > 0.0);
        let mut terms = vec![];
        for &feature in &self.linear_features {
            let is_categorical = table.categorical_columns().iter().any(|each| each.0 == feature);
            ensure!(
                feature < table.column_count() && !is_categorical,
                "linear_features has column {feature}, which is not a numeric column of X"
            );
            let column = table.column(feature);
            let values: Vec<_> = used_rows().map(|row| column.value(row)).collect();
            let has_missing = values.iter().any(|value| !value.is_finite());
            if let Some(term) = LinearTerm::fit(feature, values) {
                terms.push(term);
                terms.extend(has_missing.then_some(LinearTerm { scale: 0.0, ..term }));
            }
        }
        let outcome = LinearTerm::fit(0, used_rows().map(|row| self.y[row]).collect());
        let first_value = used_rows().next().map_or(0.0, |row| self.y[row]);
        let outcome = outcome.unwrap_or(LinearTerm { feature: 0, center: first_value, scale: 1.0 });
        let (columns, mut values) = (table.columns(), vec![]);
        for (row, &y) in self.y.iter().enumerate() {
            let row_terms =
                terms.iter().map(|term| term.evaluate(columns[term.feature].value(row)));
            // A missing value takes the median, and its indicator absorbs the difference.
            let impute = |value: f64| if value.is_nan() { 0.0 } else { value };
            values.extend([outcome.evaluate(y)].into_iter().chain(row_terms).map(impute));
        }
        let strategy = Arc::new(LocalLinearStrategy {
            design: DesignMatrix::new(&values, terms.len()).into(),
            terms,
            outcome_center: outcome.center,
            outcome_scale: outcome.scale,
            weights: data.weights.clone(),
            penalty,
        });
        let (loss, options) = (RegressionLoss::SquaredError, TrainingOptions::default());
        loss.train_forest(trainer, &outcomes, &*strategy, strategy.clone(), &options)
    }
}

/// Gives a local linear forest the penalty that has the lowest out-of-bag squared error. Returns
/// that penalty, and the out-of-bag predictions.
pub fn tune_penalty(
    forest: &mut Forest,
    training_table: &Table,
    context: &ExecutionContext,
) -> Result<(f64, Array1<f64>)> {
    let strategy: &LocalLinearStrategy = (forest.strategy.downcast_ref())
        .ok_or_else(|| Error::Invalid("this is not a local linear forest".into()))?;
    let query = Query::out_of_bag(training_table);
    let predictions = strategy.predict_path(&forest.ensemble, query, &PENALTIES, context)?;
    let compute_error = |predictions: ArrayView1<f64>| {
        let squares = predictions.indexed_iter().map(|(row, &prediction)| {
            let residual = strategy.compute_scaled_residual(row, prediction);
            forest.ensemble.sampler.weight(row) * residual * residual
        });
        squares.filter(|square| !square.is_nan()).sum::<f64>()
    };
    let errors = predictions.map_axis(Axis(0), compute_error);
    let best = (0..errors.len()).min_by(|&a, &b| errors[a].total_cmp(&errors[b])).unwrap_or(0);
    forest.strategy =
        Arc::new(LocalLinearStrategy { penalty: PENALTIES[best], ..strategy.clone() });
    Ok((PENALTIES[best], predictions.column(best).to_owned()))
}
