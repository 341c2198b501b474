//! The equations of every training row, validated and standardised.

use ndarray::{Array2, ArrayView2, ArrayView3, Axis};

use super::definition::{Equations, MomentScore};
use super::solve::EquationShape;
use crate::data::{Dataset, Outcomes};
use crate::util::{Result, check_memory, ensure, floor_power_of_two, standardise_column};

/// The maximum number of parameters, and of outcomes. Every leaf stores a matrix of these
/// dimensions.
pub(crate) const MAX_EQUATION_SIZE: usize = 256;

/// A row-major matrix with the equations of each training row.
pub(crate) struct EquationSystem {
    pub shape: EquationShape,
    /// Whether a row stores z, t and y, whose moments are z[t′ | y′], instead of the moments
    /// themselves.
    is_factored: bool,
    values: Vec<f64>,
    stride: usize,
    /// The factor that converts each output back to the scale of the caller's data.
    pub output_scales: Vec<f64>,
    /// The factor on each relevant parameter in the `het` score.
    pub score_scales: Vec<f64>,
    /// The weight of each equation in the `mse` score.
    pub equation_weights: Vec<f64>,
}

/// Validates the columns, and returns them with their divisors, as [`standardise_column`] does.
fn standardise_columns(
    name: &str,
    values: ArrayView2<f64>,
    data: &Dataset,
    should_centre: bool,
) -> Result<(Vec<Vec<f64>>, Vec<f64>)> {
    let weights: Vec<f64> = (0..data.table.row_count()).map(|row| data.weight(row)).collect();
    let standardise = |column: ndarray::ArrayView1<f64>| {
        Outcomes::validate(name, column.insert_axis(Axis(1)), data)?;
        Ok(standardise_column(column, &weights, should_centre))
    };
    values.columns().into_iter().map(standardise).collect()
}

/// Returns powers of two for the rows and for the columns of `magnitudes` that bring its row and
/// column sums close to 1 (Sinkhorn-Knopp scaling).
fn equilibrate(magnitudes: &Array2<f64>) -> [Vec<f64>; 2] {
    const ITERATIONS: usize = 30;
    let mut scales = [0, 1].map(|_| vec![1.0; magnitudes.nrows()]);
    for axis in (0..2 * ITERATIONS).map(|step| step % 2) {
        let compute_scale = |lane: ndarray::ArrayView1<f64>| {
            let sum: f64 = lane
                .iter()
                .zip(&scales[1 - axis])
                .map(|(magnitude, scale)| magnitude * scale)
                .sum();
            if sum > 0.0 { 1.0 / sum } else { 1.0 }
        };
        scales[axis] = magnitudes.axis_iter(Axis(axis)).map(compute_scale).collect();
    }
    scales.map(|scales| scales.into_iter().map(floor_power_of_two).collect())
}

impl EquationSystem {
    pub fn new(equations: &Equations, score: MomentScore, data: &Dataset) -> Result<Self> {
        match *equations {
            Equations::Effects { y, treatments, instruments, intercept } => {
                // An intercept absorbs any shift, except in the `mse` score with instruments.
                let should_centre =
                    intercept && (score == MomentScore::Het || instruments.is_none());
                let instruments = instruments.unwrap_or(treatments);
                Self::from_effects([y, treatments, instruments], intercept, should_centre, data)
            }
            Equations::Explicit { alpha, jacobian, n_relevant } => {
                Self::from_explicit(alpha, jacobian, n_relevant, data)
            }
        }
    }

    fn from_effects(
        [y, t, z]: [ArrayView2<f64>; 3],
        has_intercept: bool,
        should_centre: bool,
        data: &Dataset,
    ) -> Result<Self> {
        let (relevant_count, outcome_count, instrument_count) = (t.ncols(), y.ncols(), z.ncols());
        ensure!(
            instrument_count == relevant_count,
            "the effects must be exactly identified, with one instrument for each treatment, but \
             there are {instrument_count} instruments for {relevant_count} treatments"
        );
        ensure!(
            (1..MAX_EQUATION_SIZE).contains(&relevant_count)
                && (1..=MAX_EQUATION_SIZE).contains(&outcome_count),
            "there must be 1 to {} treatments and 1 to {MAX_EQUATION_SIZE} outcomes, not \
             {relevant_count} and {outcome_count}",
            MAX_EQUATION_SIZE - 1
        );
        let (y, y_scales) = standardise_columns("y", y, data, should_centre)?;
        let (t, t_scales) = standardise_columns("treatment", t, data, should_centre)?;
        let (z, z_scales) = standardise_columns("instrument", z, data, should_centre)?;
        let parameter_count = relevant_count + usize::from(has_intercept);
        let (stride, intercept_entry) =
            (2 * parameter_count + outcome_count, has_intercept.then_some(1.0));
        let mut values = Vec::with_capacity(data.table.row_count() * stride);
        for row in 0..data.table.row_count() {
            let [z, t, y] = [&z, &t, &y].map(|columns| columns.iter().map(|column| column[row]));
            values.extend(z.chain(intercept_entry).chain(t).chain(intercept_entry).chain(y));
        }
        Ok(Self {
            shape: EquationShape { parameter_count, relevant_count, outcome_count, has_intercept },
            is_factored: true,
            values,
            stride,
            output_scales: y_scales
                .iter()
                .flat_map(|y| t_scales.iter().map(move |t| y / t))
                .collect(),
            score_scales: vec![1.0; relevant_count],
            equation_weights: z_scales
                .iter()
                .zip(&t_scales)
                .map(|(z, t)| z / t)
                .chain(intercept_entry)
                .collect(),
        })
    }

    fn from_explicit(
        alpha: ArrayView2<f64>,
        jacobian: ArrayView3<f64>,
        relevant_count: usize,
        data: &Dataset,
    ) -> Result<Self> {
        let (row_count, d) = alpha.dim();
        let alpha = Outcomes::new("alpha", alpha, data)?;
        ensure!(
            d <= MAX_EQUATION_SIZE,
            "alpha has {d} columns, but the maximum is {MAX_EQUATION_SIZE}"
        );
        ensure!(
            jacobian.dim() == (row_count, d, d),
            "jacobian must have the shape {:?}, not {:?}",
            (row_count, d, d),
            jacobian.dim()
        );
        ensure!(
            jacobian.iter().all(|value| value.is_finite()),
            "jacobian contains NaN or infinity"
        );
        ensure!(
            (1..=d).contains(&relevant_count),
            "n_relevant must be 1 to {d}, not {relevant_count}"
        );
        let total_weight: f64 = (0..row_count).map(|row| data.weight(row)).sum();
        let mut magnitudes = Array2::zeros((d, d));
        for (row, jacobian) in jacobian.outer_iter().enumerate() {
            magnitudes.zip_mut_with(&jacobian, |magnitude, value| {
                *magnitude += data.weight(row) / total_weight * value.abs()
            });
        }
        let [row_scales, column_scales] = equilibrate(&magnitudes);
        let alpha_scale = floor_power_of_two(
            (alpha.outputs().zip(&row_scales))
                .flat_map(|(alpha, scale)| alpha.iter().map(move |a| a.abs() * scale))
                .fold(0.0, f64::max),
        );
        check_memory("the rows' equations", &[row_count, d, d + 1, 8])?;
        let mut values = Vec::with_capacity(row_count * d * (d + 1));
        for (row, jacobian) in jacobian.outer_iter().enumerate() {
            let entries = jacobian.reversed_axes();
            values.extend(
                entries
                    .indexed_iter()
                    .map(|((j, i), value)| value * row_scales[i] * column_scales[j]),
            );
            values.extend(
                alpha.outputs().zip(&row_scales).map(|(a, scale)| a[row] * scale / alpha_scale),
            );
        }
        // Split scores use the scale of the caller's data, up to a common factor.
        let normalise = |values: Vec<f64>| {
            let max_value = values.iter().copied().fold(0.0, f64::max);
            values.iter().map(|value| value / max_value).collect()
        };
        Ok(Self {
            shape: EquationShape {
                parameter_count: d,
                relevant_count,
                outcome_count: 1,
                has_intercept: false,
            },
            is_factored: false,
            values,
            stride: d * (d + 1),
            output_scales: column_scales[..relevant_count]
                .iter()
                .map(|c| c * alpha_scale * alpha.scale)
                .collect(),
            score_scales: normalise(column_scales[..relevant_count].to_vec()),
            equation_weights: normalise(
                column_scales.iter().zip(&row_scales).map(|(c, r)| c / r).collect(),
            ),
        })
    }

    pub fn row_count(&self) -> usize {
        self.values.len() / self.stride
    }

    /// The number of instruments at the start of each stored row.
    pub fn instrument_count(&self) -> usize {
        if self.is_factored { self.shape.relevant_count } else { 0 }
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &[f64] {
        &self.values[row as usize * self.stride..][..self.stride]
    }

    /// Adds `weight` times a row's moments to `sums`. A shorter `sums` receives only the leading
    /// ones. `shape` must equal `self.shape`. If it is a constant, the loops are unrolled.
    #[inline(always)]
    pub fn add_moments(&self, shape: EquationShape, row: u32, weight: f64, sums: &mut [f64]) {
        let (row, d) = (self.row(row), shape.parameter_count);
        // Only factored equations have an intercept.
        if shape.has_intercept || self.is_factored {
            let (instruments, values) = row[..2 * d + shape.outcome_count].split_at(d);
            for (sums, value) in sums.chunks_exact_mut(d).zip(values) {
                sums.iter_mut().zip(instruments).for_each(|(sum, z)| *sum += weight * z * value);
            }
        } else {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
        }
    }

    /// Returns the weighted mean of the moments of `rows`, and their total weight.
    pub fn compute_mean_moments(&self, rows: &[u32], weights: &[f64]) -> (Vec<f64>, f64) {
        let total_weight: f64 = rows.iter().map(|&row| weights[row as usize]).sum();
        let (mut means, inverse_weight) =
            (vec![0.0; self.shape.moment_count()], 1.0 / total_weight);
        rows.iter().for_each(|&row| {
            self.add_moments(self.shape, row, weights[row as usize] * inverse_weight, &mut means)
        });
        (means, total_weight)
    }

    /// Returns each instrument's weighted mean over `rows`, whose weights sum to `total_weight`.
    pub fn compute_instrument_means(
        &self,
        rows: &[u32],
        weights: &[f64],
        total_weight: f64,
    ) -> Vec<f64> {
        let sum_instrument = |instrument| {
            rows.iter().map(|&r| weights[r as usize] * self.row(r)[instrument]).sum::<f64>()
        };
        (0..self.instrument_count())
            .map(|instrument| sum_instrument(instrument) / total_weight)
            .collect()
    }

    /// Writes a row's A − Jθ.
    #[inline(always)]
    pub fn write_residuals(&self, row: u32, theta: &[f64], out: &mut [f64]) {
        let (row, d) = (self.row(row), self.shape.parameter_count);
        if self.is_factored {
            let (t, y) = row[d..].split_at(d);
            for ((out, theta), y) in out.chunks_exact_mut(d).zip(theta.chunks_exact(d)).zip(y) {
                let residual = y - t.iter().zip(theta).map(|(t, theta)| t * theta).sum::<f64>();
                out.iter_mut().zip(row).for_each(|(out, z)| *out = z * residual);
            }
        } else {
            out.copy_from_slice(&row[d * d..]);
            for (column, theta) in row.chunks_exact(d).zip(theta) {
                out.iter_mut().zip(column).for_each(|(out, entry)| *out -= entry * theta);
            }
        }
    }
}
