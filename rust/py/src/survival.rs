//! The queries and scores of survival forests.
//!
//! Each function converts its arguments for the function of the same name in
//! [`weald::tasks::survival`], which documents them.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use weald::tasks::survival::{self, Curve, HorizonOutcome};

use crate::error::convert_error;
use crate::forest::Forest;
use crate::input::{Features, Query, read_params};
use crate::output::{Matrix, Numpy, Vector};
use crate::runtime::{ALWAYS_PARALLEL, Runtime};
use crate::target::SurvivalTarget;

type Weights<'py> = Option<PyReadonlyArray1<'py, f64>>;

/// Summing a leaf's distribution costs about as much as traversing this many trees.
const CURVE_COST: usize = 16;

#[pyfunction]
pub fn predict_curves(
    forest: Forest,
    query: Query,
    runtime: Runtime,
    #[pyo3(from_py_with = read_params)] curve: Curve,
    times: PyReadonlyArray1<f64>,
    std_errors: bool,
) -> PyResult<Matrix> {
    let times = times.as_slice()?;
    let work =
        if std_errors { ALWAYS_PARALLEL } else { CURVE_COST * forest.count_trees() + times.len() };
    let values = runtime.run_query(&query, work, |query, context| {
        if std_errors {
            survival::predict_curve_std_errors(&forest.0, query, curve, times, context)
        } else {
            survival::predict_curves(&forest.0, query, curve, times, context)
        }
    });
    values.map(Numpy)
}

#[pyfunction]
pub fn compute_concordance(
    target: SurvivalTarget,
    risks: PyReadonlyArray1<f64>,
    weights: Weights,
    ipcw_horizon: Option<f64>,
) -> PyResult<f64> {
    let (py, target, risks) = (risks.py(), target.to_target(), risks.as_array());
    let weights = weights.as_ref().map(PyReadonlyArray1::as_array);
    py.detach(|| survival::compute_concordance(&target, risks, weights, ipcw_horizon))
        .map_err(convert_error)
}

#[pyfunction]
pub fn compute_brier_scores(
    forest: Forest,
    query: Query,
    target: SurvivalTarget,
    weights: Weights,
    horizon: f64,
    runtime: Runtime,
) -> PyResult<(f64, f64)> {
    let (target, weights) = (target.to_target(), weights.as_ref().map(PyReadonlyArray1::as_array));
    let scores = runtime.run_query(&query, ALWAYS_PARALLEL, |query, context| {
        survival::compute_brier_scores(&forest.0, query, &target, weights, horizon, context)
    })?;
    Ok((scores.forest, scores.baseline))
}

#[pyfunction]
pub fn compute_martingale_residuals(target: SurvivalTarget, weights: Weights) -> PyResult<Vector> {
    let weights = weights.as_ref().map(PyReadonlyArray1::as_array);
    let residuals = survival::compute_martingale_residuals(&target.to_target(), weights);
    Ok(Numpy(residuals.map_err(convert_error)?.into()))
}

#[pyfunction]
pub fn compute_pseudo_outcomes(
    forest: Forest,
    features: Features,
    target: SurvivalTarget,
    #[pyo3(from_py_with = read_params)] outcome: HorizonOutcome,
    horizon: f64,
    runtime: Runtime,
) -> PyResult<(Vector, Vector)> {
    let (table, target) = (features.to_table()?, target.to_target());
    let outcomes = runtime.run_parallel(|context| {
        survival::compute_pseudo_outcomes(&forest.0, &table, &target, (outcome, horizon), context)
    })?;
    Ok((Numpy(outcomes.values), Numpy(outcomes.unobserved_probabilities)))
}
