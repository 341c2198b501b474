//! The keys of several candidate features in one node, and the handling of missing values.
//!
//! A reader writes each candidate's keys, in which 0 is a missing value, and their range.
//! [`FeatureBatch::move_missing_keys`] then gives missing values a key just below the smallest other
//! key if the candidate sends them left, and just above the largest otherwise. From then on, they
//! need no special treatment.

use std::ops::Range;

use fearless_simd::{Simd, i32x8, prelude::*};

use crate::data::MISSING_RANK;
use crate::util::{Lanes, ensure_len, flatten_mut};

pub(super) const MISSING_KEY: i32 = MISSING_RANK as i32;

/// A feature and a direction for its missing values, bit-packed as `feature << 1 | missing_left`.
pub(super) type CandidateFeature = u32;

/// Returns the feature of `candidate`.
#[inline(always)]
pub(super) fn get_feature(candidate: CandidateFeature) -> usize {
    candidate as usize >> 1
}

/// A row and its key, bit-packed as `key << 32 | position` for sorting.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable,
)]
#[repr(transparent)]
pub(super) struct Entry(u64);

impl Entry {
    #[inline(always)]
    pub fn new(key: i32, position: usize) -> Self {
        Self((key as u64) << 32 | position as u64)
    }

    #[inline(always)]
    pub fn key(self) -> i32 {
        (self.0 >> 32) as i32
    }

    #[inline(always)]
    pub fn position(self) -> usize {
        self.0 as u32 as usize
    }
}

/// One candidate feature in a batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub candidate: CandidateFeature,
    pub min_key: i32,
    pub max_key: i32,
    /// The key that stands for missing values, if the node has both those and others.
    pub missing_key: Option<i32>,
}

impl Slot {
    #[inline(always)]
    pub fn new(candidate: CandidateFeature, min_key: i32, max_key: i32) -> Self {
        Self { candidate, min_key, max_key, missing_key: None }
    }

    #[inline(always)]
    pub fn feature(&self) -> usize {
        get_feature(self.candidate)
    }

    #[inline(always)]
    pub fn is_missing_left(&self) -> bool {
        self.candidate & 1 == 1
    }

    /// The number of thresholds between the smallest key and the largest. It is 0 for a constant.
    #[inline(always)]
    pub fn key_span(&self) -> usize {
        (self.max_key - self.min_key) as usize
    }

    /// Chooses `missing_key`, given the smallest key of the other values.
    #[inline(always)]
    pub fn assign_missing_key(&mut self, min_present_key: i32) -> i32 {
        let step = i32::from(!self.is_missing_left());
        (self.min_key, self.max_key) = (min_present_key - 1 + step, self.max_key + step);
        *self.missing_key.insert(if self.is_missing_left() { self.min_key } else { self.max_key })
    }
}

/// The keys of a slot in sparse form.
#[derive(Clone, Default)]
pub(super) struct SparseKeys {
    /// The range in [`FeatureBatch::entries`] of the rows that are not zero, in ascending order of
    /// key. It is empty if the feature is constant.
    pub entries: Range<usize>,
    /// The key of all other rows.
    pub zero_key: i32,
}

/// The candidate features that are searched together, with their keys in the current node.
#[derive(Default)]
pub(super) struct FeatureBatch {
    pub slots: Vec<Slot>,
    /// The number of vectors that the keys of one slot occupy.
    pub chunk_count: usize,
    /// The keys, indexed by slot and then by position. The padding repeats the first row's key.
    pub keys: Vec<Lanes<i32>>,
    /// Empty for a dense table. Otherwise a slot's `keys` are valid only after [`Self::expand_keys`].
    pub sparse_keys: Vec<SparseKeys>,
    pub entries: Vec<Entry>,
    /// For extra-trees, the threshold of each slot.
    pub random_thresholds: Vec<f64>,
}

impl FeatureBatch {
    /// Removes all slots, and allocates keys for `slot_count` new ones.
    #[inline(always)]
    pub fn reset(&mut self, slot_count: usize, chunk_count: usize) {
        self.slots.clear();
        self.chunk_count = chunk_count;
        ensure_len(&mut self.keys, slot_count * chunk_count);
    }

    #[inline(always)]
    pub fn get_keys(&self, slot: usize) -> &[Lanes<i32>] {
        &self.keys[slot * self.chunk_count..][..self.chunk_count]
    }

    #[inline(always)]
    pub fn get_keys_mut(&mut self, slot: usize) -> &mut [Lanes<i32>] {
        &mut self.keys[slot * self.chunk_count..][..self.chunk_count]
    }

    /// Sets the range of a slot's keys after they have been rewritten.
    #[inline(always)]
    pub fn update_key_range<S: Simd>(&mut self, simd: S, slot: usize) {
        let (mut min, mut max) = (i32x8::splat(simd, i32::MAX), i32x8::splat(simd, 0));
        for keys in self.get_keys(slot) {
            (min, max) = (min.min(keys.load(simd)), max.max(keys.load(simd)));
        }
        (self.slots[slot].min_key, self.slots[slot].max_key) = (min.reduce_min(), max.reduce_max());
    }

    /// Moves the missing values of a dense slot, if it has any, to one end of its range.
    #[inline(always)]
    pub fn move_missing_keys<S: Simd>(&mut self, simd: S, slot: usize) {
        if self.slots[slot].min_key != MISSING_KEY || self.slots[slot].max_key == MISSING_KEY {
            return;
        }
        // `MISSING_KEY` is 0 and wraps around, so this finds the smallest other key, minus 1.
        let mut below_min = i32x8::splat(simd, -1).cast_unsigned();
        for keys in self.get_keys(slot) {
            below_min = below_min.min((keys.load(simd) - 1).cast_unsigned());
        }
        let missing_key = self.slots[slot].assign_missing_key(below_min.reduce_min() as i32 + 1);
        for keys in self.get_keys_mut(slot) {
            let is_missing = keys.load(simd).simd_eq(MISSING_KEY);
            keys.0 = is_missing.select(i32x8::splat(simd, missing_key), keys.load(simd)).to_array();
        }
    }

    /// Writes the dense keys of `slot`, if they are in sparse form.
    #[inline(always)]
    pub fn expand_keys(&mut self, slot: usize, row_count: usize) {
        if let Some(sparse) = self.sparse_keys.get(slot) {
            let keys = flatten_mut(&mut self.keys[slot * self.chunk_count..][..self.chunk_count]);
            keys.fill(sparse.zero_key);
            self.entries[sparse.entries.clone()]
                .iter()
                .for_each(|entry| keys[entry.position()] = entry.key());
            let first_key = keys[0];
            keys[row_count..].fill(first_key);
        }
    }
}
