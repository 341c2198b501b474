//! A fitted forest of any kind.

use std::sync::Arc;

use ndarray::{Array1, Array2};

use super::query::Query;
use super::strategy::PredictionStrategy;
use super::tree_model::{TreeModel, require_averaged_leaves};
use super::variance::Estimates;
use crate::model::TreeEnsemble;
use crate::sampling::Sampler;
use crate::util::{Error, ExecutionContext, Result, ensure};

/// A fitted forest: independently trained trees, and the strategy that turns their leaves into
/// predictions. Create one with [`Forest::fit`].
///
/// Queries that apply to one kind of forest are in [`tasks`](crate::tasks), and inspection is in
/// [`explain`](crate::explain).
#[derive(Clone, Debug)]
pub struct Forest {
    pub(crate) ensemble: TreeEnsemble,
    pub(crate) strategy: Arc<dyn PredictionStrategy>,
}

impl PartialEq for Forest {
    fn eq(&self, other: &Self) -> bool {
        self.ensemble == other.ensemble && *self.strategy == *other.strategy
    }
}

impl TreeModel for Forest {
    fn ensemble(&self) -> &TreeEnsemble {
        &self.ensemble
    }

    fn output_count(&self) -> usize {
        self.strategy.output_count()
    }

    fn averages_leaves(&self) -> bool {
        self.strategy.averages_leaves()
    }
}

impl Forest {
    /// Predicts a [`&Table`](crate::Table) or a [`Query`].
    ///
    /// The matrix has a row for each result, and a column for each output, class or relevant
    /// parameter. A quantile forest predicts the median. Singular moment equations give NaN.
    pub fn predict<'a>(
        &self,
        query: impl Into<Query<'a>>,
        context: &ExecutionContext,
    ) -> Result<Array2<f64>> {
        self.strategy.predict(&self.ensemble, query.into(), context)
    }

    /// Predicts with standard errors, which need a [`group_size`](crate::ForestParams::group_size) of at
    /// least 2.
    pub fn predict_with_std_errors<'a>(
        &self,
        query: impl Into<Query<'a>>,
        context: &ExecutionContext,
    ) -> Result<Estimates> {
        self.strategy.predict_with_std_errors(&self.ensemble, query.into(), context)
    }

    /// Returns a forest that has only one of the trees.
    pub fn select_tree(&self, tree_index: usize) -> Result<Self> {
        Ok(Self {
            ensemble: self.ensemble.select_tree(tree_index)?,
            strategy: self.strategy.clone(),
        })
    }

    /// Returns a forest that predicts the weighted mean of this forest's trees.
    pub fn with_tree_weights(&self, weights: &[f64]) -> Result<Self> {
        require_averaged_leaves(self, "weighted voting")?;
        check_tree_weight_count(&self.ensemble, weights)?;
        let mean = Array1::from(weights.to_vec()).sum() / weights.len() as f64;
        ensure!(
            mean > 0.0 && mean.is_finite(),
            "the tree weights must have a positive, finite mean, not {mean}"
        );
        let mut forest = self.clone();
        for (tree, weight) in forest.ensemble.trees.iter_mut().zip(weights) {
            Arc::make_mut(tree).leaves.scale(weight / mean);
        }
        Ok(forest)
    }

    /// Concatenates forests that were fitted on the same data, each with a
    /// [`first_tree`](crate::ForestParams::first_tree) at which the previous one ends. If their targets
    /// are the same too, the result is bit-identical to a single fit of all the trees.
    pub fn join<'a>(forests: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        Self::concatenate(forests, |joined, next| {
            ensure!(
                next.ensemble.require_fingerprint()? == joined.ensemble.require_fingerprint()?,
                "X must be the rows of the earlier fit"
            );
            let mut sampler = next.ensemble.sampler.clone();
            sampler.first_tree = sampler.first_tree.wrapping_sub(joined.ensemble.trees.len());
            ensure!(
                sampler == joined.ensemble.sampler,
                "sample_weight, clusters, random_state and the sampling parameters must be those \
                 of the earlier fit"
            );
            joined.strategy.check_joinable(&*next.strategy)?;
            // State that was derived from the earlier trees alone, such as a calibration, is stale.
            joined.strategy = next.strategy.clone();
            Ok(())
        })
    }

    /// Concatenates regression or classification forests that were fitted on different rows with
    /// the same columns. The result predicts the mean of all trees, and has no out-of-bag rows.
    pub fn pool<'a>(forests: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let get_leaf_layout =
            |ensemble: &TreeEnsemble| std::mem::discriminant(&ensemble.trees[0].leaves);
        let mut pooled = Self::concatenate(forests, |Self { ensemble, strategy }, next| {
            ensure!(
                ensemble.feature_count == next.ensemble.feature_count
                    && ensemble.categorical_features == next.ensemble.categorical_features
                    && get_leaf_layout(ensemble) == get_leaf_layout(&next.ensemble)
                    && **strategy == *next.strategy,
                "pooled forests need the same columns and outputs"
            );
            ensemble.features_with_missing.extend(&next.ensemble.features_with_missing);
            ensemble.features_with_missing.sort_unstable();
            ensemble.features_with_missing.dedup();
            Ok(())
        })?;
        require_averaged_leaves(&pooled, "pooling")?;
        (pooled.ensemble.fingerprint, pooled.ensemble.sampler) = (None, Sampler::default());
        Ok(pooled)
    }

    /// Appends the trees of each forest to the first. `merge_metadata(combined, next)` runs before
    /// each append, and fails if the forests are incompatible.
    fn concatenate<'a>(
        forests: impl IntoIterator<Item = &'a Self>,
        merge_metadata: impl Fn(&mut Self, &Self) -> Result<()>,
    ) -> Result<Self> {
        let mut forests = forests.into_iter();
        let first =
            forests.next().ok_or_else(|| Error::Invalid("the list of forests is empty".into()));
        let mut combined = first?.clone();
        for forest in forests {
            merge_metadata(&mut combined, forest)?;
            combined.ensemble.trees.extend_from_slice(&forest.ensemble.trees);
        }
        Ok(combined)
    }
}

/// Fails unless there is one weight for each tree.
pub(crate) fn check_tree_weight_count(ensemble: &TreeEnsemble, weights: &[f64]) -> Result<()> {
    let (weight_count, tree_count) = (weights.len(), ensemble.trees.len());
    ensure!(
        weight_count == tree_count,
        "there are {weight_count} tree weights for {tree_count} trees"
    );
    Ok(())
}
