//! Finding rows without overlap, whose treatment or instrument barely varies among similar rows.
//!
//! A causal forest cannot split off a region in which every row has the same treatment, so it
//! reports the effect of neighbouring rows there, with their small standard error. A second forest
//! predicts the variable's conditional covariance matrix, and an effect is unidentified where its
//! column's partial variance, 1 / (Σ⁻¹)ᵢᵢ, is a small fraction of the overall one.

use std::sync::Arc;

use nalgebra::{DMatrix, DVector};
use ndarray::{Array2, ArrayView1, Axis};

use crate::data::Table;
use crate::predict::Forest;
use crate::predict::TreeModel;
use crate::util::{ExecutionContext, Result, ensure};

/// The conditional covariance of the columns of one treatment or instrument.
#[derive(Clone, Debug)]
pub struct OverlapModel {
    /// For arms, it predicts the probability of each but the baseline. Otherwise it predicts the
    /// upper triangle of the covariance matrix, row by row.
    pub forest: Arc<Forest>,
    /// Whether the variable is discrete.
    pub has_arms: bool,
    /// The overall covariance matrix, flattened.
    pub covariance: Vec<f64>,
    /// For each column, whether its effect is unidentified in every row.
    pub is_unidentified: Vec<bool>,
    /// A row has no overlap below this fraction of the overall partial variance.
    pub min_variance_ratio: f64,
}

impl OverlapModel {
    /// The `min_variance_ratio` of new models.
    pub const DEFAULT_MIN_VARIANCE_RATIO: f64 = 0.02;

    pub(super) fn validate(&self) -> Result<()> {
        let column_count = self.is_unidentified.len();
        let pair_count = column_count * (column_count + 1) / 2;
        ensure!(
            self.covariance.len() == column_count * column_count
                && self.forest.output_count()
                    == if self.has_arms { column_count } else { pair_count },
            "an overlap model must describe {column_count} treatments"
        );
        Ok(())
    }

    fn find_unidentified(&self, table: &Table, context: &ExecutionContext) -> Result<Array2<bool>> {
        let count = self.is_unidentified.len();
        let predictions = self.forest.predict(table, context)?;
        let overall =
            self.compute_precisions(DMatrix::from_row_slice(count, count, &self.covariance));
        let mut flags = Array2::default((table.row_count(), count));
        for (prediction, mut flags) in predictions.rows().into_iter().zip(flags.rows_mut()) {
            context.check_cancelled()?;
            let local = if self.has_arms {
                self.compute_arm_precisions(prediction)
            } else {
                self.compute_precisions(self.build_covariance(prediction))
            };
            for (column, flag) in flags.iter_mut().enumerate() {
                *flag = self.is_unidentified[column]
                    || self.min_variance_ratio * local[column] > overall[column];
            }
        }
        Ok(flags)
    }

    fn build_covariance(&self, prediction: ArrayView1<f64>) -> DMatrix<f64> {
        let count = self.is_unidentified.len();
        DMatrix::from_fn(count, count, |i, j| {
            let (row, column) = (i.min(j), i.max(j));
            prediction[row * count - row * (row + 1) / 2 + column]
        })
    }

    /// Returns the term that is added to a column's variance, to keep a constant column finite.
    fn compute_ridge(&self, column: usize) -> f64 {
        1e-6 * (self.covariance[column * self.is_unidentified.len() + column] + 1e-12)
    }

    /// Returns the diagonal of the inverse of `covariance` plus the ridge.
    fn compute_precisions(&self, mut covariance: DMatrix<f64>) -> DVector<f64> {
        for i in 0..covariance.nrows() {
            covariance[(i, i)] += self.compute_ridge(i);
        }
        if !covariance.try_inverse_mut() {
            covariance.fill(f64::INFINITY);
        }
        covariance.diagonal()
    }

    /// Like [`Self::compute_precisions`], for arms with probabilities `p`. Their covariance is
    /// diag(p) − pp′, which the Sherman-Morrison formula inverts in linear time.
    fn compute_arm_precisions(&self, p: ArrayView1<f64>) -> DVector<f64> {
        let inverse_diagonal =
            DVector::from_fn(p.len(), |i, _| 1.0 / (p[i] + self.compute_ridge(i)));
        let explained: f64 =
            p.iter().zip(&inverse_diagonal).map(|(p, inverse)| p * p * inverse).sum();
        let denominator = (1.0 - explained).max(f64::MIN_POSITIVE);
        inverse_diagonal.map_with_location(|i, _, inverse| {
            inverse + (p[i] * inverse) * (p[i] * inverse) / denominator
        })
    }
}

/// Returns whether each row's effect of each treatment is unidentified.
///
/// `models` has the treatment's model, and then those of any conditions that every treatment needs,
/// such as variation in every instrument.
pub fn find_unidentified_effects(
    models: &[OverlapModel],
    table: &Table,
    context: &ExecutionContext,
) -> Result<Array2<bool>> {
    ensure!(!models.is_empty(), "the treatment needs an overlap model");
    models.iter().try_for_each(OverlapModel::validate)?;
    let mut flags = models[0].find_unidentified(table, context)?;
    for instrument in &models[1..] {
        let instrument_flags = instrument.find_unidentified(table, context)?;
        flags |= &instrument_flags
            .fold_axis(Axis(1), false, |any, flag| any | flag)
            .insert_axis(Axis(1));
    }
    Ok(flags)
}
