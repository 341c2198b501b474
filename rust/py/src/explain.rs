//! Inspection of fitted trees: importances, SHAP values, staged predictions and node tables.
//!
//! Each function converts its arguments for the function of the same name in [`weald::explain`],
//! which documents them.

use ndarray::{Array1, Ix3};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use weald::explain::{self, StagedPrediction, TreeWeighting};
use weald::{Error, Importance, Node, Table, TreeModel, tasks};

use crate::error::convert_error;
use crate::forest::{BoostedTrees, Forest};
use crate::input::{Features, Query, read_params};
use crate::output::{Matrix, Numpy, Vector};
use crate::runtime::{ALWAYS_PARALLEL, Runtime};
use crate::target::Target;

/// scikit-learn's values for the child of a leaf, and for its feature and threshold.
const TREE_LEAF: isize = -1;
const TREE_UNDEFINED: isize = -2;

#[derive(FromPyObject)]
pub enum Trees {
    Forest(Forest),
    Boosted(BoostedTrees),
}

impl Trees {
    fn as_model(&self) -> &dyn TreeModel {
        match self {
            Self::Forest(forest) => &*forest.0,
            Self::Boosted(trees) => &*trees.0,
        }
    }
}

#[derive(FromPyObject)]
pub struct EvaluationSet<'py> {
    query: Query<'py>,
    target: Target<'py>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
}

impl EvaluationSet<'_> {
    /// `table` must be that of `self.query`.
    fn to_evaluation_set<'a>(
        &'a self,
        table: &'a Table<'a>,
    ) -> PyResult<explain::EvaluationSet<'a>> {
        let (query, targets) = (self.query.to_query(table)?, self.target.to_evaluation_targets()?);
        let weights = self.weights.as_ref().map(PyReadonlyArray1::as_array);
        explain::EvaluationSet::new(query, targets, weights).map_err(convert_error)
    }
}

fn convert_importance(importance: Importance) -> (Vector, Vector) {
    (Numpy(importance.values), Numpy(importance.std_errors))
}

#[pyfunction]
pub fn compute_impurity_importance(trees: Trees) -> (Vector, Vector) {
    convert_importance(explain::compute_impurity_importance(trees.as_model()))
}

#[pyfunction]
pub fn compute_heterogeneity_importance(
    forest: Forest,
    runtime: Runtime,
) -> PyResult<(Vector, Vector)> {
    let importance = runtime.run_parallel(|context| {
        tasks::moments::compute_heterogeneity_importance(&forest.0, context)
    });
    importance.map(convert_importance)
}

#[pyfunction]
pub fn compute_corrected_importance(
    forest: Forest,
    evaluation_set: EvaluationSet,
    feature_groups: Vec<Option<u32>>,
    runtime: Runtime,
) -> PyResult<(Vector, Vector)> {
    let table = evaluation_set.query.features.to_table()?;
    let evaluation_set = evaluation_set.to_evaluation_set(&table)?;
    let importance = runtime.run_parallel(|context| {
        explain::compute_corrected_importance(&*forest.0, &evaluation_set, &feature_groups, context)
    });
    importance.map(convert_importance)
}

#[pyfunction]
pub fn compute_permutation_importance(
    forest: Forest,
    evaluation_set: EvaluationSet,
    feature_groups: Vec<Option<u32>>,
    repeats: usize,
    seed: u64,
    runtime: Runtime,
) -> PyResult<(Vector, Vector)> {
    let table = evaluation_set.query.features.to_table()?;
    let evaluation_set = evaluation_set.to_evaluation_set(&table)?;
    let importance = runtime.run_parallel(|context| {
        explain::compute_permutation_importance(
            &*forest.0,
            &evaluation_set,
            &feature_groups,
            repeats,
            seed,
            context,
        )
    });
    importance.map(convert_importance)
}

#[pyfunction]
pub fn compute_pinball_importance(
    forest: Forest,
    quantiles: Vec<f64>,
    evaluation_set: EvaluationSet,
    feature_groups: Vec<Option<u32>>,
    repeats: usize,
    seed: u64,
    runtime: Runtime,
) -> PyResult<(Vector, Vector)> {
    let table = evaluation_set.query.features.to_table()?;
    let evaluation_set = evaluation_set.to_evaluation_set(&table)?;
    let importance = runtime.run_parallel(|context| {
        explain::compute_pinball_importance(
            &forest.0,
            &evaluation_set,
            &quantiles,
            &feature_groups,
            repeats,
            seed,
            context,
        )
    });
    importance.map(convert_importance)
}

#[pyfunction]
pub fn compute_recursive_dependence(
    forest: Forest,
    features: Vec<usize>,
    points: PyReadonlyArray2<f64>,
    runtime: Runtime,
) -> PyResult<Matrix> {
    let points = points.as_array();
    runtime
        .run_parallel(|context| {
            explain::compute_recursive_dependence(&forest.0, &features, points, context)
        })
        .map(Numpy)
}

#[pyfunction]
pub fn compute_permutation_shifts(
    trees: Trees,
    query: Query,
    feature_groups: Vec<Option<u32>>,
    donors: PyReadonlyArray1<u32>,
    runtime: Runtime,
) -> PyResult<Numpy<f64, Ix3>> {
    let donors = donors.as_slice()?;
    let shifts = runtime.run_query(&query, ALWAYS_PARALLEL, |query, context| {
        explain::compute_permutation_shifts(
            trees.as_model(),
            query,
            &feature_groups,
            donors,
            context,
        )
    });
    shifts.map(Numpy)
}

#[pyfunction]
#[pyo3(signature = (trees, features, runtime, groups=None))]
pub fn compute_shap_values(
    trees: Trees,
    features: Features,
    runtime: Runtime,
    groups: Option<Vec<usize>>,
) -> PyResult<(Numpy<f64, Ix3>, Vector)> {
    let table = features.to_table()?;
    let shap = runtime.run_parallel(|context| match &groups {
        Some(groups) => {
            explain::compute_grouped_shap_values(trees.as_model(), &table, groups, context)
        }
        None => explain::compute_shap_values(trees.as_model(), &table, context),
    })?;
    Ok((Numpy(shap.values), Numpy(shap.base_values)))
}

/// Weights each tree by its accuracy raised to each of `vote_powers` or, if that is empty, by
/// `tree_weights`. `callback` receives the predictions after each tree. Returns the final
/// predictions, and the trees' accuracies.
#[pyfunction]
pub fn predict_staged(
    forest: Forest,
    evaluation_set: EvaluationSet,
    vote_powers: Vec<f64>,
    tree_weights: Vec<f64>,
    callback: Option<Py<PyAny>>,
    runtime: Runtime,
) -> PyResult<(Numpy<f64, Ix3>, Vector)> {
    let (table, mut callback_error) = (evaluation_set.query.features.to_table()?, None);
    let core_set = evaluation_set.to_evaluation_set(&table)?;
    let weighting = if vote_powers.is_empty() {
        TreeWeighting::Fixed(evaluation_set.query.to_query(&table)?, &tree_weights)
    } else {
        TreeWeighting::ByAccuracy(&core_set, &vote_powers)
    };
    let visit = |stage: &StagedPrediction| {
        let Some(callback) = &callback else { return Ok(()) };
        callback_error =
            Python::attach(|py| callback.call1(py, (Numpy(stage.compute_predictions()),)).err());
        if callback_error.is_some() { Err(Error::Cancelled) } else { Ok(()) }
    };
    let result = runtime
        .run_parallel(|context| explain::predict_staged(&forest.0, weighting, context, visit));
    let last = result.map_err(|error| callback_error.unwrap_or(error))?;
    Ok((Numpy(last.compute_predictions()), Numpy(last.accuracies.into())))
}

/// Returns, in preorder and with scikit-learn's conventions, each node's right child, feature,
/// threshold and whether missing values go left; and then its weight, value and variance.
#[pyfunction]
#[allow(clippy::type_complexity, reason = "Python unpacks the tuple")]
pub fn build_node_table(
    forest: Forest,
    tree: usize,
) -> PyResult<(Vector<isize>, Vector<isize>, Vector, Vector<bool>, Vector, Matrix, Vector)> {
    let table = explain::compute_node_table(&*forest.0, tree).map_err(convert_error)?;
    let rows = Array1::from_iter(table.nodes.iter().map(|&node| match node {
        Node::Split { feature, threshold, missing_right, right } => {
            (right as isize, feature as isize, threshold, !missing_right)
        }
        Node::Leaf(_) => (TREE_LEAF, TREE_UNDEFINED, TREE_UNDEFINED as f64, false),
    }));
    let (right, feature) = (Numpy(rows.mapv(|row| row.0)), Numpy(rows.mapv(|row| row.1)));
    let (threshold, missing_left) = (Numpy(rows.mapv(|row| row.2)), Numpy(rows.mapv(|row| row.3)));
    let (weights, variances) = (Numpy(table.weights.into()), Numpy(table.variances.into()));
    Ok((right, feature, threshold, missing_left, weights, Numpy(table.values), variances))
}

#[pyfunction]
pub fn compute_node_statistics(
    forest: Forest,
    features: Features,
    target: Target,
    runtime: Runtime,
) -> PyResult<(Vector<u32>, Vector, Matrix)> {
    let table = features.to_table()?;
    let regression =
        if let Target::Regression(target) = &target { Some(target.to_target()) } else { None };
    let statistics = runtime.run(table.row_count(), |context| {
        explain::compute_node_statistics(&*forest.0, 0, &table, regression.as_ref(), context)
    })?;
    let row_counts = Numpy(statistics.row_counts.into());
    Ok((row_counts, Numpy(statistics.impurities.into()), Numpy(statistics.values)))
}

#[pyfunction]
pub fn compute_class_impurities(
    probabilities: PyReadonlyArray2<f64>,
    criterion: &Bound<PyAny>,
) -> PyResult<Vector> {
    Ok(Numpy(explain::compute_class_impurities(probabilities.as_array(), read_params(criterion)?)))
}

#[pyfunction]
pub fn compute_pruning_alphas(parents: Vec<usize>, gains: Vec<f64>) -> PyResult<Vector> {
    Ok(Numpy(weald::compute_pruning_alphas(&parents, &gains).map_err(convert_error)?.into()))
}
