//! The caller's equations and their hyperparameters.

use ndarray::Ix3;
use serde::{Deserialize, Serialize};

use crate::data::View;

/// The moment equations of a generalized forest, with a row for each row of the data set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Equations<'a> {
    /// The effects of treatments t, identified by as many instruments z: J = zt′ and A = zy′.
    /// A prediction has a column for each outcome and, within that, each treatment.
    Effects {
        /// The outcomes.
        y: View<'a, f64>,
        /// The treatments.
        treatments: View<'a, f64>,
        /// The instruments. `None` uses the treatments as instruments.
        instruments: Option<View<'a, f64>>,
        /// Whether to append a constant 1 to t and z. Its coefficient is a nuisance parameter.
        intercept: bool,
    },
    /// Arbitrary equations. A prediction has a column for each relevant parameter.
    Explicit {
        /// Each row's A.
        alpha: View<'a, f64>,
        /// Each row's J.
        jacobian: View<'a, f64, Ix3>,
        /// The number of leading parameters that are relevant.
        n_relevant: usize,
    },
}

/// The split criterion of a generalized tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MomentScore {
    /// Heterogeneity: the squared distance of the children's relevant parameters from their
    /// parent's.
    #[default]
    Het,
    /// The decrease in the squared error of the local fits, including the nuisance parameters.
    Mse,
}

/// The split criterion and split constraints of a generalized tree.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MomentParams {
    /// The criterion.
    pub score: MomentScore,
    /// The minimum number of a child's rows on each side of its parent's mean, for each instrument.
    pub min_samples_arm: usize,
    /// The minimum eigenvalue of a child's Jacobian relative to the root's, after the nuisance
    /// parameters are partialled out.
    pub min_eigenvalue: f64,
}

impl Default for MomentParams {
    fn default() -> Self {
        Self { score: MomentScore::Het, min_samples_arm: 5, min_eigenvalue: 0.0 }
    }
}
