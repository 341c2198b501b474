//! Views of Python's targets. A new kind of forest adds a view, a variant of `Target`, and an arm
//! in each `match` on it.

use ndarray::{Array2, Axis};
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use weald::explain::EvaluationTargets;
use weald::{
    BoostingTarget, Classification, ClassificationLoss, Equations, LocalLinearRegression,
    MomentEstimation, MomentParams, QuantileRegression, Regression, RegressionLoss, StackingLoss,
    Survival, TweedieRegression,
};

use crate::input::read_params;

type Matrix<'py, T = f64> = PyReadonlyArray2<'py, T>;

#[derive(FromPyObject)]
pub struct RegressionTarget<'py> {
    y: Matrix<'py>,
    #[pyo3(from_py_with = read_params)]
    criterion: RegressionLoss,
}

#[derive(FromPyObject)]
pub struct TweedieTarget<'py> {
    y: Matrix<'py>,
    power: f64,
}

#[derive(FromPyObject)]
pub struct ClassificationTarget<'py> {
    y: Matrix<'py, u32>,
    class_counts: Vec<usize>,
    #[pyo3(from_py_with = read_params)]
    criterion: ClassificationLoss,
    balance_samples: bool,
}

#[derive(FromPyObject)]
pub struct QuantileTarget<'py> {
    y: Matrix<'py>,
    #[pyo3(from_py_with = read_params)]
    criterion: RegressionLoss,
    split_quantiles: Vec<f64>,
}

#[derive(FromPyObject)]
pub struct LocalLinearTarget<'py> {
    y: Matrix<'py>,
    linear_features: Vec<usize>,
    penalty: f64,
}

#[derive(FromPyObject)]
pub struct EffectTarget<'py> {
    y: Matrix<'py>,
    treatments: Matrix<'py>,
    instruments: Option<Matrix<'py>>,
    intercept: bool,
    #[pyo3(from_py_with = read_params)]
    moment_params: MomentParams,
}

#[derive(FromPyObject)]
pub struct MomentTarget<'py> {
    alpha: Matrix<'py>,
    jacobian: PyReadonlyArray3<'py, f64>,
    n_relevant: usize,
    #[pyo3(from_py_with = read_params)]
    moment_params: MomentParams,
}

#[derive(FromPyObject)]
pub struct SurvivalTarget<'py> {
    times: PyReadonlyArray1<'py, f64>,
    causes: PyReadonlyArray1<'py, u32>,
}

pub enum Target<'py> {
    Regression(RegressionTarget<'py>),
    Tweedie(TweedieTarget<'py>),
    Classification(ClassificationTarget<'py>),
    Quantile(QuantileTarget<'py>),
    LocalLinear(LocalLinearTarget<'py>),
    Effect(EffectTarget<'py>),
    Moment(MomentTarget<'py>),
    Survival(SurvivalTarget<'py>),
}

impl<'py> FromPyObject<'_, 'py> for Target<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(match object.getattr("kind")?.extract()? {
            "regression" => Self::Regression(object.extract()?),
            "tweedie" => Self::Tweedie(object.extract()?),
            "classification" => Self::Classification(object.extract()?),
            "quantile" => Self::Quantile(object.extract()?),
            "local_linear" => Self::LocalLinear(object.extract()?),
            "effect" => Self::Effect(object.extract()?),
            "moment" => Self::Moment(object.extract()?),
            "survival" => Self::Survival(object.extract()?),
            kind => return Err(PyTypeError::new_err(format!("{kind:?} is not a kind of target"))),
        })
    }
}

impl RegressionTarget<'_> {
    pub fn to_target(&self) -> Regression<'_> {
        Regression { y: self.y.as_array(), loss: self.criterion }
    }
}

impl ClassificationTarget<'_> {
    fn to_target(&self) -> Classification<'_> {
        Classification {
            y: self.y.as_array(),
            class_counts: self.class_counts.clone(),
            loss: self.criterion,
            balance_samples: self.balance_samples,
        }
    }
}

impl SurvivalTarget<'_> {
    pub fn to_target(&self) -> Survival<'_> {
        Survival { times: self.times.as_array(), causes: self.causes.as_array() }
    }
}

impl Target<'_> {
    pub fn to_forest_target(&self) -> Box<dyn weald::Target + '_> {
        match self {
            Self::Regression(target) => Box::new(target.to_target()),
            // A forest has no link function, so it estimates the same mean on the scale of y.
            Self::Tweedie(target) => {
                Box::new(Regression { y: target.y.as_array(), loss: RegressionLoss::SquaredError })
            }
            Self::Classification(target) => Box::new(target.to_target()),
            Self::Survival(target) => Box::new(target.to_target()),
            Self::Quantile(target) => Box::new(QuantileRegression {
                y: target.y.as_array(),
                loss: target.criterion,
                split_quantiles: target.split_quantiles.clone(),
            }),
            Self::LocalLinear(target) => Box::new(LocalLinearRegression {
                y: target.y.as_array().index_axis_move(Axis(1), 0),
                linear_features: target.linear_features.clone(),
                penalty: target.penalty,
            }),
            Self::Effect(target) => Box::new(MomentEstimation {
                equations: Equations::Effects {
                    y: target.y.as_array(),
                    treatments: target.treatments.as_array(),
                    instruments: target.instruments.as_ref().map(Matrix::as_array),
                    intercept: target.intercept,
                },
                params: target.moment_params,
            }),
            Self::Moment(target) => Box::new(MomentEstimation {
                equations: Equations::Explicit {
                    alpha: target.alpha.as_array(),
                    jacobian: target.jacobian.as_array(),
                    n_relevant: target.n_relevant,
                },
                params: target.moment_params,
            }),
        }
    }

    pub fn to_boosting_target(&self) -> PyResult<Box<dyn BoostingTarget + '_>> {
        match self {
            Self::Regression(target) => Ok(Box::new(target.to_target())),
            Self::Tweedie(target) => Ok(Box::new(TweedieRegression {
                y: target.y.as_array().index_axis_move(Axis(1), 0),
                power: target.power,
            })),
            Self::Classification(target) => Ok(Box::new(target.to_target())),
            _ => Err(create_unsupported_target_error()),
        }
    }

    /// Returns the loss by which learners are stacked, and its targets by row and score.
    pub fn to_stacking_loss(&self) -> PyResult<(StackingLoss, Array2<f64>)> {
        Ok(match self {
            Self::Regression(RegressionTarget { y, criterion }) => {
                let loss = match criterion {
                    RegressionLoss::SquaredError => StackingLoss::SquaredError,
                    RegressionLoss::AbsoluteError => StackingLoss::AbsoluteError,
                    _ => return Err(create_unsupported_target_error()),
                };
                (loss, y.as_array().to_owned())
            }
            Self::Tweedie(TweedieTarget { y, power }) => {
                (StackingLoss::Tweedie(*power), y.as_array().to_owned())
            }
            Self::Classification(ClassificationTarget { y, class_counts, .. }) => {
                let y = y.as_array();
                let one_hot =
                    Array2::from_shape_fn((y.nrows(), class_counts[0]), |(row, class)| {
                        f64::from(y[[row, 0]] as usize == class)
                    });
                (StackingLoss::CrossEntropy, one_hot)
            }
            _ => return Err(create_unsupported_target_error()),
        })
    }

    pub fn to_evaluation_targets(&self) -> PyResult<EvaluationTargets<'_>> {
        match self {
            Self::Regression(target) => Ok(EvaluationTargets::Outcomes(target.y.as_array())),
            Self::Quantile(target) => Ok(EvaluationTargets::Outcomes(target.y.as_array())),
            Self::Classification(target) => Ok(EvaluationTargets::Labels {
                labels: target.y.as_array(),
                class_counts: &target.class_counts,
            }),
            _ => Err(create_unsupported_target_error()),
        }
    }
}

fn create_unsupported_target_error() -> PyErr {
    PyTypeError::new_err("this operation needs a regression or classification target")
}
