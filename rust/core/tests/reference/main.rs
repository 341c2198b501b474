//! Fitted models are compared with naive reference implementations, on seeded random cases.
//!
//! The modules form one test binary, because each binary adds link time.

#[path = "../support/mod.rs"]
mod support;

mod boosting;
mod constraints;
mod determinism;
mod importance;
mod moments;
mod quantiles;
mod shap;
mod splits;
mod survival;
mod traversal;
