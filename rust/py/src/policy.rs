//! Policy trees and Qini curves.

use std::sync::Arc;

use ndarray::Array2;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use weald::QiniPath;

use crate::input::{Query, read_params};
use crate::output::{Matrix, Numpy, Vector};
use crate::runtime::Runtime;
use crate::training::TrainingSet;

/// The fields of a [`weald::PolicySplit`].
type SplitFields = (usize, f64, Vec<f64>, bool, usize);

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct PolicyTree(pub Arc<weald::PolicyTree>);

#[pymethods]
impl PolicyTree {
    #[staticmethod]
    fn fit(
        data: TrainingSet,
        rewards: PyReadonlyArray2<f64>,
        params: &Bound<PyAny>,
        runtime: Runtime,
    ) -> PyResult<Self> {
        let (build_dataset, params) = (data.prepare_dataset()?, read_params(params)?);
        let rewards = rewards.as_array();
        let tree = runtime.run_parallel(|context| {
            weald::PolicyTree::fit(&build_dataset()?, rewards, &params, context)
        })?;
        Ok(Self(tree.into()))
    }

    fn is_optimal(&self) -> bool {
        self.0.is_optimal()
    }

    fn predict(&self, query: Query, runtime: Runtime) -> PyResult<Matrix> {
        let predictor = weald::Predictor::Policy(self.0.clone());
        runtime.run_query(&query, 1, |query, context| predictor.predict(query, context)).map(Numpy)
    }

    fn find_leaves(&self, query: Query, runtime: Runtime) -> PyResult<Vector<usize>> {
        let leaves = runtime.run_query(&query, 1, |query, _| self.0.find_leaves(query.table()))?;
        Ok(Numpy(leaves.into()))
    }

    /// Returns the split, the weight and the mean rewards of each node.
    fn list_nodes(&self) -> (Vec<Option<SplitFields>>, Vector, Matrix) {
        let nodes = self.0.nodes();
        let splits = nodes.iter().map(|node| {
            let split = node.split.clone()?;
            Some((
                split.feature,
                split.threshold,
                split.category_values,
                split.missing_right,
                split.right,
            ))
        });
        let shape = (nodes.len(), self.0.action_count());
        let rewards = Array2::from_shape_fn(shape, |(node, action)| nodes[node].rewards[action]);
        (splits.collect(), Numpy(nodes.iter().map(|node| node.weight).collect()), Numpy(rewards))
    }
}

/// Returns the rows, arms and steps of a [`QiniPath`], and then its spends and gains.
#[pyfunction]
pub fn solve_qini_path(
    matrices: [PyReadonlyArray2<f64>; 3],
    weights: PyReadonlyArray1<f64>,
    runtime: Runtime,
) -> PyResult<([Vector<u32>; 3], [Vector; 2])> {
    let (matrices, weights) = (matrices.each_ref().map(|each| each.as_array()), weights.as_array());
    let path = runtime.run(weights.len(), |context| QiniPath::solve(matrices, weights, context))?;
    Ok((
        [path.rows, path.arms, path.steps].map(|values| Numpy(values.into())),
        [path.spends, path.gains].map(|values| Numpy(values.into())),
    ))
}
