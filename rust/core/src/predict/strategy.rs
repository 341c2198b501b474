//! The extension point that turns leaves into predictions.

use std::any::Any;
use std::fmt::Debug;

use ndarray::Array2;

use super::query::Query;
use super::variance::Estimates;
use crate::model::{Leaves, TreeEnsemble};
use crate::util::{Error, ExecutionContext, Result, ensure};

/// How one kind of forest computes predictions from the leaves that a row reaches.
///
/// A strategy is the kind-specific state of a fitted [`Forest`](crate::Forest). It is called once
/// for each query, so dynamic dispatch costs nothing per row.
///
/// Each strategy needs a variant of `StoredStrategy`, without which saving a model panics.
pub(crate) trait PredictionStrategy: DynEq + Debug + Send + Sync {
    /// The length of a leaf's vector.
    fn leaf_width(&self) -> usize;

    /// The length of a leaf's distribution, if the trees have those.
    fn distribution_width(&self) -> Option<usize> {
        None
    }

    /// The number of columns in a prediction.
    fn output_count(&self) -> usize;

    /// The number of leading columns of a query that the strategy itself may read.
    fn min_feature_count(&self) -> usize {
        0
    }

    /// Whether a prediction is the mean of the leaf vectors, so that each tree is a predictor.
    fn averages_leaves(&self) -> bool {
        false
    }

    /// Returns a matrix with a row for each result of `query` and a column for each output.
    fn predict(
        &self,
        ensemble: &TreeEnsemble,
        query: Query,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>>;

    /// Returns the predictions with their standard errors.
    fn predict_with_std_errors(
        &self,
        _ensemble: &TreeEnsemble,
        _query: Query,
        _context: &ExecutionContext,
    ) -> Result<Estimates> {
        Err(Error::Invalid("this kind of forest has no standard errors".into()))
    }

    /// Fails unless the trees of a forest with the strategy `other` can be joined to this one's.
    fn check_joinable(&self, other: &dyn PredictionStrategy) -> Result<()> {
        check_same_target(self.dyn_eq(other))
    }

    /// Prepares one tree's leaves after they are read from a file. Returns `None` if the strategy
    /// cannot use their layout.
    fn restore_leaves(&self, leaves: Leaves) -> Option<Leaves> {
        matches!(leaves, Leaves::Dense { .. }).then_some(leaves)
    }
}

impl dyn PredictionStrategy {
    /// Returns the concrete strategy if its type is `T`.
    pub fn downcast_ref<T: PredictionStrategy>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

impl PartialEq for dyn PredictionStrategy {
    fn eq(&self, other: &Self) -> bool {
        self.dyn_eq(other)
    }
}

/// Equality for trait objects. Values of different types are unequal.
pub(crate) trait DynEq: Any {
    fn dyn_eq(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> DynEq for T {
    fn dyn_eq(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// The error of [`PredictionStrategy::check_joinable`] for forests that have different targets.
pub(crate) fn check_same_target(is_same: bool) -> Result<()> {
    ensure!(is_same, "y must be that of the earlier fit");
    Ok(())
}
