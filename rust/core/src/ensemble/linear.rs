//! A linear spline model, for the smooth trends that trees approximate only in steps.

use ndarray::{Array1, Array2, ArrayView1};

use crate::data::Table;
use crate::predict::Query;
use crate::util::{Result, check_memory, ensure};

/// The two basis functions of one feature: a line, and its absolute value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SplineBasis {
    /// The index of the feature.
    pub column: usize,
    /// The lower clipping bound, the median and the upper clipping bound.
    pub knots: [f64; 3],
}

impl SplineBasis {
    /// Returns the clipped distance from the median, as a fraction of the range. NaN gives 0.
    fn evaluate(&self, value: f64) -> f64 {
        // Halving keeps the difference of two huge values finite.
        let [lower, median, upper] = self.knots.map(|knot| knot / 2.0);
        let clipped = (value / 2.0).max(lower).min(upper);
        if value.is_nan() { 0.0 } else { (clipped - median) / (upper - lower) }
    }

    /// Returns the design matrix for fitting, transposed: two rows for each of `bases`.
    pub fn build_design(bases: &[Self], table: &Table) -> Result<Array2<f64>> {
        check_columns(bases, table)?;
        check_memory("the linear terms", &[2 * bases.len(), table.row_count(), size_of::<f64>()])?;
        let mut design = Array2::zeros((2 * bases.len(), table.row_count()));
        for (index, basis) in bases.iter().enumerate() {
            let line = basis.evaluate_query(table.into());
            design.row_mut(2 * index + 1).assign(&line.abs());
            design.row_mut(2 * index).assign(&line);
        }
        Ok(design)
    }

    /// Returns the line's value for each result of `query`.
    fn evaluate_query(&self, query: Query) -> Array1<f64> {
        let (column, point_count) = (query.table().column(self.column), query.point_count());
        let grid_values: Option<ArrayView1<f64>> = query.get_grid_values(self.column);
        Array1::from_shape_fn(query.result_count(), |result| {
            self.evaluate(match grid_values {
                Some(values) => values[result % point_count],
                None => column.value(result / point_count),
            })
        })
    }
}

fn check_columns(bases: &[SplineBasis], table: &Table) -> Result<()> {
    let count = table.column_count();
    ensure!(bases.iter().all(|basis| basis.column < count), "X has only {count} features");
    Ok(())
}

/// The product of the lines of two bases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interaction {
    /// Indices into the model's bases.
    pub bases: [usize; 2],
    /// The product's coefficient.
    pub slope: f64,
}

/// An intercept, plus a line with one knot in each feature, plus some pairwise interactions.
#[derive(Clone, Debug, PartialEq)]
pub struct LinearSplineModel {
    pub(crate) bases: Vec<SplineBasis>,
    /// For each basis, the coefficients of the line and of its absolute value.
    pub(crate) slopes: Vec<[f64; 2]>,
    pub(crate) interactions: Vec<Interaction>,
    pub(crate) intercept: f64,
}

impl LinearSplineModel {
    /// `slopes` has the coefficients of each basis's line and of its absolute value.
    pub fn new(
        bases: Vec<SplineBasis>,
        slopes: Vec<[f64; 2]>,
        interactions: Vec<Interaction>,
        intercept: f64,
    ) -> Result<Self> {
        ensure!(slopes.len() == bases.len(), "a linear model needs two slopes for each basis");
        ensure!(
            interactions.iter().flat_map(|term| term.bases).all(|index| index < bases.len()),
            "an interaction refers to a basis that the linear model lacks"
        );
        Ok(Self { bases, slopes, interactions, intercept })
    }

    /// Returns a matrix of one column.
    pub fn predict(&self, query: Query) -> Result<Array2<f64>> {
        ensure!(!query.is_out_of_bag(), "a linear model has no out-of-bag predictions");
        check_columns(&self.bases, query.table())?;
        check_memory("the linear terms", &[query.result_count(), 3 * size_of::<f64>()])?;
        let mut sums = Array1::from_elem(query.result_count(), self.intercept);
        for (basis, &[slope, absolute_slope]) in self.bases.iter().zip(&self.slopes) {
            if slope != 0.0 || absolute_slope != 0.0 {
                sums.zip_mut_with(&basis.evaluate_query(query), |sum, line| {
                    *sum += slope * line + absolute_slope * line.abs();
                });
            }
        }
        for Interaction { bases, slope } in &self.interactions {
            let [first, second] = bases.map(|index| self.bases[index].evaluate_query(query));
            sums += &(first * *slope * second);
        }
        Ok(sums.insert_axis(ndarray::Axis(1)))
    }
}
