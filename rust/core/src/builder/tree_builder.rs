//! The tree builder, which prepares one tree's limits and category order, has it grown, and
//! assembles the result.

use std::sync::Mutex;

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use super::category_order::fit_category_order;
use super::grower::{GrowthContext, SubtreeGrower, SubtreeRoot};
use super::monotonic::MonotonicTarget;
use super::numbering::assemble_topology;
use super::pruning::prune_tree;
use super::topology::TreeTopology;
use crate::criterion::{Criterion, NodeRows, TreeWeights};
use crate::data::{PaddedRows, Ranks};
use crate::model::CategoryOrder;
use crate::params::{MaxFeatures, Splitter, TreeParams};
use crate::splitter::{GAIN_TOLERANCE, TrainingFeatures, TreeContext};
use crate::util::{
    ExecutionContext, PoissonSampler, Result, SIMD_PADDING, derive_seed, ensure_len,
};

/// Builds trees. Each thread has one, and reuses its buffers for every tree.
pub(crate) struct TreeBuilder<'a> {
    features: &'a TrainingFeatures<'a>,
    params: &'a TreeParams,
    execution: &'a ExecutionContext,
    /// Whether every tree has all rows of the data set.
    pub uses_all_rows: bool,
    /// See [`TreeContext::is_parallel`].
    is_parallel: bool,
    /// Draws each node's number of features, if `max_features` is Poisson-distributed as in grf.
    max_features_sampler: Option<PoissonSampler>,
    grower: SubtreeGrower<'a>,
    /// The growers that no task is using.
    idle_growers: Mutex<Vec<SubtreeGrower<'a>>>,
    /// Scratch space for the total gain of each feature. It is all zero between trees.
    feature_gains: Vec<f64>,
}

impl<'a> TreeBuilder<'a> {
    /// `tree_count` is the number of trees that can be built at the same time.
    pub fn new(
        features: &'a TrainingFeatures<'a>,
        params: &'a TreeParams,
        tree_count: usize,
        execution: &'a ExecutionContext,
    ) -> Self {
        let max_features_sampler = (params.max_features == MaxFeatures::Poisson).then(|| {
            PoissonSampler::new(params.max_features.resolve_count(features.columns.len()))
        });
        // Whole trees are the cheaper tasks, as long as they leave no thread idle for long.
        let thread_count = execution.thread_count();
        let has_idle_threads =
            tree_count < 4 * thread_count && !tree_count.is_multiple_of(thread_count);
        Self {
            features,
            params,
            execution,
            uses_all_rows: false,
            is_parallel: has_idle_threads && params.max_leaf_nodes.is_none(),
            max_features_sampler,
            grower: SubtreeGrower::new(features),
            idle_growers: Mutex::default(),
            feature_gains: vec![],
        }
    }

    /// Builds a tree on `rows`, which must be in ascending order. `weights` is indexed by row of
    /// the data set, as is the `monotonic_target`, without which `params.monotonic_cst` is not
    /// enforced. Fails only if the execution is cancelled.
    pub fn build<C: Criterion>(
        &mut self,
        criterion: &mut C,
        mut rows: Vec<u32>,
        weights: &[f64],
        monotonic_target: Option<MonotonicTarget>,
        seed: u64,
    ) -> Result<TreeTopology> {
        let (features, params, simd_level) =
            (self.features, self.params, self.execution.simd_level);
        let row_count = rows.len();
        assert_eq!(weights.len(), features.table.row_count());
        assert!(rows.iter().copied().max().is_none_or(|row| (row as usize) < weights.len()));
        rows.extend([0; SIMD_PADDING]);
        let tree_weights = dispatch!(simd_level, _simd => TreeWeights::new(weights, row_count));
        criterion.start_tree(&tree_weights);
        let mut category_order = None;
        if !features.categories.is_empty() && row_count > 0 {
            // SAFETY: the rows are checked above.
            let rows = unsafe { PaddedRows::new(&mut rows, row_count, weights.len()) };
            let root = NodeRows { rows, weights: &tree_weights, needs_row_counts: false };
            category_order =
                dispatch!(simd_level, simd => self.order_categories(simd, criterion, &root, seed));
        }
        let category_order =
            category_order.unwrap_or_else(|| CategoryOrder::all_missing(&features.categories));

        // Only these three parameters need the total weight. It is reduced by the tolerance so that
        // rounding error cannot reject a split that meets a limit exactly.
        let TreeParams { min_weight_fraction_leaf, min_impurity_decrease, ccp_alpha, .. } = *params;
        let needs_total_weight = min_weight_fraction_leaf + min_impurity_decrease + ccp_alpha > 0.0;
        let summed_rows = &rows[..if needs_total_weight { row_count } else { 0 }];
        let total_weight = (1.0 - GAIN_TOLERANCE)
            * summed_rows.iter().map(|&row| weights[row as usize]).sum::<f64>();
        // The gain scale can underflow to 0. `max` maps the NaN of 0 / 0 to 0, which is no limit.
        let gain_scale = criterion.gain_scale();
        let to_gain = |impurity: f64| (total_weight * impurity / gain_scale).max(0.0);
        let max_features = params.max_features.resolve_count(features.columns.len());
        // A tree that involves no randomness can be checked against other implementations of CART.
        let is_deterministic = params.splitter == Splitter::Best
            && max_features == features.columns.len()
            && self.uses_all_rows;
        let tree = TreeContext {
            execution: self.execution,
            weights: tree_weights,
            dense_ranks: features.ranks.and_then(Ranks::as_dense),
            category_order: &category_order,
            min_child_weight: total_weight * min_weight_fraction_leaf,
            needs_precise_gains: needs_total_weight || is_deterministic,
            is_parallel: self.is_parallel,
        };
        let context = GrowthContext {
            features,
            params,
            tree: &tree,
            monotonic_target,
            max_features,
            max_features_sampler: self.max_features_sampler.as_ref(),
            min_gain: to_gain(min_impurity_decrease),
            idle_growers: &self.idle_growers,
            subtrees: Mutex::default(),
        };
        let root = SubtreeRoot { row_count, parent_seed: seed, ..SubtreeRoot::default() };
        // SAFETY: the rows are checked above.
        unsafe { self.grower.grow_with_tasks(criterion, &context, root, &mut rows) };
        // A cancelled search reports no split, so the tree may be incomplete.
        self.execution.check_cancelled()?;
        rows.truncate(row_count);
        let entries = &self.grower.entries;
        let mut topology = dispatch!(simd_level, simd => assemble_topology(simd, features, entries, rows, category_order, self.is_parallel));
        if ccp_alpha > 0.0 {
            prune_tree(&mut topology, to_gain(ccp_alpha) / (1.0 - GAIN_TOLERANCE));
        }
        Ok(topology)
    }

    /// Orders the categories by the statistics of `root`. Returns `None` if it must be a leaf.
    #[simd]
    fn order_categories<S: Simd, C: Criterion>(
        &mut self,
        simd: S,
        criterion: &mut C,
        root: &NodeRows,
        seed: u64,
    ) -> Option<CategoryOrder> {
        let statistics = self.grower.splitter.get_statistics_mut();
        if !criterion.write_statistics(simd, root, statistics) {
            return None;
        }
        let (channels, seed) = (criterion.list_response_channels(statistics), derive_seed(seed, 0));
        Some(fit_category_order(simd, self.features, &root.rows, statistics, &channels, seed))
    }

    /// Returns the impurity-based feature importances of one tree: `(feature, fraction of the total
    /// gain)` for each feature that it splits on, in ascending order of feature.
    pub fn compute_importance(&mut self, topology: &TreeTopology) -> Vec<(u32, f64)> {
        let feature_gains = ensure_len(&mut self.feature_gains, self.features.columns.len());
        let mut used_features = vec![];
        for (split, gain) in topology.splits.iter().zip(&topology.gains) {
            if feature_gains[split.feature()] == 0.0 {
                used_features.push(split.feature());
            }
            feature_gains[split.feature()] += gain;
        }
        used_features.sort_unstable();
        let total_gain: f64 = used_features.iter().map(|&feature| feature_gains[feature]).sum();
        used_features
            .iter()
            .map(|&feature| {
                (feature as u32, std::mem::take(&mut feature_gains[feature]) / total_gain)
            })
            .collect()
    }
}
