//! The keys of a batch of candidate features, in *groups* of four.
//!
//! A vector of keys holds a pair of rows: feature `f` of the group has the lanes `f` and `f + 4`.
//! That is the order in which ranks are stored, and it makes a prefix sum one addition. Missing values
//! have the key 0 if the candidate sends them left, and otherwise a key above all others.

use fearless_simd::{Simd, i32x4, i32x8, prelude::*};

use super::context::TreeContext;
use super::feature_batch::{CandidateFeature, MISSING_KEY};
use super::feature_sampler::MAX_DRAWS;
use super::features::TrainingFeatures;
use crate::data::{PackedRanks, PaddedRows, RankRange};
use crate::util::{Lanes, ensure_len, flatten_mut, lane_indices};

/// The node that is being searched.
#[derive(Clone, Copy)]
pub(super) struct PackedNode<'a> {
    pub features: &'a TrainingFeatures<'a>,
    pub ranks: &'a PackedRanks,
    pub tree: &'a TreeContext<'a>,
    pub rows: PaddedRows<'a>,
}

/// One thread's buffers.
pub(super) struct GroupKeys {
    /// The keys, indexed by group and then by chunk of rows. The padding repeats the first row.
    chunks: Vec<[Lanes<i32>; 4]>,
    /// For each slot, `4 * group + lane`.
    pub locations: [u8; MAX_DRAWS],
    /// For each location, the key of the missing values, or -1 if the node has none.
    missing_keys: [[i32; 4]; MAX_DRAWS / 4],
}

impl Default for GroupKeys {
    fn default() -> Self {
        Self { chunks: vec![], locations: [0; _], missing_keys: Default::default() }
    }
}

impl GroupKeys {
    /// Reads the `candidates` of the group at `index`. Returns their keys, and the smallest and the
    /// largest key of each.
    #[inline(always)]
    pub fn read_group<S: Simd>(
        &mut self,
        simd: S,
        &PackedNode { features, ranks, tree, ref rows }: &PackedNode,
        index: usize,
        candidates: [CandidateFeature; 4],
    ) -> (&[Lanes<i32>], [i32x4<S>; 2]) {
        let candidates = i32x4::load_array(simd, bytemuck::cast(candidates));
        let (columns, chunk_count) =
            ((candidates >> 1).cast_unsigned().to_array(), rows.chunks().len());
        let chunks =
            &mut ensure_len(&mut self.chunks, (index + 1) * chunk_count)[index * chunk_count..];
        let mut range = RankRange::new(simd);
        ranks.gather_pairs(
            simd,
            (rows, 0..chunk_count),
            columns,
            #[inline(always)]
            |chunk, pairs| {
                for (keys, pair) in chunks[chunk].iter_mut().zip(pairs) {
                    keys.0 = *pair;
                    range.include(pair);
                }
            },
        );
        let keys = chunks.as_flattened_mut();
        if features.has_plain_ranks {
            return (keys, range.reduce());
        }
        let mut has_categories = false;
        for (lane, column) in columns.into_iter().enumerate() {
            if let Some(feature) = features.categories.find(column as usize) {
                look_up_positions(keys, lane, tree.category_order.positions(feature));
                has_categories = true;
            }
        }
        if has_categories {
            range = RankRange::new(simd);
            for pair in &*keys {
                range.include(pair.load(simd));
            }
        }
        let [min, max] = range.reduce();
        let has_missing = min.simd_eq(MISSING_KEY).to_vector();
        let missing_keys = (max + 1) & ((candidates & 1) - 1) & has_missing;
        self.missing_keys[index] = *(missing_keys | !has_missing);
        if missing_keys.simd_gt(0).any_true() {
            range = RankRange::new(simd);
            for pair in &mut *keys {
                let is_missing = pair.load(simd).simd_eq(MISSING_KEY).to_vector();
                pair.0 = *(pair.load(simd) | is_missing & missing_keys.combine(missing_keys));
                range.include(pair.load(simd));
            }
        }
        (keys, range.reduce())
    }

    /// Writes the keys of `slot` in order of position. Returns the key of its missing values, if the
    /// node has any.
    #[inline(always)]
    pub fn extract_slot<S: Simd>(
        &self,
        simd: S,
        node: &PackedNode,
        slot: usize,
        out: &mut [Lanes<i32>],
    ) -> Option<i32> {
        let location = usize::from(self.locations[slot]);
        let (index, lane) = (location / 4, location % 4);
        let byte_indices = i32x8::splat(simd, lane as i32 * 0x0404_0404 + 0x0302_0100).to_bytes();
        let chunks = &self.chunks[index * out.len()..];
        for (out, chunk) in out.iter_mut().zip(chunks) {
            let mut keys = i32x8::splat(simd, 0);
            for (index, pair) in (0..).zip(chunk) {
                let is_pair = (lane_indices(simd) & 3).simd_eq(index);
                keys =
                    is_pair.select(pair.load(simd).swizzle_dyn_within_blocks(byte_indices), keys);
            }
            let (even_rows, odd_rows) = keys.split();
            let (first, second) = even_rows.interleave(odd_rows);
            out.0 = *first.combine(second);
        }
        Some(self.missing_keys[index][lane])
            .filter(|&key| key >= 0 && !node.features.has_plain_ranks)
    }
}

/// If this were inlined, the compiler might use gather instructions, which are slow on many CPUs.
#[inline(never)]
fn look_up_positions(keys: &mut [Lanes<i32>], lane: usize, positions: &[u32]) {
    for keys in flatten_mut(keys).as_chunks_mut::<4>().0 {
        keys[lane % 4] = positions[keys[lane % 4] as usize] as i32;
    }
}
