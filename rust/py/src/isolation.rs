//! Isolation forests. [`weald::tasks::isolation`] documents the functions.

use pyo3::prelude::*;
use weald::tasks::isolation::{self, IsolationParams};

use crate::forest::Forest;
use crate::input::{Query, read_params};
use crate::output::{Numpy, Vector};
use crate::runtime::Runtime;
use crate::training::TrainingSet;

#[pyfunction]
pub fn fit_isolation_forest(
    data: TrainingSet,
    #[pyo3(from_py_with = read_params)] params: IsolationParams,
    runtime: Runtime,
) -> PyResult<Forest> {
    let build_dataset = data.prepare_dataset()?;
    let forest = runtime
        .run_parallel(|context| isolation::fit_forest(&build_dataset()?, &params, context))?;
    Ok(Forest(forest.into()))
}

#[pyfunction]
pub fn compute_anomaly_scores(forest: Forest, query: Query, runtime: Runtime) -> PyResult<Vector> {
    let scores = runtime.run_query(&query, forest.count_trees(), |query, context| {
        isolation::compute_anomaly_scores(&forest.0, query, context)
    });
    scores.map(Numpy)
}

#[pyfunction]
pub fn list_isolation_samples(forest: Forest) -> Vec<Vector<u32>> {
    isolation::list_samples(&forest.0).into_iter().map(|rows| Numpy(rows.into())).collect()
}

#[pyfunction]
pub fn draw_isolation_features(
    seed: u64,
    tree: usize,
    feature_count: usize,
    count: usize,
) -> Vector<u32> {
    Numpy(isolation::draw_features(seed, tree, feature_count, count).into())
}
