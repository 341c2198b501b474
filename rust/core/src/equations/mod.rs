//! Linear moment equations, E[Jθ − A | X = x] = 0, which define the parameter θ(x) that a
//! generalized random forest estimates.
//!
//! The Jacobian J is square, with a row and a column for each *parameter*. A and θ have a column
//! for each *outcome*. The leading parameters are *relevant*, and the others are nuisance
//! parameters. The *moments* of a row, leaf or node are the matrix [J | A] in column-major order.

mod definition;
mod solve;
mod system;

pub use definition::{Equations, MomentParams, MomentScore};
pub(crate) use solve::{EigenvalueFloor, EquationShape, SINGULAR_TOLERANCE};
pub(crate) use system::{EquationSystem, MAX_EQUATION_SIZE};
