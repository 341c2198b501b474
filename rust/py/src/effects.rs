//! Fitted causal forests, with their refinements and overlap models.

use std::sync::Arc;

use ndarray::Ix2;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::ensemble::StackedEnsemble;
use crate::error::convert_error;
use crate::forest::Forest;
use crate::input::{Features, Query};
use crate::output::{Matrix, Numpy, Vector};
use crate::runtime::Runtime;
use weald::TreeModel;

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct EffectRefinement(weald::EffectRefinement);

#[pymethods]
impl EffectRefinement {
    #[new]
    #[pyo3(signature = (forest_weight, bias, stack=None, pooled_effect=None))]
    fn new(
        forest_weight: f64,
        bias: f64,
        stack: Option<StackedEnsemble>,
        pooled_effect: Option<f64>,
    ) -> Self {
        Self(weald::EffectRefinement {
            forest_weight,
            bias,
            stack: stack.map(|stack| Arc::unwrap_or_clone(stack.0)),
            pooled_effect,
            disagreement_weight: weald::EffectRefinement::DEFAULT_DISAGREEMENT_WEIGHT,
        })
    }

    #[getter]
    fn forest_weight(&self) -> f64 {
        self.0.forest_weight
    }

    #[getter]
    fn stack(&self) -> Option<StackedEnsemble> {
        self.0.stack.clone().map(|stack| StackedEnsemble(stack.into()))
    }

    fn apply(
        &self,
        effects: PyReadonlyArray1<f64>,
        std_errors: PyReadonlyArray1<f64>,
        query: Query,
        runtime: Runtime,
    ) -> PyResult<(Vector, Vector)> {
        let [mut effects, mut std_errors] = [effects, std_errors].map(|a| a.as_array().to_owned());
        let tree_count = self.0.stack.as_ref().map_or(0, weald::StackedEnsemble::count_trees);
        runtime.run_query(&query, tree_count, |query, context| {
            self.0.apply(effects.view_mut(), Some(std_errors.view_mut()), query, context)
        })?;
        Ok((Numpy(effects), Numpy(std_errors)))
    }
}

#[pyfunction]
pub fn compute_disagreement(
    members: PyReadonlyArray2<f64>,
    mixed: PyReadonlyArray1<f64>,
    weights: Vec<f64>,
) -> PyResult<Vector> {
    let members = members.as_array();
    let members: Vec<_> = members.rows().into_iter().zip(weights).collect();
    weald::compute_disagreement(&members, mixed.as_array()).map(Numpy).map_err(convert_error)
}

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct OverlapModel(weald::OverlapModel);

#[pymethods]
impl OverlapModel {
    #[new]
    #[pyo3(signature = (forest, has_arms, covariance, is_unidentified, min_variance_ratio=None))]
    fn new(
        forest: Forest,
        has_arms: bool,
        covariance: PyReadonlyArray2<f64>,
        is_unidentified: Vec<bool>,
        min_variance_ratio: Option<f64>,
    ) -> Self {
        Self(weald::OverlapModel {
            forest: forest.0,
            has_arms,
            covariance: covariance.as_array().iter().copied().collect(),
            is_unidentified,
            min_variance_ratio: min_variance_ratio
                .unwrap_or(weald::OverlapModel::DEFAULT_MIN_VARIANCE_RATIO),
        })
    }
}

#[pyfunction]
pub fn find_unidentified_effects(
    overlap_models: Vec<OverlapModel>,
    features: Features,
    runtime: Runtime,
) -> PyResult<Numpy<bool, Ix2>> {
    let (models, table) = (overlap_models.into_iter().map(|model| model.0), features.to_table()?);
    let models: Vec<_> = models.collect();
    let tree_count: usize = models.iter().map(|model| model.forest.ensemble().trees().len()).sum();
    let work = table.row_count().saturating_mul(tree_count);
    runtime
        .run(work, |context| weald::find_unidentified_effects(&models, &table, context))
        .map(Numpy)
}

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct EffectModel(pub Arc<weald::EffectModel>);

#[pymethods]
impl EffectModel {
    #[new]
    fn new(
        forest: Forest,
        refinements: Vec<EffectRefinement>,
        overlap_models: Vec<OverlapModel>,
        max_effects: Option<Vec<f64>>,
    ) -> PyResult<Self> {
        let refinements = refinements.into_iter().map(|refinement| refinement.0).collect();
        let overlap_models = overlap_models.into_iter().map(|model| model.0).collect();
        let model = weald::EffectModel::new(forest.0, refinements, overlap_models, max_effects);
        Ok(Self(model.map_err(convert_error)?.into()))
    }

    #[getter]
    fn forest(&self) -> Forest {
        Forest(self.0.forest().clone())
    }

    #[getter]
    fn refinements(&self) -> Vec<EffectRefinement> {
        self.0.refinements().iter().cloned().map(EffectRefinement).collect()
    }

    #[getter]
    fn overlap_models(&self) -> Vec<OverlapModel> {
        self.0.overlap_models().iter().cloned().map(OverlapModel).collect()
    }

    fn has_std_errors(&self) -> bool {
        self.forest().has_std_errors()
    }

    fn predict(&self, query: Query, runtime: Runtime) -> PyResult<Matrix> {
        let tree_count = self.0.forest().ensemble().trees().len();
        runtime
            .run_query(&query, tree_count, |query, context| self.0.predict(query, context))
            .map(Numpy)
    }

    fn predict_with_std_errors(
        &self,
        query: Query,
        runtime: Runtime,
    ) -> PyResult<(Matrix, Matrix)> {
        let estimates = runtime.run_query(
            &query,
            self.0.forest().ensemble().trees().len(),
            |query, context| self.0.predict_with_std_errors(query, context),
        )?;
        Ok((Numpy(estimates.values), Numpy(estimates.std_errors)))
    }
}
