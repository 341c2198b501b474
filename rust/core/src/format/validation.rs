//! The errors of reading a model file.

use crate::util::{Error, Result};

/// Returns the error for a file that cannot be decoded.
pub(super) fn create_damaged_file_error(reason: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the model file is damaged: {reason}"))
}

/// Returns the error for a stored `field` whose value violates an invariant.
pub(super) fn create_field_error(field: &str) -> Error {
    create_damaged_file_error(format!("invalid {field}"))
}

/// Fails with an error that names `field`, unless `is_valid`.
pub(super) fn check_field(field: &str, is_valid: bool) -> Result<()> {
    if is_valid { Ok(()) } else { Err(create_field_error(field)) }
}

/// Whether `weights` has `row_count` entries that are all finite and not negative.
pub(super) fn are_valid_weights(weights: &[f64], row_count: usize) -> bool {
    weights.len() == row_count && weights.iter().all(|weight| weight.is_finite() && *weight >= 0.0)
}
