//! From named columns of numbers, labels and times to the floats that trees read.

mod columns;
mod encoding;
mod frame;
mod normalization;

pub use columns::Schema;
pub use encoding::{Category, ColumnEncoding, ColumnKind};
pub use frame::{Frame, Value};
