//! Stacked ensembles and their members.

use std::sync::Arc;

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rayon::prelude::*;
use weald::{BaseLearner, CalendarFeature, Interaction, Link, LossExpansion, Member, SplineBasis};

use crate::error::convert_error;
use crate::forest::{BoostedTrees, Forest};
use crate::input::{Features, Query, read_params};
use crate::output::{Matrix, Numpy, Vector};
use crate::runtime::Runtime;
use crate::target::Target;

/// Any of the Python classes that wrap a [`BaseLearner`].
#[derive(FromPyObject, IntoPyObject)]
pub enum Learner {
    Forest(Forest),
    Boosted(BoostedTrees),
    Linear(LinearSplineModel),
}

impl From<Learner> for BaseLearner {
    fn from(learner: Learner) -> Self {
        match learner {
            Learner::Forest(forest) => Self::Forest(forest.0),
            Learner::Boosted(trees) => Self::Boosted(trees.0),
            Learner::Linear(model) => Self::Linear(model.0),
        }
    }
}

impl From<BaseLearner> for Learner {
    fn from(learner: BaseLearner) -> Self {
        match learner {
            BaseLearner::Forest(forest) => Self::Forest(Forest(forest)),
            BaseLearner::Boosted(trees) => Self::Boosted(BoostedTrees(trees)),
            BaseLearner::Linear(model) => Self::Linear(LinearSplineModel(model)),
        }
    }
}

fn read_bases(columns: Vec<usize>, knots: &PyReadonlyArray2<f64>) -> PyResult<Vec<SplineBasis>> {
    let knots = knots.as_array();
    if knots.dim() != (columns.len(), 3) {
        return Err(PyValueError::new_err("each column needs three knots"));
    }
    let pairs = columns.into_iter().zip(knots.rows());
    Ok(pairs.map(|(column, row)| SplineBasis { column, knots: [row[0], row[1], row[2]] }).collect())
}

#[pyfunction]
pub fn evaluate_spline_basis(
    features: Features,
    columns: Vec<usize>,
    knots: PyReadonlyArray2<f64>,
) -> PyResult<Matrix> {
    SplineBasis::build_design(&read_bases(columns, &knots)?, &features.to_table()?)
        .map(Numpy)
        .map_err(convert_error)
}

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct LinearSplineModel(Arc<weald::LinearSplineModel>);

#[pymethods]
impl LinearSplineModel {
    #[new]
    fn new(
        columns: Vec<usize>,
        knots: PyReadonlyArray2<f64>,
        coefficients: Vec<f64>,
        interactions: Vec<(usize, usize, f64)>,
    ) -> PyResult<Self> {
        let (slopes, &[intercept]) = coefficients.as_chunks() else {
            return Err(PyValueError::new_err("coefficients must end with the intercept"));
        };
        let terms =
            interactions.into_iter().map(|(a, b, slope)| Interaction { bases: [a, b], slope });
        let model = weald::LinearSplineModel::new(
            read_bases(columns, &knots)?,
            slopes.to_vec(),
            terms.collect(),
            intercept,
        );
        Ok(Self(model.map_err(convert_error)?.into()))
    }
}

/// The column, origin and part of each feature.
fn read_calendar_features(value: &Bound<PyAny>) -> PyResult<Vec<CalendarFeature>> {
    let fields = read_params::<Vec<(_, _, _)>>(value)?.into_iter();
    Ok(fields.map(|(column, origin, part)| CalendarFeature { column, origin, part }).collect())
}

#[pyfunction]
pub fn derive_calendar_columns(
    #[pyo3(from_py_with = read_calendar_features)] calendar_features: Vec<CalendarFeature>,
    features: Features,
) -> PyResult<Matrix> {
    let columns = CalendarFeature::derive_columns(&calendar_features, &features.to_table()?);
    columns.map(Numpy).map_err(convert_error)
}

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "weald._core")]
pub struct StackedEnsemble(pub Arc<weald::StackedEnsemble>);

#[pymethods]
impl StackedEnsemble {
    #[new]
    #[pyo3(signature = (members, intercept, scale, link, bounds=None, calendar_features=vec![]))]
    fn new(
        members: Vec<(String, Learner, f64)>,
        intercept: PyReadonlyArray1<f64>,
        scale: PyReadonlyArray1<f64>,
        link: &str,
        bounds: Option<[Vec<f64>; 2]>,
        #[pyo3(from_py_with = read_calendar_features)] calendar_features: Vec<CalendarFeature>,
    ) -> PyResult<Self> {
        let link = match (link, bounds) {
            ("identity", None) => Link::Identity,
            ("identity", Some([min, max])) => {
                Link::Clip(min.into_iter().zip(max).map(Into::into).collect())
            }
            ("log", None) => Link::Log,
            ("softmax", None) => Link::Softmax,
            _ => {
                return Err(PyValueError::new_err(
                    "link must be 'identity', or 'log' or 'softmax' with no bounds",
                ));
            }
        };
        let members = members.into_iter().map(|(name, learner, weight)| Member {
            name,
            learner: learner.into(),
            weight,
        });
        let [intercept, scale] = [intercept, scale].map(|values| values.as_array().to_vec());
        let ensemble = weald::StackedEnsemble::new(members.collect(), intercept, scale, link);
        Ok(Self(ensemble.map_err(convert_error)?.with_calendar_features(calendar_features).into()))
    }

    #[getter]
    fn calendar_features<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let features = self.0.calendar_features().iter();
        let fields: Vec<_> = features.map(|each| (each.column, each.origin, each.part)).collect();
        Ok(pythonize::pythonize(py, &fields)?)
    }

    #[getter]
    fn link(&self) -> &'static str {
        match self.0.link() {
            Link::Log => "log",
            Link::Softmax => "softmax",
            Link::GeometricMean { .. } => "geometric_mean",
            _ => "identity",
        }
    }

    #[getter]
    fn members(&self) -> Vec<(String, Learner, f64)> {
        let members = self.0.members().iter().cloned();
        members.map(|Member { name, learner, weight }| (name, learner.into(), weight)).collect()
    }

    #[getter]
    fn intercept(&self) -> Vector {
        Numpy(self.0.intercept().clone())
    }

    #[getter]
    fn scale(&self) -> Vector {
        Numpy(self.0.scale().clone())
    }

    fn predict(&self, query: Query, runtime: Runtime) -> PyResult<Matrix> {
        runtime
            .run_query(&query, self.0.count_trees(), |query, context| {
                self.0.predict(query, context)
            })
            .map(Numpy)
    }

    fn combine_predictions(
        &self,
        predictions: Vec<PyReadonlyArray2<f64>>,
        row_count: usize,
    ) -> PyResult<Matrix> {
        let views: Vec<_> = predictions.iter().map(PyReadonlyArray2::as_array).collect();
        self.0.combine_predictions(&views, row_count).map(Numpy).map_err(convert_error)
    }

    fn apply_link(&self, scores: PyReadonlyArray2<f64>) -> PyResult<Matrix> {
        self.0.apply_link(scores.as_array().to_owned()).map(Numpy).map_err(convert_error)
    }
}

/// Returns the fields of each fold's [`LossExpansion`]. A fold has scores, a target and row weights.
#[pyfunction]
pub fn expand_stacking_losses(
    folds: Vec<(PyReadonlyArray3<f64>, Target, PyReadonlyArray1<f64>)>,
    weights: Vec<f64>,
    runtime: Runtime,
) -> PyResult<Vec<(f64, f64, Vector, Matrix)>> {
    let mut views = vec![];
    for (scores, target, row_weights) in &folds {
        views.push((target.to_stacking_loss()?, scores.as_array(), row_weights.as_array()));
    }
    runtime.run_parallel(|_| {
        (views.into_par_iter())
            .map(|((loss, y), scores, row_weights)| {
                let LossExpansion { loss, dispersion, gradient, hessian } =
                    loss.expand(scores, y.view(), row_weights, &weights)?;
                Ok((loss, dispersion, Numpy(gradient), Numpy(hessian)))
            })
            .collect()
    })
}
