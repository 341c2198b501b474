//! Checks and transformations of training data that need no model.

use ndarray::{Array2, ShapeBuilder, aview1};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use weald::tasks::classification;

use crate::error::convert_error;
use crate::input::Features;
use crate::output::{Matrix, Numpy, Vector};
use crate::runtime::Runtime;

#[pyfunction]
pub fn check_weights(weights: PyReadonlyArray1<f64>) -> PyResult<()> {
    weald::Dataset::check_weights(weights.as_array()).map_err(convert_error)
}

#[pyfunction]
pub fn balance_class_weights(
    labels: PyReadonlyArray1<u32>,
    class_count: usize,
    weights: PyReadonlyArray1<f64>,
) -> PyResult<Vector> {
    let weights =
        classification::balance_class_weights(labels.as_array(), class_count, weights.as_array());
    Ok(Numpy(weights.map_err(convert_error)?.into()))
}

#[pyfunction]
pub fn check_memory(purpose: &str, sizes: Vec<usize>) -> PyResult<()> {
    weald::check_memory(purpose, &sizes).map_err(convert_error)
}

#[pyfunction]
pub fn find_duplicate_rows(
    features: Features,
    targets: PyReadonlyArray2<f64>,
    weights: Option<PyReadonlyArray1<f64>>,
    runtime: Runtime,
) -> PyResult<Option<Vector<u32>>> {
    let (table, targets) = (features.to_table()?, targets.as_array());
    let weights = weights.as_ref().map(PyReadonlyArray1::as_array);
    let labels = runtime.run(table.row_count(), |context| {
        weald::find_duplicate_rows(&table, targets, weights, context)
    })?;
    Ok(labels.map(|labels| Numpy(labels.into())))
}

#[pyfunction]
pub fn find_outlier_bounds(values: PyReadonlyArray1<f64>) -> PyResult<Option<(f64, f64)>> {
    check_memory("the search for outliers", vec![values.len()?, size_of::<f64>()])?;
    Ok(weald::find_outlier_bounds(values.as_slice()?))
}

/// Returns the centred and scaled columns, and the divisor of each.
#[pyfunction]
pub fn standardize_columns(
    values: PyReadonlyArray2<f64>,
    weights: PyReadonlyArray1<f64>,
) -> PyResult<(Matrix, Vector)> {
    let (values, weights) = (values.as_array(), weights.as_array().to_vec());
    check_memory("the standardized columns", vec![values.len(), size_of::<f64>()])?;
    let mut standardized = Array2::zeros(values.dim().f());
    let columns = values.columns().into_iter().zip(standardized.columns_mut());
    let scales = columns.map(|(column, mut out)| {
        let (values, scale) = weald::standardise_column(column, &weights, true);
        out.assign(&aview1(&values));
        scale
    });
    let scales = Numpy(scales.collect());
    Ok((Numpy(standardized), scales))
}
