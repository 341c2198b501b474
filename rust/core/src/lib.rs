//! Random forests, generalized random forests and gradient boosted trees, with exact splits.
//!
//! ```
//! use ndarray::{Array1, Array2};
//! use weald::{Dataset, ExecutionContext, Forest, ForestParams, Regression, Table};
//!
//! let x = Array2::from_shape_fn((200, 3), |(row, column)| ((row * (column + 1)) % 200) as f64);
//! let y: Array1<f64> = x.column(0).mapv(|v| if v < 100.0 { 0.0 } else { 10.0 });
//!
//! let (data, context) = (Dataset::new(x.view())?, ExecutionContext::default());
//! let forest = Forest::fit(&data, &Regression::new(y.view()), &ForestParams::regression(), &context)?;
//! let predictions = forest.predict(&Table::from(x.view()), &context)?;
//! assert!(predictions[[10, 0]] < 2.0 && predictions[[150, 0]] > 8.0);
//! # Ok::<(), weald::Error>(())
//! ```
//!
//! A [`Table`] borrows the caller's features, and a [`Dataset`] adds weights and clusters for
//! training. A [`Target`] from [`tasks`] determines the kind of [`Forest`]. A fitted forest or
//! [`BoostedTrees`] model predicts a [`Query`], and the functions in [`explain`] inspect it.
//!
//! [`Model::load`] reads any model that the Python package saved, and [`Model::predict`] gives
//! Python's predictions for a [`Frame`] of named columns.
//!
//! # Source layout
//!
//! Each module depends only on those above it, which `tests/layers.rs` checks.
//!
//! | Module | Contents |
//! |---|---|
//! | `util` | Errors, threads, random numbers, memory checks and SIMD helpers |
//! | `data` | Tables, data sets, feature ranks and validated targets |
//! | `params` | Hyperparameters |
//! | `equations` | The moment equations of generalized random forests |
//! | `sampling` | The rows that each tree is trained on |
//! | `model` | Fitted trees and ensembles |
//! | `traversal` | The kernels that route rows to leaves |
//! | `criterion` | Split criteria |
//! | `splitter` | The search for the best split of one node |
//! | `builder` | Building one tree |
//! | `predict` | Batch prediction, prediction strategies, and the fitted model types |
//! | `train` | Training forests and boosted trees |
//! | `tasks` | The kinds of forest |
//! | `policy` | Policy trees, and allocations under a budget |
//! | `explain` | Importances, SHAP values and other inspection |
//! | `schema` | Encoding named columns of numbers, labels and times |
//! | `ensemble` | Stacked ensembles and refined causal forests |
//! | `pipeline` | A [`Model`]: a schema followed by a predictor |
//! | `format` | Model files |
#![warn(missing_docs)]

mod builder;
mod criterion;
mod data;
mod ensemble;
mod equations;
pub mod explain;
mod format;
mod model;
mod params;
mod pipeline;
mod policy;
mod predict;
mod sampling;
mod schema;
mod splitter;
pub mod tasks;
mod train;
mod traversal;
mod util;

// Several kernels read two 32-bit fields as one 64-bit word.
#[cfg(target_endian = "big")]
compile_error!("weald requires a little-endian target");

pub use data::{
    Block, Dataset, MAX_CAUSES, MAX_CLASSES, MAX_COLUMNS, MAX_OUTCOME, MAX_ROWS, RankCache,
    SparseRows, Table, find_duplicate_rows,
};
pub use ensemble::{
    BaseLearner, CalendarFeature, CalendarPart, EffectModel, EffectRefinement, Interaction,
    LinearSplineModel, Link, Member, OverlapModel, SplineBasis, StackedEnsemble,
};
pub use equations::{Equations, MomentParams, MomentScore};
pub use format::ModelFile;
pub use model::{Importance, Node, Tree, TreeEnsemble};
pub use params::{
    BoostingLearner, BoostingParams, ForestParams, HonestPruning, Honesty, MAX_TREES, MaxFeatures,
    SampleSize, Splitter, TreeParams,
};
pub use pipeline::{Model, OutputGroup, Predictor};
pub use policy::{PolicyNode, PolicyParams, PolicySplit, PolicyTree, QiniPath};
pub use predict::{BoostedTrees, Estimates, Forest, Query, TreeModel};
pub use schema::{Category, ColumnEncoding, ColumnKind, Frame, Schema, Value};
pub use tasks::classification::{Classification, ClassificationLoss};
pub use tasks::local_linear::LocalLinearRegression;
pub use tasks::moments::MomentEstimation;
pub use tasks::objectives::TweedieRegression;
pub use tasks::quantile::QuantileRegression;
pub use tasks::regression::{Regression, RegressionLoss};
pub use tasks::survival::Survival;
pub use train::{BoostingJob, BoostingTarget, Target};
pub use util::{Error, ExecutionContext, Result};
// Hidden items serve the Python package and the tests, and may change in any release.
#[doc(hidden)]
pub use {
    builder::compute_pruning_alphas,
    ensemble::{LossExpansion, StackingLoss, compute_disagreement, find_unidentified_effects},
    fearless_simd::Level,
    params::read_monotonic_directions,
    util::{
        check_memory, derive_tree_seed, detect_instruction_sets, find_outlier_bounds,
        standardise_column,
    },
};
