//! Sparsity-aware reading of features, as in XGBoost: the cost of a feature depends on its number
//! of nonzero values, not on the number of rows in the node.
//!
//! Each column's nonzero entries are sorted once, by rank. Filtering them by the node's rows then
//! gives sorted [`SparseKeys`]. If the column is much longer than the node, each row's value is
//! looked up instead.
//!
//! In a small node most columns are entirely zero. The node's rows are then first read in row form,
//! to mark the columns that are not.

use fearless_simd::{Simd, prelude::*, u32x8, u32x16};
use fearless_simd_macros::simd;

use super::feature_batch::{
    CandidateFeature, Entry, FeatureBatch, MISSING_KEY, Slot, SparseKeys, get_feature,
};
use super::random::{draw_threshold, to_key};
use crate::data::{Ranks, SparseRanks, SparseRows};
use crate::util::{LANES, count_vectors, ensure_len, lane_indices};

/// The approximate cost of looking up a row's value, relative to filtering one entry.
const LOOKUP_COST: usize = 16;
/// The approximate cost of finding that a column is zero, relative to marking one entry.
const ZERO_COLUMN_COST: usize = 32;

/// What extra-trees need in order to draw a node's thresholds.
#[derive(Clone, Copy)]
pub(super) struct RandomThresholds<'a> {
    pub seed: u64,
    /// The source of each rank's value.
    pub ranks: &'a Ranks,
    pub aligns_to_float32: bool,
}

/// One thread's reader of a sparse table.
pub(super) struct SparseReader<'a> {
    matrix: &'a SparseRows<'a>,
    ranks: &'a SparseRanks,
    /// Each row's position in the latest node that had it, plus that node's `first_stamp`.
    row_stamps: Vec<u32>,
    /// The stamps of the current node's rows start here, above those of all earlier nodes.
    first_stamp: u32,
    next_stamp: u32,
    /// For each column, the `generation` of the latest marked node in which it has an entry.
    /// It is one byte, so that the marks of a wide table fit in the cache.
    column_marks: Vec<u8>,
    generation: u8,
    has_column_marks: bool,
}

impl<'a> SparseReader<'a> {
    pub fn new(matrix: &'a SparseRows<'a>, ranks: &'a SparseRanks) -> Self {
        let (row_count, column_count) = matrix.shape();
        Self {
            matrix,
            ranks,
            row_stamps: vec![0; row_count],
            first_stamp: 0,
            next_stamp: 1,
            column_marks: vec![0; column_count],
            generation: 0,
            has_column_marks: false,
        }
    }

    #[simd]
    #[inline(never)]
    pub fn start_node<S: Simd>(&mut self, simd: S, rows: &[u32], max_features: usize) {
        if self.next_stamp.checked_add(rows.len() as u32).is_none() {
            *self = Self::new(self.matrix, self.ranks);
        }
        let first_stamp = self.next_stamp;
        (self.first_stamp, self.next_stamp) = (first_stamp, first_stamp + rows.len() as u32);
        let (row_stamps, column_marks) = (&mut self.row_stamps[..], &mut self.column_marks[..]);
        for (&row, stamp) in rows.iter().zip(first_stamp..self.next_stamp) {
            row_stamps[row as usize] = stamp;
        }
        let expected_entry_count = rows.len() * (self.matrix.entry_count() / row_stamps.len());
        self.has_column_marks =
            expected_entry_count < column_marks.len().min(ZERO_COLUMN_COST * max_features);
        if !self.has_column_marks {
            return;
        }
        if self.generation == u8::MAX {
            column_marks.fill(0);
        }
        let generation = self.generation % u8::MAX + 1;
        self.generation = generation;
        rows.iter().for_each(|&row| self.matrix.prefetch_columns(row as usize));
        for &row in rows {
            for &column in self.matrix.get_columns(row as usize) {
                column_marks[column as usize] = generation;
            }
        }
    }

    /// Returns whether `feature` is known to have no stored value in the node.
    #[inline(always)]
    pub fn is_known_zero(&self, feature: usize) -> bool {
        self.has_column_marks & (self.column_marks[feature] != self.generation)
    }

    #[inline(always)]
    pub fn find_rank(&self, row: u32, column: usize) -> u32 {
        self.ranks.find_rank(self.matrix, row, column)
    }

    /// Reads the keys of `candidates` into `batch`. They are ranks or, for extra-trees, the sides of
    /// `random` thresholds.
    #[simd]
    #[inline(never)]
    pub fn read_keys<S: Simd>(
        &self,
        simd: S,
        (rows, candidates): (&[u32], &[CandidateFeature]),
        random: Option<RandomThresholds>,
        batch: &mut FeatureBatch,
    ) {
        batch.reset(candidates.len(), count_vectors(rows.len()));
        batch.sparse_keys.clear();
        batch.random_thresholds.clear();
        candidates.iter().for_each(|&candidate| self.ranks.prefetch_column(get_feature(candidate)));
        let mut start = 0;
        for &candidate in candidates {
            let column = get_feature(candidate);
            let (mut entries, mut zero_key) =
                self.select_entries(simd, column, rows, (&mut batch.entries, start));
            if let Some(RandomThresholds { seed, ranks, aligns_to_float32 }) = random {
                let get_value = |key: i32| ranks.get_values_by_rank(column)[key as usize];
                let values = entries.iter().map(|entry| get_value(entry.key()));
                let values = values.chain((entries.len() < rows.len()).then_some(0.0));
                let threshold =
                    draw_threshold(simd, (column as u32, seed, aligns_to_float32), values);
                batch.random_thresholds.push(threshold);
                zero_key = to_key(0.0, threshold);
                entries =
                    map_and_filter_keys(entries, zero_key, |key| to_key(get_value(key), threshold));
            }
            let slot = create_slot(candidate, entries, (zero_key, rows.len()));
            let end = start + if slot.key_span() > 0 { entries.len() } else { 0 };
            batch.slots.push(slot);
            batch.sparse_keys.push(SparseKeys { entries: start..end, zero_key });
            start = end;
        }
    }

    /// Writes an entry for each of `rows` that is not zero in `column` to `buffer[start..]`, in
    /// ascending order of rank. Returns those, and the rank of 0.
    #[inline(always)]
    fn select_entries<'b, S: Simd>(
        &self,
        simd: S,
        column: usize,
        rows: &[u32],
        (buffer, start): (&'b mut Vec<Entry>, usize),
    ) -> (&'b mut [Entry], i32) {
        let (column_entries, zero_rank) = self.ranks.get_column(column);
        let capacity = column_entries.len().min(rows.len()) + LANES;
        let (entries, mut count) = (&mut ensure_len(buffer, start + capacity)[start..], 0);
        if column_entries.len() < LOOKUP_COST * rows.len() {
            count = self.filter_entries(simd, column, entries);
        } else {
            // Every entry is written, and the count advances only if it is kept, to avoid a branch.
            for (position, &row) in rows.iter().enumerate() {
                let rank = self.find_rank(row, column);
                entries[count] = Entry::new(rank as i32, position);
                count += usize::from(rank != zero_rank);
            }
            entries[..count].sort_unstable();
        }
        (&mut entries[..count], zero_rank as i32)
    }

    /// Writes the entries of `column` that are in the node to `out`, and returns their number. `out`
    /// needs room for one more vector.
    #[inline(always)]
    fn filter_entries<S: Simd>(&self, simd: S, column: usize, out: &mut [Entry]) -> usize {
        let (row_stamps, first_stamp) = (&self.row_stamps[..], self.first_stamp);
        let (mut remaining_count, mut count) = (self.ranks.get_column(column).0.len() as i32, 0);
        for chunk in self.ranks.get_column_chunks(column) {
            // SAFETY: every entry has a row of the table, and so has the padding, which is another
            // column's entry, a dropped zero or row 0.
            let stamps = u32x8::from_fn(simd, |lane| unsafe {
                *row_stamps.get_unchecked(chunk[lane].row as usize)
            });
            let is_kept = stamps.simd_ge(first_stamp) & lane_indices(simd).simd_lt(remaining_count);
            // An `Entry` has its position where a `RankedEntry` has its row.
            let (first, second) = u32x16::from_slice(simd, bytemuck::cast_slice(chunk)).split();
            let ranks = first.deinterleave(second).1.compress(is_kept);
            let (first, second) = (stamps - first_stamp).compress(is_kept).interleave(ranks);
            first.combine(second).store_slice(bytemuck::cast_slice_mut(&mut out[count..][..LANES]));
            count += is_kept.to_bitmask().count_ones() as usize;
            remaining_count -= LANES as i32;
        }
        count
    }
}

/// Returns the slot of a candidate that has these sorted `entries` in a node of `row_count` rows,
/// and moves its missing values to their end of the range.
#[inline(always)]
fn create_slot(
    candidate: CandidateFeature,
    entries: &mut [Entry],
    (zero_key, row_count): (i32, usize),
) -> Slot {
    let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
        return Slot::new(candidate, zero_key, zero_key);
    };
    let other_key = if entries.len() < row_count { zero_key } else { last.key() };
    let mut slot = Slot::new(candidate, first.key().min(other_key), last.key().max(other_key));
    if slot.min_key == MISSING_KEY && slot.max_key != MISSING_KEY {
        let missing_count = entries.partition_point(|entry| entry.key() == MISSING_KEY);
        let next_key = entries.get(missing_count).map_or(other_key, |entry| entry.key());
        // This can equal `zero_key` only if the node has no zeros, and then no split depends on that.
        let missing_key = slot.assign_missing_key(next_key.min(other_key));
        for entry in &mut entries[..missing_count] {
            *entry = Entry::new(missing_key, entry.position());
        }
        if !slot.is_missing_left() {
            entries.rotate_left(missing_count);
        }
    }
    slot
}

/// Applies `map_key` to `entries`, and returns those whose new key is not `zero_key`.
#[inline(always)]
fn map_and_filter_keys(
    entries: &mut [Entry],
    zero_key: i32,
    map_key: impl Fn(i32) -> i32,
) -> &mut [Entry] {
    let mut count = 0;
    for index in 0..entries.len() {
        let key = map_key(entries[index].key());
        entries[count] = Entry::new(key, entries[index].position());
        count += usize::from(key != zero_key);
    }
    &mut entries[..count]
}
