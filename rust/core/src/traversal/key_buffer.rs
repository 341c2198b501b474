//! One thread's copy of a batch of rows, as [`Key`]s.
//!
//! Rows are grouped in *tiles* of [`TILE_ROWS`]. A tile has a vector of keys for each *column*, and
//! the tiles follow each other, so a traversal reads the buffer from start to end.
//!
//! Missing values have the smallest key. If there can be any, each feature's column is followed by
//! a copy, in which they have the largest key. A split reads the column that sends them to its
//! side, and so needs no test for them.

use std::ops::Range;

use fearless_simd::{Level, Simd, dispatch, f64x8, mask64x8, prelude::*};
use fearless_simd_macros::simd;

use crate::data::{Column, SparseRows, Table};
use crate::model::{CategoricalFeatures, Key, Split, Tree, TreeEnsemble};

pub(crate) const TILE_ROWS: usize = 8;
/// The number of tiles that a kernel may process together.
pub(crate) const GROUP_TILES: usize = 4;

/// Returns the size of a [`KeyBuffer`] with copied columns, for `row_count` rows of `table`.
pub(crate) fn estimate_buffer_bytes(table: &Table, row_count: usize, key_bytes: usize) -> usize {
    row_count.next_multiple_of(GROUP_TILES * TILE_ROWS) * 2 * table.column_count() * key_bytes
}

/// The keys of a batch. After [`KeyBuffer::encode_categories`], categorical columns hold the
/// positions of their categories in one tree's order.
pub(crate) struct KeyBuffer<'a, K> {
    table: &'a Table<'a>,
    columns: &'a [Column<'a>],
    categorical_features: &'a CategoricalFeatures,
    /// By tile and then by column. The tiles are padded to whole groups, and then by one more
    /// column.
    keys: Vec<[K; TILE_ROWS]>,
    /// 2 if there are copied columns, or else 1.
    columns_per_feature: usize,
    /// The slot of each row, by tile and then by categorical feature.
    category_slots: Vec<[u32; TILE_ROWS]>,
    /// The key of each slot in the current tree.
    slot_keys: Vec<K>,
}

impl<'a, K: Key> KeyBuffer<'a, K> {
    /// `columns` are those of `table`.
    pub fn new(
        table: &'a Table<'a>,
        columns: &'a [Column<'a>],
        ensemble: &'a TreeEnsemble,
    ) -> Self {
        let categorical_features = &ensemble.categorical_features;
        Self {
            table,
            columns,
            categorical_features,
            keys: vec![],
            // A category that a tree never saw is missing in that tree.
            columns_per_feature: if categorical_features.is_empty() { 1 } else { 2 },
            category_slots: vec![],
            slot_keys: vec![],
        }
    }

    /// The number of keys in a tile.
    #[inline(always)]
    pub fn tile_len(&self) -> usize {
        TILE_ROWS * self.columns_per_feature * self.table.column_count()
    }

    #[inline(always)]
    pub fn keys(&self) -> &[K] {
        self.keys.as_flattened()
    }

    /// Returns a function from a split to the index in a tile of the first key that it reads. That
    /// is at most `tile_len() - TILE_ROWS` for any split.
    #[inline(always)]
    pub fn create_column_locator<T>(&self) -> impl Fn(&Split<T>) -> u32 + use<K, T> {
        let shift = 2 - self.columns_per_feature as u32;
        let last_column = (self.tile_len() / TILE_ROWS - 1) as u32;
        #[inline(always)]
        move |split| (split.feature_and_side() as u32 >> shift).min(last_column) * TILE_ROWS as u32
    }

    pub fn load(&mut self, simd_level: Level, rows: Range<usize>) {
        loop {
            let len = rows.len().div_ceil(TILE_ROWS).next_multiple_of(GROUP_TILES)
                * self.tile_len()
                / TILE_ROWS
                + 1;
            self.keys.resize(len, [K::MIN; TILE_ROWS]);
            let is_complete = match self.table.as_sparse() {
                Some(matrix) => self.scatter_entries(matrix, rows.clone()),
                None => dispatch!(simd_level, simd => self.copy_tiles(simd, rows.clone())),
            };
            if is_complete {
                return;
            }
            self.columns_per_feature = 2;
        }
    }

    /// Returns false if it stops at a missing value, because there are no copied columns.
    #[simd]
    fn copy_tiles<S: Simd>(&mut self, simd: S, rows: Range<usize>) -> bool {
        let column_count = self.tile_len() / TILE_ROWS;
        self.category_slots.clear();
        let tiles = self.keys.chunks_exact_mut(column_count);
        for (tile, start) in tiles.zip(rows.clone().step_by(TILE_ROWS)) {
            let rows = start..rows.end;
            let mut is_missing = mask64x8::splat(simd, false);
            for (out, column) in tile.chunks_exact_mut(self.columns_per_feature).zip(self.columns) {
                let (values, mut keys) = (read_tile(simd, column, &rows), [K::MIN; TILE_ROWS]);
                is_missing |= values.is_nan();
                keys.iter_mut()
                    .zip(values.to_array())
                    .for_each(|(key, value)| *key = K::from_value(value));
                store_columns(out, keys);
            }
            if self.columns_per_feature == 1 && is_missing.any_true() {
                return false;
            }
            for feature in self.categorical_features.iter() {
                let codes = read_tile(simd, &self.columns[feature.column], &rows).to_array();
                self.category_slots.push(codes.map(|code| feature.get_slot(code)));
            }
        }
        true
    }

    /// Like [`Self::copy_tiles`], for the stored entries of a sparse table.
    fn scatter_entries(&mut self, matrix: &SparseRows, rows: Range<usize>) -> bool {
        let (column_count, width) = (self.tile_len() / TILE_ROWS, self.columns_per_feature);
        self.keys.fill([K::from_value(0.0); TILE_ROWS]);
        for (offset, row) in rows.enumerate() {
            let tile = &mut self.keys[offset / TILE_ROWS * column_count..];
            for (feature, value) in matrix.iter_row(row) {
                if width == 1 && value.is_nan() {
                    return false;
                }
                let key = K::from_value(value);
                tile[(feature + 1) * width - 1][offset % TILE_ROWS] = key.move_missing_right();
                tile[feature * width][offset % TILE_ROWS] = key;
            }
        }
        true
    }

    /// Overwrites the categorical columns that `tree` reads with the positions in its order.
    #[inline(never)]
    pub fn encode_categories(&mut self, tree: &Tree) {
        /// A larger tree is assumed to read every column, which saves a pass over its splits.
        const MAX_SCANNED_SPLITS: usize = 512;
        if self.categorical_features.is_empty() {
            return;
        }
        self.slot_keys.clear();
        self.slot_keys.extend(tree.category_order.iter_split_values().map(K::from_value));
        let (slot_keys, column_count) = (&self.slot_keys[..], self.tile_len() / TILE_ROWS);
        let mut is_read = vec![tree.splits.len() > MAX_SCANNED_SPLITS; column_count / 2];
        if tree.splits.len() <= MAX_SCANNED_SPLITS {
            tree.splits.iter().for_each(|split| is_read[split.feature()] = true);
        }
        let tile_slots = self.category_slots.chunks_exact(self.categorical_features.iter().len());
        for (tile, slots) in self.keys.chunks_exact_mut(column_count).zip(tile_slots) {
            let columns = self.categorical_features.iter().zip(slots);
            for (feature, slots) in columns.filter(|(feature, _)| is_read[feature.column]) {
                let mut keys = [K::MIN; TILE_ROWS];
                keys.iter_mut().zip(slots).for_each(|(key, &slot)| *key = slot_keys[slot as usize]);
                store_columns(&mut tile[2 * feature.column..][..2], keys);
            }
        }
    }
}

/// Returns the values of the first rows of `rows`. If there are too few, the last one is repeated.
#[inline(always)]
fn read_tile<S: Simd>(simd: S, column: &Column, rows: &Range<usize>) -> f64x8<S> {
    // With a 32-bit start, the compiler can see that one bounds check covers the whole tile.
    let start = rows.start as u32 as usize;
    let is_whole = |len: usize| start + TILE_ROWS <= len;
    match column {
        Column::F64(values) if is_whole(rows.end) && is_whole(values.len()) => f64x8::from_fn(
            simd,
            #[inline(always)]
            |lane| values[start + lane],
        ),
        Column::F32(values) if is_whole(rows.end) && is_whole(values.len()) => f64x8::from_fn(
            simd,
            #[inline(always)]
            |lane| values[start + lane].into(),
        ),
        _ => f64x8::from_fn(
            simd,
            #[inline(always)]
            |lane| column.value((start + lane).min(rows.end - 1)),
        ),
    }
}

/// Writes a feature's column, and its copy if it has one.
#[inline(always)]
fn store_columns<K: Key>(columns: &mut [[K; TILE_ROWS]], keys: [K; TILE_ROWS]) {
    columns[0] = keys;
    if let [_, copy] = columns {
        copy.iter_mut().zip(keys).for_each(|(out, key)| *out = key.move_missing_right());
    }
}
