//! The crate's error type.

/// The reason that a call failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The data, the parameters or a model file are invalid. The message names the cause.
    #[error("{0}")]
    Invalid(String),
    /// The call would not fit in memory. The message names the allocation and its size.
    #[error("{0}")]
    OutOfMemory(String),
    /// [`ExecutionContext::cancel`](crate::ExecutionContext::cancel) was called.
    #[error("cancelled")]
    Cancelled,
}

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::util::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Invalid(_) => std::io::ErrorKind::InvalidData,
            Error::OutOfMemory(_) => std::io::ErrorKind::OutOfMemory,
            Error::Cancelled => std::io::ErrorKind::Interrupted,
        };
        Self::new(kind, error)
    }
}
