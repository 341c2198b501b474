//! Gathering the keys of a node's rows from the ranks of a dense table.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::context::SplitContext;
use super::feature_batch::{CandidateFeature, FeatureBatch, Slot};
use super::features::TrainingFeatures;
use crate::data::{PackedRanks, PaddedRows};
use crate::util::{Lanes, flatten_mut};

/// Ranks are stored row-major. All features read one tile of this many vectors of rows before the
/// next tile, so that each row is loaded into the cache only once.
const TILE_CHUNKS: usize = 32;

/// Reads the keys of `candidates` into `batch`. A key is a rank or, for a categorical feature, a
/// position in the tree's category order.
#[simd]
#[inline(never)]
pub(super) fn read_dense_keys<S: Simd>(
    simd: S,
    (features, ranks, context): (&TrainingFeatures, &PackedRanks, &SplitContext),
    (rows, candidates): (&PaddedRows, &[CandidateFeature]),
    batch: &mut FeatureBatch,
) {
    // Ranks are read four features at a time, unless that would waste two of the four. The unused
    // ones repeat the last candidate.
    let (chunk_count, padded_count) = (rows.chunks().len(), (candidates.len() + 1) / 4 * 4);
    let slot_count = padded_count.max(candidates.len());
    batch.reset(slot_count, chunk_count);
    let get_slot =
        |index: usize| Slot::new(candidates[index.min(candidates.len() - 1)], i32::MAX, 0);
    batch.slots.extend((0..slot_count).map(get_slot));
    let (keys, group_len) = (&mut batch.keys[..slot_count * chunk_count], 4 * chunk_count);
    if context.is_parallel() {
        (batch.slots.par_chunks_mut(4).zip(keys.par_chunks_mut(group_len)))
            .for_each(|group| read_group(simd, ranks, (rows, 0..chunk_count), group));
    } else {
        let tile_len = if slot_count > 4 { TILE_CHUNKS } else { chunk_count };
        for start in (0..chunk_count).step_by(tile_len) {
            for group in batch.slots.chunks_mut(4).zip(keys.chunks_mut(group_len)) {
                read_group(simd, ranks, (rows, start..chunk_count.min(start + tile_len)), group);
            }
        }
    }
    for slot in padded_count..slot_count {
        batch.update_key_range(simd, slot);
    }
    batch.slots.truncate(candidates.len());

    if features.has_plain_ranks {
        return;
    }
    for slot in 0..candidates.len() {
        if features.apply_category_order(
            context.tree.category_order,
            batch.slots[slot].feature(),
            flatten_mut(batch.get_keys_mut(slot)),
        ) {
            batch.update_key_range(simd, slot);
        }
        batch.move_missing_keys(simd, slot);
    }
}

/// Reads some `chunks` of the `keys` of up to four `slots`. For four, it also updates their ranges.
#[simd]
fn read_group<S: Simd>(
    simd: S,
    ranks: &PackedRanks,
    (rows, chunks): (&PaddedRows, Range<usize>),
    (slots, keys): (&mut [Slot], &mut [Lanes<i32>]),
) {
    let chunk_count = rows.chunks().len();
    let Some(slots) = slots.as_mut_array::<4>() else {
        for (index, slot) in slots.iter().enumerate() {
            let keys = &mut keys[index * chunk_count..];
            ranks.gather_column(simd, (rows, chunks.clone()), slot.feature(), keys);
        }
        return;
    };
    let (first, second) = keys.split_at_mut(2 * chunk_count);
    let ((a, b), (c, d)) = (first.split_at_mut(chunk_count), second.split_at_mut(chunk_count));
    let columns = std::array::from_fn(|lane| slots[lane].feature() as u32);
    let [min, max] = ranks.gather(simd, (rows, chunks), columns, [a, b, c, d]);
    for (lane, slot) in slots.iter_mut().enumerate() {
        (slot.min_key, slot.max_key) = (slot.min_key.min(min[lane]), slot.max_key.max(max[lane]));
    }
}
