//! Conversions of results to Python objects.

use std::convert::Infallible;

use ndarray::{Array, Dimension, Ix1, Ix2};
use numpy::{Element, IntoPyArray, PyArray};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use weald::check_memory;
use weald::explain::SparseMatrix;

use crate::error::convert_error;

/// An array that becomes a numpy array without a copy.
pub struct Numpy<T, D>(pub Array<T, D>);

pub type Vector<T = f64> = Numpy<T, Ix1>;
pub type Matrix = Numpy<f64, Ix2>;

impl<'py, T: Element, D: Dimension> IntoPyObject<'py> for Numpy<T, D> {
    type Target = PyArray<T, D>;
    type Output = Bound<'py, Self::Target>;
    type Error = Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Infallible> {
        Ok(self.0.into_pyarray(py))
    }
}

/// A sparse matrix's `data`, `indices` and `indptr`.
pub type Csr = (Vector, Vector<u32>, Vector<usize>);

pub fn convert_to_csr(matrix: SparseMatrix) -> Csr {
    (Numpy(matrix.values.into()), Numpy(matrix.columns.into()), Numpy(matrix.starts.into()))
}

/// Bytes whose conversion raises `MemoryError`, instead of panicking, if allocation fails.
pub struct Bytes(pub Vec<u8>);

impl<'py> IntoPyObject<'py> for Bytes {
    type Target = PyBytes;
    type Output = Bound<'py, PyBytes>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        check_memory("a copy of the model's bytes", &[self.0.len()]).map_err(convert_error)?;
        PyBytes::new_with(py, self.0.len(), |buffer| {
            buffer.copy_from_slice(&self.0);
            Ok(())
        })
    }
}
