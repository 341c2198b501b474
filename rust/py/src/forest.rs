//! Forests and boosted trees: fitting, predicting and pickling.

use std::sync::Arc;

use ndarray::{Ix2, Ix3};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use weald::tasks::{classification, local_linear, quantile};
use weald::{BoostingJob, ExecutionContext, Model, Tree, TreeModel, explain};

use crate::error::convert_error;
use crate::input::{Features, Query, read_params};
use crate::output::{Bytes, Csr, Matrix, Numpy, Vector, convert_to_csr};
use crate::runtime::{ALWAYS_PARALLEL, Runtime};
use crate::target::Target;
use crate::training::TrainingSet;

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct Forest(pub Arc<weald::Forest>);

impl Forest {
    fn wrap(result: weald::Result<weald::Forest>) -> PyResult<Self> {
        result.map(|forest| Self(forest.into())).map_err(convert_error)
    }

    fn map_trees(&self, function: fn(&Tree) -> usize) -> impl Iterator<Item = usize> {
        self.0.ensemble().trees().iter().map(move |tree| function(tree))
    }

    fn run_query<T: Send>(
        &self,
        query: &Query,
        runtime: &Runtime,
        call: impl FnOnce(weald::Query, &ExecutionContext) -> weald::Result<T> + Send,
    ) -> PyResult<T> {
        runtime.run_query(query, self.count_trees(), call)
    }
}

#[pymethods]
impl Forest {
    #[new]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        let model =
            Model::from_bytes(bytes, &ExecutionContext::default()).map_err(convert_error)?;
        let forest = model.predictor().get_forest().cloned();
        forest.map(Self).ok_or_else(|| PyValueError::new_err("the model is not a forest"))
    }

    fn __getnewargs__(&self) -> PyResult<(Bytes,)> {
        let bytes = Model::from(self.0.clone()).to_bytes(&ExecutionContext::default());
        Ok((Bytes(bytes.map_err(convert_error)?),))
    }

    #[staticmethod]
    fn fit(
        data: TrainingSet,
        target: Target,
        params: &Bound<PyAny>,
        runtime: Runtime,
    ) -> PyResult<Self> {
        let template = data.template.as_ref().map(PyAnyMethods::extract::<Self>).transpose()?;
        let (build_dataset, params) = (data.prepare_dataset()?, read_params(params)?);
        let target = &*target.to_forest_target();
        let forest = runtime.run_parallel(|context| match template {
            Some(template) => weald::Forest::fit_from_template(
                &build_dataset()?,
                target,
                &params,
                &template.0,
                context,
            ),
            None => weald::Forest::fit(&build_dataset()?, target, &params, context),
        })?;
        Ok(Self(forest.into()))
    }

    #[staticmethod]
    fn concatenate(parts: Vec<Self>) -> PyResult<Self> {
        Self::wrap(weald::Forest::join(parts.iter().map(|part| &*part.0)))
    }

    #[staticmethod]
    fn pool(parts: Vec<Self>) -> PyResult<Self> {
        Self::wrap(weald::Forest::pool(parts.iter().map(|part| &*part.0)))
    }

    fn select_tree(&self, tree: usize) -> PyResult<Self> {
        Self::wrap(self.0.select_tree(tree))
    }

    fn with_hard_votes(&self, class_counts: Vec<usize>) -> PyResult<Self> {
        Self::wrap(classification::convert_to_hard_voting(&self.0, &class_counts))
    }

    fn with_tree_weights(&self, weights: PyReadonlyArray1<f64>) -> PyResult<Self> {
        Self::wrap(self.0.with_tree_weights(weights.as_slice()?))
    }

    /// Returns the calibrated quantile forest, and its out-of-bag medians.
    fn calibrate_intervals(
        &self,
        features: Features,
        runtime: Runtime,
    ) -> PyResult<(Self, Matrix)> {
        let (table, mut forest) = (features.to_table()?, (*self.0).clone());
        let medians = runtime
            .run_parallel(|context| quantile::calibrate_intervals(&mut forest, &table, context))?;
        Ok((Self(forest.into()), Numpy(medians)))
    }

    /// Returns the tuned local linear forest, its penalty and its out-of-bag predictions.
    fn tune_penalty(&self, features: Features, runtime: Runtime) -> PyResult<(Self, f64, Vector)> {
        let (table, mut forest) = (features.to_table()?, (*self.0).clone());
        let (penalty, predictions) = runtime
            .run_parallel(|context| local_linear::tune_penalty(&mut forest, &table, context))?;
        Ok((Self(forest.into()), penalty, Numpy(predictions)))
    }

    fn predict(&self, query: Query, runtime: Runtime) -> PyResult<Matrix> {
        self.run_query(&query, &runtime, |query, context| self.0.predict(query, context)).map(Numpy)
    }

    fn predict_with_std_errors(
        &self,
        query: Query,
        runtime: Runtime,
    ) -> PyResult<(Matrix, Matrix)> {
        let estimates = self.run_query(&query, &runtime, |query, context| {
            self.0.predict_with_std_errors(query, context)
        })?;
        Ok((Numpy(estimates.values), Numpy(estimates.std_errors)))
    }

    fn predict_quantiles(
        &self,
        query: Query,
        runtime: Runtime,
        quantiles: Vec<f64>,
    ) -> PyResult<Matrix> {
        self.run_query(&query, &runtime, |query, context| {
            quantile::predict_quantiles(&self.0, query, &quantiles, context)
        })
        .map(Numpy)
    }

    fn predict_means(&self, query: Query, runtime: Runtime) -> PyResult<Matrix> {
        self.run_query(&query, &runtime, |query, context| {
            quantile::predict_means(&self.0, query, context)
        })
        .map(Numpy)
    }

    fn compute_quantile_ranks(
        &self,
        query: Query,
        runtime: Runtime,
        y: PyReadonlyArray2<f64>,
        ties: &Bound<PyAny>,
    ) -> PyResult<Matrix> {
        let (y, ties) = (y.as_array(), read_params(ties)?);
        self.run_query(&query, &runtime, |query, context| {
            quantile::compute_quantile_ranks(&self.0, query, y, ties, context)
        })
        .map(Numpy)
    }

    fn predict_interval(&self, query: Query, runtime: Runtime, level: f64) -> PyResult<Matrix> {
        self.run_query(&query, &runtime, |query, context| {
            quantile::predict_intervals(&self.0, query, level, context)
        })
        .map(Numpy)
    }

    fn predict_trees(&self, query: Query, runtime: Runtime) -> PyResult<Numpy<f64, Ix3>> {
        self.run_query(&query, &runtime, |query, context| {
            explain::predict_trees(&self.0, query.table(), context)
        })
        .map(Numpy)
    }

    fn apply(&self, query: Query, runtime: Runtime) -> PyResult<Numpy<u32, Ix2>> {
        self.run_query(&query, &runtime, |query, context| {
            explain::find_leaf_nodes(&*self.0, query.table(), context)
        })
        .map(Numpy)
    }

    fn decision_path(
        &self,
        query: Query,
        runtime: Runtime,
    ) -> PyResult<(Vector<u32>, Vector<usize>)> {
        let paths = self.run_query(&query, &runtime, |query, context| {
            explain::find_decision_paths(&*self.0, query.table(), context)
        })?;
        Ok((Numpy(paths.nodes.into()), Numpy(paths.starts.into())))
    }

    fn compute_forest_weights(
        &self,
        query: Query,
        runtime: Runtime,
        training: Features,
    ) -> PyResult<Csr> {
        let training = training.to_table()?;
        let weights = runtime.run_query(&query, ALWAYS_PARALLEL, |query, context| {
            explain::compute_forest_weights(&self.0, query, &training, context)
        });
        weights.map(convert_to_csr)
    }

    fn compute_proximities(
        &self,
        query: Query,
        runtime: Runtime,
        others: Features,
    ) -> PyResult<Csr> {
        let others = others.to_table()?;
        let proximities = runtime.run_query(&query, ALWAYS_PARALLEL, |query, context| {
            explain::compute_proximities(&*self.0, query.table(), &others, context)
        });
        proximities.map(convert_to_csr)
    }

    fn compute_sample_counts(&self, tree: usize) -> PyResult<Vector<u32>> {
        Ok(Numpy(self.0.ensemble().compute_sample_counts(tree).map_err(convert_error)?.into()))
    }

    fn compute_float32_collision_fractions(&self) -> Vector {
        Numpy(self.0.ensemble().compute_float32_tie_fractions().into())
    }

    fn check_training_rows(&self, features: Features) -> PyResult<()> {
        let (table, context) = (features.to_table()?, weald::ExecutionContext::default().serial());
        self.0.ensemble().check_training_rows(&table, &context).map_err(convert_error)
    }

    fn averages_leaves(&self) -> bool {
        self.0.averages_leaves()
    }

    fn has_quantiles(&self) -> bool {
        quantile::has_quantiles(&self.0)
    }

    fn has_oob_rows(&self) -> bool {
        self.0.ensemble().has_oob_rows()
    }

    pub fn has_std_errors(&self) -> bool {
        self.0.ensemble().group_size() > 1
    }

    fn get_category_positions(&self, tree: usize, column: usize) -> Option<Vec<f64>> {
        self.0.ensemble().list_category_positions(tree, column)
    }

    fn get_features_with_missing(&self) -> Vec<usize> {
        self.0.ensemble().features_with_missing().to_vec()
    }

    fn get_depth(&self, tree: usize) -> Option<usize> {
        self.0.ensemble().trees().get(tree).map(|tree| tree.depth())
    }

    fn get_depths(&self) -> Vec<usize> {
        self.map_trees(Tree::depth).collect()
    }

    /// Returns the node ids of the leaves, for each tree in turn.
    fn list_leaf_nodes(&self) -> Vector<u32> {
        let trees = self.0.ensemble().trees().iter();
        Numpy(trees.flat_map(|tree| tree.compute_leaf_node_ids()).collect())
    }

    fn get_leaf_counts(&self) -> Vec<usize> {
        self.map_trees(Tree::leaf_count).collect()
    }

    pub fn count_trees(&self) -> usize {
        self.0.ensemble().trees().len()
    }

    fn count_outputs(&self) -> usize {
        self.0.output_count()
    }

    fn count_leaf_values(&self) -> usize {
        self.map_trees(Tree::count_leaf_values).sum()
    }

    fn count_bytes(&self) -> usize {
        self.map_trees(Tree::size_in_bytes).sum()
    }
}

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct BoostedTrees(pub Arc<weald::BoostedTrees>);

#[pymethods]
impl BoostedTrees {
    #[staticmethod]
    fn fit_each(
        data: TrainingSet,
        target: Target,
        jobs: Vec<(Bound<PyAny>, Option<Self>)>,
        runtime: Runtime,
    ) -> PyResult<Vec<Self>> {
        let jobs = jobs.iter().map(|(params, initial)| {
            Ok(BoostingJob {
                params: read_params(params)?,
                initial: initial.as_ref().map(|model| &*model.0),
            })
        });
        let (build_dataset, jobs) = (data.prepare_dataset()?, jobs.collect::<PyResult<Vec<_>>>()?);
        let target = &*target.to_boosting_target()?;
        let models = runtime.run_parallel(|context| {
            weald::BoostedTrees::fit_each(&build_dataset()?, target, &jobs, context)
        })?;
        Ok(models.into_iter().map(|model| Self(model.into())).collect())
    }

    fn predict(&self, query: Query, runtime: Runtime) -> PyResult<Matrix> {
        runtime
            .run_query(&query, self.count_trees(), |query, context| self.0.predict(query, context))
            .map(Numpy)
    }

    fn count_trees(&self) -> usize {
        self.0.ensemble().trees().len()
    }

    fn to_forest(&self) -> Forest {
        Forest(self.0.to_forest().into())
    }
}
