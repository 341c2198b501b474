//! Writing and reading a model file one postcard value at a time.

use serde::{Deserialize, Serialize};

use super::validation::create_damaged_file_error;
use crate::util::MemoryBudget;

/// Passes the bytes of a file to a sink, and computes their checksum.
pub(crate) struct Writer<'a, E> {
    sink: &'a mut dyn FnMut(&[u8]) -> Result<(), E>,
    checksum: crc32fast::Hasher,
    pub budget: MemoryBudget,
}

impl<'a, E> Writer<'a, E> {
    pub fn new(sink: &'a mut dyn FnMut(&[u8]) -> Result<(), E>) -> Self {
        let budget = MemoryBudget::new("serializing the model");
        Self { sink, checksum: crc32fast::Hasher::new(), budget }
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<(), E> {
        self.checksum.update(bytes);
        (self.sink)(bytes)
    }

    /// Writes a postcard string or byte array without copying it.
    pub fn write_sized_bytes(&mut self, bytes: &[u8]) -> Result<(), E> {
        self.write_value(&bytes.len())?;
        self.write_bytes(bytes)
    }

    pub fn write_value(&mut self, value: &impl Serialize) -> Result<(), E> {
        let mut bytes = vec![];
        postcard::to_extend(value, &mut bytes)
            .expect("serializing plain data into memory cannot fail");
        self.write_bytes(&bytes)
    }

    pub fn write_checksum(self) -> Result<(), E> {
        (self.sink)(&self.checksum.finalize().to_le_bytes())
    }
}

/// A cursor over the unread bytes of a file's body.
pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    pub version: u32,
    pub budget: MemoryBudget,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], version: u32) -> Self {
        Self { bytes, version, budget: MemoryBudget::new("loading the model") }
    }

    pub fn read_value<T: Deserialize<'a>>(&mut self) -> crate::util::Result<T> {
        let (value, remaining) =
            postcard::take_from_bytes(self.bytes).map_err(create_damaged_file_error)?;
        self.bytes = remaining;
        Ok(value)
    }

    pub fn get_remaining_len(&self) -> usize {
        self.bytes.len()
    }
}
