//! Scratch buffers that are reused between nodes and trees.

/// Grows `buffer` to at least `len` elements, and returns the first `len`. Existing elements keep
/// their values.
#[inline(always)]
pub(crate) fn ensure_len<T: Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    #[cold]
    fn grow_buffer<T: Default>(buffer: &mut Vec<T>, len: usize) {
        buffer.resize_with(len, T::default);
    }
    if buffer.len() < len {
        grow_buffer(buffer, len);
    }
    &mut buffer[..len]
}

/// Scratch space in a value that is cloned for other threads. A clone starts empty.
#[derive(Default)]
pub(crate) struct Scratch<T>(pub T);

impl<T: Default> Clone for Scratch<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}
