//! A fitted gradient boosting model.

use std::sync::Arc;

use ndarray::Array2;

use super::forest::Forest;
use super::mean_strategy::MeanStrategy;
use super::query::Query;
use super::strategy::PredictionStrategy;
use super::tree_model::TreeModel;
use crate::model::TreeEnsemble;
use crate::util::{ExecutionContext, Result};

/// Cross-fitted gradient boosted trees. Create them with [`BoostedTrees::fit`].
///
/// There is one booster for each fold, which was trained on all the other folds. The model
/// predicts the mean of the boosters' scores. Out of bag, a row gets the score of the one booster
/// that was not trained on it. A model that was fitted without cross-validation has one fold, and
/// no out-of-bag rows.
///
/// # Invariants
///
/// - Tree `round * fold_count + fold` belongs to the booster of `fold`, and all boosters have the
///   same number of rounds.
/// - The first tree of each booster includes that booster's base score.
/// - Leaf values are premultiplied by the round count. The *mean* over a booster's trees is
///   therefore its score, and every algorithm that averages leaves applies unchanged.
#[derive(Clone, Debug, PartialEq)]
pub struct BoostedTrees {
    pub(crate) ensemble: TreeEnsemble,
    /// The same as the fold count of the ensemble's sampler.
    pub(crate) fold_count: usize,
    pub(crate) output_count: usize,
}

impl TreeModel for BoostedTrees {
    fn ensemble(&self) -> &TreeEnsemble {
        &self.ensemble
    }

    fn output_count(&self) -> usize {
        self.output_count
    }

    fn averages_leaves(&self) -> bool {
        true
    }
}

impl BoostedTrees {
    /// Predicts raw scores for a [`&Table`](crate::Table) or a [`Query`].
    ///
    /// The matrix has a row for each result, and a column for each output or class. The softmax of
    /// a classifier's scores gives the class probabilities.
    pub fn predict<'a>(
        &self,
        query: impl Into<Query<'a>>,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        PredictionStrategy::predict(&self.strategy(), &self.ensemble, query.into(), context)
    }

    /// The number of folds, and of boosters.
    pub fn fold_count(&self) -> usize {
        self.fold_count
    }

    /// The number of boosting rounds that early stopping selected.
    pub fn round_count(&self) -> usize {
        self.ensemble.trees.len() / self.fold_count
    }

    /// Returns a forest that shares these trees, and makes the same predictions. Its trees do not
    /// predict the target individually.
    #[doc(hidden)]
    pub fn to_forest(&self) -> Forest {
        Forest { ensemble: self.ensemble.clone(), strategy: Arc::new(self.strategy()) }
    }

    pub(crate) fn strategy(&self) -> MeanStrategy {
        MeanStrategy { output_count: self.output_count }
    }
}
