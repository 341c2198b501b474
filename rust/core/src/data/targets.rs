//! Validated targets, stored by column for training.

use ndarray::{ArrayView1, ArrayView2, Axis};

use super::dataset::Dataset;
use super::rows::select_rows;
use crate::util::{Result, ensure, floor_power_of_two};

/// The maximum absolute value of an outcome, which keeps sums over trees from overflowing.
pub const MAX_OUTCOME: f64 = 1e300;

/// The maximum number of classes, summed over all outputs.
pub const MAX_CLASSES: usize = 100_000;

/// Finite numeric outcomes, with a column for each output. They are stored divided by `scale`.
#[derive(Clone, Debug)]
pub(crate) struct Outcomes {
    columns: Vec<Vec<f64>>,
    /// A power of two, so that dividing by it is exact. It keeps squares from overflowing or
    /// underflowing.
    pub scale: f64,
}

impl Outcomes {
    /// Validates and scales `y`. Error messages refer to it as `name`.
    pub fn new(name: &str, y: ArrayView2<f64>, data: &Dataset) -> Result<Self> {
        let scale = floor_power_of_two(Self::validate(name, y, data)?);
        let scale_column = |y| iter_used_values(y, data).map(|value| value / scale).collect();
        Ok(Self { columns: y.columns().into_iter().map(scale_column).collect(), scale })
    }

    /// Fails unless `y` has valid outcomes for the rows of `data`. Returns their largest magnitude.
    pub fn validate(name: &str, y: ArrayView2<f64>, data: &Dataset) -> Result<f64> {
        data.check_row_count(name, y.nrows())?;
        ensure!(!y.is_empty(), "{name} is empty");
        ensure!(y.iter().all(|value| value.is_finite()), "{name} contains NaN or infinity");
        let values = y.columns().into_iter().flat_map(|y| iter_used_values(y, data));
        let max_magnitude = values.map(f64::abs).fold(f64::MIN_POSITIVE, f64::max);
        ensure!(max_magnitude <= MAX_OUTCOME, "{name} has values beyond ±{MAX_OUTCOME:e}");
        Ok(max_magnitude)
    }

    /// Creates outcomes of zero, for boosting, whose targets change from tree to tree.
    pub fn zeros(row_count: usize, output_count: usize) -> Self {
        Self { columns: vec![vec![0.0; row_count]; output_count], scale: 1.0 }
    }

    pub fn select_rows(&self, rows: &[u32]) -> Self {
        let columns = self.outputs().map(|y| select_rows(y, rows)).collect();
        Self { columns, scale: self.scale }
    }

    #[inline(always)]
    pub fn set_row(&mut self, row: usize, values: impl Iterator<Item = f64>) {
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column[row] = value);
    }

    #[inline(always)]
    pub fn output_count(&self) -> usize {
        self.columns.len()
    }

    #[inline(always)]
    pub fn output(&self, index: usize) -> &[f64] {
        &self.columns[index]
    }

    /// Each output's values, divided by `scale`.
    #[inline(always)]
    pub fn outputs(&self) -> impl Iterator<Item = &[f64]> {
        self.columns.iter().map(Vec::as_slice)
    }
}

/// Iterates over `y`, with 0 for each row of zero weight, which must not affect the scale.
fn iter_used_values(y: ArrayView1<f64>, data: &Dataset) -> impl Iterator<Item = f64> {
    (0..y.len()).map(move |row| if data.weight(row) > 0.0 { y[row] } else { 0.0 })
}

/// Class labels, with a column for each output. Classes are numbered consecutively across outputs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClassLabels {
    pub columns: Vec<Vec<u32>>,
    /// Output `j` has the classes `class_offsets[j]..class_offsets[j + 1]`.
    pub class_offsets: Vec<usize>,
}

impl ClassLabels {
    /// Validates `labels`, whose column `j` has the classes `0..class_counts[j]`.
    pub fn new(labels: ArrayView2<u32>, class_counts: &[usize]) -> Result<Self> {
        ensure!(!labels.is_empty(), "y is empty");
        ensure!(
            class_counts.len() == labels.ncols(),
            "y has {} columns, but there are {} class counts",
            labels.ncols(),
            class_counts.len()
        );
        let (mut columns, mut offset) = (vec![], 0);
        let mut class_offsets = vec![0];
        for (column, &count) in labels.axis_iter(Axis(1)).zip(class_counts) {
            ensure!(count <= MAX_CLASSES - offset, "y has more than {MAX_CLASSES} classes");
            ensure!(
                column.iter().all(|&label| (label as usize) < count),
                "the labels in y must be below {count}"
            );
            columns.push(column.iter().map(|&class| offset as u32 + class).collect());
            offset += count;
            class_offsets.push(offset);
        }
        Ok(Self { columns, class_offsets })
    }

    /// Creates one output with no rows, for a criterion that labels the rows of each node itself.
    pub fn without_rows(class_count: usize) -> Self {
        Self { columns: vec![vec![]], class_offsets: vec![0, class_count] }
    }

    pub fn select_rows(&self, rows: &[u32]) -> Self {
        let columns = self.outputs().map(|classes| select_rows(classes, rows)).collect();
        Self { columns, class_offsets: self.class_offsets.clone() }
    }

    /// Rescales `weights` so that the classes of each output have equal total weight.
    pub fn balance_weights(&self, weights: &mut [f64]) {
        let original_weights = weights.to_vec();
        for classes in self.outputs() {
            let mut class_weights = vec![0.0; self.class_count()];
            classes
                .iter()
                .zip(&original_weights)
                .for_each(|(&class, weight)| class_weights[class as usize] += weight);
            let present_class_count = class_weights.iter().filter(|&&total| total > 0.0).count();
            let mean_class_weight = class_weights.iter().sum::<f64>() / present_class_count as f64;
            for (weight, &class) in weights.iter_mut().zip(classes).filter(|(w, _)| **w > 0.0) {
                *weight = (*weight / class_weights[class as usize] * mean_class_weight)
                    .max(f64::MIN_POSITIVE);
            }
        }
    }

    pub fn row_count(&self) -> usize {
        self.columns[0].len()
    }

    #[inline(always)]
    pub fn output_count(&self) -> usize {
        self.columns.len()
    }

    /// The number of classes over all outputs.
    pub fn class_count(&self) -> usize {
        self.class_offsets[self.columns.len()]
    }

    #[inline(always)]
    pub fn output(&self, index: usize) -> &[u32] {
        &self.columns[index]
    }

    #[inline(always)]
    pub fn outputs(&self) -> impl Iterator<Item = &[u32]> {
        self.columns.iter().map(Vec::as_slice)
    }
}
