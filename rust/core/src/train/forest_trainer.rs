//! Training the trees of any kind of forest.

use std::sync::Arc;

use super::common::{assemble_ensemble, estimate_scratch_bytes};
use super::honesty::repopulate_leaves;
use super::leaf_estimator::{ClippingContext, LeafEstimator};
use super::template::{check_template, truncate_tree};
use crate::builder::{MonotonicTarget, TreeBuilder};
use crate::criterion::Criterion;
use crate::data::{ClassLabels, Dataset};
use crate::model::{LeafWeights, Tree, TreeEnsemble};
use crate::params::{ForestParams, Honesty};
use crate::predict::{Forest, PredictionStrategy};
use crate::sampling::{Sample, Sampler};
use crate::splitter::TrainingFeatures;
use crate::traversal::RowRouter;
use crate::util::{ExecutionContext, Result, SeedStream, check_memory, ensure};

/// What a [`Forest`] learns to predict. The implementations are in [`tasks`](crate::tasks).
///
/// The trait is sealed: it cannot be implemented outside this crate.
pub trait Target: Sync {
    /// Validates the target, and calls `ForestTrainer::train` with this kind's criterion, leaf
    /// estimator and prediction strategy.
    #[doc(hidden)]
    fn train_forest(&self, trainer: &ForestTrainer) -> Result<Forest>;
}

impl Forest {
    /// Fits a forest of the kind that `target` determines.
    pub fn fit(
        data: &Dataset,
        target: &dyn Target,
        params: &ForestParams,
        context: &ExecutionContext,
    ) -> Result<Self> {
        params.validate()?;
        target.train_forest(&ForestTrainer { data, params, context, template: None })
    }

    /// Fits a forest without a split search, by truncating the trees of `template`.
    ///
    /// The template must have been fitted on the same data and target, with parameters that differ
    /// only by a lower `min_samples_split`. The trees are then those that [`Forest::fit`] would
    /// build, except that they keep the template's impurity importances.
    #[doc(hidden)]
    pub fn fit_from_template(
        data: &Dataset,
        target: &dyn Target,
        params: &ForestParams,
        template: &Self,
        context: &ExecutionContext,
    ) -> Result<Self> {
        params.validate()?;
        let template = Some(&template.ensemble);
        target.train_forest(&ForestTrainer { data, params, context, template })
    }
}

/// The optional training features that a kind of forest uses. The default is none of them.
pub(crate) struct TrainingOptions<'a> {
    /// The classes to reweight to equal total weight in each tree's sample.
    pub balanced_classes: Option<&'a ClassLabels>,
    /// The target that `monotonic_cst` constrains. `None` rejects constraints.
    pub monotonic_target: Option<MonotonicTarget<'a>>,
    /// Whether [`ForestParams::weighted_sampling`] applies.
    pub supports_weighted_sampling: bool,
    /// Whether [`HonestPruning::Never`](crate::HonestPruning::Never) is allowed.
    pub supports_empty_leaves: bool,
    /// The number of statistics that the criterion keeps for each row, for the memory check.
    pub statistic_count: usize,
}

impl Default for TrainingOptions<'_> {
    fn default() -> Self {
        Self {
            balanced_classes: None,
            monotonic_target: None,
            supports_weighted_sampling: false,
            supports_empty_leaves: false,
            statistic_count: 1,
        }
    }
}

/// The inputs of one fit that do not depend on the kind of forest.
pub struct ForestTrainer<'a> {
    pub(crate) data: &'a Dataset<'a>,
    pub(crate) params: &'a ForestParams,
    context: &'a ExecutionContext,
    template: Option<&'a TreeEnsemble>,
}

impl ForestTrainer<'_> {
    /// Trains the trees in parallel. Only `criterion` runs in inner loops, so only it is generic.
    pub(crate) fn train<C: Criterion>(
        &self,
        criterion: C,
        leaf_estimator: &dyn LeafEstimator,
        strategy: Arc<dyn PredictionStrategy>,
        options: &TrainingOptions,
    ) -> Result<Forest> {
        let Self { data, params, context, template } = *self;
        let sampler = self.create_sampler(options)?;
        params.tree.check_monotonic_constraints(options.monotonic_target.is_some(), &data.table)?;
        let monotonic_target = options.monotonic_target.filter(|_| params.tree.is_constrained());
        let tree_count =
            params.n_estimators.next_multiple_of(params.group_size) - params.first_tree;
        let features = TrainingFeatures::new(data, &params.tree, context)?;
        if let Some(template) = template {
            check_template(template, features.fingerprint, &sampler, params, tree_count)?;
        }

        let thread_count = context.thread_count().min(2 * tree_count);
        let scratch_bytes =
            thread_count * estimate_scratch_bytes(&features, options.statistic_count);
        check_memory("the split search", &[scratch_bytes])?;
        let create_scratch = || {
            let mut builder = TreeBuilder::new(&features, &params.tree, tree_count, context);
            builder.uses_all_rows = !sampler.has_oob_rows();
            let router =
                RowRouter::new(context.simd_level, &features.columns, &features.categories);
            (builder, criterion.clone(), router, Sample::default())
        };
        let train_tree = |scratch: &mut (TreeBuilder, C, RowRouter, Sample), index| {
            let (builder, criterion, router, sample) = scratch;
            sampler.draw_sample_into(index, sample);
            let (rows, weights) = (sample.list_split_rows(context.simd_level), &sample.weights);
            let (mut topology, importance) = if let Some(template) = template {
                let tree = &template.trees[index];
                let topology = truncate_tree(tree, router, rows, params.tree.min_samples_split);
                (topology, tree.importance.clone())
            } else {
                let seed =
                    SeedStream::TreeBuilding.derive_seed(params.seed, params.first_tree + index);
                let topology = builder.build(criterion, rows, weights, monotonic_target, seed)?;
                let importance = builder.compute_importance(&topology);
                (topology, importance)
            };
            if let Some(Honesty { prune, .. }) = params.honesty {
                repopulate_leaves(
                    &mut topology,
                    router,
                    sample,
                    leaf_estimator,
                    prune,
                    &params.tree,
                );
            }
            let mut tree = Tree::new(
                topology.splits,
                (&features.categories, topology.category_order),
                leaf_estimator.estimate_leaves(&topology.leaf_rows, sample),
                LeafWeights::new(&topology.leaf_rows, weights),
                importance,
                topology.float32_ties,
            );
            tree.distributions =
                leaf_estimator.estimate_distributions(&topology.leaf_rows, sample).map(Box::new);
            if monotonic_target.is_some() {
                let clipping = ClippingContext {
                    directions: &params.tree.monotonic_cst,
                    leaf_rows: &topology.leaf_rows,
                    sample,
                    leaf_width: strategy.leaf_width(),
                    tree_index: params.first_tree + index,
                };
                leaf_estimator.clip_leaves(&mut tree, &clipping);
            }
            // Extrapolate from the first tree, to fail early if the forest cannot fit in memory.
            if index == 0 {
                let forest_bytes = tree_count.saturating_mul(tree.size_in_bytes());
                check_memory(
                    &format!("{tree_count} trees"),
                    &[forest_bytes.saturating_add(scratch_bytes)],
                )?;
            }
            Ok(tree)
        };
        let trees = context.map(0..tree_count, create_scratch, train_tree)?;
        Ok(Forest { ensemble: assemble_ensemble(trees, &features, sampler), strategy })
    }

    fn create_sampler(&self, options: &TrainingOptions) -> Result<Sampler> {
        let mut sampler = Sampler::for_forest(self.data, self.params, options.balanced_classes)?;
        if self.params.weighted_sampling && options.supports_weighted_sampling {
            sampler.enable_weighted_sampling(self.data);
        }
        ensure!(
            options.supports_empty_leaves || !sampler.keeps_empty_leaves(),
            "prune='never' is not supported, because this kind of forest cannot keep empty leaves"
        );
        Ok(sampler)
    }
}
