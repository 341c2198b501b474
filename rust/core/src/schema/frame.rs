//! Raw input for prediction: named columns of values that have not been encoded.

use std::time::{Duration, SystemTime};

/// One cell of a [`Frame`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A missing value. NaN means the same.
    Missing,
    /// A floating-point number.
    Float(f64),
    /// An integer or a boolean.
    Integer(i128),
    /// A text label in UTF-8. It is not a `str`, since Python's strings may hold lone surrogates.
    Text(&'a [u8]),
    /// Whole seconds since 1970-01-01 00:00, and a fraction in [0, 1). If the training column had a
    /// time zone, this is in UTC.
    Time(i64, f64),
    /// Whole seconds, and a fraction in [0, 1).
    Duration(i64, f64),
}

macro_rules! impl_from_number {
    ($variant:ident: $($number:ty),+) => {$(
        impl From<$number> for Value<'_> {
            fn from(number: $number) -> Self {
                Self::$variant(number.into())
            }
        }
    )+};
}
impl_from_number!(Float: f32, f64);
impl_from_number!(Integer: bool, i32, i64, u32, u64);

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl From<Duration> for Value<'_> {
    fn from(duration: Duration) -> Self {
        let (seconds, fraction) = split_nanoseconds(duration.as_nanos() as i128);
        Self::Duration(seconds, fraction)
    }
}

impl From<SystemTime> for Value<'_> {
    fn from(time: SystemTime) -> Self {
        let (seconds, fraction) =
            split_nanoseconds(match time.duration_since(SystemTime::UNIX_EPOCH) {
                Ok(after) => after.as_nanos() as i128,
                Err(before) => -(before.duration().as_nanos() as i128),
            });
        Self::Time(seconds, fraction)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

fn split_nanoseconds(nanoseconds: i128) -> (i64, f64) {
    const PER_SECOND: i128 = 1_000_000_000;
    let seconds = i64::try_from(nanoseconds.div_euclid(PER_SECOND)).unwrap_or(i64::MAX);
    (seconds, nanoseconds.rem_euclid(PER_SECOND) as f64 / PER_SECOND as f64)
}

/// Named columns. [`Model::predict`](crate::Model::predict) checks that their lengths are equal.
///
/// ```
/// let frame = weald::Frame::default()
///     .with_column("area", [85.0, 120.5])
///     .with_column("city", [Some("Oslo"), None]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Frame<'a> {
    pub(super) columns: Vec<(&'a str, Vec<Value<'a>>)>,
}

impl<'a> Frame<'a> {
    /// Appends a column.
    #[must_use]
    pub fn with_column(
        mut self,
        name: &'a str,
        values: impl IntoIterator<Item: Into<Value<'a>>>,
    ) -> Self {
        self.columns.push((name, values.into_iter().map(Into::into).collect()));
        self
    }
}
