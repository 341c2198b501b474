//! The outer structure of a model file: its header, its four sections and its checksum.
//!
//! Trees are written and read one at a time, so memory never holds a second copy of them.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use serde_bytes::Bytes;

use super::stored_model::{StoredModel, TreeTable};
use super::stream::{Reader, Writer};
use super::tree_model::{read_tree_model, write_tree_model};
use super::validation::{check_field, create_damaged_file_error};
use super::version_1;
use crate::ensemble::BaseLearner;
use crate::pipeline::Model;
use crate::util::{Error, ExecutionContext, MemoryBudget, Result, check_memory, ensure};

/// The line ending reveals a transfer that has treated the file as text.
const MAGIC: [u8; 8] = *b"\x89weald\r\n";
const VERSION: u32 = 2;
const HEADER_LEN: usize = MAGIC.len() + size_of::<u32>();

/// Everything in a model file. To use only its main model, see [`Model::load`].
#[derive(Clone, Debug)]
pub struct ModelFile {
    /// The main model, and then any others that the document refers to. An imputer has none.
    pub models: Vec<Model>,
    /// Any text. Python stores an estimator's parameters and fitted attributes here, as JSON.
    pub document: String,
    /// Any bytes, for the document to refer to by index.
    pub arrays: Vec<Vec<u8>>,
    /// Forests and boosted trees, for the document to refer to by index. After loading, they are
    /// followed by those of the models.
    pub trees: Vec<BaseLearner>,
}

impl ModelFile {
    /// Returns the bytes of the file.
    pub fn to_bytes(&self, context: &ExecutionContext) -> Result<Vec<u8>> {
        let (mut bytes, mut budget) = (vec![], MemoryBudget::new("the serialized model"));
        let append = |chunk: &[u8]| {
            if bytes.capacity() - bytes.len() < chunk.len() {
                let growth = chunk.len().max(bytes.len() / 4);
                budget.reserve(growth)?;
                bytes.try_reserve_exact(growth).map_err(|e| Error::OutOfMemory(e.to_string()))?;
            }
            bytes.extend_from_slice(chunk);
            Ok(())
        };
        self.write(append, context).map(|()| bytes)
    }

    /// Writes the file atomically: if that fails or is killed, an existing file is unchanged.
    pub fn save(&self, path: impl AsRef<Path>, context: &ExecutionContext) -> io::Result<()> {
        check_replaceable(path.as_ref())?;
        let mut file = BufWriter::new(AtomicWriteFile::open(path)?);
        self.write(|chunk| file.write_all(chunk), context)?;
        context.check_cancelled()?;
        file.into_inner()?.commit()
    }

    fn write<E: From<Error>>(
        &self,
        mut sink: impl FnMut(&[u8]) -> std::result::Result<(), E>,
        context: &ExecutionContext,
    ) -> std::result::Result<(), E> {
        let mut trees = TreeTable(self.trees.clone());
        let models: Vec<_> =
            self.models.iter().map(|model| StoredModel::new(model, &mut trees)).collect();
        let mut writer = Writer::new(&mut sink);
        writer.write_bytes(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        writer.write_sized_bytes(self.document.as_bytes())?;
        writer.write_value(&self.arrays.len())?;
        self.arrays.iter().try_for_each(|array| writer.write_sized_bytes(array))?;
        writer.write_value(&trees.0.len())?;
        trees.0.iter().try_for_each(|model| write_tree_model(model, &mut writer, context))?;
        writer.write_value(&models)?;
        writer.write_checksum()
    }

    /// Returns the format version of a file. Fails if this release cannot read that version.
    pub fn read_version(bytes: &[u8]) -> Result<u32> {
        ensure!(
            MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]),
            "this is not a weald model file"
        );
        let version = bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk);
        let version = u32::from_le_bytes(
            *version.ok_or_else(|| create_damaged_file_error("it is truncated"))?,
        );
        ensure!(
            version <= VERSION,
            "this model file has format {version}, but this weald reads up to {VERSION}: either it \
             is from a newer weald, so upgrade, or it is damaged"
        );
        check_field("version", version > 0).map(|()| version)
    }

    /// Reads a file of any released format, and validates every field.
    pub fn from_bytes(bytes: &[u8], context: &ExecutionContext) -> Result<Self> {
        let version = Self::read_version(bytes)?;
        let body = (bytes.split_last_chunk())
            .filter(|(checked, checksum)| {
                crc32fast::hash(checked) == u32::from_le_bytes(**checksum)
            })
            .and_then(|(checked, _)| checked.get(HEADER_LEN..))
            .ok_or_else(|| {
                create_damaged_file_error("its checksum fails, so it is truncated or altered")
            })?;
        let mut reader = Reader::new(body, version);
        let document: &str = reader.read_value()?;
        let arrays: Vec<&Bytes> = reader.read_value()?;
        reader.budget.reserve(body.len() - reader.get_remaining_len())?;
        let arrays: Vec<_> = arrays.iter().map(|array| array.to_vec()).collect();
        let trees = (0..reader.read_value::<usize>()?)
            .map(|_| read_tree_model(&mut reader, bytes.len(), context));
        let trees = TreeTable(trees.collect::<Result<_>>()?);
        let models = if version == 1 {
            version_1::read_models(document, &arrays, &trees)
        } else {
            // A category of two bytes in the file takes about 100 in memory while it is converted.
            reader.budget.reserve(64 * reader.get_remaining_len())?;
            let models: Vec<StoredModel> = reader.read_value()?;
            models.into_iter().map(|model| model.restore(&trees)).collect()
        };
        let models = models.map_err(create_damaged_file_error)?;
        check_field("length", reader.get_remaining_len() == 0)?;
        Ok(Self { models, document: document.into(), arrays, trees: trees.0 })
    }
}

impl Model {
    /// Reads the main model of a file that Python or Rust saved.
    pub fn load(path: impl AsRef<Path>, context: &ExecutionContext) -> io::Result<Self> {
        check_memory("the model file", &[path.as_ref().metadata()?.len() as usize])?;
        Ok(Self::from_bytes(&std::fs::read(path)?, context)?)
    }

    /// Like [`Self::load`], from the bytes of a file.
    pub fn from_bytes(bytes: &[u8], context: &ExecutionContext) -> Result<Self> {
        let model = ModelFile::from_bytes(bytes, context)?.models.into_iter().next();
        let message = "this file has no model that predicts, so only Python can load it";
        model.ok_or_else(|| Error::Invalid(message.into()))
    }

    /// Atomically writes a file that Rust programs can load. It contains no Python estimator.
    pub fn save(&self, path: impl AsRef<Path>, context: &ExecutionContext) -> io::Result<()> {
        self.to_file().save(path, context)
    }

    /// Returns the bytes that [`Self::save`] would write.
    pub fn to_bytes(&self, context: &ExecutionContext) -> Result<Vec<u8>> {
        self.to_file().to_bytes(context)
    }

    fn to_file(&self) -> ModelFile {
        ModelFile {
            models: vec![self.clone()],
            document: String::new(),
            arrays: vec![],
            trees: vec![],
        }
    }
}

/// A rename ignores the permissions of the file that it replaces, so they are checked first.
fn check_replaceable(path: &Path) -> io::Result<()> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    if !metadata.is_file() {
        let kind =
            if metadata.is_dir() { ErrorKind::IsADirectory } else { ErrorKind::InvalidInput };
        return Err(io::Error::new(kind, "the path is not a regular file, and would be replaced"));
    }
    if metadata.permissions().readonly() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"));
    }
    OpenOptions::new().write(true).open(path).map(drop)
}
