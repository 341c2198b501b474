//! The ridge regression around one query point.
//!
//! Let S be the covariance of the terms under the forest weights, c their covariance with the
//! outcome, and d the point minus their mean. The slopes are β = (S + P)⁻¹ c, and the prediction is
//! the mean outcome plus β′d. The diagonal matrix P is the penalty times each term's mean squared
//! distance from the point, so no result depends on a term's units.

use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

use super::design::{FIRST_TERM, OUTCOME};

/// This fraction of each second moment exceeds the rounding error of S, and keeps S + P definite.
const JITTER: f64 = 1e-11;

pub(super) struct LocalRegression {
    /// The mean of each column of the design matrix.
    means: Vec<f64>,
    covariance: DMatrix<f64>,
    outcome_covariance: DVector<f64>,
    offsets: DVector<f64>,
}

impl LocalRegression {
    /// A term of `point` that is NaN takes its local mean.
    pub fn new(gram: &[f64], stride: usize, point: &[f64]) -> Self {
        let get_moment = |i: usize, j: usize| gram[i.max(j) * stride + i.min(j)] / gram[0];
        let means: Vec<_> = (0..FIRST_TERM + point.len()).map(|i| get_moment(i, 0)).collect();
        let get_covariance = |i: usize, j: usize| get_moment(i, j) - means[i] * means[j];
        let get_offset =
            |i: usize, _| if point[i].is_nan() { 0.0 } else { point[i] - means[FIRST_TERM + i] };
        let len = point.len();
        Self {
            covariance: DMatrix::from_fn(len, len, |i, j| {
                get_covariance(FIRST_TERM + i, FIRST_TERM + j)
            }),
            outcome_covariance: DVector::from_fn(len, |i, _| {
                get_covariance(FIRST_TERM + i, OUTCOME)
            }),
            offsets: DVector::from_fn(len, get_offset),
            means,
        }
    }

    /// Returns `None` if no tree predicts the point.
    fn factorize(&self, penalty: f64) -> Option<Cholesky<f64, Dyn>> {
        let mut matrix = self.covariance.clone();
        for (i, (offset, mean)) in self.offsets.iter().zip(&self.means[FIRST_TERM..]).enumerate() {
            let variance = matrix[(i, i)].abs();
            matrix[(i, i)] = variance
                + penalty * (variance + offset * offset)
                + JITTER * (variance + mean * mean + offset * offset)
                + f64::MIN_POSITIVE;
        }
        matrix.cholesky()
    }

    pub fn predict(&self, penalty: f64) -> f64 {
        self.factorize(penalty).map_or(f64::NAN, |factors| {
            self.means[OUTCOME] + factors.solve(&self.outcome_covariance).dot(&self.offsets)
        })
    }

    /// Returns two linear functions of a row of the design matrix: its leverage on the prediction,
    /// and its residual. Their product is its influence.
    pub fn compute_influence_factors(&self, penalty: f64) -> Option<[Vec<f64>; 2]> {
        let factors = self.factorize(penalty)?;
        let create = |constant: f64, outcome: f64, slopes: DVector<f64>| {
            let mut function = [&[0.0, outcome], slopes.as_slice()].concat();
            function[0] = constant - compute_dot_product(&function, &self.means);
            function
        };
        Some([
            create(1.0, 0.0, factors.solve(&self.offsets)),
            create(0.0, 1.0, -factors.solve(&self.outcome_covariance)),
        ])
    }
}

pub(super) fn compute_dot_product(first: &[f64], second: &[f64]) -> f64 {
    first.iter().zip(second).map(|(a, b)| a * b).sum()
}

/// Returns the weighted sum of the influences of the rows whose Gram matrix is `gram`.
pub(super) fn sum_influences(
    [leverage, residual]: &[Vec<f64>; 2],
    gram: &[f64],
    stride: usize,
) -> f64 {
    let sum_row = |(i, row): (usize, &[f64])| {
        leverage[i] * compute_dot_product(&row[..=i], residual)
            + residual[i] * compute_dot_product(&row[..i], leverage)
    };
    gram.chunks_exact(stride).take(leverage.len()).enumerate().map(sum_row).sum()
}
