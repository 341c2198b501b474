//! The top-level loop of one node's search: sample features, evaluate them and partition the rows.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use super::context::SplitContext;
use super::feature_batch::{FeatureBatch, MISSING_KEY};
use super::feature_reader::read_dense_keys;
use super::feature_sampler::{FeatureSampler, MAX_DRAWS};
use super::features::TrainingFeatures;
use super::group_keys::PackedNode;
use super::group_search::MAX_KEY_BITS;
use super::packed_search::PackedSearch;
use super::partition::{Partition, partition_rows};
use super::random::{RandomSplitter, draw_threshold, to_key};
use super::scoring::{BestSplit, Scorer};
use super::search::BatchSearch;
use super::sparse::{RandomThresholds, SparseReader};
use super::split::{ChosenSplit, SearchResult, SplitRecord};
use super::subsets::MAX_SUBSET_ROWS;
use crate::criterion::{Accumulator, Criterion, NodeRows, RowStatistics};
use crate::data::{PaddedRows, Ranks};
use crate::model::CategoryOrder;
use crate::params::Splitter;
use crate::util::{LANES, SIMD_PADDING, count_vectors};

/// The approximate limit on the rows times features times channels in a batch.
const MAX_BATCH_SIZE: usize = 1 << 23;

/// One thread's statistics and buffers for one accumulator.
#[derive(Default)]
struct Workspace<A: Accumulator> {
    statistics: RowStatistics<A>,
    search: BatchSearch<A>,
}

/// One thread's sampler and readers of features.
struct FeatureSource<'a> {
    features: &'a TrainingFeatures<'a>,
    sampler: FeatureSampler,
    sparse: Option<SparseReader<'a>>,
    random: RandomSplitter,
    batch: Box<FeatureBatch>,
    /// The batch that contains the best split so far. Its keys are needed to partition the rows.
    best_batch: Box<FeatureBatch>,
}

/// Finds and applies the best split of a node. Each thread has one, and reuses its buffers.
pub(crate) struct NodeSplitter<'a> {
    source: FeatureSource<'a>,
    packed: PackedSearch,
    fixed_point: Workspace<i32>,
    floating_point: Workspace<f64>,
    partition_scratch: Vec<u32>,
}

impl<'a> NodeSplitter<'a> {
    pub fn new(features: &'a TrainingFeatures<'a>) -> Self {
        let sparse = features.table.as_sparse().zip(features.ranks.and_then(Ranks::as_sparse));
        let source = FeatureSource {
            features,
            sampler: FeatureSampler::new(&features.has_missing),
            sparse: sparse.map(|(matrix, ranks)| SparseReader::new(matrix, ranks)),
            random: RandomSplitter::default(),
            batch: Box::default(),
            best_batch: Box::default(),
        };
        let (fixed_point, floating_point) = Default::default();
        Self {
            source,
            packed: PackedSearch::default(),
            fixed_point,
            floating_point,
            partition_scratch: vec![],
        }
    }

    /// Resets all state from the previous tree or subtree.
    pub fn start_tree(&mut self, category_order: &CategoryOrder) {
        if self.source.features.splitter == Splitter::Random {
            self.source.random.start_tree(category_order);
        }
        self.source.sampler.start_tree();
    }

    /// Returns a buffer for the row statistics of a node that is not being split.
    pub fn get_statistics_mut(&mut self) -> &mut RowStatistics<f64> {
        &mut self.floating_point.statistics
    }

    /// Finds the best split among the sampled features. If there is one, this moves the left
    /// child's rows to the front of `rows`, writes `record` and returns true.
    ///
    /// # Safety
    ///
    /// `rows` must start with the node's rows, which must be rows of the table. At least
    /// [`SIMD_PADDING`] entries must follow them.
    #[inline(always)]
    pub unsafe fn split_node<S: Simd, C: Criterion>(
        &mut self,
        simd: S,
        criterion: &mut C,
        context: &SplitContext,
        rows: &mut [u32],
        record: &mut SplitRecord,
    ) -> bool {
        let (row_count, features, tree) = (context.range.len(), self.source.features, context.tree);
        if let Some(sparse) = &mut self.source.sparse {
            sparse.start_node(simd, &rows[..row_count], context.max_features);
        }
        let has_constraints = context.monotonic.is_some() || tree.min_child_weight > 0.0;
        if row_count == 2
            && !has_constraints
            && let Some(pair) = rows.first_chunk_mut()
            && let Some(gain) = criterion.compute_pair_gain(*pair, &tree.weights)
        {
            return gain > 0.0 && self.source.split_pair(simd, gain, context, pair, record);
        }

        let following_rows =
            *rows[row_count..].first_chunk::<SIMD_PADDING>().expect("rows are padded");
        // SAFETY: the caller guarantees the rows, and a node has at least two.
        let padded_rows = unsafe { PaddedRows::new(rows, row_count, tree.weights.values.len()) };
        let node = NodeRows {
            rows: padded_rows,
            weights: &tree.weights,
            needs_row_counts: context.min_child_rows > 1,
        };
        let is_fixed_point = C::SUPPORTS_FIXED_POINT
            && !has_constraints
            && !tree.needs_precise_gains
            && criterion.fits_fixed_point(&node);
        let (mut result, mut split) = (SearchResult::Unsupported, ChosenSplit::default());
        let mut keys: &[_] = &[];
        if is_fixed_point
            && features.key_bits <= MAX_KEY_BITS
            && let Some(ranks) = tree.dense_ranks
        {
            let packed_node = PackedNode { features, ranks, tree, rows: padded_rows };
            let (search, source) = (&mut self.packed, (&packed_node, &mut self.source.sampler));
            if row_count <= MAX_SUBSET_ROWS && context.min_child_rows == 1 {
                result = search.search_subsets(
                    simd,
                    criterion,
                    (source.0, source.1),
                    context,
                    &mut split,
                );
            }
            if result == SearchResult::Unsupported {
                result = if row_count <= LANES {
                    search.search::<S, C, true>(simd, criterion, source, context, &mut split)
                } else {
                    search.search::<S, C, false>(simd, criterion, source, context, &mut split)
                };
            }
            if result == SearchResult::Split {
                keys = &search.best_keys[..count_vectors(row_count)];
            }
        }
        if let SearchResult::Unsupported | SearchResult::Imprecise = result {
            if is_fixed_point && result == SearchResult::Unsupported {
                result = self.source.search(
                    simd,
                    criterion,
                    (&node, context),
                    &mut self.fixed_point,
                    &mut split,
                );
            }
            if let SearchResult::Unsupported | SearchResult::Imprecise = result {
                result = self.source.search(
                    simd,
                    criterion,
                    (&node, context),
                    &mut self.floating_point,
                    &mut split,
                );
            }
            if result == SearchResult::Split {
                keys = self.source.best_batch.get_keys(split.slot);
            }
        }
        if result == SearchResult::Split {
            let partition = partition_rows(
                simd,
                (keys, split.max_left_key),
                (rows, row_count),
                &mut self.partition_scratch,
            );
            features.record_split(&split, partition, &mut rows[..row_count], record);
        }
        rows[row_count..][..SIMD_PADDING].copy_from_slice(&following_rows);
        result == SearchResult::Split
    }
}

impl FeatureSource<'_> {
    /// Splits a node of two `rows`. Every feature that varies has the same `gain`, so the first is
    /// the best.
    #[inline(always)]
    fn split_pair<S: Simd>(
        &mut self,
        simd: S,
        gain: f64,
        context: &SplitContext,
        rows: &mut [u32; 2],
        record: &mut SplitRecord,
    ) -> bool {
        self.sampler.start_node(context.seed);
        while !self.sampler.is_exhausted() {
            let feature = self.sampler.draw_feature();
            if self.sparse.as_ref().is_some_and(|sparse| sparse.is_known_zero(feature as usize)) {
                continue;
            }
            let (keys, random_threshold) = self.read_pair_keys(simd, feature, *rows, context);
            if keys[0] != keys[1] {
                let boundary_keys = [keys[0].min(keys[1]), keys[0].max(keys[1])];
                *rows =
                    std::hint::select_unpredictable(keys[0] < keys[1], *rows, [rows[1], rows[0]]);
                let missing_key = (boundary_keys[0] == MISSING_KEY).then_some(MISSING_KEY);
                let split = ChosenSplit {
                    feature: feature as usize,
                    gain,
                    missing_key,
                    random_threshold,
                    slot: 0,
                    max_left_key: boundary_keys[0],
                };
                self.features.record_split(
                    &split,
                    Partition { left_row_count: 1, boundary_keys },
                    rows,
                    record,
                );
                return true;
            }
        }
        false
    }

    /// Returns the keys of two `rows`, and the threshold if it is random.
    #[inline(always)]
    fn read_pair_keys<S: Simd>(
        &self,
        simd: S,
        feature: u32,
        rows: [u32; 2],
        context: &SplitContext,
    ) -> ([i32; 2], Option<f64>) {
        let (features, order, column) =
            (self.features, context.tree.category_order, feature as usize);
        let ranks = match (context.tree.dense_ranks, &self.sparse) {
            (Some(ranks), _) => Some(ranks.read_ranks(rows, column)),
            (_, Some(sparse)) if features.splitter == Splitter::Best => {
                Some(rows.map(|row| sparse.find_rank(row, column)))
            }
            _ => None,
        };
        if let Some(ranks) = ranks {
            let mut keys = ranks.map(u32::cast_signed);
            features.apply_category_order(order, column, &mut keys);
            return (keys, None);
        }
        let values = [features.get_value(rows[0], column), features.get_value(rows[1], column)]
            .map(|value| features.categories.encode_value(order, column, value));
        let threshold = draw_threshold(
            simd,
            (feature, context.seed, features.float32_thresholds),
            values.into_iter(),
        );
        (values.map(|value| to_key(value, threshold)), Some(threshold))
    }

    /// Searches a node of any size with the accumulator `A`.
    #[simd]
    #[inline(never)]
    fn search<S: Simd, C: Criterion, A: Accumulator>(
        &mut self,
        simd: S,
        criterion: &mut C,
        (node, context): (&NodeRows, &SplitContext),
        workspace: &mut Workspace<A>,
        split: &mut ChosenSplit,
    ) -> SearchResult {
        let (Workspace { statistics, search }, features) = (workspace, self.features);
        if !criterion.write_statistics(simd, node, statistics) {
            return SearchResult::Leaf;
        }
        if statistics.gain_units.min_precise_gain == f64::INFINITY {
            return SearchResult::Imprecise;
        }
        let scorer = Scorer::new(statistics, context);
        search.start_node(statistics, features.key_bits);
        self.sampler.start_node(context.seed);

        let max_batch_draws = count_batch_features(statistics, features.key_bits);
        // Every feature that varies splits two rows with the same gain, so the first is enough,
        // unless a monotonic constraint could reject its split.
        let is_one_feature_enough = node.rows.len() == 2 && context.monotonic.is_none();
        let max_draws = if is_one_feature_enough { 1 } else { context.max_features };
        let (mut best, mut has_varying_feature) = (BestSplit::default(), false);
        while let Some(draw_count) =
            self.sampler.count_next_draws(max_draws, max_batch_draws, has_varying_feature)
        {
            if !self.read_batch(simd, &node.rows, context, draw_count) {
                continue;
            }
            if context.tree.execution.check_cancelled().is_err() {
                return SearchResult::Leaf;
            }
            (has_varying_feature, best.is_in_batch) = (true, false);
            let batch = &mut *self.batch;
            let mut random = features.ranks.is_none().then_some(&self.random);
            if let Some(random) = random.take_if(|_| criterion.uses_sorted_scan(statistics, 2)) {
                for slot in 0..batch.slots.len() {
                    random.write_keys(simd, batch, slot);
                }
            }
            search.search_batch(simd, (&scorer, criterion), (random, batch), &mut best);
            if let Some(random) = random.filter(|_| best.is_in_batch) {
                random.write_keys(simd, batch, (best.id >> features.key_bits) as usize);
            }
            if best.is_in_batch {
                std::mem::swap(&mut self.batch, &mut self.best_batch);
            }
            let has_max_gain =
                best.gain * (1.0 + A::TIE_TOLERANCE) >= statistics.gain_units.max_gain;
            if (self.sampler.drawn_count >= max_draws)
                | (has_max_gain & criterion.is_gain_bounded())
            {
                break;
            }
        }
        let result = SearchResult::from_gain(best.gain, &statistics.gain_units, &mut split.gain);
        if result == SearchResult::Split {
            let (batch, slot) = (&mut *self.best_batch, (best.id >> features.key_bits) as usize);
            batch.expand_keys(slot, node.rows.len());
            (split.slot, split.max_left_key) =
                (slot, best.id & ((1_u32 << features.key_bits) - 1) as i32);
            (split.feature, split.missing_key) =
                (batch.slots[slot].feature(), batch.slots[slot].missing_key);
            split.random_threshold = batch.random_thresholds.get(slot).copied();
        }
        result
    }

    /// Draws `draw_count` features and reads them into `batch`. Returns whether any varies.
    #[inline(always)]
    fn read_batch<S: Simd>(
        &mut self,
        simd: S,
        rows: &PaddedRows,
        context: &SplitContext,
        draw_count: usize,
    ) -> bool {
        let (features, batch) = (self.features, &mut *self.batch);
        let (candidates, mut constants) = match &self.sparse {
            Some(sparse) => {
                let is_zero = |feature| sparse.is_known_zero(feature);
                self.sampler.draw_candidates(draw_count, context.range, is_zero)
            }
            None => self.sampler.draw_candidates(draw_count, context.range, |_| false),
        };
        if candidates.is_empty() {
            return false;
        }
        if let Some(ranks) = context.tree.dense_ranks {
            read_dense_keys(simd, (features, ranks, context), (rows, candidates), batch);
        } else if let Some(sparse) = &self.sparse {
            let (seed, aligns_to_float32) = (context.seed, features.float32_thresholds);
            let random = (features.ranks.filter(|_| features.splitter == Splitter::Random))
                .map(|ranks| RandomThresholds { seed, ranks, aligns_to_float32 });
            sparse.read_keys(simd, (rows, candidates), random, batch);
        } else {
            self.random.read_values(simd, features, (rows, candidates, context.seed), batch);
        }
        let mut has_varying_feature = false;
        for slot in &mut batch.slots {
            constants.mark_feature(slot.feature(), slot.key_span() == 0);
            has_varying_feature |= slot.key_span() > 0;
            // Without missing values in the node, the second candidate would repeat the first.
            if slot.is_missing_left() && slot.missing_key.is_none() {
                slot.max_key = slot.min_key;
            }
        }
        has_varying_feature
    }
}

/// Returns the number of features to draw for one batch. It does not depend on which features are
/// known to be constant, so that neither does the split.
#[inline(always)]
fn count_batch_features<A: Accumulator>(statistics: &RowStatistics<A>, key_bits: u32) -> usize {
    let size = statistics.row_count * statistics.channel_count();
    let count = (MAX_BATCH_SIZE >> size.ilog2()).clamp(4, MAX_DRAWS);
    // A feature may take two slots, whose indices must fit in an ID.
    count.min(1 << (30 - key_bits))
}
