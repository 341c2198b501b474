//! The one place where the core's errors become Python exceptions.

use pyo3::PyErr;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyValueError};

pub fn convert_error(error: weald::Error) -> PyErr {
    match error {
        weald::Error::Cancelled => PyKeyboardInterrupt::new_err(()),
        weald::Error::OutOfMemory(message) => PyMemoryError::new_err(message),
        other => PyValueError::new_err(other.to_string()),
    }
}
