//! Column encodings and schemas.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ndarray::{Array1, Array2};
use numpy::PyReadonlyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyString, PyTuple, PyType};
use weald::{Category, ColumnKind, Value};

use crate::data::check_memory;
use crate::error::convert_error;
use crate::output::{Matrix, Numpy, Vector};

const KIND_NAMES: [(ColumnKind, &str); 5] = [
    (ColumnKind::Numbers, "numbers"),
    (ColumnKind::Text, "text"),
    (ColumnKind::Times, "dates"),
    (ColumnKind::ZonedTimes, "dates with a time zone"),
    (ColumnKind::Durations, "durations"),
];

/// Returns a string's UTF-8, in which any lone surrogate is encoded like another code point.
fn encode_text<'a>(text: &'a Bound<PyString>) -> PyResult<Cow<'a, [u8]>> {
    text.to_str().map(|text| text.as_bytes().into()).or_else(|_| {
        Ok(text.call_method1("encode", ("utf-8", "surrogatepass"))?.extract::<Vec<u8>>()?.into())
    })
}

fn read_category(value: &Bound<PyAny>) -> PyResult<Category> {
    Ok(if let Ok(text) = value.cast::<PyString>() {
        Category::Text(encode_text(text)?.into())
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Category::Bool(flag.is_true())
    } else {
        value.extract().map(Category::Integer).or_else(|_| value.extract().map(Category::Float))?
    })
}

fn convert_category<'py>(py: Python<'py>, category: &Category) -> PyResult<Bound<'py, PyAny>> {
    match category {
        Category::Bool(value) => value.into_bound_py_any(py),
        Category::Integer(value) => value.into_bound_py_any(py),
        Category::Float(value) => value.into_bound_py_any(py),
        Category::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) => text.into_bound_py_any(py),
            Err(_) => PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogatepass")),
        },
    }
}

#[derive(FromPyObject)]
enum Numbers<'py> {
    Floats(PyReadonlyArray1<'py, f64>),
    Signed(PyReadonlyArray1<'py, i64>),
    Unsigned(PyReadonlyArray1<'py, u64>),
}

#[pyclass(frozen, module = "weald._core")]
pub struct ColumnEncoding(weald::ColumnEncoding);

impl ColumnEncoding {
    fn encode_value(&self, value: Value) -> PyResult<f64> {
        self.0
            .encode(value)
            .ok_or_else(|| PyTypeError::new_err("a value has the wrong type for its column"))
    }

    fn encode_values<'a>(
        &self,
        values: impl ExactSizeIterator<Item = Value<'a>>,
    ) -> PyResult<Vector> {
        check_memory("an encoded column", vec![values.len(), size_of::<f64>()])?;
        let mut encoded = Array1::zeros(values.len());
        for (encoded, value) in encoded.iter_mut().zip(values) {
            *encoded = self.encode_value(value)?;
        }
        Ok(Numpy(encoded))
    }
}

#[pymethods]
impl ColumnEncoding {
    #[new]
    fn new(
        kind: &str,
        origin: i128,
        categories: Option<Vec<Bound<PyAny>>>,
        is_ordered: bool,
    ) -> PyResult<Self> {
        let &(kind, _) = (KIND_NAMES.iter().find(|(_, name)| *name == kind))
            .ok_or_else(|| PyValueError::new_err(format!("{kind:?} is not a kind of column")))?;
        let Some(categories) = categories else {
            return Ok(Self(weald::ColumnEncoding::continuous(kind, origin)));
        };
        let categories = categories.iter().map(read_category).collect::<PyResult<_>>()?;
        Ok(Self(weald::ColumnEncoding::categorical(kind, categories, is_ordered)))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        self.get_fields(py)
    }

    /// Returns the arguments of the constructor.
    fn get_fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let kind = KIND_NAMES.iter().find(|(kind, _)| *kind == self.0.kind()).map(|(_, name)| name);
        let categories = self.0.categories().map(|categories| {
            let objects = categories.iter().map(|category| convert_category(py, category));
            PyTuple::new(py, objects.collect::<PyResult<Vec<_>>>()?)
        });
        (kind, self.0.origin(), categories.transpose()?, self.0.is_ordered()).into_pyobject(py)
    }

    fn encode_numbers(&self, values: Numbers) -> PyResult<Vector> {
        match values {
            Numbers::Floats(values) => {
                self.encode_values(values.as_array().iter().map(|&v| v.into()))
            }
            Numbers::Signed(values) => {
                self.encode_values(values.as_array().iter().map(|&v| v.into()))
            }
            Numbers::Unsigned(values) => {
                self.encode_values(values.as_array().iter().map(|&v| v.into()))
            }
        }
    }

    /// A missing time has a NaN fraction.
    fn encode_times(
        &self,
        seconds: PyReadonlyArray1<i64>,
        fractions: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector> {
        let create =
            if self.0.kind() == ColumnKind::Durations { Value::Duration } else { Value::Time };
        let (seconds, fractions) = (seconds.as_array(), fractions.as_array());
        self.encode_values(
            seconds.iter().zip(fractions).map(|(&seconds, &fraction)| create(seconds, fraction)),
        )
    }

    fn encode_labels(&self, labels: Vec<Bound<PyString>>) -> PyResult<Vector> {
        let encoded =
            labels.iter().map(|label| self.encode_value(Value::Text(&encode_text(label)?)));
        encoded.collect::<PyResult<_>>().map(Numpy)
    }

    /// Returns the first label that could be a respelling of several categories, and those.
    fn find_ambiguous_label<'py>(
        &self,
        labels: Vec<Bound<'py, PyString>>,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        for label in labels {
            if let indices @ [_, _, ..] = self.0.find_similar_categories(&encode_text(&label)?) {
                let (py, categories) = (label.py(), self.0.categories().unwrap_or_default());
                let matches =
                    indices.iter().map(|&index| convert_category(py, &categories[index as usize]));
                return (label, matches.collect::<PyResult<Vec<_>>>()?).into_pyobject(py).map(Some);
            }
        }
        Ok(None)
    }
}

/// Encodes the rows of a short table from Python objects, where they need no check or warning.
#[pyclass(frozen, module = "weald._core")]
pub struct CellEncoder {
    columns: Vec<CellKind>,
    /// Other types than `float` whose instances are numbers.
    number_types: Vec<Py<PyType>>,
}

#[derive(FromPyObject)]
enum CellKind {
    /// The encoding, and whether missing values are accepted.
    Text(Py<ColumnEncoding>, bool),
    /// Whether the column holds plain numbers. If not, no cell is accepted.
    Other(bool),
}

impl CellEncoder {
    fn encode_cell(&self, kind: &CellKind, cell: &Bound<PyAny>) -> Option<f64> {
        let number = cell.cast_exact::<PyFloat>().ok().map(PyFloatMethods::value);
        match kind {
            CellKind::Text(encoding, allows_missing) => {
                if let Ok(label) = cell.cast_exact::<PyString>() {
                    let label = label.to_str().ok()?.as_bytes();
                    return encoding.get().0.find_label(label).map(f64::from);
                }
                let is_missing = number.is_some_and(f64::is_nan) || cell.is_none();
                (*allows_missing && is_missing).then_some(f64::NAN)
            }
            CellKind::Other(true) => number.or_else(|| {
                let cell_type = cell.get_type();
                self.number_types.iter().find(|&number_type| cell_type.is(number_type))?;
                cell.extract().ok()
            }),
            CellKind::Other(false) => None,
        }
    }
}

#[pymethods]
impl CellEncoder {
    #[new]
    fn new(columns: Vec<CellKind>, number_types: Vec<Py<PyType>>) -> Self {
        Self { columns, number_types }
    }

    /// Encodes cell `positions[i]` of each row as column `i`. Also returns the columns that have a
    /// cell other than a number or a known label, whose values the caller must replace.
    fn encode_rows(
        &self,
        rows: Vec<Vec<Bound<PyAny>>>,
        positions: Vec<usize>,
    ) -> (Matrix, Vec<usize>) {
        let mut matrix = Array2::zeros((rows.len(), self.columns.len()));
        let mut rejected_columns = vec![];
        for (column, (kind, position)) in self.columns.iter().zip(positions).enumerate() {
            let is_encoded = rows.iter().enumerate().try_for_each(|(row, cells)| {
                matrix[[row, column]] = self.encode_cell(kind, cells.get(position)?)?;
                Some(())
            });
            if is_encoded.is_none() {
                rejected_columns.push(column);
            }
        }
        (Numpy(matrix), rejected_columns)
    }
}

#[pyclass(frozen, module = "weald._core")]
pub struct Schema(pub weald::Schema);

#[pymethods]
impl Schema {
    #[new]
    fn new(
        feature_count: usize,
        names: Option<Vec<Bound<PyString>>>,
        encodings: BTreeMap<usize, Bound<ColumnEncoding>>,
    ) -> PyResult<Self> {
        let names =
            names.map(|names| names.iter().map(|name| name.to_string_lossy().into()).collect());
        let encodings =
            encodings.iter().map(|(&column, encoding)| (column, encoding.get().0.clone()));
        weald::Schema::new(feature_count, names, encodings.collect())
            .map(Self)
            .map_err(convert_error)
    }

    #[getter]
    fn feature_count(&self) -> usize {
        self.0.feature_count()
    }

    #[getter]
    fn encodings(&self) -> BTreeMap<usize, ColumnEncoding> {
        let encodings = self.0.encodings().iter();
        encodings.map(|(&column, encoding)| (column, ColumnEncoding(encoding.clone()))).collect()
    }
}
