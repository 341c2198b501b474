//! The kinds of forest. Each public module defines one kind, with the queries that apply only to
//! it.
//!
//! A kind is a [`Target`](crate::Target) that passes three components to the trainer:
//!
//! | Kind | `Criterion` (scores splits) | `LeafEstimator` (fills leaves) | `PredictionStrategy` |
//! |---|---|---|---|
//! | [`regression`] | squared, Poisson or absolute error | means or medians | average |
//! | [`classification`] | Gini impurity or entropy | class probabilities | average |
//! | [`quantile`] | a regression loss, or quantile classes | ranks of the outcomes | weighted quantiles |
//! | [`local_linear`] | squared error | row indices | weighted ridge regression |
//! | [`moments`] | pseudo-outcomes | moments | average, then solve |
//! | [`survival`] | log-rank | relative risks and distributions of times | average; Kaplan-Meier |
//!
//! [`isolation`] forests have no target, and build their trees themselves. [`objectives`] has the
//! losses of gradient boosting.
//!
//! In this crate, a new kind needs a file here, and a variant of `StoredStrategy` in
//! `format/stored_strategy.rs`. It may reuse a criterion or define its own.
//! `docs/internals/architecture.md` lists the steps in the bindings and in Python.

pub mod classification;
pub mod isolation;
pub mod local_linear;
pub mod moments;
pub mod objectives;
pub mod quantile;
pub mod regression;
pub mod survival;
