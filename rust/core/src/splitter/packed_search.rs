//! The search of a node of a dense table, whose statistics are [`PackedStatistics`].
//!
//! It serves the common criteria in all but the largest nodes. Every row's statistics have the same
//! size, so the layout of the sums is fixed at compile time, and
//! [`group_search`](super::group_search) can handle four features at once.

use fearless_simd::{Simd, f32x8, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::context::SplitContext;
use super::feature_batch::{CandidateFeature, get_feature};
use super::feature_sampler::{ConstantFeatures, FeatureSampler, MAX_DRAWS};
use super::group_kernels::Block;
use super::group_keys::PackedNode;
use super::group_search::GroupSearch;
use super::scoring::BestSplit;
use super::split::{ChosenSplit, SearchResult};
use super::subsets::{MAX_SUBSET_SLOTS, SubsetGains};
use crate::criterion::{
    Accumulator, COUNT, Criterion, GainUnits, NodeRows, PackedStatistics, Packing, PrefixSums,
    RESPONSE,
};
use crate::util::{Lanes, ensure_len};

/// The approximate limit on the rows times features in a batch, which keeps it in the cache.
const MAX_BATCH_SIZE: usize = 1 << 12;

/// One thread's buffers.
#[derive(Default)]
pub(super) struct PackedSearch {
    statistics: PackedStatistics,
    groups: GroupSearch,
    subset_blocks: [Block; MAX_SUBSET_SLOTS / 2],
    /// Each row's key in the feature of the best split.
    pub best_keys: Vec<Lanes<i32>>,
}

impl PackedSearch {
    /// Searches a node that fits fixed point, and writes its best `split` and `best_keys`.
    ///
    /// A node of one vector of rows has its own copy of the search, in which no loop is over rows.
    #[simd]
    #[inline(never)]
    pub fn search<S: Simd, C: Criterion, const IS_ONE_VECTOR: bool>(
        &mut self,
        simd: S,
        criterion: &mut C,
        (node, sampler): (&PackedNode, &mut FeatureSampler),
        context: &SplitContext,
        split: &mut ChosenSplit,
    ) -> SearchResult {
        if !IS_ONE_VECTOR && !node.is_sortable() && !draws_few_keys(node, sampler, context) {
            return SearchResult::Unsupported;
        }
        let Self { statistics, groups, best_keys, .. } = self;
        let rows = if IS_ONE_VECTOR { node.rows.assert_one_chunk() } else { node.rows };
        let (weights, needs_row_counts) = (&context.tree.weights, context.min_child_rows > 1);
        let packing = criterion.pack_statistics(
            simd,
            &NodeRows { rows, weights, needs_row_counts },
            statistics,
        );
        let class_count = match packing {
            Packing::Pure => return SearchResult::Leaf,
            Packing::Unsupported => return SearchResult::Unsupported,
            Packing::Packed { class_count } => class_count,
        };

        // A split of a few rows often separates their classes, which ends the search.
        let batch_size = if IS_ONE_VECTOR && C::HAS_CLASSES {
            8
        } else {
            (MAX_BATCH_SIZE >> rows.len().ilog2()).clamp(8, MAX_DRAWS / 2)
        };
        let scorer = (&*criterion, &*statistics, context.min_child_rows as i32);
        search_batches(
            simd,
            (&PackedNode { rows, ..*node }, sampler, context),
            (batch_size, &statistics.gain_units),
            (split, best_keys, groups),
            #[inline(always)]
            |groups, candidates, constants| {
                let input = (node, &*statistics);
                let blocks = groups
                    .compute_splits::<S, IS_ONE_VECTOR>(simd, input, candidates, constants)?;
                let max_gains = match (C::HAS_CLASSES, class_count) {
                    (false, _) => score_splits::<S, C, 0>(simd, scorer, blocks),
                    (true, 2) => score_splits::<S, C, 2>(simd, scorer, blocks),
                    (true, 4) => score_splits::<S, C, 4>(simd, scorer, blocks),
                    (true, _) => score_splits::<S, C, 8>(simd, scorer, blocks),
                };
                let (gain, id) = select_best_split(blocks, max_gains);
                Some(BatchResult { gain, id, has_varying_feature: !blocks.is_empty() })
            },
        )
    }

    /// Like [`Self::search`], for a node of three or four rows whose children may have any size.
    #[simd]
    #[inline(never)]
    pub fn search_subsets<S: Simd, C: Criterion>(
        &mut self,
        simd: S,
        criterion: &C,
        (node, sampler): (&PackedNode, &mut FeatureSampler),
        context: &SplitContext,
        split: &mut ChosenSplit,
    ) -> SearchResult {
        let node = &PackedNode { rows: node.rows.assert_one_chunk(), ..*node };
        let rows = *node.rows.chunks()[0].first_chunk().expect("a chunk has eight rows");
        let Some(outcomes @ ([first, values @ ..], _)) = criterion.read_as_outcomes(rows) else {
            return SearchResult::Unsupported;
        };
        if values.iter().fold(true, |is_pure, &value| is_pure & (value == first)) {
            return SearchResult::Leaf;
        }
        let weights = &context.tree.weights;
        let Some(gains) = SubsetGains::compute(simd, (rows, node.rows.len()), outcomes, weights)
        else {
            return SearchResult::Unsupported;
        };
        let blocks = &mut self.subset_blocks;
        search_batches(
            simd,
            (node, sampler, context),
            (MAX_SUBSET_SLOTS / 2, &gains.units),
            (split, &mut self.best_keys, &mut self.groups),
            #[inline(always)]
            |groups, candidates, _| {
                let (block_count, max_gains) =
                    gains.score_splits(node, candidates, &mut groups.keys, blocks);
                let (gain, id) = select_best_split(&blocks[..block_count], max_gains);
                Some(BatchResult { gain, id, has_varying_feature: gain > 0.0 })
            },
        )
    }
}

/// The best split of a batch of candidates.
struct BatchResult {
    /// It is 0 if no split is feasible.
    gain: f32,
    id: i32,
    has_varying_feature: bool,
}

/// Samples the node's features in batches, and writes the best `split` and its `best_keys`.
/// `search_batch` returns `None` if it does not support the candidates.
#[inline(always)]
fn search_batches<S: Simd>(
    simd: S,
    (node, sampler, context): (&PackedNode, &mut FeatureSampler, &SplitContext),
    (batch_size, gain_units): (usize, &GainUnits),
    (split, best_keys, groups): (&mut ChosenSplit, &mut Vec<Lanes<i32>>, &mut GroupSearch),
    mut search_batch: impl FnMut(
        &mut GroupSearch,
        &[CandidateFeature],
        &mut ConstantFeatures,
    ) -> Option<BatchResult>,
) -> SearchResult {
    // A feature may take two slots, whose indices must fit in an ID.
    let key_bits = node.features.key_bits;
    let batch_size = batch_size.min(1 << (30 - key_bits));
    let (mut best, mut has_varying_feature) = (BestSplit::default(), false);
    sampler.start_node(context.seed);
    while let Some(draw_count) =
        sampler.count_next_draws(context.max_features, batch_size, has_varying_feature)
    {
        let (candidates, mut constants) =
            sampler.draw_candidates(draw_count, context.range, |_| false);
        let Some(batch @ BatchResult { gain, id, .. }) =
            search_batch(groups, candidates, &mut constants)
        else {
            return SearchResult::Unsupported;
        };
        (has_varying_feature, best.is_in_batch) =
            (has_varying_feature | batch.has_varying_feature, false);
        best.update::<i32>(gain.into(), id);
        if best.is_in_batch {
            let slot = (id >> key_bits) as usize;
            let keys = ensure_len(best_keys, node.rows.chunks().len());
            split.missing_key = groups.keys.extract_slot(simd, node, slot, keys);
            (split.feature, split.max_left_key) =
                (get_feature(candidates[slot]), id & ((1_u32 << key_bits) - 1) as i32);
        }
        let is_complete = has_varying_feature & (sampler.drawn_count >= context.max_features);
        if is_complete | (best.gain * (1.0 + i32::TIE_TOLERANCE) >= gain_units.max_gain) {
            break;
        }
    }
    SearchResult::from_gain(best.gain, gain_units, &mut split.gain)
}

/// Returns whether a histogram can serve every feature that the node will draw.
#[inline(always)]
fn draws_few_keys(node: &PackedNode, sampler: &mut FeatureSampler, context: &SplitContext) -> bool {
    sampler.start_node(context.seed);
    (0..context.max_features).all(|_| node.has_few_keys(sampler.draw_feature() as usize))
}

/// Writes the gains of `blocks`, and returns the largest. A gain
/// is 0 if its split is infeasible, as it is with fewer than `min_count` rows in a child.
#[inline(always)]
fn score_splits<S: Simd, C: Criterion, const CLASS_COUNT: usize>(
    simd: S,
    (criterion, statistics, min_count): (&C, &PackedStatistics, i32),
    blocks: &mut [Block],
) -> i32x8<S> {
    let (totals, means) = (statistics.totals, [statistics.mean; _]);
    let gain_floor = f32x8::splat(simd, statistics.gain_units.get_floor() as f32);
    let mut max_gains = i32x8::splat(simd, 0);
    for Block { sums: [first, second], gains: out, .. } in blocks {
        let channels = statistics.unpack::<S, CLASS_COUNT>([first.load(simd), second.load(simd)]);
        let counts = channels[COUNT].load(simd);
        let is_infeasible = counts.simd_lt(min_count) | counts.simd_gt(totals[COUNT] - min_count);
        let means: &[f32; RESPONSE + 8] = &means;
        let channels = &channels[..RESPONSE + CLASS_COUNT.max(2)];
        let sums = PrefixSums::<S, i32>::from_parts(simd, channels, &totals, means);
        let is_feasible = !is_infeasible & criterion.is_packed_split_feasible(sums);
        // Gains are positive, so their bits have the same order.
        let gains = criterion.compute_gain(sums).max(gain_floor).bitcast::<i32x8<S>>()
            & is_feasible.to_vector();
        (out.0, max_gains) = (*gains, max_gains.max(gains));
    }
    max_gains
}

/// Returns the best gain of scored `blocks`, and the least ID that ties with it.
#[inline(always)]
fn select_best_split<S: Simd>(blocks: &[Block], max_gains: i32x8<S>) -> (f32, i32) {
    let simd = max_gains.simd;
    let gain = f32::from_bits(max_gains.reduce_max() as u32);
    let min_tied_bits = (gain * (1.0 - i32::TIE_TOLERANCE) as f32).to_bits() as i32;
    let mut min_ids = i32x8::splat(simd, -1).cast_unsigned();
    for block in blocks {
        // The compiler would turn a comparison into a blend, which has a longer dependency chain.
        let is_worse = (block.gains.load(simd) - min_tied_bits) >> 31;
        min_ids = min_ids.min((block.ids.load(simd) | is_worse).cast_unsigned());
    }
    (gain, min_ids.reduce_min() as i32)
}
