//! Saving and loading model files.

use std::io;
use std::path::PathBuf;

use pyo3::exceptions::{PyMemoryError, PyOSError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;
use weald::{Model, ModelFile, OutputGroup, check_memory};

use crate::effects::EffectModel;
use crate::ensemble::{Learner, StackedEnsemble};
use crate::error::convert_error;
use crate::forest::Forest;
use crate::output::Bytes;
use crate::policy::PolicyTree;
use crate::runtime::Runtime;
use crate::schema::Schema;

/// Any of the Python classes that wrap a [`weald::Predictor`].
#[derive(FromPyObject, IntoPyObject)]
pub enum Predictor {
    Forest(Forest),
    Stacked(StackedEnsemble),
    Effects(EffectModel),
    Policy(PolicyTree),
}

/// A schema, the name and labels of each output group, and a predictor.
type ModelParts<S, Text> = (S, Vec<(Text, Vec<Text>)>, Predictor);
/// The estimator document, and the arrays, trees and models that it refers to.
type FileParts<Array, Model> = (String, Vec<Array>, Vec<Learner>, Vec<Model>);
type OutputModel = ModelParts<Schema, String>;
type InputModel<'py> = ModelParts<Bound<'py, Schema>, Bound<'py, PyString>>;

fn read_model((schema, outputs, predictor): InputModel) -> weald::Result<Model> {
    let read_text = |text: &Bound<PyString>| text.to_string_lossy().into_owned();
    let outputs = outputs.iter().map(|(name, labels)| OutputGroup {
        name: read_text(name),
        labels: labels.iter().map(read_text).collect(),
    });
    let predictor = match predictor {
        Predictor::Forest(forest) => weald::Predictor::Forest(forest.0),
        Predictor::Stacked(ensemble) => weald::Predictor::Stacked(ensemble.0),
        Predictor::Effects(model) => weald::Predictor::Effects(model.0),
        Predictor::Policy(tree) => weald::Predictor::Policy(tree.0),
    };
    Model::new(schema.get().0.clone(), outputs.collect(), predictor)
}

fn convert_model(model: &Model) -> OutputModel {
    let outputs = model.outputs().iter().map(|group| (group.name.clone(), group.labels.clone()));
    let predictor = match model.predictor().clone() {
        weald::Predictor::Forest(forest) => Predictor::Forest(Forest(forest)),
        weald::Predictor::Stacked(ensemble) => Predictor::Stacked(StackedEnsemble(ensemble)),
        weald::Predictor::Effects(model) => Predictor::Effects(EffectModel(model)),
        weald::Predictor::Policy(tree) => Predictor::Policy(PolicyTree(tree)),
    };
    (Schema(model.schema().clone()), outputs.collect(), predictor)
}

fn read_file(
    (document, arrays, trees, models): FileParts<PyBackedBytes, InputModel>,
) -> weald::Result<ModelFile> {
    check_memory("serializing the model", &[arrays.iter().map(|array| array.len()).sum()])?;
    Ok(ModelFile {
        models: models.into_iter().map(read_model).collect::<weald::Result<_>>()?,
        document,
        arrays: arrays.iter().map(|array| array.to_vec()).collect(),
        trees: trees.into_iter().map(Into::into).collect(),
    })
}

#[pyfunction]
pub fn serialize(file: FileParts<PyBackedBytes, InputModel>, runtime: Runtime) -> PyResult<Bytes> {
    let file = read_file(file).map_err(convert_error)?;
    runtime.run_parallel(|context| file.to_bytes(context)).map(Bytes)
}

#[pyfunction]
pub fn save(
    py: Python,
    file: FileParts<PyBackedBytes, InputModel>,
    path: PathBuf,
    runtime: Runtime,
) -> PyResult<()> {
    let file = read_file(file).map_err(convert_error)?;
    let result = runtime.run_parallel(|context| Ok(file.save(&path, context)))?;
    result.or_else(|error| Err(convert_io_error(py, &error, path)?))
}

/// Returns the `OSError` subclass that `open` would raise, with its `errno` and `filename`.
fn convert_io_error(py: Python, error: &io::Error, path: PathBuf) -> PyResult<PyErr> {
    let errno_name = match error.kind() {
        io::ErrorKind::OutOfMemory => return Ok(PyMemoryError::new_err(error.to_string())),
        io::ErrorKind::PermissionDenied => "EACCES",
        io::ErrorKind::IsADirectory => "EISDIR",
        _ => "EINVAL",
    };
    let errno = error.raw_os_error().unwrap_or(py.import("errno")?.getattr(errno_name)?.extract()?);
    let message = format!("cannot save the model: {error}");
    Ok(PyOSError::new_err((errno, message, path.into_os_string())))
}

#[pyfunction]
pub fn deserialize(
    bytes: &[u8],
    runtime: Runtime,
) -> PyResult<(u32, FileParts<Bytes, OutputModel>)> {
    let version = ModelFile::read_version(bytes).map_err(convert_error)?;
    let file = runtime.run(bytes.len() / 32, |context| ModelFile::from_bytes(bytes, context))?;
    let arrays = file.arrays.into_iter().map(Bytes).collect();
    let trees = file.trees.into_iter().map(Into::into).collect();
    Ok((version, (file.document, arrays, trees, file.models.iter().map(convert_model).collect())))
}
