//! Views of the tables that Python passes in. `weald._data.core_inputs` defines their fields.

use numpy::{PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use weald::{Block, SparseRows, Table};

use crate::error::convert_error;

/// Reads parameters from plain Python values.
pub fn read_params<T: DeserializeOwned>(value: &Bound<PyAny>) -> PyResult<T> {
    pythonize::depythonize(value).map_err(|error| PyValueError::new_err(error.to_string()))
}

enum FloatMatrix<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
}

/// A derived implementation would create an exception for each type that does not match.
impl<'py> FromPyObject<'_, 'py> for FloatMatrix<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(match value.cast::<PyArray2<f64>>() {
            Ok(array) => Self::F64(array.try_readonly()?),
            Err(_) => Self::F32(value.extract()?),
        })
    }
}

/// `indptr`, `indices`, `data` and the number of columns.
type CsrParts<'py> =
    (PyReadonlyArray1<'py, usize>, PyReadonlyArray1<'py, u32>, PyReadonlyArray1<'py, f64>, usize);

#[derive(FromPyObject)]
pub struct Features<'py> {
    blocks: Vec<FloatMatrix<'py>>,
    sparse: Option<CsrParts<'py>>,
}

impl Features<'_> {
    pub fn to_table(&self) -> PyResult<Table<'_>> {
        if let Some((starts, columns, values, column_count)) = &self.sparse {
            let rows = SparseRows::new(
                starts.as_slice()?,
                columns.as_slice()?,
                values.as_slice()?,
                *column_count,
            );
            return rows.map(Table::from).map_err(convert_error);
        }
        let blocks = self.blocks.iter().map(|block| match block {
            FloatMatrix::F64(array) => Block::F64(array.as_array()),
            FloatMatrix::F32(array) => Block::F32(array.as_array()),
        });
        Table::from_blocks(blocks).map_err(convert_error)
    }
}

#[derive(FromPyObject)]
pub struct Query<'py> {
    pub features: Features<'py>,
    out_of_bag: bool,
    grid: Option<(Vec<usize>, PyReadonlyArray2<'py, f64>)>,
    has_changes: bool,
}

impl Query<'_> {
    /// `table` must be that of `self.features`.
    pub fn to_query<'a>(&'a self, table: &'a Table<'a>) -> PyResult<weald::Query<'a>> {
        match &self.grid {
            Some((features, points)) => {
                weald::Query::on_grid(table, features, points.as_array()).map_err(convert_error)
            }
            None if self.out_of_bag && self.has_changes => {
                Ok(weald::Query::out_of_bag_with_changes(table))
            }
            None if self.out_of_bag => Ok(weald::Query::out_of_bag(table)),
            None => Ok(table.into()),
        }
    }
}
